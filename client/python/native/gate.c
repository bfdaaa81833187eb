/* The part of slotgate.Gate that calls the library. */
#include "binding.h"

#include <time.h>

#define CHECK_PARAMETERS                                                                           \
    (RANGE(IP, GROUP) | RANGE(REQUESTS, OUTPUT_TOKENS) | ONLY(COST) | ONLY(PRIORITY) | ONLY(EXTRAS))
#define ACQUIRE_PARAMETERS (CHECK_PARAMETERS | ONLY(ID) | ONLY(WAIT) | ONLY(TTL))

/* A signal that another thread took, or that came just before the sleep, does not interrupt it. */
static const double longest_sleep_seconds = 0.05;
/* In a cluster, a call may have to wait for a loan, even with no `wait`. */
static const double longest_trip_ms = 300;

/* --- Opening and closing --- */

/* Takes the socket's path as bytes, or None. */
static int open_gate(struct gate *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *socket_path;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "z#", &socket_path, &size))
        return -1;
    if (self->owned) {
        error_with_message(SLOTGATE_ERROR_INVALID, "the gate is open already");
        return -1;
    }
    int result = slotgate_open(socket_path, &self->owned);
    self->handle = self->owned;
    if (result < 0)
        error_from_library(result);
    return result < 0 ? -1 : 0;
}

static void close_when_idle(struct gate *self)
{
    if (self->handle || self->calls_in_progress)
        return;
    slotgate_close(self->owned);
    self->owned = NULL;
}

static PyObject *close_gate(struct gate *self, PyObject *Py_UNUSED(unused))
{
    self->handle = NULL;
    close_when_idle(self);
    Py_RETURN_NONE;
}

static void destroy(struct gate *self)
{
    slotgate_close(self->owned);
    instance_free(&self->base);
}

slotgate *gate_handle(struct gate *gate)
{
    if (!gate->handle)
        error_with_message(SLOTGATE_ERROR_INVALID, "the gate is closed");
    return gate->handle;
}

PyThreadState *gate_release_gil(struct gate *gate)
{
    gate->calls_in_progress++;
    return PyEval_SaveThread();
}

void gate_take_gil(struct gate *gate, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    gate->calls_in_progress--;
    close_when_idle(gate);
}

/* --- Waiting. The library only asks for a pause, as it would sleep with the GIL held. --- */

static double monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

/* By time.sleep, which gevent replaces. Fails if a signal's handler raises, as Ctrl-C's does. */
static bool sleep_at_most(double seconds)
{
    seconds = seconds < longest_sleep_seconds ? seconds : longest_sleep_seconds;
    PyObject *slept = PyObject_CallMethod(imports.time, "sleep", "d", seconds);
    Py_XDECREF(slept);
    return slept && PyErr_CheckSignals() == 0;
}

/* `*deadline_ms` starts at 0. It is set here, so a call that never pauses reads no clock. */
static bool should_pause(const struct decision *decision, const slotgate_request *request,
                         double *deadline_ms)
{
    if (decision->value.pause <= 0)
        return false;
    if (*deadline_ms == 0)
        *deadline_ms = monotonic_ms() + request->wait_ms;
    return monotonic_ms() < *deadline_ms + longest_trip_ms;
}

/* --- Deciding. It takes less time than handing over the GIL would. --- */

static PyObject *check_patiently(struct gate *self, PyObject *const *values, Py_ssize_t count,
                                 PyObject *names, bool may_sleep)
{
    static struct signature signature = {.name = "check", .accepted = CHECK_PARAMETERS};
    ARGUMENTS(arguments);
    slotgate_request request;
    if (!arguments_gather(&signature, values, count, names, &arguments) ||
        !arguments_request(&arguments, &request))
        return NULL;
    request.no_sleep = true;
    for (double deadline_ms = 0;;) {
        struct decision *decision = gate_handle(self) ? decision_new(&arguments) : NULL;
        if (!decision)
            return NULL;
        int result = slotgate_check(self->handle, &request, &decision->value);
        if (result < 0)
            return decision_raise(decision, result);
        if (result == 0 || !may_sleep || !should_pause(decision, &request, &deadline_ms))
            return &decision->base;
        double pause = decision->value.pause;
        Py_DECREF(&decision->base);
        if (!sleep_at_most(pause))
            return NULL;
    }
}

static PyObject *check(struct gate *self, PyObject *const *values, Py_ssize_t count,
                       PyObject *names)
{
    return check_patiently(self, values, count, names, true);
}

static PyObject *try_check(struct gate *self, PyObject *const *values, Py_ssize_t count,
                           PyObject *names)
{
    return check_patiently(self, values, count, names, false);
}

/* Returns the lease, or else the decision, which is then `refusal` too and may ask for a pause. */
static PyObject *try_once(struct gate *self, const struct arguments *arguments,
                          const slotgate_request *request, struct decision **refusal)
{
    *refusal = NULL;
    struct lease *lease = gate_handle(self) ? lease_new(self, arguments) : NULL;
    if (!lease)
        return NULL;
    int result = slotgate_acquire(self->handle, request, &lease->decision->value, &lease->value);
    lease->is_open = result == SLOTGATE_OK;
    if (lease->is_open)
        return &lease->base;
    if (result < 0)
        error_from_library(result);
    else
        *refusal = (struct decision *)Py_NewRef(&lease->decision->base);
    Py_DECREF(&lease->base);
    return (PyObject *)*refusal;
}

