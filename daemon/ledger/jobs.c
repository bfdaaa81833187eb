/* Copies the loop's requests into jobs, and turns finished jobs into answers. */
#include "daemon/ledger/job.h"

static struct job *job_new(enum job_kind kind, ledger_done *done, void *context)
{
    struct job *job = g_new0(struct job, 1);
    job->link.data = job;
    job->kind = kind;
    job->submitted_us = g_get_monotonic_time();
    job->done = done;
    job->context = context;
    return job;
}

void job_move_all(GQueue *to, GQueue *from)
{
    for (GList *link; (link = g_queue_pop_head_link(from));)
        g_queue_push_tail_link(to, link);
}

static void *allot(struct job *job, size_t size)
{
    size_t start = job->room_used;
    if (size > sizeof job->room - start) {
        job->owned = g_slist_prepend(job->owned, g_malloc(size));
        return job->owned->data;
    }
    job->room_used += (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
    return job->room + start;
}

void *job_keep(struct job *job, const void *bytes, size_t size)
{
    if (!bytes)
        return NULL;
    char *copy = memcpy(allot(job, size + 1), bytes, size);
    copy[size] = '\0';
    return copy;
}

static const char *keep_string(struct job *job, const char *string)
{
    return string ? job_keep(job, string, strlen(string)) : "";
}

static void keep_text(struct job *job, slotgate_text *text)
{
    text->data = job_keep(job, text->data, text->size);
}

/* One byte past the limit is enough for it to be refused, and bounds the queue's memory. */
static void keep_bounded(struct job *job, slotgate_text *text)
{
    text->size = MIN(text->size, SLOTGATE_TEXT_MAX + 1);
    keep_text(job, text);
}

void job_finish(struct job *job)
{
    struct ledger_answer *answer = &job->answer;
    answer->result = job->outcome.result;
    answer->message = job->outcome.message;
    answer->repeated = job->outcome.repeated;
    if (job->page && answer->result == 0) {
        const void *records = job->page->data;
        answer->count = job->page->len;
        answer->rows = job->kind == JOB_REPORT ? records : NULL;
        answer->items = job->kind == JOB_EXPORT ? records : NULL;
        answer->entries = job->kind == JOB_AUDIT ? records : NULL;
        answer->events = job->kind == JOB_EVENTS ? records : NULL;
    }
    job->done(answer, job->context);

    g_clear_pointer(&job->page, g_array_unref);
    g_clear_pointer(&job->strings, g_string_chunk_free);
    g_slist_free_full(job->owned, g_free);
    g_free(job);
}

void ledger_run(struct ledger *ledger, ledger_work *work, ledger_done *done, void *context)
{
    struct job *job = job_new(JOB_RUN, done, context);
    job->work = work;
    ledger_submit(ledger, job);
}

void ledger_catch_up(struct ledger *ledger, ledger_done *done, void *context)
{
    ledger_submit(ledger, job_new(JOB_CATCH_UP, done, context));
}

void ledger_consume(struct ledger *ledger, const slotgate_request *request, const struct key *token,
                    const slotgate_usage *usage, ledger_done *done, void *context)
{
    struct job *job = job_new(JOB_CONSUME, done, context);
    slotgate_request *copy = &job->request;
    *copy = *request;
    slotgate_text *texts[] = {&copy->ip,        &copy->token, &copy->user,
                              &copy->channel,   &copy->model, &copy->token_plan,
                              &copy->user_plan, &copy->group, &copy->id};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        keep_bounded(job, texts[i]);
    slotgate_extra *extras = job_keep(job, copy->extras, copy->extra_count * sizeof *extras);
    for (uint32_t i = 0; i < copy->extra_count; i++) {
        keep_bounded(job, &extras[i].tier);
        keep_bounded(job, &extras[i].key);
    }
    copy->extras = extras;
    job->token = job_keep(job, token, sizeof *token);
    job->usage = *usage;
    ledger_submit(ledger, job);
}

static struct job *lease_job(enum job_kind kind, uint64_t segment_id, uint64_t serial,
                             ledger_done *done, void *context)
{
    struct job *job = job_new(kind, done, context);
    job->segment = segment_id;
    job->serial = serial;
    return job;
}

void ledger_await_lease(struct ledger *ledger, uint64_t segment_id, uint64_t serial,
                        ledger_done *done, void *context)
{
    struct job *job = lease_job(JOB_AWAIT_LEASE, segment_id, serial, done, context);
    job->outcome.in_segment = true;
    ledger_submit(ledger, job);
}

void ledger_settle_late(struct ledger *ledger, uint64_t segment_id, uint64_t serial,
                        const slotgate_usage *usage, ledger_done *done, void *context)
{
    struct job *job = lease_job(JOB_SETTLE_LATE, segment_id, serial, done, context);
    job->usage = *usage;
    ledger_submit(ledger, job);
}

static struct job *change_job(enum job_kind kind, const struct ledger_change *change,
                              ledger_done *done, void *context)
{
    struct job *job = job_new(kind, done, context);
    struct ledger_override *overrides =
        job_keep(job, change->overrides, change->override_count * sizeof *overrides);
    for (size_t i = 0; i < change->override_count; i++) {
        overrides[i].identity = job_keep(job, overrides[i].identity, overrides[i].identity_size);
        overrides[i].json = overrides[i].json ? keep_string(job, overrides[i].json) : NULL;
    }
    job->change = (struct ledger_change){
        .overrides = overrides,
        .override_count = change->override_count,
        .key = job_keep(job, change->key, sizeof *change->key),
        .action = keep_string(job, change->action),
        .detail = keep_string(job, change->detail),
        .reason = keep_string(job, change->reason),
        .caller = keep_string(job, change->caller),
        .id = change->id,
        .refusal = change->refusal ? keep_string(job, change->refusal) : NULL,
        .host = change->host ? keep_string(job, change->host) : NULL,
        .also = change->also,
        .context = change->context,
    };
    keep_text(job, &job->change.id);
    return job;
}

void ledger_store_change(struct ledger *ledger, const struct ledger_change *change,
                         ledger_done *done, void *context)
{
    ledger_submit(ledger, change_job(JOB_STORE_CHANGE, change, done, context));
}

void ledger_forget(struct ledger *ledger, const struct ledger_change *change, ledger_done *done,
                   void *context)
{
    ledger_submit(ledger, change_job(JOB_FORGET, change, done, context));
}

void ledger_find_token(struct ledger *ledger, const char *hex_prefix, ledger_done *done,
                       void *context)
{
    struct job *job = job_new(JOB_FIND_TOKEN, done, context);
    job->hex_prefix = keep_string(job, hex_prefix);
    ledger_submit(ledger, job);
}

void ledger_assign_tier(struct ledger *ledger, const struct ledger_tier *tier, ledger_done *done,
                        void *context)
{
    struct job *job = job_new(JOB_ASSIGN_TIER, done, context);
    job->tier = job_keep(job, tier, sizeof *tier);
    ledger_submit(ledger, job);
}

void ledger_store_events(struct ledger *ledger, const struct event_batch *batch, ledger_done *done,
                         void *context)
{
    struct job *job = job_new(JOB_STORE_EVENTS, done, context);
    job->batch = *batch;
    job->batch.events = job_keep(job, batch->events, batch->count * sizeof *batch->events);
    ledger_submit(ledger, job);
}

void ledger_events(struct ledger *ledger, const struct event_query *query, ledger_done *done,
                   void *context)
{
    struct job *job = job_new(JOB_EVENTS, done, context);
    job->event_query = job_keep(job, query, sizeof *query);
    job->page = g_array_new(false, false, sizeof(struct event));
    ledger_submit(ledger, job);
}

static struct job *query_job(enum job_kind kind, struct report_query query, guint record_size,
                             ledger_done *done, void *context)
{
    struct job *job = job_new(kind, done, context);
    if (query.page.most == 0 || query.page.most > LEDGER_PAGE_MAX)
        query.page.most = LEDGER_PAGE_MAX;
    job->query = job_keep(job, &query, sizeof query);
    job->page = g_array_new(false, false, record_size);
    return job;
}

void ledger_report(struct ledger *ledger, const struct report_query *query, ledger_done *done,
                   void *context)
{
    ledger_submit(ledger, query_job(JOB_REPORT, *query, sizeof(struct report_row), done, context));
}

void ledger_export(struct ledger *ledger, const struct page_query *query, ledger_done *done,
                   void *context)
{
    ledger_submit(ledger, query_job(JOB_EXPORT, (struct report_query){.page = *query},
                                    sizeof(struct line_item), done, context));
}

void ledger_audit(struct ledger *ledger, const struct page_query *query, ledger_done *done,
                  void *context)
{
    ledger_submit(ledger, query_job(JOB_AUDIT, (struct report_query){.page = *query},
                                    sizeof(struct audit_entry), done, context));
}
