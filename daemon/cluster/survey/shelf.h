/* Keeps a few long answers between the calls that fetch their pages. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* A cursor is an item's number and then a place in it. It stays exact as a JSON number. */
enum { SHELF_PLACE_BITS = 21, SHELF_PLACE_MASK = (1 << SHELF_PLACE_BITS) - 1 };

struct shelf;

struct shelf *shelf_new(void);
void shelf_free(struct shelf *shelf);

/* Takes the item, and returns a cursor for its place 0. `cursor` is the one that it was taken
 * with, or 0. The item that has waited longest may have to go. */
uint64_t shelf_put(struct shelf *shelf, uint64_t cursor, void *item, GDestroyNotify free_item);
/* Gives the item back, if it is still there and was put with that `free_item`. */
void *shelf_take(struct shelf *shelf, uint64_t cursor, GDestroyNotify free_item, GError **error);
/* Frees what has waited for over a minute. */
void shelf_clear_old(struct shelf *shelf);
