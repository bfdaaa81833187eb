/* `slotgate export`. */
#pragma once

#include "client/cli/command.h"

enum exit_status export_run(struct invocation *invocation);
