/* The table of calls, and a call's way from the loop to its handler and back. */
#include "daemon/control/control.h"

#include <stdatomic.h>

#include "daemon/alerts/history.h"
#include "daemon/call/roster.h"
#include "daemon/cluster/sharing/sharing.h"
#include "daemon/control/backup.h"
#include "daemon/control/change.h"
#include "daemon/control/handlers.h"

enum { CALLS_WAITING_MAX = 1024 }; /* for one thread */
#define EXPIRY_INTERVAL_SECONDS 0.25

enum right { MEMBER, ADMIN };
enum place { ON_LOOP, ON_CHANGES, ON_LOOKUPS, ON_REPORTS, ON_BACKUPS, PLACE_COUNT };

struct route {
    enum right right;
    enum place place;
    call_handler *handle;
    void (*begin)(struct call *); /* in place of `handle`, where the answer comes later */
};

static const struct route routes[] = {
    [SLOTGATE__REQUEST__CALL_CONSUME] = {MEMBER, ON_LOOP, NULL, handle_consume},
    [SLOTGATE__REQUEST__CALL_STATUS] = {MEMBER, ON_LOOP, handle_status, NULL},
    [SLOTGATE__REQUEST__CALL_PRICE] = {MEMBER, ON_LOOP, handle_price, NULL},
    [SLOTGATE__REQUEST__CALL_USAGE] = {MEMBER, ON_LOOKUPS, handle_usage, NULL},
    [SLOTGATE__REQUEST__CALL_TRAFFIC] = {ADMIN, ON_LOOP, handle_traffic, NULL},
    [SLOTGATE__REQUEST__CALL_CHECK] = {ADMIN, ON_LOOKUPS, handle_check, NULL},
    [SLOTGATE__REQUEST__CALL_OVERRIDES] = {ADMIN, ON_LOOKUPS, handle_overrides, NULL},
    [SLOTGATE__REQUEST__CALL_ALERTS] = {ADMIN, ON_LOOP, NULL, handle_alerts},
    [SLOTGATE__REQUEST__CALL_TEST_ALERT] = {ADMIN, ON_LOOKUPS, NULL, handle_test_alert},
    [SLOTGATE__REQUEST__CALL_RULES] = {ADMIN, ON_LOOKUPS, handle_rules, NULL},
    [SLOTGATE__REQUEST__CALL_SET] = {ADMIN, ON_CHANGES, handle_set, NULL},
    [SLOTGATE__REQUEST__CALL_UNSET] = {ADMIN, ON_CHANGES, handle_unset, NULL},
    [SLOTGATE__REQUEST__CALL_BLOCK] = {ADMIN, ON_CHANGES, handle_block, NULL},
    [SLOTGATE__REQUEST__CALL_UNBLOCK] = {ADMIN, ON_CHANGES, handle_unblock, NULL},
    [SLOTGATE__REQUEST__CALL_ALLOW] = {ADMIN, ON_CHANGES, handle_allow, NULL},
    [SLOTGATE__REQUEST__CALL_DISALLOW] = {ADMIN, ON_CHANGES, handle_allow, NULL},
    [SLOTGATE__REQUEST__CALL_COOLDOWN] = {ADMIN, ON_CHANGES, handle_cooldown, NULL},
    [SLOTGATE__REQUEST__CALL_FORGET] = {ADMIN, ON_CHANGES, handle_forget, NULL},
    [SLOTGATE__REQUEST__CALL_MODE] = {ADMIN, ON_CHANGES, handle_mode, NULL},
    [SLOTGATE__REQUEST__CALL_RELOAD] = {ADMIN, ON_CHANGES, handle_reload, NULL},
    [SLOTGATE__REQUEST__CALL_RESET] = {ADMIN, ON_CHANGES, handle_reset, NULL},
    [SLOTGATE__REQUEST__CALL_TOPUP] = {ADMIN, ON_CHANGES, handle_topup, NULL},
    [SLOTGATE__REQUEST__CALL_CREDIT] = {ADMIN, ON_CHANGES, handle_credit, NULL},
    [SLOTGATE__REQUEST__CALL_REPORT] = {ADMIN, ON_REPORTS, handle_report, NULL},
    [SLOTGATE__REQUEST__CALL_EXPORT] = {ADMIN, ON_REPORTS, handle_export, NULL},
    [SLOTGATE__REQUEST__CALL_AUDIT] = {ADMIN, ON_REPORTS, handle_audit, NULL},
    [SLOTGATE__REQUEST__CALL_EVENTS] = {ADMIN, ON_REPORTS, handle_events, NULL},
    [SLOTGATE__REQUEST__CALL_BACKUP] = {ADMIN, ON_BACKUPS, handle_backup, NULL},
    [SLOTGATE__REQUEST__CALL_HOSTS] = {ADMIN, ON_LOOKUPS, handle_hosts, NULL},
    [SLOTGATE__REQUEST__CALL_DROP_HOST] = {ADMIN, ON_CHANGES, handle_drop_host, NULL},
};

