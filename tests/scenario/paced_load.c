/* Offers a user's requests at a steady pace, and prints each result with the monotonic clock before
 * and after it. "ended" gives the moment just before the oldest lease is settled.
 *   paced_load check|consume|lease USER KEYS PER_SECOND START_NS END_NS HOLD_NS
 * With KEYS above 1 it goes round USER0, USER1 and so on. A call uses 100 tokens and $0.001, and a
 * lease holds half as much again. */
#include <inttypes.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TOKENS = 100, NANODOLLARS = 1000000, LEASES_MAX = 1024, NAP_NS = 4000000 };

static const slotgate_usage usage = {
    .input_tokens = TOKENS, .cost_nanodollars = NANODOLLARS, .has_cost = true};

static slotgate *gate;
static uint64_t hold_ns, opened, ended;
static struct {
    slotgate_lease lease;
    uint64_t ends_ns;
} ring[LEASES_MAX];

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static int must(int result)
{
    if (result >= 0)
        return result;
    (void)fprintf(stderr, "paced_load: %s\n", slotgate_last_error());
    (void)fflush(stdout);
    _Exit(EXIT_FAILURE);
}

static int check(slotgate_request request)
{
    return must(slotgate_check(gate, &request, NULL));
}

static int consume(slotgate_request request)
{
    int result = check(request);
    return result ? result : must(slotgate_consume(gate, &request, &usage));
}

static int lease(slotgate_request request)
{
    request.input_tokens = TOKENS * 3 / 2;
    request.cost_nanodollars = NANODOLLARS * 3 / 2;
    request.has_cost = true;
    int result = must(slotgate_acquire(gate, &request, NULL, &ring[opened % LEASES_MAX].lease));
    if (result == SLOTGATE_OK)
        ring[opened++ % LEASES_MAX].ends_ns = now_ns() + hold_ns;
    return result;
}

static void settle_until(uint64_t moment_ns)
{
    for (; ended < opened; ended++) {
        if (ring[ended % LEASES_MAX].ends_ns > moment_ns && opened - ended < LEASES_MAX)
            return;
        printf("ended %" PRIu64 " 0\n", now_ns());
        must(slotgate_settle(gate, &ring[ended % LEASES_MAX].lease, &usage, 0));
    }
}

static void offer(int (*call)(slotgate_request), const char *user, uint64_t keys, uint64_t number)
{
    char key[128];
    (void)snprintf(key, sizeof key, "%s%" PRIu64, user, number % keys);
    slotgate_request request = {.user = slotgate_string(keys > 1 ? key : user)};
    uint64_t asked_ns = now_ns();
    int result = call(request);
    printf("%s %" PRIu64 " %" PRIu64 "\n", result ? slotgate_reason_name(result) : "ok", asked_ns,
           now_ns());
}

static void nap(uint64_t wanted_ns)
{
    uint64_t ns = wanted_ns < NAP_NS ? NAP_NS : wanted_ns;
    (void)fflush(stdout);
    nanosleep(&(struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)}, NULL);
}

int main(int count, char **arguments)
{
    if (count != 8)
        return EXIT_FAILURE;
    must(slotgate_open(NULL, &gate));
    int (*call)(slotgate_request) = strcmp(arguments[1], "check") == 0     ? check
                                    : strcmp(arguments[1], "consume") == 0 ? consume
                                                                           : lease;
    uint64_t keys = strtoull(arguments[3], NULL, 10);
    double gap_ns = 1e9 / strtod(arguments[4], NULL);
    uint64_t start_ns = strtoull(arguments[5], NULL, 10), end_ns = strtoull(arguments[6], NULL, 10);
    hold_ns = strtoull(arguments[7], NULL, 10);

    for (uint64_t now, offered = 0; (now = now_ns()) < end_ns || ended < opened;) {
        uint64_t due_ns = start_ns + (uint64_t)((double)offered * gap_ns);
        settle_until(now);
        if (now >= due_ns && now < end_ns)
            offer(call, arguments[2], keys, offered++);
        else
            nap(now < due_ns && ended == opened ? due_ns - now : 0);
    }
    slotgate_close(gate);
    return EXIT_SUCCESS;
}
