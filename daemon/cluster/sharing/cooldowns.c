/* Carries cooldowns between the segment and the replica. */
#include "daemon/cluster/sharing/cooldowns.h"

#include "daemon/segment/cooldown.h"
#include "daemon/segment/inspect.h"

#define FIELD_REST "rest"
/* Less than this may be only the time between two readings of the clocks. */
enum { SLACK_MS = 100, KEPT_LONGER_SECONDS = 60 };

struct gathering {
    struct segment *segment;
    struct replica *replica;
    const struct lens *lens;
};

static const struct fact *find_rest(const struct replica *replica, const struct lens *lens,
                                    const char *topic)
{
    char name[DIGEST_SIZE + sizeof FIELD_REST];
    g_snprintf(name, sizeof name, "%s:" FIELD_REST, topic);
    return replica_find(replica, name, lens_seconds(lens));
}

static int64_t end_ms(const struct fact *fact)
{
    return fact ? g_ascii_strtoll(fact->value, NULL, 10) : 0;
}

static void gather(const struct key *channel, void *context)
{
    const struct gathering *gathering = context;
    const struct lens *lens = gathering->lens;
    int64_t until_us = channel->per_model ? 0 : cooldown_until_us(gathering->segment, channel);
    if (!until_us)
        return;
    char topic[DIGEST_SIZE];
    int64_t until_ms = (until_us + lens->base_us) / 1000;
    fact_topic_of_key(TIER_CHANNEL, &channel->name, topic);
    if (until_ms <= end_ms(find_rest(gathering->replica, lens, topic)) + SLACK_MS)
        return;
    g_autofree char *subject = fact_subject_of_key(TIER_CHANNEL, &channel->name);
    json_auto_t *value = json_integer(until_ms);
    uint32_t ends_at = (uint32_t)(until_ms / 1000) + KEPT_LONGER_SECONDS;
    struct fact_times times = {replica_next_stamp(gathering->replica, topic, lens->now_us), ends_at,
                               ends_at};
    replica_merge(gathering->replica, fact_new(subject, true, FIELD_REST, times, value),
                  ORIGIN_HERE, lens_seconds(lens));
}

void cooldowns_gather(struct segment *segment, struct replica *replica, const struct lens *lens)
{
    uint64_t cursor = 0;
    inspect_keys(segment, TIER_CHANNEL, &cursor, SIZE_MAX, gather,
                 &(struct gathering){segment, replica, lens});
}

void cooldowns_impose(struct segment *segment, const struct replica *replica,
                      const struct lens *lens, const char *topic)
{
    const struct fact *fact = find_rest(replica, lens, topic);
    int64_t until_ms = end_ms(fact);
    struct override record;
    struct key channel;
    if (until_ms <= lens->now_us / 1000 || until_ms / 1000 > fact->ends_at ||
        !fact_read_subject(fact->subject, lens->secret, &record) || record.tier != TIER_CHANNEL ||
        !record.tag)
        return;
    override_key(&record, &channel);
    cooldown_extend(segment, &channel, until_ms * 1000 - lens->base_us);
}
