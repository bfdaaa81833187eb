/* Asks the daemon, and holds and prints its answer as JSON. */
#include "client/cli/answer.h"

#include "client/admin/answer.h"
#include "client/cli/text.h"

json_t *answer_number(double number)
{
    bool whole = number > -1e15 && number < 1e15 && number == (double)(json_int_t)number;
    return whole ? json_integer((json_int_t)number) : json_real(number);
}

void answer_print(const json_t *answer, bool on_one_line)
{
    json_dumpf(answer, stdout,
               JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) | (on_one_line ? 0 : JSON_INDENT(2)));
}

static json_t *json_of(const slotgate_value *value)
{
    switch (value->type) {
    case SLOTGATE_VALUE_BOOLEAN:
        return json_boolean(value->integer);
    case SLOTGATE_VALUE_INTEGER:
        return json_integer(value->integer);
    case SLOTGATE_VALUE_REAL:
        return answer_number(value->real);
    case SLOTGATE_VALUE_TEXT:
    case SLOTGATE_VALUE_DOLLARS:
        return text_to_json(value->text);
    case SLOTGATE_VALUE_OBJECT:
        return json_object();
    case SLOTGATE_VALUE_LIST:
        return json_array();
    default:
        return json_null();
    }
}

/* `open` lists the containers that have begun and not ended, outermost first. */
static int build(void *open, const slotgate_value *value)
{
    size_t innermost = json_array_size(open) - 1;
    if (value->type == SLOTGATE_VALUE_END)
        return json_array_remove(open, innermost);
    json_t *parent = json_array_get(open, innermost), *child = json_of(value);
    if (json_is_object(child) || json_is_array(child))
        json_array_append(open, child);
    return value->name ? json_object_set_new_nocheck(parent, value->name, child)
                       : json_array_append_new(parent, child);
}

json_t *answer_of_response(const Slotgate__Response *response)
{
    json_auto_t *open = json_pack("[[]]");
    admin_answer_visit(response, true, build, open);
    return json_incref(json_array_get(json_array_get(open, 0), 0));
}

int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer)
{
    json_auto_t *open = json_pack("[[]]");
    slotgate_admin *admin;
    int result = slotgate_admin_open(socket_path, timeout_ms, &admin);
    if (result == 0)
        result = slotgate_admin_call(admin, call, arguments, count, build, open);
    slotgate_admin_close(admin);
    *answer = result ? NULL : json_incref(json_array_get(json_array_get(open, 0), 0));
    return result;
}
