/* Shows an answer of the protocol to a visitor, by the conventions at the top of slotgate.proto. */
#pragma once

#include "client/slotgate.h"
#include "proto/slotgate.pb-c.h"

/* Where the next page begins. Its size is 0 if this is the last. */
slotgate_text admin_answer_cursor(const Slotgate__Response *response);
/* The pages of one answer come as one object, whose first member lists the items of them all. */
int admin_answer_visit(const Slotgate__Response *response, bool first_page, slotgate_visitor *visit,
                       void *context);
/* One page as an object of its own, with all its fields but the cursor. */
int admin_answer_visit_alone(const Slotgate__Response *response, slotgate_visitor *visit,
                             void *context);
