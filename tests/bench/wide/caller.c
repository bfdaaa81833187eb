/* The wide benchmark's worker in C: `caller CALL FILE SOCKET`, where FILE is a JSON list of
 * requests. For each line "COUNT" it makes that many calls, going round the list, and answers
 * "NANOSECONDS ADMITTED". The time is this thread's CPU time a call, except in a paced CALL. */
#include <jansson.h>
#include <poll.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { GAP_NS = 60000, SWEPT_BYTES = 4 << 20, LINE_BYTES = 64, PACED_CALLS_MAX = 1 << 20 };

static const slotgate_usage usage = {.input_tokens = 900, .output_tokens = 400};

static slotgate *gate;
static slotgate_decision decision;
static slotgate_lease lease;
static slotgate_request *requests;
static size_t request_count, next;

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "caller: %s\n", why);
    exit(1);
}

static bool passed(int result)
{
    if (result < 0)
        give_up(slotgate_last_error());
    return result == SLOTGATE_OK;
}

/* --- The calls --- */

static bool check(const slotgate_request *request)
{
    return passed(slotgate_check(gate, request, &decision));
}

static bool http(const slotgate_request *request)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    check(request);
    slotgate_http_headers(&decision, &headers);
    slotgate_http_body(&decision, body);
    return slotgate_http_status(&decision) == 200;
}

static bool acquire(const slotgate_request *request)
{
    return passed(slotgate_acquire(gate, request, &decision, &lease));
}

static bool settle(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_settle(gate, &lease, &usage, 0));
}

static bool durable(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_settle(gate, &lease, &usage, SLOTGATE_DURABLE));
}

static bool cancel(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_cancel(gate, &lease));
}

static bool abandon(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_abandon(gate, &lease, false));
}

static bool stream(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_update(gate, &lease, &usage)) &&
           passed(slotgate_renew(gate, &lease)) && passed(slotgate_settle(gate, &lease, &usage, 0));
}

static bool reroute(const slotgate_request *request)
{
    return acquire(request) && passed(slotgate_reroute(gate, &lease, request, &decision)) &&
           passed(slotgate_settle(gate, &lease, &usage, 0));
}

static bool cooldown(const slotgate_request *request)
{
    return passed(slotgate_cooldown(gate, request->channel, 1));
}

static bool consume(const slotgate_request *request)
{
    return passed(slotgate_consume(gate, request, &usage));
}

/* Here `ip` is X-Forwarded-For, and `token` is Authorization. */
static bool find_caller(const slotgate_request *request)
{
    static slotgate_proxies *proxies;
    slotgate_text token, trusted = slotgate_string("10.0.0.0/8");
    if (!proxies)
        passed(slotgate_proxies_new(&trusted, 1, &proxies));
    return slotgate_client_address(proxies, slotgate_string("10.0.0.1"), &request->ip, 1).data &&
           passed(slotgate_request_token(request->token, (slotgate_text){0}, &token)) && token.data;
}

/* --- Timing --- */

static uint64_t read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void spin(void)
{
    for (uint64_t until = read_ns(CLOCK_MONOTONIC) + GAP_NS; read_ns(CLOCK_MONOTONIC) < until;)
        ;
}

/* As the rest of a real request does, this pushes the library out of the core's own caches. */
static void sweep(void)
{
    static volatile char other_work[SWEPT_BYTES];
    for (size_t i = 0; i < SWEPT_BYTES; i += LINE_BYTES)
        other_work[i]++;
}

static const struct way {
    const char *name;
    bool (*call)(const slotgate_request *request);
    void (*between)(void); /* if paced: each call is timed alone, by the wall clock */
    double quantile;
} ways[] = {
    {.name = "check", .call = check},
    {.name = "http", .call = http},
    {.name = "settle", .call = settle},
    {.name = "durable", .call = durable},
    {.name = "cancel", .call = cancel},
    {.name = "abandon", .call = abandon},
    {.name = "stream", .call = stream},
    {.name = "reroute", .call = reroute},
    {.name = "cooldown", .call = cooldown},
    {.name = "consume", .call = consume},
    {.name = "find_caller", .call = find_caller},
    {"slow-check", check, spin, 0.5},
    {"slow-settle", settle, spin, 0.5},
    {"cold-check", check, sweep, 0.5},
    {"cold-settle", settle, sweep, 0.5},
    {"tail-check", check, spin, 0.999},
    {"tail-settle", settle, spin, 0.999},
};

