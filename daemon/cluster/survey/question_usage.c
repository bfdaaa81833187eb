/* usage in a cluster. The figures come from Redis, but only a host on which a key has a slot knows
 * the plan that its requests named, and its forecast. So such a host describes it. */
#include "daemon/call/reply.h"
#include "daemon/call/roster.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/canvass.h"
#include "daemon/cluster/survey/post.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/cluster/survey/shelf.h"
#include "daemon/cluster/survey/survey.h"
#include "daemon/control/usage.h"
#include "daemon/tiers.h"
#include "proto/hash.h"

/* Other look-ups wait for no more than GATHER_MS of a listing. */
enum { STEP_SLOTS = 128, GATHER_MS = 250 };

/* --- Describing this host's keys --- */

/* Each look may bring this thread to another policy, and end the pointers of those before it. */
static void inspect_all(struct segment *segment, const struct key *keys, struct key_state *states,
                        size_t count)
{
    uint32_t serial = 0;
    for (size_t at = 0; at < count;) {
        inspect_key(segment, &keys[at], &states[at]);
        serial = at == 0 ? states[0].policy->serial : serial;
        bool is_same = states[at].policy == states[0].policy && states[at].policy->serial == serial;
        at = is_same ? at + 1 : 0;
    }
}

/* Returns whether the figures are only as last heard. */
static bool describe_all(struct call *call, const struct key *keys, size_t count,
                         Slotgate__KeyUsage **usages)
{
    g_autofree struct key_state *states = g_new(struct key_state, count);
    g_autoptr(GError) error = NULL;
    inspect_all(call->services->segment, keys, states, count);
    bool stale = count && !lending_complete(call->services->lending, keys, states, count, &error);
    for (size_t at = 0; at < count; at++)
        usages[at] = usage_describe_key(call, &keys[at], &states[at]);
    return stale;
}

static bool has_slot(const struct services *services, const struct key *key)
{
    struct key_state state;
    inspect_key(services->segment, key, &state);
    return state.live;
}

static void append_key(const struct key *key, void *keys)
{
    g_array_append_val(keys, *key);
}

/* Appends a page of the keys that have a slot, and returns whether there are more. */
static bool list_slots(const struct services *services, enum tier tier, uint64_t *cursor,
                       GArray *keys)
{
    bool more = true;
    for (int step = 0; more && step < USAGE_PAGE_STEPS && keys->len < USAGE_PAGE_KEYS; step++)
        more = inspect_keys(services->segment, tier, cursor, STEP_SLOTS, append_key, keys);
    return more;
}

/* --- Answering --- */

static void write_keys(struct call *call, const struct key *keys, size_t count,
                       Survey__Answer *answer)
{
    Slotgate__KeyUsage **usages = reply_list(call, count);
    answer->stale = describe_all(call, keys, count, usages);
    answer->keys = reply_list(call, count);
    for (size_t at = 0; at < count; at++) {
        g_autoptr(GBytes) usage = post_pack(usages[at]);
        Survey__Key *written = question_write_key(call, &keys[at]);
        written->usage = reply_bytes(call, g_bytes_get_data(usage, NULL), g_bytes_get_size(usage));
        answer->keys[answer->n_keys++] = written;
    }
}

bool answer_key(struct call *call, const Survey__Question *question, Survey__Answer *answer,
                GError **error)
{
    struct key key;
    if (!question_read_key(call->services, question->key, &key) || key.tier >= TIER_COUNT)
        return CALL_FAIL(error, INVALID, "it has no such tier");
    if (key.tier == TIER_TOKEN && !subject_find_tag(call, &key, error))
        return false;
    if (has_slot(call->services, &key))
        write_keys(call, &key, 1, answer);
    return true;
}

bool answer_tier(struct call *call, const Survey__Question *question, Survey__Answer *answer,
                 GError **error)
{
    int tier = tier_find(question->tier, TIER_COUNT);
    if (tier < 0)
        return CALL_FAIL(error, INVALID, "it has no such tier");
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct key));
    answer->cursor = question->cursor;
    answer->more = list_slots(call->services, tier, &answer->cursor, keys);
    write_keys(call, (void *)keys->data, keys->len, answer);
    return true;
}

