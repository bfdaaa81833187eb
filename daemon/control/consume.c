/* consume and price: the calls that carry a model's usage. */
#include "daemon/control/consume.h"

#include "daemon/call/books.h"
#include "daemon/call/reply.h"
#include "daemon/control/handlers.h"

slotgate_usage consume_usage_of(const Slotgate__Tokens *tokens)
{
    if (!tokens)
        return (slotgate_usage){0};
    return (slotgate_usage){
        .input_tokens = tokens->input_tokens,
        .output_tokens = tokens->output_tokens,
        .cache_read_tokens = tokens->cache_read_tokens,
        .cache_write_tokens = tokens->cache_write_tokens,
        .reasoning_tokens = tokens->reasoning_tokens,
        .has_cost = tokens->has_cost_case,
        .cost_nanodollars = tokens->has_cost_case ? tokens->cost_nanodollars : 0,
    };
}

static slotgate_text text_if(bool given, ProtobufCBinaryData bytes)
{
    return given ? (slotgate_text){text_of(bytes), bytes.len} : (slotgate_text){0};
}

bool consume_check_extras(const Slotgate__Consume *consume, GError **error)
{
    return (consume->n_extra_tiers <= EXTRA_TIERS &&
            consume->n_extra_keys == consume->n_extra_tiers) ||
           CALL_FAIL(error, INVALID, "give at most %d extra tiers, and a key for each",
                     EXTRA_TIERS);
}

slotgate_request consume_request_of(const Slotgate__Consume *consume,
                                    slotgate_extra extras[EXTRA_TIERS])
{
    for (size_t i = 0; i < consume->n_extra_tiers; i++)
        extras[i] = (slotgate_extra){text_if(true, consume->extra_tiers[i]),
                                     text_if(true, consume->extra_keys[i])};
    return (slotgate_request){
        .extras = extras,
        .extra_count = (uint32_t)consume->n_extra_tiers,
        .ip = text_if(consume->has_ip_case, consume->ip),
        .token =
            text_if(consume->has_token_case == SLOTGATE__CONSUME__HAS_TOKEN_TOKEN, consume->token),
        .user = text_if(consume->has_user_case, consume->user),
        .channel = text_if(consume->has_channel_case, consume->channel),
        .model = text_if(consume->has_model_case, consume->model),
        .token_plan = text_if(consume->has_token_plan_case, consume->token_plan),
        .user_plan = text_if(consume->has_user_plan_case, consume->user_plan),
        .id = text_if(consume->has_id_case, consume->id),
    };
}

static void on_booked(const struct ledger_answer *answer, void *context)
{
    struct call *call = context;
    REPLY_ANSWER(call, CONSUMED, consumed, consumed);
    call->response.consumed->repeated = answer->repeated;
    call_finish_on_loop(call, books_error(answer));
}

static void book(struct call *call, const struct key *token)
{
    const Slotgate__Consume *consume = call->request->consume;
    slotgate_usage usage = consume_usage_of(consume->usage);
    slotgate_extra extras[EXTRA_TIERS];
    slotgate_request request = consume_request_of(consume, extras);
    ledger_consume(call->services->ledger, &request, token, &usage, on_booked, call);
}

static void book_lease(struct call *call)
{
    const Slotgate__Consume *consume = call->request->consume;
    const Slotgate__Lease *lease = consume->lease;
    struct ledger *ledger = call->services->ledger;
    slotgate_usage usage = consume_usage_of(consume->usage);
    if (consume->usage)
        ledger_settle_late(ledger, lease->segment_id, lease->serial, &usage, on_booked, call);
    else
        ledger_await_lease(ledger, lease->segment_id, lease->serial, on_booked, call);
}

struct named_consume {
    struct call *call;
    struct subject subject;
};

static void book_named(void *context)
{
    g_autofree struct named_consume *named = context;
    book(named->call, &named->subject.key);
}

bool consume_find_token(struct call *call, ProtobufCBinaryData name, struct subject *subject,
                        GError **error)
{
    if (!call->caller.admin)
        return CALL_FAIL(error, DENIED, "only an admin may give a token by name; give its text");
    return subject_check_size("token", name, error) &&
           subject_find_token(call, name, subject, error) &&
           (subject->key.tag ||
            CALL_FAIL(error, INVALID, "the token has not been used yet; give its text"));
}

static void look_up_token(void *context)
{
    struct named_consume *named = g_new(struct named_consume, 1);
    GError *error = NULL;
    named->call = context;
    if (consume_find_token(named->call, named->call->request->consume->token_name, &named->subject,
                           &error)) {
        lane_post(named->call->services->loop, book_named, named);
    } else {
        call_finish(named->call, error);
        g_free(named);
    }
}

void handle_consume(struct call *call)
{
    const Slotgate__Consume *consume = call->request->consume;
    GError *error = NULL;
    if (!consume_check_extras(consume, &error))
        call_finish_on_loop(call, error);
    else if (consume->lease)
        book_lease(call);
    else if (consume->has_token_case == SLOTGATE__CONSUME__HAS_TOKEN_TOKEN_NAME)
        lane_post(call->services->lookups, look_up_token, call);
    else
        book(call, NULL);
}

static bool check_counts(const struct token_counts *counts, GError **error)
{
    if (counts->input > CALL_AMOUNT_MAX || counts->output > CALL_AMOUNT_MAX)
        return CALL_FAIL(error, INVALID, "that is more tokens than one call can count");
    if ((uint128)counts->cache_read + counts->cache_write > counts->input ||
        counts->reasoning > counts->output)
        return CALL_FAIL(error, INVALID,
                         "cached tokens are part of the input, and reasoning tokens part of the "
                         "output, so they cannot exceed them");
    return true;
}

bool handle_price(struct call *call, GError **error)
{
    ProtobufCBinaryData model = call->request->price->model;
    slotgate_usage usage = consume_usage_of(call->request->price->usage);
    struct token_counts counts = {usage.input_tokens, usage.output_tokens, usage.cache_read_tokens,
                                  usage.cache_write_tokens, usage.reasoning_tokens};
    if (!subject_check_size("model", model, error) || !check_counts(&counts, error))
        return false;
    const struct price *price =
        policy_price(rules_policy(call->services->rules), text_of(model), model.len);
    if (!price || price->step_count == 0)
        return CALL_FAIL(error, NO_PRICE,
                         "the model \"%.*s\" has no price by the token; add one under prices",
                         (int)model.len, text_of(model));
    uint64_t cost = price_cost(price, &counts);
    if (cost > CALL_AMOUNT_MAX)
        return CALL_FAIL(error, INVALID, "that is more money than one call can count");
    Slotgate__Quote *quote = REPLY_ANSWER(call, PRICE, price, quote);
    quote->model = model;
    quote->cost = reply_amount(call, UNIT_MONEY, cost);
    return true;
}
