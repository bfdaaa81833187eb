/* What the extension's files share. A function that fails has set a Python exception. */
#pragma once

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <slotgate.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
// clang-format off
#define FAST_METHOD(name, function, help) \
    {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL | METH_KEYWORDS, help}
// clang-format on
#define FINAL_TYPE_FLAGS                                                                           \
    (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* --- module.c --- */

/* The parts of the package that are written in Python. */
struct imports {
    PyObject *refused, *quota, *mapping, *decimal, *time, *to_dollars, *to_nanodollars,
        *settle_async;
};
extern struct imports imports;

/* These return NULL. The first gives the library's own message. */
PyObject *error_from_library(int error);
PyObject *error_with_message(int error, const char *format, ...);
PyObject *none_or_error(int result);

/* Left out is None. Bytes that are not UTF-8 survive a round trip, as in file names. */
PyObject *text_to_object(slotgate_text text);
PyTypeObject *type_add(PyObject *module, PyType_Spec *spec);
void instance_free(PyObject *self);

/* --- arguments.c --- */

enum parameter {
    PARAMETER_IP,
    PARAMETER_TOKEN,
    PARAMETER_USER,
    PARAMETER_CHANNEL,
    PARAMETER_MODEL,
    PARAMETER_TOKEN_PLAN,
    PARAMETER_USER_PLAN,
    PARAMETER_GROUP,
    PARAMETER_ID, /* the last text */
    PARAMETER_EXTRAS,
    PARAMETER_REQUESTS,
    PARAMETER_INPUT_TOKENS,
    PARAMETER_OUTPUT_TOKENS,
    PARAMETER_CACHE_READ_TOKENS,
    PARAMETER_CACHE_WRITE_TOKENS,
    PARAMETER_REASONING_TOKENS,
    PARAMETER_COST,
    PARAMETER_PRIORITY,
    PARAMETER_WAIT,
    PARAMETER_TTL,
    PARAMETER_USAGE,
    PARAMETER_DURABLE,
    PARAMETER_FAILED,
    PARAMETER_SECONDS,
    PARAMETER_COUNT
};

/* Sets of parameters. */
#define ONLY(name) (1U << PARAMETER_##name)
#define RANGE(first, last) (2 * ONLY(last) - ONLY(first))
#define TEXT_PARAMETERS RANGE(IP, ID)
#define COUNT_PARAMETERS RANGE(INPUT_TOKENS, REASONING_TOKENS)
#define USAGE_PARAMETERS (ONLY(USAGE) | COUNT_PARAMETERS | ONLY(COST))

struct signature {
    const char *name;
    uint32_t accepted;
    uint32_t positional; /* in the order of the enum */
    /* A call site passes the same tuple of names each time, so the last one is kept, resolved. */
    PyObject *names;
    uint32_t named;
    Py_ssize_t name_count;
    uint8_t places[PARAMETER_COUNT];
};

struct arguments {
    uint32_t given; /* None counts as left out */
    PyObject *values[PARAMETER_COUNT];
    PyObject *temporaries; /* a list of texts that had to be encoded, or NULL */
    slotgate_extra extras[SLOTGATE_EXTRAS_MAX];
};

static inline void arguments_release(struct arguments *arguments)
{
    Py_XDECREF(arguments->temporaries);
}

/* Declares a `struct arguments` that is released with its scope. */
#define ARGUMENTS(name)                                                                            \
    __attribute__((cleanup(arguments_release))) struct arguments name;                             \
    name.temporaries = NULL

bool arguments_start(void);
bool arguments_gather(struct signature *signature, PyObject *const *values, Py_ssize_t count,
                      PyObject *names, struct arguments *arguments);
/* Each of these leaves `result` alone when the parameter was left out. */
bool arguments_count(const struct arguments *arguments, enum parameter which, uint64_t *result);
bool arguments_milliseconds(const struct arguments *arguments, enum parameter which,
                            uint32_t *result);
bool arguments_cost(const struct arguments *arguments, uint64_t *nanodollars, bool *has_cost);
bool arguments_flag(const struct arguments *arguments, enum parameter which, bool *result);
/* The texts live as long as the arguments. `keys` reads only them; `request` reads the rest too. */
bool arguments_keys(struct arguments *arguments, slotgate_request *request);
bool arguments_request(struct arguments *arguments, slotgate_request *request);

/* --- usage.c --- */

bool usage_start(void);
/* `partial` is for an update. */
bool usage_read(const struct arguments *arguments, bool partial, slotgate_usage *usage);

/* --- decision.c --- */

struct decision {
    PyObject base;
    PyObject *model, *channel; /* the request's, which `value` points into; or NULL */
    slotgate_decision value;
};

bool decision_start(PyObject *module);
/* For the library to fill. It keeps the request's texts alive. */
struct decision *decision_new(const struct arguments *arguments);
/* Raises Refused or the error, and drops the decision. Returns NULL. */
PyObject *decision_raise(struct decision *decision, int result);
PyObject *decision_unavailable(PyObject *module, PyObject *unused);
/* For pickle. */
PyObject *decision_restore(PyObject *module, PyObject *arguments);

/* --- gate.c --- */

struct gate {
    PyObject base;
    slotgate *handle; /* NULL once closed */
    slotgate *owned;  /* outlasts `handle` while calls are in progress without the GIL */
    unsigned calls_in_progress;
};

bool gate_start(PyObject *module);
/* Ask just before each use: reading an argument can run code that closes the gate. */
slotgate *gate_handle(struct gate *gate);
/* Around a call that may use the socket. */
PyThreadState *gate_release_gil(struct gate *gate);
void gate_take_gil(struct gate *gate, PyThreadState *thread);

/* --- lease.c --- */

struct lease {
    PyObject base;
    struct gate *gate;
    struct decision *decision, *route; /* `route` is the last reroute's, or NULL */
    PyObject *group;                   /* the acquire's, or NULL */
    unsigned forks;                    /* of the process that acquired it */
    bool is_open;
    slotgate_lease value;
};

bool lease_start(PyObject *module);
/* Not open yet. It has a decision for the library to fill. */
struct lease *lease_new(struct gate *gate, const struct arguments *arguments);

/* --- caller.c, admin.c --- */

bool caller_start(PyObject *module);
PyObject *admin_call(PyObject *module, PyObject *arguments);
