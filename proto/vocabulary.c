/* The names of the product's enumerations, as users read and write them. */
#include "proto/vocabulary.h"

const char *const tier_names[TABLE_COUNT] = {"global",      "ip",    "first extra", "second extra",
                                             "third extra", "token", "user",        "pool",
                                             "channel",     "model"};
const char *const kind_names[KIND_COUNT] = {"", "rate", "window", "concurrent", "quota"};
const char *const unit_names[UNIT_COUNT] = {"requests", "tokens", "usd"};
const char *const period_names[PERIOD_COUNT] = {"lifetime", "hour", "day", "week", "month"};
const char *const spill_names[SPILL_COUNT] = {"reject", "overage", "credit"};
const char *const reason_names[REASON_COUNT] = {
    "", "rate", "concurrency", "quota", "too_large", "blocked", "cooldown", "full", "unavailable"};
const char *const source_names[SOURCE_COUNT] = {"default", "request", "file", "admin"};
