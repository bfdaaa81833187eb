/* Tells a service manager that the daemon has started. */
#pragma once

/* Does nothing unless NOTIFY_SOCKET is set. */
void readiness_announce(void);
