/* Redis has one list of the latest alerts, and for each key its claims. An entry of the list is the
 * key's topic, the host's id, the key's subject, a space and the packed alert. */
#include "daemon/cluster/sharing/bulletin.h"

#include <inttypes.h>

#include "daemon/cluster/sharing/archive.h"

#define NEWS "alerts"
#define CATCH_UP_SECONDS 2.0
enum {
    HELD_MAX = 1000, /* while Redis cannot be reached */
    PAGE = 200,
    BRIEF_CLAIM_SECONDS = 10,
    CLAIM_SECONDS_MAX = 400 * SECONDS_PER_DAY,
};

/* Places in the list follow Redis's clock, so a reader's place is still good after a flush. A host
 * may repeat what it has claimed itself: its own marks have then found the alert to be new. */
static const char post_script[] =
    "local list, claims = unpack(KEYS)\n"
    "local claim, seconds, host, entry, channel = unpack(ARGV)\n"
    "local kept, day = 2000, 86400\n"
    "local time = redis.call('TIME')\n"
    "if claim ~= '' then\n"
    "  redis.call('ZREMRANGEBYSCORE', claims, 0, time[1])\n"
    "  if redis.call('ZSCORE', claims, claim) and not redis.call('ZSCORE', claims, claim .. host)\n"
    "  then return 0 end\n"
    "  redis.call('ZADD', claims, time[1] + seconds, claim, time[1] + seconds, claim .. host)\n"
    "  if redis.call('TTL', claims) < tonumber(seconds) then\n"
    "    redis.call('EXPIRE', claims, seconds)\n"
    "  end\n"
    "end\n"
    "local last = tonumber(redis.call('ZRANGE', list, -1, -1, 'WITHSCORES')[2]) or 0\n"
    "local place = math.max(last + 1, time[1] * 1000000 + time[2])\n"
    "redis.call('ZADD', list, 'NX', string.format('%.0f', place), entry)\n"
    "redis.call('ZREMRANGEBYRANK', list, 0, -kept - 1)\n"
    "redis.call('EXPIRE', list, day)\n"
    "redis.call('PUBLISH', channel, '" NEWS "')\n"
    "return 1\n";

static const char forget_script[] =
    "for _, entry in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do\n"
    "  if entry:sub(1, #ARGV[1]) == ARGV[1] then redis.call('ZREM', KEYS[1], entry) end\n"
    "end\n"
    "return redis.call('DEL', KEYS[2])\n";

static const char read_script[] =
    "return redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. ARGV[1], '+inf', 'WITHSCORES',\n"
    "                  'LIMIT', 0, ARGV[2])\n";

enum stage { STAGE_CATCHING_UP, STAGE_POSTING, STAGE_CUT_OFF };

struct bulletin {
    struct ev_loop *loop;
    struct hub *hub;
    struct config *config;
    const struct key_secret *secret;
    struct store *store;
    struct membership membership;
    bulletin_heard *heard;
    void *context;
    enum stage stage;
    ev_timer patience; /* while catching up */
    GQueue held;       /* struct posting */
    int64_t place;
    bool is_reading, has_news;
};

/* An alert to post, or a key to forget. */
struct posting {
    struct bulletin *bulletin;
    const char *script;
    char topic[DIGEST_SIZE];
    GPtrArray *words;
    enum verdict verdict;
};

bool bulletin_is_about_host(const struct alert *alert)
{
    return alert->is_hosts_own || alert->kind == ALERT_TABLE_FULL || alert->kind == ALERT_ANOMALY ||
           (alert->kind == ALERT_BAN && !alert->key) ||
           (alert->quota && alert->quota->limit->flags & LIMIT_HOST_SCOPE);
}

static bool is_raised_by_several(const struct alert *alert)
{
    return alert->kind == ALERT_ANOMALY ||
           (!bulletin_is_about_host(alert) &&
            (alert->kind == ALERT_THRESHOLD || alert->kind == ALERT_FORECAST ||
             alert->kind == ALERT_DOWNGRADE || alert->kind == ALERT_BAN ||
             alert->kind == ALERT_ATTACK || alert->kind == ALERT_PERIOD_REPORT));
}

/* A threshold comes again when a top-up, a reset or a new amount has changed its quota. */
struct alert_claim bulletin_claim_of(const struct alert *alert)
{
    struct alert_claim claim = {.seconds = BRIEF_CLAIM_SECONDS};
    const struct limit_state *quota = alert->quota;
    if (!is_raised_by_several(alert))
        return claim;
    g_autoptr(GString) text = g_string_new("");
    g_string_printf(text, "%s %d %s", alert_kinds[alert->kind].name, alert->severity,
                    alert->once ?: "");
    if (quota)
        g_string_append_printf(text, " %u %u", quota->limit->shape, quota->period.ends_at);
    if (quota && alert->kind == ALERT_THRESHOLD)
        g_string_append_printf(text, " %g %" PRIu64 " %" PRIu64, alert->figures[0].value,
                               quota->own.limit, quota->forgiven);
    if (alert->key && alert->key->per_model)
        g_string_append_len(text, alert->key->model.bytes, alert->key->model.size);
    fact_digest(text->str, text->len, claim.digest);

