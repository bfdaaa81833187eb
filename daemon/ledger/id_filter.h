/* Tells, with no look at the ids table, that most new ids are not in it: a Bloom filter of 8 MB.
 * It says "maybe" of one new id in 200 when the table has 4 million, and of half at 30 million.
 *
 * Each word stands for a range of hashes, so a sweep through the table in order can make it afresh,
 * a word at a time. Of ranges that no sweep has reached yet it always says "maybe". */
#pragma once

#include "daemon/segment/harvest.h"

struct id_filter;

struct id_filter *id_filter_new(void);
void id_filter_free(struct id_filter *filter);

bool id_filter_may_hold(const struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE]);
/* For every id that enters the table. */
void id_filter_add(struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE]);
/* Forgets what sweeps have shown it. */
void id_filter_distrust(struct id_filter *filter);

/* Gives the hash from which the sweep goes on. */
void id_filter_resume(const struct id_filter *filter, uint8_t first[BOOKING_ID_SIZE]);
/* The sweep has come to this id, which it must add if it stays. Unless `goes_on`, the sweep ends
 * before the first id of another word, for which this returns false. */
bool id_filter_reach(struct id_filter *filter, const uint8_t hash[BOOKING_ID_SIZE], bool goes_on);
/* The sweep has come to the table's end. */
void id_filter_end_lap(struct id_filter *filter);
