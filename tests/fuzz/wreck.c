/* Makes the segment, and damages it. Most of a segment is empty, so an input names its places among
 * the lines that are in use. The policy's file stays whole, as only the daemon can write to it. */
#include "tests/fuzz/wreck.h"

#include <stdlib.h>

#include "daemon/policy/compile.h"
#include "daemon/rules/rules.h"
#include "daemon/segment/files.h"

enum { LINE_BYTES = 64, WINDOW_CALLS = 12 };

enum harm {
    HARM_WRITE,
    HARM_ADD,
    HARM_COPY,
    HARM_POINT,
    HARM_CIRCLE,
    HARM_FILL,
    HARM_ANYWHERE,
    HARM_COUNT
};

/* An input is a list of these. */
struct __attribute__((packed)) blow {
    uint16_t line;
    uint8_t offset;
    uint8_t harm : 6, size_log : 2;
    uint64_t value;
};

static struct {
    const struct config *config;
    struct policy *policy;
    char *path, *policy_path;
    GBytes *segment_copy, *policy_copy;
    GArray *lines; /* their offsets */
    uint64_t now, unix_ns;
} wreck;

slotgate_request wreck_request(unsigned caller)
{
    static const char *const names[] = {
        "ann", "bob", "a name so long that it takes more than one of the cells for names", "new"};
    static const char *const addresses[] = {"192.0.2.1", "2001:db8::1", "192.0.2.3", "192.0.2.4"};
    static const slotgate_extra device = {{"device", 6}, {"phone", 5}};
    slotgate_text name = slotgate_string(names[caller]);
    return (slotgate_request){.ip = slotgate_string(addresses[caller]),
                              .token = name,
                              .user = name,
                              .model = slotgate_string("big"),
                              .group = slotgate_string("main"),
                              .user_plan = slotgate_string(caller == 1 ? "pro" : NULL),
                              .extra_count = caller == 0,
                              .extras = &device,
                              .input_tokens = 40,
                              .output_tokens = 10};
}

struct segment *wreck_adopt(void)
{
    const struct config *config = wreck.config;
    struct segment_needs needs =
        segment_needs_of(wreck.policy, config->capacity, config->lease_capacity);
    struct segment *segment =
        segment_open(&(struct segment_settings){config->segment, config->socket, (gid_t)-1}, NULL);
    if (segment && !segment_publish(segment, wreck.policy, &needs, NULL))
        g_clear_pointer(&segment, segment_close);
    return segment;
}

void wreck_set_time(struct segment *segment, uint64_t passed_ns)
{
    clock_set(&segment_worker(segment)->clock, wreck.now + passed_ns, wreck.unix_ns + passed_ns);
}

static void leave_leases(slotgate *gate, slotgate_request request)
{
    slotgate_usage usage = {.input_tokens = 400, .output_tokens = 100};
    slotgate_request elsewhere = {.group = request.group};
    slotgate_lease lease;
    REQUIRE(slotgate_acquire(gate, &request, NULL, &lease) == SLOTGATE_OK);
    REQUIRE(slotgate_update(gate, &lease, &usage) == SLOTGATE_OK);
    request.id = request.user;
    REQUIRE(slotgate_acquire(gate, &request, NULL, &lease) == SLOTGATE_OK);
    REQUIRE(slotgate_reroute(gate, &lease, &elsewhere, NULL) == SLOTGATE_OK);
    REQUIRE(slotgate_settle(gate, &lease, &usage, 0) == SLOTGATE_OK);
}

static void use(struct segment *segment)
{
    slotgate *gate = segment_gate(segment);
    for (unsigned caller = 0; caller < WRECK_CALLERS; caller++) {
        wreck_set_time(segment, 0);
        leave_leases(gate, wreck_request(caller));
    }
    slotgate_request request = wreck_request(0);
    unsigned admitted = 0;
    for (uint64_t call = 0; call < WINDOW_CALLS; call++) {
        wreck_set_time(segment, call * 20 * NS_PER_MS);
        admitted += slotgate_check(gate, &request, NULL) == SLOTGATE_OK;
    }
    REQUIRE(admitted && admitted < WINDOW_CALLS);
    REQUIRE(slotgate_cooldown(gate, slotgate_string("west"), 1000) == SLOTGATE_OK);
}

static GBytes *read_file(const char *path)
{
    g_autoptr(GError) error = NULL;
    char *bytes;
    size_t size;
    SUCCEED(g_file_get_contents(path, &bytes, &size, &error));
    return g_bytes_new_take(bytes, size);
}

/* With the line after each, which may be the empty rest of a block. */
static void find_lines(void)
{
    static const char empty[LINE_BYTES];
    size_t size;
    const char *bytes = g_bytes_get_data(wreck.segment_copy, &size);
    wreck.lines = g_array_new(false, false, sizeof(size_t));
    for (size_t at = 0; at + LINE_BYTES <= size; at += LINE_BYTES)
        if (memcmp(bytes + at, empty, LINE_BYTES) != 0 ||
            (at && memcmp(bytes + at - LINE_BYTES, empty, LINE_BYTES) != 0))
            g_array_append_val(wreck.lines, at);
}

