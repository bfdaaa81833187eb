/* Watches the segment and the ledger, and answers /metrics and /healthz.
 *
 *     monitor = monitor_open(loop, segment, ledger, traffic, forecasts, alerts);
 *     http = http_open(loop, &config->http.address.any, &error);
 *     http_serve(http, monitor_routes, monitor);
 */
#pragma once

#include <stdbool.h>

#include "daemon/http/http.h"

struct alerts;
struct forecasts;
struct ledger;
struct monitor;
struct segment;
struct standing;
struct traffic;

/* Call on the loop's thread, after segment_start. */
struct monitor *monitor_open(struct ev_loop *loop, struct segment *segment, struct ledger *ledger,
                             struct traffic *traffic, struct forecasts *forecasts,
                             struct alerts *alerts);
/* Before monitor_cluster_routes are served. */
void monitor_add_cluster(struct monitor *monitor, struct standing *standing);
/* Call after each reload, whether or not the file was taken. */
void monitor_count_reload(struct monitor *monitor, bool applied);
/* After http_close, and before the ledger and the segment close. NULL is passed over. */
void monitor_close(struct monitor *monitor);

/* Their context is the monitor. */
extern const struct http_route monitor_routes[], monitor_cluster_routes[];
