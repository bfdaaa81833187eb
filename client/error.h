/* The message behind a thread's last error. */
#pragma once

/* Records the message for slotgate_last_error and returns `code`. Never pass a token's text. */
__attribute__((cold, format(printf, 2, 3))) int error_set(int code, const char *format, ...);
/* Takes over the message. It is exported only for libslotgate-admin. */
__attribute__((visibility("default"))) void slotgate_keep_error(char *message);
