daemon_libdaemon_la_SOURCES += daemon/cluster/lending/lending.c daemon/cluster/lending/lending.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/borrower.c daemon/cluster/lending/borrower.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/demand.c daemon/cluster/lending/demand.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/inquiry.c daemon/cluster/lending/inquiry.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/members.c daemon/cluster/lending/members.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/stakes.c daemon/cluster/lending/stakes.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/wire.c daemon/cluster/lending/wire.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/stake.c daemon/cluster/lending/stake.h daemon/cluster/lending/appetite.c
daemon_libdaemon_la_SOURCES += daemon/cluster/redis/redis.c daemon/cluster/redis/redis.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis/redis_info.c daemon/cluster/redis/redis_info.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis/redis_lookup.c daemon/cluster/redis/redis_lookup.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis/redis_sentinels.c daemon/cluster/redis/redis_sentinels.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis/redis_line.c daemon/cluster/redis/redis_line.h

# The lending script is compiled into the daemon, in this order.
lending_lua = daemon/cluster/lending/records.lua daemon/cluster/lending/hosts.lua daemon/cluster/lending/counters.lua
lending_lua += daemon/cluster/lending/loans.lua
nodist_daemon_libdaemon_la_SOURCES += daemon/cluster/lending_lua.c
CLEANFILES += daemon/cluster/lending_lua.c

daemon/cluster/lending_lua.c: $(lending_lua)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { echo 'const char lending_lua[] = {'; \
		(cd $(srcdir) && cat $(lending_lua)) | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'; \
		echo '0};'; } >$@.new
	$(AM_V_at)mv $@.new $@
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/canvass.c daemon/cluster/survey/canvass.h
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/departures.c daemon/cluster/survey/departures.h
daemon_libdaemon_la_SOURCES += daemon/cluster/digest.c daemon/cluster/digest.h
daemon_libdaemon_la_SOURCES += daemon/cluster/lending/hosts.c daemon/cluster/lending/hosts.h
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/post.c daemon/cluster/survey/post.h
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/questions.h daemon/cluster/survey/question_keys.c
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/question_report.c daemon/cluster/survey/question_usage.c
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/shelf.c daemon/cluster/survey/shelf.h
daemon_libdaemon_la_SOURCES += daemon/cluster/standing.c daemon/cluster/standing.h
daemon_libdaemon_la_SOURCES += daemon/cluster/survey/survey.c daemon/cluster/survey/survey.h
SURVEY_SOURCES = daemon/cluster/survey/survey.pb-c.c daemon/cluster/survey/survey.pb-c.h
nodist_daemon_libdaemon_la_SOURCES += $(SURVEY_SOURCES)
BUILT_SOURCES += $(SURVEY_SOURCES)
CLEANFILES += $(SURVEY_SOURCES)
EXTRA_DIST += daemon/cluster/survey/survey.proto
daemon/cluster/survey/survey.pb-c.c: daemon/cluster/survey/survey.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/daemon/cluster/survey/survey.proto
daemon/cluster/survey/survey.pb-c.h: daemon/cluster/survey/survey.pb-c.c
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/archive.c daemon/cluster/sharing/archive.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/clock.c daemon/cluster/sharing/clock.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/cooldowns.c daemon/cluster/sharing/cooldowns.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/drafts.c daemon/cluster/sharing/drafts.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/exchange.c daemon/cluster/sharing/exchange.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/fact.c daemon/cluster/sharing/fact.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/forgets.c daemon/cluster/sharing/forgets.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/hub.c daemon/cluster/sharing/hub.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/joining.c daemon/cluster/sharing/joining.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/member.c daemon/cluster/sharing/member.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/notes.c daemon/cluster/sharing/notes.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/replica.c daemon/cluster/sharing/replica.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/sharing.c daemon/cluster/sharing/sharing.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/translate.c daemon/cluster/sharing/translate.h
daemon_libdaemon_la_SOURCES += daemon/cluster/sharing/bulletin.c daemon/cluster/sharing/bulletin.h
