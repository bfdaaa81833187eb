/* Merges facts, in a tree in which those of a topic lie together. */
#include "daemon/cluster/sharing/replica.h"

enum { BLANK_SECONDS = 600 };

struct entry {
    struct fact *fact; /* NULL while Redis is still to blank it out */
    GQueue *queue;     /* of the unsent, or NULL */
    GList place;
    bool is_in_redis;
    char name[];
};

struct replica {
    GTree *entries; /* by name */
    GQueue news, backlog;
    GPtrArray *alterations;
    GHashTable *altered; /* the same, by topic */
    char *next_swept;
};

static void dequeue(struct entry *entry)
{
    if (entry->queue)
        g_queue_unlink(entry->queue, &entry->place);
    entry->queue = NULL;
}

static void enqueue(struct entry *entry, GQueue *queue)
{
    dequeue(entry);
    entry->queue = queue;
    entry->is_in_redis = false;
    g_queue_push_tail_link(queue, &entry->place);
}

static void free_entry(void *pointer)
{
    struct entry *entry = pointer;
    dequeue(entry);
    g_free(entry->fact);
    g_free(entry);
}

static void free_alteration(void *pointer)
{
    struct alteration *alteration = pointer;
    g_ptr_array_unref(alteration->names);
    g_free(alteration->subject);
    g_free(alteration);
}

static int compare_names(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    return strcmp(first, second);
}

struct replica *replica_new(void)
{
    struct replica *replica = g_new0(struct replica, 1);
    replica->entries = g_tree_new_full(compare_names, NULL, NULL, free_entry);
    replica->alterations = g_ptr_array_new_with_free_func(free_alteration);
    replica->altered = g_hash_table_new(g_str_hash, g_str_equal);
    return replica;
}

void replica_free(struct replica *replica)
{
    g_tree_unref(replica->entries);
    g_hash_table_unref(replica->altered);
    g_ptr_array_unref(replica->alterations);
    g_free(replica->next_swept);
    g_free(replica);
}

static struct alteration *alter(struct replica *replica, const char *name, const char *subject)
{
    char topic[DIGEST_SIZE];
    g_strlcpy(topic, name, sizeof topic);
    struct alteration *alteration = g_hash_table_lookup(replica->altered, topic);
    if (!alteration) {
        alteration = g_new0(struct alteration, 1);
        memcpy(alteration->topic, topic, sizeof topic);
        alteration->names = g_ptr_array_new_with_free_func(g_free);
        g_ptr_array_add(replica->alterations, alteration);
        g_hash_table_insert(replica->altered, alteration->topic, alteration);
    }
    if (!alteration->subject && strcmp(subject, NO_SUBJECT) != 0)
        alteration->subject = g_strdup(subject);
    return alteration;
}

static void note_change(struct replica *replica, const struct fact *fact)
{
    g_ptr_array_add(alter(replica, fact->name, fact->subject)->names, g_strdup(fact->name));
}

void replica_touch(struct replica *replica, const char *subject)
{
    char topic[DIGEST_SIZE];
    fact_digest(subject, strlen(subject), topic);
    alter(replica, topic, subject);
}

GPtrArray *replica_take_alterations(struct replica *replica)
{
    GPtrArray *taken = replica->alterations;
    replica->alterations = g_ptr_array_new_with_free_func(free_alteration);
    g_hash_table_remove_all(replica->altered);
    return taken;
}

static const struct fact *kept_fact(const struct entry *entry, uint32_t now)
{
    return entry && entry->fact && entry->fact->kept_until > now ? entry->fact : NULL;
}

const struct fact *replica_find(const struct replica *replica, const char *name, uint32_t now)
{
    return kept_fact(g_tree_lookup(replica->entries, name), now);
}

static GTreeNode *within(GTreeNode *node, const char *topic)
{
    return node && (!topic || strncmp(g_tree_node_key(node), topic, DIGEST_DIGITS) == 0) ? node
                                                                                         : NULL;
}

#define FOR_EACH_NODE(node, replica, topic)                                                        \
    for (GTreeNode *node = within(g_tree_lower_bound((replica)->entries, (topic) ?: ""), topic);   \
         node; (node) = within(g_tree_node_next(node), topic))

void replica_each(const struct replica *replica, const char *topic, uint32_t now,
                  void (*visit)(const struct fact *, void *), void *context)
{
    FOR_EACH_NODE(node, replica, topic)
    {
        const struct fact *fact = kept_fact(g_tree_node_value(node), now);
        if (fact)
            visit(fact, context);
    }
}

static void raise_stamp(const struct fact *fact, void *stamp_us)
{
    *(int64_t *)stamp_us = MAX(*(int64_t *)stamp_us, fact->stamp_us + 1);
}

int64_t replica_next_stamp(const struct replica *replica, const char *topic, int64_t least_us)
{
    replica_each(replica, topic, 0, raise_stamp, &least_us);
    return least_us;
}

static struct entry *obtain_entry(struct replica *replica, const char *name)
{
    struct entry *entry = g_tree_lookup(replica->entries, name);
    if (entry)
        return entry;
    entry = g_malloc0(sizeof *entry + strlen(name) + 1);
    entry->place.data = entry;
    g_stpcpy(entry->name, name);
    g_tree_insert(replica->entries, entry->name, entry);
    return entry;
}

static struct entry *forgetting_of(const struct replica *replica, const struct fact *fact)
{
    char name[DIGEST_SIZE + sizeof FIELD_FORGOTTEN];
    memcpy(name, fact->name, DIGEST_SIZE);
    memcpy(name + DIGEST_SIZE, FIELD_FORGOTTEN, sizeof FIELD_FORGOTTEN);
    struct entry *entry = g_tree_lookup(replica->entries, name);
    return entry && entry->fact && entry->fact->stamp_us > fact->stamp_us ? entry : NULL;
}

