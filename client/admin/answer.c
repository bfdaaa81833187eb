/* Shows an answer of the protocol to a visitor, by the conventions at the top of slotgate.proto. */
#include "client/admin/answer.h"

#include "client/admin/field.h"
#include "proto/amount.h"

/* Once the visitor has refused a value, it sees no more. */
struct walk {
    slotgate_visitor *visit;
    void *context;
    int result;
};

static void emit(struct walk *walk, slotgate_value value)
{
    if (walk->result == 0)
        walk->result = walk->visit(walk->context, &value);
}

static void emit_mark(struct walk *walk, int type, const char *name)
{
    emit(walk, (slotgate_value){.type = type, .name = name});
}

static void emit_integer(struct walk *walk, int type, const char *name, int64_t integer)
{
    emit(walk, (slotgate_value){.type = type, .name = name, .integer = integer});
}

static void emit_text(struct walk *walk, int type, const char *name, slotgate_text text)
{
    text.data = text.data ? text.data : "";
    emit(walk, (slotgate_value){.type = type, .name = name, .text = text});
}

static bool ends_with(const char *name, const char *suffix)
{
    const char *last_word = strrchr(name, '_');
    return last_word && !strcmp(last_word, suffix);
}

static void emit_real(struct walk *walk, const char *name, double real)
{
    bool no_time = name && real == 0 && (ends_with(name, "_at") || ends_with(name, "_until"));
    emit(walk, (slotgate_value){.type = no_time ? SLOTGATE_VALUE_NULL : SLOTGATE_VALUE_REAL,
                                .name = name,
                                .real = real});
}

static void emit_amount(struct walk *walk, const char *name, const Slotgate__Amount *amount)
{
    if (amount->value_case != SLOTGATE__AMOUNT__VALUE_NANODOLLARS) {
        emit_integer(walk, SLOTGATE_VALUE_INTEGER, name, (int64_t)amount->count);
        return;
    }
    bool negative = amount->nanodollars < 0;
    char text[1 + AMOUNT_TEXT_MAX] = "-";
    amount_format_dollars(negative ? -(uint64_t)amount->nanodollars : (uint64_t)amount->nanodollars,
                          text + negative);
    emit_text(walk, SLOTGATE_VALUE_DOLLARS, name, slotgate_string(text));
}

static slotgate_text text_of(const ProtobufCBinaryData *bytes)
{
    return (slotgate_text){(const char *)bytes->data, bytes->len};
}

static void emit_fields(struct walk *walk, const ProtobufCMessage *message, unsigned first);

static void emit_message(struct walk *walk, const char *name, const ProtobufCMessage *message)
{
    if (!message) {
        emit_mark(walk, SLOTGATE_VALUE_NULL, name);
    } else if (message->descriptor == &slotgate__amount__descriptor) {
        emit_amount(walk, name, (const Slotgate__Amount *)message);
    } else {
        emit_mark(walk, SLOTGATE_VALUE_OBJECT, name);
        emit_fields(walk, message, 0);
        emit_mark(walk, SLOTGATE_VALUE_END, NULL);
    }
}

static void emit_member(struct walk *walk, const char *name, ProtobufCType type, const void *member)
{
    switch (type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        emit_message(walk, name, *(ProtobufCMessage *const *)member);
        break;
    case PROTOBUF_C_TYPE_STRING:
        emit_text(walk, SLOTGATE_VALUE_TEXT, name, slotgate_string(*(char *const *)member));
        break;
    case PROTOBUF_C_TYPE_BYTES:
        emit_text(walk, SLOTGATE_VALUE_TEXT, name, text_of(member));
        break;
    case PROTOBUF_C_TYPE_BOOL:
        emit_integer(walk, SLOTGATE_VALUE_BOOLEAN, name, *(const protobuf_c_boolean *)member);
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        emit_real(walk, name, *(const double *)member);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        emit_integer(walk, SLOTGATE_VALUE_INTEGER, name, *(const uint32_t *)member);
        break;
    default: /* a unit test keeps the protocol's other fields to 64-bit integers */
        emit_integer(walk, SLOTGATE_VALUE_INTEGER, name, *(const int64_t *)member);
    }
}

/* The protocol repeats only strings, messages and doubles, which all take a pointer's room. */
_Static_assert(sizeof(double) == sizeof(void *), "lists of doubles");
static void emit_items(struct walk *walk, const ProtobufCMessage *message,
                       const ProtobufCFieldDescriptor *field)
{
    void **items = *(void ***)field_member(message, field);
    for (size_t i = 0; i < *(size_t *)field_quantifier(message, field); i++)
        emit_member(walk, NULL, field->type, &items[i]);
}

static bool is_no_cluster(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    return field->type == PROTOBUF_C_TYPE_MESSAGE && !strcmp(field->name, "cluster") &&
           !*(ProtobufCMessage **)field_member(message, field);
}

static void emit_fields(struct walk *walk, const ProtobufCMessage *message, unsigned first)
{
    const ProtobufCFieldDescriptor *fields = message->descriptor->fields;
    const ProtobufCFieldDescriptor *cursor = field_named(message, "cursor");
    for (unsigned i = first; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &fields[i];
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            emit_mark(walk, SLOTGATE_VALUE_LIST, field->name);
            emit_items(walk, message, field);
            emit_mark(walk, SLOTGATE_VALUE_END, NULL);
        } else if (field_is_oneof(field) &&
                   *(uint32_t *)field_quantifier(message, field) != field->id) {
            emit_mark(walk, SLOTGATE_VALUE_NULL, field->name);
        } else if (field != cursor && !is_no_cluster(message, field)) {
            emit_member(walk, field->name, field->type, field_member(message, field));
        }
    }
}

static void emit_page(struct walk *walk, const ProtobufCMessage *page, bool first, bool last)
{
    const ProtobufCFieldDescriptor *list = &page->descriptor->fields[0];
    if (first) {
        emit_mark(walk, SLOTGATE_VALUE_OBJECT, NULL);
        emit_mark(walk, SLOTGATE_VALUE_LIST, list->name);
    }
    emit_items(walk, page, list);
    if (last) {
        emit_mark(walk, SLOTGATE_VALUE_END, NULL);
        emit_fields(walk, page, 1);
        emit_mark(walk, SLOTGATE_VALUE_END, NULL);
    }
}

static const ProtobufCMessage *answer_of(const Slotgate__Response *response)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(response->base.descriptor, response->answer_case);
    return *(ProtobufCMessage **)field_member(&response->base, field);
}

slotgate_text admin_answer_cursor(const Slotgate__Response *response)
{
    const ProtobufCMessage *answer = answer_of(response);
    const ProtobufCFieldDescriptor *cursor = field_named(answer, "cursor");
    return cursor ? text_of(field_member(answer, cursor)) : (slotgate_text){0};
}

int admin_answer_visit(const Slotgate__Response *response, bool first_page, slotgate_visitor *visit,
                       void *context)
{
    struct walk walk = {visit, context, 0};
    const ProtobufCMessage *answer = answer_of(response);
    if (field_named(answer, "cursor"))
        emit_page(&walk, answer, first_page, admin_answer_cursor(response).size == 0);
    else
        emit_message(&walk, NULL, answer);
    return walk.result;
}

int admin_answer_visit_alone(const Slotgate__Response *response, slotgate_visitor *visit,
                             void *context)
{
    struct walk walk = {visit, context, 0};
    emit_message(&walk, NULL, answer_of(response));
    return walk.result;
}
