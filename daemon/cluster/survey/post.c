/* Each host listens on a channel of its own. Anything at all may arrive there, so sizes and queues
 * are bounded, and what is not understood is dropped. */
#include "daemon/cluster/survey/post.h"

#include <stdatomic.h>

#include "daemon/cluster/redis/redis.h"
#include "daemon/cluster/survey/survey.pb-c.h"
#include "daemon/lane.h"

enum { QUESTION_BYTES_MAX = 4096, ENVELOPE_BYTES_MAX = 256, ERRANDS_MAX = 256 };
#define WORKING_SECONDS 0.5

struct post {
    struct ev_loop *loop;
    struct redis *redis;
    char id[HOST_ID_SIZE];
    char *channel_start; /* a host's id follows */
    post_answerer *answer;
    void *context;
    struct lane *on_loop, *desks[2]; /* by `reads_books` */
    GQueue errands;
    ev_timer working;
    atomic_bool closing;

    GMutex lock;
    uint64_t last_number;
    GHashTable *inboxes; /* by number */
};

/* A question, on its way out or in hand. */
struct errand {
    struct post *post;
    char host[HOST_ID_SIZE]; /* at the other end */
    uint64_t number;
    bool reads_books;
    GBytes *question, *answer;
    GList link;
};

static struct errand *errand_new(struct post *post, const char *host, uint64_t number,
                                 bool reads_books, GBytes *question)
{
    struct errand *errand = g_new(struct errand, 1);
    *errand = (struct errand){post, .number = number, .reads_books = reads_books,
                              .question = g_bytes_ref(question), .link.data = errand};
    g_strlcpy(errand->host, host, sizeof errand->host);
    return errand;
}

static void errand_free(struct errand *errand)
{
    g_bytes_unref(errand->question);
    g_bytes_unref(errand->answer);
    g_free(errand);
}

static bool is_own(const struct errand *errand)
{
    return g_str_equal(errand->host, errand->post->id);
}

GBytes *post_pack(const void *message)
{
    uint8_t *bytes = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    return g_bytes_new_take(bytes, protobuf_c_message_pack(message, bytes));
}

static ProtobufCBinaryData binary_of(GBytes *bytes)
{
    return (ProtobufCBinaryData){g_bytes_get_size(bytes), (void *)g_bytes_get_data(bytes, NULL)};
}

static void publish(struct errand *errand, Survey__Letter *letter, redis_replied *replied)
{
    struct post *post = errand->post;
    letter->sender = post->id;
    letter->number = errand->number;
    g_autofree char *channel = g_strconcat(post->channel_start, errand->host, NULL);
    g_autoptr(GBytes) packed = post_pack(letter);
    struct redis_word words[] = {{"PUBLISH", strlen("PUBLISH")},
                                 {channel, strlen(channel)},
                                 {g_bytes_get_data(packed, NULL), g_bytes_get_size(packed)}};
    redis_command(post->redis, words, G_N_ELEMENTS(words), replied, errand);
}

static void deliver(struct post *post, uint64_t number, GBytes *answer, const char *failure)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&post->lock);
    GAsyncQueue *inbox = g_hash_table_lookup(post->inboxes, GSIZE_TO_POINTER(number));
    if (!inbox)
        return;
    struct delivery delivery = {number, answer ? g_bytes_ref(answer) : NULL, failure};
    g_async_queue_push(inbox, g_memdup2(&delivery, sizeof delivery));
    if (answer || failure)
        g_hash_table_remove(post->inboxes, GSIZE_TO_POINTER(number));
}

void delivery_free(void *delivery)
{
    g_bytes_unref(((struct delivery *)delivery)->answer);
    g_free(delivery);
}

/* --- Answering --- */

/* With no answer yet, it says that one is to come. */
static void write_back(struct errand *errand, GBytes *answer)
{
    Survey__Letter letter = SURVEY__LETTER__INIT;
    if (is_own(errand)) {
        deliver(errand->post, errand->number, answer, NULL);
        return;
    }
    letter.body_case = answer ? SURVEY__LETTER__BODY_ANSWER : SURVEY__LETTER__BODY_WORKING;
    if (answer)
        letter.answer = binary_of(answer);
    publish(errand, &letter, NULL);
}

static void finish(void *context)
{
    struct errand *errand = context;
    g_queue_unlink(&errand->post->errands, &errand->link);
    write_back(errand, errand->answer);
    errand_free(errand);
}

static void work(void *context)
{
    struct errand *errand = context;
    if (!errand->post->closing)
        errand->answer = errand->post->answer(errand->question, errand->post->context);
    lane_post(errand->post->on_loop, finish, errand);
}

static void take_in_hand(struct errand *errand)
{
    struct post *post = errand->post;
    if (!is_own(errand) && (post->closing || post->errands.length >= ERRANDS_MAX)) {
        errand_free(errand);
        return;
    }
    g_queue_push_tail_link(&post->errands, &errand->link);
    lane_post(post->desks[errand->reads_books], work, errand);
}

