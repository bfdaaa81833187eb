/* A frame on the socket: four bytes of big-endian length, then that many of one message. */
#pragma once

#include <protobuf-c/protobuf-c.h>

enum {
    FRAME_HEADER_SIZE = 4,
    FRAME_REQUEST_MAX = 64 << 10, /* bytes of message: room for every text at its longest */
    FRAME_RESPONSE_MAX = 4 << 20,
    FRAME_SPARE_SIZE = 512,
};

uint32_t frame_body_size(const uint8_t header[FRAME_HEADER_SIZE]);
/* Header and message, to be freed. NULL, with errno EMSGSIZE, for a message over `most` bytes. */
uint8_t *frame_pack(const ProtobufCMessage *message, size_t most, size_t *size);
/* The same, but a frame that fits is put in `spare`, if that is not NULL. */
uint8_t *frame_pack_with(const ProtobufCMessage *message, size_t most, uint8_t *spare,
                         size_t *size);
