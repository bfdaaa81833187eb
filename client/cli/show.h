/* Each answer of the daemon, as people read it. */
#pragma once

#include "client/cli/listing.h"

/* A cell: "quota 100,000 tokens/month", where the field has the amount. */
json_t *show_limit(const json_t *row, const char *field);

void show_status(const json_t *answer);
void show_mode(const json_t *answer);
void show_key_usage(const json_t *answer);
void show_price(const json_t *answer);
void show_consumed(const json_t *answer);
void show_changed(const json_t *answer, const char *done);

extern const struct listing show_tier_usage, show_overrides, show_report, show_audit;
