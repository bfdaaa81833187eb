/* Finds a host's addresses on a thread, since hiredis would do it on the loop. */
#pragma once

#include <ev.h>

struct lookup;

/* `addresses` are numeric, end with NULL, and are the callee's, for g_strfreev. Where there are
 * none, `fault` says why. The lookup is over, and is not to be cancelled. */
typedef void lookup_done(char **addresses, const char *fault, void *context);

struct lookup *lookup_start(struct ev_loop *loop, const char *host, lookup_done *done,
                            void *context);
/* Does not wait for the thread. */
void lookup_cancel(struct lookup *lookup);
