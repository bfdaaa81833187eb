daemon_libdaemon_la_SOURCES += daemon/cluster/lending.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis.c daemon/cluster/redis.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_info.c daemon/cluster/redis_info.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_lookup.c daemon/cluster/redis_lookup.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_sentinels.c daemon/cluster/redis_sentinels.h
daemon_libdaemon_la_SOURCES += daemon/cluster/redis_line.c daemon/cluster/redis_line.h
