/* Shows a cluster's state and its hosts, and says when an answer is not the whole cluster's. */
#include "client/cli/cluster.h"

#include "client/cli/call.h"
#include "client/cli/cell.h"
#include "client/cli/text.h"

static bool is_set(const json_t *row, const char *field)
{
    return json_is_true(json_object_get(row, field));
}

/* --- The state --- */

static json_t *cell_names(const json_t *row, const char *field)
{
    const json_t *names = json_object_get(row, field);
    json_t *list = NULL;
    for (size_t i = 0; i < json_array_size(names); i++)
        list = cell_join(list, ", ", json_incref(json_array_get(names, i)));
    return list;
}

static json_t *cell_cluster(const json_t *row, const char *field)
{
    bool is_alone = json_integer_value(json_object_get(row, "hosts")) == 1;
    json_t *size = cell_wrap("", cell_amount(row, "hosts"), is_alone ? " host" : " hosts");
    return cell_join(cell_join(cell_text(row, field), ", ", size), "; this is ",
                     cell_text(row, "host"));
}

static json_t *cell_state(const json_t *row, const char *field)
{
    if (!strcmp(cell_string(row, field), "cut_off"))
        return cell_join(json_string("CUT OFF from Redis"), ": ", cell_text(row, "fault"));
    if (!strcmp(cell_string(row, field), "rebuilding"))
        return cell_join(json_string("REBUILDING Redis"), "; waiting for ",
                         cell_names(row, "awaited"));
    return cell_text(row, field);
}

void cluster_show_health(const json_t *answer)
{
    static const struct column columns[] = {
        {"Cluster", "name", cell_cluster, 0},
        {"State", "state", cell_state, 0},
        {"SILENT", "silent", cell_names, 0},
        {"CONFIG DIFFERS", "differing", cell_names, 0},
        {0},
    };
    if (!json_object_get(answer, "cluster"))
        return;
    table_print_record(columns, json_object_get(answer, "cluster"));
    putchar('\n');
}

/* --- hosts --- */

static json_t *cell_host(const json_t *row, const char *field)
{
    return cell_wrap("", cell_text(row, field), is_set(row, "self") ? " (this)" : "");
}

static json_t *cell_yes(const json_t *row, const char *field)
{
    return json_string(is_set(row, field) ? "yes" : "NO");
}

static json_t *cell_digest(const json_t *row, const char *field)
{
    return cell_wrap("", cell_text(row, field), is_set(row, "config_differs") ? " DIFFERS" : "");
}

void cluster_show_hosts(const json_t *answer)
{
    static const struct column columns[] = {
        {"HOST", "name", cell_host, 0},
        {"LIVE", "live", cell_yes, 0},
        {"REPORTED", "reported", cell_yes, 0},
        {"CONFIG", "config", cell_digest, 0},
        {"ID", "id", cell_text, 0},
        {0},
    };
    cluster_show_health(answer);
    table_print(columns, json_object_get(answer, "hosts"));
    if (!strcmp(cell_string(json_object_get(answer, "cluster"), "state"), "cut_off"))
        puts("\nThese are as last heard.");
}

enum exit_status cluster_run_hosts(struct invocation *invocation)
{
    static const struct command drop = {.name = "drop_host", .done = "Dropped"};
    slotgate_argument *action = invocation_find(invocation, "action");
    if (!invocation->count)
        return call_and_show(invocation);
    if (!action || strcmp(action->value.data, "drop") != 0 || !invocation_find(invocation, "host"))
        return text_complain("write `slotgate hosts`, or `slotgate hosts drop HOST`");
    invocation_remove(invocation, action);
    invocation->command = &drop;
    return call_and_show(invocation);
}

/* --- Coverage --- */

/* It takes the line. */
static void tell(json_t *line, bool for_people)
{
    FILE *stream = for_people ? stdout : stderr;
    fputs(for_people ? "" : "slotgate: ", stream);
    text_print(stream, line);
    fputc('\n', stream);
    json_decref(line);
}

bool cluster_tell_coverage(const json_t *answer, bool for_people)
{
    const json_t *coverage = json_object_get(answer, "cluster");
    const json_t *missing = json_object_get(coverage, "missing");
    bool is_local = is_set(coverage, "local"), is_stale = is_set(coverage, "stale");
    if (for_people && (is_local || is_stale || json_array_size(missing)))
        putchar('\n');
    if (is_local && for_people)
        tell(cell_wrap("This is ", cell_text(coverage, "host"), " alone, not the whole cluster."),
             true);
    if (is_stale)
        tell(json_string(
                 "STALE: Redis is out of reach or being rebuilt, so other hosts' usage is as "
                 "last heard"),
             for_people);
    for (size_t i = 0; i < json_array_size(missing); i++) {
        const json_t *lack = json_array_get(missing, i);
        json_t *line = cell_join(cell_text(lack, "host"), " ", cell_text(lack, "why"));
        tell(cell_wrap("INCOMPLETE: ", line, ""), for_people);
    }
    return json_array_size(missing) > 0;
}
