/* Starts Redis on a Unix socket, and calls it. */
#include "tests/cluster/store.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/cluster/timeline.h"

enum { CONNECT_TRIES = 2000, CONNECT_PAUSE_US = 5000, EVALSHA_WORDS = 3 };

/* Around the script, so that its notices come back with its reply, and the time goes in last. */
static const char script_head[] = "local notices, call = {}, redis.call\n"
                                  "local redis = {call = function(command, ...)\n"
                                  "    if command ~= 'PUBLISH' then return call(command, ...) end\n"
                                  "    notices[#notices + 1] = select(2, ...)\n"
                                  "end}\n"
                                  "return {(function()\n";
static const char script_clock[] = "local function read_clock() return tonumber(ARGV[#ARGV]) end\n";
static const char script_tail[] = "\nend)(), notices}";

static struct {
    GPid server;
    redisContext *connection;
    char *digest;
    struct store_load load;
} store;

static redisReply *checked(redisReply *reply)
{
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        g_error("Redis: %s", reply ? reply->str : store.connection->errstr);
    return reply;
}

static long long evaluate(const char *lua)
{
    redisReply *reply = checked(redisCommand(store.connection, "EVAL %s 0", lua));
    long long number = reply->integer;
    freeReplyObject(reply);
    return number;
}

static void die_with_parent(void *context G_GNUC_UNUSED)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void connect_to(const char *path)
{
    for (int tries = 0; (store.connection = redisConnectUnix(path))->err; tries++) {
        if (tries == CONNECT_TRIES)
            g_error("cannot reach redis-server: %s", store.connection->errstr);
        redisFree(store.connection);
        g_usleep(CONNECT_PAUSE_US);
    }
}

void store_start(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *folder = g_dir_make_tmp("slotgate-XXXXXX", &error);
    g_autofree char *path = g_build_filename(folder, "redis", NULL);
    char *words[] = {"redis-server", "--port", "0", "--save", "", "--unixsocket", path, NULL};
    if (!folder ||
        !g_spawn_async(NULL, words, NULL,
                       G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL,
                       die_with_parent, NULL, &store.server, &error))
        g_error("%s", error->message);
    connect_to(path);
    unlink(path);
    rmdir(folder);
    g_autofree char *lending = wire_script(script_clock);
    g_autofree char *script = g_strconcat(script_head, lending, script_tail, NULL);
    redisReply *reply = checked(redisCommand(store.connection, "SCRIPT LOAD %s", script));
    store.digest = g_strdup(reply->str);
    freeReplyObject(reply);
}

void store_stop(void)
{
    redisFree(store.connection);
    kill(store.server, SIGKILL);
    waitpid(store.server, NULL, 0);
    g_free(store.digest);
}

redisReply *store_run(const struct batch *batch, const char *id, const char *roster)
{
    g_autoptr(GStringChunk) storage = g_string_chunk_new(1024);
    struct speaker speaker = {"slotgate:{default}:", "loans", id, "0000000000000000 host", roster};
    struct redis_word words[ASKS_MAX + 8];
    size_t key_count, count = wire_write(batch, &speaker, storage, words, &key_count);
    g_autofree char *keys = g_strdup_printf("%zu", key_count);
    g_autofree char *time = g_strdup_printf("%" G_GUINT64_FORMAT, timeline_now() / NS_PER_MS);
    const char *texts[G_N_ELEMENTS(words) + EVALSHA_WORDS + 1] = {"EVALSHA", store.digest, keys};
    size_t sizes[G_N_ELEMENTS(texts)] = {strlen(texts[0]), strlen(texts[1]), strlen(texts[2])};
    for (size_t i = 0; i <= count; i++) {
        texts[EVALSHA_WORDS + i] = i < count ? words[i].bytes : time;
        sizes[EVALSHA_WORDS + i] = i < count ? words[i].size : strlen(time);
    }
    redisReply *reply =
        checked(redisCommandArgv(store.connection, (int)count + EVALSHA_WORDS + 1, texts, sizes));
    store.load.commands++;
    store.load.counters += batch->count;
    store.load.notices += reply->element[1]->elements;
    return reply;
}

struct store_load store_load(void)
{
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(store.server, &clock) == 0)
        clock_gettime(clock, &used);
    store.load.cpu_seconds = (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
    return store.load;
}

void store_flush(void)
{
    evaluate("redis.call('FLUSHDB')");
}

/* The snapshot is database 1. */
void store_take_snapshot(void)
{
    evaluate("redis.call('SELECT', 1) redis.call('FLUSHDB') redis.call('SELECT', 0) "
             "for _, key in ipairs(redis.call('KEYS', '*')) do "
             "redis.call('COPY', key, key, 'DB', 1) end");
}

void store_restore_snapshot(void)
{
    evaluate("redis.call('FLUSHDB') redis.call('SELECT', 1) "
             "for _, key in ipairs(redis.call('KEYS', '*')) do "
             "redis.call('COPY', key, key, 'DB', 0) end");
}

long long store_keys_without_ttl(void)
{
    return evaluate("local count = 0 for _, key in ipairs(redis.call('KEYS', '*')) do "
                    "if redis.call('PTTL', key) < 0 then count = count + 1 end end return count");
}
