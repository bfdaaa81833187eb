/* The rows of the tables that say what a group of settings may hold, and parsers that they share.
 */
#pragma once

#include <libconfig.h>
#include <stdint.h>

#include "daemon/config/error.h"
#include "daemon/config/zone.h"

enum { SETTINGS_MAX = 32 }; /* rows in a table */

struct reader;

/* A table ends with a row that has no name. Settings are applied in the table's order, whatever the
 * file's, so a row may rely on those above it. */
struct setting {
    const char *name;
    size_t offset; /* of its field in the group's struct; 0 also hands over the whole struct */
    /* One of these: for a plain value, or for what needs memory, context or more than one value. */
    bool (*parse)(const char *text, void *field, GError **error);
    bool (*read)(struct reader *reader, const config_setting_t *node, void *field, GError **error);
    unsigned only; /* the tiers, or the kinds of limit, that take it, as bits; 0 for all */
    bool required;
};

/* The row with this name in any letter case, among those that the bits of `variant` allow, or -1.
 * With `secret`, a name that is like no row's may be an API key, and the error leaves it out. */
int setting_find(const struct setting *table, unsigned variant, const char *name, bool secret,
                 GError **error);

/* Fails with the quoted text and `problem`, unless that is NULL. */
bool setting_check(const char *text, const char *problem, GError **error);
/* The place of `text` among `names`, in any letter case, or -1. */
int setting_choose(const char *text, const char *const *names, size_t count, GError **error);
bool setting_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *count,
                         GError **error);
bool setting_check_size(const char *text, size_t most, GError **error);
/* A date and time, to the second. */
bool setting_parse_moment(const char *text, const struct named_zone *zone, uint32_t *unix_time,
                          GError **error);

/* For tables. The fields are a bool, a uint32_t per million, and a struct named_zone pointer. */
bool setting_parse_switch(const char *text, void *field, GError **error);
bool setting_parse_percent(const char *text, void *field, GError **error);
bool setting_parse_zone(const char *text, void *field, GError **error);
