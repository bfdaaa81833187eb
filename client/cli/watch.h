/* The commands for alerts. */
#pragma once

#include "client/cli/command.h"

enum exit_status watch_run(struct invocation *invocation);
enum exit_status watch_send_test(struct invocation *invocation);
void watch_show_alerts(const json_t *answer);
