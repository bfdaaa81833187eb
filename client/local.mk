# The daemon and the unit tests link the library's insides; workers get only what slotgate.h exports.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_LIBADD = proto/libproto.la
client_libclient_la_SOURCES =
client_libclient_la_SOURCES += client/error.c client/error.h

lib_LTLIBRARIES = client/libslotgate.la
client_libslotgate_la_SOURCES =
client_libslotgate_la_LIBADD = client/libclient.la
# nodelete: a thread's exit handler lives in the library, so it must outlast dlclose.
client_libslotgate_la_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,-z,nodelete \
	-export-symbols-regex '^slotgate_[a-z]'

include_HEADERS = client/slotgate.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/slotgate.pc
client_libclient_la_SOURCES += client/consume.h
client_libclient_la_SOURCES += client/render.c client/usage.c client/forwarded.c
client_libclient_la_SOURCES += client/exchange.c client/exchange.h
client_libclient_la_SOURCES += client/admin/admin.c client/admin/field.h
client_libclient_la_SOURCES += client/admin/answer.c client/admin/answer.h
client_libclient_la_SOURCES += client/admin/request.c client/admin/request.h
