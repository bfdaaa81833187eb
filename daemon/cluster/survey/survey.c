/* Holds the parts that asking and answering share, and hands each question to its answerer. */
#include "daemon/cluster/survey/survey.h"

#include "daemon/call/reply.h"
#include "daemon/cluster/lending/hosts.h"
#include "daemon/cluster/survey/departures.h"
#include "daemon/cluster/survey/post.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/cluster/survey/shelf.h"

#define UPKEEP_SECONDS 0.5

static question_answerer *const answerers[] = {
    [SURVEY__QUESTION__ABOUT_REPORT] = answer_report,
    [SURVEY__QUESTION__ABOUT_KEY] = answer_key,
    [SURVEY__QUESTION__ABOUT_TIER] = answer_tier,
    [SURVEY__QUESTION__ABOUT_TOKEN_DIGITS] = answer_token_digits,
};

struct survey {
    struct ev_loop *loop;
    struct services services; /* for answering: they have no `survey`, so no answer asks in turn */
    char *cluster_name, *host_name;
    struct post *post;
    struct shelf *shelf;
    struct departures *departures;
    struct lane *keeper;
    ev_timer upkeep;
};

static void add_departures(struct call *call, struct departures *departures, Survey__Answer *answer)
{
    g_autoptr(GArray) list = departures_list(departures);
    answer->departures = reply_list(call, list->len);
    for (guint at = 0; at < list->len; at++) {
        const struct departure *gone = &g_array_index(list, struct departure, at);
        Survey__Departure *told = reply_new(call, &survey__departure__descriptor);
        told->id = reply_string(call, gone->id);
        told->name = reply_string(call, gone->name);
        told->dropped_at = gone->dropped_at;
        answer->departures[answer->n_departures++] = told;
    }
}

static bool dispatch(struct survey *survey, struct call *call, GBytes *packed,
                     Survey__Answer *answer, GError **error)
{
    const Survey__Question *question = reply_unpack(
        call, &survey__question__descriptor,
        (ProtobufCBinaryData){g_bytes_get_size(packed), (void *)g_bytes_get_data(packed, NULL)});
    size_t about = question ? question->about_case : 0;
    if (about >= G_N_ELEMENTS(answerers) || !answerers[about])
        return CALL_FAIL(error, INVALID, "slotgated %s knows no such question", PACKAGE_VERSION);
    if (!answerers[about](call, question, answer, error))
        return false;
    if (about == SURVEY__QUESTION__ABOUT_REPORT && !answer->more)
        add_departures(call, survey->departures, answer);
    return true;
}

static GBytes *answer_question(GBytes *question, void *context)
{
    struct survey *survey = context;
    struct call call = {&survey->services, .caller = {.admin = true, .no_token_text = true}};
    Survey__Answer answer = SURVEY__ANSWER__INIT;
    g_autoptr(GError) error = NULL;
    if (!dispatch(survey, &call, question, &answer, &error)) {
        survey__answer__init(&answer);
        answer.error = error->message;
        answer.error_code = error->domain == CALL_ERROR ? (uint32_t)error->code : 0;
    }
    GBytes *packed = post_pack(&answer);
    g_clear_pointer(&call.pieces, g_ptr_array_unref);
    return packed;
}

static void keep_up(void *context)
{
    struct survey *survey = context;
    departures_follow(survey->departures);
    shelf_clear_old(survey->shelf);
}

static void on_upkeep(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer, int events G_GNUC_UNUSED)
{
    struct survey *survey = timer->data;
    if (lane_length(survey->keeper) == 0)
        lane_post(survey->keeper, keep_up, survey);
}

struct survey *survey_open(struct ev_loop *loop, const struct services *services)
{
    const struct config *config = rules_config(services->rules);
    g_auto(LendingView) view = {0};
    lending_view(services->lending, &view);
    struct survey *survey = g_new(struct survey, 1);
    *survey = (struct survey){
        .loop = loop,
        .services = *services,
        .cluster_name = g_strdup(config->cluster.name),
        .host_name = g_strdup(config->cluster.host),
        .shelf = shelf_new(),
        .departures = departures_open(services->lending, config->state_dir),
        .keeper = lane_open_thread("survey"),
    };
    survey->services.loop = lane_open_loop(loop);
    survey->post =
        post_open(loop, &config->cluster, hosts_self(&view)->id, answer_question, survey);
    ev_timer_init(&survey->upkeep, on_upkeep, 0, UPKEEP_SECONDS);
    survey->upkeep.data = survey;
    ev_timer_start(loop, &survey->upkeep);
    return survey;
}

void survey_close(struct survey *survey)
{
    if (!survey)
        return;
    ev_timer_stop(survey->loop, &survey->upkeep);
    lane_close(survey->keeper);
    shelf_free(survey->shelf);
    post_close(survey->post);
    lane_close(survey->services.loop);
    departures_close(survey->departures);
    g_free(survey->cluster_name);
    g_free(survey->host_name);
    g_free(survey);
}

struct post *survey_post(const struct survey *survey)
{
    return survey->post;
}

struct shelf *survey_shelf(const struct survey *survey)
{
    return survey->shelf;
}

struct departures *survey_departures(const struct survey *survey)
{
    return survey->departures;
}

const char *survey_cluster_name(const struct survey *survey)
{
    return survey->cluster_name;
}

const char *survey_host_name(const struct survey *survey)
{
    return survey->host_name;
}

Slotgate__Coverage *survey_coverage(struct call *call, bool local)
{
    if (!call->services->survey)
        return NULL;
    Slotgate__Coverage *coverage = REPLY_NEW(call, coverage);
    coverage->host = call->services->survey->host_name;
    coverage->local = local;
    return coverage;
}
