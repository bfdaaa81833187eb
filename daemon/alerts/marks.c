/* Keeps marks in a tree, which unlike a hash table never holds the loop up to grow. */
#include "daemon/alerts/marks.h"

#include "daemon/log.h"
#include "proto/hash.h"

enum { MARKS_MAX = 1000000, SWEPT_AT_ONCE = 100, LOG_INTERVAL_SECONDS = 600 };
/* Longer than a host may be down and still hear of a forget. */
enum { FORGOTTEN_SECONDS = 31 * SECONDS_PER_DAY };
/* An identity begins with a hash of its key, so that a key's marks lie together. */
#define KEY_BITS UINT64_C(0xffffffff00000000)

struct marks {
    struct store *store;
    const struct key_secret *secret;
    GTree *tree; /* struct mark, by identity */
    uint64_t next_swept;
    uint64_t times_full;
    int64_t next_logged_us;
};

static int compare_identities(const void *a, const void *b, void *context G_GNUC_UNUSED)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void keep(struct marks *marks, const struct mark *mark)
{
    g_tree_insert(marks->tree, GSIZE_TO_POINTER(mark->identity), g_memdup2(mark, sizeof *mark));
}

static bool has_ended(const struct mark *mark)
{
    return mark->until <= g_get_real_time() / G_USEC_PER_SEC;
}

struct marks *marks_open(struct store *store, struct database *stored,
                         const struct key_secret *secret)
{
    struct marks *marks = g_new(struct marks, 1);
    *marks = (struct marks){store, secret,
                            .tree = g_tree_new_full(compare_identities, NULL, NULL, g_free)};
    sqlite3_stmt *row =
        database_query(stored, "SELECT identity, until, level, basis FROM alert_marks", NULL);
    while (database_next(stored, row))
        keep(marks, &(struct mark){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                   sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)});
    return marks;
}

void marks_close(struct marks *marks)
{
    g_tree_unref(marks->tree);
    g_free(marks);
}

/* The period is part of the identity, so a day more only guards against a clock that steps back. */
static uint32_t until_of(const struct alert *alert)
{
    if (alert->once_until || !alert->quota)
        return alert->once_until;
    double ends_at = MAX(alert->quota->resets_at, alert->quota->period.ends_at);
    return (uint32_t)MIN(ends_at + SECONDS_PER_DAY, FOREVER);
}

static uint64_t first_identity_of(const struct marks *marks, const struct key *key)
{
    uint64_t parts[] = {key ? key->tier : TABLE_COUNT,
                        key ? hash_text(marks->secret, key->name.bytes, key->name.size) : 0};
    return hash_text(marks->secret, parts, sizeof parts) & KEY_BITS;
}

struct mark marks_make(const struct marks *marks, const struct alert *alert)
{
    const struct key *key = alert->key;
    const struct limit_state *quota = alert->quota;
    uint64_t parts[] = {
        alert->kind,
        key ? key->tier : TABLE_COUNT,
        key ? hash_text(marks->secret, key->name.bytes, key->name.size) : 0,
        key && key->per_model ? hash_model(marks->secret, &key->model) : 0,
        quota ? (uint64_t)quota->limit->shape << 32 | quota->period.ends_at : 0,
        hash_text(marks->secret, alert->once, strlen(alert->once)),
    };
    uint64_t rest = hash_text(marks->secret, parts, sizeof parts) & ~KEY_BITS;
    return (struct mark){first_identity_of(marks, key) | rest, .until = until_of(alert)};
}

const struct mark *marks_find(const struct marks *marks, uint64_t identity)
{
    const struct mark *mark = g_tree_lookup(marks->tree, GSIZE_TO_POINTER(identity));
    return mark && !has_ended(mark) ? mark : NULL;
}

bool marks_ask_room(struct marks *marks, const struct key *key)
{
    if (!key || key->tier == TIER_GLOBAL || g_tree_nnodes(marks->tree) < MARKS_MAX)
        return true;
    marks->times_full++;
    if (g_get_monotonic_time() >= marks->next_logged_us) {
        log_line("alerts about keys are held back: %d are remembered as sent, which is the most",
                 MARKS_MAX);
        marks->next_logged_us = g_get_monotonic_time() + LOG_INTERVAL_SECONDS * G_TIME_SPAN_SECOND;
    }
    return false;
}

uint64_t marks_times_full(const struct marks *marks)
{
    return marks->times_full;
}

void marks_put(struct marks *marks, const struct mark *mark)
{
    store_change(marks->store, "REPLACE INTO alert_marks VALUES (?, ?, ?, ?)",
                 WITH(INTEGER(mark->identity), INTEGER(mark->until), INTEGER(mark->level),
                      INTEGER(mark->basis)));
    keep(marks, mark);
}

void marks_remove(struct marks *marks, uint64_t identity)
{
    store_change(marks->store, "DELETE FROM alert_marks WHERE identity = ?",
                 WITH(INTEGER(identity)));
    g_tree_remove(marks->tree, GSIZE_TO_POINTER(identity));
}

static const struct mark *first_from(const struct marks *marks, uint64_t identity)
{
    GTreeNode *node = g_tree_lower_bound(marks->tree, GSIZE_TO_POINTER(identity));
    return node ? g_tree_node_value(node) : NULL;
}

void marks_forget(struct marks *marks, const struct key *key)
{
    uint64_t first = first_identity_of(marks, key);
    for (const struct mark *mark;
         (mark = first_from(marks, first)) && (mark->identity & KEY_BITS) == first;)
        marks_remove(marks, mark->identity);
}

/* One serves for all the key's models. */
static struct mark mark_of_forgetting(const struct marks *marks, const struct key *key)
{
    struct key whole = {.tier = key->tier, .name = key->name};
    uint32_t until = (uint32_t)(g_get_real_time() / G_USEC_PER_SEC) + FORGOTTEN_SECONDS;
    return marks_make(marks, &(struct alert){ALERT_THRESHOLD, .key = &whole, .once = "forgotten",
                                             .once_until = until});
}

void marks_note_forgotten(struct marks *marks, const struct key *key)
{
    struct mark mark = mark_of_forgetting(marks, key);
    if (marks_ask_room(marks, key))
        marks_put(marks, &mark);
}

bool marks_was_forgotten(const struct marks *marks, const struct key *key)
{
    return marks_find(marks, mark_of_forgetting(marks, key).identity);
}

void marks_sweep(struct marks *marks)
{
    for (int i = 0; i < SWEPT_AT_ONCE; i++) {
        const struct mark *mark = first_from(marks, marks->next_swept);
        marks->next_swept = mark ? mark->identity + 1 : 0;
        if (!mark)
            return;
        if (has_ended(mark))
            marks_remove(marks, mark->identity);
    }
}
