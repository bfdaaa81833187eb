/* `slotgate backup`. */
#pragma once

#include "client/cli/command.h"

enum exit_status backup_run(struct invocation *invocation);
