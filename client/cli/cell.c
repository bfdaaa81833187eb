/* How figures, times and keys read in a table. */
#include "client/cli/cell.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/cli/text.h"

const char *cell_string(const json_t *row, const char *field)
{
    const char *text = json_string_value(json_object_get(row, field));
    return text ? text : "";
}

/* Its parts are valid UTF-8 already. json_pack would copy them twice, and check them again. */
static json_t *concatenate(slotgate_text first, slotgate_text second, slotgate_text third)
{
    size_t size = first.size + second.size + third.size;
    char *text = malloc(size + 1);
    if (!text)
        text_exit_out_of_memory();
    memcpy(mempcpy(mempcpy(text, first.data, first.size), second.data, second.size), third.data,
           third.size);
    json_t *whole = json_stringn_nocheck(text, size);
    free(text);
    return whole;
}

static slotgate_text text_of(const json_t *cell)
{
    return (slotgate_text){json_string_value(cell), json_string_length(cell)};
}

json_t *cell_join(json_t *list, const char *separator, json_t *part)
{
    json_auto_t *head = list, *tail = part;
    if (!json_string_length(head) || !json_string_length(tail))
        return json_incref(json_string_length(head) ? head : tail);
    return concatenate(text_of(head), slotgate_string(separator), text_of(tail));
}

json_t *cell_wrap(const char *before, json_t *cell, const char *after)
{
    json_auto_t *taken = cell;
    if (!json_string_length(taken))
        return NULL;
    return concatenate(slotgate_string(before), text_of(taken), slotgate_string(after));
}

static json_t *as_text(json_t *value)
{
    char digits[sizeof "-9223372036854775808"];
    if (!json_is_integer(value))
        return json_is_string(value) ? json_incref(value) : NULL;
    snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return json_string_nocheck(digits);
}

json_t *cell_text(const json_t *row, const char *field)
{
    return as_text(json_object_get(row, field));
}

json_t *cell_amount(const json_t *row, const char *field)
{
    json_t *value = json_object_get(row, field);
    json_auto_t *plain = as_text(value);
    char text[64], *cursor = text;
    if (!plain || json_string_length(plain) > sizeof text / 2)
        return NULL;
    const char *digits = json_string_value(plain);
    if (*digits == '-')
        *cursor++ = *digits++;
    if (json_is_string(value))
        *cursor++ = '$';
    for (size_t left = strcspn(digits, "."); left--;) {
        *cursor++ = *digits++;
        if (left && left % 3 == 0)
            *cursor++ = ',';
    }
    memcpy(cursor, digits, strlen(digits) + 1);
    return json_string(text);
}

json_t *cell_time(const json_t *row, const char *field)
{
    time_t seconds = (time_t)json_number_value(json_object_get(row, field));
    struct tm parts;
    char text[64];
    if (!seconds || !localtime_r(&seconds, &parts) ||
        !strftime(text, sizeof text, "%F %T %Z", &parts))
        return NULL;
    return json_string(text);
}

/* To the two largest units. */
static json_t *duration(double seconds)
{
    long long whole = (long long)seconds;
    if (seconds < 0.999)
        return json_sprintf("%.0fms", seconds * 1000 + 0.499);
    if (seconds < 60)
        return json_sprintf("%.3gs", seconds);
    if (whole < 3600)
        return json_sprintf("%lldmin %llds", whole / 60, whole % 60);
    if (whole < 86400)
        return json_sprintf("%lldh %lldmin", whole / 3600, whole / 60 % 60);
    return json_sprintf("%lldd %lldh", whole / 86400, whole / 3600 % 24);
}

json_t *cell_seconds(const json_t *row, const char *field)
{
    const json_t *seconds = json_object_get(row, field);
    return json_is_number(seconds) ? duration(json_number_value(seconds)) : NULL;
}

json_t *cell_moment(const json_t *row, const char *field)
{
    json_t *moment = cell_time(row, field);
    if (!moment)
        return NULL;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double ahead = json_number_value(json_object_get(row, field)) - (double)now.tv_sec -
                   (double)now.tv_nsec / 1e9;
    return cell_join(moment, " ",
                     ahead > 0 ? cell_wrap("(in ", duration(ahead), ")")
                               : cell_wrap("(", duration(-ahead), " ago)"));
}

json_t *cell_key(const json_t *row, const char *field)
{
    if (!*cell_string(row, "name"))
        return cell_text(row, field);
    return cell_join(cell_text(row, "name"), " ", cell_wrap("(", cell_text(row, field), ")"));
}
