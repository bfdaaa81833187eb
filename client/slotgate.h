/* libslotgate: rate limits and budgets for LLM API traffic, decided in shared memory.
 *
 * Every call returns 0 for success or admission, a refusal's reason above 0, or an error below 0.
 * A gate may be shared by threads and carried across fork. Zero a request or a usage before
 * filling it, so that fields added later keep their defaults. */
#ifndef SLOTGATE_H
#define SLOTGATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define SLOTGATE_DEFAULT_SOCKET "/run/slotgate/slotgate.sock"
#define SLOTGATE_TEXT_MAX 4096 /* bytes in a key, model, plan, group or id */

typedef struct slotgate slotgate;

/* Bytes, which need not end in or be free of zeros. `data` NULL means left out. */
typedef struct {
    const char *data;
    size_t size;
} slotgate_text;

static inline slotgate_text slotgate_string(const char *string)
{
    slotgate_text text = {string, string ? strlen(string) : 0};
    return text;
}

enum slotgate_reason {
    SLOTGATE_OK,
    SLOTGATE_RATE, /* a rate or a window */
    SLOTGATE_CONCURRENCY,
    SLOTGATE_QUOTA,
    SLOTGATE_TOO_LARGE,
    SLOTGATE_BLOCKED,
    SLOTGATE_COOLDOWN,
    SLOTGATE_FULL,
    SLOTGATE_UNAVAILABLE
};

enum slotgate_error {
    SLOTGATE_ERROR_INVALID = -1, /* an argument: a bad IP, a key or an amount that is too large */
    SLOTGATE_ERROR_UNKNOWN_PLAN = -2,
    SLOTGATE_ERROR_UNKNOWN_GROUP = -3, /* or none of its channels serves the model */
    SLOTGATE_ERROR_NO_PRICE = -4,
    SLOTGATE_ERROR_NO_SEGMENT = -5, /* missing, not ours to open, or of another version */
    SLOTGATE_ERROR_NO_DAEMON = -6,  /* nothing was sent */
    SLOTGATE_ERROR_TIMEOUT = -7,    /* sent but not answered: send it again with the same id */
    SLOTGATE_ERROR_CONFLICT = -8,   /* the id was booked with other amounts */
    SLOTGATE_ERROR_CLOSED = -9,     /* the lease has ended */
    SLOTGATE_ERROR_DENIED = -10,
    SLOTGATE_ERROR_SYSTEM = -11
};

enum slotgate_tier {
    SLOTGATE_TIER_NONE = -1,
    SLOTGATE_TIER_GLOBAL,
    SLOTGATE_TIER_IP,
    SLOTGATE_TIER_EXTRA_1, /* slotgate_decision_tier gives the config's name for these */
    SLOTGATE_TIER_EXTRA_2,
    SLOTGATE_TIER_EXTRA_3,
    SLOTGATE_TIER_TOKEN,
    SLOTGATE_TIER_USER,
    SLOTGATE_TIER_POOL,
    SLOTGATE_TIER_CHANNEL
};

enum slotgate_kind {
    SLOTGATE_KIND_NONE,
    SLOTGATE_KIND_RATE,
    SLOTGATE_KIND_WINDOW,
    SLOTGATE_KIND_CONCURRENT,
    SLOTGATE_KIND_QUOTA
};

enum slotgate_unit { SLOTGATE_UNIT_REQUESTS, SLOTGATE_UNIT_TOKENS, SLOTGATE_UNIT_NANODOLLARS };

/* By default a request has its token's priority. It can lower that, never raise it. */
enum slotgate_priority { SLOTGATE_PRIORITY_NORMAL, SLOTGATE_PRIORITY_LOW };

#define SLOTGATE_EXTRAS_MAX 3

/* A key in one of the extra tiers that the config names. A key that is left out skips the tier. */
typedef struct {
    slotgate_text tier, key;
} slotgate_extra;