static bool read_acquire(PyObject *const *values, Py_ssize_t count, PyObject *names,
                         struct arguments *arguments, slotgate_request *request)
{
    static struct signature signature = {.name = "acquire", .accepted = ACQUIRE_PARAMETERS};
    if (!arguments_gather(&signature, values, count, names, arguments) ||
        !arguments_request(arguments, request))
        return false;
    request->no_sleep = true;
    return true;
}

static PyObject *try_acquire(struct gate *self, PyObject *const *values, Py_ssize_t count,
                             PyObject *names)
{
    ARGUMENTS(arguments);
    slotgate_request request;
    struct decision *refusal;
    if (!read_acquire(values, count, names, &arguments, &request))
        return NULL;
    return try_once(self, &arguments, &request, &refusal);
}

static PyObject *acquire(struct gate *self, PyObject *const *values, Py_ssize_t count,
                         PyObject *names)
{
    ARGUMENTS(arguments);
    slotgate_request request;
    if (!read_acquire(values, count, names, &arguments, &request))
        return NULL;
    for (double deadline_ms = 0;;) {
        struct decision *refusal;
        PyObject *lease = try_once(self, &arguments, &request, &refusal);
        if (!refusal)
            return lease;
        if (!should_pause(refusal, &request, &deadline_ms))
            return decision_raise(refusal, refusal->value.reason);
        double pause = refusal->value.pause;
        Py_DECREF(&refusal->base);
        if (!sleep_at_most(pause))
            return NULL;
        double left_ms = deadline_ms - monotonic_ms();
        request.wait_ms = left_ms > 0 ? (uint32_t)(left_ms + 0.999) : 0;
    }
}

/* --- The other calls --- */

static PyObject *consume(struct gate *self, PyObject *const *values, Py_ssize_t count,
                         PyObject *names)
{
    static struct signature signature = {.name = "consume",
                                         .accepted =
                                             TEXT_PARAMETERS | USAGE_PARAMETERS | ONLY(EXTRAS),
                                         .positional = ONLY(USAGE)};
    ARGUMENTS(arguments);
    slotgate_request request;
    slotgate_usage usage;
    if (!arguments_gather(&signature, values, count, names, &arguments) ||
        !arguments_keys(&arguments, &request) || !usage_read(&arguments, false, &usage))
        return NULL;
    slotgate *handle = gate_handle(self);
    if (!handle)
        return NULL;
    PyThreadState *thread = gate_release_gil(self);
    int result = slotgate_consume(handle, &request, &usage);
    gate_take_gil(self, thread);
    return none_or_error(result);
}

static PyObject *cooldown(struct gate *self, PyObject *const *values, Py_ssize_t count,
                          PyObject *names)
{
    enum { BOTH = ONLY(CHANNEL) | ONLY(SECONDS) };
    static struct signature signature = {.name = "cooldown", .accepted = BOTH, .positional = BOTH};
    ARGUMENTS(arguments);
    slotgate_request request;
    uint32_t duration_ms = 0;
    if (!arguments_gather(&signature, values, count, names, &arguments))
        return NULL;
    if (arguments.given != BOTH)
        return PyErr_Format(PyExc_TypeError, "cooldown() needs a channel and seconds");
    if (!arguments_keys(&arguments, &request) ||
        !arguments_milliseconds(&arguments, PARAMETER_SECONDS, &duration_ms) || !gate_handle(self))
        return NULL;
    int result = slotgate_cooldown(self->handle, request.channel, duration_ms);
    if (result == SLOTGATE_FULL)
        return error_with_message(SLOTGATE_ERROR_SYSTEM,
                                  "the channel tier is full: raise capacity.channel");
    return none_or_error(result);
}

static PyMethodDef methods[] = {
    FAST_METHOD("check", check, "Admits or refuses, and counts the request. Returns a Decision."),
    FAST_METHOD("acquire", acquire, "As check, and returns a Lease. A refusal raises Refused."),
    FAST_METHOD("_try_check", try_check, NULL),
    FAST_METHOD("_try_acquire", try_acquire, NULL),
    FAST_METHOD("consume", consume, "Books usage after the fact. Returns once it is on disk."),
    FAST_METHOD("cooldown", cooldown, "Refuses a channel to all workers for some seconds."),
    {"close", (PyCFunction)close_gate, METH_NOARGS, "Detaches. Open leases are abandoned."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_init, open_gate},
    {Py_tp_dealloc, destroy},
    {Py_tp_methods, methods},
    {0},
};

bool gate_start(PyObject *module)
{
    static PyType_Spec spec = {"slotgate._native.BaseGate", sizeof(struct gate), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_BASETYPE,
                               slots};
    return type_add(module, &spec);
}
