/* Watches the samples for IPs to ban and for an attack, has the measures taken, and raises the
 * alerts. It runs on the loop. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/control/control.h"
#include "daemon/insight/samples.h"

struct sentry;

struct sentry *sentry_open(struct ev_loop *loop, struct control *control, struct rules *rules,
                           struct samples *samples, struct alerts *alerts);
/* After control_drain. NULL is passed over. */
void sentry_close(struct sentry *sentry);
