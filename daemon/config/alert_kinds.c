/* The table of the kinds of alert. */
#include "daemon/config/alert_kinds.h"

#define RAISE_THE_QUOTA                                                                            \
    "If the use is wanted, add to this period with `slotgate topup`, or raise the quota with "     \
    "`slotgate set`. If it is not, `slotgate report` shows where it went."
#define ASK_FOR_MORE "Use less until the quota resets, or ask for a higher limit."

const struct alert_kind_facts alert_kinds[ALERT_KIND_COUNT] = {
    [ALERT_THRESHOLD] = {"threshold", false, RAISE_THE_QUOTA, ASK_FOR_MORE},
    [ALERT_FORECAST] = {"forecast", false, RAISE_THE_QUOTA, ASK_FOR_MORE},
    [ALERT_ANOMALY] = {"anomaly", false,
                       "See what the key is doing with `slotgate top`. If it has leaked, stop it "
                       "with `slotgate block`.",
                       "If this traffic is not yours, have the API key replaced."},
    [ALERT_BAN] = {"ban", false, "The ban ends by itself; `slotgate unblock` ends it sooner."},
    [ALERT_ATTACK] = {"attack", false,
                      "`slotgate events` shows who is being refused. If this is no attack, "
                      "`slotgate mode enforce` ends it."},
    [ALERT_DOWNGRADE] = {"downgrade", false,
                         "It ends when the quota resets, or sooner with `slotgate topup`.",
                         "To get the model that you ask for before the quota resets, ask for a "
                         "higher limit."},
    [ALERT_TABLE_FULL] = {"table_full", false,
                          "Raise `capacity` in the config and reload, or new keys and leases will "
                          "find no room."},
    [ALERT_PERIOD_REPORT] = {"period_report", true, "`slotgate report` has the details.",
                             "There is nothing that you need to do."},
    [ALERT_LIMITS_CHANGED] = {"limits_changed", true, "`slotgate audit` shows who and why.",
                              "There is nothing that you need to do."},
    [ALERT_CLUSTER] = {"cluster", false, "`slotgate hosts` shows how the cluster stands now."},
    [ALERT_TEST] = {"test", false, "Nothing: alerts reach you.", "Nothing: alerts reach you."},
};

const char *const alert_severity_names[SEVERITY_COUNT] = {"info", "warning", "critical"};