/* All zero means one request with no keys. */
typedef struct {
    slotgate_text ip, token, user, channel, model, token_plan, user_plan;
    slotgate_text group; /* in place of `channel`: Slotgate picks one of the group's channels */
    slotgate_text id;    /* acquire, consume: usage with one id is booked once in 7 days */
    uint64_t requests;   /* 0 means 1 */
    uint64_t input_tokens, output_tokens; /* the estimate; with none, acquire holds the default */
    uint64_t cost_nanodollars;            /* the estimate, in place of a price */
    uint32_t wait_ms;                     /* acquire: how long to wait for room */
    uint32_t ttl_ms;                      /* acquire: 0 means 10 minutes */
    uint8_t priority;
    bool has_cost;     /* a cost of zero is meant as such */
    bool has_estimate; /* an estimate of zero tokens is meant as such */
    bool no_sleep;     /* return a decision's `pause` rather than wait, or make a cluster's trip */
    uint32_t extra_count;
    const slotgate_extra *extras;
    uint8_t spare[64];
} slotgate_request;

typedef struct {
    uint64_t input_tokens;  /* all of them, cache reads and writes included */
    uint64_t output_tokens; /* all of them, reasoning included */
    uint64_t cache_read_tokens, cache_write_tokens, reasoning_tokens;
    uint64_t cost_nanodollars; /* in place of the model's price */
    bool has_cost;             /* a cost of zero is meant as such */
    /* In an update, a side that is all zero keeps its last value, unless zero is meant as such. */
    bool has_input, has_output;
    uint8_t spare[45];
} slotgate_usage;

typedef struct {
    bool allowed;
    uint8_t reason; /* enum slotgate_reason */
    int8_t tier;    /* the first that refuses; when admitted, the one with the least share left */
    uint8_t kind, unit;
    bool hopeless;             /* a spent quota, or a request that can never fit: do not retry */
    bool downgraded;           /* `model` differs from `original_model` */
    uint8_t shadowed;          /* the reason that a shadow limit or shadow mode would have given */
    uint64_t limit, remaining; /* in `unit`; unset when `kind` is SLOTGATE_KIND_NONE */
    double reset;              /* Unix time at which the limit is whole again; 0 if unknown */
    double retry_after;        /* seconds; 0 when admitted or where waiting cannot help */
    double pause; /* with no_sleep, if above 0: not refused yet; sleep this long and ask again */
    char limit_name[32];
    struct {
        bool present;
        uint8_t unit;
        uint64_t limit, used, remaining;
    } quota; /* the caller's own tightest quota, tokens first */
    /* These point into the request's text or into `storage`, so use them before either moves. */
    slotgate_text model, original_model, channel;
    char storage[256];
    char extra_tier[24]; /* read it through slotgate_decision_tier */
    uint8_t spare[40];
} slotgate_decision;

/* An open lease. It is plain data: copy it, or hand it to another thread. Zeroed, it has ended. */
typedef struct {
    uint64_t opaque[64];
} slotgate_lease;

/* `socket_path` NULL means $SLOTGATE_SOCKET, else the default. The daemon may be down. */
int slotgate_open(const char *socket_path, slotgate **gate);
/* Leases still open end as those of a dead worker do. */
void slotgate_close(slotgate *gate);

/* Admits or refuses, and counts the request. `decision` may be NULL here and below. */
int slotgate_check(slotgate *gate, const slotgate_request *request, slotgate_decision *decision);

/* Books usage after the fact under the request's keys, model and id. Returns once it is on disk. */
int slotgate_consume(slotgate *gate, const slotgate_request *request, const slotgate_usage *usage);

/* As check, and takes seats and holds the estimate until the lease ends. */
int slotgate_acquire(slotgate *gate, const slotgate_request *request, slotgate_decision *decision,
                     slotgate_lease *lease);
/* Says that the call has cost something, notes the usage so far (NULL: none to note) and renews
 * the lease. A side that is left out keeps its last value, or else its estimate. */
