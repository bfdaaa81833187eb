/* Each answer of the daemon, as people read it. */
#pragma once

#include <jansson.h>

/* A cell: "quota 100,000 tokens/month", where the field has the amount. */
json_t *show_limit(const json_t *row, const char *field);

void show_status(const json_t *answer);
void show_mode(const json_t *answer);
void show_usage(const json_t *answer);
void show_price(const json_t *answer);
void show_consumed(const json_t *answer);
void show_changed(const json_t *answer, const char *done);
void show_overrides(const json_t *answer);
void show_report(const json_t *answer);
void show_audit(const json_t *answer);
