/* Keeps the rules and the ledger in step with the replica. */
#include "daemon/cluster/sharing/member.h"

#include "daemon/cluster/sharing/cooldowns.h"
#include "daemon/cluster/sharing/forgets.h"
#include "daemon/cluster/sharing/joining.h"
#include "daemon/log.h"
#include "daemon/policy/compile.h"
#include "daemon/segment/inspect.h"

enum { CLOCK_STEP_MS = 500 };

struct member *member_open(const struct services *services, GError **error)
{
    struct database *stored =
        database_open(ledger_path(services->ledger), SQLITE_OPEN_READONLY, error);
    if (!stored)
        return NULL;
    struct member *member = g_new0(struct member, 1);
    member->config = rules_hold_config(services->rules);
    member->secret = rules_secret(services->rules);
    member->replica = replica_new();
    member->unsaved = replica_take_alterations(member->replica);
    member->forgets = forgets_new();
    database_begin_reading(stored);
    archive_load_membership(stored, &member->membership);
    member->folded_offset_ms = member->membership.offset_ms;
    member->clock = cluster_clock_start(member->membership.offset_ms);
    struct lens lens = member_lens(member);
    archive_load_facts(stored, member->replica, lens_seconds(&lens));
    joining_bring(member->replica, &lens, services, stored);
    if (!database_end(stored, error))
        g_clear_pointer(&member, member_close);
    database_close(stored);
    return member;
}

void member_close(struct member *member)
{
    forgets_free(member->forgets);
    g_ptr_array_unref(member->unsaved);
    replica_free(member->replica);
    config_unref(member->config);
    g_free(member->failure);
    g_free(member);
}

struct lens member_lens(struct member *member)
{
    struct lens lens = cluster_clock_read(&member->clock);
    lens.secret = member->secret;
    lens.host_id = member->membership.host_id;
    return lens;
}

/* Redis keeps deletions for a limited time, so after a long silence all is compared afresh. */
struct exchange *member_prepare(struct member *member, enum turn turn)
{
    struct lens lens = member_lens(member);
    if (g_get_monotonic_time() - member->heard_at_us > G_TIME_SPAN_DAY)
        member->position = (struct position){0};
    return exchange_new(&member->config->cluster, lens.host_id, &member->position, turn,
                        member->replica, lens_seconds(&lens));
}

/* Lending tells when Redis cannot be reached. This tells of what else it may answer. */
static void note_failure(struct member *member, const struct exchange *exchange)
{
    if (exchange->is_refused && g_strcmp0(exchange->failure, member->failure) != 0)
        log_line("admin changes are not being shared: %s", exchange->failure);
    if (!member->failure)
        member->failing_since_us = exchange->answered_us;
    g_free(member->failure);
    member->failure = g_strdup(exchange->failure);
}

static void merge(struct member *member, const struct exchange *exchange)
{
    cluster_clock_hear(&member->clock, exchange->redis_time_us, exchange->sent_us,
                       exchange->answered_us);
    struct lens lens = member_lens(member);
    member->heard_at_us = exchange->answered_us;
    member->has_refilled &= strcmp(exchange->to.era, member->position.era) == 0;
    member->is_caught_up =
        exchange_absorb(exchange, &member->position, member->replica, lens_seconds(&lens));
    if (member->is_caught_up && !member->has_refilled)
        replica_refill(member->replica, lens_seconds(&lens));
    member->has_refilled |= member->is_caught_up;
}

void member_absorb(struct member *member, const struct services *services,
                   const struct exchange *exchange)
{
    note_failure(member, exchange);
    member->is_caught_up = false;
    if (exchange->failure)
        return;
    merge(member, exchange);
    if (member_settle(member, services) && member->is_caught_up && !member->membership.has_joined) {
        member->membership.has_joined = member->has_unsaved_membership = true;
        member_settle(member, services);
    }
}

static bool is_same(const struct override *first, const struct override *second)
{
    json_auto_t *one = override_to_object(first), *other = override_to_object(second);
    return json_equal(one, other);
}

void member_verify(struct member *member, const struct override *record)
{
    struct lens lens = member_lens(member);
    g_autofree char *subject = fact_subject_of(record);
    g_autoptr(Override) folded = translate_fold(member->replica, &lens, subject);
    if (!folded)
        return;
    folded->tag = record->tag;
    if (!is_same(folded, record))
        replica_touch(member->replica, subject);
}