/* --- Asking about one key --- */

/* A limit that each host counts apart is shown as it stands here, where the key has no slot. */
static void clear_limit(struct call *call, Slotgate__LimitUsage *limit)
{
    bool is_money = g_str_equal(limit->unit, unit_names[UNIT_MONEY]);
    limit->used = limit->held = reply_amount(call, is_money ? UNIT_MONEY : UNIT_REQUESTS, 0);
    limit->remaining = limit->limit;
    limit->forecast = NULL;
    limit->resets_at = *limit->period ? limit->resets_at : 0;
    if (limit->overage) {
        limit->overage->used = limit->overage->held = limit->used;
        limit->overage->remaining = limit->overage->limit;
    }
}

static Slotgate__KeyUsage *read_usage(struct call *call, const Survey__Key *given)
{
    Slotgate__KeyUsage *usage = reply_unpack(call, &slotgate__key_usage__descriptor, given->usage);
    if (!usage)
        return NULL;
    usage->cluster = NULL;
    for (size_t at = 0; at < usage->n_limits; at++)
        if (usage->limits[at]->host_scope)
            clear_limit(call, usage->limits[at]);
    return usage;
}

struct enquiry {
    struct call *call;
    Slotgate__KeyUsage *usage;
    bool stale;
};

static bool take_key(const struct cluster_host *host G_GNUC_UNUSED, const Survey__Answer *page,
                     void *context)
{
    struct enquiry *enquiry = context;
    if (page->n_keys && !enquiry->usage) {
        enquiry->usage = read_usage(enquiry->call, page->keys[0]);
        enquiry->stale = page->stale;
    }
    return true;
}

Slotgate__KeyUsage *ask_key(struct call *call, const struct key *key)
{
    struct enquiry enquiry = {call, NULL, false};
    if (!has_slot(call->services, key)) {
        Survey__Question question = SURVEY__QUESTION__INIT;
        question.about_case = SURVEY__QUESTION__ABOUT_KEY;
        question.key = question_write_key(call, key);
        canvass_look_up(call->services, &question, take_key, &enquiry);
    }
    if (!enquiry.usage)
        enquiry.stale = describe_all(call, key, 1, &enquiry.usage);
    enquiry.usage->cluster = survey_coverage(call, false);
    enquiry.usage->cluster->stale = enquiry.stale;
    return enquiry.usage;
}

/* --- Asking about a tier --- */

/* Last come the keys that only the config or an admin names, and that no host has a slot for. */
enum stage { OWN_SLOTS, OTHERS_SLOTS, OWN_ENTRIES, LISTED };

struct listing {
    enum tier tier;
    enum stage stage;
    uint64_t cursor;
    uint32_t pages;
    struct canvass *canvass;
    GHashTable *listed; /* hashes of keys */
    bool stale;

    /* The page in hand. */
    struct call *call;
    GPtrArray *usages;
};

static struct listing *listing_begin(const struct services *services, enum tier tier)
{
    Survey__Question question = SURVEY__QUESTION__INIT;
    question.about_case = SURVEY__QUESTION__ABOUT_TIER;
    question.tier = (char *)tier_name(tier);
    struct listing listing = {tier, .canvass = canvass_begin(services, CANVASS_OTHERS, &question),
                              .listed = g_hash_table_new(NULL, NULL)};
    return g_memdup2(&listing, sizeof listing);
}

static void listing_free(void *context)
{
    struct listing *listing = context;
    canvass_free(listing->canvass);
    g_hash_table_unref(listing->listed);
    g_free(listing);
}

static bool is_new(struct listing *listing, const struct key *key)
{
    const struct key_secret *secret = rules_secret(listing->call->services->rules);
    uint64_t hash = hash_text(secret, key->name.bytes, key->name.size) ^
                    (key->per_model ? hash_model(secret, &key->model) : 0);
    return g_hash_table_add(listing->listed, GSIZE_TO_POINTER(hash));
}

