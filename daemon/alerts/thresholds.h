/* Raises an alert when a quota's use reaches a threshold. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/config/notify.h"

struct forecasts;

/* Returns false if an alert was held back, so that the key must be looked at again. */
bool thresholds_check(struct alerts *alerts, struct forecasts *forecasts,
                      const struct config_notify *notify, const struct key *key,
                      const struct key_state *state);

/* When the quota should run out: by the forecast, or else at the period's average pace. 0 if the
 * reset comes first, it is spent, or there is no telling. */
double thresholds_runs_out_at(struct forecasts *forecasts, const struct key *key,
                              const struct limit_state *quota);
