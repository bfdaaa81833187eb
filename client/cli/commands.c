/* Every command and flag, declared once: this table drives parsing, help and dispatch. */
#include "client/cli/backup.h"
#include "client/cli/call.h"
#include "client/cli/check.h"
#include "client/cli/cluster.h"
#include "client/cli/command.h"
#include "client/cli/events.h"
#include "client/cli/export.h"
#include "client/cli/show.h"
#include "client/cli/top.h"
#include "client/cli/watch.h"

#define FLAGS(...) ((const struct parameter[]){__VA_ARGS__, {0}})

/* clang-format off */
#define TIER {NULL, "TIER", "tier", PARAMETER_TIER, \
    "global, ip, token, user, pool, channel or an extra tier"}
#define KEY {NULL, "KEY", "key", PARAMETER_KEY, \
    "a token is its name, hash prefix or text; - reads the text from stdin"}
#define AMOUNT {NULL, "AMOUNT", "amount", PARAMETER_AMOUNT, \
    "with its unit: 100 requests, 50K tokens or 5 USD"}
#define MODEL(help) {"--model", "MODEL", "model", PARAMETER_TEXT, help}
#define FOR(help) {"--for", "TIME", "duration_ms", PARAMETER_DURATION, help}
#define QUOTA {"--quota", "NAME", "quota", PARAMETER_TEXT, "which quota: its name or its period"}
#define CSV {"--csv", NULL, "csv", PARAMETER_SWITCH, "print CSV"}
#define LOCAL(help) {"--local", NULL, "local", PARAMETER_SWITCH, help}
#define INPUT_TOKENS {"--input-tokens", "N", "input_tokens", PARAMETER_COUNT, \
    "input tokens, cached ones included"}
#define OUTPUT_TOKENS {"--output-tokens", "N", "output_tokens", PARAMETER_COUNT, \
    "output tokens, reasoning included"}
#define COST {"--cost", "DOLLARS", "cost_nanodollars", PARAMETER_DOLLARS, \
    "the cost, in place of the model's price"}

const struct parameter common_flags[] = {
    {"--socket", "PATH", "socket", PARAMETER_TEXT,
     "default: $SLOTGATE_SOCKET, else " SLOTGATE_DEFAULT_SOCKET},
    {"--json", NULL, "json", PARAMETER_SWITCH, "print JSON"},
    {"--help", NULL, "help", PARAMETER_SWITCH, "print help"},
    {"--version", NULL, "version", PARAMETER_SWITCH, "print the version"},
    {0},
};

static const struct parameter request_flags[] = {
    {"--ip", "ADDRESS", "ip", PARAMETER_TEXT, "the caller's IP address"},
    {"--token", "TOKEN", "token", PARAMETER_TOKEN, "the API key, or - to read it from stdin"},
    {"--user", "USER", "user", PARAMETER_TEXT, "the user"},
    {"--channel", "CHANNEL", "channel", PARAMETER_TEXT, "the provider account"},
    {"--extra", "TIER=KEY", "extra_tiers", PARAMETER_EXTRA, "a key in an extra tier; may repeat"},
    MODEL("the model"),
    {"--token-plan", "PLAN", "token_plan", PARAMETER_TEXT, "the token's plan"},
    {"--user-plan", "PLAN", "user_plan", PARAMETER_TEXT, "the user's plan"},
    {0},
};

static const struct parameter token_count_flags[] = {
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    {"--cache-read-tokens", "N", "cache_read_tokens", PARAMETER_COUNT,
     "the part of the input that was read from the cache"},
    {"--cache-write-tokens", "N", "cache_write_tokens", PARAMETER_COUNT,
     "the part of the input that was written to the cache"},
    {"--reasoning-tokens", "N", "reasoning_tokens", PARAMETER_COUNT,
     "the part of the output that was reasoning"},
    {0},
};

static const struct parameter token_flags[] = {
    {"--literal", NULL, "literal", PARAMETER_SWITCH, "the token is its text, not a name or a hash"},
    {0},
};

static const struct parameter note_flags[] = {
    {"--reason", "TEXT", "reason", PARAMETER_TEXT, "why, for the audit trail"},
    {"--id", "ID", "id", PARAMETER_TEXT, "a change with this id is made only once"},
    {0},
};

static const struct parameter date_flags[] = {
    {"--from", "DATE", "from", PARAMETER_TEXT, "from this date or time, or this long ago: 15min"},
    {"--to", "DATE", "to", PARAMETER_TEXT, "through this day, or up to this time"},
    {0},
};

