/* Gives limits their shapes, in an order that does not depend on how they were written. */
#include "daemon/policy/shape.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hash.h"

#define RETURN_IF_UNEQUAL(first, second)                                                           \
    if ((first) != (second))                                                                       \
    return (first) < (second) ? -1 : 1

static enum period period_of(const struct config_limit *limit)
{
    return limit->kind == KIND_QUOTA ? limit->period : PERIOD_LIFETIME;
}

/* Zero for limits between which usage carries over. */
static int compare_families(const struct config_limit *first, const struct config_limit *second)
{
    RETURN_IF_UNEQUAL(first->kind, second->kind);
    RETURN_IF_UNEQUAL(first->unit, second->unit);
    RETURN_IF_UNEQUAL(period_of(first), period_of(second));
    RETURN_IF_UNEQUAL(first->length_ns, second->length_ns);
    RETURN_IF_UNEQUAL(first->flags & LIMIT_EACH_MODEL, second->flags & LIMIT_EACH_MODEL);
    return strcmp(first->model, second->model);
}

/* The name decides between limits that count alike, and the scope only between twins. */
static int compare_ranks(const struct config_limit *first, const struct config_limit *second)
{
    RETURN_IF_UNEQUAL(first->flags & LIMIT_SHADOW, second->flags & LIMIT_SHADOW);
    RETURN_IF_UNEQUAL(first->amount, second->amount);
    RETURN_IF_UNEQUAL(first->capacity, second->capacity);
    RETURN_IF_UNEQUAL(first->flags & ~LIMIT_HOST_SCOPE, second->flags & ~LIMIT_HOST_SCOPE);
    RETURN_IF_UNEQUAL(first->anchor, second->anchor);
    RETURN_IF_UNEQUAL(strcmp(first->zone->name, second->zone->name), 0);
    RETURN_IF_UNEQUAL(first->spill, second->spill);
    RETURN_IF_UNEQUAL(first->overage_ceiling, second->overage_ceiling);
    RETURN_IF_UNEQUAL(first->overage_per_mille, second->overage_per_mille);
    RETURN_IF_UNEQUAL(first->reserve_per_million, second->reserve_per_million);
    RETURN_IF_UNEQUAL(strcmp(first->name, second->name), 0);
    RETURN_IF_UNEQUAL(first->flags, second->flags);
    return 0;
}

static int compare_limits(const void *first_item, const void *second_item)
{
    const struct config_limit *const *first = first_item, *const *second = second_item;
    int order = compare_families(*first, *second);
    return order ? order : compare_ranks(*first, *second);
}

static uint32_t variant_of(const struct config_limit *limit, unsigned rank)
{
    uint64_t parts[] = {GUINT64_TO_LE(limit->length_ns),
                        GUINT64_TO_LE(XXH3_64bits(limit->model, strlen(limit->model))),
                        GUINT64_TO_LE((limit->flags & LIMIT_EACH_MODEL) != 0), GUINT64_TO_LE(rank)};
    return (uint32_t)XXH3_64bits(parts, sizeof parts);
}

static bool is_taken(const uint32_t *shapes, size_t count, uint32_t shape)
{
    for (size_t at = 0; at < count; at++)
        if (shapes[at] == shape)
            return true;
    return false;
}

void shapes_assign(const struct config_limit *limits, size_t count, uint32_t *shapes)
{
    const struct config_limit *sorted[PROFILE_LIMITS_MAX];
    for (size_t at = 0; at < count; at++) {
        sorted[at] = &limits[at];
        shapes[at] = 0;
    }
    qsort(sorted, count, sizeof *sorted, compare_limits);

    unsigned rank = 0;
    for (size_t at = 0; at < count; at++) {
        const struct config_limit *limit = sorted[at];
        rank = at > 0 && compare_families(sorted[at - 1], limit) == 0 ? rank + 1 : 0;
        uint32_t variant = variant_of(limit, rank), shape;
        /* A shape keeps 22 bits of the hash. On a clash the later limit takes the next value. */
        do
            shape = shape_make(limit->kind, limit->unit, period_of(limit), SPILL_REJECT, variant++);
        while (is_taken(shapes, count, shape));
        shapes[limit - limits] = shape;
    }
}

bool shape_is_plain_rate(const struct config_limit *limit, uint32_t shape)
{
    return !limit->model[0] && !(limit->flags & LIMIT_EACH_MODEL) &&
           shape == shape_make(KIND_RATE, UNIT_REQUESTS, PERIOD_LIFETIME, SPILL_REJECT,
                               variant_of(limit, 0));
}
