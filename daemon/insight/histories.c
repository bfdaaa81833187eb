/* A set-associative table, in which listed keys and the most spent quotas keep their places. */
#include "daemon/insight/histories.h"

#include "daemon/log.h"
#include "proto/calendar.h"
#include "proto/hash.h"

enum { WAYS = 16, SETS = HISTORIES_MAX / WAYS, STALE_SECONDS = 35 * SECONDS_PER_DAY };

/* The file is records and then their hash. Another layout needs another seed. */
#define FILE_SEED sizeof(struct quota_record)

struct histories {
    char *path;
    bool has_file;
    GMutex lock;
    size_t count;
    uint64_t ids[HISTORIES_MAX]; /* 0 for a free place */
    struct history *places[HISTORIES_MAX];
};

void histories_lock(struct histories *histories)
{
    g_mutex_lock(&histories->lock);
}

void histories_unlock(struct histories *histories)
{
    g_mutex_unlock(&histories->lock);
}

/* --- The table --- */

uint64_t history_id(const struct key *key, uint32_t shape)
{
    uint64_t words[] = {key->tag, key->tier, shape};
    return XXH3_64bits(words, sizeof words) | UINT64_C(1) << 63;
}

double history_share(const struct history *history, double now)
{
    return now < history->record.ends_at ? history->record.share : 0;
}

/* Shares count up to 1, so any listed key is worth more than any other. */
static double worth(bool listed, double share)
{
    return 2 * listed + MIN(share, 1);
}

/* The last period counts too, or every history would be lost at a reset. */
static double worth_keeping(const struct history *history, double now)
{
    const struct quota_record *record = &history->record;
    if (now - record->burn.seen_at > STALE_SECONDS)
        return 0;
    double former = now < record->ends_at ? record->former_share : record->share;
    return worth(history->listed, MAX(history_share(history, now), MIN(former, 1) / 2));
}

/* The place in `id`'s set that holds `wanted`, or HISTORIES_MAX. */
static size_t place_of(const struct histories *histories, uint64_t id, uint64_t wanted)
{
    for (size_t first = id % SETS * WAYS, place = first; place < first + WAYS; place++)
        if (histories->ids[place] == wanted)
            return place;
    return HISTORIES_MAX;
}

static size_t place_worth_less(const struct histories *histories, uint64_t id, double least,
                               double now)
{
    size_t found = HISTORIES_MAX;
    for (size_t first = id % SETS * WAYS, place = first; place < first + WAYS; place++) {
        double its = worth_keeping(histories->places[place], now);
        if (its < least) {
            least = its;
            found = place;
        }
    }
    return found;
}

struct history *histories_at(const struct histories *histories, size_t place)
{
    return histories->places[place];
}

struct history *histories_find(const struct histories *histories, uint64_t id)
{
    size_t place = place_of(histories, id, id);
    return place < HISTORIES_MAX ? histories->places[place] : NULL;
}

struct history *histories_add(struct histories *histories, uint64_t id, bool listed, double share,
                              double now)
{
    size_t place = place_of(histories, id, 0);
    if (place == HISTORIES_MAX)
        place = place_worth_less(histories, id, worth(listed, share), now);
    if (place == HISTORIES_MAX)
        return NULL;
    if (!histories->places[place]) {
        histories->places[place] = g_new(struct history, 1);
        histories->count++;
    }
    histories->ids[place] = id;
    *histories->places[place] = (struct history){.record.id = id};
    return histories->places[place];
}

void histories_remove(struct histories *histories, uint64_t id)
{
    size_t place = place_of(histories, id, id);
    g_clear_pointer(&histories->places[place], g_free);
    histories->ids[place] = 0;
    histories->count--;
}

size_t histories_count(const struct histories *histories)
{
    return histories->count;
}

/* --- The file --- */

static bool take_records(struct histories *histories, const char *bytes, size_t size)
{
    uint64_t hash;
    if (size % sizeof(struct quota_record) != sizeof hash)
        return false;
    size -= sizeof hash;
    memcpy(&hash, bytes + size, sizeof hash);
    if (hash != XXH3_64bits_withSeed(bytes, size, FILE_SEED))
        return false;
    for (size_t at = 0; at < size; at += sizeof(struct quota_record)) {
        struct quota_record record;
        memcpy(&record, bytes + at, sizeof record);
        struct history *history = histories_add(histories, record.id, false, 0, 0);
        if (history)
            history->record = record;
    }
    return true;
}

struct histories *histories_open(const char *state_dir)
{
    struct histories *histories = g_new0(struct histories, 1);
    g_mutex_init(&histories->lock);
    histories->path = g_build_filename(state_dir, "forecasts", NULL);

    g_autofree char *bytes = NULL;
    g_autoptr(GError) error = NULL;
    size_t size;
    histories->has_file = g_file_get_contents(histories->path, &bytes, &size, &error);
    if (histories->has_file && !take_records(histories, bytes, size))
        log_line("forecasts start afresh, as %s is damaged", histories->path);
    else if (error && !g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        log_line("forecasts start afresh: %s", error->message);
    return histories;
}

/* The lock is held for a record at a time, so that the loop never waits for more. */
static bool copy_record(struct histories *histories, size_t place, struct quota_record *record)
{
    histories_lock(histories);
    const struct history *history = histories->places[place];
    if (history)
        *record = history->record;
    histories_unlock(histories);
    return history;
}

void histories_save(struct histories *histories)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(GError) error = NULL;
    struct quota_record record;
    for (size_t place = 0; place < HISTORIES_MAX; place++)
        if (copy_record(histories, place, &record))
            g_byte_array_append(bytes, (const guint8 *)&record, sizeof record);
    if (bytes->len == 0 && !histories->has_file)
        return;
    uint64_t hash = XXH3_64bits_withSeed(bytes->data, bytes->len, FILE_SEED);
    g_byte_array_append(bytes, (const guint8 *)&hash, sizeof hash);
    histories->has_file = true;
    if (!g_file_set_contents_full(histories->path, (const char *)bytes->data, bytes->len,
                                  G_FILE_SET_CONTENTS_CONSISTENT, 0600, &error))
        log_line("the forecasts' history was not saved: %s", error->message);
}

void histories_free(struct histories *histories)
{
    for (size_t place = 0; place < HISTORIES_MAX; place++)
        g_free(histories->places[place]);
    g_mutex_clear(&histories->lock);
    g_free(histories->path);
    g_free(histories);
}
