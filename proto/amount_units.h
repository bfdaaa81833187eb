/* The units of time, for both reading and writing lengths. */
#pragma once

#include "proto/vocabulary.h"

enum { TIME_UNIT_COUNT = 10 };

struct time_unit {
    uint64_t ns;
    const char *alone, *after_number; /* as written back; NULL for a unit that is only read */
    const char *spellings;
};

/* The longest first. */
extern const struct time_unit time_units[TIME_UNIT_COUNT];
