/* `slotgate events`: prints a page of the log of refusals, and with --follow each that comes after.
 */
#include "client/cli/events.h"

#include <time.h>

#include "client/cli/answer.h"
#include "client/cli/cell.h"
#include "client/cli/cluster.h"
#include "client/cli/csv.h"
#include "client/cli/text.h"

enum { POLL_NS = 250000000 };

static bool is_set(const json_t *row, const char *field)
{
    return json_is_true(json_object_get(row, field));
}

static json_t *cell_count(const json_t *row, const char *field)
{
    return cell_wrap(is_set(row, "estimated") ? "~" : "", cell_amount(row, field), "");
}

static json_t *cell_reason(const json_t *row, const char *field)
{
    return cell_wrap("", cell_text(row, field), is_set(row, "shadow") ? " (shadow)" : "");
}

static json_t *cell_refuser(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, "tier"), " ",
                     is_set(row, "many_keys") ? json_string("(other keys)") : cell_key(row, field));
}

static json_t *cell_figure(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, field), " ", cell_wrap("(", cell_text(row, "limit_name"), ")"));
}

/* Leaves out the key that refused, which has a column of its own. */
static json_t *cell_request(const json_t *row, const char *field)
{
    static const char *const parts[] = {"ip", "token", "user", "model"};
    json_t *list = NULL;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (*cell_string(row, parts[i]) && strcmp(parts[i], cell_string(row, field)) != 0)
            list = cell_join(list, ", ",
                             cell_join(json_string(parts[i]), " ", cell_text(row, parts[i])));
    return list;
}

static const struct column columns[] = {
    {"TIME", "last_at", cell_time, 0},
    {"COUNT", "count", cell_count, COLUMN_RIGHT},
    {"REASON", "reason", cell_reason, 0},
    {"KEY", "key", cell_refuser, 0},
    {"FIGURE", "figure", cell_figure, 0},
    {"REQUEST", "tier", cell_request, 0},
    {0},
};

/* A follower cannot know how wide its columns will be. */
static void print_line(const json_t *event)
{
    json_auto_t *line = NULL;
    for (const struct column *column = columns; column->heading; column++)
        line = cell_join(line, "  ", column->format(event, column->field));
    text_print(stdout, line);
}

static void print_each(const struct invocation *invocation, const json_t *events)
{
    if (invocation->csv)
        csv_print_rows(&slotgate__event__descriptor, events);
    for (size_t i = 0; !invocation->csv && i < json_array_size(events); i++) {
        if (invocation->json)
            answer_print(json_array_get(events, i), true);
        else
            print_line(json_array_get(events, i));
        putchar('\n');
    }
}

static void print_page(const struct invocation *invocation, const json_t *page)
{
    const json_t *events = json_object_get(page, "events");
    if (invocation->json) {
        answer_print(page, false);
        putchar('\n');
    } else if (invocation->csv) {
        print_each(invocation, events);
    } else if (json_array_size(events)) {
        table_print(columns, events);
    } else {
        puts("No refusals match.");
    }
    cluster_tell_coverage(page, !invocation->json && !invocation->csv);
    if (is_set(page, "more") && !invocation->json)
        text_complain("more events match; raise --most, or narrow the search");
}

/* Of two arguments with one name, the later counts. */
static int fetch_after(const struct invocation *invocation, json_int_t event, json_t **page)
{
    slotgate_argument arguments[ARGUMENTS_MAX + 2];
    size_t count = invocation->count;
    json_auto_t *after = json_sprintf("%" JSON_INTEGER_FORMAT, event);
    memcpy(arguments, invocation->arguments, count * sizeof *arguments);
    arguments[count++] = (slotgate_argument){"after", slotgate_string(json_string_value(after))};
    arguments[count++] = (slotgate_argument){"most", slotgate_string("1000")};
    return answer_fetch(invocation->socket_path, 0, "events", arguments, count, page);
}

/* It waits out a restart of the daemon, and goes on where it was. */
static enum exit_status follow(const struct invocation *invocation, const json_t *first)
{
    json_int_t after = json_integer_value(json_object_get(first, "after"));
    print_each(invocation, json_object_get(first, "events"));
    for (bool more = true, answered = true; fflush(stdout) == 0;) {
        json_auto_t *page = NULL;
        if (!more)
            nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
        int result = fetch_after(invocation, after, &page);
        if (result == SLOTGATE_ERROR_INVALID || result == SLOTGATE_ERROR_DENIED)
            return text_complain("%s", slotgate_last_error());
        if (result && answered)
            text_complain("%s; waiting", slotgate_last_error());
        answered = result == 0;
        more = is_set(page, "more");
        if (answered)
            after = json_integer_value(json_object_get(page, "after"));
        print_each(invocation, json_object_get(page, "events"));
    }
    return EXIT_ERROR;
}

enum exit_status events_run(struct invocation *invocation)
{
    slotgate_argument *following = invocation_find(invocation, "follow");
    if (following)
        invocation_remove(invocation, following);
    if (following && invocation_find(invocation, "to"))
        return text_complain("give --follow or --to, not both");
    if (invocation_number(invocation, "most", 1) - 1 >= 1000)
        return text_complain("--most must be from 1 to 1000; --after goes on from an event");
    json_auto_t *page = NULL;
    if (answer_fetch(invocation->socket_path, 0, "events", invocation->arguments, invocation->count,
                     &page))
        return text_complain("%s", slotgate_last_error());
    if (invocation->csv)
        csv_print_header(&slotgate__event__descriptor);
    if (following)
        return follow(invocation, page);
    print_page(invocation, page);
    return EXIT_DONE;
}
