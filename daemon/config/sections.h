/* The parts of the file that have a source file of their own, for config.c's table. */
#pragma once

#include "daemon/config/reader.h"

#define EXTRA_TIER_BITS (((1U << EXTRA_TIERS) - 1) << TIER_EXTRA_1)

/* The field is the struct config. A tier is known by its setting's name. */
reader_function section_plans, section_tier, section_extra_tiers, section_prices, section_downgrade;
/* The field is a struct config_profile. */
reader_function section_profile_plan, section_profile_limits;
/* The field is a struct config_notify. */
reader_function section_alerts, section_notify;
/* The field is a string. */
reader_function section_email;
/* The field is a struct config_tier. */
reader_function section_keys;
/* The fields are the struct config, a struct config_http_check, and a Unix socket's path. */
reader_function section_http, section_http_check, section_socket;

void section_http_default(struct config_http *http);
/* The field is a uint32_t: the keys that a tier has room for. */
bool section_parse_capacity(const char *text, void *field, GError **error);
/* The fields are a struct config_events and a struct config_defence. */
reader_function section_events, section_abuse;
/* The field is a struct config_cluster. */
reader_function section_cluster;