static const slotgate_request *next_request(void)
{
    next = next == request_count ? 1 : next + 1;
    return &requests[next - 1];
}

static void run_flat_out(const struct way *way, size_t count)
{
    size_t admitted = 0;
    uint64_t began_ns = read_ns(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < count; i++)
        admitted += way->call(next_request());
    double spent_ns = (double)(read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    printf("%f %f\n", spent_ns / (double)count, (double)admitted / (double)count);
}

static int by_size(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double quantile_of(double *samples, size_t count, double quantile)
{
    qsort(samples, count, sizeof *samples, by_size);
    return samples[(size_t)((double)count * quantile)];
}

/* A count of 0 goes on until the next line comes. The clock's own time is taken off. */
static void run_paced(const struct way *way, size_t count)
{
    static double call_ns[PACED_CALLS_MAX], clock_ns[PACED_CALLS_MAX];
    size_t made = 0, admitted = 0;
    do {
        way->between();
        slotgate_request request = *next_request();
        read_ns(CLOCK_MONOTONIC);
        uint64_t first = read_ns(CLOCK_MONOTONIC), second = read_ns(CLOCK_MONOTONIC);
        admitted += way->call(&request);
        call_ns[made] = (double)(read_ns(CLOCK_MONOTONIC) - second);
        clock_ns[made++] = (double)(second - first);
    } while (made < PACED_CALLS_MAX &&
             (count ? made < count : made % 256 || !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)));
    printf("%f %f\n", quantile_of(call_ns, made, way->quantile) - quantile_of(clock_ns, made, 0.5),
           (double)admitted / (double)made);
}

/* --- Reading the requests --- */

/* Texts are copied end to end, so that reading them in order misses no cache. */
static slotgate_text keep(const char *string)
{
    enum { ARENA_BYTES = 256 << 20 };
    static char arena[ARENA_BYTES], *end = arena;
    slotgate_text text = slotgate_string(string);
    if (text.size > (size_t)(arena + ARENA_BYTES - end))
        give_up("the requests are too large");
    if (string)
        text.data = memcpy(end, string, text.size);
    end += text.size;
    return text;
}

static void read_request(json_t *fields, slotgate_request *request)
{
#define TEXT(name) .name = keep(json_string_value(json_object_get(fields, #name)))
#define NUMBER(name) .name = (uint64_t)json_integer_value(json_object_get(fields, #name))
    *request = (slotgate_request){TEXT(ip),
                                  TEXT(token),
                                  TEXT(user),
                                  TEXT(channel),
                                  TEXT(model),
                                  TEXT(token_plan),
                                  TEXT(user_plan),
                                  TEXT(group),
                                  NUMBER(input_tokens),
                                  NUMBER(output_tokens)};
    const char *tier;
    json_t *key, *given = json_object_get(fields, "extras");
    slotgate_extra *extras = given ? calloc(json_object_size(given), sizeof *extras) : NULL;
    request->extras = extras;
    if (extras)
        json_object_foreach(given, tier, key) extras[request->extra_count++] =
            (slotgate_extra){keep(tier), keep(json_string_value(key))};
}

static void read_requests(const char *path)
{
    json_t *list = json_load_file(path, 0, NULL);
    request_count = json_array_size(list);
    if (!request_count || !(requests = calloc(request_count, sizeof *requests)))
        give_up("cannot read the requests");
    for (size_t i = 0; i < request_count; i++)
        read_request(json_array_get(list, i), &requests[i]);
    json_decref(list);
}

static const struct way *find_way(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        if (strcmp(ways[i].name, name) == 0)
            return &ways[i];
    give_up("no such call");
}

int main(int argc, char **argv)
{
    if (argc != 4)
        give_up("run `make bench-wide`");
    const struct way *way = find_way(argv[1]);
    read_requests(argv[2]);
    passed(slotgate_open(argv[3], &gate));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char line[32]; fgets(line, sizeof line, stdin);)
        (way->between ? run_paced : run_flat_out)(way, strtoull(line, NULL, 10));
    return 0;
}
