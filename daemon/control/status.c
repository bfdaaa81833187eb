/* status: the daemon's health at a glance. */
#include <unistd.h>

#include "daemon/call/reply.h"
#include "daemon/control/handlers.h"
#include "daemon/control/hosts.h"
#include "daemon/segment/inspect.h"
#include "daemon/tiers.h"

static Slotgate__TierHealth *describe_tier(struct call *call, enum tier tier,
                                           const struct segment_statistics *statistics)
{
    Slotgate__TierHealth *health = REPLY_NEW(call, tier_health);
    health->tier = reply_string(call, tier_name(tier));
    health->keys = statistics->keys[tier].used;
    health->room = statistics->keys[tier].room;
    for (int reason = 0; reason < REASON_COUNT; reason++) {
        health->refused += statistics->refused[tier][reason];
        health->shadowed += statistics->shadowed[tier][reason];
    }
    return health;
}

static void describe_segment(struct call *call, Slotgate__Health *health)
{
    struct segment_statistics statistics;
    inspect_statistics(call->services->segment, &statistics);
    health->workers = statistics.workers;
    health->admitted = statistics.admitted;
    health->leases_open = statistics.leases_open;
    health->leases_unbooked = statistics.leases_unbooked;
    health->lease_room = statistics.lease_room;
    health->segment_bytes = statistics.bytes;
    health->tiers = reply_list(call, TIER_COUNT);
    for (int tier = 0; tier < TIER_COUNT; tier++) {
        Slotgate__TierHealth *described = describe_tier(call, tier, &statistics);
        health->refused += described->refused;
        health->shadowed += described->shadowed;
        if (tier_is_in_use(tier))
            health->tiers[health->n_tiers++] = described;
    }
}

static void describe_rules(struct call *call, Slotgate__Health *health)
{
    struct rules_status status;
    rules_status(call->services->rules, &status);
    health->config = reply_string(call, status.path);
    health->reload_error = reply_string(call, status.reload_error);
    health->loaded_at = status.loaded_at;
    g_free(status.path);
    g_free(status.reload_error);

    uint32_t shadow_until = rules_policy(call->services->rules)->shadow_until;
    bool shadow = shadow_until > ev_time();
    health->banned = rules_policy(call->services->rules)->ban_count;
    health->attack_until = rules_policy(call->services->rules)->attack_until;
    health->mode = shadow ? "shadow" : "enforce";
    health->shadow_until = shadow ? reply_time(shadow_until) : 0;
}

bool handle_status(struct call *call, GError **error G_GNUC_UNUSED)
{
    Slotgate__Health *health = REPLY_ANSWER(call, STATUS, status, health);
    struct ledger_health ledger;
    health->version = PACKAGE_VERSION;
    health->pid = (uint32_t)getpid();
    health->started_at = call->services->started_at;
    describe_rules(call, health);
    describe_segment(call, health);
    health->cluster = hosts_describe_cluster(call);
    ledger_health(call->services->ledger, &ledger);
    if (ledger.failing)
        health->ledger_error = reply_string(call, ledger.last_error);
    return true;
}
