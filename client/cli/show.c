/* Each answer of the daemon, as people read it. */
#include "client/cli/show.h"

#include "client/cli/cell.h"
#include "client/cli/cluster.h"
#include "client/cli/text.h"
#include "proto/amount.h"
#include "proto/slotgate.pb-c.h"

enum { NUMBER = COLUMN_RIGHT, NUMBER_IF_ANY = COLUMN_RIGHT | COLUMN_OPTIONAL };

static bool is_set(const json_t *row, const char *field)
{
    return json_is_true(json_object_get(row, field));
}

static json_t *word_if(const json_t *row, const char *field, const char *word)
{
    return is_set(row, field) ? json_string(word) : NULL;
}

/* --- status --- */

static json_t *cell_mode(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, field), " until ", cell_moment(row, "shadow_until"));
}

static json_t *cell_attack(const json_t *row, const char *field)
{
    return cell_wrap("IP limits are tighter until ", cell_moment(row, field), "");
}

static json_t *cell_config(const json_t *row, const char *field)
{
    json_t *file = *cell_string(row, field) ? cell_text(row, field) : json_string("the defaults");
    return cell_join(file, ", loaded ", cell_moment(row, "loaded_at"));
}

static json_t *cell_leases(const json_t *row, const char *field)
{
    json_t *leases = cell_wrap("", cell_amount(row, field), " open");
    leases =
        cell_join(leases, ", ", cell_wrap("", cell_amount(row, "leases_unbooked"), " to book"));
    return cell_join(leases, ", room for ", cell_amount(row, "lease_room"));
}

static json_t *cell_mebibytes(const json_t *row, const char *field)
{
    return json_sprintf("%.1f MiB", json_number_value(json_object_get(row, field)) / (1 << 20));
}

void show_status(const json_t *answer)
{
    static const struct column daemon[] = {
        {"Version", "version", cell_text, 0},
        {"Process", "pid", cell_text, 0},
        {"Started", "started_at", cell_moment, 0},
        {"Mode", "mode", cell_mode, 0},
        {"UNDER ATTACK", "attack_until", cell_attack, 0},
        {"Banned IPs", "banned", cell_amount, COLUMN_OPTIONAL},
        {"Config", "config", cell_config, 0},
        {"RELOAD FAILED", "reload_error", cell_text, 0},
        {"LEDGER FAILING", "ledger_error", cell_text, 0},
        {"Segment", "segment_bytes", cell_mebibytes, 0},
        {"Workers", "workers", cell_amount, 0},
        {"Leases", "leases_open", cell_leases, 0},
        {"Admitted", "admitted", cell_amount, 0},
        {"Refused", "refused", cell_amount, 0},
        {"Shadowed", "shadowed", cell_amount, COLUMN_OPTIONAL},
        {0},
    };
    static const struct column tiers[] = {
        {"TIER", "tier", cell_text, 0},
        {"KEYS", "keys", cell_amount, NUMBER},
        {"ROOM", "room", cell_amount, NUMBER},
        {"REFUSED", "refused", cell_amount, NUMBER},
        {"SHADOWED", "shadowed", cell_amount, NUMBER_IF_ANY},
        {0},
    };
    table_print_record(daemon, answer);
    putchar('\n');
    cluster_show_health(answer);
    table_print(tiers, json_object_get(answer, "tiers"));
}

void show_mode(const json_t *answer)
{
    text_print_line(cell_join(cell_mode(answer, "mode"),
                              "; under attack: ", cell_attack(answer, "attack_until")));
}

/* --- usage --- */

static json_t *cell_subject(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, "tier"), " ", cell_key(row, field));
}

static json_t *cell_restraint(const json_t *row, const char *field)
{
    json_t *block =
        cell_join(word_if(row, field, "blocked"), " until ", cell_moment(row, "blocked_until"));
    block = cell_join(block, ": ", cell_text(row, "block_reason"));
    return cell_join(block, "; ",
                     cell_wrap("cooling down until ", cell_moment(row, "cooldown_until"), ""));
}

