/* A call of the daemon's protocol. Its answer is recorded without the GIL, and then built. */
#include "binding.h"

/* Each value is followed by the bytes of its text. */
static int record(void *stream, const slotgate_value *value)
{
    size_t size = value->text.size;
    bool written = fwrite(value, sizeof *value, 1, stream) == 1 &&
                   (!size || fwrite(value->text.data, size, 1, stream) == 1);
    return !written;
}

static slotgate_value replay(const char **cursor)
{
    slotgate_value value;
    memcpy(&value, *cursor, sizeof value);
    value.text.data = *cursor + sizeof value;
    *cursor = value.text.data + value.text.size;
    return value;
}

static PyObject *build(slotgate_value value, const char **cursor);

static PyObject *fill(PyObject *container, const char **cursor)
{
    for (slotgate_value value; container && (value = replay(cursor)).type != SLOTGATE_VALUE_END;) {
        PyObject *member = build(value, cursor);
        if (!member || (value.name ? PyDict_SetItemString(container, value.name, member)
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
        return PyObject_CallFunction(imports.decimal, "N", text_to_object(value.text));
    case SLOTGATE_VALUE_OBJECT:
        return fill(PyDict_New(), cursor);
    case SLOTGATE_VALUE_LIST:
        return fill(PyList_New(0), cursor);
    default:
        Py_RETURN_NONE;
    }
}

struct question {
    const char *socket_path, *call;
    unsigned timeout_ms;
    slotgate_argument *arguments;
    size_t count;
};

/* A connection for each call makes an Admin safe to share between threads. */
static int ask(const struct question *question, FILE *stream)
{
    slotgate_admin *admin;
    int result = slotgate_admin_open(question->socket_path, question->timeout_ms, &admin);
    if (result == 0)
        result = slotgate_admin_call(admin, question->call, question->arguments, question->count,
                                     record, stream);
    slotgate_admin_close(admin);
    return result;
}

static PyObject *answer(const struct question *question)
{
    char *recording;
    size_t size;
    FILE *stream = open_memstream(&recording, &size);
    if (!stream)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    int result = ask(question, stream);
    PyEval_RestoreThread(thread);
    bool is_whole = fclose(stream) == 0 && result == 0;
    const char *cursor = recording;
    PyObject *built = is_whole     ? build(replay(&cursor), &cursor)
                      : result < 0 ? error_from_library(result)
                                   : PyErr_NoMemory();
    free(recording);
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
