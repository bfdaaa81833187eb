/* slotgate.Decision: the library's struct, whose fields become objects only when they are read. */
#include "binding.h"

#include <structmember.h>

static PyTypeObject *decision_type;
/* Most decisions die before the next is made, so one block serves them all. */
static struct decision *spare_block;
static PyObject *header_names[SLOTGATE_HEADERS_MAX], *asgi_header_names[SLOTGATE_HEADERS_MAX];

static const char *const kind_names[] = {NULL, "rate", "window", "concurrent", "quota"};
static const char *const unit_names[] = {"requests", "tokens", "usd"};

struct decision *decision_new(const struct arguments *arguments)
{
    struct decision *self = spare_block ? spare_block : PyObject_Malloc(sizeof *self);
    spare_block = NULL;
    if (!self)
        return (void *)PyErr_NoMemory();
    PyObject_Init(&self->base, decision_type);
    PyObject *const *values = arguments->values;
    self->model = arguments->given & ONLY(MODEL) ? Py_NewRef(values[PARAMETER_MODEL]) : NULL;
    self->channel = arguments->given & ONLY(CHANNEL) ? Py_NewRef(values[PARAMETER_CHANNEL]) : NULL;
    return self;
}

static void destroy(struct decision *self)
{
    Py_XDECREF(self->model);
    Py_XDECREF(self->channel);
    if (spare_block)
        PyObject_Free(self);
    else
        spare_block = self;
    Py_DECREF((PyObject *)decision_type);
}

PyObject *decision_raise(struct decision *decision, int result)
{
    if (result < 0)
        error_from_library(result);
    else
        PyErr_SetObject(imports.refused, &decision->base);
    Py_DECREF(&decision->base);
    return NULL;
}

PyObject *decision_unavailable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    struct decision *self = decision_new(&(struct arguments){0});
    if (self)
        self->value =
            (slotgate_decision){.reason = SLOTGATE_UNAVAILABLE, .tier = SLOTGATE_TIER_NONE};
    return (PyObject *)self;
}

/* --- Fields --- */

static PyObject *word(const char *name)
{
    return name && *name ? text_to_object(slotgate_string(name)) : Py_NewRef(Py_None);
}

static PyObject *reason_word(int reason)
{
    return word(reason ? slotgate_reason_name(reason) : NULL);
}

static PyObject *unit_word(unsigned unit)
{
    return word(unit < COUNT_OF(unit_names) ? unit_names[unit] : NULL);
}

static PyObject *amount(uint64_t count, unsigned unit)
{
    if (unit == SLOTGATE_UNIT_NANODOLLARS)
        return PyObject_CallFunction(imports.to_dollars, "K", (unsigned long long)count);
    return PyLong_FromUnsignedLongLong(count);
}

static PyObject *seconds(double value)
{
    return value > 0 ? PyFloat_FromDouble(value) : Py_NewRef(Py_None);
}

static PyObject *quota(const slotgate_decision *value)
{
    if (!value->quota.present)
        Py_RETURN_NONE;
    unsigned unit = value->quota.unit;
    return PyObject_CallFunction(imports.quota, "NNNN", unit_word(unit),
                                 amount(value->quota.limit, unit), amount(value->quota.used, unit),
                                 amount(value->quota.remaining, unit));
}

#define OF_THE_LIMIT(expression) value->kind ? (expression) : Py_NewRef(Py_None)

#define FIELDS(X)                                                                                  \
    X(reason, reason_word(value->reason), "Why it was refused.")                                   \
    X(shadowed, reason_word(value->shadowed), "Why a shadow limit would have refused it.")         \
    X(tier, word(slotgate_decision_tier(value)), "The tier that refused, or the tightest.")        \
    X(kind, word(value->kind < COUNT_OF(kind_names) ? kind_names[value->kind] : NULL),             \
      "The limit's kind.")                                                                         \
    X(unit, OF_THE_LIMIT(unit_word(value->unit)), "The limit's unit.")                             \
    X(limit, OF_THE_LIMIT(amount(value->limit, value->unit)), "The limit's amount.")               \
    X(remaining, OF_THE_LIMIT(amount(value->remaining, value->unit)), "What is left of it.")       \
    X(limit_name, word(value->limit_name), "The limit's name in the config.")                      \
    X(reset, seconds(value->reset), "The Unix time at which the limit is whole again.")            \
    X(retry_after, seconds(value->retry_after), "Seconds; None where waiting cannot help.")        \
    X(quota, quota(value), "The caller's own tightest quota.")                                     \
    X(model, text_to_object(value->model), "The model to call, after any downgrade.")              \
    X(original_model, text_to_object(value->original_model), "The model that was asked for.")      \
    X(channel, text_to_object(value->channel), "The channel to use.")                              \
    X(status, PyLong_FromLong(slotgate_http_status(value)), "The HTTP status.")

#define DEFINE_GETTER(name, expression, help)                                                      \
    static PyObject *get_##name(PyObject *self, void *Py_UNUSED(closure))                          \
    {                                                                                              \
        const slotgate_decision *value = &((struct decision *)self)->value;                        \
        return expression;                                                                         \
    }
#define LIST_GETTER(name, expression, help) {#name, get_##name, NULL, help, NULL},

FIELDS(DEFINE_GETTER)
static PyGetSetDef getters[] = {FIELDS(LIST_GETTER){0}};

