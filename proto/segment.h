/* The bytes of the shared segment. docs/segment.md explains how they are used. */
#pragma once

#include "proto/geometry.h"
#include "proto/key.h"
#include "proto/word.h"

/* "SLOTGT" and the version of these structs. The other files carry it too. */
#define SEGMENT_SIGNATURE UINT64_C(0x534c4f5447540002)
#define SEGMENT_FOLDER "/dev/shm"
#define POLICY_SUFFIX ".policy"
/* Attached threads hold locks on this file, which stays when the segment moves. */
#define WORKERS_SUFFIX ".workers"
/* Beside the socket, this file holds the segment's name, and stays while the daemon is down. */
#define SIGNPOST_SUFFIX ".segment"

enum {
    WORKERS_MAX = 4096,
    HAZARDS_MAX = 24,
    STATISTICS_SHARDS = 16,
    SAMPLES_MAX = 4096,
    SAMPLE_NAME_MAX = 80,
    LEASE_HOLDS = 8,
    LEASE_INDEX_BITS = 24,
    LEASE_TICK_NS = 16,
    MARK_WINDOW = 16, /* marks that one probe reads; an extent's marks are padded by two of these */
};

/* A key's mark is a byte of its tag. These are for cells and rings. */
enum mark { MARK_FREE, MARK_TAKEN, MARK_CHANGED, MARK_SAVING, MARK_WANTED /* a loan */ };

/* A binding caches the key's policy entry (high half) for one revision (above the flags). */
enum binding_flag {
    BINDING_LINKED = 1,    /* the slot is in its bucket's chain */
    BINDING_REMEMBERS = 2, /* it may have a memory cell */
    BINDING_CONDEMNED = 4, /* idle when the keeper last looked; any user clears this */
    BINDING_DEAD = 8,
    BINDING_FLAG_BITS = 4,
    REVISION_MASK = (1 << 28) - 1,
};

struct key_slot {
    shared_word rate; /* the key's first plain rate needs no cell */
    _Atomic uint64_t tag;
    _Atomic uint64_t binding;
    _Atomic uint32_t rate_length; /* which rate that is: see rate_length_code */
    _Atomic segment_ref cells;    /* a list, pushed at its head and freed only with the key */
    _Atomic segment_ref chain;    /* the next slot of the bucket */
    _Atomic segment_ref name;
};

/* The shape of the cell that holds what a key remembers. */
enum { SHAPE_MEMORY = KIND_COUNT };

#define TERM_FINISHED (UINT64_C(1) << 63)

/* One counter of one key. */
struct cell {
    shared_word word; /* a bucket, a window's open entry, or a quota's tally of usage */
    segment_ref next, owner;
    uint32_t shape;
    union {
        _Atomic uint32_t calendar; /* quotas: the zone and anchor that `moved` was worked out for */
        _Atomic uint32_t answers;  /* a loan: the futex on which its trips wait */
    };
    union {
        struct {
            uint64_t length_ns;
            _Atomic uint64_t refunded; /* units, ever */
            /* A host's share: its tick, and the time up to which `refunded` has its refill too. */
            _Atomic uint64_t ticks_per_unit, drained_at_ns;
        } rate;
        struct {
            uint64_t length_ns;
            _Atomic segment_ref rings[RING_LEVELS];
            _Atomic uint32_t base_hint;
        } window;
        struct {
            /* A tally of seats or of holds. Request quotas hold nothing, and keep their last closed
             * period here until the ledger has it. */
            shared_word held;
            /* A quota that spills: its limit. Overage: its multiplier. Any other: TERM_FINISHED and
             * a hold whose every step is marked done. */
            _Atomic uint64_t term;
            _Atomic uint64_t moved; /* a label, then the time that its period now ends */
        } quota;
        struct {
            _Atomic uint32_t plan_id, first_use_at;
            _Atomic uint64_t cooldown_until_ns;
        } memory;
        /* Its word is a tally of the host's share. Workers write only `asked`. */
        struct {
            _Atomic uint64_t used_elsewhere;
            union {
                _Atomic uint64_t held_elsewhere; /* a quota: the rest that other hosts have */
                _Atomic uint64_t room_at_ns;     /* a rate or a window: when they may have room */
            };
            _Atomic uint64_t dry_until_ns; /* before it, no trip is made */
            _Atomic uint64_t asked;
        } loan;
    };
};

