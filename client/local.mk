# The daemon and the unit tests link the library's insides; workers get only what slotgate.h exports.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_LIBADD = proto/libproto.la
# It calls nothing of its caller's, so no exception passes through it, and the tables would be a
# tenth of its size. Debuggers still get theirs from -g.
NO_UNWIND_CFLAGS = -fno-asynchronous-unwind-tables -fno-unwind-tables
client_libclient_la_CFLAGS = $(AM_CFLAGS) $(COPYING_CFLAGS) $(NO_UNWIND_CFLAGS)
proto_libproto_la_CFLAGS = $(AM_CFLAGS) $(NO_UNWIND_CFLAGS)
client_libclient_la_SOURCES = $(ADMIN_FILES)
client_libclient_la_SOURCES += client/admit.c
client_libclient_la_SOURCES += client/attachment.c client/attachment.h
client_libclient_la_SOURCES += client/consume.c client/consume.h
client_libclient_la_SOURCES += client/error.c
client_libclient_la_SOURCES += client/forwarded.c
client_libclient_la_SOURCES += client/gate.c client/gate.h
client_libclient_la_SOURCES += client/render.c
client_libclient_la_SOURCES += client/settle.c
client_libclient_la_SOURCES += client/ticket.h
client_libclient_la_SOURCES += client/usage.c
include client/engine/local.mk

ADMIN_FILES =
ADMIN_FILES += client/error_format.c
ADMIN_FILES += client/error.h
ADMIN_FILES += client/exchange.c client/exchange.h
ADMIN_FILES += client/admin/admin.c
ADMIN_FILES += client/admin/answer.c client/admin/answer.h
ADMIN_FILES += client/admin/field.h
ADMIN_FILES += client/admin/request.c client/admin/request.h

# Each library keeps only what its exports reach. The admin calls reach every message of the
# protocol, so they have a library of their own, and the one that workers need stays small.
AM_CFLAGS += -ffunction-sections -fdata-sections
LIBRARY_FLAGS = -version-info 0:0:0 -no-undefined -Wl,--gc-sections -Wl,-z,pack-relative-relocs \
	-Wl,-z,noseparate-code
lib_LTLIBRARIES = client/libslotgate.la client/libslotgate-admin.la

client_libslotgate_la_SOURCES =
client_libslotgate_la_LIBADD = client/libclient.la
# nodelete: a thread's exit handler lives in the library, so it must outlast dlclose.
client_libslotgate_la_LDFLAGS = $(LIBRARY_FLAGS) -Wl,-z,nodelete \
	-export-symbols-regex '^slotgate_([b-z]|a[^d])'

client_libslotgate_admin_la_SOURCES = $(ADMIN_FILES)
client_libslotgate_admin_la_LIBADD = proto/libproto.la
# Linked past libtool, which would link it again at `make install` and refuse another prefix.
EXTRA_client_libslotgate_admin_la_DEPENDENCIES = client/libslotgate.la
client_libslotgate_admin_la_LDFLAGS = $(LIBRARY_FLAGS) -export-symbols-regex '^slotgate_admin' \
	-Wl,--no-as-needed,client/.libs/libslotgate.so -Wl,-rpath,'$$ORIGIN'

include_HEADERS = client/slotgate.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/slotgate.pc

# An answer as JSON, for the command and the daemon.
noinst_LTLIBRARIES += client/admin/libjson.la
client_admin_libjson_la_SOURCES = client/admin/json.c client/admin/json.h

# The command carries its own copy of the library, so it runs before ldconfig has.
bin_PROGRAMS += client/cli/slotgate
client_cli_slotgate_LDADD = client/admin/libjson.la client/libclient.la $(JANSSON_LIBS) -lcsv
client_cli_slotgate_SOURCES = client/cli/main.c client/cli/command.h client/cli/commands.c
client_cli_slotgate_SOURCES += client/cli/parse.c client/cli/help.c
client_cli_slotgate_SOURCES += client/cli/call.c client/cli/call.h
client_cli_slotgate_SOURCES += client/cli/cell.c client/cli/cell.h
client_cli_slotgate_SOURCES += client/cli/check.c client/cli/check.h
client_cli_slotgate_SOURCES += client/cli/csv.c client/cli/csv.h
client_cli_slotgate_SOURCES += client/cli/export.c client/cli/export.h
client_cli_slotgate_SOURCES += client/cli/show.c client/cli/show.h
client_cli_slotgate_SOURCES += client/cli/table.c client/cli/table.h
client_cli_slotgate_SOURCES += client/cli/answer.c client/cli/answer.h
client_cli_slotgate_SOURCES += client/cli/text.c client/cli/text.h
client_cli_slotgate_SOURCES += client/cli/token.c client/cli/token.h
client_cli_slotgate_SOURCES += client/cli/value.c client/cli/value.h
dist_man_MANS += docs/man/slotgate.1
client_cli_slotgate_SOURCES += client/cli/top.c client/cli/top.h
client_cli_slotgate_SOURCES += client/cli/top_view.c client/cli/top_view.h
client_cli_slotgate_SOURCES += client/cli/watch.c client/cli/watch.h
client_cli_slotgate_SOURCES += client/cli/events.c client/cli/events.h
client_cli_slotgate_SOURCES += client/cli/backup.c client/cli/backup.h
client_cli_slotgate_SOURCES += client/cli/cluster.c client/cli/cluster.h
client_cli_slotgate_SOURCES += client/cli/listing.c client/cli/listing.h
