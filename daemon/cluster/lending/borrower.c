/* Keeps the host's session with Redis, and tells the workers how things stand. */
#include "daemon/cluster/lending/borrower.h"

#include "proto/hash.h"
#include "proto/tally.h"

/* Counted from when a batch was sent. Redis counts a second more, from when it came. */
#define LOAN_NS (3 * NS_PER_SECOND)
#define HEARTBEAT_NS (500 * NS_PER_MS)
#define REBUILDING_HEARTBEAT_NS (100 * NS_PER_MS)
/* Workers make no trip to a daemon that has been silent, or waiting for Redis, for this long. */
#define SILENCE_NS NS_PER_SECOND
#define RETRY_NS (100 * NS_PER_MS)

#define EXACT_MASK ((UINT64_C(1) << 48) - 1)

struct borrower {
    struct segment *segment;
    struct segment_header *header;
    struct stakes *stakes;
    struct stake_terms terms;
    uint32_t overdraft_per_million;

    bool is_connected, is_joined, is_out, is_rebuilding;
    double reporting_to; /* an epoch, or 0 */
    uint64_t sent_at, beat_at;
    uint64_t exchanges, rebuilds;
    struct batch batch; /* its greeting holds the session */
};

static uint64_t read_time(struct borrower *borrower)
{
    return borrower->terms.now = segment_worker(borrower->segment)->now;
}

static void publish(struct borrower *borrower)
{
    struct segment_header *header = borrower->header;
    uint64_t heard_at = borrower->is_out ? borrower->sent_at : borrower->terms.now;
    header->lending_until_ns =
        borrower->terms.is_cut_off ? 0 : MIN(header->loans_until_ns, heard_at + SILENCE_NS);
}

double borrower_term(const struct segment *segment)
{
    return (double)(segment_id(segment) & EXACT_MASK);
}

struct borrower *borrower_new(struct segment *segment, const struct config_cluster *settings,
                              void (*changed)(const struct key *, void *), void *context)
{
    struct borrower *borrower = g_new0(struct borrower, 1);
    borrower->segment = segment;
    borrower->header = segment->header;
    borrower->overdraft_per_million = settings->overdraft_per_million;
    borrower->terms = (struct stake_terms){.hosts = 1,
                                           .pool_per_million = settings->reserve_per_million,
                                           .seats_lapse_ns = settings->seats_lapse_ns,
                                           .is_cut_off = true};
    borrower->batch.greeting = (struct greeting){
        .epoch = (double)(segment->header->epoch & EXACT_MASK),
        .count = (double)(segment->header->exchanges & EXACT_MASK),
        .term = borrower_term(segment),
        .pool = settings->reserve_per_million,
    };
    segment->header->pool_per_million = settings->reserve_per_million;
    borrower->stakes = stakes_new(segment, &borrower->terms, changed, context);
    publish(borrower);
    return borrower;
}

void borrower_free(struct borrower *borrower)
{
    borrower->header->lending_until_ns = 0;
    stakes_free(borrower->stakes);
    g_free(borrower);
}

void borrower_connect(struct borrower *borrower, const char *history)
{
    borrower->is_connected = history;
    borrower->is_joined = false;
    borrower->terms.is_cut_off = true;
    borrower->beat_at = 0;
    if (history)
        borrower->batch.greeting.history =
            (double)(XXH3_64bits(history, strlen(history)) & EXACT_MASK);
    publish(borrower);
}

void borrower_note_roster(struct borrower *borrower, double version)
{
    borrower->batch.greeting.was_member = 1;
    borrower->batch.greeting.version = version;
}

void borrower_hear(struct borrower *borrower, const char *own_id, const char *bytes, size_t size)
{
    struct notice notice;
    struct counter_name name;
    if (wire_read_notice(bytes, size, &notice, &name) &&
        memcmp(notice.host, own_id, sizeof notice.host) != 0)
        stakes_hear(borrower->stakes, &name, &notice);
}

uint64_t borrower_tend(struct borrower *borrower)
{
    uint64_t due = stakes_tend(borrower->stakes), now = read_time(borrower);
    publish(borrower);
    return amount_left(due, now);
}

