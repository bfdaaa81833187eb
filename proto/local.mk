noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_LIBADD = $(CLIENT_LIBS)
proto_libproto_la_SOURCES =
proto_libproto_la_SOURCES += proto/vocabulary.c proto/vocabulary.h
proto_libproto_la_SOURCES += proto/geometry.h proto/hash.h
proto_libproto_la_SOURCES += proto/glob.c proto/glob.h
proto_libproto_la_SOURCES += proto/policy.c proto/policy.h
proto_libproto_la_SOURCES += proto/rate.c proto/rate.h
