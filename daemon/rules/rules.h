/* The rules in force: the config and the admin's overrides, kept in step with the published policy.
 *
 * One thread changes them, and reads them freely. Other threads read under rules_lock, or make the
 * calls marked as for any thread, which never wait for long. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/ledger/ledger.h"
#include "daemon/policy/overrides.h"

struct rules;

/* Loads the file, and looks up its groups. An `optional` file that is missing gives the defaults.
 */
struct rules *rules_open(const char *path, bool optional, GError **error);
/* What a new segment would take in /dev/shm, for the config alone. */
bool rules_measure(const struct rules *rules, uint64_t *bytes, GError **error);
/* Takes the secret and the overrides from the ledger, and publishes the first policy. */
bool rules_start(struct rules *rules, struct segment *segment, struct ledger *ledger,
                 GError **error);
/* NULL is passed over. */
void rules_close(struct rules *rules);

/* Each changes nothing if it fails. */
bool rules_reload(struct rules *rules, GError **error);
bool rules_put(struct rules *rules, const struct override *record, const struct override *previous,
               GError **error);
/* An extra tier that is new to the config, and that requests cannot name yet. Have the ledger
 * assign it its number, and then open it. Workers may not know until rules_catch_up. */
bool rules_pending_tier(const struct rules *rules, struct ledger_tier *tier);
void rules_open_tier(struct rules *rules, const struct ledger_tier *tier);
/* Drops what has ended from one record, and gives what is left of it, or NULL. Workers may not
 * know until rules_catch_up. */
struct override *rules_expire_one(struct rules *rules);
/* Puts a record that cannot be taken back. Workers may not know until rules_catch_up. */
void rules_put_for_good(struct rules *rules, const struct override *record);
/* Publishes anew if the policy lacks a change. After a failure rules_expiry_is_due asks for more.
 */
bool rules_catch_up(struct rules *rules, GError **error);

void rules_lock(struct rules *rules);
void rules_unlock(struct rules *rules);
const struct config *rules_config(const struct rules *rules);
const struct overrides *rules_overrides(const struct rules *rules);

/* For any thread */

struct rules_status {
    char *path, *reload_error; /* for g_free; NULL for none */
    double loaded_at;
};

void rules_status(struct rules *rules, struct rules_status *status);
/* The config in force, for config_unref. */
struct config *rules_hold_config(struct rules *rules);
const struct key_secret *rules_secret(const struct rules *rules);
/* NO_GROUP where none is set. */
gid_t rules_group(const struct rules *rules);
gid_t rules_admin_group(const struct rules *rules);
const struct zone *rules_zone(struct rules *rules);
struct config_defence rules_defence(struct rules *rules);
struct ledger_settings rules_ledger_settings(struct rules *rules);
/* The published policy. It lasts until this thread's next call on the segment. */
const struct policy *rules_policy(const struct rules *rules);
bool rules_expiry_is_due(const struct rules *rules);