struct control {
    struct services services;
    struct ev_loop *loop;
    struct lane *lanes[PLACE_COUNT];
    size_t unanswered; /* calls, and the daemon's own changes */
    atomic_bool stopping;
    bool expiring;
    ev_timer expiry;
    void (*reloaded)(bool applied, void *context);
    void *context;
};

/* A call, and what its handler has no need to see. */
struct ticket {
    struct call call; /* first, so that one is the other */
    struct control *control;
    const struct route *route;
    GError *error;
    control_answered *answered;
    void *context;
};

const char *call_name(const struct call *call)
{
    const ProtobufCMessageDescriptor *calls = &slotgate__request__descriptor;
    return protobuf_c_message_descriptor_get_field(calls, call->request->call_case)->name;
}

bool control_is_change(const Slotgate__Request *request)
{
    size_t number = request->call_case;
    return number == SLOTGATE__REQUEST__CALL_CONSUME || number == SLOTGATE__REQUEST__CALL_CHECK ||
           number == SLOTGATE__REQUEST__CALL_TEST_ALERT ||
           (number < G_N_ELEMENTS(routes) && routes[number].place == ON_CHANGES);
}

static void answer_with_error(const struct ticket *ticket)
{
    Slotgate__Error error = SLOTGATE__ERROR__INIT;
    Slotgate__Response response = SLOTGATE__RESPONSE__INIT;
    g_autofree char *message = g_utf8_make_valid(ticket->error->message, -1);
    if (ticket->error->domain == CALL_ERROR)
        error.code = ticket->error->code;
    error.message = message;
    response.answer_case = SLOTGATE__RESPONSE__ANSWER_ERROR;
    response.error = &error;
    ticket->answered(&response, ticket->context);
}

static void answer(void *context)
{
    struct ticket *ticket = context;
    struct control *control = ticket->control;
    if (ticket->route && ticket->route->handle == handle_reload) {
        struct ledger_settings settings = rules_ledger_settings(control->services.rules);
        ledger_configure(control->services.ledger, &settings);
        control->reloaded(!ticket->error, control->context);
    }
    if (ticket->error)
        answer_with_error(ticket);
    else
        ticket->answered(&ticket->call.response, ticket->context);
    control->unanswered--;
    g_clear_error(&ticket->error);
    g_clear_pointer(&ticket->call.pieces, g_ptr_array_unref);
    g_free(ticket);
}

void call_finish(struct call *call, GError *error)
{
    ((struct ticket *)call)->error = error;
    lane_post(call->services->loop, answer, call);
}

void call_finish_on_loop(struct call *call, GError *error)
{
    ((struct ticket *)call)->error = error;
    answer(call);
}

static bool check_running(const struct control *control, GError **error)
{
    return !control->stopping ||
           CALL_FAIL(error, FAILED, "the daemon is stopping, so nothing was done");
}

static void run_on_thread(void *context)
{
    struct ticket *ticket = context;
    GError *error = NULL;
    struct sharing *sharing = ticket->control->services.sharing;
    bool is_running = check_running(ticket->control, &error);
    if (is_running && sharing && ticket->route->place == ON_CHANGES)
        sharing_handle(sharing, &ticket->call, ticket->route->handle, &error);
    else if (is_running)
        ticket->route->handle(&ticket->call, &error);
    call_finish(&ticket->call, error);
}

static bool find_route(struct ticket *ticket, GError **error)
{
    size_t number = ticket->call.request->call_case;
    if (number >= G_N_ELEMENTS(routes) || !(routes[number].handle || routes[number].begin))
        return CALL_FAIL(error, INVALID, "the request holds no call that slotgated %s knows",
                         PACKAGE_VERSION);
    const struct route *route = &routes[number];
    if (route->right == ADMIN && !ticket->call.caller.admin)
        return CALL_FAIL(error, DENIED,
                         "%s is for root, the daemon's user and members of admin_group",
                         call_name(&ticket->call));
    if (route->place != ON_LOOP &&
        lane_length(ticket->control->lanes[route->place]) >= CALLS_WAITING_MAX)
        return CALL_FAIL(error, FULL, "%d calls are waiting already; try again shortly",
                         CALLS_WAITING_MAX);
    ticket->route = route;
    return true;
}

