/* Reads `alerts` and `notify`. No error here quotes a URL, a secret or a password. */
#include "daemon/config/notify.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <string.h>

#include "daemon/config/alert_kinds.h"
#include "daemon/config/sections.h"
#include "proto/amount.h"

enum { EMAIL_MAX = 254, URL_MAX = 2048, CHOICES_MAX = 64 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

void config_notify_default(struct config_notify *notify)
{
    *notify = (struct config_notify){
        .smtp.url = "smtp://localhost",
        .contact_kinds = 1U << ALERT_THRESHOLD | 1U << ALERT_FORECAST | 1U << ALERT_DOWNGRADE,
        .give_up_after_ns = SECONDS_PER_DAY * NS_PER_SECOND,
    };
}

bool config_check_email(const char *text, GError **error)
{
    const char *at = strchr(text, '@');
    bool plain = at && at > text && at[1] && strlen(text) <= EMAIL_MAX;
    for (const char *next = text; plain && *next; next++)
        plain = next == at || g_ascii_isalnum(*next) ||
                strchr(next < at ? "!#$%&'*+-./=?^_`{|}~" : "-.", *next);
    return plain || config_fail(error, "expected one plain e-mail address, in ASCII, such as "
                                       "ops@example.com");
}

bool section_email(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    return reader_name(reader, node, field, error) && config_check_email(*(char **)field, error);
}

/* "" where the URL has no such part. */
static const char *part_of(struct reader *reader, CURLU *url, CURLUPart which)
{
    char *part = NULL;
    curl_url_get(url, which, &part, 0);
    const char *kept = g_string_chunk_insert(reader->store->texts, part ? part : "");
    curl_free(part);
    return kept;
}

/* The scheme is `scheme`, with or without an s after it. */
static CURLU *read_url(struct reader *reader, const config_setting_t *node, const char *scheme,
                       const char **field, GError **error)
{
    if (!reader_text(reader, node, URL_MAX, field, error))
        return NULL;
    g_autoptr(CURLU) url = curl_url();
    g_autofree char *secure = g_strconcat(scheme, "s", NULL);
    CURLUcode fault = curl_url_set(url, CURLUPART_URL, *field, 0);
    const char *given = part_of(reader, url, CURLUPART_SCHEME);
    if (!fault && (strcmp(given, scheme) == 0 || strcmp(given, secure) == 0))
        return g_steal_pointer(&url);
    (void)config_fail(error, "expected a URL that begins %s:// or %s:// (%s)", secure, scheme,
                      curl_url_strerror(fault ? fault : CURLUE_UNSUPPORTED_SCHEME));
    return NULL;
}

static bool read_web_url(struct reader *reader, const config_setting_t *node, void *field,
                         GError **error)
{
    g_autoptr(CURLU) url = read_url(reader, node, "http", field, error);
    return url != NULL;
}

static bool read_secret(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    return reader_text(reader, node, SECRET_MAX, field, error);
}

static bool read_kind(struct reader *reader G_GNUC_UNUSED, const config_setting_t *node,
                      void *field, GError **error)
{
    const char *names[ALERT_TEST], *text = reader_value(node, error);
    for (int kind = 0; kind < ALERT_TEST; kind++)
        names[kind] = alert_kinds[kind].name;
    return text && (*(int *)field = setting_choose(text, names, ALERT_TEST, error)) >= 0;
}

/* "extra" is read as TIER_COUNT. */
static bool read_tier(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    const char *names[TIER_COUNT + 1], *text = reader_value(node, error);
    int numbers[TIER_COUNT + 1];
    size_t count = 0;
    for (int tier = 0; tier <= TIER_COUNT; tier++) {
        numbers[count] = tier;
        names[count] = tier == TIER_COUNT    ? "extra"
                       : tier_is_extra(tier) ? reader->config->tiers[tier].name
                                             : tier_names[tier];
        count += names[count] != NULL;
    }
    int choice = text ? setting_choose(text, names, count, error) : -1;
    if (choice >= 0)
        *(int *)field = numbers[choice];
    return choice >= 0;
}

static bool read_bits(struct reader *reader, const config_setting_t *node,
                      reader_function *read_number, unsigned *bits, GError **error)
{
    size_t count;
    struct reader_list list = {sizeof(int), .read_item = read_number, .most = CHOICES_MAX};
    const int *numbers = reader_list(reader, node, &list, &count, error);
    *bits = 0;
    for (size_t i = 0; numbers && i < count; i++)
        *bits |= 1U << numbers[i];
    return numbers != NULL;
}

/* --- alerts --- */

static bool parse_at(const char *text, void *field, GError **error)
{
    return setting_parse_percent(text, field, error) &&
           (*(uint32_t *)field || setting_check(text, "is always reached; write more", error));
}

static bool read_on(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    return read_bits(reader, node, read_kind, field, error) &&
           (*(unsigned *)field || config_fail(error, "the list is empty; name a kind of alert"));
}

static bool read_tiers(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    return read_bits(reader, node, read_tier, field, error) &&
           (*(unsigned *)field || config_fail(error, "the list is empty; leave it out for all"));
}

static bool read_emails(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct reader_list list = {sizeof(const char *), .read_item = section_email,
                                            .most = RULE_ADDRESSES_MAX};
    struct config_alert *rule = field;
    rule->emails = reader_list(reader, node, &list, &rule->email_count, error);
    return rule->emails != NULL;
}

static unsigned usual_kinds(void)
{
    unsigned kinds = 0;
    for (int kind = 0; kind < ALERT_KIND_COUNT; kind++)
        kinds |= alert_kinds[kind].optional ? 0 : 1U << kind;
    return kinds;
}

static bool read_rule(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    static const struct setting settings[] = {
        {"at", offsetof(struct config_alert, at_per_million), .parse = parse_at},
        {"on", offsetof(struct config_alert, kinds), .read = read_on},
        {"tiers", offsetof(struct config_alert, tiers), .read = read_tiers},
        {"email", .read = read_emails},
        {"webhook", offsetof(struct config_alert, webhook), .read = read_web_url},
        {"secret", offsetof(struct config_alert, secret), .read = read_secret},
        {0},
    };
    struct config_alert *rule = field;
    if (!reader_group(reader, node, settings, rule, error))
        return false;
    if (rule->tiers & 1U << TIER_COUNT)
        rule->tiers = (rule->tiers & ~(1U << TIER_COUNT)) | EXTRA_TIER_BITS;
    if (rule->at_per_million)
        rule->kinds |= 1U << ALERT_THRESHOLD;
    else if (!rule->kinds)
        rule->kinds = usual_kinds();
    return rule->webhook || !rule->secret ||
           config_fail(error, "a secret signs a webhook; add webhook = \"https://...\";");
}

static bool has_alert_at(struct config_limits limits)
{
    for (size_t i = 0; i < limits.count; i++)
        if (limits.items[i].thresholds.count)
            return true;
    return false;
}

static bool any_quota_has_alert_at(const struct config *config)
{
    bool found = false;
    for (size_t i = 0; i < config->plan_count; i++)
        found |= has_alert_at(config->plans[i].limits);
    for (const struct config_tier *tier = config->tiers; tier < config->tiers + TIER_COUNT;
         tier++) {
        found |= has_alert_at(tier->profile.limits);
        for (size_t i = 0; i < tier->key_count; i++)
            found |= has_alert_at(tier->keys[i].profile.limits);
    }
    return found;
}

static bool asks_for_no_threshold(const struct config *config, const struct config_alert *rule)
{
    const struct config_notify *notify = &config->notify;
    if (!(rule->kinds & 1U << ALERT_THRESHOLD) || rule->kinds == usual_kinds())
        return false;
    for (const struct config_alert *other = notify->rules;
         other < notify->rules + notify->rule_count; other++)
        if (other->at_per_million && (!rule->tiers || !other->tiers || rule->tiers & other->tiers))
            return false;
    return !any_quota_has_alert_at(config);
}

bool section_alerts(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    static const struct reader_list list = {sizeof(struct config_alert), .read_item = read_rule,
                                            .most = ALERT_RULES_MAX};
    struct config_notify *notify = field;
    notify->rules = reader_list(reader, node, &list, &notify->rule_count, error);
    if (!notify->rules)
        return false;
    for (size_t i = 0; i < notify->rule_count; i++) {
        if (asks_for_no_threshold(reader->config, &notify->rules[i])) {
            (void)config_fail(error, "no threshold is set for it to hear of; add at = \"80%%\";");
            return reader_blame(reader, reader_item(node, i));
        }
    }
    return true;
}

/* --- notify --- */

static bool is_loopback(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return g_ascii_strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

static bool read_smtp_url(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    struct config_smtp *smtp = field;
    g_autoptr(CURLU) url = read_url(reader, node, "smtp", &smtp->url, error);
    if (!url)
        return false;
    smtp->needs_tls = !is_loopback(part_of(reader, url, CURLUPART_HOST));
    return !*part_of(reader, url, CURLUPART_USER) ||
           config_fail(error, "give the login as user and password, not in the URL");
}

static bool read_ca_file(struct reader *reader, const config_setting_t *node, void *field,
                         GError **error)
{
    return reader_path(reader, node, field, error) &&
           (g_file_test(*(char **)field, G_FILE_TEST_IS_REGULAR) ||
            setting_check(*(char **)field, "is not a file; name one of PEM certificates", error));
}

static bool read_smtp(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    static const struct setting settings[] = {
        {"url", .read = read_smtp_url},
        {"tls", offsetof(struct config_smtp, needs_tls), .parse = setting_parse_switch},
        {"from", offsetof(struct config_smtp, from), .read = section_email},
        {"user", offsetof(struct config_smtp, user), .read = read_secret},
        {"password", offsetof(struct config_smtp, password), .read = read_secret},
        {"ca_file", offsetof(struct config_smtp, ca_file), .read = read_ca_file},
        {0},
    };
    struct config_smtp *smtp = field;
    return reader_group(reader, node, settings, smtp, error) &&
           (!smtp->user == !smtp->password ||
            config_fail(error, "user and password go together; set both or neither"));
}

static bool read_contacts(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    if (!read_bits(reader, node, read_kind, field, error))
        return false;
    for (int kind = 0; kind < ALERT_KIND_COUNT; kind++) {
        if (*(unsigned *)field & 1U << kind && !alert_kinds[kind].contact_advice)
            return setting_check(alert_kinds[kind].name, "is for operators alone; drop it", error);
    }
    return true;
}

static bool parse_patience(const char *text, void *field, GError **error)
{
    const char *problem = amount_parse_duration(text, field);
    if (!problem && *(uint64_t *)field < NS_PER_SECOND)
        problem = "is too short; write 1s or more";
    return setting_check(text, problem, error);
}

#define FIELD(member) .offset = offsetof(struct config_notify, member)

bool section_notify(struct reader *reader, const config_setting_t *node, void *field,
                    GError **error)
{
    static const struct setting settings[] = {
        {"smtp", FIELD(smtp), .read = read_smtp},
        {"secret", FIELD(secret), .read = read_secret},
        {"link", FIELD(link), .read = read_web_url},
        {"contact_link", FIELD(contact_link), .read = read_web_url},
        {"contacts", FIELD(contact_kinds), .read = read_contacts},
        {"give_up_after", FIELD(give_up_after_ns), .parse = parse_patience},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}
