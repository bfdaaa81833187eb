/* Lays out rates, charts, hot keys and quotas. A key comes last in its row, as it may be long. */
#include "client/cli/top_view.h"

#include <sys/param.h>
#include <unistd.h>

#include "client/cli/cell.h"
#include "client/cli/show.h"
#include "client/cli/text.h"

enum { CHART_INDENT = 21, FIXED_LINES = 9 };

enum { LIST_TOKENS, LIST_USERS, LIST_IPS, LIST_QUOTAS, LIST_COUNT };

static const struct {
    const char *field, *tier;
} lists[LIST_COUNT] = {
    {"hot_tokens", "token"}, {"hot_users", "user"}, {"hot_ips", "ip"}, {"quotas", NULL}};

static double number_of(const json_t *row, const char *field)
{
    return json_number_value(json_object_get(row, field));
}

/* --- Cells --- */

static json_t *rate_text(double rate)
{
    if (rate < 99.95)
        return json_sprintf("%.*f", rate == 0 ? 0 : rate < 1 ? 2 : 1, rate);
    json_auto_t *row = json_pack("{sI}", "rate", (json_int_t)(rate + 0.5));
    return cell_amount(row, "rate");
}

static json_t *cell_rate(const json_t *row, const char *field)
{
    return rate_text(number_of(row, field));
}

static json_t *cell_refused_share(const json_t *row, const char *field)
{
    double refused = number_of(row, field);
    return refused ? json_sprintf("%.0f%%", 100 * refused / number_of(row, "per_second")) : NULL;
}

static json_t *cell_surge(const json_t *row, const char *field)
{
    return json_is_true(json_object_get(row, field)) ? json_string("SURGE") : NULL;
}

/* Rounded down, so that 100% means spent. */
static json_t *cell_share(const json_t *row, const char *field)
{
    return json_sprintf("%lld%%", (long long)MIN(100 * number_of(row, field) + 1e-9, 1e15));
}

static json_t *cell_time_left(const json_t *row, const char *field)
{
    double at = number_of(row, field), seconds = at - number_of(row, "taken_at");
    json_auto_t *left = json_pack("{sI}", "seconds", (json_int_t)MAX(seconds, 1));
    return at ? cell_seconds(left, "seconds") : NULL;
}

static json_t *cell_runs_out(const json_t *row, const char *field)
{
    return number_of(row, "used_share") >= 1 ? json_string("spent") : cell_time_left(row, field);
}

static json_t *cell_quota(const json_t *row, const char *field)
{
    json_auto_t *quota = json_copy(json_object_get(row, field));
    json_object_del(quota, "kind");
    return show_limit(quota, "limit");
}

static json_t *cell_holder(const json_t *row, const char *field)
{
    json_t *holder = cell_join(cell_text(row, "tier"), " ", cell_key(row, field));
    return cell_join(holder, ", model ", cell_text(row, "model"));
}

/* --- Rates --- */

static void print_chart(const char *title, double rate, const json_t *rates, size_t columns)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    size_t end = json_array_size(rates),
           first = end - MIN(end, columns - MIN(columns, CHART_INDENT + 1));
    double peak = 0;
    for (size_t i = first; i < end; i++)
        peak = MAX(peak, json_number_value(json_array_get(rates, i)));
    json_auto_t *text = rate_text(rate);
    printf("%-8s%10s/s%s", title, json_string_value(text), peak ? " " : "");
    for (size_t i = first; peak && i < end; i++) {
        double value = json_number_value(json_array_get(rates, i));
        fputs(value ? bars[(int)(7.499 * value / peak + 0.5)] : " ", stdout);
    }
    putchar('\n');
}

static json_t *causes(const json_t *refusals, const char *field)
{
    json_t *list = NULL;
    for (size_t i = 0; i < json_array_size(refusals); i++) {
        const json_t *row = json_array_get(refusals, i);
        if (number_of(row, field) == 0)
            continue;
        json_t *cause = cell_join(cell_text(row, "tier"), " ", cell_text(row, "reason"));
        list = cell_join(list, ", ",
                         cell_join(cause, " ", cell_wrap("", cell_rate(row, field), "/s")));
    }
    return list;
}

