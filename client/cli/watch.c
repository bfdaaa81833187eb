/* `slotgate watch` prints alerts as they come, and keeps its place while the daemon restarts. */
#include "client/cli/watch.h"

#include <inttypes.h>
#include <unistd.h>

#include "client/cli/answer.h"
#include "client/cli/cell.h"
#include "client/cli/text.h"

enum { RECONNECT_US = 250000 };

static json_t *describe_quota(const json_t *quota)
{
    json_t *text = cell_wrap("used ", cell_amount(quota, "used"), "");
    text = cell_join(text, ", ", cell_wrap("", cell_amount(quota, "remaining"), " left"));
    text = cell_join(text, ", ", cell_wrap("runs out ", cell_moment(quota, "runs_out_at"), ""));
    return cell_join(text, ", ", cell_wrap("resets ", cell_time(quota, "resets_at"), ""));
}

static void print_alert(const json_t *alert, bool as_json)
{
    const json_t *quota = json_object_get(alert, "quota");
    if (as_json) {
        answer_print(alert, true);
    } else {
        json_auto_t *time = cell_time(alert, "raised_at");
        json_auto_t *text = cell_join(cell_text(alert, "summary"), ": ",
                                      json_is_object(quota) ? describe_quota(quota) : NULL);
        printf("%s  %-8s  ", json_string_value(time), cell_string(alert, "severity"));
        text_print(stdout, text);
    }
    putchar('\n');
}

void watch_show_alerts(const json_t *answer)
{
    const json_t *alerts = json_object_get(answer, "alerts");
    for (size_t i = 0; i < json_array_size(alerts); i++)
        print_alert(json_array_get(alerts, i), false);
    if (!json_array_size(alerts))
        puts("No alerts.");
}

static uint64_t number_in(const json_t *page, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(page, name));
}

static int fetch_after(const char *socket_path, uint64_t after, json_t **page)
{
    json_auto_t *number = json_sprintf("%" PRIu64, after);
    slotgate_argument arguments[] = {{"after", slotgate_string(json_string_value(number))},
                                     {"wait_ms", slotgate_string("5000")}};
    return answer_fetch(socket_path, 0, "alerts", arguments, 2, page);
}

/* Waits out a daemon that has gone. */
static int fetch_patiently(const char *socket_path, uint64_t after, json_t **page)
{
    for (bool told = false;; told = true) {
        int result = fetch_after(socket_path, after, page);
        if (result != SLOTGATE_ERROR_NO_DAEMON && result != SLOTGATE_ERROR_TIMEOUT)
            return result;
        if (!told)
            text_complain("slotgated does not answer; waiting for it");
        usleep(RECONNECT_US);
    }
}

enum exit_status watch_run(struct invocation *invocation)
{
    json_auto_t *latest = NULL;
    if (answer_fetch(invocation->socket_path, 0, "alerts",
                     &(slotgate_argument){"most", slotgate_string("1")}, 1, &latest))
        return text_complain("%s", slotgate_last_error());
    uint64_t after = invocation_number(invocation, "after", number_in(latest, "after"));
    uint64_t left = invocation_number(invocation, "most", UINT64_MAX);
    while (left && fflush(stdout) == 0) {
        json_auto_t *page = NULL;
        if (fetch_patiently(invocation->socket_path, after, &page))
            return text_complain("%s", slotgate_last_error());
        if (number_in(page, "missed"))
            text_complain("%" PRIu64 " alerts are no longer kept", number_in(page, "missed"));
        const json_t *alerts = json_object_get(page, "alerts");
        for (size_t i = 0; left && i < json_array_size(alerts); i++, left--)
            print_alert(json_array_get(alerts, i), invocation->json);
        after = number_in(page, "after");
    }
    return EXIT_DONE;
}

enum exit_status watch_send_test(struct invocation *invocation)
{
    json_auto_t *answer = NULL;
    if (answer_fetch(invocation->socket_path, 0, "test_alert", invocation->arguments,
                     invocation->count, &answer))
        return text_complain("%s", slotgate_last_error());
    if (invocation->json) {
        answer_print(answer, false);
        putchar('\n');
    } else {
        puts("Raised a test alert. The daemon's log tells how each delivery goes.");
    }
    return EXIT_DONE;
}
