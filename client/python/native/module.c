/* The module slotgate._native: its start, its errors, and what all its types share. */
#include "binding.h"

struct imports imports;

static const char *const error_names[] = {
    [0] = "Error",
    [-SLOTGATE_ERROR_INVALID] = "InvalidArgument",
    [-SLOTGATE_ERROR_UNKNOWN_PLAN] = "UnknownPlan",
    [-SLOTGATE_ERROR_UNKNOWN_GROUP] = "UnknownGroup",
    [-SLOTGATE_ERROR_NO_PRICE] = "NoPrice",
    [-SLOTGATE_ERROR_NO_SEGMENT] = "NoSegment",
    [-SLOTGATE_ERROR_NO_DAEMON] = "NoDaemon",
    [-SLOTGATE_ERROR_TIMEOUT] = "Timeout",
    [-SLOTGATE_ERROR_CONFLICT] = "Conflict",
    [-SLOTGATE_ERROR_CLOSED] = "LeaseClosed",
    [-SLOTGATE_ERROR_DENIED] = "Denied",
    [-SLOTGATE_ERROR_SYSTEM] = "SystemFailure",
};
static PyObject *error_types[COUNT_OF(error_names)];

PyObject *error_with_message(int error, const char *format, ...)
{
    size_t index = (size_t)-error;
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(error_types[index < COUNT_OF(error_types) ? index : 0], format, arguments);
    va_end(arguments);
    return NULL;
}

PyObject *error_from_library(int error)
{
    return error_with_message(error, "%s", slotgate_last_error());
}

PyObject *none_or_error(int result)
{
    return result < 0 ? error_from_library(result) : Py_NewRef(Py_None);
}

PyObject *text_to_object(slotgate_text text)
{
    if (!text.data)
        Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, "surrogateescape");
}

PyTypeObject *type_add(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

void instance_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static bool import(const char *module_name, const char *name, PyObject **result)
{
    PyObject *module = PyImport_ImportModule(module_name);
    *result = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *result;
}

static bool import_all(void)
{
    for (size_t i = 0; i < COUNT_OF(error_names); i++)
        if (!import("slotgate._errors", error_names[i], &error_types[i]))
            return false;
    return import("slotgate._errors", "Refused", &imports.refused) &&
           import("slotgate._values", "Quota", &imports.quota) &&
           import("slotgate._values", "to_dollars", &imports.to_dollars) &&
           import("slotgate._values", "to_nanodollars", &imports.to_nanodollars) &&
           import("slotgate._settling", "settle_async", &imports.settle_async) &&
           import("collections.abc", "Mapping", &imports.mapping) &&
           import("decimal", "Decimal", &imports.decimal) &&
           (imports.time = PyImport_ImportModule("time"));
}

static PyMethodDef functions[] = {
    {"admin_call", admin_call, METH_VARARGS, "Makes a call of the daemon's protocol."},
    {"_restore_decision", decision_restore, METH_VARARGS, NULL},
    {"unavailable", decision_unavailable, METH_NOARGS, "The decision when none can be made."},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "slotgate._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && import_all() && arguments_start() && usage_start() && decision_start(module) &&
        gate_start(module) && lease_start(module) && caller_start(module))
        return module;
    Py_XDECREF(module);
    return NULL;
}