void wreck_prepare(void)
{
    static struct rules *rules;
    g_autoptr(GError) error = NULL;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct key_secret secret;
    for (size_t at = 0; at < sizeof secret.bytes; at++)
        secret.bytes[at] = (uint8_t)g_rand_int(random);
    SUCCEED(rules = rules_open(FUZZ_CONFIG, false, &error));
    wreck.config = rules_config(rules);
    SUCCEED(wreck.policy = policy_compile(wreck.config, NULL, &secret, &error));
    wreck.now = (uint64_t)g_get_monotonic_time() * 1000;
    wreck.unix_ns = (uint64_t)g_get_real_time() * 1000;

    struct segment *segment = wreck_adopt();
    REQUIRE(segment && files_announce(segment, NULL));
    use(segment);
    wreck.path = g_strdup(segment->path);
    wreck.policy_path = g_strconcat(segment->path, POLICY_SUFFIX, NULL);
    wreck.segment_copy = read_file(wreck.path);
    wreck.policy_copy = read_file(wreck.policy_path);
    segment_close(segment);
    find_lines();
}

static size_t line_at(uint64_t number)
{
    return g_array_index(wreck.lines, size_t, number % wreck.lines->len);
}

static void strike(char *bytes, size_t size, struct blow blow)
{
    enum harm harm = blow.harm % HARM_COUNT;
    size_t width = harm == HARM_POINT || harm == HARM_CIRCLE ? sizeof(segment_ref)
                                                             : (size_t)1 << blow.size_log;
    size_t offset = blow.offset % LINE_BYTES / width * width;
    char *place = bytes + line_at(blow.line) + offset;
    uint64_t value = blow.value, old = 0;
    memcpy(&old, place, width);
    switch (harm) {
    case HARM_ADD:
        value = old + (uint64_t)(int8_t)value;
        break;
    case HARM_COPY:
        memcpy(&value, bytes + line_at(value) + offset, width);
        break;
    case HARM_POINT:
        value = line_at(value >> 2) / SEGMENT_REF_BYTES + value % 4;
        break;
    case HARM_CIRCLE: /* at about the start of its own block */
        value = (size_t)(place - bytes) / SEGMENT_REF_BYTES - value % 4;
        break;
    case HARM_FILL:
        memset(place, (uint8_t)value,
               MIN((size_t)1 << (value >> 8) % 23, (size_t)(bytes + size - place)));
        break;
    case HARM_ANYWHERE:
        place = bytes + (blow.line << 8 | blow.offset) % (size / width) * width;
        break;
    default:
        break;
    }
    memcpy(place, &value, width);
}

void wreck_damage(slotgate_text input)
{
    static char *bytes;
    size_t size, policy_size;
    const char *copy = g_bytes_get_data(wreck.segment_copy, &size);
    const char *policy = g_bytes_get_data(wreck.policy_copy, &policy_size);
    bytes = memcpy(bytes ? bytes : g_malloc(size), copy, size);
    for (size_t i = 0; i < input.size / sizeof(struct blow); i++)
        strike(bytes, size, ((const struct blow *)input.data)[i]);
    fuzz_write(wreck.path, (slotgate_text){bytes, size});
    fuzz_write(wreck.policy_path, (slotgate_text){policy, policy_size});
}

size_t wreck_mutate(uint8_t *bytes, size_t size, size_t room, GRand *random)
{
    static const uint64_t edges[] = {0,          1,          2,          5,
                                     0xff,       INT32_MAX,  UINT32_MAX, INT64_MAX,
                                     UINT64_MAX, AMOUNT_MAX, 1ULL << 63, 1ULL << 32};
    size -= size % sizeof(struct blow);
    if (size + sizeof(struct blow) > room || (size && g_rand_boolean(random)))
        return LLVMFuzzerMutate(bytes, size, room);
    /* A fault often takes two wrong fields of one block, so half of the blows land together. */
    uint16_t line = (uint16_t)g_rand_int(random);
    for (int count = g_rand_int_range(random, 1, 32); count-- && size + sizeof(struct blow) <= room;
         size += sizeof(struct blow)) {
        uint32_t bits = g_rand_int(random);
        *(struct blow *)(bytes + size) = (struct blow){
            g_rand_boolean(random) ? line : bits, bits >> 16, bits >> 24 & 63, bits >> 30,
            g_rand_boolean(random) ? edges[g_rand_int(random) % G_N_ELEMENTS(edges)]
                                   : (uint64_t)g_rand_int(random) << 32 | g_rand_int(random)};
    }
    return size;
}
