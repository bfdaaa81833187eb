/* `slotgate check`. */
#pragma once

#include "client/cli/command.h"

enum exit_status check_run(struct invocation *invocation);
