/* slotgate.Lease, which ends with its block or its last reference if nothing has ended it. */
#include "binding.h"

#include <pthread.h>
#include <structmember.h>

static PyTypeObject *lease_type;
/* A lease is too large for Python's own allocator, and most die before the next is made. */
static struct lease *spare_block;
/* Counted by libc's hook, since some servers fork without running Python's. */
static unsigned forks;

static void count_fork(void)
{
    forks++;
}

struct lease *lease_new(struct gate *gate, const struct arguments *arguments)
{
    struct decision *decision = decision_new(arguments);
    if (!decision)
        return NULL;
    struct lease *self = spare_block ? spare_block : PyObject_Malloc(sizeof *self);
    spare_block = NULL;
    if (!self) {
        Py_DECREF(&decision->base);
        return (void *)PyErr_NoMemory();
    }
    PyObject_Init(&self->base, lease_type);
    self->gate = (struct gate *)Py_NewRef(&gate->base);
    self->decision = decision;
    self->route = NULL;
    self->forks = forks;
    self->group =
        arguments->given & ONLY(GROUP) ? Py_NewRef(arguments->values[PARAMETER_GROUP]) : NULL;
    self->is_open = false;
    return self;
}

/* --- Ending by itself. These raise nothing. --- */

static bool is_ours_and_open(const struct lease *self)
{
    return self->is_open && self->forks == forks && self->gate->handle;
}

static void finish(struct lease *self, bool failed)
{
    if (is_ours_and_open(self))
        slotgate_abandon(self->gate->handle, &self->value, failed);
    self->is_open = false;
}

static bool renew(struct lease *self)
{
    return is_ours_and_open(self) && slotgate_renew(self->gate->handle, &self->value) == 0;
}

static void destroy(struct lease *self)
{
    finish(self, false);
    Py_XDECREF((PyObject *)self->route);
    Py_XDECREF(self->group);
    Py_DECREF(&self->decision->base);
    Py_DECREF(&self->gate->base);
    if (spare_block)
        PyObject_Free(self);
    else
        spare_block = self;
    Py_DECREF((PyObject *)lease_type);
}

static PyObject *enter_block(PyObject *self, PyObject *Py_UNUSED(unused))
{
    return Py_NewRef(self);
}

/* Ctrl-C, a cancelled task and a closed generator are hang-ups, not errors: the call may have cost
 * something. */
static PyObject *exit_block(struct lease *self, PyObject *const *values, Py_ssize_t count,
                            PyObject *Py_UNUSED(names))
{
    if (self->is_open)
        finish(self, count > 0 && PyErr_GivenExceptionMatches(values[0], PyExc_Exception));
    Py_RETURN_NONE;
}

static PyObject *finish_quietly(struct lease *self, PyObject *failed)
{
    finish(self, failed == Py_True);
    Py_RETURN_NONE;
}

static PyObject *renew_quietly(struct lease *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(renew(self));
}

/* --- The calls --- */

static slotgate *handle_for(struct lease *self)
{
    if (self->forks == forks)
        return gate_handle(self->gate);
    error_with_message(SLOTGATE_ERROR_CLOSED, "the lease belongs to the parent of this process");
    return NULL;
}

/* Usage that cannot be read still shows that the call has cost something. Returns NULL. */
static PyObject *note_unreadable_usage(struct lease *self)
{
    if (is_ours_and_open(self))
        slotgate_update(self->gate->handle, &self->value, NULL);
    return NULL;
}

/* Settles, or cancels if there is no usage. It works on a copy, which no other thread touches. */
static int end_by_socket(struct lease *self, const slotgate_usage *usage, int flags)
{
    slotgate *handle = self->gate->handle;
    slotgate_lease copy = self->value;
    PyThreadState *thread = gate_release_gil(self->gate);
    int result =
        usage ? slotgate_settle(handle, &copy, usage, flags) : slotgate_cancel(handle, &copy);
    gate_take_gil(self->gate, thread);
    self->value = copy;
    return result;
}

/* A lease that has just been renewed ends in the segment. Any other needs the daemon. */
static PyObject *end(struct lease *self, const slotgate_usage *usage, bool durable)
{
    slotgate *handle = handle_for(self);
    if (!handle)
        return NULL;
    bool in_segment = renew(self);
    int result = 0;
    if (in_segment) {
        result = usage ? slotgate_settle(handle, &self->value, usage, 0)
                       : slotgate_cancel(handle, &self->value);
        self->is_open = result != 0;
    }
    if (result == 0 && (durable || !in_segment))
        result = end_by_socket(self, usage, durable ? SLOTGATE_DURABLE : 0);
    self->is_open = self->is_open && result != 0;
    return none_or_error(result);
}

static PyObject *settle(struct lease *self, PyObject *const *values, Py_ssize_t count,
                        PyObject *names)
{
    static struct signature signature = {
        .name = "settle", .accepted = USAGE_PARAMETERS | ONLY(DURABLE), .positional = ONLY(USAGE)};
    ARGUMENTS(arguments);
    slotgate_usage usage;
    bool durable = false;
    if (!arguments_gather(&signature, values, count, names, &arguments) ||
        !usage_read(&arguments, false, &usage) ||
        !arguments_flag(&arguments, PARAMETER_DURABLE, &durable))
        return note_unreadable_usage(self);
    return end(self, &usage, durable);
}

