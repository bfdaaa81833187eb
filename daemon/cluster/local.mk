daemon_libdaemon_la_SOURCES += daemon/cluster/lending.c daemon/cluster/lending.h
daemon_libdaemon_la_SOURCES += daemon/cluster/borrower.c daemon/cluster/borrower.h
daemon_libdaemon_la_SOURCES += daemon/cluster/demand.c daemon/cluster/demand.h
daemon_libdaemon_la_SOURCES += daemon/cluster/inquiry.c daemon/cluster/inquiry.h
daemon_libdaemon_la_SOURCES += daemon/cluster/members.c daemon/cluster/members.h
daemon_libdaemon_la_SOURCES += daemon/cluster/stakes.c daemon/cluster/stakes.h
daemon_libdaemon_la_SOURCES += daemon/cluster/wire.c daemon/cluster/wire.h
daemon_libdaemon_la_SOURCES += daemon/cluster/stake.c daemon/cluster/stake.h daemon/cluster/appetite.c
daemon_libdaemon_la_SOURCES += daemon/cluster/redis.c daemon/cluster/redis.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_info.c daemon/cluster/redis_info.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_lookup.c daemon/cluster/redis_lookup.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_sentinels.c daemon/cluster/redis_sentinels.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_line.c daemon/cluster/redis_line.h

# The lending script is compiled into the daemon, in this order.
lending_lua = daemon/cluster/records.lua daemon/cluster/hosts.lua daemon/cluster/counters.lua
lending_lua += daemon/cluster/loans.lua
nodist_daemon_libdaemon_la_SOURCES += daemon/cluster/lending_lua.c
CLEANFILES += daemon/cluster/lending_lua.c

daemon/cluster/lending_lua.c: $(lending_lua)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { echo 'const char lending_lua[] = {'; \
		(cd $(srcdir) && cat $(lending_lua)) | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'; \
		echo '0};'; } >$@.new
	$(AM_V_at)mv $@.new $@
daemon_libdaemon_la_SOURCES += daemon/cluster/canvass.c daemon/cluster/canvass.h
daemon_libdaemon_la_SOURCES += daemon/cluster/departures.c daemon/cluster/departures.h
daemon_libdaemon_la_SOURCES += daemon/cluster/digest.c daemon/cluster/digest.h
daemon_libdaemon_la_SOURCES += daemon/cluster/hosts.c daemon/cluster/hosts.h
daemon_libdaemon_la_SOURCES += daemon/cluster/post.c daemon/cluster/post.h
daemon_libdaemon_la_SOURCES += daemon/cluster/questions.h daemon/cluster/question_keys.c
daemon_libdaemon_la_SOURCES += daemon/cluster/question_report.c daemon/cluster/question_usage.c
daemon_libdaemon_la_SOURCES += daemon/cluster/shelf.c daemon/cluster/shelf.h
daemon_libdaemon_la_SOURCES += daemon/cluster/standing.c daemon/cluster/standing.h
daemon_libdaemon_la_SOURCES += daemon/cluster/survey.c daemon/cluster/survey.h
SURVEY_SOURCES = daemon/cluster/survey.pb-c.c daemon/cluster/survey.pb-c.h
nodist_daemon_libdaemon_la_SOURCES += $(SURVEY_SOURCES)
BUILT_SOURCES += $(SURVEY_SOURCES)
CLEANFILES += $(SURVEY_SOURCES)
EXTRA_DIST += daemon/cluster/survey.proto
daemon/cluster/survey.pb-c.c: daemon/cluster/survey.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/daemon/cluster/survey.proto
daemon/cluster/survey.pb-c.h: daemon/cluster/survey.pb-c.c
daemon_libdaemon_la_SOURCES += daemon/cluster/archive.c daemon/cluster/archive.h
daemon_libdaemon_la_SOURCES += daemon/cluster/clock.c daemon/cluster/clock.h
daemon_libdaemon_la_SOURCES += daemon/cluster/cooldowns.c daemon/cluster/cooldowns.h
daemon_libdaemon_la_SOURCES += daemon/cluster/drafts.c daemon/cluster/drafts.h
daemon_libdaemon_la_SOURCES += daemon/cluster/exchange.c daemon/cluster/exchange.h
daemon_libdaemon_la_SOURCES += daemon/cluster/fact.c daemon/cluster/fact.h
daemon_libdaemon_la_SOURCES += daemon/cluster/forgets.c daemon/cluster/forgets.h
daemon_libdaemon_la_SOURCES += daemon/cluster/hub.c daemon/cluster/hub.h
daemon_libdaemon_la_SOURCES += daemon/cluster/joining.c daemon/cluster/joining.h
daemon_libdaemon_la_SOURCES += daemon/cluster/member.c daemon/cluster/member.h
daemon_libdaemon_la_SOURCES += daemon/cluster/notes.c daemon/cluster/notes.h
daemon_libdaemon_la_SOURCES += daemon/cluster/replica.c daemon/cluster/replica.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing.c daemon/cluster/sharing.h
daemon_libdaemon_la_SOURCES += daemon/cluster/translate.c daemon/cluster/translate.h
daemon_libdaemon_la_SOURCES += daemon/cluster/bulletin.c daemon/cluster/bulletin.h