static void on_working(struct ev_loop *loop G_GNUC_UNUSED, ev_timer *timer,
                       int events G_GNUC_UNUSED)
{
    const struct post *post = timer->data;
    for (GList *link = post->errands.head; link; link = link->next)
        write_back(link->data, NULL);
}

static bool is_anothers_id(const struct post *post, const char *text)
{
    size_t digits = strspn(text, "0123456789abcdef");
    return digits && digits < HOST_ID_SIZE && !text[digits] && !g_str_equal(text, post->id);
}

static void read_letter(struct post *post, const Survey__Letter *letter)
{
    if (letter->body_case == SURVEY__LETTER__BODY_WORKING) {
        deliver(post, letter->number, NULL, NULL);
    } else if (letter->body_case == SURVEY__LETTER__BODY_ANSWER) {
        g_autoptr(GBytes) answer = g_bytes_new(letter->answer.data, letter->answer.len);
        deliver(post, letter->number, answer, NULL);
    } else if (letter->body_case == SURVEY__LETTER__BODY_QUESTION &&
               letter->question.len <= QUESTION_BYTES_MAX) {
        g_autoptr(GBytes) question = g_bytes_new(letter->question.data, letter->question.len);
        take_in_hand(
            errand_new(post, letter->sender, letter->number, letter->reads_books != 0, question));
    }
}

static void on_message(const char *bytes, size_t size, void *context)
{
    if (size > POST_ANSWER_BYTES_MAX + ENVELOPE_BYTES_MAX)
        return;
    Survey__Letter *letter = survey__letter__unpack(NULL, size, (const uint8_t *)bytes);
    if (letter && is_anothers_id(context, letter->sender))
        read_letter(context, letter);
    survey__letter__free_unpacked(letter, NULL);
}

/* --- Asking --- */

static void on_published(const redisReply *reply, void *context)
{
    struct errand *errand = context;
    const char *failure = !reply ? "could not be asked, as this host does not reach Redis"
                          : reply->type != REDIS_REPLY_INTEGER
                              ? "could not be asked, as Redis refuses PUBLISH"
                          : reply->integer == 0 ? "is not connected to Redis"
                                                : NULL;
    if (failure)
        deliver(errand->post, errand->number, NULL, failure);
    errand_free(errand);
}

static void send_question(void *context)
{
    struct errand *errand = context;
    Survey__Letter letter = SURVEY__LETTER__INIT;
    letter.body_case = SURVEY__LETTER__BODY_QUESTION;
    letter.question = binary_of(errand->question);
    letter.reads_books = errand->reads_books;
    if (is_own(errand))
        take_in_hand(errand);
    else
        publish(errand, &letter, on_published);
}

uint64_t post_ask(struct post *post, const char *host_id, GBytes *question, bool reads_books,
                  GAsyncQueue *inbox)
{
    g_mutex_lock(&post->lock);
    uint64_t number = ++post->last_number;
    g_hash_table_insert(post->inboxes, GSIZE_TO_POINTER(number), inbox);
    g_mutex_unlock(&post->lock);
    lane_post(post->on_loop, send_question,
              errand_new(post, host_id, number, reads_books, question));
    return number;
}

void post_forget(struct post *post, uint64_t number)
{
    g_mutex_lock(&post->lock);
    g_hash_table_remove(post->inboxes, GSIZE_TO_POINTER(number));
    g_mutex_unlock(&post->lock);
}

/* --- Opening --- */

struct post *post_open(struct ev_loop *loop, const struct config_cluster *settings,
                       const char *own_id, post_answerer *answer, void *context)
{
    struct post *post = g_new(struct post, 1);
    *post = (struct post){
        .loop = loop,
        .channel_start = redis_channel(settings, "survey:"),
        .answer = answer,
        .context = context,
        .on_loop = lane_open_loop(loop),
        .desks = {lane_open_thread("survey-keys"), lane_open_thread("survey-books")},
        /* So that a late answer to an earlier daemon is not taken for one to this. */
        .last_number = (uint64_t)g_random_int() << 31,
        .inboxes = g_hash_table_new(NULL, NULL),
    };
    g_mutex_init(&post->lock);
    g_strlcpy(post->id, own_id, sizeof post->id);
    g_autofree char *channel = g_strconcat(post->channel_start, own_id, NULL);
    post->redis = redis_open(loop, settings, channel,
                             (struct redis_listener){.message = on_message, .context = post});
    ev_timer_init(&post->working, on_working, WORKING_SECONDS, WORKING_SECONDS);
    post->working.data = post;
    ev_timer_start(loop, &post->working);
    return post;
}

void post_close(struct post *post)
{
    post->closing = true;
    while (post->errands.length || lane_length(post->on_loop))
        ev_run(post->loop, EVRUN_ONCE);
    ev_timer_stop(post->loop, &post->working);
    for (size_t at = 0; at < G_N_ELEMENTS(post->desks); at++)
        lane_close(post->desks[at]);
    lane_close(post->on_loop);
    redis_close(post->redis);
    g_hash_table_unref(post->inboxes);
    g_mutex_clear(&post->lock);
    g_free(post->channel_start);
    g_free(post);
}