/* A key's name and then its model's, in as many cells as they take. */
struct name_cell {
    segment_ref more;
    uint16_t name_size, model_size; /* NAME_NO_MODEL unless the slot is per model */
    char bytes[56];
};
enum { NAME_NO_MODEL = UINT16_MAX };

static inline uint32_t ring_entries(unsigned level)
{
    return level == 0 ? 8 : 16U << 2 * level;
}

static inline uint32_t pool_block_bytes(unsigned kind)
{
    return kind == POOL_KEYS    ? sizeof(struct key_slot)
           : kind == POOL_CELLS ? sizeof(struct cell)
                                : ring_entries(kind - POOL_RINGS) * sizeof(shared_word);
}

enum hold_step { STEP_TAKE, STEP_CHARGE, STEP_RELEASE, STEP_COUNT, STEP_RETIRED = STEP_COUNT };

enum hold_flag { HOLD_SPILLS = 1 /* into the next hold */, HOLD_IS_SPILL = 2, HOLD_SHARED = 4 };

union hold_status {
    _Atomic uint64_t bits;
    struct {
        _Atomic segment_ref cell; /* these two stay, but a swap of `bits` writes them */
        _Atomic uint8_t generation;
        _Atomic uint8_t done[STEP_COUNT];
    };
};

static inline uint64_t hold_status_of(segment_ref cell, uint8_t generation)
{
    return (uint64_t)generation << 32 | cell;
}
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "layout");

/* What a lease has in one counter. */
struct hold {
    union hold_status status;
    uint64_t amount;
    /* A quota that spills: its own part of the usage. A rate: when the charge is repaid, plus the
     * refunds before it. A window: its entry's expiry. */
    _Atomic uint64_t mark;
    uint32_t label; /* a quota's period, a rate's code, or a window entry's number */
    uint8_t kind : 4, unit : 4;
    uint8_t tier, flags;
    _Atomic uint8_t dropped; /* by a reroute: it is charged nothing */
};

struct lease_usage {
    uint64_t input_tokens, output_tokens, cost_nanodollars;
};

enum lease_flag { LEASE_HAS_ID = 1, LEASE_PRICED = 2, LEASE_CHARGES_ONLY = 4 };

struct lease_record {
    uint64_t serial; /* how often the record has been used, then its index */
    _Atomic uint64_t expires_at_ns;
    uint64_t began_unix_ns;
    uint64_t requests; /* in an extension: the serial of the lease that it belongs to */
    struct lease_usage usage[2];
    uint8_t id[16];
    _Atomic segment_ref keys[TABLE_COUNT - TIER_TOKEN]; /* from the token on */
    segment_ref more;                                   /* an extension, for further holds */
    uint64_t flags : 8;
    uint64_t began_at : 56; /* on the segment's clock, in units of LEASE_TICK_NS */
    struct hold holds[LEASE_HOLDS];
};

enum lease_phase {
    PHASE_FREE,
    PHASE_CLAIMED, /* being written; it holds nothing */
    PHASE_OPENING, /* its holds are being taken */
    PHASE_OPEN,
    PHASE_ENDED,   /* to be booked */
    PHASE_ABORTED, /* never opened, so only to be given back */
    PHASE_BOOKED,
    PHASE_EXTENSION,
};

/* Kept apart from the records, so that a scan reads 8 bytes a lease. */
union lease_state {
    uint64_t bits;
    struct {
        uint64_t phase : 3;
        uint64_t usage_side : 1; /* which of the record's two usages is whole */
        uint64_t estimated : 1;
        uint64_t noting : 1; /* an update is writing the other side */
        uint64_t hold_count : 10;
        uint64_t owner : 24; /* see worker_identity */
        uint64_t generation : 24;
    };
};

