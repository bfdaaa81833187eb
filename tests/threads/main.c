/* Threads come and go, share two gates, and hand each other leases.
 *
 *   threads CONFIG OTHER-CONFIG
 *
 * One gate is on a segment of this process, which goes from one config to the other and back, and
 * is replaced. The other is on the daemon at $SLOTGATE_SOCKET. It prints its totals as JSON. Its
 * own counters are relaxed, so as to put no order between threads that would hide a race. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "daemon/segment/inspect.h"
#include "tests/threads/host.h"

enum { THREADS = 6, MAILBOXES = 8, KEYS = 200, ADMITTED_A_SEGMENT = 6000, TURNS_A_THREAD = 400 };
enum { LAST_ROUNDS = 50 }; /* of the keeper, once the threads are sure to be on its segment */
enum total { TURNS, CAPPED, SETTLED_TOKENS, HANDED_OVER, CONSUMED, TOTAL_COUNT };

static slotgate *gate, *daemon_gate;
static slotgate_lease *_Atomic mailboxes[MAILBOXES];
static _Atomic uint64_t totals[TOTAL_COUNT];
static atomic_bool stopping;

static uint64_t add(enum total total, uint64_t amount)
{
    return atomic_fetch_add_explicit(&totals[total], amount, memory_order_relaxed);
}

/* These are what a lease of a replaced segment gets, and a new thread in mid-replacement. */
static bool succeeded(int result)
{
    if (result < 0 && result != SLOTGATE_ERROR_CLOSED && result != SLOTGATE_ERROR_NO_DAEMON &&
        result != SLOTGATE_ERROR_NO_SEGMENT)
        g_error("%s", slotgate_last_error());
    return result == SLOTGATE_OK;
}

static void end_lease(slotgate_lease *lease, uint64_t turn)
{
    slotgate_usage usage = {.input_tokens = 1 + turn % 30, .output_tokens = 3};
    if (turn % 7 == 0)
        succeeded(slotgate_reroute(gate, lease, &(slotgate_request){.group = {"main", 4}}, NULL));
    if (turn % 3 == 0)
        succeeded(slotgate_update(gate, lease, &(slotgate_usage){.output_tokens = 2}));
    if (turn % 11 == 0)
        succeeded(slotgate_cancel(gate, lease));
    else if (turn % 13 == 0)
        succeeded(slotgate_abandon(gate, lease, false));
    else if (succeeded(slotgate_settle(gate, lease, &usage, 0)))
        add(SETTLED_TOKENS, usage.input_tokens + usage.output_tokens);
    g_free(lease);
}

/* It renews its own copy while another thread may be ending the lease. */
static void pass_a_lease(const slotgate_request *request, uint64_t turn)
{
    slotgate_lease lease;
    if (!succeeded(slotgate_acquire(gate, request, NULL, &lease)))
        return;
    slotgate_lease *other =
        atomic_exchange(&mailboxes[turn % MAILBOXES], g_memdup2(&lease, sizeof lease));
    if (other) {
        add(HANDED_OVER, 1);
        end_lease(other, turn / MAILBOXES);
    }
    succeeded(slotgate_renew(gate, &lease));
}

static void take_turn(uint64_t turn)
{
    char address[32];
    (void)snprintf(address, sizeof address, "10.0.0.%u", (unsigned)(turn / 4 * 7 % KEYS));
    slotgate_text key = slotgate_string(address);
    slotgate_request request = {.ip = key, .user = slotgate_string("capped")};
    slotgate_decision decision;
    slotgate_headers headers;
    add(CAPPED, succeeded(slotgate_check(gate, &request, &decision)));
    slotgate_http_headers(&decision, &headers);
    g_assert(slotgate_check(gate, &(slotgate_request){.ip = {"?", 1}}, NULL) < 0);
    g_assert(*slotgate_last_error());

    request = (slotgate_request){.ip = key, .token = key, .user = key, .input_tokens = 20};
    request.model = slotgate_string(turn % 2 ? "big" : "small");
    request.group = slotgate_string(turn % 5 ? NULL : "main");
    pass_a_lease(&request, turn);
    if (turn % 500 == 0)
        succeeded(slotgate_cooldown(gate, slotgate_string("west"), 1));
    if (turn % 100 == 0) {
        request = (slotgate_request){.user = slotgate_string("ann")};
        g_assert(slotgate_check(daemon_gate, &request, NULL) == SLOTGATE_OK);
        g_assert(slotgate_consume(daemon_gate, &request, &(slotgate_usage){.input_tokens = 1}) ==
                 0);
        add(CONSUMED, 1);
    }
}

static void *live_briefly(void *unused)
{
    for (int turns = 0; turns < TURNS_A_THREAD; turns++)
        take_turn(add(TURNS, 1));
    return unused;
}

static void *start_threads(void *unused)
{
    for (pthread_t thread; !atomic_load_explicit(&stopping, memory_order_relaxed);) {
        g_assert(pthread_create(&thread, NULL, live_briefly, NULL) == 0);
        pthread_join(thread, NULL);
    }
    return unused;
}

static bool has_seen_enough(struct host *host)
{
    struct segment_statistics statistics;
    inspect_decisions(host->segment, &statistics);
    return statistics.admitted >= ADMITTED_A_SEGMENT;
}

static void serve(struct host *host, struct config *configs[2])
{
    for (unsigned round = 1, left = LAST_ROUNDS; left; round++) {
        left -= has_seen_enough(host);
        host_tend(host);
        if (round % 10 == 0)
            host_reload(host, configs[round / 10 % 2]);
        g_usleep(1000);
    }
}

static void report(struct host hosts[2])
{
    struct segment_statistics statistics;
    inspect_statistics(hosts[1].segment, &statistics);
    printf(
        "{\"capped\": %" PRIu64 ", \"settled\": %" PRIu64 ", \"booked\": %" PRIu64
        ", \"handed_over\": %" PRIu64 ", \"consumed\": %" PRIu64 ", \"reclaimed\": %" PRIu64 "}\n",
        totals[CAPPED], totals[SETTLED_TOKENS], hosts[0].settled_tokens + hosts[1].settled_tokens,
        totals[HANDED_OVER], totals[CONSUMED], statistics.keys_reclaimed[TIER_IP]);
}

int main(int count, char **words)
{
    g_assert(count == 3);
    struct config *configs[] = {config_load(words[1], NULL), config_load(words[2], NULL)};
    struct host hosts[2];
    pthread_t threads[THREADS];
    g_assert(configs[0] && configs[1]);
    host_open(&hosts[0], configs[0]);
    g_assert(slotgate_open(configs[0]->socket, &gate) == 0 &&
             slotgate_open(NULL, &daemon_gate) == 0);
    for (size_t i = 0; i < THREADS; i++)
        g_assert(pthread_create(&threads[i], NULL, start_threads, NULL) == 0);
    serve(&hosts[0], configs);
    host_withdraw(&hosts[0]);
    host_open(&hosts[1], configs[0]);
    serve(&hosts[1], configs);

    stopping = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < MAILBOXES; i++)
        if (mailboxes[i])
            end_lease(mailboxes[i], i);
    slotgate_close(gate);
    slotgate_close(daemon_gate);
    host_book(&hosts[0]);
    host_book(&hosts[1]);
    report(hosts);
    for (size_t i = 0; i < 2; i++) {
        segment_close(hosts[i].segment);
        config_unref(configs[i]);
    }
    return 0;
}
