/* A host has at most one question out, and only a few hosts have, which bounds what Redis holds. */
#include "daemon/cluster/survey/canvass.h"

#include "daemon/call/reply.h"
#include "daemon/cluster/lending/hosts.h"
#include "daemon/cluster/survey/departures.h"
#include "daemon/cluster/survey/post.h"
#include "daemon/cluster/survey/survey.h"

enum {
    ASKED_AT_ONCE = 16,
    STEP_MS = 20,
    LOOK_UP_MS = 1000,
    /* A host that is at work says so twice a second. */
    PATIENCE_MS = 3000,
    PATIENCE_WITH_SILENT_MS = 750,
    PAGE_MS_MAX = 600000,
    PAGES_MAX = 100000,
};

struct respondent {
    struct cluster_host host;
    uint64_t number; /* of the question that is out */
    int64_t asked_ms, heard_ms;
    unsigned pages;
    char *failure;
};

struct canvass {
    struct post *post;
    Survey__Question *question;
    GAsyncQueue *inbox;
    GArray *roster;
    bool roster_is_unsure;
    struct respondent *respondents;
    size_t count, begun;
    GPtrArray *asked;
    GArray *departures;
};

static int64_t monotonic_ms(void)
{
    return g_get_monotonic_time() / G_TIME_SPAN_MILLISECOND;
}

static void ask(struct canvass *canvass, struct respondent *respondent, uint64_t cursor)
{
    canvass->question->cursor = cursor;
    g_autoptr(GBytes) question = post_pack(canvass->question);
    bool reads_books = canvass->question->about_case == SURVEY__QUESTION__ABOUT_REPORT;
    respondent->number =
        post_ask(canvass->post, respondent->host.id, question, reads_books, canvass->inbox);
    respondent->asked_ms = respondent->heard_ms = monotonic_ms();
}

static void ask_more_hosts(struct canvass *canvass)
{
    while (canvass->begun < canvass->count && canvass->asked->len < ASKED_AT_ONCE) {
        struct respondent *respondent = &canvass->respondents[canvass->begun++];
        g_ptr_array_add(canvass->asked, respondent);
        ask(canvass, respondent, 0);
    }
}

/* `failure` is NULL after its last page. */
static void release(struct canvass *canvass, struct respondent *respondent, const char *failure)
{
    post_forget(canvass->post, respondent->number);
    g_ptr_array_remove_fast(canvass->asked, respondent);
    if (failure)
        respondent->failure =
            g_strconcat(failure, respondent->pages ? "; only a part is included" : NULL, NULL);
}

static bool is_in_reach(const LendingView *view, const struct cluster_host *host,
                        enum canvass_reach reach)
{
    if (host->is_self)
        return reach == CANVASS_ALL;
    return reach != CANVASS_LIVE_OTHERS || (host->is_live && view->state != LENDING_CUT_OFF);
}

struct canvass *canvass_begin(const struct services *services, enum canvass_reach reach,
                              const Survey__Question *question)
{
    g_auto(LendingView) view = {0};
    lending_view(services->lending, &view);
    g_autoptr(GBytes) packed = post_pack(question);
    struct canvass *canvass = g_new(struct canvass, 1);
    *canvass = (struct canvass){
        .post = survey_post(services->survey),
        .question = survey__question__unpack(NULL, g_bytes_get_size(packed),
                                             g_bytes_get_data(packed, NULL)),
        .inbox = g_async_queue_new_full(delivery_free),
        .roster = g_array_ref(view.hosts),
        .roster_is_unsure = view.state == LENDING_CUT_OFF && view.hosts->len <= 1,
        .respondents = g_new0(struct respondent, view.hosts->len),
        .asked = g_ptr_array_new(),
        .departures = g_array_new(false, false, sizeof(struct departure)),
    };
    for (guint at = 0; at < view.hosts->len; at++)
        if (is_in_reach(&view, hosts_at(view.hosts, at), reach))
            canvass->respondents[canvass->count++].host = *hosts_at(view.hosts, at);
    ask_more_hosts(canvass);
    return canvass;
}

void canvass_free(struct canvass *canvass)
{
    while (canvass->asked->len)
        release(canvass, canvass->asked->pdata[0], NULL);
    for (size_t at = 0; at < canvass->count; at++)
        g_free(canvass->respondents[at].failure);
    survey__question__free_unpacked(canvass->question, NULL);
    g_async_queue_unref(canvass->inbox);
    g_array_unref(canvass->roster);
    g_array_unref(canvass->departures);
    g_ptr_array_unref(canvass->asked);
    g_free(canvass->respondents);
    g_free(canvass);
}

/* --- Answers --- */

static void note_departures(struct canvass *canvass, const Survey__Answer *page)
{
    for (size_t at = 0; at < MIN(page->n_departures, DEPARTURES_MAX); at++) {
        const Survey__Departure *told = page->departures[at];
        if (!hosts_find(canvass->roster, told->id))
            departures_note(canvass->departures, told->id, told->name, told->dropped_at);
    }
}