    int64_t until = alert->once_until ?: quota ? quota->period.ends_at + INT64_C(3600) : 0;
    int64_t left = until - g_get_real_time() / G_USEC_PER_SEC;
    claim.seconds = (uint32_t)CLAMP(left, BRIEF_CLAIM_SECONDS, CLAIM_SECONDS_MAX);
    return claim;
}

/* --- Posting --- */

static void add_key(GPtrArray *words, const struct bulletin *bulletin, const char *topic)
{
    g_autofree char *list = redis_key(&bulletin->config->cluster, "alerts");
    words_add(words, "%s%s%s", list, topic ? ":" : "", topic ?: "");
}

static struct posting *posting_new(struct bulletin *bulletin, const char *script,
                                   const char *subject)
{
    struct posting *posting = g_rc_box_new(struct posting);
    *posting = (struct posting){bulletin, script, .words = words_new()};
    fact_digest(subject, strlen(subject), posting->topic);
    add_key(posting->words, bulletin, NULL);
    add_key(posting->words, bulletin, posting->topic);
    return posting;
}

static void clear_posting(void *posting)
{
    g_ptr_array_unref(((struct posting *)posting)->words);
}

void posting_unref(struct posting *posting)
{
    g_rc_box_release_full(posting, clear_posting);
}

enum verdict posting_verdict(const struct posting *posting)
{
    return posting->verdict;
}

static void on_posted(const redisReply *reply, void *context)
{
    struct posting *posting = context;
    GQueue *held = &posting->bulletin->held;
    bool is_lost = reply && reply->type == REDIS_REPLY_INTEGER && reply->integer == 0;
    if (posting->verdict == VERDICT_AWAITED)
        posting->verdict = is_lost ? VERDICT_THEIRS : VERDICT_OURS;
    if (!reply && (held->length < HELD_MAX || posting->script == forget_script))
        g_queue_push_tail(held, posting);
    else
        posting_unref(posting);
}

/* Takes a reference over. */
static void send_posting(struct posting *posting)
{
    struct bulletin *bulletin = posting->bulletin;
    if (bulletin->stage == STAGE_POSTING)
        hub_script(bulletin->hub, posting->script, 2, posting->words, on_posted, posting);
    else if (bulletin->stage == STAGE_CATCHING_UP)
        g_queue_push_tail(&bulletin->held, posting);
    else
        on_posted(NULL, posting);
}

static void enter(struct bulletin *bulletin, enum stage stage)
{
    GQueue held = bulletin->held;
    g_queue_init(&bulletin->held);
    bulletin->stage = stage;
    bulletin->patience.repeat = stage == STAGE_CATCHING_UP ? CATCH_UP_SECONDS : 0;
    ev_timer_again(bulletin->loop, &bulletin->patience);
    for (struct posting *posting; (posting = g_queue_pop_head(&held));)
        send_posting(posting);
}

void bulletin_note_caught_up(struct bulletin *bulletin)
{
    if (bulletin->stage == STAGE_CATCHING_UP)
        enter(bulletin, redis_is_up(hub_redis(bulletin->hub)) ? STAGE_POSTING : STAGE_CUT_OFF);
}

struct posting *bulletin_post(struct bulletin *bulletin, const struct notice *notice,
                              const struct alert_claim *claim)
{
    struct key_name name = {.size = (uint16_t)notice->name_size};
    memcpy(name.bytes, notice->name, name.size);
    g_autofree char *subject =
        notice->tier < TIER_COUNT ? fact_subject_of_key(notice->tier, &name) : g_strdup(NO_SUBJECT);
    struct posting *posting = posting_new(bulletin, post_script, subject);
    g_autoptr(GString) entry = g_string_new("");
    g_string_printf(entry, "%s%s%s ", posting->topic, bulletin->membership.host_id, subject);
    g_string_append_len(entry, (const char *)notice->message, (gssize)notice->message_size);
    words_add(posting->words, "%s", claim->digest);
    words_add(posting->words, "%u", claim->seconds);
    words_add(posting->words, "%s", bulletin->membership.host_id);
    words_add_bytes(posting->words, entry->str, entry->len);
    words_add(posting->words, "%s", hub_channel(bulletin->hub));
    posting->verdict = *claim->digest ? VERDICT_AWAITED : VERDICT_OURS;
    send_posting(g_rc_box_acquire(posting));
    return posting;
}

