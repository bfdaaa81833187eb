/* Asks the scheduler to run the calling thread soon after it wakes, with no more share of the CPU.
 *
 * A commit sleeps several times, for a fraction of a millisecond. On a busy host each waking would
 * otherwise wait for some worker's slice to end, while every caller waits for the commit. */
#pragma once

/* It needs no privilege. It does nothing before Linux 6.12, or where a filter refuses the call. */
void time_slice_shorten(void);