const struct batch *borrower_ask(struct borrower *borrower)
{
    struct batch *batch = &borrower->batch;
    struct greeting *greeting = &batch->greeting;
    if (!borrower->is_connected || borrower->is_out)
        return NULL;
    uint64_t now = read_time(borrower);
    bool has_just_reported =
        borrower->is_joined && !greeting->has_reported && !stakes_are_reporting(borrower->stakes);
    batch->count = 0;
    if (borrower->is_joined)
        stakes_ask(borrower->stakes, batch);
    if (!batch->count && !has_just_reported && now < borrower->beat_at)
        return NULL;
    greeting->command = borrower->is_joined ? COMMAND_EXCHANGE : COMMAND_JOIN;
    greeting->has_reported = borrower->is_joined && (greeting->has_reported || has_just_reported);
    greeting->reserve = borrower->header->reserve_per_million;
    if (!borrower->is_joined) {
        greeting->new_epoch = (double)(((uint64_t)g_random_int() << 16 ^ g_random_int()) | 1);
        greeting->version = 0;
    }
    borrower->is_out = true;
    borrower->sent_at = now;
    return batch;
}

/* A report that a lost connection has interrupted goes on, if it is for the same epoch. */
static void begin_session(struct borrower *borrower, const struct status *status)
{
    struct greeting *greeting = &borrower->batch.greeting;
    borrower->is_joined = true;
    borrower->rebuilds += greeting->epoch && greeting->epoch != status->epoch;
    greeting->has_reported = status->has_reported;
    if (!status->has_reported && borrower->reporting_to != status->epoch)
        stakes_begin_report(borrower->stakes);
    borrower->reporting_to = status->has_reported ? 0 : status->epoch;
}

static void note_status(struct borrower *borrower, const struct status *status)
{
    struct segment_header *header = borrower->header;
    struct greeting *greeting = &borrower->batch.greeting;
    greeting->session = status->session;
    header->epoch = wire_amount(greeting->epoch = status->epoch);
    header->exchanges = wire_amount(greeting->count = status->count);
    borrower->reporting_to = status->has_reported ? 0 : borrower->reporting_to;
    borrower->terms.hosts = (uint32_t)CLAMP(wire_amount(status->hosts), 1, UINT16_MAX);
    borrower->is_rebuilding = status->is_rebuilding;
    header->is_rebuilding = borrower->is_rebuilding;
    header->overdraft_per_million = borrower->overdraft_per_million / borrower->terms.hosts;
    uint32_t before = header->reserve_per_million;
    header->reserve_per_million =
        MIN(wire_amount(status->reserve), borrower->terms.pool_per_million);
    if (header->reserve_per_million < before)
        stakes_cut_back(borrower->stakes, CUT_RESERVE);
}

/* Shares that may have been lent to others are emptied before workers are let back to them. */
static void take_receipt(struct borrower *borrower, const struct receipt *receipt)
{
    bool has_lapsed =
        receipt->status.had_lapsed || borrower->terms.now >= borrower->header->loans_until_ns;
    if (!borrower->is_joined)
        begin_session(borrower, &receipt->status);
    borrower->terms.is_cut_off = false;
    note_status(borrower, &receipt->status);
    if (has_lapsed)
        stakes_cut_back(borrower->stakes, CUT_LAPSED);
    borrower->header->loans_until_ns = borrower->sent_at + LOAN_NS;
    publish(borrower);
    stakes_answer(borrower->stakes, &borrower->batch, receipt->answers, has_lapsed);
    /* Just after busy counters have reported, if any have. */
    uint64_t beat_ns = borrower->is_rebuilding && borrower->terms.hosts <= ASKS_MAX
                           ? REBUILDING_HEARTBEAT_NS
                           : HEARTBEAT_NS;
    borrower->beat_at = receipt->roster ? 0 : (borrower->sent_at / beat_ns + 1) * beat_ns;
    borrower->exchanges++;
}

void borrower_receive(struct borrower *borrower, const struct receipt *receipt)
{
    uint64_t now = read_time(borrower);
    borrower->is_out = false;
    if (receipt && !receipt->is_refused) {
        take_receipt(borrower, receipt);
        return;
    }
    borrower->terms.is_cut_off |= !receipt;
    borrower->beat_at = receipt && borrower->is_joined ? 0 : now + RETRY_NS;
    borrower->is_joined = false;
    publish(borrower);
    stakes_answer(borrower->stakes, &borrower->batch, NULL, false);
}

/* Marks are taken first, or they would count as demand afterwards. */
void borrower_wind_down(struct borrower *borrower)
{
    stakes_tend(borrower->stakes);
    stakes_cut_back(borrower->stakes, CUT_QUIET);
}

bool borrower_is_waiting(const struct borrower *borrower)
{
    return borrower->is_out;
}

struct borrower_standing borrower_standing(const struct borrower *borrower)
{
    return (struct borrower_standing){
        .state = borrower->terms.is_cut_off ? LENDING_CUT_OFF
                 : borrower->is_rebuilding  ? LENDING_REBUILDING
                                            : LENDING_HEALTHY,
        .exchanges = borrower->exchanges,
        .rebuilds = borrower->rebuilds,
        .stakes = stakes_count(borrower->stakes),
    };
}
