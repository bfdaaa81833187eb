/* Puts one question to the hosts of the roster, and follows each one's pages to their end. It
 * waits, so it is not for the loop. One thread at a time may use it. */
#pragma once

#include "daemon/call/call.h"
#include "daemon/cluster/lending/lending.h"
#include "daemon/cluster/survey/survey.pb-c.h"

enum canvass_reach {
    CANVASS_ALL,
    CANVASS_OTHERS,
    CANVASS_LIVE_OTHERS, /* for a quick look-up: none if this host is cut off */
};

typedef struct canvass Canvass;

/* Returns false if the page makes no sense. It may take the answer's parts only by copying. */
typedef bool canvass_taker(const struct cluster_host *host, const Survey__Answer *page,
                           void *context);

/* Copies the question. */
struct canvass *canvass_begin(const struct services *services, enum canvass_reach reach,
                              const Survey__Question *question);
void canvass_free(struct canvass *canvass);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Canvass, canvass_free)

/* Waits a little, and takes at most one page. It fails only if this host's own answer does. */
bool canvass_step(struct canvass *canvass, canvass_taker *take, void *context, GError **error);
bool canvass_is_done(const struct canvass *canvass);
/* All of a quick look-up, among the live others. It passes over a host that takes over a second. */
void canvass_look_up(const struct services *services, const Survey__Question *question,
                     canvass_taker *take, void *context);

/* Adds the hosts that have failed so far, and those dropped since `from` that the pages told of. */
void canvass_describe(const struct canvass *canvass, struct call *call, uint32_t from,
                      Slotgate__Coverage *coverage);
