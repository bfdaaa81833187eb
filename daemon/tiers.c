/* Keeps the extra tiers' names. */
#include "daemon/tiers.h"

#include <glib.h>
#include <stdatomic.h>

static const char *_Atomic extra_names[TABLE_COUNT];
static atomic_bool extras_in_use[TABLE_COUNT];

const char *tier_name(enum tier tier)
{
    const char *name = extra_names[tier];
    return name ? name : tier_names[tier];
}

bool tier_is_in_use(enum tier tier)
{
    return !tier_is_extra(tier) || extras_in_use[tier];
}

int tier_find(const char *name, enum tier end)
{
    for (enum tier tier = 0; tier < end; tier++)
        if (tier_is_in_use(tier) && g_ascii_strcasecmp(name, tier_name(tier)) == 0)
            return (int)tier;
    return -1;
}

void tier_set_name(enum tier tier, const char *name, bool in_use)
{
    extra_names[tier] = g_intern_string(name);
    extras_in_use[tier] = in_use;
}