static const struct parameter key_flags[] = {
    {"--plan", "PLAN", "plan", PARAMETER_TEXT, "take this plan's limits"},
    {"--unlimited", NULL, "limits", PARAMETER_SWITCH, "have no limits"},
    {"--anchor", "DATE", "anchor", PARAMETER_TEXT, "count quota periods from this billing date"},
    {"--contact", "ADDRESS", "contact", PARAMETER_TEXT, "e-mail the key's own alerts here"},
    {"--name", "NAME", "name", PARAMETER_TEXT, "a token's name"},
    {"--user", "USER", "user", PARAMETER_TEXT, "a token's user"},
    {"--pool", "POOL", "pool", PARAMETER_TEXT, "a token's pool"},
    {"--priority", "low|normal", "priority", PARAMETER_TEXT, "a token's priority"},
    {0},
};

static const struct parameter limit_flags[] = {
    {"--rate", "RATE", "limit.rate", PARAMETER_LIMIT, "add a token bucket: 100/min"},
    {"--window", "RATE", "limit.window", PARAMETER_LIMIT, "add a sliding window: '20K tokens/min'"},
    {"--concurrent", "N", "limit.concurrent", PARAMETER_LIMIT, "add a limit on open leases"},
    {"--quota", "QUOTA", "limit.quota", PARAMETER_LIMIT, "add a budget: '5 USD/day'"},
    {"--burst", "N", "limit.burst", PARAMETER_SETTING, "the rate before it holds this much"},
    {"--limit-name", "NAME", "limit.name", PARAMETER_SETTING, "name the limit before it"},
    {"--model", "GLOB", "limit.model", PARAMETER_SETTING, "the limit counts only these models"},
    {"--each-model", NULL, "limit.each_model", PARAMETER_SETTING, "it counts every model apart"},
    {"--shadow", NULL, "limit.shadow", PARAMETER_SETTING, "it reports, but does not refuse"},
    {"--scope", "host|cluster", "limit.scope", PARAMETER_SETTING, "each host counts it apart, or not"},
    {"--from", "DATE", "limit.from", PARAMETER_SETTING, "the quota's periods count from here"},
    {"--timezone", "ZONE", "limit.timezone", PARAMETER_SETTING, "the quota's own time zone"},
    {"--reserve", "PERCENT", "limit.reserve", PARAMETER_SETTING,
     "the share of it kept from low priority"},
    {"--alert-at", "PERCENTS", "limit.alert_at", PARAMETER_SETTING,
     "the quota's own thresholds: 50%,90% or off"},
    {"--when-spent", "WHAT", "limit.when_spent", PARAMETER_SETTING, "reject, overage or credit"},
    {"--overage-multiplier", "X", "limit.overage_multiplier", PARAMETER_SETTING,
     "bill the overage at this multiple"},
    {"--overage-ceiling", "AMOUNT", "limit.overage_ceiling", PARAMETER_SETTING,
     "admit at most this much overage"},
    {0},
};

static const struct parameter unset_flags[] = {
    {"--plan", NULL, "settings", PARAMETER_UNSET, "only the plan"},
    {"--limits", NULL, "settings", PARAMETER_UNSET, "only the limits"},
    {"--anchor", NULL, "settings", PARAMETER_UNSET, "the billing date, which otherwise stays"},
    {"--contact", NULL, "settings", PARAMETER_UNSET, "only the contact"},
    {"--name", NULL, "settings", PARAMETER_UNSET, "only a token's name"},
    {"--user", NULL, "settings", PARAMETER_UNSET, "only a token's user"},
    {"--pool", NULL, "settings", PARAMETER_UNSET, "only a token's pool"},
    {"--priority", NULL, "settings", PARAMETER_UNSET, "only a token's priority"},
    {0},
};

