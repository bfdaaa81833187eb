/* Lets reports and look-ups see the whole cluster. Each host answers the others from its own ledger
 * and segment, and a question can do nothing but read. */
#pragma once

#include "daemon/call/call.h"

struct survey;

/* On the loop. It copies the services, whose `lending` is open. */
struct survey *survey_open(struct ev_loop *loop, const struct services *services);
/* After control_drain. It runs the loop until the questions in hand are answered. Takes NULL. */
void survey_close(struct survey *survey);

/* For any thread. */
struct post *survey_post(const struct survey *survey);
struct shelf *survey_shelf(const struct survey *survey);
struct departures *survey_departures(const struct survey *survey);
const char *survey_cluster_name(const struct survey *survey);
const char *survey_host_name(const struct survey *survey);

/* An answer's `cluster`, with no host missing so far. NULL without a cluster. */
Slotgate__Coverage *survey_coverage(struct call *call, bool local);
