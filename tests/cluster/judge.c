/* Replays admissions against the definition of each kind of limit. */
#include "tests/cluster/judge.h"

#include <math.h>

#include "daemon/simulate/agenda.h"

struct account {
    uint64_t length_ns;
    double held;
    struct admission last;
    struct agenda ends;
    GHashTable *periods; /* to what each has spent */
};

/* The debt is within the burst just when every interval is within the burst and its refill. */
static double add_to_bucket(struct account *account, const struct admission *next)
{
    double cap = (double)MAX(account->last.cap, next->cap);
    double refill = cap * (double)(next->at - account->last.at) / (double)account->length_ns;
    double debt = next->cap < account->last.cap ? 0 : fmax(account->held - refill, 0);
    return account->held = debt + (double)next->amount;
}

static double add_until(struct account *account, const struct admission *next, uint64_t until)
{
    for (struct appointment end; agenda_take(&account->ends, next->at, &end);)
        account->held -= (double)end.amount;
    agenda_add(&account->ends, (struct appointment){until, next->amount, NULL});
    return account->held += (double)next->amount;
}

static double add_to_period(struct account *account, const struct admission *next)
{
    void *period = GUINT_TO_POINTER(next->period);
    size_t spent = GPOINTER_TO_SIZE(g_hash_table_lookup(account->periods, period)) + next->amount;
    g_hash_table_insert(account->periods, period, GSIZE_TO_POINTER(spent));
    return (double)spent;
}

static double add(struct account *account, enum kind kind, const struct admission *next)
{
    switch (kind) {
    case KIND_RATE:
        return add_to_bucket(account, next);
    case KIND_WINDOW:
        return add_until(account, next, next->at + account->length_ns);
    case KIND_CONCURRENT:
        return add_until(account, next, next->until);
    default:
        return add_to_period(account, next);
    }
}

struct ruling judge(enum kind kind, uint64_t length_ns, const GArray *admissions)
{
    struct account account = {.length_ns = length_ns, .periods = g_hash_table_new(NULL, NULL)};
    struct ruling ruling = {0};
    for (guint i = 0; i < admissions->len; i++) {
        const struct admission *next = &g_array_index(admissions, struct admission, i);
        double fill = add(&account, kind, next) / (double)(next->cap + next->slack);
        account.last = *next;
        if (fill > ruling.fullest)
            ruling = (struct ruling){fill, next->at};
    }
    agenda_clear(&account.ends);
    g_hash_table_unref(account.periods);
    return ruling;
}
