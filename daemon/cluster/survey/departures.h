/* Remembers the hosts that have left the roster, since later reports lack what they booked. Any
 * thread but the loop's may call: it writes a file in the state_dir. */
#pragma once

#include "daemon/cluster/lending/lending.h"

enum { DEPARTURES_MAX = 100 };

struct departure {
    char id[HOST_ID_SIZE], name[HOST_NAME_SIZE];
    uint32_t dropped_at; /* when that was first seen; 0 while it is on the roster */
};

struct departures;

struct departures *departures_open(struct lending *lending, const char *state_dir);
void departures_close(struct departures *departures);

/* Compares the roster with what it was. */
void departures_follow(struct departures *departures);
/* The latest ones, as struct departure, for g_array_unref. */
GArray *departures_list(struct departures *departures);
/* Adds one to a list, or where it is there already, keeps the earlier time. */
void departures_note(GArray *list, const char *id, const char *name, uint32_t dropped_at);
