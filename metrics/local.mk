noinst_LTLIBRARIES += metrics/libmetrics.la
metrics_libmetrics_la_SOURCES =
metrics_libmetrics_la_SOURCES += metrics/catalog.c metrics/catalog.h
metrics_libmetrics_la_SOURCES += metrics/exposition.c metrics/exposition.h
metrics_libmetrics_la_SOURCES += metrics/hot_keys.c metrics/hot_keys.h