static json_t *cell_source(const json_t *row, const char *field)
{
    static const char *const phrases[SOURCE_COUNT] = {
        [SOURCE_DEFAULT] = "the tier's default",
        [SOURCE_REQUEST] = "from the request",
        [SOURCE_FILE] = "from the config file",
        [SOURCE_ADMIN] = "set by an admin",
    };
    json_t *plan = cell_wrap("plan ", cell_text(row, "plan"), "");
    for (int source = 0; source < SOURCE_COUNT; source++) {
        if (!strcmp(cell_string(row, field), source_names[source]))
            return cell_join(plan, ", ", json_string(phrases[source]));
    }
    return plan;
}

json_t *show_limit(const json_t *row, const char *field)
{
    json_t *limit = cell_join(cell_text(row, "kind"), " ", cell_amount(row, field));
    if (!strcmp(cell_string(row, "unit"), unit_names[UNIT_TOKENS]))
        limit = cell_wrap("", limit, " tokens");
    double seconds = json_number_value(json_object_get(row, "length_seconds"));
    if (seconds > 0) {
        char rate[AMOUNT_TEXT_MAX];
        amount_format_rate(0, UNIT_REQUESTS, (uint64_t)(seconds * NS_PER_SECOND + 0.5), rate);
        return cell_wrap("", limit, strchr(rate, '/'));
    }
    if (!strcmp(cell_string(row, "period"), period_names[PERIOD_LIFETIME]))
        return cell_wrap("", limit, " for life");
    return cell_join(limit, "/", cell_text(row, "period"));
}

static json_t *cell_overage(const json_t *overage)
{
    json_t *used = cell_wrap("overage ", cell_amount(overage, "used"), "");
    return cell_join(used, " of ", cell_amount(overage, "limit"));
}

static json_t *cell_limit_notes(const json_t *row, const char *field)
{
    json_t *notes = cell_wrap("model ", cell_text(row, field), "");
    notes = cell_join(notes, ", ", word_if(row, "each_model", "each model apart"));
    notes = cell_join(notes, ", ", word_if(row, "shadow", "shadow"));
    notes = cell_join(notes, ", ", word_if(row, "host_scope", "each host apart"));
    if (!strcmp(cell_string(row, "when_spent"), spill_names[SPILL_CREDIT]))
        notes = cell_join(notes, ", ", json_string("then credit"));
    return cell_join(notes, ", ", cell_overage(json_object_get(row, "overage")));
}

static json_t *cell_at_end(const json_t *row, const char *field)
{
    return cell_amount(json_object_get(row, "forecast"), field);
}

static json_t *cell_runs_out(const json_t *row, const char *field)
{
    return cell_moment(json_object_get(row, "forecast"), field);
}

static const struct column limit_columns[] = {
    {"KEY", "key", cell_text, 0},
    {"NAME", "name", cell_text, 0},
    {"LIMIT", "amount", show_limit, 0},
    {"TOPPED UP", "topped_up", cell_amount, NUMBER_IF_ANY},
    {"USED", "used", cell_amount, NUMBER},
    {"HELD", "held", cell_amount, NUMBER_IF_ANY},
    {"LEFT", "remaining", cell_amount, NUMBER},
    {"OF", "limit", cell_amount, NUMBER},
    {"RESETS", "resets_at", cell_moment, 0},
    {"FORECAST", "used_at_end", cell_at_end, NUMBER},
    {"RUNS OUT", "runs_out_at", cell_runs_out, 0},
    {"NOTES", "model", cell_limit_notes, 0},
    {"STATE", "state", cell_text, 0},
    {0},
};

