noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_LIBADD = $(CLIENT_LIBS)
proto_libproto_la_SOURCES =
proto_libproto_la_SOURCES += proto/vocabulary.c proto/vocabulary.h
proto_libproto_la_SOURCES += proto/geometry.h proto/hash.h
proto_libproto_la_SOURCES += proto/glob.c proto/glob.h
proto_libproto_la_SOURCES += proto/policy.c proto/policy.h
proto_libproto_la_SOURCES += proto/rate.c proto/rate.h proto/loan.h
proto_libproto_la_SOURCES += proto/frame.c proto/frame.h proto/link.c proto/link.h

# protoc-c initialises a oneof as {0}, whatever it holds.
AM_CFLAGS += -Wno-missing-braces
PROTOCOL_SOURCES = proto/slotgate.pb-c.c proto/slotgate.pb-c.h
nodist_proto_libproto_la_SOURCES = $(PROTOCOL_SOURCES)
BUILT_SOURCES += $(PROTOCOL_SOURCES)
CLEANFILES += $(PROTOCOL_SOURCES)
dist_pkgdata_DATA = proto/slotgate.proto
proto/slotgate.pb-c.c: proto/slotgate.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/proto/slotgate.proto
proto/slotgate.pb-c.h: proto/slotgate.pb-c.c
proto_libproto_la_SOURCES += proto/address.c proto/address.h proto/address_ipv4.h
proto_libproto_la_SOURCES += proto/address_set.c proto/address_set.h
proto_libproto_la_SOURCES += proto/key.c proto/key.h
proto_libproto_la_SOURCES += proto/amount.c proto/amount_format.c proto/amount.h proto/amount_units.h
proto_libproto_la_SOURCES += proto/calendar.c proto/calendar.h
proto_libproto_la_SOURCES += proto/price.c proto/price.h
proto_libproto_la_SOURCES += proto/suggest.c proto/suggest.h
proto_libproto_la_SOURCES += proto/segment.h proto/tally.h proto/word.h