static PyObject *settle_async(PyObject *self, PyObject *positional, PyObject *named)
{
    PyObject *bound = PyObject_CallMethod(imports.settle_async, "__get__", "O", self);
    PyObject *coroutine = bound ? PyObject_Call(bound, positional, named) : NULL;
    Py_XDECREF(bound);
    return coroutine;
}

static PyObject *cancel(struct lease *self, PyObject *Py_UNUSED(unused))
{
    return end(self, NULL, false);
}

static PyObject *update(struct lease *self, PyObject *const *values, Py_ssize_t count,
                        PyObject *names)
{
    static struct signature signature = {
        .name = "update", .accepted = USAGE_PARAMETERS, .positional = ONLY(USAGE)};
    ARGUMENTS(arguments);
    slotgate_usage usage;
    if (!arguments_gather(&signature, values, count, names, &arguments) ||
        (arguments.given && !usage_read(&arguments, true, &usage)))
        return note_unreadable_usage(self);
    if (!handle_for(self))
        return NULL;
    return none_or_error(
        slotgate_update(self->gate->handle, &self->value, arguments.given ? &usage : NULL));
}

static PyObject *abandon(struct lease *self, PyObject *const *values, Py_ssize_t count,
                         PyObject *names)
{
    static struct signature signature = {.name = "abandon", .accepted = ONLY(FAILED)};
    ARGUMENTS(arguments);
    bool failed = false;
    if (!arguments_gather(&signature, values, count, names, &arguments) ||
        !arguments_flag(&arguments, PARAMETER_FAILED, &failed) || !handle_for(self))
        return NULL;
    int result = slotgate_abandon(self->gate->handle, &self->value, failed);
    self->is_open = self->is_open && result != 0;
    return none_or_error(result);
}

static PyObject *reroute(struct lease *self, PyObject *const *values, Py_ssize_t count,
                         PyObject *names)
{
    static struct signature signature = {.name = "reroute",
                                         .accepted = ONLY(CHANNEL) | ONLY(GROUP) | ONLY(PRIORITY)};
    ARGUMENTS(arguments);
    slotgate_request request;
    if (!arguments_gather(&signature, values, count, names, &arguments))
        return NULL;
    if (self->group && !(arguments.given & (ONLY(CHANNEL) | ONLY(GROUP)))) {
        arguments.values[PARAMETER_GROUP] = self->group;
        arguments.given |= ONLY(GROUP);
    }
    if (!arguments_request(&arguments, &request) || !handle_for(self))
        return NULL;
    struct decision *route = decision_new(&arguments);
    if (!route)
        return NULL;
    request.model = self->decision->value.model;
    route->model = Py_NewRef(&self->decision->base);
    int result = slotgate_reroute(self->gate->handle, &self->value, &request, &route->value);
    if (result != SLOTGATE_OK)
        return decision_raise(route, result);
    PyObject *earlier = (PyObject *)self->route;
    self->route = route;
    Py_INCREF(&route->base);
    Py_XDECREF(earlier);
    return &route->base;
}

/* --- The type --- */

static PyObject *get_model(PyObject *self, void *Py_UNUSED(closure))
{
    return text_to_object(((struct lease *)self)->decision->value.model);
}

static PyObject *get_channel(PyObject *object, void *Py_UNUSED(closure))
{
    struct lease *self = (struct lease *)object;
    return text_to_object((self->route ? self->route : self->decision)->value.channel);
}

static PyObject *get_open(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(is_ours_and_open((struct lease *)self));
}

static PyGetSetDef getters[] = {
    {"open", get_open, NULL, "False once it has been settled, cancelled or abandoned.", NULL},
    {"model", get_model, NULL, "The model to call, after any downgrade.", NULL},
    {"channel", get_channel, NULL, "The channel to use, after any reroute.", NULL},
    {0},
};

static PyMemberDef members[] = {
    {"decision", T_OBJECT_EX, offsetof(struct lease, decision), READONLY, "What admitted it."},
    {"gate", T_OBJECT_EX, offsetof(struct lease, gate), READONLY, "The gate that it came from."},
    {0},
};

static PyMethodDef methods[] = {
    FAST_METHOD("settle", settle, "Ends it with the real usage."),
    {"settle_async", (PyCFunction)(void (*)(void))settle_async, METH_VARARGS | METH_KEYWORDS,
     "As settle, but any call to the daemon is made in a thread."},
    {"renew", (PyCFunction)renew_quietly, METH_NOARGS, "Starts its ttl again. False if too late."},
    FAST_METHOD("update", update, "Notes the usage so far, if any is given, and renews it."),
    {"cancel", (PyCFunction)cancel, METH_NOARGS, "Ends it at no cost. The request stays counted."},
    FAST_METHOD("abandon", abandon, "Ends it at its last update, or else its estimate."),
    FAST_METHOD("reroute", reroute, "Moves it to another channel. A refusal raises Refused."),
    {"__enter__", enter_block, METH_NOARGS, NULL},
    FAST_METHOD("__exit__", exit_block, NULL),
    {"_finish", (PyCFunction)finish_quietly, METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "An admitted request's seats, and the hold of its estimate."},
    {Py_tp_dealloc, destroy},
    {Py_tp_getset, getters},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

bool lease_start(PyObject *module)
{
    static PyType_Spec spec = {"slotgate.Lease", sizeof(struct lease), 0, FINAL_TYPE_FLAGS, slots};
    if (pthread_atfork(NULL, NULL, count_fork) != 0)
        return PyErr_NoMemory();
    return (lease_type = type_add(module, &spec));
}
