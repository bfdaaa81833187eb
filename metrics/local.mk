noinst_LTLIBRARIES += metrics/libmetrics.la
metrics_libmetrics_la_SOURCES =
metrics_libmetrics_la_SOURCES += metrics/catalog.c metrics/catalog.h
metrics_libmetrics_la_SOURCES += metrics/exposition.c metrics/exposition.h
metrics_libmetrics_la_SOURCES += metrics/hot_keys.c metrics/hot_keys.h
metrics_libmetrics_la_SOURCES += metrics/baselines.c metrics/baselines.h
metrics_libmetrics_la_SOURCES += metrics/forecast.c metrics/forecast.h
metrics_libmetrics_la_SOURCES += metrics/timeline.c metrics/timeline.h
