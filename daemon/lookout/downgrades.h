/* Raises an alert when requests are downgraded, about the quota that caused it. */
#pragma once

#include "daemon/alerts/alerts.h"

struct downgrades;
struct forecasts;

/* For g_free. */
struct downgrades *downgrades_new(struct alerts *alerts, struct forecasts *forecasts,
                                  struct segment *segment);
/* Samples know a token only by its SHA-256, and its counters are found by its tag. */
void downgrades_learn_token(struct downgrades *downgrades, const struct key *token);
void downgrades_take_sample(struct downgrades *downgrades, const struct decision_sample *sample);
