/* Speaks to the daemon over its socket, under a deadline. */
#include "proto/link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "proto/frame.h"
#include "proto/vocabulary.h"

uint64_t link_deadline_ns(uint32_t timeout_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec + timeout_ms * NS_PER_MS;
}

static bool time_left(uint64_t deadline_ns, struct timespec *left)
{
    uint64_t now_ns = link_deadline_ns(0);
    if (now_ns >= deadline_ns) {
        errno = ETIMEDOUT;
        return false;
    }
    left->tv_sec = (time_t)((deadline_ns - now_ns) / NS_PER_SECOND);
    left->tv_nsec = (long)((deadline_ns - now_ns) % NS_PER_SECOND);
    return true;
}

void link_close(struct link *link)
{
    int cause = errno;
    if (link->open)
        close(link->descriptor);
    link->open = false;
    errno = cause;
}

static enum link_result fail(struct link *link, enum link_result result)
{
    link_close(link);
    return result;
}

/* poll cannot wait for room in a Unix socket's backlog, but connect obeys the send time-out. */
static bool connect_by(int descriptor, const struct sockaddr_un *address, uint64_t deadline_ns)
{
    struct timespec left;
    while (time_left(deadline_ns, &left)) {
        /* Never zero, which would mean for ever. */
        struct timeval timeout = {left.tv_sec, left.tv_nsec / 1000 | 1};
        if (setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0)
            return false;
        if (connect(descriptor, (const struct sockaddr *)address, sizeof *address) == 0)
            return true;
        if (errno != EINTR && errno != EAGAIN)
            return false;
    }
    return false;
}

enum link_result link_connect(struct link *link, const char *socket_path, uint64_t deadline_ns)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strlen(socket_path);
    link_close(link);
    if (size == 0 || size >= sizeof address.sun_path) {
        errno = size ? ENAMETOOLONG : ENOENT;
        return LINK_NOT_SENT;
    }
    memcpy(address.sun_path, socket_path, size + 1);
    link->descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    link->open = link->descriptor >= 0;
    if (!link->open || !connect_by(link->descriptor, &address, deadline_ns))
        return fail(link, LINK_NOT_SENT);
    return LINK_OK;
}

/* After a send or a receive has failed: whether to try it again. */
static bool wait_to_retry(const struct link *link, short event, uint64_t deadline_ns)
{
    struct pollfd watched = {.fd = link->descriptor, .events = event};
    struct timespec left;
    return errno == EAGAIN && time_left(deadline_ns, &left) &&
           (ppoll(&watched, 1, &left, NULL) >= 0 || errno == EINTR);
}

static bool send_all(const struct link *link, const uint8_t *bytes, size_t size,
                     uint64_t deadline_ns)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent =
            send(link->descriptor, bytes + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0)
            done += (size_t)sent;
        else if (!wait_to_retry(link, POLLOUT, deadline_ns))
            return false;
    }
    return true;
}

/* Returns how many came, from `least` to `most`, or 0. It waits first: an answer takes a while. */
static size_t receive_some(const struct link *link, uint8_t *bytes, size_t least, size_t most,
                           uint64_t deadline_ns)
{
    size_t done = 0;
    while (done < least) {
        errno = EAGAIN;
        bool in_time = wait_to_retry(link, POLLIN, deadline_ns);
        ssize_t received = recv(link->descriptor, bytes + done, most - done, MSG_DONTWAIT);
        if (received == 0)
            errno = ECONNRESET;
        if (received > 0) {
            done += (size_t)received;
        } else if (errno != EAGAIN || !in_time) {
            errno = errno == EAGAIN ? ETIMEDOUT : errno;
            return 0;
        }
    }
    return done;
}

static enum link_result link_send(struct link *link, const ProtobufCMessage *request,
                                  uint64_t deadline_ns)
{
    size_t size;
    uint8_t spare[FRAME_SPARE_SIZE];
    uint8_t *frame = frame_pack_with(request, FRAME_REQUEST_MAX, spare, &size);
    bool sent = frame && send_all(link, frame, size, deadline_ns);
    if (frame != spare)
        free(frame);
    return sent ? LINK_OK : fail(link, LINK_NOT_SENT);
}

static ProtobufCMessage *receive_body(const struct link *link,
                                      const ProtobufCMessageDescriptor *kind, const uint8_t *start,
                                      size_t start_size, uint64_t deadline_ns)
{
    size_t size = frame_body_size(start), done = start_size - FRAME_HEADER_SIZE;
    if (size < LINK_ANSWER_SIZE_LEAST || size > FRAME_RESPONSE_MAX) {
        errno = EPROTO;
        return NULL;
    }
    ProtobufCMessage *response = NULL;
    uint8_t *body = malloc(size);
    if (!body)
        return NULL;
    memcpy(body, start + FRAME_HEADER_SIZE, done);
    if (done == size || receive_some(link, body + done, size - done, size - done, deadline_ns)) {
        response = protobuf_c_message_unpack(kind, NULL, size, body);
        if (!response)
            errno = EPROTO;
    }
    free(body);
    return response;
}

enum link_result link_receive(struct link *link, const ProtobufCMessageDescriptor *kind,
                              ProtobufCMessage **response, uint64_t deadline_ns)
{
    uint8_t start[FRAME_HEADER_SIZE + LINK_ANSWER_SIZE_LEAST];
    size_t size = receive_some(link, start, FRAME_HEADER_SIZE, sizeof start, deadline_ns);
    if (size == sizeof start && link->usual_answer &&
        frame_body_size(start) == LINK_ANSWER_SIZE_LEAST &&
        memcmp(start + FRAME_HEADER_SIZE, link->usual_answer, LINK_ANSWER_SIZE_LEAST) == 0) {
        *response = NULL;
        return LINK_OK;
    }
    *response = size ? receive_body(link, kind, start, size, deadline_ns) : NULL;
    return *response ? LINK_OK : fail(link, LINK_NOT_ANSWERED);
}

enum link_result link_call(struct link *link, const char *socket_path,
                           const ProtobufCMessage *request, const ProtobufCMessageDescriptor *kind,
                           ProtobufCMessage **response, uint64_t deadline_ns)
{
    *response = NULL;
    bool sent = link->open && link_send(link, request, deadline_ns) == LINK_OK;
    if (!sent && (link_connect(link, socket_path, deadline_ns) != LINK_OK ||
                  link_send(link, request, deadline_ns) != LINK_OK))
        return LINK_NOT_SENT;
    return link_receive(link, kind, response, deadline_ns);
}