void control_call(struct control *control, const Slotgate__Request *request,
                  const struct caller *caller, control_answered *answered, void *context)
{
    struct ticket *ticket = g_new(struct ticket, 1);
    *ticket = (struct ticket){
        .call = {&control->services, request, *caller, SLOTGATE__RESPONSE__INIT, NULL},
        .control = control,
        .answered = answered,
        .context = context,
    };
    control->unanswered++;
    if (!check_running(control, &ticket->error) || !find_route(ticket, &ticket->error)) {
        answer(ticket);
    } else if (ticket->route->begin) {
        ticket->route->begin(&ticket->call);
    } else if (ticket->route->place == ON_LOOP) {
        ticket->route->handle(&ticket->call, &ticket->error);
        answer(ticket);
    } else {
        lane_post(control->lanes[ticket->route->place], run_on_thread, ticket);
    }
}

/* A change that the daemon makes of its own accord. */
struct own_change {
    struct control *control;
    void (*run)(const struct services *, void *);
    void (*done)(void *);
    void *context;
};

static void end_own_change(void *context)
{
    g_autofree struct own_change *change = context;
    change->done(change->context);
    change->control->unanswered--;
}

static void run_own_change(void *context)
{
    struct own_change *change = context;
    change->run(&change->control->services, change->context);
    lane_post(change->control->services.loop, end_own_change, change);
}

bool control_run_change(struct control *control, void (*run)(const struct services *, void *),
                        void (*done)(void *), void *context)
{
    struct own_change change = {control, run, done, context};
    if (control->stopping)
        return false;
    control->unanswered++;
    lane_post(control->lanes[ON_CHANGES], run_own_change, g_memdup2(&change, sizeof change));
    return true;
}

static void end_expiry(void *control)
{
    ((struct control *)control)->expiring = false;
}

static void run_expiry(const struct services *services, void *context G_GNUC_UNUSED)
{
    change_expire(services);
}

/* Polled, because the ends are on the wall clock, which may step. */
static void on_expiry_timer(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                            int events G_GNUC_UNUSED)
{
    struct control *control = timer->data;
    backup_expire(control->services.backup, control->lanes[ON_BACKUPS]);
    if (control->expiring || !rules_expiry_is_due(control->services.rules))
        return;
    control->expiring = control_run_change(control, run_expiry, end_expiry, control);
}

struct control *control_open(struct ev_loop *loop, const struct services *services,
                             void (*reloaded)(bool applied, void *context), void *context)
{
    struct control *control = g_new0(struct control, 1);
    control->loop = loop;
    control->reloaded = reloaded;
    control->context = context;
    control->lanes[ON_LOOP] = lane_open_loop(loop);
    control->lanes[ON_CHANGES] = lane_open_thread("changes");
    control->lanes[ON_LOOKUPS] = lane_open_thread("lookups");
    control->lanes[ON_REPORTS] = lane_open_thread("reports");
    control->lanes[ON_BACKUPS] = lane_open_thread("backups");
    control->services = *services;
    control->services.loop = control->lanes[ON_LOOP];
    control->services.lookups = control->lanes[ON_LOOKUPS];
    control->services.started_at = ev_time();
    control->services.roster = roster_new(control->services.segment);
    control->services.backup = backup_new(&control->stopping);
    ev_timer_init(&control->expiry, on_expiry_timer, 0, EXPIRY_INTERVAL_SECONDS);
    control->expiry.data = control;
    ev_timer_start(loop, &control->expiry);
    return control;
}

void control_drain(struct control *control)
{
    control->stopping = true;
    ev_timer_stop(control->loop, &control->expiry);
    history_end_waits(alerts_history(control->services.alerts));
    while (control->unanswered)
        ev_run(control->loop, EVRUN_ONCE);
}

void control_close(struct control *control)
{
    if (!control)
        return;
    /* The loop's lane goes last: the threads post to it. */
    for (int place = PLACE_COUNT - 1; place >= 0; place--)
        lane_close(control->lanes[place]);
    backup_free(control->services.backup);
    roster_free(control->services.roster);
    g_free(control);
}
