/* Facts hold a record's fields as the ledger does, but with times on the cluster's clock and with
 * models' names in place of tags. */
#include "daemon/cluster/sharing/translate.h"

#include <inttypes.h>

#include "daemon/tiers.h"
#include "proto/hash.h"

enum { GRACE_SECONDS = 60 };

static const struct field {
    const char *name, *members[2];
    int64_t tick_ms; /* if the first member is the time at which it ends: its unit */
} fields[] = {
    {FIELD_PROFILE, {"plan", "limits"}, 0},
    {FIELD_LISTED, {"listed"}, 0},
    {"label", {"label"}, 0},
    {"contact", {"contact"}, 0},
    {"user", {"user"}, 0},
    {"pool", {"pool"}, 0},
    {"priority", {"priority"}, 0},
    {"anchor", {"anchor"}, 0},
    {FIELD_BLOCK, {"blocked_until", "block_reason"}, 1000},
    {FIELD_COOLDOWN, {"cooldown_until_ms"}, 1},
    {FIELD_SHADOW, {"shadow_until"}, 1000},
    {"attack", {"attack_until"}, 1000},
};

static int64_t number_in(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static json_t *part_of(const json_t *whole, const struct field *field)
{
    json_t *part = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(field->members) && field->members[i]; i++)
        if (json_object_get(whole, field->members[i]))
            json_object_set(part, field->members[i], json_object_get(whole, field->members[i]));
    return part;
}

/* Moves the field's end, and returns when that is, in seconds. */
static uint32_t shift_end(json_t *part, const struct field *field, int64_t by_ms)
{
    int64_t tick_ms = field->tick_ms, end = tick_ms ? number_in(part, field->members[0]) : 0;
    if (end <= 0 || end > (FOREVER - INT64_C(1)) * 1000 / tick_ms)
        return FOREVER;
    end = MAX(end + (by_ms + (by_ms < 0 ? -tick_ms : tick_ms) / 2) / tick_ms, 1);
    json_object_set_new(part, field->members[0], json_integer(end));
    return (uint32_t)MIN(end * tick_ms / 1000, FOREVER - 1);
}

static uint32_t with_grace(uint64_t seconds)
{
    return (uint32_t)MIN(seconds + GRACE_SECONDS, FOREVER);
}

struct draft {
    const struct replica *replica;
    const struct lens *lens;
    const struct edit *edit;
    const char *subject;
    char topic[DIGEST_SIZE];
    int64_t stamp_us;
};

static const struct fact *fact_before(const struct draft *draft, const char *field)
{
    g_autofree char *name = g_strconcat(draft->topic, ":", field, NULL);
    return replica_find(draft->replica, name, lens_seconds(draft->lens));
}

/* Bans come without number, but always end, so what lifts one need only outlast it. */
static struct fact *state_field(const struct draft *draft, const struct field *field, json_t *part)
{
    const struct override *record = draft->edit->after;
    struct fact_times times = {draft->stamp_us, lens_seconds(draft->lens), FOREVER};
    if (json_object_size(part))
        times.ends_at = shift_end(part, field, draft->lens->offset_ms);
    if (record->kind == OVERRIDE_KEY && record->tier == TIER_IP && field->tick_ms) {
        const struct fact *before = fact_before(draft, field->name);
        times.kept_until = MAX(with_grace(times.ends_at), before ? before->kept_until : 0);
    }
    return fact_new(draft->subject, true, field->name, times, part);
}

static void draft_fields(const struct draft *draft, GPtrArray *facts)
{
    json_auto_t *before = override_to_object(draft->edit->before);
    json_auto_t *after = override_to_object(draft->edit->after);
    for (const struct field *field = fields; field < fields + G_N_ELEMENTS(fields); field++) {
        json_auto_t *old = part_of(before, field), *new = part_of(after, field);
        if (!json_equal(old, new) || g_strcmp0(field->name, draft->edit->asserted) == 0)
            g_ptr_array_add(facts, state_field(draft, field, new));
    }
}

/* --- Grants --- */

static void name_model(const struct draft *draft, uint64_t tag, json_t *item)
{
    const struct edit *edit = draft->edit;
    struct key_name model;
    if (!edit->find_model || !edit->find_model(edit->after, tag, &model, edit->context)) {
        json_object_set_new(item, "tag", json_sprintf("%" PRIx64, tag));
        return;
    }
    g_autofree char *escaped = g_uri_escape_bytes((const uint8_t *)model.bytes, model.size, NULL);
    json_object_set_new(item, "model", json_string(escaped));
}

