/* Takes alerts in, and logs them. */
#include "daemon/alerts/alerts.h"

#include "daemon/log.h"

struct alerts {
    struct ev_loop *loop;
    struct segment *segment;
    struct ledger *ledger;
};

struct alerts *alerts_open(struct ev_loop *loop, struct segment *segment, struct ledger *ledger)
{
    struct alerts *alerts = g_new(struct alerts, 1);
    *alerts = (struct alerts){loop, segment, ledger};
    return alerts;
}

void alerts_close(struct alerts *alerts)
{
    g_free(alerts);
}

void alerts_raise(struct alerts *alerts G_GNUC_UNUSED, const struct alert *alert)
{
    char shown[KEY_SHOWN_MAX] = "";
    if (alert->key)
        key_show(alert->key->tier, &alert->key->name, shown);
    log_line("alert: %s %s", shown, alert->summary);
}
