/* Carries out the protocol's calls, whichever way they arrive. Use it from the loop.
 *
 * Only work of a fixed, small size runs on the loop. The rest runs on four threads: one for
 * changes, which so come one at a time and in order, and one each for look-ups, reports and
 * backups. */
#pragma once

#include <ev.h>

#include "daemon/call/call.h"

struct control;

/* The response lasts until this returns. */
typedef void control_answered(const Slotgate__Response *response, void *context);

/* `reloaded` is called on the loop after each reload, with whether the file was taken. */
struct control *control_open(struct ev_loop *loop, const struct services *services,
                             void (*reloaded)(bool applied, void *context), void *context);
/* Calls `answered` once, on the loop, now or later. The request and the caller's name must last
 * until then. */
void control_call(struct control *control, const Slotgate__Request *request,
                  const struct caller *caller, control_answered *answered, void *context);
/* Calls `run` in its turn on the thread of changes, and then `done` on the loop. Fails, and calls
 * neither, once the daemon is stopping. */
bool control_run_change(struct control *control, void (*run)(const struct services *, void *),
                        void (*done)(void *), void *context);
/* Whether the call does more than read. */
bool control_is_change(const Slotgate__Request *request);
/* Refuses new calls, and runs the loop until those begun are answered. */
void control_drain(struct control *control);
/* After control_drain. NULL is passed over. */
void control_close(struct control *control);
