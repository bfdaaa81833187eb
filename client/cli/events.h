/* `slotgate events`. */
#pragma once

#include "client/cli/command.h"

enum exit_status events_run(struct invocation *invocation);
