/* `slotgate check`: decides in the segment as any worker does, so the daemon may be down. Only a
 * token that is given by name needs the daemon. */
#include "client/cli/check.h"

#include "client/cli/answer.h"
#include "client/cli/cell.h"
#include "client/cli/text.h"
#include "client/cli/token.h"
#include "proto/amount.h"

enum { TOKEN_LOOKUP_TIMEOUT_MS = 500 };

/* --- The request --- */

static slotgate_text text_given(struct invocation *invocation, const char *name)
{
    const slotgate_argument *argument = invocation_find(invocation, name);
    return argument ? argument->value : (slotgate_text){0};
}

static slotgate_request request_of(struct invocation *invocation)
{
    const char *priority = text_given(invocation, "priority").data;
    return (slotgate_request){
        .ip = text_given(invocation, "ip"),
        .token = text_given(invocation, "token"),
        .user = text_given(invocation, "user"),
        .channel = text_given(invocation, "channel"),
        .model = text_given(invocation, "model"),
        .token_plan = text_given(invocation, "token_plan"),
        .user_plan = text_given(invocation, "user_plan"),
        .group = text_given(invocation, "group"),
        .requests = invocation_number(invocation, "requests", 0),
        .input_tokens = invocation_number(invocation, "input_tokens", 0),
        .output_tokens = invocation_number(invocation, "output_tokens", 0),
        .cost_nanodollars = invocation_number(invocation, "cost_nanodollars", 0),
        .has_cost = invocation_find(invocation, "cost_nanodollars"),
        .priority =
            priority && !strcmp(priority, "low") ? SLOTGATE_PRIORITY_LOW : SLOTGATE_PRIORITY_NORMAL,
    };
}

/* Each tier's argument is followed by its key's. */
static uint32_t find_extras(const struct invocation *invocation,
                            slotgate_extra extras[ARGUMENTS_MAX])
{
    uint32_t count = 0;
    for (const slotgate_argument *given = invocation->arguments;
         given < invocation->arguments + invocation->count; given++)
        if (!strcmp(given->name, "extra_tiers"))
            extras[count++] = (slotgate_extra){given[0].value, given[1].value};
    return count;
}

static const char *fault_in(struct invocation *invocation)
{
    const char *priority = text_given(invocation, "priority").data;
    if (priority && strcmp(priority, "low") != 0 && strcmp(priority, "normal") != 0)
        return "--priority must be low or normal";
    if (invocation_number(invocation, "requests", 1) == 0)
        return "--requests must be above zero; `slotgate usage` looks without counting";
    return NULL;
}

/* --- The decision --- */

static json_t *word_or_null(const char *word)
{
    return *word ? admin_json_text(slotgate_string(word)) : json_null();
}

static json_t *number_or_null(double number)
{
    return number > 0 ? admin_json_number(number) : json_null();
}

static json_t *amount_to_json(uint64_t amount, unsigned unit)
{
    char dollars[AMOUNT_TEXT_MAX];
    return unit == UNIT_MONEY ? json_string(amount_format_dollars(amount, dollars))
                              : json_integer((json_int_t)amount);
}

static json_t *quota_to_json(const slotgate_decision *decision)
{
    unsigned unit = decision->quota.unit;
    if (!decision->quota.present)
        return json_null();
    return json_pack("{sssososo}", "unit", unit_names[unit], "limit",
                     amount_to_json(decision->quota.limit, unit), "used",
                     amount_to_json(decision->quota.used, unit), "remaining",
                     amount_to_json(decision->quota.remaining, unit));
}

static json_t *decision_to_json(const slotgate_decision *decision)
{
    bool limited = decision->kind != SLOTGATE_KIND_NONE;
    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        {"allowed", json_boolean(decision->allowed)},
        {"reason", word_or_null(slotgate_reason_name(decision->reason))},
        {"tier", word_or_null(slotgate_decision_tier(decision))},
        {"kind", word_or_null(kind_names[decision->kind])},
        {"unit", word_or_null(limited ? unit_names[decision->unit] : "")},
        {"limit", limited ? amount_to_json(decision->limit, decision->unit) : json_null()},
        {"limit_name", word_or_null(decision->limit_name)},
        {"remaining", limited ? amount_to_json(decision->remaining, decision->unit) : json_null()},
        {"reset", number_or_null(decision->reset)},
        {"retry_after", number_or_null(decision->retry_after)},
        {"model", admin_json_text(decision->model)},
        {"original_model",
         decision->downgraded ? admin_json_text(decision->original_model) : json_null()},
        {"channel", admin_json_text(decision->channel)},
        {"shadowed", word_or_null(slotgate_reason_name(decision->shadowed))},
        {"quota", quota_to_json(decision)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        json_object_set_new(object, fields[i].name, fields[i].value);
    return object;
}

static json_t *cell_verdict(const json_t *row, const char *field)
{
    if (json_is_true(json_object_get(row, "allowed")))
        return cell_join(json_string("admitted"), " ",
                         cell_wrap("(in shadow, refused: ", cell_text(row, "shadowed"), ")"));
    return cell_wrap("refused: ", cell_text(row, field), "");
}

static json_t *cell_left(const json_t *row, const char *field)
{
    json_t *left = cell_join(cell_amount(row, field), " of ", cell_amount(row, "limit"));
    bool is_money = json_is_string(json_object_get(row, "limit"));
    return cell_join(left, " ", is_money ? NULL : cell_text(row, "unit"));
}

static json_t *cell_quota(const json_t *row, const char *field)
{
    return cell_left(json_object_get(row, field), "remaining");
}

static json_t *cell_kind(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, field), " ", cell_wrap("(", cell_text(row, "limit_name"), ")"));
}

