/* A peer: a real Redis on a Unix socket, with one script and one round trip a call. */
#include <hiredis.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/contender.h"

enum { WORDS_MAX = 12, DIGEST_DIGITS = 40, NUMBER_ROOM = 32 };

/* Five token buckets, all or nothing, in two commands. The caller brings the time, and keys never
 * expire: asking for either would cost more commands. Times are microseconds, exact in a double. */
static const char check_script[] =
    "local now = tonumber(ARGV[1])\n"
    "local full_at = redis.call('MGET', unpack(KEYS))\n"
    "for i = 1, 5 do\n"
    "  local at = tonumber(full_at[i]) or now\n"
    "  at = (at > now and at or now) + 1\n"
    "  if at - now > 1000000 then return 0 end\n"
    "  full_at[i] = string.format('%d', at)\n"
    "end\n"
    "redis.call('MSET', KEYS[1], full_at[1], KEYS[2], full_at[2],\n"
    "  KEYS[3], full_at[3], KEYS[4], full_at[4], KEYS[5], full_at[5])\n"
    "return 1";

/* Books an id once, and adds to the user's tokens and cost. It keeps no line item. */
static const char consume_script[] =
    "if not redis.call('SET', KEYS[1], '1', 'NX', 'EX', '604800') then return 0 end\n"
    "redis.call('HINCRBY', KEYS[2], 'tokens', ARGV[1])\n"
    "redis.call('HINCRBY', KEYS[2], 'nanodollars', ARGV[2])\n"
    "return 1";

struct command {
    int count;
    const char *words[WORDS_MAX];
    size_t sizes[WORDS_MAX];
};

static redisContext *redis;
static char digest[DIGEST_DIGITS + 1];
static unsigned worker;

static void load(const struct setting *setting, const char *script)
{
    worker = setting->worker;
    redis = redisConnectUnix(setting->place);
    redisReply *reply = redis->err ? NULL : redisCommand(redis, "SCRIPT LOAD %s", script);
    if (!reply || reply->type != REDIS_REPLY_STRING)
        give_up("Redis", reply ? reply->str : redis->errstr);
    memcpy(digest, reply->str, DIGEST_DIGITS);
    freeReplyObject(reply);
}

static void open_check(const struct setting *setting)
{
    load(setting, check_script);
}

static void open_consume(const struct setting *setting)
{
    load(setting, consume_script);
}

static void add_bytes(struct command *command, const char *bytes, size_t size)
{
    command->words[command->count] = bytes;
    command->sizes[command->count++] = size;
}

static void add_word(struct command *command, const char *word)
{
    add_bytes(command, word, strlen(word));
}

static struct command begin_script(const char *key_count)
{
    struct command command = {0};
    add_word(&command, "EVALSHA");
    add_word(&command, digest);
    add_word(&command, key_count);
    return command;
}

static bool answers_one(struct command *command)
{
    redisReply *reply = redisCommandArgv(redis, command->count, command->words, command->sizes);
    if (!reply || reply->type != REDIS_REPLY_INTEGER)
        give_up("Redis", reply ? reply->str : redis->errstr);
    bool one = reply->integer == 1;
    freeReplyObject(reply);
    return one;
}

static bool check(const struct arrival *arrival)
{
    char now_us[NUMBER_ROOM];
    snprintf(now_us, sizeof now_us, "%llu", (unsigned long long)monotonic_ns() / 1000);
    struct command command = begin_script("5");
    add_word(&command, "*");
    add_bytes(&command, arrival->ip, arrival->ip_size);
    add_bytes(&command, arrival->token, TOKEN_SIZE);
    add_bytes(&command, arrival->user, arrival->user_size);
    add_bytes(&command, arrival->channel, CHANNEL_SIZE);
    add_word(&command, now_us);
    return answers_one(&command);
}

static bool consume(const struct arrival *arrival)
{
    static unsigned serial;
    char id[NUMBER_ROOM];
    snprintf(id, sizeof id, "request-%u-%u", worker, serial++);
    struct command command = begin_script("2");
    add_word(&command, id);
    add_bytes(&command, arrival->user, arrival->user_size);
    add_word(&command, "1000");
    add_word(&command, "130000");
    return answers_one(&command);
}

DEFINE_RUN(check)
DEFINE_RUN(consume)

const struct contender redis_contenders[] = {
    {"redis", open_check, run_check},
    {"redis-consume", open_consume, run_consume},
    {0},
};
