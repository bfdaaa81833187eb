/* A call of the daemon's protocol. Its answer is recorded without the GIL, and then built. */
#include "binding.h"

/* A value in half the room. The bytes of its text follow it. */
struct recorded {
    const char *name;
    union {
        int64_t integer;
        double real;
    };
    uint32_t type, text_size;
};

struct recording {
    char *bytes;
    size_t size, room;
};

static int record(void *context, const slotgate_value *value)
{
    struct recording *recording = context;
    struct recorded head = {
        value->name, {value->integer}, (uint32_t)value->type, (uint32_t)value->text.size};
    if (value->type == SLOTGATE_VALUE_REAL)
        head.real = value->real;
    size_t size = recording->size + sizeof head + head.text_size;
    if (size > recording->room) {
        char *grown = realloc(recording->bytes, 2 * size);
        if (!grown)
            return 1;
        recording->bytes = grown;
        recording->room = 2 * size;
    }
    memcpy(recording->bytes + recording->size, &head, sizeof head);
    if (head.text_size)
        memcpy(recording->bytes + size - head.text_size, value->text.data, head.text_size);
    recording->size = size;
    return 0;
}

static slotgate_value replay(const char **cursor)
{
    struct recorded head;
    memcpy(&head, *cursor, sizeof head);
    slotgate_text text = {*cursor + sizeof head, head.text_size};
    *cursor = text.data + text.size;
    return (slotgate_value){(int)head.type, head.name, head.integer, head.real, text};
}

static PyObject *build(slotgate_value value, const char **cursor);

/* The library's names never move, so a row's keys are nearly always those made for the last row. */
static int set_member(PyObject *object, const char *name, PyObject *member)
{
    static struct known_name {
        const char *name;
        PyObject *key;
    } recent[1021];
    struct known_name *entry = &recent[(uintptr_t)name % COUNT_OF(recent)];
    if (entry->name != name) {
        PyObject *key = PyUnicode_InternFromString(name);
        if (!key)
            return -1;
        Py_XDECREF(entry->key);
        entry->name = name;
        entry->key = key;
    }
    return PyDict_SetItem(object, entry->key, member);
}

static PyObject *build_dollars(slotgate_text digits)
{
    PyObject *text = text_to_object(digits);
    PyObject *dollars = text ? PyObject_CallFunctionObjArgs(imports.decimal, text, NULL) : NULL;
    Py_XDECREF(text);
    return dollars;
}

static PyObject *fill(PyObject *container, const char **cursor)
{
    for (slotgate_value value; container && (value = replay(cursor)).type != SLOTGATE_VALUE_END;) {
        PyObject *member = build(value, cursor);
        if (!member || (value.name ? set_member(container, value.name, member)
                                   : PyList_Append(container, member)) < 0)
            Py_CLEAR(container);
        Py_XDECREF(member);
    }
    return container;
}

static PyObject *build(slotgate_value value, const char **cursor)
{
    switch (value.type) {
    case SLOTGATE_VALUE_BOOLEAN:
        return PyBool_FromLong(value.integer != 0);
    case SLOTGATE_VALUE_INTEGER:
        return PyLong_FromLongLong(value.integer);
    case SLOTGATE_VALUE_REAL:
        return PyFloat_FromDouble(value.real);
    case SLOTGATE_VALUE_TEXT:
        return text_to_object(value.text);
    case SLOTGATE_VALUE_DOLLARS:
        return build_dollars(value.text);
    case SLOTGATE_VALUE_OBJECT:
        return fill(PyDict_New(), cursor);
    case SLOTGATE_VALUE_LIST:
        return fill(PyList_New(0), cursor);
    default:
        Py_RETURN_NONE;
    }
}

/* An answer has no cycles, yet the collector would walk all of it again and again as it grows. */
static PyObject *build_whole(const char *cursor)
{
    int was_collecting = PyGC_Disable();
    PyObject *built = build(replay(&cursor), &cursor);
    if (was_collecting)
        PyGC_Enable();
    return built;
}

struct question {
    const char *socket_path, *call;
    unsigned timeout_ms;
    slotgate_argument *arguments;
    size_t count;
};

/* A connection for each call makes an Admin safe to share between threads. */
static int ask(const struct question *question, struct recording *recording)
{
    slotgate_admin *admin;
    int result = slotgate_admin_open(question->socket_path, question->timeout_ms, &admin);
    if (result == 0)
        result = slotgate_admin_call(admin, question->call, question->arguments, question->count,
                                     record, recording);
    slotgate_admin_close(admin);
    return result;
}

static PyObject *answer(const struct question *question)
{
    struct recording recording = {0};
    PyThreadState *thread = PyEval_SaveThread();
    int result = ask(question, &recording);
    PyEval_RestoreThread(thread);
    PyObject *built = result == 0  ? build_whole(recording.bytes)
                      : result < 0 ? error_from_library(result)
                                   : PyErr_NoMemory();
    free(recording.bytes);
    return built;
}

static bool read_pair(PyObject *pair, slotgate_argument *argument)
{
    return PyArg_Parse(pair, "(sy#)", &argument->name, &argument->value.data,
                       (Py_ssize_t *)&argument->value.size);
}

PyObject *admin_call(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct question question;
    PyObject *pairs;
    Py_ssize_t path_size;
    if (!PyArg_ParseTuple(arguments, "z#IsO!", &question.socket_path, &path_size,
                          &question.timeout_ms, &question.call, &PyTuple_Type, &pairs))
        return NULL;
    question.count = (size_t)PyTuple_Size(pairs);
    if (!(question.arguments = PyMem_Calloc(question.count + 1, sizeof *question.arguments)))
        return PyErr_NoMemory();
    size_t done = 0;
    while (done < question.count &&
           read_pair(PyTuple_GetItem(pairs, (Py_ssize_t)done), &question.arguments[done]))
        done++;
    PyObject *result = done == question.count ? answer(&question) : NULL;
    PyMem_Free(question.arguments);
    return result;
}