void show_key_usage(const json_t *answer)
{
    static const struct column key[] = {
        {"Key", "key", cell_subject, 0},
        {"Model", "model", cell_text, 0},
        {"Limits", "source", cell_source, 0},
        {"User", "user", cell_text, 0},
        {"Pool", "pool", cell_text, 0},
        {"State", "blocked", cell_restraint, 0},
        {"UNDER ATTACK", "attack_until", cell_attack, 0},
        {0},
    };
    static const struct column credit[] = {
        {"CREDIT", "unit", cell_text, 0},           {"PAID IN", "limit", cell_amount, NUMBER},
        {"USED", "used", cell_amount, NUMBER},      {"HELD", "held", cell_amount, NUMBER_IF_ANY},
        {"LEFT", "remaining", cell_amount, NUMBER}, {0},
    };
    table_print_record(key, answer);
    putchar('\n');
    if (json_array_size(json_object_get(answer, "limits")))
        table_print(limit_columns, json_object_get(answer, "limits"));
    else
        puts("No limits apply.");
    if (json_array_size(json_object_get(answer, "credit"))) {
        putchar('\n');
        table_print(credit, json_object_get(answer, "credit"));
    }
}

/* A row for each limit; the key shows on its first. */
static void add_key_rows(struct table *table, const json_t *key)
{
    const json_t *limits = json_object_get(key, "limits");
    for (size_t i = 0; i == 0 || i < json_array_size(limits); i++) {
        json_t *limit = json_array_get(limits, i);
        json_auto_t *row = limit ? json_incref(limit) : json_pack("{ss}", "kind", "none");
        if (i == 0) {
            json_object_set_new(row, "key", cell_key(key, "key"));
            json_object_set_new(row, "state", cell_restraint(key, "blocked"));
        }
        table_add(table, row);
    }
}

const struct listing show_tier_usage = {
    .list = "keys",
    .columns = limit_columns,
    .add = add_key_rows,
    .if_none = "No key of this tier is listed. Ask for one: usage TIER KEY."};

/* --- Calls and changes --- */

void show_price(const json_t *answer)
{
    text_print_line(cell_amount(answer, "cost"));
}

void show_consumed(const json_t *answer)
{
    puts(is_set(answer, "repeated") ? "Already booked under this id." : "Booked.");
}

void show_changed(const json_t *answer, const char *done)
{
    printf("%s ", is_set(answer, "repeated") ? "Already done under this id, for" : done);
    text_print_line(cell_join(cell_subject(answer, "key"), ": ", cell_text(answer, "detail")));
    if (*cell_string(answer, "warning"))
        text_print_line(cell_text(answer, "warning"));
    if (is_set(answer, "new_token"))
        puts("No token had that name or hash, so it was taken as a new token's text.");
    if (*cell_string(answer, "unstored"))
        text_print_line(cell_wrap(
            "It is in force, but will not outlive a restart: ", cell_text(answer, "unstored"), ""));
}

/* --- overrides --- */

static json_t *cell_override_key(const json_t *row, const char *field)
{
    return is_set(row, "is_default") ? json_string("(default)") : cell_key(row, field);
}

static json_t *cell_override_limits(const json_t *row, const char *field)
{
    const json_t *limits = json_object_get(row, field);
    json_t *list = word_if(row, "unlimited", "unlimited");
    for (size_t i = 0; i < json_array_size(limits); i++)
        list = cell_join(list, ", ", cell_wrap("{ ", json_incref(json_array_get(limits, i)), " }"));
    return list;
}

static json_t *cell_grant_part(const json_t *grant, const char *field, const char *verb)
{
    json_auto_t *amount = cell_amount(grant, field);
    if (!amount || !json_string_value(amount)[strspn(json_string_value(amount), "$0.")])
        return NULL;
    bool is_money = json_is_string(json_object_get(grant, field));
    return cell_wrap(
        "", cell_join(json_incref(amount), " ", is_money ? NULL : cell_text(grant, "unit")), verb);
}

