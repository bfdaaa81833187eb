/* Holds a connection to the Redis of a config, sends it each line of stdin, and prints what
 * happens. A line is a command's words, or `script` and an argument. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/cluster/redis/redis.h"

static const char script[] = "return redis.call('INCRBY', KEYS[1], ARGV[1])";

static struct redis *redis;
static char *counter;

static void on_up(void *context G_GNUC_UNUSED)
{
    printf("up %s\n", redis_history(redis));
}

static void on_down(const char *why, void *context G_GNUC_UNUSED)
{
    printf("down %s\n", why);
}

static void on_message(const char *bytes, size_t size, void *context G_GNUC_UNUSED)
{
    printf("message %.*s\n", (int)size, bytes);
}

static void on_reply(const redisReply *reply, void *context G_GNUC_UNUSED)
{
    if (!reply)
        puts("reply lost");
    else if (reply->str)
        printf("reply %s\n", reply->str);
    else
        printf("reply %lld\n", reply->integer);
}

static void send_line(const char *line)
{
    g_auto(GStrv) texts = g_strsplit(line, " ", -1);
    size_t count = g_strv_length(texts);
    g_autofree struct redis_word *words = g_new(struct redis_word, count);
    for (size_t i = 0; i < count; i++)
        words[i] = (struct redis_word){texts[i], strlen(texts[i])};
    if (g_str_equal(texts[0], "script")) {
        words[0] = (struct redis_word){counter, strlen(counter)};
        redis_script(redis, script, 1, words, count, on_reply, NULL);
    } else {
        redis_command(redis, words, count, on_reply, NULL);
    }
}

static void on_input(struct ev_loop *loop, ev_io *watcher, int events G_GNUC_UNUSED)
{
    GString *input = watcher->data;
    char bytes[65536];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
    if (size <= 0) {
        ev_break(loop, EVBREAK_ALL);
        return;
    }
    g_string_append_len(input, bytes, size);
    for (char *end; (end = memchr(input->str, '\n', input->len));) {
        *end = '\0';
        send_line(input->str);
        g_string_erase(input, 0, end + 1 - input->str);
    }
}

int main(int count, char **arguments)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) input = g_string_new(NULL);
    struct config *config = config_load(count > 1 ? arguments[1] : NULL, &error);
    if (!config) {
        g_printerr("%s\n", error->message);
        return 1;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    struct ev_loop *loop = ev_default_loop(0);
    g_autofree char *channel = redis_channel(&config->cluster, "probe");
    counter = redis_key(&config->cluster, "probe");
    redis = redis_open(loop, &config->cluster, channel,
                       (struct redis_listener){on_up, on_down, on_message, NULL});
    config_unref(config);

    ev_io watcher = {.data = input};
    ev_io_init(&watcher, on_input, STDIN_FILENO, EV_READ);
    ev_io_start(loop, &watcher);
    ev_run(loop, 0);
    redis_close(redis);
    g_free(counter);
    return 0;
}