int slotgate_update(slotgate *gate, slotgate_lease *lease, const slotgate_usage *usage);
/* Only starts the lease's ttl again. */
int slotgate_renew(slotgate *gate, slotgate_lease *lease);

enum slotgate_settle_flag { SLOTGATE_DURABLE = 1 /* return only once the usage is on disk */ };
/* Ends the lease with its real usage. After an expiry it corrects what was booked. */
int slotgate_settle(slotgate *gate, slotgate_lease *lease, const slotgate_usage *usage, int flags);
/* Ends a lease whose call cost nothing. The request stays counted. */
int slotgate_cancel(slotgate *gate, slotgate_lease *lease);
/* Ends a lease whose usage is unknown: it is booked at its last update, or else its estimate, and
 * marked as estimated. With `failed` it is cancelled instead, unless it has expired or an update or
 * a settle was tried. It never blocks. A later settle corrects an estimated booking. */
int slotgate_abandon(slotgate *gate, slotgate_lease *lease, bool failed);

/* Moves the lease to the request's `channel`, or to another channel of its `group`. It keeps its
 * model, and only channel limits are judged. After a refusal the lease is as it was. */
int slotgate_reroute(slotgate *gate, slotgate_lease *lease, const slotgate_request *request,
                     slotgate_decision *decision);
/* Refuses the channel to all workers for this long. It never shortens a cooldown. */
int slotgate_cooldown(slotgate *gate, slotgate_text channel, uint32_t duration_ms);

/* What this thread's last error was, where, and what would be right. */
const char *slotgate_last_error(void);
const char *slotgate_reason_name(int reason);
const char *slotgate_tier_name(int tier);
/* The name of the decision's tier, also of an extra one, or "". It lasts as the decision does. */
const char *slotgate_decision_tier(const slotgate_decision *decision);

/* --- A decision as HTTP. These calls allocate nothing and cannot fail. --- */

#define SLOTGATE_HEADERS_MAX 24
#define SLOTGATE_BODY_MAX 512

/* Both texts are visible ASCII with a zero after them. */
typedef struct {
    slotgate_text name, value;
    unsigned index; /* of the name, for slotgate_header_name */
} slotgate_header;

/* The values point into `storage`. It needs no zeroing. */
typedef struct {
    size_t count;
    slotgate_header list[SLOTGATE_HEADERS_MAX];
    char storage[1536];
} slotgate_headers;

/* 200, 429, 403 if blocked, or 503 if full or unavailable. */
int slotgate_http_status(const slotgate_decision *decision);
/* Returns their count. A refusal's begin with the body's Content-Type. */
size_t slotgate_http_headers(const slotgate_decision *decision, slotgate_headers *headers);
/* OpenAI's error object, with a zero after it; empty when admitted. Returns its size. */
size_t slotgate_http_body(const slotgate_decision *decision, char body[SLOTGATE_BODY_MAX]);
/* NULL past the last, which is below SLOTGATE_HEADERS_MAX. A binding can intern them once. */
const char *slotgate_header_name(unsigned index);

/* --- Providers' usage objects: OpenAI Chat and Responses, Anthropic, Bedrock and Gemini. --- */

#define SLOTGATE_USAGE_FIELDS_MAX 64
#define SLOTGATE_NO_FIELD (-1)

enum slotgate_lookup {
    SLOTGATE_LOOKUP_ABSENT, /* the field or its parent is missing or null */
    SLOTGATE_LOOKUP_FOUND,
    SLOTGATE_LOOKUP_INVALID /* anything but an integer that fits `count` */
};

/* Reads object.field, or object.parent.field unless `parent` is SLOTGATE_NO_FIELD. Both are indexes
 * for slotgate_usage_field. Returns an enum slotgate_lookup. */
typedef int slotgate_usage_lookup(void *object, int parent, int field, int64_t *count);

