/* Turns a call's arguments into the library's structs. No message quotes a value: it may be a
 * token. */
#include "binding.h"

static const struct {
    const char *name;
    size_t text_offset;
} parameters[PARAMETER_COUNT] = {
    [PARAMETER_IP] = {"ip", offsetof(slotgate_request, ip)},
    [PARAMETER_TOKEN] = {"token", offsetof(slotgate_request, token)},
    [PARAMETER_USER] = {"user", offsetof(slotgate_request, user)},
    [PARAMETER_CHANNEL] = {"channel", offsetof(slotgate_request, channel)},
    [PARAMETER_MODEL] = {"model", offsetof(slotgate_request, model)},
    [PARAMETER_TOKEN_PLAN] = {"token_plan", offsetof(slotgate_request, token_plan)},
    [PARAMETER_USER_PLAN] = {"user_plan", offsetof(slotgate_request, user_plan)},
    [PARAMETER_GROUP] = {"group", offsetof(slotgate_request, group)},
    [PARAMETER_ID] = {"id", offsetof(slotgate_request, id)},
    [PARAMETER_EXTRAS] = {.name = "extras"},
    [PARAMETER_REQUESTS] = {.name = "requests"},
    [PARAMETER_INPUT_TOKENS] = {.name = "input_tokens"},
    [PARAMETER_OUTPUT_TOKENS] = {.name = "output_tokens"},
    [PARAMETER_CACHE_READ_TOKENS] = {.name = "cache_read_tokens"},
    [PARAMETER_CACHE_WRITE_TOKENS] = {.name = "cache_write_tokens"},
    [PARAMETER_REASONING_TOKENS] = {.name = "reasoning_tokens"},
    [PARAMETER_COST] = {.name = "cost"},
    [PARAMETER_PRIORITY] = {.name = "priority"},
    [PARAMETER_WAIT] = {.name = "wait"},
    [PARAMETER_TTL] = {.name = "ttl"},
    [PARAMETER_USAGE] = {.name = "usage"},
    [PARAMETER_DURABLE] = {.name = "durable"},
    [PARAMETER_FAILED] = {.name = "failed"},
    [PARAMETER_SECONDS] = {.name = "seconds"},
};
static PyObject *interned_names[PARAMETER_COUNT];

bool arguments_start(void)
{
    for (int i = 0; i < PARAMETER_COUNT; i++)
        if (!(interned_names[i] = PyUnicode_InternFromString(parameters[i].name)))
            return false;
    return true;
}

/* --- Finding each argument's parameter --- */

/* PARAMETER_COUNT if there is none. Only a name made at run time needs the second pass. */
static unsigned find_parameter(PyObject *name)
{
    for (unsigned i = 0; i < PARAMETER_COUNT; i++)
        if (name == interned_names[i])
            return i;
    unsigned i = 0;
    while (i < PARAMETER_COUNT && PyUnicode_CompareWithASCIIString(name, parameters[i].name) != 0)
        i++;
    return i;
}

static bool resolve_names(struct signature *signature, PyObject *names)
{
    Py_CLEAR(signature->names);
    signature->named = 0;
    signature->name_count = PyTuple_Size(names);
    for (Py_ssize_t i = 0; i < signature->name_count; i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        unsigned which = find_parameter(name);
        if (!(signature->accepted & ~signature->named & 1U << which))
            return PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument '%U'",
                                signature->name, name);
        signature->named |= 1U << which;
        signature->places[i] = (uint8_t)which;
    }
    signature->names = Py_NewRef(names);
    return true;
}

static void place(struct arguments *arguments, unsigned which, PyObject *value)
{
    arguments->values[which] = value;
    arguments->given |= (uint32_t)(value != Py_None) << which;
}

