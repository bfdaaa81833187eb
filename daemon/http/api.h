/* The HTTP admin API: the protocol's calls as JSON, behind the admin secret. */
#pragma once

#include "daemon/control/control.h"
#include "daemon/http/http.h"

struct api;

struct api *api_open(struct ev_loop *loop, struct control *control, struct rules *rules);
/* After control_drain: releases every reply that is held. Both pass over NULL. */
void api_drain(struct api *api);
/* After http_close. */
void api_close(struct api *api);

/* Their context is the API. */
extern const struct http_route api_routes[];
