/* The two uses of the simulation. Each returns whether all was well. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* No host connects by it. */
#define CLUSTER_SETTINGS "cluster = { redis = \"unix:///none\"; seats_lapse = \"5s\"; };"
/* 2027-01-15 12:00 UTC */
#define NOON_UNIX_NS (UINT64_C(1800014400) * 1000000000)

/* Prints a table's rows for a healthy cluster. `only`, unless NULL, is a pattern for their names.
 */
bool run_figures(unsigned host_count, uint32_t seed, const char *only);
/* Puts a small cluster through faults. It prints a line, or with `tells_all` each fault too. */
bool run_ordeal(uint32_t seed, bool tells_all);
