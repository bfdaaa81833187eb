/* Words, addresses, stores and releases alerts. */
#include "daemon/alerts/dispatch.h"

#include <netdb.h>

#include "daemon/alerts/audience.h"
#include "daemon/cluster/sharing/bulletin.h"
#include "daemon/log.h"
#include "daemon/policy/entry.h"
#include "daemon/rules/rules.h"

enum { SLICE_US = 2000, DISK_PATIENCE_US = 300000 };
#define DISK_POLL_SECONDS 0.05

struct dispatch {
    struct dispatch_parts parts;
    uint64_t last_number;
    GQueue raised, stored, posted; /* struct parcel */
    ev_prepare before_sleep;
    ev_timer alarm;
};

struct parcel {
    struct policy_limit limit;
    struct alert alert; /* it points only into the parcel */
    struct key key;
    struct limit_state quota;
    GStringChunk *texts;
    uint64_t number;
    double raised_at;

    struct notice *notice;
    GPtrArray *deliveries;
    uint64_t ticket;
    int64_t stored_at_us;

    bool is_foreign; /* it then has only its number and its notice */
    bool is_withdrawn;
    struct alert_claim claim;
    struct posting *posting;
    const char *log_text;
};

static const char *keep(struct parcel *parcel, const char *text)
{
    return text ? g_string_chunk_insert(parcel->texts, text) : NULL;
}

static struct parcel *add_parcel(struct dispatch *dispatch)
{
    struct parcel *parcel = g_aligned_alloc0(1, sizeof *parcel, _Alignof(struct parcel));
    parcel->texts = g_string_chunk_new(256);
    parcel->deliveries = g_ptr_array_new();
    parcel->number = ++dispatch->last_number;
    g_queue_push_tail(&dispatch->raised, parcel);
    return parcel;
}

void dispatch_add_foreign(struct dispatch *dispatch, const struct key *key, const uint8_t *message,
                          size_t size)
{
    struct notice *notice = notice_renumber(key, message, size, dispatch->last_number + 1);
    if (!notice)
        return;
    struct parcel *parcel = add_parcel(dispatch);
    parcel->is_foreign = true;
    parcel->notice = notice;
}

uint64_t dispatch_add(struct dispatch *dispatch, const struct alert *alert)
{
    struct parcel *parcel = add_parcel(dispatch);
    struct alert *copy = &parcel->alert;
    if (dispatch->parts.bulletin)
        parcel->claim = bulletin_claim_of(alert);
    parcel->raised_at = ev_time();
    *copy = *alert;
    copy->once = NULL;
    copy->summary = keep(parcel, alert->summary);
    copy->advice = keep(parcel, alert->advice ? alert->advice : alert_kinds[alert->kind].advice);
    for (size_t i = 0; i < ALERT_FIGURES_MAX; i++)
        copy->figures[i].name = keep(parcel, alert->figures[i].name);
    if (alert->key) {
        parcel->key = *alert->key;
        copy->key = &parcel->key;
    }
    if (alert->quota) {
        parcel->limit = *alert->quota->limit;
        parcel->quota = *alert->quota;
        parcel->quota.limit = &parcel->limit;
        copy->quota = &parcel->quota;
    }
    return parcel->number;
}

static const struct policy_entry *entry_of(const struct policy *policy, const struct key *key)
{
    policy_ref found = key && key->tier < TIER_COUNT
                           ? policy_find(policy, &policy->tiers[key->tier].entries, key->name.bytes,
                                         key->name.size)
                           : 0;
    return found ? policy_at(policy, found) : NULL;
}

static const char *keep_text(struct parcel *parcel, const struct policy *policy,
                             struct policy_text text)
{
    return g_string_chunk_insert_len(parcel->texts, policy_at(policy, text.bytes), text.size);
}