static void drop_earlier(struct replica *replica, const struct fact *forgetting, enum origin origin)
{
    char topic[DIGEST_SIZE];
    g_strlcpy(topic, forgetting->name, sizeof topic);
    FOR_EACH_NODE(node, replica, &topic[0])
    {
        struct entry *entry = g_tree_node_value(node);
        if (!entry->fact || entry->fact->stamp_us >= forgetting->stamp_us)
            continue;
        note_change(replica, entry->fact);
        g_clear_pointer(&entry->fact, g_free);
        enqueue(entry, origin == ORIGIN_REDIS ? &replica->backlog : &replica->news);
    }
}

static void keep(struct replica *replica, struct fact *fact, enum origin origin)
{
    struct entry *entry = obtain_entry(replica, fact->name);
    g_free(entry->fact);
    entry->fact = fact;
    dequeue(entry);
    entry->is_in_redis = origin == ORIGIN_REDIS;
    if (origin == ORIGIN_HERE || origin == ORIGIN_HERE_STORED)
        enqueue(entry, &replica->news);
    if (origin != ORIGIN_LEDGER && origin != ORIGIN_HERE_STORED)
        note_change(replica, fact);
    if (strcmp(fact_field(fact), FIELD_FORGOTTEN) == 0)
        drop_earlier(replica, fact, origin);
}

static void answer(struct replica *replica, struct entry *entry)
{
    if (!entry->queue)
        enqueue(entry, &replica->backlog);
}

/* Whoever sent what was forgotten has not heard of that, and Redis may have let it go. */
static void answer_redis(struct replica *replica, const struct fact *theirs, uint32_t now)
{
    struct entry *entry = g_tree_lookup(replica->entries, theirs->name);
    struct entry *forgetting = forgetting_of(replica, theirs);
    const struct fact *ours = kept_fact(entry, now);
    if (ours && strcmp(ours->text, theirs->text) == 0) {
        dequeue(entry);
        entry->is_in_redis = true;
    } else if (ours || forgetting) {
        if (forgetting)
            answer(replica, forgetting);
        answer(replica, obtain_entry(replica, theirs->name));
    }
}

void replica_merge(struct replica *replica, struct fact *fact, enum origin origin, uint32_t now)
{
    const struct fact *known = replica_find(replica, fact->name, now);
    bool is_kept = fact->kept_until > now || origin == ORIGIN_LEDGER; /* for the sweep to delete */
    if (is_kept && !forgetting_of(replica, fact) && (!known || fact_is_later(fact, known))) {
        keep(replica, fact, origin);
        return;
    }
    if (origin == ORIGIN_REDIS)
        answer_redis(replica, fact, now);
    g_free(fact);
}

void replica_note_blank(struct replica *replica, const char *name)
{
    struct entry *entry = g_tree_lookup(replica->entries, name);
    if (entry && entry->fact)
        answer(replica, entry);
    else if (entry)
        g_tree_remove(replica->entries, name);
}

static void drop(struct replica *replica, struct entry *entry)
{
    note_change(replica, entry->fact);
    g_tree_remove(replica->entries, entry->name);
}

void replica_sweep(struct replica *replica, size_t count, uint32_t now)
{
    GTreeNode *node = g_tree_lower_bound(replica->entries, replica->next_swept ?: "");
    while (node && count--) {
        struct entry *entry = g_tree_node_value(node);
        node = g_tree_node_next(node);
        if (!entry->fact || kept_fact(entry, now))
            continue;
        const char *next = node ? g_tree_node_key(node) : NULL;
        drop(replica, entry);
        node = next ? g_tree_lookup_node(replica->entries, next) : NULL;
    }
    g_free(replica->next_swept);
    replica->next_swept = node ? g_strdup(g_tree_node_key(node)) : NULL;
}

void replica_distrust(struct replica *replica)
{
    for (GTreeNode *node = g_tree_node_first(replica->entries); node; node = g_tree_node_next(node))
        ((struct entry *)g_tree_node_value(node))->is_in_redis = false;
}

/* What ended long ago is sent only in answer to a fact that it keeps down. */
void replica_refill(struct replica *replica, uint32_t now)
{
    for (GTreeNode *node = g_tree_node_first(replica->entries); node;
         node = g_tree_node_next(node)) {
        struct entry *entry = g_tree_node_value(node);
        const struct fact *fact = kept_fact(entry, now);
        if (fact && !entry->is_in_redis && (uint64_t)fact->ends_at + FACT_LINGER_SECONDS > now)
            answer(replica, entry);
    }
}

static uint32_t seconds_in_redis(const struct fact *fact, uint32_t now)
{
    uint64_t until = MIN(fact->kept_until, (uint64_t)MAX(fact->ends_at, now) + FACT_LINGER_SECONDS);
    return until == FOREVER ? 0 : (uint32_t)(until - now);
}

void replica_each_unsent(struct replica *replica, size_t most, uint32_t now, replica_sender *send,
                         void *context)
{
    GQueue *queues[] = {&replica->news, &replica->backlog};
    for (size_t i = 0; i < G_N_ELEMENTS(queues); i++) {
        for (GList *link = queues[i]->head; link && most; most--) {
            struct entry *entry = link->data;
            link = link->next;
            if (!entry->fact)
                send(entry->name, "", BLANK_SECONDS, context);
            else if (kept_fact(entry, now))
                send(entry->name, entry->fact->text, seconds_in_redis(entry->fact, now), context);
            else
                drop(replica, entry);
        }
    }
}

bool replica_has_news(const struct replica *replica)
{
    return replica->news.length;
}

bool replica_has_unsent(const struct replica *replica)
{
    return replica->news.length || replica->backlog.length;
}
