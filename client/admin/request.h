/* Builds a request of the protocol from named arguments. */
#pragma once

#include "client/slotgate.h"
#include "proto/slotgate.pb-c.h"

/* Whatever the result, free what it leaves in `request` with slotgate__request__free_unpacked. */
int admin_request_build(const char *call, const slotgate_argument *arguments, size_t count,
                        Slotgate__Request **request);
/* Makes the request ask for another page. */
int admin_request_set_cursor(Slotgate__Request *request, slotgate_text cursor);