/* As in a URL, for g_free. NULL where the config does not say how the console is reached. */
static char *console_address(const struct config *config)
{
    const struct config_http *http = &config->http;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (!http->enabled || !config->admin_secret ||
        getnameinfo(&http->address.any, http->address_size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
        g_str_equal(port, "0") || g_str_equal(host, "0.0.0.0") || g_str_equal(host, "::"))
        return NULL;
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

static const char *operator_link(struct parcel *parcel, const struct config *config)
{
    g_autofree char *address = config->notify.link ? NULL : console_address(config);
    if (!address)
        return config->notify.link;
    const struct key *key = parcel->alert.key;
    g_autofree char *console =
        g_strconcat("http://", address, "/console/", key ? "#key?tier={tier}" : "",
                    key && key->tier != TIER_GLOBAL ? "&key={key}" : "", NULL);
    return keep(parcel, console);
}

/* Each address once, however many entries name it. */
static void address_operators(struct outbox *outbox, struct parcel *parcel,
                              const struct config_notify *notify, GHashTable *seen)
{
    for (size_t at = 0; at < notify->rule_count; at++) {
        const struct config_alert *rule = &notify->rules[at];
        if (!audience_has_rule(rule, &parcel->alert))
            continue;
        if (rule->webhook && g_hash_table_add(seen, (void *)rule->webhook))
            g_ptr_array_add(parcel->deliveries,
                            outbox_store(outbox, WAY_WEBHOOK, rule->webhook, parcel->notice));
        for (size_t i = 0; i < rule->email_count; i++) {
            if (g_hash_table_add(seen, (void *)rule->emails[i]))
                g_ptr_array_add(parcel->deliveries,
                                outbox_store(outbox, WAY_EMAIL, rule->emails[i], parcel->notice));
        }
    }
}

/* A contact gets words and a link of its own: the operator's are of no use to it. */
static void address_contact(struct outbox *outbox, struct parcel *parcel,
                            const struct config_notify *notify, struct wording wording,
                            const char *contact)
{
    wording.advice = alert_kinds[parcel->alert.kind].contact_advice;
    wording.link = notify->contact_link;
    struct notice *notice = notice_compose(&parcel->alert, &wording);
    g_ptr_array_add(parcel->deliveries, outbox_store(outbox, WAY_CONTACT, contact, notice));
    notice_unref(notice);
}

static void log_alert(const struct parcel *parcel)
{
    log_line("alert %" G_GUINT64_FORMAT " (%s): %s", parcel->number,
             alert_kinds[parcel->alert.kind].name, parcel->log_text);
}

/* Returns its name, or "" without a cluster. */
static const char *name_host(struct parcel *parcel, const struct config_cluster *cluster)
{
    if (cluster->enabled && bulletin_is_about_host(&parcel->alert)) {
        g_autofree char *summary =
            g_strconcat(parcel->alert.summary, ", on host ", cluster->host, NULL);
        parcel->alert.summary = keep(parcel, summary);
    }
    return cluster->enabled ? cluster->host : "";
}

static void address_parcel(struct dispatch *dispatch, struct parcel *parcel)
{
    const struct dispatch_parts *parts = &dispatch->parts;
    const struct alert *alert = &parcel->alert;
    struct config *config = rules_hold_config(parts->rules);
    const struct policy *policy = rules_policy(parts->rules);
    const struct policy_entry *entry = entry_of(policy, alert->key);
    const char *contact = entry ? keep_text(parcel, policy, entry_contact(entry)) : "";
    g_autofree char *id = g_uuid_string_random();
    struct wording wording = {.number = parcel->number,
                              .id = id,
                              .raised_at = parcel->raised_at,
                              .label = entry ? keep_text(parcel, policy, entry->label) : "",
                              .advice = alert->advice,
                              .link = operator_link(parcel, config),
                              .host = name_host(parcel, &config->cluster)};
    g_autofree char *summary = notice_summarise(alert, wording.label);
    parcel->log_text = keep(parcel, summary);
    if (!*parcel->claim.digest)
        log_alert(parcel);

    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    parcel->notice = notice_compose(alert, &wording);
    outbox_configure(parts->outbox, config);
    address_operators(parts->outbox, parcel, &config->notify, seen);
    if (*contact && audience_has_contact(&config->notify, alert) &&
        !g_hash_table_contains(seen, contact))
        address_contact(parts->outbox, parcel, &config->notify, wording, contact);
    config_unref(config);
}

static void store_parcel(struct dispatch *dispatch, struct parcel *parcel)
{
    const struct dispatch_parts *parts = &dispatch->parts;
    if (!parcel->is_foreign)
        address_parcel(dispatch, parcel);
    history_store(parts->history, parcel->number, parcel->notice);
    parcel->ticket = store_ticket(parts->store);
    parcel->stored_at_us = g_get_monotonic_time();
    g_queue_push_tail(&dispatch->stored, parcel);
}

static void post_parcel(struct dispatch *dispatch, struct parcel *parcel)
{
    if (dispatch->parts.bulletin && !parcel->is_foreign && !parcel->is_withdrawn)
        parcel->posting = bulletin_post(dispatch->parts.bulletin, parcel->notice, &parcel->claim);
    g_queue_push_tail(&dispatch->posted, parcel);
}

static enum verdict verdict_of(const struct parcel *parcel)
{
    return parcel->posting ? posting_verdict(parcel->posting) : VERDICT_OURS;
}

static void release_parcel(struct dispatch *dispatch, struct parcel *parcel)
{
    bool is_ours = !parcel->is_withdrawn && verdict_of(parcel) != VERDICT_THEIRS;
    if (is_ours && *parcel->claim.digest)
        log_alert(parcel);
    if (is_ours)
        history_publish(dispatch->parts.history, parcel->number, parcel->notice);
    else
        history_withdraw(dispatch->parts.history, parcel->number);
    for (guint i = 0; i < parcel->deliveries->len; i++)
        (is_ours ? outbox_release : outbox_discard)(parcel->deliveries->pdata[i]);
    g_clear_pointer(&parcel->posting, posting_unref);
    g_ptr_array_unref(parcel->deliveries);
    notice_unref(parcel->notice);
    g_string_chunk_free(parcel->texts);
    g_aligned_free(parcel);
}

/* When the disk fails or stalls, alerts matter all the more. */
static bool may_post(const struct dispatch *dispatch)
{
    const struct parcel *parcel = dispatch->stored.head ? dispatch->stored.head->data : NULL;
    return parcel && (store_has_saved(dispatch->parts.store, parcel->ticket) ||
                      g_get_monotonic_time() - parcel->stored_at_us > DISK_PATIENCE_US);
}

static bool may_release(const struct dispatch *dispatch)
{
    return dispatch->posted.head && verdict_of(dispatch->posted.head->data) != VERDICT_AWAITED;
}

static void work_a_slice(struct dispatch *dispatch)
{
    int64_t until_us = g_get_monotonic_time() + SLICE_US;
    while (g_get_monotonic_time() < until_us) {
        if (may_release(dispatch))
            release_parcel(dispatch, g_queue_pop_head(&dispatch->posted));
        else if (may_post(dispatch))
            post_parcel(dispatch, g_queue_pop_head(&dispatch->stored));
        else if (dispatch->raised.head)
            store_parcel(dispatch, g_queue_pop_head(&dispatch->raised));
        else
            break;
    }
    ev_timer_stop(dispatch->parts.loop, &dispatch->alarm);
    ev_timer_set(&dispatch->alarm,
                 dispatch->raised.head || may_post(dispatch) || may_release(dispatch)
                     ? 0
                     : DISK_POLL_SECONDS,
                 0);
    ev_timer_start(dispatch->parts.loop, &dispatch->alarm);
}

static void on_before_sleep(struct ev_loop *loop G_GNUC_UNUSED, ev_prepare *watcher,
                            int events G_GNUC_UNUSED)
{
    struct dispatch *dispatch = watcher->data;
    if (dispatch->raised.head || dispatch->stored.head || dispatch->posted.head)
        work_a_slice(dispatch);
    /* A mark must not reach the disk ahead of its alert. */
    if (!dispatch->raised.head)
        store_flush(dispatch->parts.store);
}

/* It only keeps the loop from sleeping on. */
static void on_alarm(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer G_GNUC_UNUSED,
                     int events G_GNUC_UNUSED)
{
}

struct dispatch *dispatch_open(const struct dispatch_parts *parts)
{
    struct dispatch *dispatch = g_new0(struct dispatch, 1);
    dispatch->parts = *parts;
    dispatch->last_number = history_last(parts->history);
    ev_init(&dispatch->alarm, on_alarm);
    ev_prepare_init(&dispatch->before_sleep, on_before_sleep);
    dispatch->before_sleep.data = dispatch;
    ev_prepare_start(parts->loop, &dispatch->before_sleep);
    return dispatch;
}

bool dispatch_is_crowded(const struct dispatch *dispatch, const struct alert *alert)
{
    const struct outbox *outbox = dispatch->parts.outbox;
    struct config *config = rules_hold_config(dispatch->parts.rules);
    const struct config_notify *notify = &config->notify;
    const struct policy_entry *entry = entry_of(rules_policy(dispatch->parts.rules), alert->key);
    size_t coming = dispatch->raised.length + dispatch->stored.length + dispatch->posted.length;
    bool crowded = entry && entry_contact(entry).size && audience_has_contact(notify, alert) &&
                   outbox_is_crowded(outbox, "", coming);
    for (size_t at = 0; at < notify->rule_count; at++) {
        const struct config_alert *rule = &notify->rules[at];
        if (!audience_has_rule(rule, alert))
            continue;
        crowded |= rule->webhook && outbox_is_crowded(outbox, rule->webhook, coming);
        for (size_t i = 0; i < rule->email_count; i++)
            crowded |= outbox_is_crowded(outbox, rule->emails[i], coming);
    }
    config_unref(config);
    return crowded;
}

static void store_all(struct dispatch *dispatch)
{
    while (dispatch->raised.head)
        store_parcel(dispatch, g_queue_pop_head(&dispatch->raised));
}

static void withdraw_if_named(void *pointer, void *key)
{
    struct parcel *parcel = pointer;
    parcel->is_withdrawn |= notice_names(parcel->notice, key);
}

void dispatch_forget(struct dispatch *dispatch, const struct key *key)
{
    store_all(dispatch);
    g_queue_foreach(&dispatch->stored, withdraw_if_named, (void *)key);
    g_queue_foreach(&dispatch->posted, withdraw_if_named, (void *)key);
    if (dispatch->parts.bulletin)
        bulletin_forget(dispatch->parts.bulletin, key);
}

/* Everything is handed out now, stored or not, and claimed or not. */
void dispatch_close(struct dispatch *dispatch)
{
    store_all(dispatch);
    while (dispatch->posted.head)
        release_parcel(dispatch, g_queue_pop_head(&dispatch->posted));
    while (dispatch->stored.head)
        release_parcel(dispatch, g_queue_pop_head(&dispatch->stored));
    ev_prepare_stop(dispatch->parts.loop, &dispatch->before_sleep);
    ev_timer_stop(dispatch->parts.loop, &dispatch->alarm);
    g_free(dispatch);
}