const struct command commands[] = {
    {.heading = "See what is happening",
     .name = "status", .summary = "show the daemon's health and counts",
     .show = show_status},
    {.name = "hosts", .summary = "list a cluster's hosts, or drop one that is gone for good",
     .operands = {{NULL, "drop", "action", PARAMETER_TEXT,
                   "lend the host's loans again, and stop waiting for it"},
                  {NULL, "HOST", "host", PARAMETER_TEXT, "its name or its id"}},
     .flags = {FLAGS({"--reason", "TEXT", "reason", PARAMETER_TEXT, "why, for the audit trail"})},
     .examples = "hosts\nhosts drop web3 --reason 'scaled in'\n",
     .run = cluster_run_hosts, .show = cluster_show_hosts},
    {.name = "top", .summary = "watch traffic, the busiest keys and the most spent quotas",
     .flags = {FLAGS(
         {"--most", "N", "most", PARAMETER_COUNT, "at most this many in each list, up to 50"},
         {"--history", "STEP", "history", PARAMETER_TEXT,
          "rates over time, by seconds (ten minutes) or minutes (a day)"})},
     .examples = "top\ntop --json --history minutes\n",
     .run = top_run},
    {.name = "usage", .summary = "show a key's limits and what is left, or a whole tier's",
     .operands = {TIER, KEY}, .required = 1,
     .flags = {token_flags, FLAGS(MODEL("that model's counters, where every model counts apart"))},
     .examples = "usage user 42\nusage token ci --json\nusage channel\n",
     .show = show_key_usage, .listing = &show_tier_usage},
    {.name = "events", .summary = "list refusals and blocks, each with its figure and limit",
     .operands = {TIER, KEY},
     .flags = {token_flags, FLAGS(
         {"--reason", "REASON", "reason", PARAMETER_TEXT, "only rate, quota, blocked and so on"},
         {"--most", "N", "most", PARAMETER_COUNT, "the last N, up to 1000 (default: 100)"},
         {"--after", "EVENT", "after", PARAMETER_COUNT, "the first N after this event instead"},
         {"--follow", NULL, "follow", PARAMETER_SWITCH, "go on printing them as they come"},
         CSV), date_flags},
     .examples = "events --from 15min --reason quota\nevents user 42\nevents ip --follow --json\n",
     .run = events_run},
    {.name = "price", .summary = "say what a call would cost",
     .operands = {{NULL, "MODEL", "model", PARAMETER_TEXT, "the model"}},
     .flags = {FLAGS(MODEL("the same as the operand")), token_count_flags},
     .examples = "price gpt-4 --input-tokens 900 --output-tokens 500\n",
     .run = call_price, .show = show_price},

    {.heading = "Make the calls that a worker makes",
     .name = "check", .summary = "admit or refuse a request, and count it",
     .flags = {request_flags, token_flags, FLAGS(
         {"--group", "GROUP", "group", PARAMETER_TEXT, "pick a channel of this group"},
         {"--requests", "N", "requests", PARAMETER_COUNT, "count this many requests (default: 1)"},
         INPUT_TOKENS, OUTPUT_TOKENS, COST,
         {"--priority", "low|normal", "priority", PARAMETER_TEXT, "the request's priority"},
         {"--http", NULL, "http", PARAMETER_SWITCH, "print the decision as an HTTP response"})},
     .examples = "check --ip 192.0.2.7 --user 42\ncheck --token - --http < key.txt\n",
     .run = check_run},
    {.name = "consume", .summary = "book tokens and cost after the fact",
     .flags = {request_flags, token_flags, token_count_flags, FLAGS(COST,
         {"--id", "ID", "id", PARAMETER_TEXT, "usage with this id is booked only once"})},
     .examples = "consume --user 42 --model gpt-4 --input-tokens 900 --output-tokens 500 --id r1\n",
     .run = call_consume, .show = show_consumed},

    {.heading = "Change limits (these outlive a reload and a restart)",
     .name = "set", .summary = "give a key, or a tier's default, a plan or limits",
     .operands = {TIER, KEY}, .required = 1,
     .flags = {token_flags, key_flags, limit_flags, note_flags},
     .examples = "set user 42 --plan pro\n"
                 "set token ci --rate 100/min --burst 200 --quota '5 USD/day'\n"
                 "set token - --name ci --user 42 < key.txt\n"
                 "set ip --window 60/min\n",
     .done = "Set"},
    {.name = "unset", .summary = "undo set, so that the config applies again",
     .operands = {TIER, KEY}, .required = 1,
     .flags = {token_flags, unset_flags, note_flags},
     .examples = "unset user 42\nunset token ci --pool\n",
     .done = "Unset"},
    {.name = "overrides", .summary = "list the admin's changes that are in force",
     .operands = {TIER},
     .listing = &show_overrides},
    {.name = "block", .summary = "refuse a key, or an IP network",
     .operands = {TIER, KEY}, .required = 2,
     .flags = {token_flags, FLAGS(FOR("how long: 90s, 15m, 7d (default: until unblocked)")),
               note_flags},
     .examples = "block ip 192.0.2.0/24 --for 1h --reason scraping\n",
     .run = call_block, .done = "Blocked"},
    {.name = "unblock", .summary = "end a block",
     .operands = {TIER, KEY}, .required = 2,
     .flags = {token_flags, note_flags},
     .done = "Unblocked"},
    {.name = "allow", .summary = "let an IP address or network skip the IP tier",
     .operands = {TIER, KEY}, .required = 2, .default_tier = "ip",
     .flags = {note_flags},
     .examples = "allow ip 198.51.100.0/24 --reason office\n",
     .done = "Allowed"},
    {.name = "disallow", .summary = "undo allow",
     .operands = {TIER, KEY}, .required = 2, .default_tier = "ip",
     .flags = {note_flags},
     .done = "No longer allowed:"},
    {.name = "cooldown", .summary = "rest a channel",
     .operands = {TIER, KEY}, .required = 2, .default_tier = "channel",
     .flags = {FLAGS(FOR("how long: 30s, 5m; 0 ends it")), note_flags},
     .examples = "cooldown openai-1 --for 30s\n",
     .run = call_cooldown, .done = "Cooldown of"},
    {.name = "forget", .summary = "remove a key, and keep its totals without its name",
     .operands = {TIER, KEY}, .required = 2,
     .flags = {token_flags, note_flags},
     .done = "Forgot"},
    {.name = "mode", .summary = "stop refusing for a while, or enforce again",
     .operands = {{NULL, "MODE", "mode", PARAMETER_TEXT, "shadow or enforce; none shows it"}},
     .flags = {FLAGS(FOR("how long shadow mode lasts")), note_flags},
     .examples = "mode shadow --for 15m\nmode enforce\n",
     .run = call_mode, .done = "The mode is now"},
    {.name = "reload", .summary = "read the config file again",
     .flags = {note_flags},
     .done = "Reloaded"},

    {.heading = "Change quotas",
     .name = "reset", .summary = "write off a key's usage in this period",
     .operands = {TIER, KEY}, .required = 2,
     .flags = {token_flags, FLAGS(QUOTA,
         {"--unit", "UNIT", "unit", PARAMETER_TEXT, "only quotas of requests, tokens or usd"},
         MODEL("that model's counter, where every model counts apart")), note_flags},
     .examples = "reset user 42 --quota day --reason 'our outage'\n",
     .done = "Reset"},
    {.name = "topup", .summary = "raise a quota for this period",
     .operands = {TIER, KEY, AMOUNT}, .required = 3,
     .flags = {token_flags,
               FLAGS(QUOTA, MODEL("that model's counter, where every model counts apart")),
               note_flags},
     .examples = "topup user 42 '50K tokens' --reason goodwill\n",
     .done = "Topped up"},
    {.name = "credit", .summary = "pay into a key's prepaid balance, or take some back",
     .operands = {TIER, KEY, AMOUNT}, .required = 3,
     .flags = {token_flags, FLAGS(
         {"--remove", NULL, "remove", PARAMETER_SWITCH, "take this much of what is unspent back"}),
               note_flags},
     .examples = "credit user 42 20 USD --id payment-1001\n"
                 "credit user 42 20 USD --remove --reason refund\n",
     .run = call_credit, .done = "Credited"},

    {.heading = "Follow alerts",
     .name = "watch", .summary = "print alerts as they come",
     .flags = {FLAGS(
         {"--after", "ALERT", "after", PARAMETER_COUNT, "begin after this alert: the last one seen"},
         {"--most", "N", "most", PARAMETER_COUNT, "stop after this many alerts"})},
     .examples = "watch\nwatch --json --after 0\n",
     .run = watch_run},
    {.name = "alerts", .summary = "list the latest alerts",
     .flags = {FLAGS({"--most", "N", "most", PARAMETER_COUNT, "how many (default: 100; up to 500)"})},
     .show = watch_show_alerts},
    {.name = "test-alert", .summary = "send a test to every receiver, and to a key's contact",
     .operands = {TIER, KEY},
     .flags = {token_flags},
     .examples = "test-alert\ntest-alert user 42\n",
     .run = watch_send_test},

    {.heading = "Read the books",
     .name = "report", .summary = "sum requests, tokens and cost",
     .operands = {TIER, KEY},
     .flags = {token_flags, FLAGS(
         {"--by", "WHAT", "by", PARAMETER_TEXT, "a row a token, user, pool, channel or model"},
         {"--per", "PERIOD", "per", PARAMETER_TEXT, "a row an hour, day, month or billing period"},
         LOCAL("in a cluster: only what this host has booked"), CSV), date_flags},
     .examples = "report --by user --per month\n"
                 "report user 42 --by model --from 2027-01-01 --to 2027-01-31 --csv\n",
     .run = call_report, .listing = &show_report},
    {.name = "export", .summary = "list line items for invoices, as CSV or JSON",
     .operands = {TIER, KEY},
     .flags = {token_flags, FLAGS(
         {"--after", "ITEM", "after", PARAMETER_COUNT, "begin after this item: the last one seen"},
         {"--most", "N", "most", PARAMETER_COUNT, "stop after this many items"},
         LOCAL("needed in a cluster, where each host exports only its own items"), CSV), date_flags},
     .examples = "export --after 1200 > items.csv\n",
     .run = export_run},
    {.name = "audit", .summary = "list the admin's changes: who, when and why",
     .operands = {TIER, KEY},
     .flags = {token_flags, FLAGS(CSV), date_flags},
     .examples = "audit user 42\n",
     .listing = &show_audit},
    {.name = "backup", .summary = "copy the ledger while it is in use",
     .operands = {{NULL, "FILE", "file", PARAMETER_TEXT, "a new file, or - for stdout"}},
     .required = 1,
     .examples = "backup ledger-$(date +%F).db\nbackup - | gzip > ledger.db.gz\n",
     .run = backup_run},
    {0},
};
/* clang-format on */