static void print_rates(const json_t *report, size_t columns)
{
    const json_t *history = json_object_get(report, "history");
    const json_t *refusals = json_object_get(report, "refusals");
    text_print_line(cell_join(cell_time(report, "taken_at"), "   ",
                              cell_wrap("open leases: ", cell_amount(report, "leases_open"), "")));
    putchar('\n');
    print_chart("Admitted", number_of(report, "admitted_per_second"),
                json_object_get(history, "admitted"), columns);
    print_chart("Refused", number_of(report, "refused_per_second"),
                json_object_get(history, "refused"), columns);
    text_print_line(
        cell_join(cell_wrap("By ", causes(refusals, "refused_per_second"), ""), "; ",
                  cell_wrap("in shadow: ", causes(refusals, "shadowed_per_second"), "")));
}

/* --- Lists --- */

/* The lists take a line each in turn, so that short ones leave their room to the others. */
static void share_lines(const json_t *report, size_t lines, size_t shown[LIST_COUNT])
{
    for (size_t round = 0, before = 0; lines != before; round++) {
        before = lines;
        for (int list = 0; list < LIST_COUNT && lines; list++) {
            if (round < json_array_size(json_object_get(report, lists[list].field))) {
                shown[list]++;
                lines--;
            }
        }
    }
}

static void print_hot_keys(const json_t *report, const size_t shown[LIST_COUNT], size_t room)
{
    static const struct column columns[] = {
        {"REQUESTS/S", "per_second", cell_rate, COLUMN_RIGHT},
        {"REFUSED/S", "refused_per_second", cell_rate, COLUMN_RIGHT},
        {"SHARE", "refused_per_second", cell_refused_share, COLUMN_RIGHT},
        {"STATE", "surging", cell_surge, 0},
        {"BUSIEST KEYS", "key", cell_holder, 0},
        {0},
    };
    json_auto_t *rows = json_array();
    for (int list = 0; list < LIST_QUOTAS; list++) {
        for (size_t i = 0; i < shown[list]; i++) {
            json_t *row = json_copy(json_array_get(json_object_get(report, lists[list].field), i));
            json_object_set_new(row, "tier", json_string(lists[list].tier));
            json_array_append_new(rows, row);
        }
    }
    if (json_array_size(rows)) {
        putchar('\n');
        table_print_within(columns, rows, room);
    }
}

static void print_quotas(const json_t *report, size_t shown, size_t room)
{
    static const struct column columns[] = {
        {"USED", "used_share", cell_share, COLUMN_RIGHT},
        {"OF", "quota", cell_quota, 0},
        {"RUNS OUT IN", "runs_out_at", cell_runs_out, COLUMN_RIGHT},
        {"RESETS IN", "resets_at", cell_time_left, COLUMN_RIGHT},
        {"MOST SPENT", "key", cell_holder, 0},
        {0},
    };
    json_auto_t *rows = json_array();
    for (size_t i = 0; i < shown; i++) {
        json_t *row = json_copy(json_array_get(json_object_get(report, "quotas"), i));
        const json_t *quota = json_object_get(row, "quota");
        json_object_update(row, json_object_get(quota, "forecast"));
        json_object_set(row, "resets_at", json_object_get(quota, "resets_at"));
        json_object_set(row, "taken_at", json_object_get(report, "taken_at"));
        json_array_append_new(rows, row);
    }
    if (shown) {
        putchar('\n');
        table_print_within(columns, rows, room);
    }
}

void top_view_print(const json_t *report, size_t columns, size_t lines)
{
    size_t shown[LIST_COUNT] = {0};
    share_lines(report, lines - MIN(lines, FIXED_LINES), shown);
    print_rates(report, columns);
    size_t room = isatty(STDOUT_FILENO) ? columns : SIZE_MAX;
    print_hot_keys(report, shown, room);
    print_quotas(report, shown[LIST_QUOTAS], room);
}
