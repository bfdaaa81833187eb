/* Runs actions in order of virtual time. */
#include "tests/cluster/timeline.h"

#include <math.h>

#include "daemon/simulate/agenda.h"

struct event {
    timeline_action *action;
    void *subject;
};

static struct agenda agenda;
static uint64_t now;

/* Segments and borrowers draw their ids from the same generator. */
void timeline_start(uint32_t seed)
{
    agenda_clear(&agenda);
    now = 0;
    g_random_set_seed(seed);
}

uint64_t timeline_now(void)
{
    return now;
}

void timeline_after(uint64_t delay_ns, timeline_action *action, void *subject)
{
    struct event *event = g_new(struct event, 1);
    *event = (struct event){action, subject};
    agenda_add(&agenda, (struct appointment){.at_ns = now + delay_ns, .subject = event});
}

static void run_until(uint64_t end)
{
    for (struct appointment due; agenda_take(&agenda, end, &due);) {
        g_autofree struct event *event = due.subject;
        now = due.at_ns;
        event->action(event->subject);
    }
}

void timeline_run_for(uint64_t span_ns)
{
    uint64_t end = now + span_ns;
    run_until(end);
    now = end;
}

void timeline_run_out(void)
{
    run_until(UINT64_MAX);
}

uint64_t luck_between(uint64_t least, uint64_t most)
{
    return least + (uint64_t)(g_random_double() * (double)(most - least + 1));
}

bool luck_strikes(double chance)
{
    return chance > 0 && g_random_double() < chance;
}

uint64_t luck_gap_ns(double per_second)
{
    return (uint64_t)(-log(1 - g_random_double()) / per_second * NS_PER_SECOND);
}
