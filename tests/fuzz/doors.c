/* The daemon's socket and HTTP: each request gets one well-formed answer, and none breaks it. */
#include "proto/frame.h"
#include "tests/fuzz/stage.h"

enum { LENGTH_DELIMITED = 2, SHORT_LENGTH_MAX = 127 };

/* The next message, or NULL if the stream has no whole one. */
static ProtobufCMessage *take_frame(slotgate_text *stream, const ProtobufCMessageDescriptor *kind)
{
    const uint8_t *bytes = (const uint8_t *)stream->data;
    if (stream->size < FRAME_HEADER_SIZE ||
        frame_body_size(bytes) > stream->size - FRAME_HEADER_SIZE)
        return NULL;
    size_t size = frame_body_size(bytes);
    stream->data += FRAME_HEADER_SIZE + size;
    stream->size -= FRAME_HEADER_SIZE + size;
    return size ? protobuf_c_message_unpack(kind, NULL, size, bytes + FRAME_HEADER_SIZE) : NULL;
}

/* Fails if one of them asks the daemon to wait. */
static bool count_requests(slotgate_text stream, size_t *count)
{
    bool waits = false;
    Slotgate__Request *request;
    for (*count = 0; (request = (void *)take_frame(&stream, &slotgate__request__descriptor));
         ++*count) {
        waits |=
            request->call_case == SLOTGATE__REQUEST__CALL_ALERTS && request->alerts->wait_ms > 2;
        slotgate__request__free_unpacked(request, NULL);
    }
    return !waits;
}

static void check_answers(slotgate_text stream, size_t requests)
{
    size_t count = 0;
    for (; stream.size; count++) {
        Slotgate__Response *response = (void *)take_frame(&stream, &slotgate__response__descriptor);
        REQUIRE(response && response->answer_case);
        if (response->answer_case != SLOTGATE__RESPONSE__ANSWER_ERROR)
            REQUIRE(count < requests);
        else if (!response->error->code || !g_utf8_validate(response->error->message, -1, NULL))
            fuzz_fail("the daemon blames itself", response->error->message);
        slotgate__response__free_unpacked(response, NULL);
    }
    REQUIRE(count == requests || count == requests + 1); /* a bad frame is refused */
}

/* A frame begins with a zero byte, and a message never does, so the input may be either. */
static void run_protocol(slotgate_text input)
{
    uint32_t header = GUINT32_TO_BE(input.size);
    g_autoptr(GString) frames =
        g_string_new_len((char *)&header, input.size && input.data[0] ? sizeof header : 0);
    g_string_append_len(frames, input.data, (gssize)input.size);
    slotgate_text stream = {frames->str, frames->len};
    size_t requests;
    if (!count_requests(stream, &requests))
        return;
    stage_renew();
    g_autoptr(GString) answers = stage_exchange(DOOR_SOCKET, stream);
    check_answers((slotgate_text){answers->str, answers->len}, requests);
}

/* The place of one short field's length, drawn from those in the message, or 0 for none. */
static size_t pick_field(const uint8_t *bytes, size_t size, GRand *random)
{
    size_t picked = 0;
    for (size_t at = 0, count = 0; at < size; at++) {
        bool has_length = (bytes[at] & 7) == LENGTH_DELIMITED;
        while (at < size && bytes[at++] & 0x80)
            continue;
        while (!has_length && at < size && bytes[at] & 0x80)
            at++;
        if (!has_length)
            continue;
        if (at == size || bytes[at] > SHORT_LENGTH_MAX || at + bytes[at] >= size)
            break;
        if (g_rand_int_range(random, 0, (int)++count) == 0)
            picked = at;
        at += bytes[at];
    }
    return picked;
}

/* Mostly changes the inside of one field and mends the lengths around it, so that the message still
 * reaches its handler. */
static size_t mutate_message(uint8_t *bytes, size_t size, size_t room, GRand *random)
{
    size_t at = g_rand_int_range(random, 0, 6) ? pick_field(bytes, size, random) : 0;
    if (!at || size >= room)
        return LLVMFuzzerMutate(bytes, size, room);
    uint8_t inside[SHORT_LENGTH_MAX];
    size_t old_size = bytes[at], after = size - at - 1 - old_size;
    memcpy(inside, bytes + at + 1, old_size);
    size_t new_size =
        mutate_message(inside, old_size, MIN(sizeof inside, old_size + room - size), random);
    memmove(bytes + at + 1 + new_size, bytes + at + 1 + old_size, after);
    memcpy(bytes + at + 1, inside, new_size);
    bytes[at] = (uint8_t)new_size;
    return size - old_size + new_size;
}

TARGET(protocol, .run = run_protocol, .set_up = stage_start, .tear_down = stage_stop,
       .mutate = mutate_message);

/* After "!" come raw bytes. The requests that are skipped would rightly be left waiting. */
static void run_http(slotgate_text input)
{
    enum door door = fuzz_mentions(input, " /check") ? DOOR_CHECK : DOOR_HTTP;
    if (fuzz_mentions(input, "wait_"))
        return;
    stage_renew();
    if (input.size && input.data[0] == '!')
        stage_hang_up(door, (slotgate_text){input.data + 1, input.size - 1});
    else if (input.size && g_ascii_isalpha(input.data[0]) && !memchr(input.data, 0, input.size) &&
             !fuzz_mentions(input, "transfer-encoding") && !fuzz_mentions(input, "\r"))
        REQUIRE(stage_http(door, input) != 500);
}

TARGET(http, .run = run_http, .set_up = stage_start, .tear_down = stage_stop);