static bool is_hosts_own(const struct policy_profile *profile, uint32_t shape)
{
    for (uint32_t i = 0; profile && i < profile->count; i++) {
        const struct policy_limit *limit = &profile->limits[i];
        if (limit->kind == KIND_QUOTA &&
            (limit->shape == shape || shape_of_spill(limit->shape, SPILL_OVERAGE) == shape))
            return limit->flags & LIMIT_HOST_SCOPE;
    }
    return false;
}

/* Resets at one moment write off the same usage, so each gives the total and the highest stands.
 * What hosts wrote off before they joined was each one's own, and adds up. */
static void describe_grant(const struct draft *draft, const struct policy_grant *like, json_t *list)
{
    static const struct policy_grant none;
    const struct policy_grant *old = override_find_grant(draft->edit->before, like) ?: &none;
    const struct policy_grant *new = override_find_grant(draft->edit->after, like) ?: &none;
    if (old->added == new->added && old->forgiven >= new->forgiven)
        return;
    bool is_own = draft->edit->is_brought && !old->forgiven;
    json_t *item = json_pack("{sI sI sI sI}", "shape", (json_int_t)like->shape, "ends_at",
                             (json_int_t)like->ends_at, "added",
                             (json_int_t) new->added - (json_int_t)old->added,
                             is_own ? "forgiven_here" : "forgiven", (json_int_t) new->forgiven);
    if (like->tag)
        name_model(draft, like->tag, item);
    if (is_hosts_own(draft->edit->profile, like->shape))
        json_object_set_new(item, "host", json_string(draft->lens->host_id));
    json_array_append_new(list, item);
}

static uint32_t end_of_grants(const struct lens *lens, const json_t *list)
{
    uint64_t latest_ms = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        struct policy_grant grant = {.shape = number_in(item, "shape"),
                                     .ends_at = number_in(item, "ends_at")};
        latest_ms = MAX(latest_ms, override_grant_kept_until_ms(&grant));
    }
    return latest_ms == UINT64_MAX ? FOREVER : with_grace((latest_ms + lens->offset_ms) / 1000);
}

static void draft_grants(const struct draft *draft, GPtrArray *facts)
{
    const struct edit *edit = draft->edit;
    const GArray *before = edit->before->grants, *after = edit->after->grants;
    json_auto_t *list = json_array();
    for (guint i = 0; after && i < after->len; i++)
        describe_grant(draft, &g_array_index(after, struct policy_grant, i), list);
    for (guint i = 0; before && i < before->len; i++)
        if (!override_find_grant(edit->after, &g_array_index(before, struct policy_grant, i)))
            describe_grant(draft, &g_array_index(before, struct policy_grant, i), list);
    if (!json_array_size(list))
        return;

    g_autofree char *field = g_strconcat(GRANT_PREFIX, edit->deed, NULL);
    const struct fact *earlier = edit->is_brought ? fact_before(draft, field) : NULL;
    json_auto_t *brought = earlier ? fact_value(earlier) : NULL;
    json_array_extend(list, brought);
    uint32_t ends_at = end_of_grants(draft->lens, list);
    struct fact_times times = {MAX(draft->stamp_us, draft->lens->now_us), ends_at, ends_at};
    g_ptr_array_add(facts, fact_new(draft->subject, true, field, times, list));
}

void translate_edit(const struct replica *replica, const struct lens *lens, const struct edit *edit,
                    GPtrArray *facts)
{
    g_autofree char *subject = fact_subject_of(edit->after);
    struct draft draft = {replica, lens, edit, .subject = subject};
    fact_digest(subject, strlen(subject), draft.topic);
    draft.stamp_us = replica_next_stamp(replica, draft.topic, edit->is_brought ? 1 : lens->now_us);
    draft_fields(&draft, facts);
    draft_grants(&draft, facts);
}

void translate_forgetting(const struct lens *lens, const struct override *record, int64_t stamp_us,
                          GPtrArray *facts)
{
    g_autofree char *subject = fact_subject_of(record);
    json_auto_t *tier = json_string(tier_name(record->tier));
    struct fact_times times = {stamp_us, lens_seconds(lens), FOREVER};
    g_ptr_array_add(facts, fact_new(subject, false, FIELD_FORGOTTEN, times, tier));
}

