/* Checks a consume's id, charges the segment, and books the lease that this leaves. */
#include "daemon/ledger/consume.h"

#include <inttypes.h>
#include <nettle/sha2.h>

#include "proto/hash.h"

static uint64_t hash_if_given(slotgate_text text)
{
    return text.data ? XXH3_64bits(text.data, text.size) : 0;
}

/* Never 0. The channel is left out: a second try may well have gone through another. */
static int64_t fingerprint_of(const slotgate_request *request, const slotgate_usage *usage)
{
    uint64_t parts[] = {usage->cache_read_tokens,     usage->cache_write_tokens,
                        usage->reasoning_tokens,      usage->has_cost,
                        hash_if_given(request->user), hash_if_given(request->model)};
    return (int64_t)(XXH3_64bits(parts, sizeof parts) | 1);
}

static struct usage_id id_of(struct books *books, const struct key_secret *secret,
                             const slotgate_request *request, const struct key *token)
{
    struct usage_id id;
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, request->id.size, (const uint8_t *)request->id.data);
    sha256_digest(&state, sizeof id.hash, id.hash);

    struct key named;
    slotgate_text text = request->token.data ? request->token : request->user;
    if (!token && text.data)
        key_from_text(&named, secret, request->token.data ? TIER_TOKEN : TIER_USER, text.data,
                      text.size);
    id.scope = name_cache_number(books->names, token ? token : text.data ? &named : NULL);
    return id;
}

static void judge_repeat(struct books *books, const struct id_record *booked,
                         const slotgate_usage *usage, int64_t fingerprint, struct outcome *outcome)
{
    if ((uint64_t)booked->input_tokens != usage->input_tokens ||
        (uint64_t)booked->output_tokens != usage->output_tokens) {
        outcome_fail(outcome, SLOTGATE_ERROR_CONFLICT,
                     "this id was booked with other amounts (%" PRId64 " input and %" PRId64
                     " output tokens); give new usage a new id",
                     booked->input_tokens, booked->output_tokens);
    } else if ((usage->has_cost && (uint64_t)booked->cost != usage->cost_nanodollars) ||
               (booked->fingerprint && booked->fingerprint != fingerprint)) {
        outcome_fail(outcome, SLOTGATE_ERROR_CONFLICT,
                     "this id was booked with another cost, model or user, or other cached or "
                     "reasoning tokens; give new usage a new id");
    } else {
        outcome->repeated = true;
        books->counts.repeated_ids++;
    }
}

void consume_book(struct books *books, const struct key_secret *secret,
                  const slotgate_request *request, const struct key *token,
                  const slotgate_usage *usage, struct outcome *outcome)
{
    int64_t fingerprint = fingerprint_of(request, usage);
    if (request->id.data) {
        struct usage_id id = id_of(books, secret, request, token);
        struct id_record booked;
        if (ids_find(books->ids, &id, books->now_ms, &booked)) {
            judge_repeat(books, &booked, usage, fingerprint, outcome);
            return;
        }
    }
    if (database_failure(books->database))
        return;

    uint64_t serial;
    int result = harvest_consume(books->segment, request, token, usage, &serial);
    if (result < 0) {
        outcome_fail(outcome, result, "%s", slotgate_last_error());
    } else if (result > 0) {
        outcome_fail(outcome, result,
                     "the segment has no room for this key or for another lease, so nothing was "
                     "booked; raise `capacity`");
    } else {
        outcome->in_segment = true;
        books_take_lease(books, serial, fingerprint);
    }
}