static void list_own(struct listing *listing, GArray *keys)
{
    for (guint at = keys->len; at-- > 0;)
        if (!is_new(listing, &g_array_index(keys, struct key, at)))
            g_array_remove_index(keys, at);
    guint first = listing->usages->len;
    g_ptr_array_set_size(listing->usages, (int)(first + keys->len));
    if (keys->len)
        listing->stale |= describe_all(listing->call, (void *)keys->data, keys->len,
                                       (Slotgate__KeyUsage **)listing->usages->pdata + first);
}

static bool take_keys(const struct cluster_host *host G_GNUC_UNUSED, const Survey__Answer *page,
                      void *context)
{
    struct listing *listing = context;
    listing->stale |= page->stale;
    for (size_t at = 0; at < page->n_keys; at++) {
        struct key key;
        if (!question_read_key(listing->call->services, page->keys[at], &key))
            return false;
        if (!is_new(listing, &key))
            continue;
        Slotgate__KeyUsage *usage = read_usage(listing->call, page->keys[at]);
        if (!usage)
            return false;
        g_ptr_array_add(listing->usages, usage);
    }
    return true;
}

/* Returns whether the stage has more. */
static bool list_some(struct listing *listing)
{
    const struct services *services = listing->call->services;
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct key));
    bool more = true;
    if (listing->stage == OTHERS_SLOTS) {
        more = !canvass_is_done(listing->canvass);
        if (more)
            canvass_step(listing->canvass, take_keys, listing, NULL);
    } else if (listing->stage == OWN_SLOTS) {
        more = list_slots(services, listing->tier, &listing->cursor, keys);
    } else {
        for (int step = 0; more && step < USAGE_PAGE_STEPS && keys->len < USAGE_PAGE_KEYS; step++)
            more = roster_step(services->roster, listing->tier, &listing->cursor, append_key, keys);
    }
    list_own(listing, keys);
    return more;
}

static void fill_page(struct listing *listing, struct call *call, Slotgate__KeyUsageList *list)
{
    g_autoptr(GPtrArray) usages = g_ptr_array_new();
    int64_t until_us = g_get_monotonic_time() + GATHER_MS * G_TIME_SPAN_MILLISECOND;
    listing->call = call;
    listing->usages = usages;
    while (listing->stage != LISTED && usages->len < USAGE_PAGE_KEYS &&
           g_get_monotonic_time() < until_us) {
        if (!list_some(listing)) {
            listing->stage++;
            listing->cursor = ROSTER_PAST_SLOTS;
        }
    }
    listing->usages = NULL;
    list->keys = reply_list(call, usages->len);
    for (; list->n_keys < usages->len; list->n_keys++)
        list->keys[list->n_keys] = usages->pdata[list->n_keys];
    list->cluster = survey_coverage(call, false);
    list->cluster->stale = listing->stale;
    canvass_describe(listing->canvass, call, 0, list->cluster);
}

bool ask_tier(struct call *call, enum tier tier, uint64_t cursor, Slotgate__KeyUsageList *list,
              GError **error)
{
    struct shelf *shelf = survey_shelf(call->services->survey);
    struct listing *listing = cursor ? shelf_take(shelf, cursor, listing_free, error)
                                     : listing_begin(call->services, tier);
    if (!listing)
        return false;
    if ((cursor & SHELF_PLACE_MASK) != (listing->pages & SHELF_PLACE_MASK)) {
        shelf_put(shelf, cursor, listing, listing_free);
        return CALL_FAIL(error, INVALID,
                         "in a cluster each page of this list is given once; ask for it again from "
                         "the start");
    }
    fill_page(listing, call, list);
    uint32_t place = ++listing->pages & SHELF_PLACE_MASK;
    if (listing->stage == LISTED)
        listing_free(listing);
    else
        list->cursor = reply_cursor(call, shelf_put(shelf, cursor, listing, listing_free) | place);
    return true;
}