/* One attached thread. It holds an open-file lock on the workers' file, at the same index. */
struct worker_record {
    _Alignas(64) _Atomic uint32_t hazard_mask; /* which hazards are set; 0 between calls */
    _Atomic segment_ref lease_hazard;
    _Atomic uint64_t admitted;
    _Atomic uint64_t hazards[HAZARDS_MAX]; /* tags of the keys that its call may touch */
    _Atomic uint64_t leases_claimed;
    _Atomic uint32_t incarnation; /* rises with each thread that takes the record */
    _Atomic uint8_t attached, in_daemon;
};

static inline uint32_t worker_identity(uint32_t index, uint32_t incarnation)
{
    return (incarnation * WORKERS_MAX + index) & 0xffffff;
}

/* One decision that stands for `weight` of them. Names are cut to fit. */
struct sample {
    _Atomic uint64_t number; /* its place in the stream plus one, or 0 while it is written */
    uint32_t weight;
    uint16_t tiers; /* a bit for each of these three that the request has */
    uint8_t user_size, model_size;
    char token[KEY_DIGEST_SIZE], ip[32], user[SAMPLE_NAME_MAX], model[SAMPLE_NAME_MAX];
    uint8_t reason, shadowed, downgraded, tier;
    /* The key and the limit that refused, or would have. */
    uint32_t shape;
    uint64_t length_ns, demand, capacity;
    char limit_name[32], key[SAMPLE_NAME_MAX - 1];
    uint8_t key_size;
};

struct refusal_counts {
    _Alignas(64) _Atomic uint64_t refused[TIER_COUNT][REASON_COUNT];
    _Atomic uint64_t shadowed[TIER_COUNT][REASON_COUNT];
};

/* How far a daemon has got with moving the segment's contents to a new one. */
enum move_stage {
    MOVE_NONE,
    MOVE_STOPPING, /* no call begins */
    MOVE_SEALED,   /* what a call writes from here on may not be copied */
    MOVE_DONE,
};

struct segment_header {
    uint64_t signature, file_id;
    _Atomic uint32_t revision, policy_serial;
    /* In a cluster: when loans of rates, windows and seats lapse, and the host's part of every
     * limit that needs no loan, always and while it is cut off. */
    _Atomic uint64_t loans_until_ns;
    _Atomic uint32_t reserve_per_million, overdraft_per_million;
    _Atomic uint64_t lending_until_ns; /* the host is cut off from then on */
    _Atomic uint32_t pool_per_million; /* all hosts' reserves */
    _Atomic uint32_t is_rebuilding;
    _Atomic uint32_t move_stage;
    _Alignas(64) _Atomic uint64_t heartbeat_ns;
    _Atomic uint32_t sample_interval_ns;
    _Atomic uint32_t worker_count;     /* records ever used */
    _Atomic uint32_t wanted_tiers;     /* a bit for each that may have a marked loan */
    _Atomic uint32_t bell;             /* the futex on which the daemon waits for trips */
    _Atomic uint64_t epoch, exchanges; /* what Redis last acknowledged, for the next daemon */
    _Alignas(64) _Atomic uint64_t sample_count;
    struct refusal_counts refusals[STATISTICS_SHARDS];
    struct worker_record workers[WORKERS_MAX];
    struct sample samples[SAMPLES_MAX];
};

_Static_assert(sizeof(struct key_slot) == 48, "layout");
_Static_assert(sizeof(struct cell) == 64 && sizeof(struct name_cell) == 64, "layout");
_Static_assert(sizeof(struct hold) == 32 && sizeof(union lease_state) == 8, "layout");
_Static_assert(sizeof(struct lease_record) == 384, "layout");
_Static_assert(sizeof(struct worker_record) == 256 && sizeof(struct sample) == 384, "layout");
