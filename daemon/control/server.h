/* The Unix socket: accepts connections, and passes their requests to control_call. */
#pragma once

#include "daemon/control/control.h"

enum {
    SERVER_CONNECTIONS_MAX = 4096,
    SERVER_OUTPUT_MAX = 32 << 20, /* bytes of answers that peers have yet to take, all together */
    SERVER_STALL_SECONDS = 5,     /* to send a request once begun, or to take an answer */
};

struct server;

/* After socket_file_make_way. */
struct server *server_open(struct ev_loop *loop, const char *path, struct control *control,
                           const struct rules *rules, GError **error);
/* After control_drain. Removes the socket's file. NULL is passed over. */
void server_close(struct server *server);
