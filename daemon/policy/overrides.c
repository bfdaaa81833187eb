/* The collection of the admin's records, ordered by subject, by expiry and by label. */
#include "daemon/policy/overrides.h"

#include <string.h>

#define COMPARE(first, second) (((first) > (second)) - ((first) < (second)))

/* Each tree's keys and values are the records themselves. */
struct overrides {
    GTree *by_subject; /* owns them */
    GTree *by_expiry, *by_label;
    size_t counts[OVERRIDE_KIND_COUNT], ban_count;
};

static int compare_names(const struct key_name *first, const struct key_name *second)
{
    int order = memcmp(first->bytes, second->bytes, MIN(first->size, second->size));
    return order ? order : COMPARE(first->size, second->size);
}

static int compare_networks(const struct network *first, const struct network *second)
{
    if (first->first.high != second->first.high)
        return COMPARE(first->first.high, second->first.high);
    if (first->first.low != second->first.low)
        return COMPARE(first->first.low, second->first.low);
    return COMPARE(first->prefix, second->prefix);
}

static int compare_subjects(const void *first_item, const void *second_item, void *unused)
{
    (void)unused;
    const struct override *first = first_item, *second = second_item;
    if (first->kind != second->kind)
        return COMPARE(first->kind, second->kind);
    if (first->kind == OVERRIDE_NETWORK || first->kind == OVERRIDE_ALLOWED)
        return compare_networks(&first->network, &second->network);
    if (first->tier != second->tier)
        return COMPARE(first->tier, second->tier);
    return compare_names(&first->name, &second->name);
}

static int compare_expiries(const void *first, const void *second)
{
    uint64_t first_ms = override_expiry_ms(first), second_ms = override_expiry_ms(second);
    return first_ms != second_ms ? COMPARE(first_ms, second_ms)
                                 : compare_subjects(first, second, NULL);
}

static int compare_labels(const void *first_item, const void *second_item)
{
    const struct override *first = first_item, *second = second_item;
    int order = strcmp(first->label, second->label);
    return order ? order : compare_subjects(first, second, NULL);
}

static const struct override *record_of(GTreeNode *node)
{
    return node ? g_tree_node_value(node) : NULL;
}

struct overrides *overrides_new(void)
{
    struct overrides *overrides = g_new0(struct overrides, 1);
    overrides->by_subject =
        g_tree_new_full(compare_subjects, NULL, NULL, (GDestroyNotify)override_free);
    overrides->by_expiry = g_tree_new(compare_expiries);
    overrides->by_label = g_tree_new(compare_labels);
    return overrides;
}

void overrides_free(struct overrides *overrides)
{
    if (!overrides)
        return;
    g_tree_destroy(overrides->by_label);
    g_tree_destroy(overrides->by_expiry);
    g_tree_destroy(overrides->by_subject);
    g_free(overrides);
}

static void remove_subject(struct overrides *overrides, const struct override *subject)
{
    const struct override *record = g_tree_lookup(overrides->by_subject, subject);
    if (!record)
        return;
    overrides->counts[record->kind]--;
    overrides->ban_count -= override_is_ban(record);
    if (record->label)
        g_tree_remove(overrides->by_label, record);
    g_tree_remove(overrides->by_expiry, record);
    g_tree_remove(overrides->by_subject, record);
}

/* Takes the record over. */
static void adopt(struct overrides *overrides, struct override *record)
{
    remove_subject(overrides, record);
    if (override_is_empty(record)) {
        override_free(record);
        return;
    }
    overrides->counts[record->kind]++;
    overrides->ban_count += override_is_ban(record);
    g_tree_insert(overrides->by_subject, record, record);
    if (override_expiry_ms(record) != UINT64_MAX)
        g_tree_insert(overrides->by_expiry, record, record);
    if (record->label)
        g_tree_insert(overrides->by_label, record, record);
}

void overrides_put(struct overrides *overrides, const struct override *record)
{
    adopt(overrides, override_copy(record));
}

bool overrides_load(struct overrides *overrides, const char *identity, const char *json,
                    GError **error)
{
    struct override *record = override_from_json(identity, json, error);
    if (!record)
        return false;
    adopt(overrides, record);
    return true;
}