void bulletin_forget(struct bulletin *bulletin, const struct key *key)
{
    g_autofree char *subject = fact_subject_of_key(key->tier, &key->name);
    struct posting *posting = posting_new(bulletin, forget_script, subject);
    for (GList *link = bulletin->held.head, *next; link; link = next) {
        struct posting *held = link->data;
        next = link->next;
        if (strcmp(held->topic, posting->topic) != 0)
            continue;
        held->verdict = VERDICT_THEIRS;
        posting_unref(held);
        g_queue_delete_link(&bulletin->held, link);
    }
    words_add(posting->words, "%s", posting->topic);
    send_posting(posting);
}

/* --- Reading --- */

static void hear(struct bulletin *bulletin, const char *entry, size_t size)
{
    enum { HEAD_SIZE = 2 * DIGEST_DIGITS };
    const char *space = size > HEAD_SIZE ? memchr(entry + HEAD_SIZE, ' ', size - HEAD_SIZE) : NULL;
    if (!space || memcmp(entry + DIGEST_DIGITS, bulletin->membership.host_id, DIGEST_DIGITS) == 0)
        return;
    g_autofree char *subject = g_strndup(entry + HEAD_SIZE, (size_t)(space - entry) - HEAD_SIZE);
    struct override record;
    struct key key;
    bool has_key = fact_read_subject(subject, bulletin->secret, &record);
    if (has_key)
        override_key(&record, &key);
    bulletin->heard(has_key ? &key : NULL, (const uint8_t *)space + 1,
                    size - (size_t)(space + 1 - entry), bulletin->context);
}

static void read_on(struct bulletin *bulletin);

static void on_read(const redisReply *reply, void *context)
{
    struct bulletin *bulletin = context;
    bulletin->is_reading = false;
    if (!reply || reply->type != REDIS_REPLY_ARRAY)
        return;
    for (size_t i = 0; i + 1 < reply->elements; i += 2) {
        hear(bulletin, reply->element[i]->str, reply->element[i]->len);
        bulletin->place = (int64_t)g_ascii_strtod(reply->element[i + 1]->str ?: "", NULL);
    }
    if (reply->elements)
        store_change(bulletin->store, "REPLACE INTO facts VALUES ('last_cluster_alert', ?)",
                     WITH(INTEGER(bulletin->place)));
    if (bulletin->has_news || reply->elements / 2 == PAGE)
        read_on(bulletin);
}

static void read_on(struct bulletin *bulletin)
{
    bulletin->has_news = bulletin->is_reading;
    if (bulletin->is_reading)
        return;
    g_autoptr(GPtrArray) words = words_new();
    add_key(words, bulletin, NULL);
    words_add(words, "%" PRId64, bulletin->place);
    words_add(words, "%d", PAGE);
    bulletin->is_reading = true;
    hub_script(bulletin->hub, read_script, 1, words, on_read, bulletin);
}

static void on_message(const char *bytes G_GNUC_UNUSED, size_t size G_GNUC_UNUSED, void *bulletin)
{
    read_on(bulletin);
}

static void on_up(void *bulletin)
{
    enter(bulletin, STAGE_CATCHING_UP);
    read_on(bulletin);
}

static void on_down(const char *why G_GNUC_UNUSED, void *bulletin)
{
    enter(bulletin, STAGE_CUT_OFF);
}

static void on_patience_over(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                             int events G_GNUC_UNUSED)
{
    bulletin_note_caught_up(timer->data);
}

struct bulletin *bulletin_open(struct ev_loop *loop, struct hub *hub, struct rules *rules,
                               struct store *store, struct database *stored, bulletin_heard *heard,
                               void *context)
{
    struct bulletin *bulletin = g_new(struct bulletin, 1);
    *bulletin = (struct bulletin){loop,
                                  hub,
                                  rules_hold_config(rules),
                                  rules_secret(rules),
                                  store,
                                  .heard = heard,
                                  .context = context};
    ev_init(&bulletin->patience, on_patience_over);
    bulletin->patience.data = bulletin;
    enter(bulletin, STAGE_CATCHING_UP);
    archive_load_membership(stored, &bulletin->membership);
    bulletin->place =
        database_number(stored, "SELECT value FROM facts WHERE name = 'last_cluster_alert'", NULL);
    hub_listen(hub, NEWS, (struct redis_listener){on_up, on_down, on_message, bulletin});
    return bulletin;
}

void bulletin_close(struct bulletin *bulletin)
{
    if (!bulletin)
        return;
    ev_timer_stop(bulletin->loop, &bulletin->patience);
    g_queue_clear_full(&bulletin->held, (GDestroyNotify)posting_unref);
    config_unref(bulletin->config);
    g_free(bulletin);
}
