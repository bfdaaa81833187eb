/* Decides when to exchange facts with Redis: around each change, and in rounds. A round is a step
 * on the thread of changes and then perhaps an exchange, which the next step takes in, so that
 * thread never waits for Redis on a round's account. */
#include "daemon/cluster/sharing/sharing.h"

#include "daemon/call/reply.h"
#include "daemon/cluster/sharing/bulletin.h"
#include "daemon/cluster/sharing/cooldowns.h"
#include "daemon/cluster/sharing/drafts.h"
#include "daemon/cluster/sharing/member.h"

#define TICK_SECONDS 0.1
enum {
    POLL_US = 1000000,          /* to notice a flush, which no one announces */
    BRIEF_PATIENCE_US = 100000, /* of a change that can do without Redis */
    PATIENCE_US = 3000000,
    TELLING_PATIENCE_US = 1000000,
    TURN_PATIENCE_US = 1000000,
    TURN_POLL_US = 1000,
    CONNECTING_US = 500000, /* a connection that has failed for less may only be coming up */
    CONNECTING_POLL_US = 20000,
    SWEPT_A_TICK = 100,
};

struct sharing {
    struct hub *hub;
    struct bulletin *bulletin;
    struct member *member;

    /* The loop's. */
    struct ev_loop *loop;
    struct control *control; /* NULL unless it is running */
    ev_timer tick;
    bool is_in_round, has_news;

    /* The round's, on whichever thread that is. */
    struct exchange *exchange;
    bool is_connected, must_ask, has_caught_up;
    int64_t next_poll_us, next_upkeep_us;
};

/* --- Rounds --- */

static void keep_up(struct sharing *sharing, const struct services *services)
{
    struct member *member = sharing->member;
    struct lens lens = member_lens(member);
    sharing->next_upkeep_us = g_get_monotonic_time() + (int64_t)(TICK_SECONDS / 2 * G_USEC_PER_SEC);
    cooldowns_gather(services->segment, member->replica, &lens);
    replica_sweep(member->replica, SWEPT_A_TICK, lens_seconds(&lens));
    member_settle(member, services);
}

static void step(const struct services *services, void *context)
{
    struct sharing *sharing = context;
    struct member *member = sharing->member;
    if (sharing->exchange)
        member_absorb(member, services, sharing->exchange);
    sharing->has_caught_up = sharing->exchange && member->is_caught_up;
    g_clear_pointer(&sharing->exchange, exchange_unref);
    int64_t now_us = g_get_monotonic_time();
    if (now_us >= sharing->next_upkeep_us)
        keep_up(sharing, services);
    bool has_work = !member->is_caught_up || replica_has_unsent(member->replica);
    if (sharing->is_connected &&
        (sharing->must_ask || now_us >= sharing->next_poll_us || (has_work && !member->failure))) {
        sharing->exchange = member_prepare(member, TURN_LEAVE);
        sharing->next_poll_us = now_us + POLL_US;
    }
}

static void on_stepped(void *context);

static void begin_step(void *context)
{
    struct sharing *sharing = context;
    if (!sharing->control)
        return;
    sharing->is_connected = redis_is_up(hub_redis(sharing->hub));
    sharing->must_ask = sharing->has_news;
    sharing->has_news = false;
    sharing->is_in_round = control_run_change(sharing->control, step, on_stepped, sharing);
}

static void on_stepped(void *context)
{
    struct sharing *sharing = context;
    if (sharing->has_caught_up)
        bulletin_note_caught_up(sharing->bulletin);
    if (sharing->exchange)
        exchange_send(sharing->exchange, sharing->hub, begin_step, sharing);
    else if (sharing->has_news)
        begin_step(sharing);
    else
        sharing->is_in_round = false;
}

static void on_tick(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct sharing *sharing = timer->data;
    if (!sharing->is_in_round)
        begin_step(sharing);
}

static void on_news(void *context)
{
    struct sharing *sharing = context;
    sharing->has_news = true;
    if (!sharing->is_in_round)
        begin_step(sharing);
}

static void on_message(const char *host_id, size_t size, void *context)
{
    struct sharing *sharing = context;
    if (size != DIGEST_DIGITS || memcmp(host_id, sharing->member->membership.host_id, size) != 0)
        on_news(sharing);
}

