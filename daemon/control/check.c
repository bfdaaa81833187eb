/* check: admits or refuses a request whose token may be given by name. */
#include "daemon/segment/check.h"
#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/control/consume.h"
#include "daemon/control/handlers.h"

static bool read_request(const Slotgate__Check *check, slotgate_request *request,
                         slotgate_extra extras[EXTRA_TIERS], GError **error)
{
    bool is_low = g_ascii_strcasecmp(check->priority, "low") == 0;
    if (*check->priority && !is_low && g_ascii_strcasecmp(check->priority, "normal") != 0)
        return CALL_FAIL(error, INVALID, "the priority must be low or normal");
    if (check->keys && !consume_check_extras(check->keys, error))
        return false;
    slotgate_usage estimate = consume_usage_of(check->estimate);
    *request = check->keys ? consume_request_of(check->keys, extras) : (slotgate_request){0};
    if (check->has_group_case)
        request->group = (slotgate_text){text_of(check->group), check->group.len};
    request->requests = check->requests;
    request->input_tokens = estimate.input_tokens;
    request->output_tokens = estimate.output_tokens;
    request->has_cost = estimate.has_cost;
    request->cost_nanodollars = estimate.cost_nanodollars;
    request->priority = is_low ? SLOTGATE_PRIORITY_LOW : SLOTGATE_PRIORITY_NORMAL;
    return true;
}

static void describe_limits(struct call *call, const slotgate_decision *decision,
                            Slotgate__Decision *answer)
{
    if (decision->kind != SLOTGATE_KIND_NONE) {
        answer->kind = reply_string(call, kind_names[decision->kind]);
        answer->unit = reply_string(call, unit_names[decision->unit]);
        answer->limit = reply_amount(call, decision->unit, decision->limit);
        answer->remaining = reply_amount(call, decision->unit, decision->remaining);
    }
    if (decision->quota.present) {
        enum unit unit = decision->quota.unit;
        answer->quota = REPLY_NEW(call, purse);
        answer->quota->unit = reply_string(call, unit_names[unit]);
        answer->quota->limit = reply_amount(call, unit, decision->quota.limit);
        answer->quota->used = reply_amount(call, unit, decision->quota.used);
        answer->quota->remaining = reply_amount(call, unit, decision->quota.remaining);
    }
}

static void describe_response(struct call *call, const slotgate_decision *decision,
                              Slotgate__Decision *answer)
{
    slotgate_headers headers;
    char body[SLOTGATE_BODY_MAX];
    slotgate_http_headers(decision, &headers);
    slotgate_http_body(decision, body);
    answer->status = (uint32_t)slotgate_http_status(decision);
    answer->body = reply_string(call, body);
    answer->n_headers = headers.count;
    answer->headers = reply_list(call, headers.count);
    for (size_t at = 0; at < headers.count; at++) {
        answer->headers[at] = REPLY_NEW(call, setting);
        answer->headers[at]->name = reply_string(call, headers.list[at].name.data);
        answer->headers[at]->value = reply_string(call, headers.list[at].value.data);
    }
}

static void describe(struct call *call, const slotgate_decision *decision)
{
    Slotgate__Decision *answer = REPLY_ANSWER(call, CHECK, check, decision);
    slotgate_text original = decision->downgraded ? decision->original_model : (slotgate_text){0};
    answer->allowed = decision->allowed;
    answer->reason = reply_string(call, slotgate_reason_name(decision->reason));
    answer->tier = reply_string(call, slotgate_decision_tier(decision));
    answer->limit_name = reply_string(call, decision->limit_name);
    answer->reset = decision->reset;
    answer->retry_after = decision->retry_after;
    answer->model = reply_bytes(call, decision->model.data, decision->model.size);
    answer->original_model = reply_bytes(call, original.data, original.size);
    answer->channel = reply_bytes(call, decision->channel.data, decision->channel.size);
    answer->shadowed = reply_string(call, slotgate_reason_name(decision->shadowed));
    describe_limits(call, decision, answer);
    describe_response(call, decision, answer);
}

bool handle_check(struct call *call, GError **error)
{
    const Slotgate__Consume *keys = call->request->check->keys;
    bool by_name = keys && keys->has_token_case == SLOTGATE__CONSUME__HAS_TOKEN_TOKEN_NAME;
    slotgate_request request;
    slotgate_extra extras[EXTRA_TIERS];
    slotgate_decision decision;
    struct subject token;
    if (!read_request(call->request->check, &request, extras, error) ||
        (by_name && !consume_find_token(call, keys->token_name, &token, error)))
        return false;
    int result =
        segment_check(call->services->segment, &request, by_name ? &token.key : NULL, &decision);
    if (result < 0) {
        struct ledger_answer failure = {.result = result, .message = slotgate_last_error()};
        g_propagate_error(error, books_error(&failure));
        return false;
    }
    describe(call, &decision);
    return true;
}
