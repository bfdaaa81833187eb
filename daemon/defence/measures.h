/* What the defence does to the rules. Bans and attack mode are overrides with an end, so they are
 * stored, and undone, as an admin's timed changes are. For the thread of changes alone. */
#pragma once

#include "daemon/call/call.h"

enum ban_outcome { BAN_SPARED, BAN_MADE, BAN_NO_ROOM };

struct ban {
    struct address address;
    enum ban_outcome outcome; /* measures_ban fills in this and the key */
    struct key key;
};

/* An IP is spared if it is banned already, or has an allowed address within it. */
void measures_ban(const struct services *services, struct ban *bans, size_t count);
/* Ends the bans that the config's `allow` now covers. */
void measures_lift_allowed(const struct services *services);
/* Begins attack mode, or moves its end. */
void measures_tighten(const struct services *services, uint32_t until);