struct sharing *sharing_open(struct hub *hub, const struct services *services, GError **error)
{
    struct member *member = member_open(services, error);
    if (!member)
        return NULL;
    struct sharing *sharing = g_new(struct sharing, 1);
    *sharing = (struct sharing){hub, alerts_bulletin(services->alerts), .member = member};
    return sharing;
}

void sharing_start(struct sharing *sharing, struct ev_loop *loop, struct control *control)
{
    sharing->loop = loop;
    sharing->control = control;
    hub_listen(sharing->hub, EXCHANGE_NEWS,
               (struct redis_listener){on_news, NULL, on_message, sharing});
    ev_timer_init(&sharing->tick, on_tick, TICK_SECONDS, TICK_SECONDS);
    sharing->tick.data = sharing;
    ev_timer_start(loop, &sharing->tick);
    on_news(sharing);
}

void sharing_stop(struct sharing *sharing)
{
    if (!sharing)
        return;
    ev_timer_stop(sharing->loop, &sharing->tick);
    sharing->control = NULL;
}

void sharing_close(struct sharing *sharing)
{
    if (!sharing)
        return;
    g_clear_pointer(&sharing->exchange, exchange_unref);
    member_close(sharing->member);
    g_free(sharing);
}

/* --- Around a change --- */

/* False if Redis fails or is too slow. `has_turn` may be NULL. */
static bool trade(struct sharing *sharing, const struct services *services, enum turn turn,
                  int64_t until_us, bool *has_turn)
{
    g_autoptr(Exchange) exchange = member_prepare(sharing->member, turn);
    if (!exchange_await(exchange, sharing->hub, services->loop, until_us))
        return false;
    member_absorb(sharing->member, services, exchange);
    if (has_turn)
        *has_turn = exchange->has_turn;
    return !exchange->failure;
}

static bool waits_for_connection(const struct member *member)
{
    if (!member->failure || g_get_monotonic_time() - member->failing_since_us > CONNECTING_US)
        return false;
    g_usleep(CONNECTING_POLL_US);
    return true;
}

/* The turn only makes answers exact, such as `repeated`. The facts are right without it, so a host
 * that has died in its turn holds no one up for long. */
static bool catch_up(struct sharing *sharing, const struct services *services, bool is_strict)
{
    int64_t began_us = g_get_monotonic_time();
    int64_t until_us = began_us + (is_strict ? PATIENCE_US : BRIEF_PATIENCE_US);
    while (g_get_monotonic_time() < until_us) {
        bool has_turn = false;
        bool traded =
            trade(sharing, services, is_strict ? TURN_TAKE : TURN_LEAVE, until_us, &has_turn);
        if (!traded && !waits_for_connection(sharing->member))
            break;
        if (!traded || !sharing->member->is_caught_up)
            continue;
        if (!is_strict || has_turn || g_get_monotonic_time() - began_us > TURN_PATIENCE_US)
            return true;
        g_usleep(TURN_POLL_US);
    }
    return false;
}

static bool tell(struct sharing *sharing, const struct services *services, bool is_strict)
{
    const struct replica *replica = sharing->member->replica;
    int64_t until_us = g_get_monotonic_time() + TELLING_PATIENCE_US;
    for (bool must = is_strict; must || replica_has_news(replica); must = false)
        if (g_get_monotonic_time() >= until_us ||
            !trade(sharing, services, is_strict ? TURN_GIVE : TURN_LEAVE, until_us, NULL))
            break;
    return !replica_has_news(replica);
}

/* Whether it rests on the whole cluster's usage or ids. What protects never waits on Redis. */
static bool needs_redis(const Slotgate__Request *request)
{
    const Slotgate__Note *note = NULL;
    switch (request->call_case) {
    case SLOTGATE__REQUEST__CALL_RESET:
    case SLOTGATE__REQUEST__CALL_TOPUP:
    case SLOTGATE__REQUEST__CALL_CREDIT:
    case SLOTGATE__REQUEST__CALL_FORGET:
        return true;
    case SLOTGATE__REQUEST__CALL_SET:
        note = request->set->note;
        break;
    case SLOTGATE__REQUEST__CALL_UNSET:
        note = request->unset->note;
        break;
    default:
        break;
    }
    return note && note->id.len;
}

