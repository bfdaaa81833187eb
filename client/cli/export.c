/* `slotgate export`: prints each page as it comes, so that any number of items fits in memory. */
#include "client/cli/export.h"

#include <inttypes.h>

#include "client/cli/answer.h"
#include "client/cli/csv.h"
#include "client/cli/text.h"

struct progress {
    uint64_t after, most, printed;
    bool begun;
};

static uint64_t number_in(const json_t *page, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(page, name));
}

/* Of two arguments with one name, the later counts. */
static int fetch_page(const struct invocation *invocation, const struct progress *progress,
                      json_t **page)
{
    slotgate_argument arguments[ARGUMENTS_MAX + 2];
    size_t count = 0;
    for (size_t i = 0; i < invocation->count; i++) {
        if (strcmp(invocation->arguments[i].name, "most"))
            arguments[count++] = invocation->arguments[i];
    }
    uint64_t left = progress->most - progress->printed;
    json_auto_t *after = json_sprintf("%" PRIu64, progress->after);
    json_auto_t *most = json_sprintf("%" PRIu64, left <= UINT32_MAX ? left : 0);
    arguments[count++] = (slotgate_argument){"after", slotgate_string(json_string_value(after))};
    arguments[count++] = (slotgate_argument){"most", slotgate_string(json_string_value(most))};
    return answer_fetch(invocation->socket_path, 0, "export", arguments, count, page);
}

static void print_json_page(const json_t *page, const struct progress *progress)
{
    const json_t *items = json_object_get(page, "items");
    if (!progress->begun)
        fputs("{\"items\": [", stdout);
    for (size_t i = 0; i < json_array_size(items); i++) {
        fputs(progress->printed + i ? ",\n  " : "\n  ", stdout);
        answer_print(json_array_get(items, i), true);
    }
}

static void print_json_end(const json_t *page)
{
    printf("\n], \"more\": %s, \"after\": %" PRIu64 ", \"rolled_up_through\": %" PRIu64,
           json_is_true(json_object_get(page, "more")) ? "true" : "false", number_in(page, "after"),
           number_in(page, "rolled_up_through"));
    if (json_object_get(page, "cluster")) {
        fputs(", \"cluster\": ", stdout);
        answer_print(json_object_get(page, "cluster"), true);
    }
    puts("}");
}

/* Each host of a cluster numbers its own items, so there a row says whose it is. */
static void print_csv_page(const json_t *page, const struct progress *progress)
{
    const json_t *host = json_object_get(json_object_get(page, "cluster"), "host");
    if (!progress->begun)
        csv_print_header_with(&slotgate__line_item__descriptor, host ? "host" : NULL);
    csv_print_rows_with(&slotgate__line_item__descriptor, json_object_get(page, "items"), host);
}

enum exit_status export_run(struct invocation *invocation)
{
    struct progress progress = {.after = invocation_number(invocation, "after", 0),
                                .most = invocation_number(invocation, "most", UINT64_MAX)};
    if (progress.most == 0)
        return text_complain("--most must be above zero");
    for (bool more = true; more; progress.begun = true) {
        json_auto_t *page = NULL;
        if (fetch_page(invocation, &progress, &page))
            return text_complain("%s", slotgate_last_error());
        if (number_in(page, "rolled_up_through") > progress.after)
            text_complain("items up to %" PRIu64 " have been rolled up; only reports have them",
                          number_in(page, "rolled_up_through"));
        (invocation->json ? print_json_page : print_csv_page)(page, &progress);
        progress.printed += json_array_size(json_object_get(page, "items"));
        progress.after = number_in(page, "after");
        more = json_is_true(json_object_get(page, "more")) && progress.printed < progress.most &&
               !ferror(stdout);
        if (!more && invocation->json)
            print_json_end(page);
    }
    return EXIT_DONE;
}