static void take_page(struct canvass *canvass, struct respondent *respondent,
                      const Survey__Answer *page, canvass_taker *take, void *context)
{
    if (page && *page->error) {
        g_autofree char *failure = g_strdup_printf("failed: %.200s", page->error);
        release(canvass, respondent, failure);
    } else if (!page || respondent->pages == PAGES_MAX || !take(&respondent->host, page, context)) {
        release(canvass, respondent, "gave an answer that this release cannot read");
    } else {
        note_departures(canvass, page);
        respondent->pages++;
        if (page->more)
            ask(canvass, respondent, page->cursor);
        else
            release(canvass, respondent, NULL);
    }
}

static bool take_answer(struct canvass *canvass, struct respondent *respondent, GBytes *answer,
                        canvass_taker *take, void *context, GError **error)
{
    Survey__Answer *page =
        survey__answer__unpack(NULL, g_bytes_get_size(answer), g_bytes_get_data(answer, NULL));
    bool fails_here = page && *page->error && respondent->host.is_self;
    if (fails_here)
        g_set_error_literal(error, CALL_ERROR, (int)page->error_code, page->error);
    else
        take_page(canvass, respondent, page, take, context);
    survey__answer__free_unpacked(page, NULL);
    return !fails_here;
}

static void release_overdue(struct canvass *canvass)
{
    int64_t now_ms = monotonic_ms();
    for (guint at = canvass->asked->len; at-- > 0;) {
        struct respondent *respondent = canvass->asked->pdata[at];
        bool is_live = respondent->host.is_live || respondent->host.is_self;
        if (now_ms - respondent->heard_ms > (is_live ? PATIENCE_MS : PATIENCE_WITH_SILENT_MS) ||
            now_ms - respondent->asked_ms > PAGE_MS_MAX)
            release(canvass, respondent, "does not answer");
    }
}

static struct respondent *find_asked(const struct canvass *canvass, uint64_t number)
{
    for (guint at = 0; at < canvass->asked->len; at++)
        if (((struct respondent *)canvass->asked->pdata[at])->number == number)
            return canvass->asked->pdata[at];
    return NULL;
}

bool canvass_step(struct canvass *canvass, canvass_taker *take, void *context, GError **error)
{
    g_autoptr(Delivery) delivery =
        g_async_queue_timeout_pop(canvass->inbox, STEP_MS * G_TIME_SPAN_MILLISECOND);
    struct respondent *respondent = delivery ? find_asked(canvass, delivery->number) : NULL;
    /* Only with the inbox empty, or a host would be blamed for the time between two calls. */
    if (!delivery)
        release_overdue(canvass);
    else if (respondent && delivery->failure)
        release(canvass, respondent, delivery->failure);
    else if (respondent && !delivery->answer)
        respondent->heard_ms = monotonic_ms();
    else if (respondent &&
             !take_answer(canvass, respondent, delivery->answer, take, context, error))
        return false;
    ask_more_hosts(canvass);
    return true;
}

bool canvass_is_done(const struct canvass *canvass)
{
    return canvass->asked->len == 0;
}

void canvass_look_up(const struct services *services, const Survey__Question *question,
                     canvass_taker *take, void *context)
{
    g_autoptr(Canvass) canvass = canvass_begin(services, CANVASS_LIVE_OTHERS, question);
    int64_t until_ms = monotonic_ms() + LOOK_UP_MS;
    while (!canvass_is_done(canvass) && monotonic_ms() < until_ms)
        canvass_step(canvass, take, context, NULL);
}

/* --- What is lacking --- */

static void add_lack(struct call *call, Slotgate__Coverage *coverage, const char *host,
                     const char *why)
{
    Slotgate__MissingHost *lack = REPLY_NEW(call, missing_host);
    lack->host = reply_string(call, host);
    lack->why = reply_string(call, why);
    coverage->missing[coverage->n_missing++] = lack;
}

static void add_departure(struct call *call, Slotgate__Coverage *coverage,
                          const struct departure *departure)
{
    g_autoptr(GDateTime) moment = g_date_time_new_from_unix_utc(departure->dropped_at);
    g_autofree char *why =
        g_date_time_format(moment, "was dropped at %FT%TZ, and its ledger has what it booked");
    add_lack(call, coverage, departure->name, why);
}

void canvass_describe(const struct canvass *canvass, struct call *call, uint32_t from,
                      Slotgate__Coverage *coverage)
{
    coverage->missing = reply_list(call, canvass->count + canvass->departures->len + 1);
    for (size_t at = 0; at < canvass->count; at++)
        if (canvass->respondents[at].failure)
            add_lack(call, coverage, canvass->respondents[at].host.name,
                     canvass->respondents[at].failure);
    for (guint at = 0; at < canvass->departures->len; at++) {
        const struct departure *gone = &g_array_index(canvass->departures, struct departure, at);
        if (from < gone->dropped_at)
            add_departure(call, coverage, gone);
    }
    if (canvass->roster_is_unsure)
        add_lack(call, coverage, "any other host", "is unknown, as this host does not reach Redis");
}