static void warn_untold(struct call *call, const char *failure)
{
    if (call->response.answer_case != SLOTGATE__RESPONSE__ANSWER_CHANGED)
        return;
    Slotgate__Changed *changed = call->response.changed;
    g_autofree char *warning = g_strdup_printf(
        "%s%sIt is in force on this host. The others get it once Redis has it (%s).",
        changed->warning, *changed->warning ? " " : "", failure ?: "no answer yet");
    changed->warning = reply_string(call, warning);
}

void sharing_handle(struct sharing *sharing, struct call *call, call_handler *handle,
                    GError **error)
{
    struct member *member = sharing->member;
    const struct services *services = call->services;
    bool is_strict = needs_redis(call->request);
    bool reloads = call->request->call_case == SLOTGATE__REQUEST__CALL_RELOAD;
    bool is_urgent = reloads || call->request->call_case == SLOTGATE__REQUEST__CALL_MODE;
    if (!is_urgent && !catch_up(sharing, services, is_strict) && is_strict) {
        (void)CALL_FAIL(error, FAILED,
                        "%s needs to know what the other hosts have done, and %s; nothing has "
                        "changed, so send it again later or to another host",
                        call_name(call), member->failure ?: "this host is still catching up");
        return;
    }
    handle(call, error);
    if (reloads)
        member_review_tiers(member);
    member_settle(member, services);
    if (!tell(sharing, services, is_strict) && !*error && !reloads)
        warn_untold(call, member->failure);
}

/* --- Storing --- */

static void write_own(struct books *books, void *facts)
{
    archive_write_own(books, facts);
}

static void adopt(struct member *member, GPtrArray *facts, enum origin origin)
{
    struct lens lens = member_lens(member);
    for (guint i = 0; i < facts->len; i++)
        replica_merge(member->replica, facts->pdata[i], origin, lens_seconds(&lens));
}

/* A payment outlives its note, so a host whose audit trail began later still knows its id. */
static bool is_granted(const struct replica *replica, const GPtrArray *facts, bool *is_same)
{
    for (guint i = 0; i < facts->len; i++) {
        const struct fact *fact = facts->pdata[i], *earlier = replica_find(replica, fact->name, 0);
        if (earlier && g_str_has_prefix(fact_field(fact), GRANT_PREFIX)) {
            *is_same = strcmp(earlier->value, fact->value) == 0;
            return true;
        }
    }
    return false;
}

bool sharing_store(struct sharing *sharing, const struct change *change,
                   struct ledger_change *stored, sharing_storer *store, bool *repeated,
                   GError **error)
{
    struct member *member = sharing->member;
    if (!member_save(member, change->call->services, error))
        return false;
    struct lens lens = member_lens(member);
    stored->host = member->config->cluster.host;
    g_autoptr(GPtrArray) facts = drafts_of_change(member->replica, &lens, change, stored);
    stored->also = write_own;
    stored->context = facts;
    bool is_same = false;
    if (is_granted(member->replica, facts, &is_same))
        stored->refusal = "this id was used for another change; give a new change a new id";
    *repeated = is_same;
    bool is_stored = is_same || store(change, stored, repeated, error);
    if (!is_stored || *repeated) {
        g_ptr_array_set_free_func(facts, g_free);
        return is_stored;
    }
    adopt(member, facts, ORIGIN_HERE_STORED);
    if (change->record && change->record->grants)
        member_verify(member, change->record);
    return true;
}

void sharing_spread(struct sharing *sharing, const struct override *before,
                    const struct override *after, const char *action)
{
    struct lens lens = member_lens(sharing->member);
    g_autoptr(GPtrArray) facts =
        drafts_of_edit(sharing->member->replica, &lens, before, after, action);
    adopt(sharing->member, facts, ORIGIN_HERE);
}

void sharing_save(struct sharing *sharing, const struct services *services,
                  const GPtrArray *records)
{
    for (guint i = 0; i < records->len; i++) {
        g_autofree char *subject = fact_subject_of(records->pdata[i]);
        replica_touch(sharing->member->replica, subject);
    }
    member_settle(sharing->member, services);
}
