/* Asks the library for the address and the token in an HTTP request. */
#include "binding.h"

struct proxies {
    PyObject base;
    slotgate_proxies *value;
};

static bool read_bytes(PyObject *bytes, slotgate_text *text)
{
    *text = (slotgate_text){0};
    return bytes == Py_None ||
           PyBytes_AsStringAndSize(bytes, (char **)&text->data, (Py_ssize_t *)&text->size) == 0;
}

static bool parse_networks(PyObject *networks, slotgate_proxies **proxies)
{
    Py_ssize_t count = PyTuple_Size(networks), done = 0;
    slotgate_text *texts = PyMem_Calloc((size_t)count + 1, sizeof *texts);
    if (!texts)
        return PyErr_NoMemory();
    while (done < count && read_bytes(PyTuple_GetItem(networks, done), &texts[done]))
        done++;
    int result = done == count ? slotgate_proxies_new(texts, (size_t)count, proxies) : 0;
    if (result < 0)
        error_from_library(result);
    PyMem_Free(texts);
    return *proxies;
}

static PyObject *create(PyTypeObject *type, PyObject *networks, PyObject *Py_UNUSED(keywords))
{
    struct proxies *self = (struct proxies *)PyType_GenericAlloc(type, 0);
    if (self && !parse_networks(networks, &self->value))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(struct proxies *self)
{
    slotgate_proxies_free(self->value);
    instance_free(&self->base);
}

static PyObject *find_caller(struct proxies *self, PyObject *const *values, Py_ssize_t count,
                             PyObject *Py_UNUSED(names))
{
    slotgate_text peer, forwarded, authorization, api_key, found;
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "find_caller() takes 4 positional arguments");
    if (!read_bytes(values[0], &peer) || !read_bytes(values[1], &forwarded) ||
        !read_bytes(values[2], &authorization) || !read_bytes(values[3], &api_key))
        return NULL;
    int result = slotgate_request_token(authorization, api_key, &found);
    if (result < 0)
        return error_from_library(result);
    PyObject *ip = text_to_object(slotgate_client_address(self->value, peer, &forwarded, 1));
    PyObject *token = ip ? text_to_object(found) : NULL;
    PyObject *pair = token ? PyTuple_Pack(2, ip, token) : NULL;
    Py_XDECREF(ip);
    Py_XDECREF(token);
    return pair;
}

static PyMethodDef methods[] = {
    FAST_METHOD("find_caller", find_caller, "The address and the token, each None if missing."),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, create},
    {Py_tp_dealloc, destroy},
    {Py_tp_methods, methods},
    {0},
};

bool caller_start(PyObject *module)
{
    static PyType_Spec spec = {"slotgate._native.Proxies", sizeof(struct proxies), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots};
    return type_add(module, &spec);
}
