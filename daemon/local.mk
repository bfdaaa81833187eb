# Everything but main.c, so that unit tests link it too.
noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_LIBADD = client/libclient.la $(DAEMON_LIBS) $(JANSSON_LIBS) -lev -lcsv -lm
daemon_libdaemon_la_SOURCES =
daemon_libdaemon_la_SOURCES += daemon/log.c daemon/log.h
daemon_libdaemon_la_SOURCES += daemon/ledger/ledger.h daemon/ledger/jobs.h daemon/ledger/records.h
daemon_libdaemon_la_SOURCES += daemon/simulate/simulate.h
daemon_libdaemon_la_SOURCES += daemon/policy/compile.h daemon/policy/overrides.h daemon/policy/tokens.h
daemon_libdaemon_la_LIBADD += metrics/libmetrics.la
daemon_libdaemon_la_SOURCES += daemon/http/http.c daemon/http/http.h
daemon_libdaemon_la_SOURCES += daemon/http/monitor.c daemon/http/monitor.h
daemon_libdaemon_la_SOURCES += daemon/config/datetime.c daemon/config/datetime.h
daemon_libdaemon_la_SOURCES += daemon/config/suggest.c daemon/config/suggest.h
daemon_libdaemon_la_SOURCES += daemon/config/zone.c daemon/config/zone.h
daemon_libdaemon_la_SOURCES += daemon/config/error.h
