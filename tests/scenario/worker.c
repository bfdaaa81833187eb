/* A worker for the scenarios: reads a JSON command a line, and answers a JSON line.
 * README.md, beside this file, gives the protocol. */
#include <jansson.h>
#include <signal.h>
#include <slotgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
// clang-format off
#define FIELD(type, name) {#name, offsetof(type, name)}
// clang-format on

enum { TEXT_ROOM = 4 * SLOTGATE_TEXT_MAX };

struct field {
    const char *name;
    size_t offset;
};

static const struct field request_texts[] = {
    FIELD(slotgate_request, ip),        FIELD(slotgate_request, token),
    FIELD(slotgate_request, user),      FIELD(slotgate_request, channel),
    FIELD(slotgate_request, model),     FIELD(slotgate_request, token_plan),
    FIELD(slotgate_request, user_plan), FIELD(slotgate_request, group),
    FIELD(slotgate_request, id),
};

static const struct field usage_counts[] = {
    FIELD(slotgate_usage, input_tokens),      FIELD(slotgate_usage, output_tokens),
    FIELD(slotgate_usage, cache_read_tokens), FIELD(slotgate_usage, cache_write_tokens),
    FIELD(slotgate_usage, reasoning_tokens),  FIELD(slotgate_usage, cost_nanodollars),
};

static const char *const error_names[] = {
    [-SLOTGATE_ERROR_INVALID] = "invalid",
    [-SLOTGATE_ERROR_UNKNOWN_PLAN] = "unknown_plan",
    [-SLOTGATE_ERROR_UNKNOWN_GROUP] = "unknown_group",
    [-SLOTGATE_ERROR_NO_PRICE] = "no_price",
    [-SLOTGATE_ERROR_NO_SEGMENT] = "no_segment",
    [-SLOTGATE_ERROR_NO_DAEMON] = "no_daemon",
    [-SLOTGATE_ERROR_TIMEOUT] = "timeout",
    [-SLOTGATE_ERROR_CONFLICT] = "conflict",
    [-SLOTGATE_ERROR_CLOSED] = "closed",
    [-SLOTGATE_ERROR_DENIED] = "denied",
    [-SLOTGATE_ERROR_SYSTEM] = "system",
};
static const char *const kind_names[] = {NULL, "rate", "window", "concurrent", "quota"};
static const char *const unit_names[] = {"requests", "tokens", "nanodollars"};

/* One call's arguments and results. */
struct call {
    const json_t *command;
    slotgate_request request;
    slotgate_usage usage;
    slotgate_lease *lease;
    slotgate_decision decision;
    char texts[COUNT_OF(request_texts)][TEXT_ROOM];
    slotgate_extra extras[SLOTGATE_EXTRAS_MAX + 1];
    char extra_keys[SLOTGATE_EXTRAS_MAX + 1][TEXT_ROOM];
};

struct verb {
    const char *name;
    int (*run)(struct call *);
    bool decides;
};

static slotgate *gate;
static slotgate_lease *leases;
static size_t lease_count;

static _Noreturn void give_up(const char *what, const char *detail)
{
    (void)fprintf(stderr, "worker: %s: %s\n", what, detail);
    _exit(2);
}

