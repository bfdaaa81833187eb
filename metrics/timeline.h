/* The rates of some counters in each of the last so many equal steps of time. */
#pragma once

#include <stddef.h>

struct timeline;

struct timeline *timeline_new(size_t counters, size_t steps, double step_seconds);
void timeline_free(struct timeline *timeline);

/* Lets time pass, in which each counter rose evenly by its part of `rises`. */
void timeline_add(struct timeline *timeline, const double *rises, double seconds);

/* The whole steps that it holds. */
size_t timeline_length(const struct timeline *timeline);
double timeline_step_seconds(const struct timeline *timeline);
/* From the start of the oldest step to the end of the last timeline_add. */
double timeline_span_seconds(const struct timeline *timeline);
/* A second. Step 0 is the oldest. */
double timeline_rate(const struct timeline *timeline, size_t counter, size_t step);
