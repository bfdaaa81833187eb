/* The client's end of the socket. Calls block, but never past their deadline, and raise no signal.
 * One thread uses a link at a time, and a forked child must close its copy, not use it. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* A tag and a length. That is all of a consume's answer, so it is read with its header. */
enum { LINK_ANSWER_SIZE_LEAST = 2 };

/* Zeroed, it is closed. */
struct link {
    bool open;
    int descriptor;
    /* NULL, or an answer of LINK_ANSWER_SIZE_LEAST bytes that its caller knows by sight. That one
     * is not unpacked: it gives LINK_OK and no response. */
    const char *usual_answer;
};

/* After a failure errno says why (ETIMEDOUT at the deadline), and the link is closed. */
enum link_result {
    LINK_OK,
    LINK_NOT_SENT,    /* the daemon has no whole request, so it did nothing */
    LINK_NOT_ANSWERED /* it may have acted */
};

/* The deadline that is this far from now. */
uint64_t link_deadline_ns(uint32_t timeout_ms);

enum link_result link_connect(struct link *link, const char *socket_path, uint64_t deadline_ns);
/* Free the response with protobuf_c_message_free_unpacked(response, NULL). */
enum link_result link_receive(struct link *link, const ProtobufCMessageDescriptor *kind,
                              ProtobufCMessage **response, uint64_t deadline_ns);
/* Sends and receives. It connects if the link is closed, or leads to a daemon that has gone. */
enum link_result link_call(struct link *link, const char *socket_path,
                           const ProtobufCMessage *request, const ProtobufCMessageDescriptor *kind,
                           ProtobufCMessage **response, uint64_t deadline_ns);
/* Leaves errno alone. */
void link_close(struct link *link);
