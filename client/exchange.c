/* One request to the daemon, with every way that it can fail put into the library's errors. */
#include "client/exchange.h"

#include <errno.h>
#include <stdlib.h>

#include "client/error.h"
#include "client/slotgate.h"
#include "proto/frame.h"

const char *exchange_socket_path(const char *given)
{
    if (given)
        return given;
    const char *from_environment = getenv("SLOTGATE_SOCKET");
    return from_environment && *from_environment ? from_environment : SLOTGATE_DEFAULT_SOCKET;
}

static int not_sent(const char *socket_path)
{
    if (errno == EMSGSIZE)
        return error_set(SLOTGATE_ERROR_INVALID, "the request is over the limit of %d bytes",
                         FRAME_REQUEST_MAX);
    if (errno == EACCES)
        return error_set(SLOTGATE_ERROR_DENIED,
                         "cannot connect to %s: %m; this user must be in the socket's group",
                         socket_path);
    return error_set(SLOTGATE_ERROR_NO_DAEMON,
                     "cannot reach slotgated at %s: %m; is it running, and on that socket?",
                     socket_path);
}

static int error_code(Slotgate__Error__Code code)
{
    switch (code) {
    case SLOTGATE__ERROR__CODE__INVALID:
    case SLOTGATE__ERROR__CODE__NOT_FOUND:
        return SLOTGATE_ERROR_INVALID;
    case SLOTGATE__ERROR__CODE__UNKNOWN_PLAN:
        return SLOTGATE_ERROR_UNKNOWN_PLAN;
    case SLOTGATE__ERROR__CODE__NO_PRICE:
        return SLOTGATE_ERROR_NO_PRICE;
    case SLOTGATE__ERROR__CODE__CONFLICT:
        return SLOTGATE_ERROR_CONFLICT;
    case SLOTGATE__ERROR__CODE__DENIED:
        return SLOTGATE_ERROR_DENIED;
    case SLOTGATE__ERROR__CODE__PENDING:
        return SLOTGATE_ERROR_TIMEOUT;
    case SLOTGATE__ERROR__CODE__CLOSED:
        return SLOTGATE_ERROR_CLOSED;
    default:
        return SLOTGATE_ERROR_SYSTEM;
    }
}

int exchange_result(const Slotgate__Error *error, bool has_answer)
{
    if (error)
        return error_set(error_code(error->code), "%s", error->message);
    return has_answer
               ? 0
               : error_set(SLOTGATE_ERROR_SYSTEM, "slotgated gave an answer of an unknown kind");
}

int exchange_call(struct link *link, const char *socket_path, const ProtobufCMessage *request,
                  uint32_t timeout_ms, const ProtobufCMessageDescriptor *kind,
                  ProtobufCMessage **response)
{
    enum link_result sent =
        link_call(link, socket_path, request, kind, response, link_deadline_ns(timeout_ms));
    if (sent == LINK_NOT_SENT)
        return not_sent(socket_path);
    /* Only the caller knows whether a second try is safe: the daemon may have acted. */
    if (sent == LINK_NOT_ANSWERED)
        return error_set(SLOTGATE_ERROR_TIMEOUT,
                         "slotgated at %s did not answer: %m; it may have acted, so repeat a "
                         "change only with the same id",
                         socket_path);
    return 0;
}
