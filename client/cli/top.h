/* `slotgate top`: the traffic call, redrawn every second. */
#pragma once

#include "client/cli/command.h"

enum exit_status top_run(struct invocation *invocation);
