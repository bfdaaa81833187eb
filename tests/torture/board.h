/* The file in which torture workers note what they were told. board.py declares the same words.
 * Each note is one store, so a kill tears none. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { CHAIRS = 5, LANES = 4, TEAMS = 3, TEAM_SEATS = 3, ROUNDS = 500, CAP_LEASE_TOKENS = 100 };

/* Small limits, on a new key each round, that workers race to use up. */
enum cap { CAP_RATE, CAP_WINDOW, CAP_QUOTA, CAP_TOKENS, CAPS };

typedef _Atomic uint64_t board_word;

/* A sum for the books: requests times this, plus tokens. */
#define BOOKED_REQUEST (UINT64_C(1) << 40)

/* One lease after another. If the worker died now, the books must come to `sure` or to `maybe`. */
struct lane {
    board_word sure, maybe;
    board_word seat; /* while one is certainly held: a serial times TEAMS, plus the team */
};

/* The present life of one worker. */
struct chair {
    board_word steps;
    board_word in_call, on_socket;
    board_word doomed;     /* its seats may be given to others from now on */
    board_word trying_cap; /* one more than the index into `admitted` of a call in progress */
    board_word trying_witness, witnessed; /* admissions that the witness's quota has counted */
    board_word refused, full;
    struct lane lanes[LANES];
};

struct board {
    board_word round, flooding;
    struct chair chairs[CHAIRS];
    board_word admitted[CAPS * ROUNDS];
};
