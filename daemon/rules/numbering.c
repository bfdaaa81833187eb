/* Matches the extra tiers of a config with those that the ledger knows. */
#include "daemon/rules/numbering.h"

#include "daemon/tiers.h"

/* From the best number for a tier to the worst. */
enum fit { FIT_SAME_NAME, FIT_NEVER_USED, FIT_RETIRED, FIT_IN_USE, FIT_NO_TIER, FIT_COUNT };

static enum fit fit_of(const char *name, const struct ledger_tier *known)
{
    if (!name)
        return FIT_NO_TIER;
    if (strcmp(name, known->name) == 0)
        return FIT_SAME_NAME;
    if (!*known->name)
        return FIT_NEVER_USED;
    return tier_is_in_use(known->number) ? FIT_IN_USE : FIT_RETIRED;
}

void numbering_apply(struct config *config, const struct ledger_tier known[EXTRA_TIERS])
{
    enum tier numbers[EXTRA_TIERS] = {0};
    bool taken[EXTRA_TIERS] = {0};
    for (enum fit fit = 0; fit < FIT_COUNT; fit++) {
        for (int listed = 0; listed < EXTRA_TIERS; listed++) {
            struct config_tier *tier = &config->tiers[TIER_EXTRA_1 + listed];
            for (int at = 0; at < EXTRA_TIERS && !numbers[listed]; at++) {
                if (taken[at] || fit_of(tier->name, &known[at]) != fit)
                    continue;
                taken[at] = true;
                numbers[listed] = known[at].number;
                tier->pending = tier->name && fit != FIT_SAME_NAME;
            }
        }
    }
    config_renumber_extras(config, numbers);
}

void numbering_announce(const struct config *config, const struct ledger_tier known[EXTRA_TIERS])
{
    for (int at = 0; at < EXTRA_TIERS; at++) {
        enum tier tier = TIER_EXTRA_1 + at;
        bool open = config_tier_is_open(config, tier);
        const char *retired = *known[at].name ? known[at].name : NULL;
        tier_set_name(tier, open ? config->tiers[tier].name : retired, open);
    }
}
