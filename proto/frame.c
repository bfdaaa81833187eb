/* Writes and reads frames' lengths. */
#include "proto/frame.h"

#include <endian.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

uint32_t frame_body_size(const uint8_t header[FRAME_HEADER_SIZE])
{
    uint32_t size;
    memcpy(&size, header, sizeof size);
    return be32toh(size);
}

uint8_t *frame_pack(const ProtobufCMessage *message, size_t most, size_t *size)
{
    return frame_pack_with(message, most, NULL, size);
}

uint8_t *frame_pack_with(const ProtobufCMessage *message, size_t most, uint8_t *spare, size_t *size)
{
    size_t body_size = protobuf_c_message_get_packed_size(message);
    if (body_size > most) {
        errno = EMSGSIZE;
        return NULL;
    }
    bool fits = spare && FRAME_HEADER_SIZE + body_size <= FRAME_SPARE_SIZE;
    uint8_t *frame = fits ? spare : malloc(FRAME_HEADER_SIZE + body_size);
    if (!frame)
        return NULL;
    uint32_t header = htobe32((uint32_t)body_size);
    memcpy(frame, &header, sizeof header);
    *size = FRAME_HEADER_SIZE + protobuf_c_message_pack(message, frame + FRAME_HEADER_SIZE);
    return frame;
}
