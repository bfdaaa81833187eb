/* Carries questions and answers between hosts, by publishing them in Redis, which so stores
 * nothing. It lives on the daemon's loop, and knows nothing of what it carries. */
#pragma once

#include "daemon/cluster/lending/lending.h"

struct ev_loop;
struct post;

enum { POST_ANSWER_BYTES_MAX = 2 << 20 };

/* Returns the answer. It is called on one of two threads, and may wait for the loop. The question
 * may hold any bytes. */
typedef GBytes *post_answerer(GBytes *question, void *context);

struct post *post_open(struct ev_loop *loop, const struct config_cluster *settings,
                       const char *own_id, post_answerer *answer, void *context);
/* Runs the loop until the questions that it has begun are answered. No one may still be asking. */
void post_close(struct post *post);

/* What comes back for a question. With neither answer nor failure, the host is still at work. */
typedef struct delivery {
    uint64_t number;
    GBytes *answer;
    const char *failure; /* static; it follows the host's name: "is not connected to Redis" */
} Delivery;

void delivery_free(void *delivery);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Delivery, delivery_free)

/* For any thread. Deliveries with the number that it returns go to `inbox`, until post_forget.
 * There may be none. A question to this host itself needs no Redis. */
uint64_t post_ask(struct post *post, const char *host_id, GBytes *question, bool reads_books,
                  GAsyncQueue *inbox);
void post_forget(struct post *post, uint64_t number);

/* Any protobuf message, for g_bytes_unref. */
GBytes *post_pack(const void *message);
