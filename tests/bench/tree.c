/* A peer built as nginx's limit_req is: a zone a tier, each with a mutex, a balanced tree ordered
 * by hash and then key, and a queue of its keys by last use. The tree is an AA tree, a form of
 * red-black tree. */
#include <string.h>

#include "tests/bench/locked.h"

enum { NIL = 0, FIRST_FREE = 1 + TIERS }; /* each zone's queue has a node as its head */

struct node {
    uint32_t children[2], hash, level, older, newer;
    uint64_t full_at_ns;
    uint8_t size;
    char key[TOKEN_SIZE];
};

struct zone {
    _Alignas(64) pthread_mutex_t mutex;
    uint32_t root;
};

static struct {
    struct zone zones[TIERS];
    _Atomic uint32_t nodes_used;
    struct node nodes[];
} * shared;

static struct node *nodes;

static void open_tree(const struct setting *setting)
{
    size_t room = 3 * setting->callers + 100;
    shared = map_shared(setting->place, sizeof *shared + room * sizeof *nodes);
    nodes = shared->nodes;
    for (uint32_t tier = 0; setting->worker == 0 && tier < TIERS; tier++) {
        share_mutex(&shared->zones[tier].mutex);
        nodes[1 + tier].older = nodes[1 + tier].newer = 1 + tier;
    }
}

static inline int compare(uint32_t hash, const char *key, size_t size, const struct node *node)
{
    if (hash != node->hash)
        return hash < node->hash ? -1 : 1;
    return size != node->size ? (int)size - node->size : memcmp(key, node->key, size);
}

/* Lifts the child on that side above `top`, and returns it. */
static uint32_t rotate(uint32_t top, int side)
{
    uint32_t child = nodes[top].children[side];
    nodes[top].children[side] = nodes[child].children[!side];
    nodes[child].children[!side] = top;
    return child;
}

static uint32_t insert(uint32_t top, uint32_t added)
{
    if (top == NIL)
        return added;
    int side = compare(nodes[added].hash, nodes[added].key, nodes[added].size, &nodes[top]) > 0;
    nodes[top].children[side] = insert(nodes[top].children[side], added);
    if (nodes[nodes[top].children[0]].level == nodes[top].level)
        top = rotate(top, 0);
    if (nodes[nodes[nodes[top].children[1]].children[1]].level == nodes[top].level) {
        top = rotate(top, 1);
        nodes[top].level++;
    }
    return top;
}

static inline uint32_t find_or_add(struct zone *zone, uint32_t hash, const char *key, size_t size)
{
    for (uint32_t at = zone->root; at != NIL;) {
        int order = compare(hash, key, size, &nodes[at]);
        if (order == 0)
            return at;
        at = nodes[at].children[order > 0];
    }
    uint32_t added = FIRST_FREE + shared->nodes_used++;
    nodes[added] = (struct node){
        .hash = hash, .level = 1, .older = added, .newer = added, .size = (uint8_t)size};
    memcpy(nodes[added].key, key, size);
    zone->root = insert(zone->root, added);
    return added;
}

static inline void make_newest(uint32_t head, uint32_t at)
{
    nodes[nodes[at].older].newer = nodes[at].newer;
    nodes[nodes[at].newer].older = nodes[at].older;
    nodes[at].older = nodes[head].older;
    nodes[at].newer = head;
    nodes[nodes[head].older].newer = at;
    nodes[head].older = at;
}

static inline bool spend(unsigned tier, const char *key, size_t size, uint64_t now_ns)
{
    struct zone *zone = &shared->zones[tier];
    uint32_t hash = (uint32_t)XXH3_64bits(key, size);
    pthread_mutex_lock(&zone->mutex);
    uint32_t at = find_or_add(zone, hash, key, size);
    make_newest(1 + tier, at);
    bool admitted = spend_locked(&nodes[at].full_at_ns, now_ns);
    pthread_mutex_unlock(&zone->mutex);
    return admitted;
}

static inline bool check(const struct arrival *arrival)
{
    return check_each_tier(spend, arrival);
}

DEFINE_RUN(check)

const struct contender tree_contenders[] = {{"tree", open_tree, run_check}, {0}};
