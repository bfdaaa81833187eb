/* Builds JSON from the values of an answer. */
#include "client/admin/json.h"

#include <stdlib.h>
#include <string.h>

#include "client/admin/answer.h"

enum { UNICODE_MAX = 0x10ffff };

size_t admin_json_decode(const char *text, size_t size, wchar_t *character)
{
    mbstate_t state = {0};
    size_t taken = mbrtowc(character, text, size, &state);
    if (taken > size || *character > UNICODE_MAX)
        return 0;
    return taken ? taken : 1;
}

json_t *admin_json_text(slotgate_text text)
{
    if (!text.data)
        return json_null();
    json_t *string = json_stringn(text.data, text.size);
    char *escaped = string ? NULL : malloc(4 * text.size + 1), *cursor = escaped;
    for (size_t at = 0; escaped && at < text.size;) {
        wchar_t character;
        size_t size = admin_json_decode(text.data + at, text.size - at, &character);
        if (size)
            cursor = mempcpy(cursor, text.data + at, size);
        else
            cursor += sprintf(cursor, "\\x%02x", (unsigned char)text.data[at]);
        at += size ? size : 1;
    }
    if (escaped)
        string = json_stringn(escaped, (size_t)(cursor - escaped));
    free(escaped);
    return string;
}

json_t *admin_json_number(double number)
{
    bool whole = number > -1e15 && number < 1e15 && number == (double)(json_int_t)number;
    return whole ? json_integer((json_int_t)number) : json_real(number);
}

static json_t *json_of(const slotgate_value *value)
{
    switch (value->type) {
    case SLOTGATE_VALUE_BOOLEAN:
        return json_boolean(value->integer);
    case SLOTGATE_VALUE_INTEGER:
        return json_integer(value->integer);
    case SLOTGATE_VALUE_REAL:
        return admin_json_number(value->real);
    case SLOTGATE_VALUE_TEXT:
    case SLOTGATE_VALUE_DOLLARS:
        return admin_json_text(value->text);
    case SLOTGATE_VALUE_OBJECT:
        return json_object();
    case SLOTGATE_VALUE_LIST:
        return json_array();
    default:
        return json_null();
    }
}

int admin_json_build(void *open, const slotgate_value *value)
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

json_t *admin_json_of_response(const Slotgate__Response *response)
{
    json_auto_t *open = json_pack("[[]]");
    admin_answer_visit_alone(response, admin_json_build, open);
    return json_incref(json_array_get(json_array_get(open, 0), 0));
}
