/* Things that fall due, earliest first: a binary heap. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct appointment {
    uint64_t at_ns, amount;
    void *subject;
};

/* Zero it to begin. */
struct agenda {
    struct appointment *entries;
    size_t first, end, room;
    bool in_order; /* they are added earliest first, so a plain queue will do */
};

void agenda_add(struct agenda *agenda, struct appointment appointment);
/* Takes the earliest, if it is due at or before `now_ns`. */
bool agenda_take(struct agenda *agenda, uint64_t now_ns, struct appointment *appointment);
void agenda_clear(struct agenda *agenda);
