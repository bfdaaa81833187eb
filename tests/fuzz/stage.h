/* The whole daemon in this process, on the scratch folder's config. Its loop runs only while the
 * target waits for an answer. */
#pragma once

#include "daemon/parts.h"
#include "tests/fuzz/fuzz.h"

/* Gives its segment, or NULL. Stop it either way. */
struct segment *stage_try_to_start(GError **error);
void stage_start(void);
void stage_stop(void);
/* Has the daemon do now all that it does every so often. */
void stage_tick(void);
/* Call before each input. Now and then it proves that the daemon can start from what the inputs
 * have stored, with the segment and without, and then it starts afresh. */
void stage_renew(void);
/* Only while the daemon is stopped. */
void stage_remove_segment(void);
void stage_remove_ledger(void);

enum door { DOOR_SOCKET, DOOR_HTTP, DOOR_CHECK };

/* Sends the bytes on a new connection, and gives all that comes until the daemon closes it. */
GString *stage_exchange(enum door door, slotgate_text bytes);
/* Sends them, and hangs up at once. */
void stage_hang_up(enum door door, slotgate_text bytes);
/* Sends a request such as "POST /api/set\nHeader: value\n\nBODY" with the admin secret, and checks
 * the reply's form. Returns its status, or 0 if the HTTP library gave none. */
unsigned stage_http(enum door door, slotgate_text request);
