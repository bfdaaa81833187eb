/* What a host and the lending script say to each other. Every field is a double, since that is all
 * that Lua has, and the script takes the fields' names from these lists. Times are milliseconds. */
#pragma once

#include <glib.h>

#include "daemon/cluster/redis/redis.h"

enum command { COMMAND_JOIN, COMMAND_EXCHANGE, COMMAND_PEEK, COMMAND_DROP };

/* An ask's kind is a limit's, or this: the time from which a key's periods run. */
enum { KIND_FIRST_USE = KIND_COUNT };

/* clang-format off */
#define GREETING_FIELDS(F) \
    F(command) \
    F(session) F(epoch) F(count) /* as Redis last gave them */ \
    F(new_epoch) /* in case one must begin */ \
    F(history) /* of the server: another one may have lost writes */ \
    F(term) /* of the segment: another one holds none of the old loans */ \
    F(was_member) F(has_reported) \
    F(version) /* of the roster that the host has on disk */ \
    F(reserve) F(pool) /* per million: the host's own, and all hosts' */

#define STATUS_FIELDS(F) \
    F(session) F(epoch) F(count) F(version) F(hosts) F(reserve) \
    F(had_lapsed) F(has_reported) F(is_rebuilding)

/* Amounts leave out the host's reserve, so `taken` may be below zero. */
#define ASK_FIELDS(F) \
    F(kind) F(capacity) F(step) F(drain) F(ttl) \
    F(had) F(keep) F(passed_on) /* the loan before and now, and a bucket's debt that goes back */ \
    F(used) F(taken) F(frees_in) \
    F(want) F(weight) /* the loan that would do, and the demand behind it */ \
    F(need) F(size) /* the room that a call lacks, and the least loan of any use to it */ \
    F(is_short) F(is_trip) F(may_yield) \
    F(heard) F(recalled) /* the last recall that the host has acted on, and its trip's own */ \
    F(seen) /* for a rebuild: the cluster's usage, or Redis's debt, as last heard */

#define ANSWER_FIELDS(F) \
    F(grant) F(ceiling) F(debt) /* the loan, how much of it may be used, and debt that comes too */ \
    F(used) F(held) F(idle) /* by the other hosts */ \
    F(unlent_debt) F(room_in) \
    F(recall) F(recall_need) F(recalled) F(awaited) \
    F(is_short) F(is_contended) F(is_blocked)
/* clang-format on */

#define WIRE_FIELD(name) double name;
struct greeting {
    GREETING_FIELDS(WIRE_FIELD)
};
struct status {
    STATUS_FIELDS(WIRE_FIELD)
};
struct ask {
    ASK_FIELDS(WIRE_FIELD)
};
struct answer {
    ANSWER_FIELDS(WIRE_FIELD)
};

enum { COUNTER_NAME_SIZE = 16, HOST_ID_DIGITS = 16, ASKS_MAX = 128 };

/* A digest of a key's name, its limit's shape and its period, which is the same on every host. */
struct counter_name {
    uint8_t bytes[COUNTER_NAME_SIZE];
};

/* Published when a host is short, or with no `need` when room has come back. */
struct notice {
    char counter[2 * COUNTER_NAME_SIZE], host[HOST_ID_DIGITS];
    double recall, need;
};

struct batch {
    struct greeting greeting;
    size_t count;
    struct counter_name names[ASKS_MAX];
    struct ask asks[ASKS_MAX];
};

/* It points into a reply. */
struct receipt {
    bool is_refused; /* the host must join again; or, for a drop, it is live or unknown */
    struct status status;
    const char *roster; /* a line a host, if it has changed; or NULL */
    size_t roster_size;
    struct answer answers[ASKS_MAX];
};

/* Who speaks, and where. */
struct speaker {
    const char *prefix, *channel; /* of the keys, and of the notices */
    const char *id;
    const char *label;  /* what the roster says of the host */
    const char *roster; /* as the host has it, for a join */
};

/* `shape` 0 names the key's first use. */
struct counter_name wire_name(const struct key *key, uint32_t shape, uint32_t ends_at);
bool wire_read_notice(const char *bytes, size_t size, struct notice *notice,
                      struct counter_name *name);

/* The script. It reads the time through a function `read_clock`, which `clock` must define. */
char *wire_script(const char *clock);
extern const char wire_redis_clock[];

/* The script's keys and then its arguments, which point into `batch`, `speaker` and `storage`. */
size_t wire_write(const struct batch *batch, const struct speaker *speaker, GStringChunk *storage,
                  struct redis_word words[ASKS_MAX + 8], size_t *key_count);
bool wire_read(const redisReply *reply, size_t ask_count, struct receipt *receipt, GError **error);

/* Whatever Redis says, this is a number of at most AMOUNT_MAX. */
uint64_t wire_amount(double value);
