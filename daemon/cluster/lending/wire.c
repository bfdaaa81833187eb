/* Writes the lending script's calls, and reads its replies. */
#include "daemon/cluster/lending/wire.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>

#include "daemon/cluster/lending/lending.h"
#include "daemon/tiers.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

/* Made from the .lua files of this folder. */
extern const char lending_lua[];

const char wire_redis_clock[] = "local function read_clock()\n"
                                "    local time = redis.call('TIME')\n"
                                "    return time[1] * 1000 + math.floor(time[2] / 1000)\n"
                                "end\n";

#define NAMED(name) #name " "

char *wire_script(const char *clock)
{
    static const char fields[] = "local FIELDS = {greeting = '" GREETING_FIELDS(
        NAMED) "', "
               "status = '" STATUS_FIELDS(
                   NAMED) "', "
                          "ask = '" ASK_FIELDS(NAMED) "', "
                                                      "answer = '" ANSWER_FIELDS(NAMED) "'}\n";
    return g_strconcat(fields, clock, lending_lua, NULL);
}

static void hash_part(struct sha256_ctx *state, const void *bytes, uint32_t size)
{
    sha256_update(state, sizeof size, (const uint8_t *)&size);
    sha256_update(state, size, bytes);
}

struct counter_name wire_name(const struct key *key, uint32_t shape, uint32_t ends_at)
{
    bool has_model = key->per_model && shape;
    uint32_t numbers[] = {shape, ends_at, has_model};
    const char *tier = tier_name(key->tier);
    struct sha256_ctx state;
    struct counter_name name;
    sha256_init(&state);
    hash_part(&state, numbers, sizeof numbers);
    hash_part(&state, tier, (uint32_t)strlen(tier));
    hash_part(&state, key->name.bytes, key->name.size);
    hash_part(&state, key->model.bytes, has_model ? key->model.size : 0);
    sha256_digest(&state, sizeof name.bytes, name.bytes);
    return name;
}

bool wire_read_notice(const char *bytes, size_t size, struct notice *notice,
                      struct counter_name *name)
{
    if (size != sizeof *notice)
        return false;
    memcpy(notice, bytes, size);
    struct base16_decode_ctx state;
    base16_decode_init(&state);
    return base16_decode_update(&state, &size, name->bytes, sizeof notice->counter,
                                notice->counter) &&
           size == sizeof name->bytes;
}

static struct redis_word word_of(const char *text)
{
    return (struct redis_word){text, strlen(text)};
}

static struct redis_word key_of(const struct speaker *speaker, const char *part,
                                GStringChunk *storage)
{
    g_autofree char *key = g_strconcat(speaker->prefix, part, NULL);
    return word_of(g_string_chunk_insert(storage, key));
}

size_t wire_write(const struct batch *batch, const struct speaker *speaker, GStringChunk *storage,
                  struct redis_word words[ASKS_MAX + 8], size_t *key_count)
{
    size_t count = 0;
    words[count++] = key_of(speaker, "roster", storage);
    words[count++] = key_of(speaker, "dropped", storage);
    for (size_t i = 0; i < batch->count; i++) {
        char digits[2 * COUNTER_NAME_SIZE + 1] = "";
        base16_encode_update(digits, COUNTER_NAME_SIZE, batch->names[i].bytes);
        words[count++] = key_of(speaker, digits, storage);
    }
    *key_count = count;
    words[count++] = (struct redis_word){&batch->greeting, sizeof batch->greeting};
    words[count++] = (struct redis_word){batch->asks, batch->count * sizeof *batch->asks};
    words[count++] = word_of(speaker->id);
    words[count++] = word_of(speaker->label);
    words[count++] = word_of(speaker->channel);
    words[count++] = word_of(batch->greeting.command == COMMAND_JOIN ? speaker->roster : "");
    return count;
}

static bool is_bytes(const redisReply *reply, size_t size)
{
    return reply->type == REDIS_REPLY_STRING && (size == SIZE_MAX || (size_t)reply->len == size);
}

bool wire_read(const redisReply *reply, size_t ask_count, struct receipt *receipt, GError **error)
{
    if (!reply || reply->type == REDIS_REPLY_ERROR) {
        g_set_error(error, LENDING_ERROR, 0, reply ? "Redis said: %s" : "%s",
                    reply ? reply->str : "Redis did not answer");
        return false;
    }
    receipt->is_refused = reply->type == REDIS_REPLY_ARRAY && reply->elements == 0;
    if (receipt->is_refused)
        return true;
    redisReply *const *parts = reply->element;
    if (reply->type != REDIS_REPLY_ARRAY || reply->elements != 3 ||
        !is_bytes(parts[0], sizeof receipt->status) || !is_bytes(parts[1], SIZE_MAX) ||
        !is_bytes(parts[2], ask_count * sizeof *receipt->answers)) {
        g_set_error(error, LENDING_ERROR, 0, "Redis gave an answer of an unknown form");
        return false;
    }
    memcpy(&receipt->status, parts[0]->str, sizeof receipt->status);
    receipt->roster = parts[1]->len ? parts[1]->str : NULL;
    receipt->roster_size = (size_t)parts[1]->len;
    memcpy(receipt->answers, parts[2]->str, (size_t)parts[2]->len);
    return true;
}

uint64_t wire_amount(double value)
{
    return value >= (double)AMOUNT_MAX ? AMOUNT_MAX : value > 0 ? (uint64_t)value : 0;
}