static json_t *cell_model(const json_t *row, const char *field)
{
    return cell_join(cell_text(row, field), ", in place of ", cell_text(row, "original_model"));
}

static const struct column decision_columns[] = {
    {"Decision", "reason", cell_verdict, 0}, {"Tier", "tier", cell_text, 0},
    {"Limit", "kind", cell_kind, 0},         {"Left", "remaining", cell_left, 0},
    {"Resets", "reset", cell_moment, 0},     {"Retry in", "retry_after", cell_seconds, 0},
    {"Quota left", "quota", cell_quota, 0},  {"Model", "model", cell_model, 0},
    {"Channel", "channel", cell_text, 0},    {0},
};

/* --- As HTTP --- */

static json_t *response_to_json(const slotgate_decision *decision)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    json_t *pairs = json_object();
    slotgate_http_headers(decision, &headers);
    slotgate_http_body(decision, body);
    for (size_t i = 0; i < headers.count; i++)
        json_object_set_new(pairs, headers.list[i].name.data,
                            admin_json_text(headers.list[i].value));
    return json_pack("{sisoss}", "status", slotgate_http_status(decision), "headers", pairs, "body",
                     body);
}

static void show_response(const json_t *response)
{
    const char *name;
    json_t *value;
    printf("HTTP/1.1 %d\n", (int)json_integer_value(json_object_get(response, "status")));
    json_object_foreach(json_object_get(response, "headers"), name, value)
    {
        printf("%s: %s\n", name, json_string_value(value));
    }
    if (*cell_string(response, "body"))
        printf("\n%s\n", cell_string(response, "body"));
}

static void print_answer(const struct invocation *invocation, const json_t *answer)
{
    if (invocation->json) {
        answer_print(answer, false);
        putchar('\n');
    } else if (invocation->http) {
        show_response(answer);
    } else {
        table_print_record(decision_columns, answer);
    }
}

static void print_decision(const struct invocation *invocation, const slotgate_decision *decision)
{
    json_auto_t *answer = decision_to_json(decision);
    if (invocation->http)
        json_object_update_new(answer, response_to_json(decision));
    print_answer(invocation, answer);
}

/* --- Through the daemon --- */

/* Gives the daemon's Decision the form of decision_to_json and response_to_json. */
static void reshape(json_t *answer, bool as_http)
{
    const char *name;
    json_t *value, *list = json_object_get(answer, "headers"), *pairs = json_object();
    json_object_foreach(answer, name, value)
    {
        bool is_time = !strcmp(name, "reset") || !strcmp(name, "retry_after");
        bool is_empty = json_is_string(value) && !json_string_length(value);
        if (is_time ? json_number_value(value) == 0 : is_empty && strcmp(name, "body") != 0)
            json_object_set_new(answer, name, json_null());
    }
    json_object_del(json_object_get(answer, "quota"), "held");
    for (size_t i = 0; (value = json_array_get(list, i)); i++)
        json_object_set(pairs, cell_string(value, "name"), json_object_get(value, "value"));
    json_object_set_new(answer, "headers", pairs);
    if (!as_http) {
        json_object_del(answer, "status");
        json_object_del(answer, "headers");
        json_object_del(answer, "body");
    }
}

static enum exit_status check_by_name(struct invocation *invocation)
{
    json_auto_t *answer = NULL;
    invocation_find(invocation, "token")->name = "token_name";
    if (answer_fetch(invocation->socket_path, 0, "check", invocation->arguments, invocation->count,
                     &answer))
        return text_complain("%s", slotgate_last_error());
    reshape(answer, invocation->http);
    print_answer(invocation, answer);
    return json_is_true(json_object_get(answer, "allowed")) ? EXIT_DONE : EXIT_REFUSED;
}

enum exit_status check_run(struct invocation *invocation)
{
    const char *fault = fault_in(invocation);
    if (fault)
        return text_complain("%s", fault);
    if (token_is_named(invocation, TOKEN_LOOKUP_TIMEOUT_MS) > 0)
        return check_by_name(invocation);
    slotgate *gate;
    if (slotgate_open(invocation->socket_path, &gate) < 0)
        return text_complain("%s", slotgate_last_error());
    slotgate_request request = request_of(invocation);
    slotgate_extra extras[ARGUMENTS_MAX];
    request.extras = extras;
    request.extra_count = find_extras(invocation, extras);
    slotgate_decision decision;
    int result = slotgate_check(gate, &request, &decision);
    if (result < 0)
        text_complain("%s", slotgate_last_error());
    else
        print_decision(invocation, &decision);
    slotgate_close(gate);
    return result < 0 ? EXIT_ERROR : result > 0 ? EXIT_REFUSED : EXIT_DONE;
}
