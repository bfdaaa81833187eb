/* Appends records to a policy, sharing equal ones, and links them into its indexes. */
#include "daemon/policy/writer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_BYTES_MIN = 64 << 10, PAGE_BYTES = 4096, INDEXED_ZONES = 64 };
/* With its spare room, a policy stays within the reach of a policy_ref. */
#define USED_BYTES_MAX (UINT32_C(1) << 31)

/* Behind the header that workers know, an index that lets an amendment find a zone's table. */
struct header {
    struct policy policy;
    struct policy_index zones; /* struct indexed_zone */
};

struct indexed_zone {
    struct policy_text name;
    policy_ref table;
};

static size_t round_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

static void *writable_at(const struct writer *writer, size_t offset)
{
    return (char *)writer->policy + offset;
}

void writer_begin_amending(struct writer *writer, struct policy *policy)
{
    GHashTable *shared =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    *writer = (struct writer){.policy = policy, .shared = shared};
}

void writer_begin_new(struct writer *writer, const struct key_secret *secret)
{
    writer_begin_amending(writer, g_malloc0(sizeof(struct header)));
    writer->may_grow = true;
    writer->policy->size = writer->policy->used = sizeof(struct header);
    writer->policy->secret = *secret;
    writer_make_index(writer, offsetof(struct header, zones), INDEXED_ZONES);
}

struct policy *writer_copy_out(const struct writer *writer)
{
    size_t used = writer->policy->used;
    size_t size = round_up(used + MAX(used / 2, SPARE_BYTES_MIN), PAGE_BYTES);
    struct policy *policy = writer->failed ? NULL : aligned_alloc(LINE_ALIGNMENT, size);
    if (!policy)
        return NULL;
    memcpy(policy, writer->policy, used);
    memset((char *)policy + used, 0, size - used);
    policy->size = size;
    return policy;
}

void writer_end(struct writer *writer)
{
    g_hash_table_destroy(writer->shared);
    if (writer->may_grow)
        g_free(writer->policy);
}

/* Zeroed room. A kill after this leaves bytes that count as used and that nothing leads to. */
static policy_ref take(struct writer *writer, size_t size, size_t alignment)
{
    size_t used = writer->policy->used, start = round_up(used, alignment), end = start + size;
    if (end > writer->policy->size && writer->may_grow && end <= USED_BYTES_MAX) {
        size_t room = MIN(2 * end, USED_BYTES_MAX);
        writer->policy = g_realloc(writer->policy, room);
        writer->policy->size = room;
    }
    if (end > writer->policy->size) {
        writer->failed = true;
        return 0;
    }
    writer->policy->used = end;
    memset(writable_at(writer, used), 0, end - used);
    return start;
}

policy_ref writer_append(struct writer *writer, const void *bytes, size_t size, size_t alignment)
{
    policy_ref ref = take(writer, size, alignment);
    if (ref && size)
        memcpy(writable_at(writer, ref), bytes, size);
    return ref;
}

void writer_offer(struct writer *writer, policy_ref ref, size_t size)
{
    if (ref)
        g_hash_table_insert(writer->shared, g_bytes_new(policy_at(writer->policy, ref), size),
                            GUINT_TO_POINTER(ref));
}

policy_ref writer_share(struct writer *writer, const void *bytes, size_t size, size_t alignment)
{
    g_autoptr(GBytes) wanted = g_bytes_new_static(bytes, size);
    policy_ref ref = GPOINTER_TO_UINT(g_hash_table_lookup(writer->shared, wanted));
    if (ref && ref % alignment == 0)
        return ref;
    ref = writer_append(writer, bytes, size, alignment);
    writer_offer(writer, ref, size);
    return ref;
}

struct policy_text writer_text(struct writer *writer, const char *text, size_t size)
{
    return (struct policy_text){writer_share(writer, text, size, RECORD_ALIGNMENT), size};
}

struct policy_text writer_name(struct writer *writer, const char *name, size_t size)
{
    return (struct policy_text){writer_append(writer, name, size, RECORD_ALIGNMENT), size};
}

struct policy_text writer_string(struct writer *writer, const char *string)
{
    return string ? writer_text(writer, string, strlen(string)) : (struct policy_text){0};
}

static bool is_full(const struct policy_index *index)
{
    return atomic_load_explicit(&index->count, memory_order_relaxed) >= (index->mask + 1) / 2;
}

policy_ref writer_zone(struct writer *writer, const struct named_zone *zone)
{
    const struct policy_index *zones = writable_at(writer, offsetof(struct header, zones));
    policy_ref found = policy_find(writer->policy, zones, zone->name, strlen(zone->name));
    if (found)
        return ((const struct indexed_zone *)policy_at(writer->policy, found))->table;
    bool has_room = !is_full(zones);
    struct indexed_zone record = {writer_string(writer, zone->name), 0};
    record.table = writer_share(writer, zone->table, zone->table_bytes, RECORD_ALIGNMENT);
    if (has_room)
        writer_put(writer, offsetof(struct header, zones), &record, sizeof record);
    return record.table;
}

void writer_make_index(struct writer *writer, size_t index_offset, size_t room)
{
    if (room == 0)
        return;
    size_t count = (size_t)1 << g_bit_storage(2 * room - 1);
    policy_ref words = take(writer, count * sizeof(uint64_t), RECORD_ALIGNMENT);
    struct policy_index *index = writable_at(writer, index_offset);
    index->words = words;
    index->mask = count - 1;
}

void writer_put(struct writer *writer, size_t index_offset, const void *record, size_t size)
{
    policy_ref ref = writer_append(writer, record, size, RECORD_ALIGNMENT);
    if (writer->failed)
        return;
    const struct policy_text *name = record;
    const char *bytes = policy_at(writer->policy, name->bytes);
    struct policy_index *index = writable_at(writer, index_offset);
    policy_ref replaced = policy_find(writer->policy, index, bytes, name->size);
    if (!replaced && is_full(index)) {
        writer->failed = true;
        return;
    }
    _Atomic uint64_t *words = writable_at(writer, index->words);
    uint64_t hash = policy_hash(writer->policy, bytes, name->size);
    uint32_t at = hash & index->mask;
    while ((policy_ref)atomic_load_explicit(&words[at], memory_order_relaxed) != replaced)
        at = (at + 1) & index->mask;

    /* A kill after this leaves the count one too high, which is safe; one too low could hide a
     * record from a reader that skips an empty index. */
    if (!replaced)
        atomic_fetch_add_explicit(&index->count, 1, memory_order_relaxed);
    /* Release: a reader that finds this word sees the whole record, and all that it refers to. */
    atomic_store_explicit(&words[at], hash >> 32 << 32 | ref, memory_order_release);
}
