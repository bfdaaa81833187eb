/* Polls the Sentinels. Their announcements would not do: a host that is cut off with an old master
 * hears none, and must stop all the same. */
#include "daemon/cluster/redis/redis_sentinels.h"

#include "daemon/cluster/redis/redis_line.h"

#define POLL_SECONDS 0.25

enum { VOTE_LIFE_US = G_USEC_PER_SEC };

struct sentinel {
    struct sentinels *all;
    struct line *line;
    bool is_connected;
    int64_t asked_at_us;
    struct config_server vote; /* owns its host, which is NULL for no vote */
    int64_t voted_at_us;       /* when it was asked, so that a late answer is no fresher */
    char *fault;
};

struct sentinels {
    struct ev_loop *loop;
    const struct config_cluster *settings;
    void (*changed)(void *context);
    void *context;
    ev_timer poll;
    struct sentinel each[SENTINELS_MAX];
};

static void set_vote(struct sentinel *sentinel, const char *host, uint16_t port)
{
    g_free((char *)sentinel->vote.host);
    sentinel->vote = (struct config_server){g_strdup(host), port};
    sentinel->voted_at_us = sentinel->asked_at_us;
}

static void on_answer(const redisReply *reply, void *context)
{
    struct sentinel *sentinel = context;
    guint64 port;
    if (reply->type == REDIS_REPLY_ARRAY && reply->elements == 2 && reply->element[0]->str &&
        reply->element[1]->str &&
        g_ascii_string_to_unsigned(reply->element[1]->str, 10, 1, UINT16_MAX, &port, NULL)) {
        set_vote(sentinel, reply->element[0]->str, (uint16_t)port);
        g_clear_pointer(&sentinel->fault, g_free);
    } else {
        set_vote(sentinel, NULL, 0);
        line_break(sentinel->line, "it watches no master of that name");
    }
    sentinel->all->changed(sentinel->all->context);
}

static void ask(void *context)
{
    struct sentinel *sentinel = context;
    const char *words[] = {"SENTINEL", "get-master-addr-by-name", sentinel->all->settings->master,
                           NULL};
    sentinel->is_connected = true;
    sentinel->asked_at_us = g_get_monotonic_time();
    line_ask(sentinel->line, words, on_answer, sentinel);
}

static void on_broken(const char *why, void *context)
{
    struct sentinel *sentinel = context;
    g_free(sentinel->fault);
    sentinel->fault = g_strdup(why);
    sentinel->is_connected = false;
    g_clear_pointer(&sentinel->line, line_close);
}

static void on_poll(struct ev_loop *loop, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct sentinels *all = timer->data;
    const struct config_cluster *settings = all->settings;
    for (size_t i = 0; i < settings->sentinel_count; i++) {
        struct sentinel *sentinel = &all->each[i];
        sentinel->all = all;
        if (!sentinel->line)
            sentinel->line = line_open(loop, settings->sentinels[i], &settings->sentinel_login,
                                       (struct line_listener){ask, on_broken, sentinel});
        else if (sentinel->is_connected && line_is_idle(sentinel->line))
            ask(sentinel);
    }
    all->changed(all->context);
}

struct sentinels *sentinels_open(struct ev_loop *loop, const struct config_cluster *settings,
                                 void (*changed)(void *context), void *context)
{
    struct sentinels *all = g_new(struct sentinels, 1);
    *all = (struct sentinels){loop, settings, changed, .context = context};
    ev_timer_init(&all->poll, on_poll, 0, POLL_SECONDS);
    all->poll.data = all;
    ev_timer_start(loop, &all->poll);
    return all;
}

void sentinels_close(struct sentinels *all)
{
    if (!all)
        return;
    ev_timer_stop(all->loop, &all->poll);
    for (size_t i = 0; i < all->settings->sentinel_count; i++) {
        line_close(all->each[i].line);
        set_vote(&all->each[i], NULL, 0);
        g_free(all->each[i].fault);
    }
    g_free(all);
}

static size_t count_votes(const struct sentinels *all, const struct config_server *server,
                          int64_t now_us)
{
    size_t votes = 0;
    for (size_t i = 0; i < all->settings->sentinel_count; i++)
        votes += config_server_equal(&all->each[i].vote, server) &&
                 now_us - all->each[i].voted_at_us < VOTE_LIFE_US;
    return votes;
}

const struct config_server *sentinels_master(const struct sentinels *all)
{
    size_t count = all->settings->sentinel_count;
    int64_t now_us = g_get_monotonic_time();
    for (size_t i = 0; i < count; i++)
        if (all->each[i].vote.host && count_votes(all, &all->each[i].vote, now_us) > count / 2)
            return &all->each[i].vote;
    return NULL;
}

char *sentinels_fault(const struct sentinels *all)
{
    const char *cause = "they differ, or are slow to answer";
    for (size_t i = 0; i < all->settings->sentinel_count; i++) {
        const struct sentinel *sentinel = &all->each[i];
        if (sentinel->fault)
            cause = sentinel->fault;
        else if (!sentinel->vote.host)
            return NULL;
    }
    return g_strdup_printf("no majority of the Sentinels names the master \"%s\" (%s)",
                           all->settings->master, cause);
}
