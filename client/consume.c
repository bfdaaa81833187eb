/* Books usage through the daemon's socket. */
#include "client/consume.h"

#include "client/error.h"
#include "client/exchange.h"
#include "client/gate.h"

enum { CONSUME_TIMEOUT_MS = 10000 };

/* A ConsumeResponse with an empty `consumed`. A worker that has just woken finds the unpacker's
 * code and its own heap out of the cache. */
static const char booked_answer[LINK_ANSWER_SIZE_LEAST] = {
    2 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 0};

static int send_consume(slotgate *gate, Slotgate__Consume *consume)
{
    int *descriptor = gate_connection(gate);
    if (!descriptor)
        return SLOTGATE_ERROR_SYSTEM;
    Slotgate__ConsumeRequest request = SLOTGATE__CONSUME_REQUEST__INIT;
    request.consume = consume;

    struct link link = {
        .open = *descriptor >= 0, .descriptor = *descriptor, .usual_answer = booked_answer};
    ProtobufCMessage *message;
    int result = exchange_call(&link, gate_socket_path(gate), &request.base, CONSUME_TIMEOUT_MS,
                               &slotgate__consume_response__descriptor, &message);
    *descriptor = link.open ? link.descriptor : -1;
    if (result < 0 || !message)
        return result;
    const Slotgate__ConsumeResponse *response = (Slotgate__ConsumeResponse *)message;
    result = exchange_result(response->error, response->consumed);
    protobuf_c_message_free_unpacked(message, NULL);
    return result;
}

static Slotgate__Tokens tokens_of(const slotgate_usage *usage)
{
    Slotgate__Tokens tokens = SLOTGATE__TOKENS__INIT;
    tokens.input_tokens = usage->input_tokens;
    tokens.output_tokens = usage->output_tokens;
    tokens.cache_read_tokens = usage->cache_read_tokens;
    tokens.cache_write_tokens = usage->cache_write_tokens;
    tokens.reasoning_tokens = usage->reasoning_tokens;
    if (usage_has_cost(usage)) {
        tokens.has_cost_case = SLOTGATE__TOKENS__HAS_COST_COST_NANODOLLARS;
        tokens.cost_nanodollars = usage->cost_nanodollars;
    }
    return tokens;
}

/* Each optional text of Consume is a oneof of its own. */
#define COPY_TEXT(field, FIELD)                                                                    \
    consume->field = (ProtobufCBinaryData){request->field.size, (uint8_t *)request->field.data};   \
    consume->has_##field##_case = request->field.data ? SLOTGATE__CONSUME__HAS_##FIELD##_##FIELD : 0

static void copy_keys(Slotgate__Consume *consume, const slotgate_request *request)
{
    COPY_TEXT(ip, IP);
    COPY_TEXT(token, TOKEN);
    COPY_TEXT(user, USER);
    COPY_TEXT(channel, CHANNEL);
    COPY_TEXT(model, MODEL);
    COPY_TEXT(token_plan, TOKEN_PLAN);
    COPY_TEXT(user_plan, USER_PLAN);
    COPY_TEXT(id, ID);
}

static void copy_extras(Slotgate__Consume *consume, const slotgate_request *request)
{
    for (uint32_t i = 0; i < request->extra_count; i++) {
        const slotgate_extra *extra = &request->extras[i];
        if (!extra->key.data)
            continue;
        consume->extra_tiers[consume->n_extra_tiers++] =
            (ProtobufCBinaryData){extra->tier.size, (uint8_t *)extra->tier.data};
        consume->extra_keys[consume->n_extra_keys++] =
            (ProtobufCBinaryData){extra->key.size, (uint8_t *)extra->key.data};
    }
}

int slotgate_consume(slotgate *gate, const slotgate_request *request, const slotgate_usage *usage)
{
    if (!usage)
        return error_set(SLOTGATE_ERROR_INVALID, "consume needs a usage");
    if (request->group.data && !request->channel.data)
        return error_set(SLOTGATE_ERROR_INVALID,
                         "consume needs the channel that the decision chose, not its group");
    if (request->extra_count > SLOTGATE_EXTRAS_MAX)
        return error_set(SLOTGATE_ERROR_INVALID, "give at most %d extra tiers",
                         SLOTGATE_EXTRAS_MAX);
    ProtobufCBinaryData tiers[SLOTGATE_EXTRAS_MAX], keys[SLOTGATE_EXTRAS_MAX];
    Slotgate__Tokens tokens = tokens_of(usage);
    Slotgate__Consume consume = SLOTGATE__CONSUME__INIT;
    consume.usage = &tokens;
    consume.extra_tiers = tiers;
    consume.extra_keys = keys;
    copy_keys(&consume, request);
    copy_extras(&consume, request);
    return send_consume(gate, &consume);
}

int consume_lease(slotgate *gate, uint64_t segment_id, uint64_t serial,
                  const slotgate_usage *late_usage)
{
    Slotgate__Lease lease = SLOTGATE__LEASE__INIT;
    lease.segment_id = segment_id;
    lease.serial = serial;
    Slotgate__Consume consume = SLOTGATE__CONSUME__INIT;
    consume.lease = &lease;
    Slotgate__Tokens tokens;
    if (late_usage) {
        tokens = tokens_of(late_usage);
        consume.usage = &tokens;
    }
    return send_consume(gate, &consume);
}
