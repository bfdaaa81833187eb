/* Raises an alert when a quota's use reaches a threshold. */
#pragma once

#include "daemon/alerts/alerts.h"
#include "daemon/config/notify.h"

struct forecasts;

/* Returns false if an alert was held back, so that the key must be looked at again. */
bool thresholds_check(struct alerts *alerts, struct forecasts *forecasts,
                      const struct config_notify *notify, const struct key *key,
                      const struct key_state *state);

/* Fills in `runs_out_at` and `lasts`, for an alert with a key and a quota. */
void thresholds_add_forecast(struct forecasts *forecasts, struct alert *alert);
