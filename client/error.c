/* Words for errors, reasons and tiers. */
#include "client/error.h"

#include <stdlib.h>

#include <pthread.h>

#include "client/slotgate.h"
#include "proto/vocabulary.h"

_Static_assert((int)SLOTGATE_UNAVAILABLE == REASON_UNAVAILABLE, "reasons match");
_Static_assert((int)SLOTGATE_TIER_CHANNEL == TIER_CHANNEL, "tiers match");
_Static_assert(SLOTGATE_EXTRAS_MAX == EXTRA_TIERS, "extra tiers match");
_Static_assert(sizeof((slotgate_decision *)0)->extra_tier == TIER_NAME_SIZE, "their names fit");
_Static_assert((int)SLOTGATE_KIND_QUOTA == KIND_QUOTA, "kinds match");
_Static_assert((int)SLOTGATE_UNIT_NANODOLLARS == UNIT_MONEY, "units match");

/* On the heap: a dlopened library has only a few bytes of the fast kind of thread-local storage. */
static pthread_key_t message_key;

__attribute__((constructor)) static void create_message_key(void)
{
    pthread_key_create(&message_key, free);
}

void slotgate_keep_error(char *message)
{
    free(pthread_getspecific(message_key));
    pthread_setspecific(message_key, message);
}

const char *slotgate_last_error(void)
{
    const char *message = pthread_getspecific(message_key);
    return message ? message : "";
}

const char *slotgate_reason_name(int reason)
{
    return reason >= 0 && reason < REASON_COUNT ? reason_names[reason] : "";
}

const char *slotgate_tier_name(int tier)
{
    return tier >= 0 && tier < TIER_COUNT ? tier_names[tier] : "";
}

const char *slotgate_decision_tier(const slotgate_decision *decision)
{
    return tier_is_extra(decision->tier) ? decision->extra_tier
                                         : slotgate_tier_name(decision->tier);
}