static void warn_if_unfit(const struct rules *rules, const struct override *record)
{
    static int64_t next_logged_us;
    g_autoptr(GError) fault = NULL;
    if (g_get_monotonic_time() < next_logged_us ||
        policy_check_override(rules_config(rules), record, &fault))
        return;
    next_logged_us = g_get_monotonic_time() + G_TIME_SPAN_MINUTE;
    log_line("another host's `set` does not fit this config, so the file's limits hold here: %s",
             fault->message);
}

static void enforce(struct member *member, const struct services *services, const struct lens *lens,
                    const struct alteration *alteration)
{
    g_autoptr(Override) record =
        alteration->subject ? translate_fold(member->replica, lens, alteration->subject) : NULL;
    if (!record)
        return;
    if (record->tier == TIER_CHANNEL)
        cooldowns_impose(services->segment, member->replica, lens, alteration->topic);
    const struct override *old = overrides_find(rules_overrides(services->rules), record);
    record->tag = old && old->tag ? old->tag : record->tag;
    if (old ? is_same(old, record) : override_is_empty(record))
        return;
    warn_if_unfit(services->rules, record);
    rules_put_for_good(services->rules, record);
}

static void touch_if_timed(const struct fact *fact, void *replica)
{
    if (translate_is_timed(fact))
        replica_touch(replica, fact->subject);
}

/* Records hold their ends on the wall clock, so they are worked out again if that has moved. */
static void follow_clock(struct member *member, const struct lens *lens)
{
    if (ABS(lens->offset_ms - member->folded_offset_ms) < CLOCK_STEP_MS)
        return;
    member->folded_offset_ms = member->membership.offset_ms = lens->offset_ms;
    member->has_unsaved_membership = true;
    replica_each(member->replica, NULL, lens_seconds(lens), touch_if_timed, member->replica);
}

static bool has_forgetting(const GPtrArray *alterations)
{
    for (guint i = 0; i < alterations->len; i++) {
        const GPtrArray *names = ((struct alteration *)alterations->pdata[i])->names;
        for (guint at = 0; at < names->len; at++)
            if (g_str_has_suffix(names->pdata[at], ":" FIELD_FORGOTTEN))
                return true;
    }
    return false;
}

/* A write to a disk that has stalled would hold up the changes behind it. */
bool member_save(struct member *member, const struct services *services, GError **error)
{
    struct ledger_health health;
    if (!member->unsaved->len && !member->has_unsaved_membership)
        return true;
    ledger_health(services->ledger, &health);
    if (health.failing)
        return CALL_FAIL(error, FAILED, "the ledger cannot be written (%s); send it again later",
                         health.last_error);
    if (has_forgetting(member->unsaved))
        forgets_expect(member->forgets);
    struct lens lens = member_lens(member);
    if (!archive_save(services, member->replica, &member->membership, lens_seconds(&lens),
                      member->unsaved, error))
        return false;
    member->has_unsaved_membership = false;
    return true;
}

bool member_settle(struct member *member, const struct services *services)
{
    struct lens lens = member_lens(member);
    follow_clock(member, &lens);
    GPtrArray *alterations = replica_take_alterations(member->replica);
    for (guint i = 0; i < alterations->len; i++)
        enforce(member, services, &lens, alterations->pdata[i]);
    g_autoptr(GError) lag = NULL;
    if (alterations->len && !rules_catch_up(services->rules, &lag))
        log_line("the cluster's changes are not all in force: %s", lag->message);
    g_ptr_array_extend_and_steal(member->unsaved, alterations);
    if (!member_save(member, services, NULL))
        return false;
    forgets_carry_out(member->forgets, services);
    return true;
}

static void touch_if_extra(const struct fact *fact, void *context)
{
    struct member *member = context;
    struct override empty;
    if (fact_read_subject(fact->subject, member->secret, &empty) && tier_is_extra(empty.tier))
        replica_touch(member->replica, fact->subject);
}

void member_review_tiers(struct member *member)
{
    replica_each(member->replica, NULL, 0, touch_if_extra, member);
}
