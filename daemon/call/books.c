/* Passes a job to the ledger by way of the loop. */
#include "daemon/call/books.h"

struct question {
    struct ledger *ledger;
    enum books_job job;
    const void *argument;
    ledger_done *take;
    void *context;
    GError *error;
    GAsyncQueue *answered;
};

static Slotgate__Error__Code code_of(int result)
{
    switch (result) {
    case SLOTGATE_FULL:
        return SLOTGATE__ERROR__CODE__FULL;
    case SLOTGATE_ERROR_INVALID:
    case SLOTGATE_ERROR_UNKNOWN_GROUP:
        return SLOTGATE__ERROR__CODE__INVALID;
    case SLOTGATE_ERROR_UNKNOWN_PLAN:
        return SLOTGATE__ERROR__CODE__UNKNOWN_PLAN;
    case SLOTGATE_ERROR_NO_PRICE:
        return SLOTGATE__ERROR__CODE__NO_PRICE;
    case SLOTGATE_ERROR_TIMEOUT:
        return SLOTGATE__ERROR__CODE__PENDING;
    case SLOTGATE_ERROR_CONFLICT:
        return SLOTGATE__ERROR__CODE__CONFLICT;
    case SLOTGATE_ERROR_CLOSED:
        return SLOTGATE__ERROR__CODE__CLOSED;
    default:
        return SLOTGATE__ERROR__CODE__FAILED;
    }
}

GError *books_error(const struct ledger_answer *answer)
{
    return answer->result
               ? g_error_new_literal(CALL_ERROR, code_of(answer->result), answer->message)
               : NULL;
}

static void on_answer(const struct ledger_answer *answer, void *context)
{
    struct question *question = context;
    /* The asker may free the question, and let go of the queue, before the push returns. */
    g_autoptr(GAsyncQueue) answered = g_async_queue_ref(question->answered);
    question->error = books_error(answer);
    if (!question->error && question->take)
        question->take(answer, question->context);
    g_async_queue_push(answered, question);
}

static void submit(void *context)
{
    struct question *question = context;
    struct ledger *ledger = question->ledger;
    switch (question->job) {
    case BOOKS_STORE_CHANGE:
        ledger_store_change(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_FORGET:
        ledger_forget(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_FIND_TOKEN:
        ledger_find_token(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_ASSIGN_TIER:
        ledger_assign_tier(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_CATCH_UP:
        ledger_catch_up(ledger, on_answer, question);
        break;
    case BOOKS_EVENTS:
        ledger_events(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_REPORT:
        ledger_report(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_EXPORT:
        ledger_export(ledger, question->argument, on_answer, question);
        break;
    case BOOKS_AUDIT:
        ledger_audit(ledger, question->argument, on_answer, question);
        break;
    }
}

bool books_ask(const struct services *services, enum books_job job, const void *argument,
               ledger_done *take, void *context, GError **error)
{
    g_autoptr(GAsyncQueue) answered = g_async_queue_new();
    struct question question = {services->ledger, job, argument, take, context, NULL, answered};
    lane_post(services->loop, submit, &question);
    g_async_queue_pop(answered);
    if (!question.error)
        return true;
    g_propagate_error(error, question.error);
    return false;
}
