/* The commands that are one call to the daemon. */
#include "client/cli/call.h"

#include "client/cli/answer.h"
#include "client/cli/cluster.h"
#include "client/cli/show.h"
#include "client/cli/text.h"
#include "client/cli/token.h"

static int fetch(const struct invocation *invocation, const char *call, json_t **answer)
{
    return answer_fetch(invocation->socket_path, 0, call, invocation->arguments, invocation->count,
                        answer);
}

/* A script that bills from a report must not take part of a cluster for all of it. */
static enum exit_status conclude(const struct invocation *invocation, const json_t *answer)
{
    bool lacks_a_host = cluster_tell_coverage(answer, !invocation->json && !invocation->csv);
    return lacks_a_host ? EXIT_INCOMPLETE : EXIT_DONE;
}

static enum exit_status print(const struct invocation *invocation, const json_t *answer,
                              void (*show)(const json_t *))
{
    if (!answer)
        return text_complain("%s", slotgate_last_error());
    if (invocation->json) {
        answer_print(answer, false);
        putchar('\n');
    } else if (show) {
        show(answer);
    } else {
        show_changed(answer, invocation->command->done);
    }
    return conclude(invocation, answer);
}

enum exit_status call_and_show(struct invocation *invocation)
{
    const struct command *command = invocation->command;
    json_auto_t *answer = NULL;
    if (!command->listing) {
        fetch(invocation, command->name, &answer);
    } else {
        answer = listing_fetch_and_print(invocation);
        if (json_object_get(answer, command->listing->list))
            return conclude(invocation, answer);
    }
    return print(invocation, answer, command->show);
}

static bool has_token_counts(struct invocation *invocation)
{
    return invocation_find(invocation, "input_tokens") ||
           invocation_find(invocation, "output_tokens");
}

enum exit_status call_price(struct invocation *invocation)
{
    if (!invocation_find(invocation, "model") || !has_token_counts(invocation))
        return text_complain("price needs a MODEL, and --input-tokens or --output-tokens");
    return call_and_show(invocation);
}

enum exit_status call_consume(struct invocation *invocation)
{
    if (!has_token_counts(invocation) && !invocation_find(invocation, "cost_nanodollars"))
        return text_complain("consume needs --input-tokens, --output-tokens or --cost");
    int named = token_is_named(invocation, 0);
    if (named < 0)
        return text_complain("slotgated does not answer; nothing was booked");
    if (named)
        invocation_find(invocation, "token")->name = "token_name";
    /* Consume has no such field: its `token` is always the text. */
    slotgate_argument *literal = invocation_find(invocation, "literal");
    if (literal)
        invocation_remove(invocation, literal);
    return call_and_show(invocation);
}

enum exit_status call_block(struct invocation *invocation)
{
    const slotgate_argument *duration = invocation_find(invocation, "duration_ms");
    if (duration && !strcmp(duration->value.data, "0"))
        return text_complain("--for must be above zero; leave it out to block until unblocked");
    return call_and_show(invocation);
}

enum exit_status call_cooldown(struct invocation *invocation)
{
    if (!invocation_find(invocation, "duration_ms"))
        return text_complain("cooldown needs --for, such as --for 30s; --for 0 ends it");
    return call_and_show(invocation);
}

enum exit_status call_mode(struct invocation *invocation)
{
    const slotgate_argument *mode = invocation_find(invocation, "mode");
    if (mode && !strcmp(mode->value.data, "shadow") && !invocation_find(invocation, "duration_ms"))
        return text_complain("shadow mode needs an end, such as --for 15m");
    if (invocation->count)
        return call_and_show(invocation);
    json_auto_t *status = NULL;
    fetch(invocation, "status", &status);
    json_auto_t *answer = json_pack("{sOsOsO}", "mode", json_object_get(status, "mode"),
                                    "shadow_until", json_object_get(status, "shadow_until"),
                                    "attack_until", json_object_get(status, "attack_until"));
    return print(invocation, answer, show_mode);
}

static void show_removed_credit(const json_t *answer)
{
    show_changed(answer, "Credit of");
}

enum exit_status call_credit(struct invocation *invocation)
{
    json_auto_t *answer = NULL;
    fetch(invocation, "credit", &answer);
    return print(invocation, answer,
                 invocation_find(invocation, "remove") ? show_removed_credit : NULL);
}

/* `report user` reads as `report --by user`. */
enum exit_status call_report(struct invocation *invocation)
{
    slotgate_argument *tier = invocation_find(invocation, "tier");
    if (tier && !invocation_find(invocation, "key") && !invocation_find(invocation, "by") &&
        strcmp(tier->value.data, slotgate_tier_name(SLOTGATE_TIER_GLOBAL)))
        tier->name = "by";
    return call_and_show(invocation);
}
