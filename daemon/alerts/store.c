/* Batches changes for the writer, and keeps them for another try while the disk fails. */
#include "daemon/alerts/store.h"

#include "daemon/ledger/jobs.h"

/* Past CHANGES_MAX, alerts live in memory alone. */
enum { PARAMETERS_MAX = 8, CHANGES_MAX = 50000, RETRY_US = 1000000 };

struct change {
    const char *sql;
    struct parameter parameters[PARAMETERS_MAX + 1];
};

/* A job on its way holds a reference. */
struct store {
    struct ledger *ledger;
    GPtrArray *gathered; /* struct change */
    uint64_t made, saved;
    bool busy;
    int64_t retry_at_us;
};

struct batch {
    struct store *store;
    GPtrArray *changes;
    uint64_t ticket;
};

static void free_change(void *pointer)
{
    struct change *change = pointer;
    for (const struct parameter *each = change->parameters; each->type; each++)
        g_free((void *)each->bytes);
    g_free(change);
}

struct store *store_open(struct ledger *ledger)
{
    struct store *store = g_rc_box_new0(struct store);
    store->ledger = ledger;
    store->gathered = g_ptr_array_new_with_free_func(free_change);
    return store;
}

static void clear_store(void *store)
{
    g_ptr_array_unref(((struct store *)store)->gathered);
}

void store_change(struct store *store, const char *sql, const struct parameter *parameters)
{
    if (store->gathered->len >= CHANGES_MAX)
        return;
    struct change *change = g_new0(struct change, 1);
    change->sql = sql;
    for (struct parameter *copy = change->parameters; parameters->type; parameters++, copy++) {
        *copy = *parameters;
        if (copy->bytes) {
            size_t size = copy->type == SQLITE_TEXT ? strlen(copy->bytes) : (size_t)copy->number;
            copy->bytes = memcpy(g_malloc0(size + 1), copy->bytes, size);
        }
    }
    g_ptr_array_add(store->gathered, change);
    store->made++;
}

static void write_batch(struct database *database, void *context)
{
    const GPtrArray *changes = ((struct batch *)context)->changes;
    for (guint i = 0; i < changes->len; i++) {
        const struct change *change = changes->pdata[i];
        database_change(database, change->sql, change->parameters);
    }
}

static void on_written(const struct ledger_answer *answer, void *context)
{
    g_autofree struct batch *batch = context;
    struct store *store = batch->store;
    if (answer->result) {
        g_ptr_array_extend_and_steal(batch->changes, store->gathered);
        store->gathered = batch->changes;
        store->retry_at_us = g_get_monotonic_time() + RETRY_US;
    } else {
        g_ptr_array_unref(batch->changes);
        store->saved = batch->ticket;
    }
    store->busy = false;
    g_rc_box_release_full(store, clear_store);
}

static void submit(struct store *store)
{
    struct batch *batch = g_new(struct batch, 1);
    *batch = (struct batch){g_rc_box_acquire(store), store->gathered, store->made};
    store->gathered = g_ptr_array_new_with_free_func(free_change);
    store->busy = true;
    ledger_run(store->ledger, write_batch, on_written, batch);
}

void store_flush(struct store *store)
{
    if (store->gathered->len && !store->busy && g_get_monotonic_time() >= store->retry_at_us)
        submit(store);
}

void store_close(struct store *store)
{
    if (store->gathered->len)
        submit(store);
    g_rc_box_release_full(store, clear_store);
}

uint64_t store_ticket(const struct store *store)
{
    return store->made;
}

bool store_has_saved(const struct store *store, uint64_t ticket)
{
    return store->saved >= ticket;
}
