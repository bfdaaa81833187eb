# The console's files are compiled into the daemon as they are, so the two always match.
console_files = daemon/console/index.html daemon/console/console.css daemon/console/icon.svg
console_files += daemon/console/actions.js daemon/console/api.js daemon/console/chart.js
console_files += daemon/console/dialog.js daemon/console/dom.js daemon/console/events.js
console_files += daemon/console/format.js daemon/console/key.js daemon/console/limits.js
console_files += daemon/console/live.js daemon/console/main.js daemon/console/parts.js
console_files += daemon/console/poll.js daemon/console/rules.js daemon/console/usage.js
nodist_daemon_libdaemon_la_SOURCES = daemon/console/files.c
CLEANFILES += daemon/console/files.c

daemon/console/files.c: $(console_files) daemon/console/embed
	$(AM_V_GEN)$(MKDIR_P) $(@D) && (cd $(srcdir) && daemon/console/embed $(console_files)) >$@.new
	$(AM_V_at)mv $@.new $@
