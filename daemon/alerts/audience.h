/* Who is sent an alert. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/config/notify.h"

/* Whether an entry of `alerts` covers keys of this tier. */
bool audience_has_tier(const struct config_alert *rule, enum tier tier);
bool audience_has_rule(const struct config_alert *rule, const struct alert *alert);
/* Whether the key's contact, if it has one, is sent it. */
bool audience_has_contact(const struct config_notify *notify, const struct alert *alert);
/* Whether anyone asks for this kind, which may be an optional one. */
bool audience_wants(const struct config_notify *notify, enum alert_kind kind);
/* The same, for one key. `entry` may be NULL. */
bool audience_wants_of(const struct config_notify *notify, const struct alert *alert,
                       const struct policy_entry *entry);