static PyMemberDef members[] = {
    {"allowed", T_BOOL, offsetof(struct decision, value.allowed), READONLY, "It may go ahead."},
    {"hopeless", T_BOOL, offsetof(struct decision, value.hopeless), READONLY, "Do not retry."},
    {"downgraded", T_BOOL, offsetof(struct decision, value.downgraded), READONLY,
     "The model differs from the one that was asked for."},
    {"_pause", T_DOUBLE, offsetof(struct decision, value.pause), READONLY, NULL},
    {0},
};

static int is_true(struct decision *self)
{
    return self->value.allowed;
}

static PyObject *represent(struct decision *self)
{
    if (self->value.allowed)
        return PyUnicode_FromString("<Decision allowed>");
    const char *tier = slotgate_decision_tier(&self->value);
    return PyUnicode_FromFormat("<Decision refused: %s%s%s>",
                                slotgate_reason_name(self->value.reason), *tier ? " of the " : "",
                                tier);
}

/* --- HTTP --- */

static PyObject *headers(struct decision *self, PyObject *Py_UNUSED(unused))
{
    slotgate_headers rendered;
    size_t count = slotgate_http_headers(&self->value, &rendered);
    PyObject *result = PyDict_New();
    for (const slotgate_header *header = rendered.list; result && count--; header++) {
        PyObject *value =
            PyUnicode_DecodeLatin1(header->value.data, (Py_ssize_t)header->value.size, NULL);
        if (!value || PyDict_SetItem(result, header_names[header->index], value) < 0)
            Py_CLEAR(result);
        Py_XDECREF(value);
    }
    return result;
}

static PyObject *asgi_headers(struct decision *self, PyObject *Py_UNUSED(unused))
{
    slotgate_headers rendered;
    Py_ssize_t count = (Py_ssize_t)slotgate_http_headers(&self->value, &rendered);
    PyObject *result = PyList_New(count);
    for (Py_ssize_t i = 0; result && i < count; i++) {
        const slotgate_header *header = &rendered.list[i];
        PyObject *value =
            PyBytes_FromStringAndSize(header->value.data, (Py_ssize_t)header->value.size);
        PyObject *pair = value ? PyTuple_Pack(2, asgi_header_names[header->index], value) : NULL;
        Py_XDECREF(value);
        if (!pair || PyList_SetItem(result, i, pair) < 0)
            Py_CLEAR(result);
    }
    return result;
}

static PyObject *body(struct decision *self, PyObject *Py_UNUSED(unused))
{
    char text[SLOTGATE_BODY_MAX];
    return PyBytes_FromStringAndSize(text, (Py_ssize_t)slotgate_http_body(&self->value, text));
}

/* --- Pickling, so that a Refused can cross to another process --- */

static PyObject *reduce(struct decision *self, PyObject *Py_UNUSED(unused))
{
    const slotgate_decision *value = &self->value;
    PyObject *module = PyImport_ImportModule("slotgate._native");
    PyObject *restore = module ? PyObject_GetAttrString(module, "_restore_decision") : NULL;
    Py_XDECREF(module);
    return Py_BuildValue("N(y#y#y#y#)", restore, value, (Py_ssize_t)sizeof *value,
                         value->model.data, (Py_ssize_t)value->model.size,
                         value->original_model.data, (Py_ssize_t)value->original_model.size,
                         value->channel.data, (Py_ssize_t)value->channel.size);
}

/* The decision keeps the arguments, which its texts then point into. */
PyObject *decision_restore(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    slotgate_text whole, model, original, channel;
    if (!PyArg_ParseTuple(arguments, "y#z#z#z#", &whole.data, &whole.size, &model.data, &model.size,
                          &original.data, &original.size, &channel.data, &channel.size))
        return NULL;
    if (whole.size != sizeof(slotgate_decision))
        return error_with_message(SLOTGATE_ERROR_INVALID, "this is not a pickled decision");
    struct decision *self = decision_new(&(struct arguments){0});
    if (!self)
        return NULL;
    memcpy(&self->value, whole.data, whole.size);
    self->value.model = model;
    self->value.original_model = original;
    self->value.channel = channel;
    self->model = Py_NewRef(arguments);
    return &self->base;
}

static PyMethodDef methods[] = {
    {"__reduce__", (PyCFunction)reduce, METH_NOARGS, NULL},
    {"headers", (PyCFunction)headers, METH_NOARGS, "The HTTP headers, as a dict."},
    {"asgi_headers", (PyCFunction)asgi_headers, METH_NOARGS, "The same, as ASGI's list of pairs."},
    {"body", (PyCFunction)body, METH_NOARGS, "OpenAI's error object; empty when admitted."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Whether a request may go ahead. It is true when admitted."},
    {Py_tp_dealloc, destroy},
    {Py_tp_repr, represent},
    {Py_nb_bool, is_true},
    {Py_tp_getset, getters},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

static bool intern_header_name(unsigned index, const char *name)
{
    PyObject *bytes = PyBytes_FromString(name);
    asgi_header_names[index] = bytes ? PyObject_CallMethod(bytes, "lower", NULL) : NULL;
    Py_XDECREF(bytes);
    return asgi_header_names[index] && (header_names[index] = PyUnicode_InternFromString(name));
}

bool decision_start(PyObject *module)
{
    static PyType_Spec spec = {"slotgate.Decision", sizeof(struct decision), 0, FINAL_TYPE_FLAGS,
                               slots};
    for (unsigned i = 0; slotgate_header_name(i); i++)
        if (!intern_header_name(i, slotgate_header_name(i)))
            return false;
    return (decision_type = type_add(module, &spec));
}
