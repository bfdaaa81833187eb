/* Reads usage from keywords, or looks up in a provider's object the fields that the library asks
 * for. */
#include "binding.h"

static PyObject *field_names[SLOTGATE_USAGE_FIELDS_MAX];

bool usage_start(void)
{
    for (int i = 0; slotgate_usage_field(i); i++)
        if (!(field_names[i] = PyUnicode_InternFromString(slotgate_usage_field(i))))
            return false;
    return true;
}

/* NULL with no exception when there is no such key or attribute. */
static PyObject *member_of(PyObject *object, int field)
{
    if (PyDict_CheckExact(object) || PyDict_Check(object))
        return Py_XNewRef(PyDict_GetItemWithError(object, field_names[field]));
    int is_mapping = PyMapping_Check(object) ? PyObject_IsInstance(object, imports.mapping) : 0;
    if (is_mapping < 0)
        return NULL;
    PyObject *member =
        (is_mapping ? PyObject_GetItem : PyObject_GetAttr)(object, field_names[field]);
    if (!member && PyErr_ExceptionMatches(is_mapping ? PyExc_KeyError : PyExc_AttributeError))
        PyErr_Clear();
    return member;
}

static int read_count(PyObject *value, int64_t *count)
{
    if (!value)
        return PyErr_Occurred() ? SLOTGATE_LOOKUP_INVALID : SLOTGATE_LOOKUP_ABSENT;
    if (value == Py_None)
        return SLOTGATE_LOOKUP_ABSENT;
    if (!PyLong_CheckExact(value) && (PyBool_Check(value) || !PyIndex_Check(value)))
        return SLOTGATE_LOOKUP_INVALID;
    int overflow;
    *count = PyLong_AsLongLongAndOverflow(value, &overflow);
    return *count < 0 ? SLOTGATE_LOOKUP_INVALID : SLOTGATE_LOOKUP_FOUND;
}

static int look_up(void *object, int parent, int field, int64_t *count)
{
    PyObject *holder = parent == SLOTGATE_NO_FIELD ? Py_NewRef(object) : member_of(object, parent);
    PyObject *value = holder && holder != Py_None ? member_of(holder, field) : NULL;
    int found = read_count(value, count);
    Py_XDECREF(value);
    Py_XDECREF(holder);
    return found;
}

static bool read_object(const struct arguments *arguments, bool partial, slotgate_usage *usage)
{
    if (arguments->given & COUNT_PARAMETERS)
        return PyErr_Format(PyExc_TypeError, "give a usage object or token counts, not both");
    int result = (partial ? slotgate_usage_read_partial : slotgate_usage_read)(
        look_up, arguments->values[PARAMETER_USAGE], usage);
    if (result < 0 && !PyErr_Occurred())
        error_from_library(result);
    return result == 0;
}

static bool read_keywords(const struct arguments *arguments, slotgate_usage *usage)
{
    if (!(arguments->given & USAGE_PARAMETERS))
        return error_with_message(SLOTGATE_ERROR_INVALID,
                                  "the usage is missing: give a provider's usage object, token "
                                  "counts or a cost");
    *usage = (slotgate_usage){.has_input = arguments->given & ONLY(INPUT_TOKENS),
                              .has_output = arguments->given & ONLY(OUTPUT_TOKENS)};
    return arguments_count(arguments, PARAMETER_INPUT_TOKENS, &usage->input_tokens) &&
           arguments_count(arguments, PARAMETER_OUTPUT_TOKENS, &usage->output_tokens) &&
           arguments_count(arguments, PARAMETER_CACHE_READ_TOKENS, &usage->cache_read_tokens) &&
           arguments_count(arguments, PARAMETER_CACHE_WRITE_TOKENS, &usage->cache_write_tokens) &&
           arguments_count(arguments, PARAMETER_REASONING_TOKENS, &usage->reasoning_tokens);
}

bool usage_read(const struct arguments *arguments, bool partial, slotgate_usage *usage)
{
    return (arguments->given & ONLY(USAGE) ? read_object(arguments, partial, usage)
                                           : read_keywords(arguments, usage)) &&
           arguments_cost(arguments, &usage->cost_nanodollars, &usage->has_cost);
}