static struct override *edit(const struct overrides *overrides, const struct override *subject)
{
    const struct override *record = g_tree_lookup(overrides->by_subject, subject);
    return override_copy(record ? record : subject);
}

struct override *overrides_edit_key(const struct overrides *overrides, const struct key *key)
{
    struct override *record = edit(
        overrides, &(struct override){.kind = OVERRIDE_KEY, .tier = key->tier, .name = key->name});
    if (key->tag && !key->per_model)
        record->tag = key->tag;
    return record;
}

struct override *overrides_edit_tier(const struct overrides *overrides, enum tier tier)
{
    return edit(overrides, &(struct override){.kind = OVERRIDE_TIER, .tier = tier});
}

struct override *overrides_edit_network(const struct overrides *overrides, struct network network)
{
    return edit(overrides,
                &(struct override){.kind = OVERRIDE_NETWORK, .tier = TIER_IP, .network = network});
}

struct override *overrides_edit_allowed(const struct overrides *overrides, struct network network)
{
    return edit(overrides,
                &(struct override){.kind = OVERRIDE_ALLOWED, .tier = TIER_IP, .network = network});
}

struct override *overrides_edit_mode(const struct overrides *overrides)
{
    return edit(overrides, &(struct override){.kind = OVERRIDE_MODE});
}

const struct override *overrides_find(const struct overrides *overrides,
                                      const struct override *like)
{
    return g_tree_lookup(overrides->by_subject, like);
}

const struct override *overrides_find_key(const struct overrides *overrides, enum tier tier,
                                          const struct key_name *name)
{
    return g_tree_lookup(overrides->by_subject,
                         &(struct override){.kind = OVERRIDE_KEY, .tier = tier, .name = *name});
}

const struct override *overrides_find_network(const struct overrides *overrides,
                                              struct network network)
{
    return g_tree_lookup(overrides->by_subject,
                         &(struct override){.kind = OVERRIDE_NETWORK, .network = network});
}

const struct override *overrides_find_label(const struct overrides *overrides, const char *label,
                                            const struct override *after)
{
    struct override before_all = {.label = (char *)label};
    const struct override *record =
        record_of(g_tree_upper_bound(overrides->by_label, after ? after : &before_all));
    return record && strcmp(record->label, label) == 0 ? record : NULL;
}

size_t overrides_ban_count(const struct overrides *overrides)
{
    return overrides->ban_count;
}

size_t overrides_count(const struct overrides *overrides, enum override_kind kind)
{
    return overrides->counts[kind];
}

const struct override *overrides_first(const struct overrides *overrides, enum override_kind kind)
{
    const struct override *first =
        record_of(g_tree_lower_bound(overrides->by_subject, &(struct override){.kind = kind}));
    return first && first->kind == kind ? first : NULL;
}

const struct override *overrides_next(const struct overrides *overrides,
                                      const struct override *record)
{
    const struct override *next = record_of(g_tree_upper_bound(overrides->by_subject, record));
    return next && next->kind == record->kind ? next : NULL;
}

uint64_t overrides_next_expiry_ms(const struct overrides *overrides)
{
    const struct override *first = record_of(g_tree_node_first(overrides->by_expiry));
    return first ? override_expiry_ms(first) : UINT64_MAX;
}

struct override *overrides_expire_one(struct overrides *overrides, uint64_t now_ms)
{
    const struct override *first = record_of(g_tree_node_first(overrides->by_expiry));
    if (!first || override_expiry_ms(first) > now_ms)
        return NULL;
    struct override *record = override_copy(first);
    override_expire(record, now_ms);
    overrides_put(overrides, record);
    return record;
}

void overrides_drop_tier(struct overrides *overrides, enum tier tier)
{
    struct override first = {.kind = OVERRIDE_KEY, .tier = tier};
    const struct override *record;
    while ((record = record_of(g_tree_lower_bound(overrides->by_subject, &first))) &&
           record->kind == OVERRIDE_KEY && record->tier == tier)
        remove_subject(overrides, record);
    remove_subject(overrides, &(struct override){.kind = OVERRIDE_TIER, .tier = tier});
}