static json_t *cell_grants(const json_t *row, const char *field)
{
    const json_t *grants = json_object_get(row, field);
    json_t *list = NULL;
    for (size_t i = 0; i < json_array_size(grants); i++) {
        const json_t *grant = json_array_get(grants, i);
        json_t *parts = cell_join(cell_grant_part(grant, "added", " added"), ", ",
                                  cell_grant_part(grant, "forgiven", " written off"));
        list = cell_join(list, "; ", cell_join(cell_text(grant, "period"), ": ", parts));
    }
    return list;
}

/* Few keys have the same settings, so a column for each would be mostly blank. */
static json_t *cell_settings(const json_t *row, const char *field)
{
    json_t *parts[] = {
        cell_wrap("plan ", cell_text(row, "plan"), ""),
        cell_override_limits(row, field),
        cell_wrap("user ", cell_text(row, "user"), ""),
        cell_wrap("pool ", cell_text(row, "pool"), ""),
        cell_wrap("contact ", cell_text(row, "contact"), ""),
        cell_wrap("priority ", cell_text(row, "priority"), ""),
        cell_wrap("anchor ", cell_time(row, "anchor_at"), ""),
        word_if(row, "allowed", "on the allow list"),
        cell_restraint(row, "blocked"),
        cell_grants(row, "grants"),
    };
    json_t *list = NULL;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        list = cell_join(list, "; ", parts[i]);
    return list;
}

static const struct column override_columns[] = {
    {"TIER", "tier", cell_text, 0},
    {"KEY", "key", cell_override_key, 0},
    {"IN FORCE", "limits", cell_settings, 0},
    {0},
};

const struct listing show_overrides = {.list = "overrides",
                                       .columns = override_columns,
                                       .add = table_add,
                                       .if_none = "There are no overrides."};

/* --- The books --- */

static const struct column report_columns[] = {
    {"FROM", "starts_at", cell_time, 0},
    {"KEY", "key", cell_key, 0},
    {"REQUESTS", "requests", cell_amount, NUMBER},
    {"INPUT", "input_tokens", cell_amount, NUMBER},
    {"OUTPUT", "output_tokens", cell_amount, NUMBER},
    {"COST", "cost", cell_amount, NUMBER},
    {"UNPRICED TOKENS", "unpriced_tokens", cell_amount, NUMBER_IF_ANY},
    {"EST. TOKENS", "estimated_tokens", cell_amount, NUMBER_IF_ANY},
    {"EST. COST", "estimated_cost", cell_amount, NUMBER_IF_ANY},
    {"OVERAGE TOKENS", "overage_tokens", cell_amount, NUMBER_IF_ANY},
    {"OVERAGE COST", "overage_cost", cell_amount, NUMBER_IF_ANY},
    {"OVERAGE BILLED", "overage_billed", cell_amount, NUMBER_IF_ANY},
    {"OVERAGE REQUESTS", "overage_requests", cell_amount, NUMBER_IF_ANY},
    {"CREDIT TOKENS", "credit_tokens", cell_amount, NUMBER_IF_ANY},
    {"CREDIT COST", "credit_cost", cell_amount, NUMBER_IF_ANY},
    {"CREDIT REQUESTS", "credit_requests", cell_amount, NUMBER_IF_ANY},
    {0},
};

const struct listing show_report = {.list = "rows",
                                    .columns = report_columns,
                                    .add = table_add,
                                    .if_none = "Nothing was booked.",
                                    .csv_row = &slotgate__report_row__descriptor};

static const struct column audit_columns[] = {
    {"TIME", "made_at", cell_time, 0},
    {"HOST", "host", cell_text, 0},
    {"CALLER", "caller", cell_text, 0},
    {"ACTION", "action", cell_text, 0},
    {"KEY", "key", cell_subject, 0},
    {"DETAIL", "detail", cell_text, 0},
    {"REASON", "reason", cell_text, 0},
    {"ID", "id", cell_text, 0},
    {0},
};

const struct listing show_audit = {.list = "changes",
                                   .columns = audit_columns,
                                   .add = table_add,
                                   .if_none = "No changes were made.",
                                   .csv_row = &slotgate__audit_row__descriptor};
