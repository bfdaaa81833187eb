/* The tiers' names as users know them, with those that the config gives its extra tiers. They are
 * the process's own, like its log. Any thread may ask, and the strings last for ever. */
#pragma once

#include "proto/vocabulary.h"

/* An extra tier keeps its name after it has left the config, until another takes its number. */
const char *tier_name(enum tier tier);
/* False only for an extra tier that the config does not have. */
bool tier_is_in_use(enum tier tier);
/* The tier in use below `end` that has this name, in any letter case, or -1. */
int tier_find(const char *name, enum tier end);

/* `name` NULL: the number has never been given out. */
void tier_set_name(enum tier tier, const char *name, bool in_use);
