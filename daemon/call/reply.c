/* Builds the parts of a response. */
#include "daemon/call/reply.h"

#include <inttypes.h>

static void *keep(struct call *call, void *piece)
{
    if (!call->pieces)
        call->pieces = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(call->pieces, piece);
    return piece;
}

void *reply_new(struct call *call, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = keep(call, g_malloc(descriptor->sizeof_message));
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void *allocate(void *call, size_t size)
{
    return keep(call, g_malloc(size + 1));
}

static void leave(void *call G_GNUC_UNUSED, void *piece G_GNUC_UNUSED)
{
}

void *reply_unpack(struct call *call, const ProtobufCMessageDescriptor *descriptor,
                   ProtobufCBinaryData bytes)
{
    return protobuf_c_message_unpack(descriptor, &(ProtobufCAllocator){allocate, leave, call},
                                     bytes.len, bytes.data);
}

void *reply_list(struct call *call, size_t count)
{
    return keep(call, g_new(void *, count));
}

double *reply_numbers(struct call *call, size_t count)
{
    return keep(call, g_new(double, count));
}

char *reply_string(struct call *call, const char *text)
{
    return keep(call, g_utf8_make_valid(text ? text : "", -1));
}

ProtobufCBinaryData reply_bytes(struct call *call, const void *bytes, size_t size)
{
    /* Never NULL, even when empty: protobuf-c passes it to memcpy. */
    uint8_t *copy = keep(call, g_malloc(size + 1));
    if (size)
        memcpy(copy, bytes, size);
    return (ProtobufCBinaryData){size, copy};
}

ProtobufCBinaryData reply_policy_text(struct call *call, const struct policy *policy,
                                      struct policy_text text)
{
    return reply_bytes(call, policy_at(policy, text.bytes), text.size);
}

Slotgate__Amount *reply_money(struct call *call, int64_t nanodollars)
{
    Slotgate__Amount *amount = REPLY_NEW(call, amount);
    amount->value_case = SLOTGATE__AMOUNT__VALUE_NANODOLLARS;
    amount->nanodollars = nanodollars;
    return amount;
}

Slotgate__Amount *reply_amount(struct call *call, enum unit unit, uint64_t value)
{
    if (unit == UNIT_MONEY)
        return reply_money(call, (int64_t)MIN(value, INT64_MAX));
    Slotgate__Amount *amount = REPLY_NEW(call, amount);
    amount->value_case = SLOTGATE__AMOUNT__VALUE_COUNT;
    amount->count = value;
    return amount;
}

ProtobufCBinaryData reply_key(struct call *call, enum tier tier, const struct key_name *name)
{
    char shown[KEY_SHOWN_MAX];
    return reply_bytes(call, shown, key_show(tier, name, shown));
}

ProtobufCBinaryData reply_label(struct call *call, const struct policy *policy, enum tier tier,
                                const struct key_name *name)
{
    policy_ref found = tier == TIER_TOKEN ? policy_find(policy, &policy->tiers[tier].entries,
                                                        name->bytes, name->size)
                                          : 0;
    if (!found)
        return (ProtobufCBinaryData){0};
    const struct policy_entry *entry = policy_at(policy, found);
    return reply_policy_text(call, policy, entry->label);
}

double reply_time(uint32_t unix_time)
{
    return unix_time == FOREVER ? 0 : unix_time;
}

ProtobufCBinaryData reply_cursor(struct call *call, uint64_t position)
{
    char *text = keep(call, g_strdup_printf("%" PRIu64, position));
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

bool reply_read_cursor(ProtobufCBinaryData cursor, uint64_t *position, GError **error)
{
    g_autofree char *text = g_strndup((const char *)cursor.data, cursor.len);
    *position = 0;
    return cursor.len == 0 || g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, position, NULL) ||
           CALL_FAIL(error, INVALID, "the cursor is not one that an answer gave");
}
