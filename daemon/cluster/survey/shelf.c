/* A few places under one lock. Items are freed outside it, as that may take long. */
#include "daemon/cluster/survey/shelf.h"

#include "daemon/errors.h"

enum { PLACES = 6, KEPT_SECONDS = 60 };

struct shelved {
    void *item;
    GDestroyNotify free_item;
    uint64_t number;
    int64_t put_us;
};

struct shelf {
    GMutex lock;
    struct shelved places[PLACES];
};

static void discard(struct shelved shelved)
{
    if (shelved.item)
        shelved.free_item(shelved.item);
}

static struct shelved swap(struct shelved *place, struct shelved next)
{
    struct shelved former = *place;
    *place = next;
    return former;
}

struct shelf *shelf_new(void)
{
    struct shelf *shelf = g_new0(struct shelf, 1);
    g_mutex_init(&shelf->lock);
    return shelf;
}

void shelf_free(struct shelf *shelf)
{
    for (int at = 0; at < PLACES; at++)
        discard(shelf->places[at]);
    g_mutex_clear(&shelf->lock);
    g_free(shelf);
}

uint64_t shelf_put(struct shelf *shelf, uint64_t cursor, void *item, GDestroyNotify free_item)
{
    uint64_t number = cursor ? cursor >> SHELF_PLACE_BITS : g_random_int() | 1;
    g_mutex_lock(&shelf->lock);
    struct shelved *oldest = shelf->places;
    for (int at = 1; at < PLACES; at++)
        if (shelf->places[at].put_us < oldest->put_us)
            oldest = &shelf->places[at];
    struct shelved former =
        swap(oldest, (struct shelved){item, free_item, number, g_get_monotonic_time()});
    g_mutex_unlock(&shelf->lock);
    discard(former);
    return number << SHELF_PLACE_BITS;
}

void *shelf_take(struct shelf *shelf, uint64_t cursor, GDestroyNotify free_item, GError **error)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&shelf->lock);
    for (struct shelved *place = shelf->places; place < shelf->places + PLACES; place++)
        if (place->free_item == free_item && place->number == cursor >> SHELF_PLACE_BITS)
            return swap(place, (struct shelved){0}).item;
    (void)CALL_FAIL(error, INVALID,
                    "the rest of that answer is no longer kept; ask for it again from the start");
    return NULL;
}

void shelf_clear_old(struct shelf *shelf)
{
    int64_t before_us = g_get_monotonic_time() - KEPT_SECONDS * G_TIME_SPAN_SECOND;
    for (struct shelved *place = shelf->places; place < shelf->places + PLACES; place++) {
        struct shelved former = {0};
        g_mutex_lock(&shelf->lock);
        if (place->put_us < before_us)
            former = swap(place, former);
        g_mutex_unlock(&shelf->lock);
        discard(former);
    }
}