bool arguments_gather(struct signature *signature, PyObject *const *values, Py_ssize_t count,
                      PyObject *names, struct arguments *arguments)
{
    arguments->given = 0;
    if (names && names != signature->names && !resolve_names(signature, names))
        return false;
    for (uint32_t left = signature->positional; count > 0; count--, left &= left - 1) {
        if (!left)
            return PyErr_Format(PyExc_TypeError,
                                "%s() takes %d positional argument(s); give the rest by name",
                                signature->name, __builtin_popcount(signature->positional));
        unsigned which = (unsigned)__builtin_ctz(left);
        if (names && signature->named & 1U << which)
            return PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument '%s'",
                                signature->name, parameters[which].name);
        place(arguments, which, *values++);
    }
    for (Py_ssize_t i = 0, name_count = names ? signature->name_count : 0; i < name_count; i++)
        place(arguments, signature->places[i], values[i]);
    return true;
}

/* --- Values --- */

static PyObject *given(const struct arguments *arguments, enum parameter which)
{
    return arguments->given & 1U << which ? arguments->values[which] : NULL;
}

static bool wrong_type(enum parameter which, const char *expected, PyObject *value)
{
    return PyErr_Format(PyExc_TypeError, "%s must be %s, not %R", parameters[which].name, expected,
                        Py_TYPE(value));
}

static bool wrong_value(enum parameter which, const char *expected)
{
    PyErr_Clear();
    return error_with_message(SLOTGATE_ERROR_INVALID, "%s must be %s", parameters[which].name,
                              expected);
}

static PyObject *encode_text(enum parameter which, PyObject *value)
{
    PyObject *bytes = NULL;
    if (PyBytes_Check(value)) {
        bytes = Py_NewRef(value);
    } else if (PyUnicode_Check(value)) {
        if (!(bytes = PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape")))
            wrong_value(which, "valid Unicode, or bytes");
    } else if (PyLong_Check(value) && !PyBool_Check(value)) {
        PyObject *digits = PyNumber_ToBase(value, 10);
        bytes = digits ? PyUnicode_AsUTF8String(digits) : NULL;
        Py_XDECREF(digits);
    } else {
        wrong_type(which, "str, bytes, int or None", value);
    }
    return bytes;
}

/* Returns the bytes, which live as long as the arguments, or NULL. */
static PyObject *keep_text(struct arguments *arguments, enum parameter which, PyObject *value,
                           slotgate_text *text)
{
    if (!arguments->temporaries && !(arguments->temporaries = PyList_New(0)))
        return NULL;
    PyObject *bytes = encode_text(which, value);
    bool kept = bytes && PyList_Append(arguments->temporaries, bytes) == 0;
    if (kept)
        *text = (slotgate_text){PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)};
    Py_XDECREF(bytes);
    return kept ? bytes : NULL;
}

/* The encoded text takes the argument's place, so that a decision can keep it. */
static bool read_unusual_text(struct arguments *arguments, enum parameter which,
                              slotgate_text *text)
{
    PyErr_Clear();
    return (arguments->values[which] = keep_text(arguments, which, arguments->values[which], text));
}

/* The texts are copied, since another thread may change the dict while a call waits. */
static bool read_extras(struct arguments *arguments, slotgate_request *request)
{
    PyObject *extras = arguments->values[PARAMETER_EXTRAS], *tier, *key;
    if (!PyDict_Check(extras))
        return wrong_type(PARAMETER_EXTRAS, "a dict of tiers' names and keys", extras);
    request->extras = arguments->extras;
    for (Py_ssize_t at = 0; PyDict_Next(extras, &at, &tier, &key);) {
        if (request->extra_count == SLOTGATE_EXTRAS_MAX)
            return wrong_value(PARAMETER_EXTRAS, "at most 3 tiers");
        slotgate_extra *extra = &arguments->extras[request->extra_count++];
        extra->key = (slotgate_text){0};
        if (!keep_text(arguments, PARAMETER_EXTRAS, tier, &extra->tier) ||
            (key != Py_None && !keep_text(arguments, PARAMETER_EXTRAS, key, &extra->key)))
            return false;
    }
    return true;
}

bool arguments_keys(struct arguments *arguments, slotgate_request *request)
{
    *request = (slotgate_request){0};
    for (uint32_t left = arguments->given & TEXT_PARAMETERS; left; left &= left - 1) {
        enum parameter which = (enum parameter)__builtin_ctz(left);
        PyObject *value = arguments->values[which];
        slotgate_text *text = (void *)((char *)request + parameters[which].text_offset);
        if (Py_IS_TYPE(value, &PyUnicode_Type))
            text->data = PyUnicode_AsUTF8AndSize(value, (Py_ssize_t *)&text->size);
        if (!text->data && !read_unusual_text(arguments, which, text))
            return false;
    }
    return !(arguments->given & ONLY(EXTRAS)) || read_extras(arguments, request);
}

bool arguments_count(const struct arguments *arguments, enum parameter which, uint64_t *result)
{
    PyObject *value = given(arguments, which);
    if (!value)
        return true;
    if (!PyLong_CheckExact(value) && (PyBool_Check(value) || !PyIndex_Check(value)))
        return wrong_type(which, "int", value);
    long long count = PyLong_AsLongLong(value);
    *result = (uint64_t)count;
    return count >= 0 || wrong_value(which, "from 0 to 2^50 - 1");
}

/* Rounded up, so that a short time is never none. Infinity is the longest, 49 days. */
bool arguments_milliseconds(const struct arguments *arguments, enum parameter which,
                            uint32_t *result)
{
    PyObject *value = given(arguments, which);
    if (!value)
        return true;
    double milliseconds = PyFloat_AsDouble(value) * 1000;
    if (PyErr_Occurred()) {
        PyErr_Clear();
        return wrong_type(which, "a number of seconds", value);
    }
    if (!(milliseconds >= 0))
        return wrong_value(which, "a number of seconds, from 0");
    *result = milliseconds < UINT32_MAX - 1 ? (uint32_t)(milliseconds + 0.999999) : UINT32_MAX;
    return true;
}

bool arguments_cost(const struct arguments *arguments, uint64_t *nanodollars, bool *has_cost)
{
    PyObject *value = given(arguments, PARAMETER_COST);
    if (!value)
        return true;
    PyObject *count = PyObject_CallFunctionObjArgs(imports.to_nanodollars, value, NULL);
    if (!count)
        return false;
    *nanodollars = PyLong_AsUnsignedLongLong(count);
    *has_cost = true;
    Py_DECREF(count);
    return !PyErr_Occurred();
}

bool arguments_flag(const struct arguments *arguments, enum parameter which, bool *result)
{
    PyObject *value = given(arguments, which);
    int truth = value ? PyObject_IsTrue(value) : *result;
    *result = truth > 0;
    return truth >= 0;
}

static bool is_word(PyObject *value, const char *word)
{
    return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, word) == 0;
}

