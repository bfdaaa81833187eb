/* The daemon's log: one line a message, on stderr, from any thread. */
#pragma once

/* Control characters in the message are escaped, so users' text cannot forge a line. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);
