/* Protocol calls by name: requests from arguments, and answers to a visitor. */
#include <glib.h>
#include <inttypes.h>

#include "client/admin/answer.h"
#include "client/admin/request.h"
#include "tests/unit/suite.h"

/* Each word is "name=value", or a name whose value is left out. */
static int build(const char *call, const char *line, Slotgate__Request **request)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 0);
    slotgate_argument arguments[16];
    size_t count = 0;
    for (; words[count]; count++) {
        char *equals = strchr(words[count], '=');
        if (equals)
            *equals++ = 0;
        arguments[count] = (slotgate_argument){words[count], slotgate_string(equals)};
    }
    return admin_request_build(call, arguments, count, request);
}

START_TEST(arguments_reach_nested_fields_and_limits)
{
    Slotgate__Request *request;
    ck_assert_int_eq(build("set",
                           "tier=user key= reason=why pool limit limit.rate=1/s limit.burst=5 "
                           "limit limit.quota=9",
                           &request),
                     0);
    const Slotgate__Set *set = request->set;
    ck_assert_str_eq(set->subject->tier, "user");
    ck_assert_int_eq(set->subject->has_key_case, SLOTGATE__SUBJECT__HAS_KEY_KEY);
    ck_assert_int_eq(set->has_pool_case, SLOTGATE__SET__HAS_POOL__NOT_SET);
    ck_assert_str_eq(set->note->reason, "why");
    ck_assert_uint_eq(set->limits->n_limits, 2);
    ck_assert_str_eq(set->limits->limits[0]->settings[1]->name, "burst");
    ck_assert_str_eq(set->limits->limits[1]->settings[0]->value, "9");
    slotgate__request__free_unpacked(request, NULL);
}
END_TEST

static const struct {
    const char *call, *line, *message;
} faults[] = {
    {"dance", "", "no call"},
    {"status", "tier=ip", "status takes no argument \"tier\""},
    {"set", "plan=pro limit", "not both"},
    {"set", "limits plan=pro", "not both"},
    {"set", "limit.rate=1/s", "must follow"},
    {"usage", "literal=yes", "true or false"},
    {"block", "duration_ms=-1", "whole number"},
    {"block", "duration_ms=18446744073709551616", "whole number"},
    {"export", "most=4294967296", "2^32"},
};

START_TEST(a_bad_argument_is_named)
{
    Slotgate__Request *request;
    ck_assert_int_eq(build(faults[_i].call, faults[_i].line, &request), SLOTGATE_ERROR_INVALID);
    ck_assert_ptr_nonnull(strstr(slotgate_last_error(), faults[_i].message));
    slotgate__request__free_unpacked(request, NULL);
}
END_TEST

static int describe(void *text, const slotgate_value *value)
{
    static const char marks[] = "_?#~'${[.";
    g_string_append_printf(text, " %s%c", value->name ? value->name : "", marks[value->type]);
    if (value->text.data)
        g_string_append_len(text, value->text.data, (gssize)value->text.size);
    if (value->type == SLOTGATE_VALUE_INTEGER)
        g_string_append_printf(text, "%" PRId64, value->integer);
    return 0;
}

START_TEST(pages_come_as_one_list)
{
    Slotgate__Amount cost = SLOTGATE__AMOUNT__INIT;
    cost.value_case = SLOTGATE__AMOUNT__VALUE_NANODOLLARS;
    cost.nanodollars = -500000000;
    Slotgate__ReportRow row = SLOTGATE__REPORT_ROW__INIT, *rows[] = {&row};
    row.cost = &cost;
    Slotgate__ReportPage page = SLOTGATE__REPORT_PAGE__INIT;
    page.n_rows = 1;
    page.rows = rows;
    Slotgate__Response response = SLOTGATE__RESPONSE__INIT;
    response.answer_case = SLOTGATE__RESPONSE__ANSWER_REPORT;
    response.report = &page;

    g_autoptr(GString) text = g_string_new("");
    page.cursor = (ProtobufCBinaryData){1, (uint8_t *)"c"};
    admin_answer_visit(&response, true, describe, text);
    row.requests = -2;
    page.cursor.len = 0;
    admin_answer_visit(&response, false, describe, text);
    ck_assert_msg(g_pattern_match_simple(" { rows[ { starts_at_ ends_at_ key_ name' requests#0 * "
                                         "cost$-0.50 * . { starts_at_ * requests#-2 * . . .",
                                         text->str),
                  "%s", text->str);
    ck_assert_ptr_null(strstr(text->str, "cursor"));
}
END_TEST

/* The builder and the visitor serve only these shapes, so a new field must have one of them. */
static void assert_served(const ProtobufCMessageDescriptor *message)
{
    for (const ProtobufCFieldDescriptor *field = message->fields;
         field < message->fields + message->n_fields; field++) {
        bool may_repeat = field->type == PROTOBUF_C_TYPE_MESSAGE ||
                          field->type == PROTOBUF_C_TYPE_STRING ||
                          field->type == PROTOBUF_C_TYPE_DOUBLE ||
                          (field->type == PROTOBUF_C_TYPE_BYTES &&
                           message == &slotgate__consume__descriptor); /* never an answer */
        unsigned others = 1 << PROTOBUF_C_TYPE_BYTES | 1 << PROTOBUF_C_TYPE_BOOL |
                          1 << PROTOBUF_C_TYPE_UINT32 | 1 << PROTOBUF_C_TYPE_UINT64 |
                          1 << PROTOBUF_C_TYPE_SINT64 | 1 << PROTOBUF_C_TYPE_FIXED64;
        ck_assert_msg(may_repeat ||
                          (others >> field->type & 1 && field->label != PROTOBUF_C_LABEL_REPEATED),
                      "%s.%s", message->name, field->name);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE &&
            field->descriptor != &slotgate__error__descriptor)
            assert_served(field->descriptor);
    }
}

START_TEST(the_protocol_has_only_shapes_that_are_served)
{
    assert_served(&slotgate__request__descriptor);
    const ProtobufCMessageDescriptor *response = &slotgate__response__descriptor;
    assert_served(response);
    for (unsigned i = 0; i < response->n_fields; i++) {
        const ProtobufCMessageDescriptor *answer = response->fields[i].descriptor;
        if (protobuf_c_message_descriptor_get_field_by_name(answer, "cursor"))
            ck_assert_int_eq(answer->fields[0].label, PROTOBUF_C_LABEL_REPEATED);
    }
}
END_TEST

SUITE(admin_call)
{
    tcase_add_test(tests, arguments_reach_nested_fields_and_limits);
    tcase_add_loop_test(tests, a_bad_argument_is_named, 0, G_N_ELEMENTS(faults));
    tcase_add_test(tests, pages_come_as_one_list);
    tcase_add_test(tests, the_protocol_has_only_shapes_that_are_served);
}