/* Fills `usage` from an object of any known shape. Any other object is an error, never zero. */
int slotgate_usage_read(slotgate_usage_lookup *lookup, void *object, slotgate_usage *usage);
/* The same for an update, which also takes `output_tokens` alone, as Anthropic's streams send. */
int slotgate_usage_read_partial(slotgate_usage_lookup *lookup, void *object, slotgate_usage *usage);
/* NULL past the last, which is below SLOTGATE_USAGE_FIELDS_MAX. A binding can intern them once. */
const char *slotgate_usage_field(int index);

/* --- The keys in an HTTP request. Results point into the arguments. --- */

typedef struct slotgate_proxies slotgate_proxies;

/* The proxies to trust: addresses, CIDR networks, or "unix" for a peer that has no address. */
int slotgate_proxies_new(const slotgate_text *networks, size_t count, slotgate_proxies **proxies);
void slotgate_proxies_free(slotgate_proxies *proxies);
/* The last address before the trusted proxies (NULL: none), without port or brackets. `forwarded`
 * holds the X-Forwarded-For values in the order received. Left out if there is no address. */
slotgate_text slotgate_client_address(const slotgate_proxies *proxies, slotgate_text peer,
                                      const slotgate_text *forwarded, size_t count);
/* The token in `Authorization: Bearer` or in `x-api-key`; left out if neither has one. Join the
 * values of a repeated header with commas. That, or two tokens that differ, is an error: answer
 * 400, since the application might authenticate one while the other is counted. */
int slotgate_request_token(slotgate_text authorization, slotgate_text api_key,
                           slotgate_text *token);

/* --- Any call of the daemon's protocol, by name: libslotgate-admin. It needs no segment. --- */

/* One thread uses it at a time. It connects when needed, and anew after a fork or a restart. */
typedef struct slotgate_admin slotgate_admin;

/* `name` is a field of the call's message in slotgate.proto, or of a message directly inside it
 * ("tier", "key", "reason"). Numbers are decimal, and booleans "true" or "false". A repeated field
 * is given once for each item. For `set`, "limits" makes an empty list of limits, "limit" adds one
 * to the list, and "limit.rate" and the like are the settings of the last one added. */
typedef struct {
    const char *name;
    slotgate_text value;
} slotgate_argument;

enum slotgate_value_type {
    SLOTGATE_VALUE_NULL,
    SLOTGATE_VALUE_BOOLEAN, /* in `integer` */
    SLOTGATE_VALUE_INTEGER,
    SLOTGATE_VALUE_REAL,
    SLOTGATE_VALUE_TEXT,    /* any bytes */
    SLOTGATE_VALUE_DOLLARS, /* in `text`, as an exact decimal */
    SLOTGATE_VALUE_OBJECT,  /* its members follow, and then an END */
    SLOTGATE_VALUE_LIST,    /* likewise */
    SLOTGATE_VALUE_END
};

typedef struct {
    int type;         /* enum slotgate_value_type */
    const char *name; /* of an object's member, else NULL; it lasts as long as the library */
    int64_t integer;
    double real;
    slotgate_text text; /* it lasts until the visitor returns */
} slotgate_value;

/* Returning anything but 0 ends the call with that result. */
typedef int slotgate_visitor(void *context, const slotgate_value *value);

/* `socket_path` is as for slotgate_open. `timeout_ms` bounds each answer; 0 means 30 seconds. */
int slotgate_admin_open(const char *socket_path, uint32_t timeout_ms, slotgate_admin **admin);
void slotgate_admin_close(slotgate_admin *admin);
/* Makes a call such as "usage" or "topup", and visits its answer, one object, in order. The pages
 * of an answer that has a cursor come as one list. `visit` may be NULL. */
int slotgate_admin_call(slotgate_admin *admin, const char *call, const slotgate_argument *arguments,
                        size_t count, slotgate_visitor *visit, void *context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
