/* The config's `alerts` and `notify`: who is told of what, and how. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { ALERT_RULES_MAX = 32, RULE_ADDRESSES_MAX = 16 };

struct config_alert {
    uint32_t at_per_million; /* or 0 */
    unsigned kinds, tiers;   /* as bits; `tiers` is 0 for all */
    const char *const *emails;
    size_t email_count;
    const char *webhook; /* or NULL; a secret, but for its host */
    const char *secret;  /* or NULL for that of `notify` */
};

struct config_smtp {
    const char *url;
    const char *from;                      /* or NULL */
    const char *user, *password, *ca_file; /* or NULL */
    bool needs_tls;
};

struct config_notify {
    struct config_alert *rules;
    size_t rule_count;
    struct config_smtp smtp;
    const char *secret, *link, *contact_link; /* or NULL */
    unsigned contact_kinds;                   /* as bits */
    uint64_t give_up_after_ns;
};

void config_notify_default(struct config_notify *notify);
/* One plain address, which is safe in a header and in an SMTP command. */
bool config_check_email(const char *text, GError **error);
