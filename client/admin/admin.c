/* A connection for the protocol's calls, which needs no segment. */
#include <stdlib.h>
#include <unistd.h>

#include "client/admin/answer.h"
#include "client/admin/request.h"
#include "client/error.h"
#include "client/exchange.h"

enum { DEFAULT_TIMEOUT_MS = 30000 };

struct slotgate_admin {
    struct link link;
    pid_t linked_by;
    uint32_t timeout_ms;
    char socket_path[];
};

int slotgate_admin_open(const char *socket_path, uint32_t timeout_ms, slotgate_admin **admin)
{
    socket_path = exchange_socket_path(socket_path);
    size_t size = strlen(socket_path) + 1;
    *admin = calloc(1, sizeof **admin + size);
    if (!*admin)
        return error_set(SLOTGATE_ERROR_SYSTEM, "out of memory");
    (*admin)->timeout_ms = timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS;
    memcpy((*admin)->socket_path, socket_path, size);
    return 0;
}

void slotgate_admin_close(slotgate_admin *admin)
{
    if (admin)
        link_close(&admin->link);
    free(admin);
}

static int ask(slotgate_admin *admin, const Slotgate__Request *request,
               Slotgate__Response **response)
{
    pid_t process = getpid();
    if (admin->linked_by != process)
        link_close(&admin->link);
    admin->linked_by = process;
    ProtobufCMessage *message;
    int result = exchange_call(&admin->link, admin->socket_path, &request->base, admin->timeout_ms,
                               &slotgate__response__descriptor, &message);
    if (result < 0)
        return result;
    Slotgate__Response *got = *response = (Slotgate__Response *)message;
    result =
        exchange_result(got->answer_case == SLOTGATE__RESPONSE__ANSWER_ERROR ? got->error : NULL,
                        got->answer_case != SLOTGATE__RESPONSE__ANSWER__NOT_SET);
    if (result < 0)
        protobuf_c_message_free_unpacked(message, NULL);
    return result;
}

static int visit_pages(slotgate_admin *admin, Slotgate__Request *request, slotgate_visitor *visit,
                       void *context)
{
    for (bool first = true;; first = false) {
        Slotgate__Response *response;
        int result = ask(admin, request, &response);
        if (result)
            return result;
        result = visit ? admin_answer_visit(response, first, visit, context) : 0;
        slotgate_text cursor = admin_answer_cursor(response);
        if (result == 0 && cursor.size)
            result = admin_request_set_cursor(request, cursor);
        slotgate__response__free_unpacked(response, NULL);
        if (result || !cursor.size)
            return result;
    }
}

int slotgate_admin_call(slotgate_admin *admin, const char *call, const slotgate_argument *arguments,
                        size_t count, slotgate_visitor *visit, void *context)
{
    Slotgate__Request *request;
    int result = admin_request_build(call, arguments, count, &request);
    if (result == 0)
        result = visit_pages(admin, request, visit, context);
    slotgate__request__free_unpacked(request, NULL);
    return result;
}