static uint64_t count_in(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static bool flag_in(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

static const char *string_in(const json_t *object, const char *name)
{
    const char *string = json_string_value(json_object_get(object, name));
    return string ? string : "";
}

static uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* --- Reading a command --- */

static slotgate_text read_hex(const char *digits, char room[TEXT_ROOM])
{
    size_t size = strlen(digits) / 2;
    if (size > TEXT_ROOM)
        give_up("too long", digits);
    for (size_t i = 0; i < size; i++)
        room[i] = (char)strtoul((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    return (slotgate_text){room, size};
}

static slotgate_text read_text(const json_t *value, uint64_t counter, char room[TEXT_ROOM])
{
    if (json_is_object(value))
        return read_hex(string_in(value, "hex"), room);
    slotgate_text text = {json_string_value(value), json_string_length(value)};
    const char *mark = text.data ? strstr(text.data, "{n}") : NULL;
    unsigned n = (unsigned)counter;
    if (mark)
        (void)snprintf(room, TEXT_ROOM, "%.*s%u%s", (int)(mark - text.data), text.data, n,
                       mark + strlen("{n}"));
    else if (text.data && strcmp(text.data, "{ip}") == 0)
        (void)snprintf(room, TEXT_ROOM, "%u.%u.%u.%u", 100 + (n >> 24), n >> 16 & 255, n >> 8 & 255,
                       n & 255);
    else
        return text;
    return slotgate_string(room);
}

static void read_keys(struct call *call, uint64_t counter)
{
    for (size_t i = 0; i < COUNT_OF(request_texts); i++) {
        slotgate_text *text = (void *)((char *)&call->request + request_texts[i].offset);
        *text = read_text(json_object_get(call->command, request_texts[i].name), counter,
                          call->texts[i]);
    }
    const char *tier;
    json_t *key;
    uint32_t count = 0;
    json_object_foreach(json_object_get(call->command, "extras"), tier, key)
    {
        if (count == COUNT_OF(call->extras))
            give_up("too many extras", tier);
        call->extras[count] = (slotgate_extra){slotgate_string(tier),
                                               read_text(key, counter, call->extra_keys[count])};
        count++;
    }
    call->request.extras = call->extras;
    call->request.extra_count = count;
}

static slotgate_request read_request(const json_t *command)
{
    bool low = strcmp(string_in(command, "priority"), "low") == 0;
    return (slotgate_request){
        .requests = count_in(command, "requests"),
        .input_tokens = count_in(command, "input_tokens"),
        .output_tokens = count_in(command, "output_tokens"),
        .cost_nanodollars = count_in(command, "cost_nanodollars"),
        .wait_ms = (uint32_t)count_in(command, "wait_ms"),
        .ttl_ms = (uint32_t)count_in(command, "ttl_ms"),
        .priority = low ? SLOTGATE_PRIORITY_LOW : SLOTGATE_PRIORITY_NORMAL,
        .has_cost = json_object_get(command, "cost_nanodollars"),
        .has_estimate =
            json_object_get(command, "input_tokens") || json_object_get(command, "output_tokens"),
    };
}

static slotgate_usage read_usage(const json_t *object)
{
    slotgate_usage usage = {.has_cost = json_object_get(object, "cost_nanodollars"),
                            .has_input = json_object_get(object, "input_tokens"),
                            .has_output = json_object_get(object, "output_tokens")};
    for (size_t i = 0; i < COUNT_OF(usage_counts); i++) {
        uint64_t *count = (void *)((char *)&usage + usage_counts[i].offset);
        *count = count_in(object, usage_counts[i].name);
    }
    return usage;
}

/* --- The calls --- */

static const struct verb *find_verb(const char *name);

static int run_check(struct call *call)
{
    return slotgate_check(gate, &call->request, &call->decision);
}

static int run_acquire(struct call *call)
{
    static size_t room;
    if (lease_count == room) {
        room = 2 * room + 1;
        leases = reallocarray(leases, room, sizeof *leases);
    }
    if (!leases)
        give_up("acquire", "out of memory");
    call->lease = &leases[lease_count];
    int result = slotgate_acquire(gate, &call->request, &call->decision, call->lease);
    const char *then = string_in(call->command, "then");
    if (result == SLOTGATE_OK && *then)
        return find_verb(then)->run(call);
    lease_count += result == SLOTGATE_OK;
    return result;
}

static int run_update(struct call *call)
{
    bool has_usage = json_object_get(call->command, "usage");
    return slotgate_update(gate, call->lease, has_usage ? &call->usage : NULL);
}

static int run_settle(struct call *call)
{
    int flags = flag_in(call->command, "durable") ? SLOTGATE_DURABLE : 0;
    return slotgate_settle(gate, call->lease, &call->usage, flags);
}

static int run_cancel(struct call *call)
{
    return slotgate_cancel(gate, call->lease);
}

static int run_abandon(struct call *call)
{
    return slotgate_abandon(gate, call->lease, flag_in(call->command, "failed"));
}

static int run_reroute(struct call *call)
{
    return slotgate_reroute(gate, call->lease, &call->request, &call->decision);
}

static int run_cooldown(struct call *call)
{
    uint32_t duration_ms = (uint32_t)count_in(call->command, "duration_ms");
    return slotgate_cooldown(gate, call->request.channel, duration_ms);
}

static int run_consume(struct call *call)
{
    return slotgate_consume(gate, &call->request, &call->usage);
}

static const struct verb *find_verb(const char *name)
{
    static const struct verb verbs[] = {
        {"check", run_check, true},      {"acquire", run_acquire, true},
        {"update", run_update, false},   {"settle", run_settle, false},
        {"cancel", run_cancel, false},   {"abandon", run_abandon, false},
        {"reroute", run_reroute, true},  {"cooldown", run_cooldown, false},
        {"consume", run_consume, false},
    };
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(verbs[i].name, name) == 0)
            return &verbs[i];
    give_up("unknown call", name);
}

/* --- Answering --- */

static const char *result_name(int result)
{
    return result < 0 ? error_names[-result] : result ? slotgate_reason_name(result) : "ok";
}

static json_t *describe_result(int result)
{
    json_t *error = result < 0 ? json_string(slotgate_last_error()) : NULL;
    return json_pack("{ss so?}", "result", result_name(result), "error", error);
}

static json_t *describe_quota(const slotgate_decision *decision)
{
    if (!decision->quota.present)
        return NULL;
    return json_pack("{ss sI sI sI}", "unit", unit_names[decision->quota.unit], "limit",
                     (json_int_t)decision->quota.limit, "used", (json_int_t)decision->quota.used,
                     "remaining", (json_int_t)decision->quota.remaining);
}

static json_t *describe_decision(const slotgate_decision *decision)
{
    const slotgate_decision *d = decision;
    return json_pack("{sb ss? ss? ss? ss sI sI ss sf sf sb sb ss? so? so? so? so?}", "allowed",
                     d->allowed, "reason", d->reason ? slotgate_reason_name(d->reason) : NULL,
                     "tier", d->tier < 0 ? NULL : slotgate_decision_tier(d), "kind",
                     kind_names[d->kind], "unit", unit_names[d->unit], "limit",
                     (json_int_t)d->limit, "remaining", (json_int_t)d->remaining, "limit_name",
                     d->limit_name, "reset", d->reset, "retry_after", d->retry_after, "hopeless",
                     d->hopeless, "downgraded", d->downgraded, "shadowed",
                     d->shadowed ? slotgate_reason_name(d->shadowed) : NULL, "quota",
                     describe_quota(d), "model", json_stringn(d->model.data, d->model.size),
                     "original_model", json_stringn(d->original_model.data, d->original_model.size),
                     "channel", json_stringn(d->channel.data, d->channel.size));
}

static json_t *describe_http(const slotgate_decision *decision)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    json_t *named = json_object();
    slotgate_http_headers(decision, &headers);
    slotgate_http_body(decision, body);
    for (const slotgate_header *h = headers.list; h < headers.list + headers.count; h++)
        json_object_set_new(named, h->name.data, json_string(h->value.data));
    return json_pack("{si so ss}", "status", slotgate_http_status(decision), "headers", named,
                     "body", body);
}

static json_t *call_once(const struct verb *verb, struct call *call)
{
    size_t next_lease = lease_count;
    read_keys(call, count_in(call->command, "first"));
    int result = verb->run(call);
    json_t *answer = describe_result(result);
    if (verb->decides && result >= 0)
        json_object_update_new(answer, describe_decision(&call->decision));
    if (verb->decides && result >= 0 && flag_in(call->command, "http"))
        json_object_update_new(answer, describe_http(&call->decision));
    if (lease_count > next_lease)
        json_object_set_new(answer, "lease", json_integer((json_int_t)next_lease));
    return answer;
}

static json_t *call_repeatedly(const struct verb *verb, struct call *call)
{
    uint64_t first = count_in(call->command, "first"), repeat = count_in(call->command, "repeat");
    uint64_t for_ms = count_in(call->command, "for_ms"), until = monotonic_ns() + for_ms * 1000000;
    size_t next_lease = lease_count;
    json_t *results = json_object(), *opened = json_array();
    for (uint64_t i = 0; for_ms ? monotonic_ns() < until : i < repeat; i++) {
        read_keys(call, first + (repeat ? i % repeat : i));
        const char *name = result_name(verb->run(call));
        json_t *tally = json_object_get(results, name);
        if (tally)
            json_integer_set(tally, json_integer_value(tally) + 1);
        else
            json_object_set_new(results, name, json_integer(1));
    }
    while (next_lease < lease_count)
        json_array_append_new(opened, json_integer((json_int_t)next_lease++));
    return json_pack("{so so}", "results", results, "leases", opened);
}

static json_t *answer_call(const json_t *command)
{
    static struct call call;
    size_t lease = count_in(command, "lease");
    call.command = command;
    call.request = read_request(command);
    call.usage = read_usage(json_object_get(command, "usage"));
    call.lease = lease < lease_count ? &leases[lease] : NULL;
    const struct verb *verb = find_verb(string_in(command, "call"));
    bool repeated = json_object_get(command, "repeat") || json_object_get(command, "for_ms");
    uint64_t start_ns = count_in(command, "start_ns");
    while (monotonic_ns() < start_ns)
        continue;
    return repeated ? call_repeatedly(verb, &call) : call_once(verb, &call);
}

/* The child goes on with the same gate and leases, and talks through the socket at `path`. */
static json_t *answer_fork(const char *path)
{
    pid_t child = fork();
    if (child < 0)
        give_up("fork", "failed");
    if (child > 0)
        return json_pack("{ss si}", "result", "ok", "pid", (int)child);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int line = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(line, (struct sockaddr *)&address, sizeof address) != 0)
        give_up("cannot connect", path);
    dup2(line, STDIN_FILENO);
    dup2(line, STDOUT_FILENO);
    close(line);
    return describe_result(SLOTGATE_OK);
}

static void say(json_t *answer)
{
    if (json_dumpf(answer, stdout, JSON_COMPACT) != 0 || puts("") < 0 || fflush(stdout) != 0)
        give_up("answer", "not written");
    json_decref(answer);
}

static json_t *answer_line(const char *line)
{
    json_error_t error;
    json_t *command = json_loads(line, JSON_ALLOW_NUL, &error);
    if (!command)
        give_up("bad command", error.text);
    bool forks = strcmp(string_in(command, "call"), "fork") == 0;
    json_t *answer = forks ? answer_fork(string_in(command, "path")) : answer_call(command);
    json_decref(command);
    return answer;
}

int main(void)
{
    (void)signal(SIGCHLD, SIG_IGN);
    int opened = slotgate_open(NULL, &gate);
    say(describe_result(opened));
    if (opened != SLOTGATE_OK)
        return 0;
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0)
        say(answer_line(line));
    free(line);
    free(leases);
    slotgate_close(gate);
    return 0;
}