/* --- Folding --- */

static const struct field *field_of(const struct fact *fact)
{
    for (const struct field *field = fields; field < fields + G_N_ELEMENTS(fields); field++)
        if (strcmp(fact_field(fact), field->name) == 0)
            return field;
    return NULL;
}

bool translate_is_timed(const struct fact *fact)
{
    const struct field *field = field_of(fact);
    return field && field->tick_ms && fact->ends_at != FOREVER;
}

struct sum {
    struct policy_grant like;
    __int128 added, forgiven_apart;
    int64_t forgiven;
};

struct folding {
    const struct lens *lens;
    json_t *whole;
    GArray *sums;
};

static uint64_t tag_of(const struct lens *lens, const json_t *item)
{
    const char *escaped = json_string_value(json_object_get(item, "model"));
    g_autoptr(GBytes) bytes = escaped ? g_uri_unescape_bytes(escaped, -1, NULL, NULL) : NULL;
    if (!bytes)
        return g_ascii_strtoull(json_string_value(json_object_get(item, "tag")) ?: "", NULL, 16);
    struct key_name model = {.size = MIN(g_bytes_get_size(bytes), KEY_NAME_MAX)};
    if (model.size)
        memcpy(model.bytes, g_bytes_get_data(bytes, NULL), model.size);
    return hash_model(lens->secret, &model);
}

static struct sum *sum_for(GArray *sums, struct policy_grant like)
{
    for (guint i = 0; i < sums->len; i++) {
        struct sum *sum = &g_array_index(sums, struct sum, i);
        if (sum->like.shape == like.shape && sum->like.ends_at == like.ends_at &&
            sum->like.tag == like.tag)
            return sum;
    }
    g_array_append_vals(sums, &(struct sum){.like = like}, 1);
    return &g_array_index(sums, struct sum, sums->len - 1);
}

static void fold_grants(struct folding *folding, const struct fact *fact)
{
    json_auto_t *list = fact_value(fact);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *host_id = json_string_value(json_object_get(item, "host"));
        if (host_id && strcmp(host_id, folding->lens->host_id) != 0)
            continue;
        struct sum *sum =
            sum_for(folding->sums, (struct policy_grant){.shape = number_in(item, "shape"),
                                                         .ends_at = number_in(item, "ends_at"),
                                                         .tag = tag_of(folding->lens, item)});
        sum->added += number_in(item, "added");
        sum->forgiven_apart += number_in(item, "forgiven_here");
        sum->forgiven = MAX(sum->forgiven, number_in(item, "forgiven"));
    }
}

static void fold_fact(const struct fact *fact, void *context)
{
    struct folding *folding = context;
    if (g_str_has_prefix(fact_field(fact), GRANT_PREFIX))
        fold_grants(folding, fact);
    const struct field *field = field_of(fact);
    if (!field)
        return;
    json_auto_t *value = fact_value(fact);
    json_auto_t *part = part_of(value, field);
    shift_end(part, field, -folding->lens->offset_ms);
    json_object_update(folding->whole, part);
}

static uint64_t within_range(__int128 amount)
{
    return (uint64_t)CLAMP(amount, 0, (__int128)AMOUNT_MAX);
}

struct override *translate_fold(const struct replica *replica, const struct lens *lens,
                                const char *subject)
{
    struct override empty;
    char topic[DIGEST_SIZE];
    if (!fact_read_subject(subject, lens->secret, &empty))
        return NULL;
    json_auto_t *whole = json_object();
    g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct sum));
    fact_digest(subject, strlen(subject), topic);
    replica_each(replica, topic, lens_seconds(lens), fold_fact,
                 &(struct folding){lens, whole, sums});

    struct override *record = override_copy(&empty);
    override_read_object(whole, record);
    record->tag = empty.tag;
    for (guint i = 0; i < sums->len; i++) {
        struct sum *sum = &g_array_index(sums, struct sum, i);
        sum->like.added = within_range(sum->added);
        sum->like.forgiven = within_range(MAX(sum->forgiven_apart, sum->forgiven));
        if (sum->like.added || sum->like.forgiven)
            override_add_grant(record, &sum->like, NULL);
    }
    override_expire(record, lens_local_ms(lens));
    return record;
}
