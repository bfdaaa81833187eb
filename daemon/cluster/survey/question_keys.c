/* Names keys between hosts, and finds a token that only another host has seen. */
#include "daemon/call/reply.h"
#include "daemon/call/roster.h"
#include "daemon/call/subject.h"
#include "daemon/cluster/survey/canvass.h"
#include "daemon/cluster/survey/questions.h"
#include "daemon/tiers.h"
#include "proto/hash.h"

Survey__Key *question_write_key(struct call *call, const struct key *key)
{
    Survey__Key *written = reply_new(call, &survey__key__descriptor);
    written->tier = reply_string(call, tier_name(key->tier));
    written->name = reply_bytes(call, key->name.bytes, key->name.size);
    if (key->per_model) {
        written->has_model_case = SURVEY__KEY__HAS_MODEL_MODEL;
        written->model = reply_bytes(call, key->model.bytes, key->model.size);
    }
    return written;
}

static bool is_name_size(enum tier tier, size_t size)
{
    return tier == TIER_GLOBAL  ? size == 0
           : tier == TIER_IP    ? size == KEY_NETWORK_SIZE
           : tier == TIER_TOKEN ? size == KEY_DIGEST_SIZE
                                : size <= KEY_NAME_MAX;
}

bool question_read_key(const struct services *services, const Survey__Key *given, struct key *key)
{
    int tier = tier_find(given->tier, TABLE_COUNT);
    if (tier < 0 || !is_name_size(tier, given->name.len) ||
        (given->has_model_case && given->model.len > KEY_NAME_MAX))
        return false;
    const struct policy *policy = rules_policy(services->rules);
    roster_key_of_name(policy, tier, text_of(given->name), given->name.len, key);
    if (given->has_model_case) {
        key->per_model = true;
        key->model.size = (uint16_t)given->model.len;
        memcpy(key->model.bytes, text_of(given->model), given->model.len);
        key->tag = key->tag ? key->tag ^ hash_model(&policy->secret, &key->model) : 0;
    }
    return true;
}

bool answer_token_digits(struct call *call, const Survey__Question *question,
                         Survey__Answer *answer, GError **error)
{
    struct key token;
    int count = subject_count_tokens(call, question->token_digits, &token, error);
    answer->keys = reply_list(call, 1);
    if (count > 0)
        answer->keys[answer->n_keys++] = question_write_key(call, &token);
    answer->several = count > 1;
    return count >= 0;
}

struct token_visit {
    const struct services *services;
    void (*visit)(const struct key *, void *);
    void *context;
    bool several;
};

static bool take_tokens(const struct cluster_host *host G_GNUC_UNUSED, const Survey__Answer *page,
                        void *context)
{
    struct token_visit *visit = context;
    struct key token;
    visit->several |= page->several;
    if (page->n_keys && question_read_key(visit->services, page->keys[0], &token) &&
        token.tier == TIER_TOKEN)
        visit->visit(&token, visit->context);
    return true;
}

bool ask_token_digits(struct call *call, const char *digits,
                      void (*visit)(const struct key *, void *), void *context)
{
    Survey__Question question = SURVEY__QUESTION__INIT;
    struct token_visit visiting = {call->services, visit, context, false};
    question.about_case = SURVEY__QUESTION__ABOUT_TOKEN_DIGITS;
    question.token_digits = (char *)digits;
    canvass_look_up(call->services, &question, take_tokens, &visiting);
    return visiting.several;
}
