/* alerts and test_alert. Both end on the loop, where the alerts are. */
#include "daemon/alerts/history.h"
#include "daemon/call/reply.h"
#include "daemon/call/subject.h"
#include "daemon/control/handlers.h"

enum { PAGE_DEFAULT = 100, PAGE_MAX = 500, WAIT_MAX_MS = 20000, TEST_WAIT_SECONDS = 5 };

struct listing {
    struct call *call;
    uint64_t after;
    uint32_t most;
    struct subject subject; /* of a test */
};

static void *allocate(void *call, size_t size)
{
    return reply_list(call, size / sizeof(void *) + 1);
}

static void leave(void *call G_GNUC_UNUSED, void *block G_GNUC_UNUSED)
{
}

static void answer_listing(void *context)
{
    g_autofree struct listing *listing = context;
    struct call *call = listing->call;
    const struct history *history = alerts_history(call->services->alerts);
    ProtobufCAllocator allocator = {allocate, leave, call};
    uint64_t last = history_last(history), lost = last > HISTORY_KEPT ? last - HISTORY_KEPT : 0;
    Slotgate__AlertPage *page = REPLY_ANSWER(call, ALERTS, alerts, alert_page);
    page->alerts = reply_list(call, listing->most);
    page->after = MAX(listing->after, lost);
    page->missed = page->after - listing->after;
    while (page->after < last && page->n_alerts < listing->most) {
        const struct notice *notice = history_find(history, ++page->after);
        Slotgate__Alert *alert =
            notice ? slotgate__alert__unpack(&allocator, notice->message_size, notice->message)
                   : NULL;
        if (alert)
            page->alerts[page->n_alerts++] = alert;
    }
    call_finish_on_loop(call, NULL);
}

static void fail_listing(struct listing *listing, const char *why)
{
    call_finish_on_loop(listing->call, g_error_new(CALL_ERROR, SLOTGATE__ERROR__CODE__FULL,
                                                   "%s; try again shortly", why));
    g_free(listing);
}

static void await_listing(struct listing *listing, double seconds)
{
    if (!history_wait(alerts_history(listing->call->services->alerts), listing->after, seconds,
                      answer_listing, listing))
        fail_listing(listing, "too many calls are waiting for alerts");
}

/* Some numbers have no alert. */
static uint64_t before_latest(const struct history *history, uint32_t count)
{
    uint64_t last = history_last(history), number = last;
    for (; count && number && last - number < HISTORY_KEPT; number--)
        count -= history_find(history, number) != NULL;
    return number;
}

void handle_alerts(struct call *call)
{
    const Slotgate__Alerts *asked = call->request->alerts;
    uint64_t last = history_last(alerts_history(call->services->alerts));
    uint32_t most = asked->most ? MIN(asked->most, PAGE_MAX) : PAGE_DEFAULT;
    struct listing *listing = g_new(struct listing, 1);
    /* An `after` beyond the last is from another ledger, so all that is here is new. */
    *listing = (struct listing){call, .most = most};
    if (!asked->has_after_case)
        listing->after = before_latest(alerts_history(call->services->alerts), most);
    else if (asked->after <= last)
        listing->after = asked->after;
    await_listing(listing, MIN(asked->wait_ms, WAIT_MAX_MS) / 1000.0);
}

static void raise_test(void *context)
{
    struct listing *listing = context;
    const struct key *key = listing->subject.has_key ? &listing->subject.key : NULL;
    uint64_t number =
        alerts_raise_numbered(listing->call->services->alerts,
                              &(struct alert){ALERT_TEST, SEVERITY_INFO, key,
                                              .summary = key ? "is the subject of a test alert"
                                                             : "This is a test alert"});
    if (!number) {
        fail_listing(listing, "too many test alerts have been raised");
        return;
    }
    listing->after = number - 1;
    await_listing(listing, TEST_WAIT_SECONDS);
}

static void find_test_subject(void *context)
{
    struct listing *listing = context;
    struct call *call = listing->call;
    const Slotgate__Subject *given = call->request->test_alert->subject;
    GError *error = NULL;
    if (!given || subject_find_key(call, given, &listing->subject, &error)) {
        lane_post(call->services->loop, raise_test, listing);
        return;
    }
    g_free(listing);
    call_finish(call, error);
}

void handle_test_alert(struct call *call)
{
    struct listing *listing = g_new(struct listing, 1);
    *listing = (struct listing){call, .most = 1};
    lane_post(call->services->lookups, find_test_subject, listing);
}
