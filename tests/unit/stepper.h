/* Stops the real code at each of its accesses to the segment, with no special build: the pages are
 * protected, the fault lets one instruction run, and the trap after it calls back. x86-64 only. */
#pragma once

#include <stdbool.h>

/* From now on, calls `stepped` after each write of this process to the rig's segment, and with
 * `reads_too` after each read. */
void stepper_start(void (*stepped)(void), bool reads_too);
void stepper_stop(void);