static bool read_priority(const struct arguments *arguments, uint8_t *priority)
{
    PyObject *value = given(arguments, PARAMETER_PRIORITY);
    if (!value || is_word(value, "normal"))
        return true;
    *priority = SLOTGATE_PRIORITY_LOW;
    return is_word(value, "low") || wrong_value(PARAMETER_PRIORITY, "\"normal\" or \"low\"");
}

/* To the library, zero means the default. */
static bool is_not_zero(const struct arguments *arguments, enum parameter which, uint64_t value)
{
    return value || !given(arguments, which) || wrong_value(which, "above 0");
}

bool arguments_request(struct arguments *arguments, slotgate_request *request)
{
    if (!arguments_keys(arguments, request))
        return false;
    if (!(arguments->given & ~TEXT_PARAMETERS))
        return true;
    request->has_estimate = arguments->given & COUNT_PARAMETERS;
    return arguments_count(arguments, PARAMETER_REQUESTS, &request->requests) &&
           arguments_count(arguments, PARAMETER_INPUT_TOKENS, &request->input_tokens) &&
           arguments_count(arguments, PARAMETER_OUTPUT_TOKENS, &request->output_tokens) &&
           arguments_cost(arguments, &request->cost_nanodollars, &request->has_cost) &&
           read_priority(arguments, &request->priority) &&
           arguments_milliseconds(arguments, PARAMETER_WAIT, &request->wait_ms) &&
           arguments_milliseconds(arguments, PARAMETER_TTL, &request->ttl_ms) &&
           is_not_zero(arguments, PARAMETER_REQUESTS, request->requests) &&
           is_not_zero(arguments, PARAMETER_TTL, request->ttl_ms);
}
