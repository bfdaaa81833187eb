/* Keeps appointments in order of time. */
#include "daemon/simulate/agenda.h"

#include <string.h>

static void make_room(struct agenda *agenda)
{
    if (agenda->first > agenda->room / 2) {
        agenda->end -= agenda->first;
        memmove(agenda->entries, agenda->entries + agenda->first,
                agenda->end * sizeof *agenda->entries);
        agenda->first = 0;
    } else {
        agenda->room = 2 * agenda->room + 8;
        agenda->entries = g_renew(struct appointment, agenda->entries, agenda->room);
    }
}

void agenda_add(struct agenda *agenda, struct appointment appointment)
{
    if (agenda->end == agenda->room)
        make_room(agenda);
    struct appointment *entries = agenda->entries;
    size_t place = agenda->end++;
    for (; !agenda->in_order && place && entries[(place - 1) / 2].at_ns > appointment.at_ns;
         place = (place - 1) / 2)
        entries[place] = entries[(place - 1) / 2];
    entries[place] = appointment;
}

static void remove_root(struct agenda *agenda)
{
    struct appointment *entries = agenda->entries, last = entries[--agenda->end];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < agenda->end; place = child) {
        child += child + 1 < agenda->end && entries[child + 1].at_ns < entries[child].at_ns;
        if (entries[child].at_ns >= last.at_ns)
            break;
        entries[place] = entries[child];
    }
    entries[place] = last;
}

bool agenda_take(struct agenda *agenda, uint64_t now_ns, struct appointment *appointment)
{
    if (agenda->first == agenda->end || agenda->entries[agenda->first].at_ns > now_ns)
        return false;
    *appointment = agenda->entries[agenda->first];
    if (agenda->in_order)
        agenda->first++;
    else
        remove_root(agenda);
    if (agenda->first + 1 < agenda->end)
        __builtin_prefetch(agenda->entries[agenda->first + 1].subject);
    return true;
}

void agenda_clear(struct agenda *agenda)
{
    g_free(agenda->entries);
    *agenda = (struct agenda){0};
}
