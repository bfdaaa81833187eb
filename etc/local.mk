noinst_PROGRAMS = etc/example-worker
etc_example_worker_SOURCES = etc/example-worker.c
etc_example_worker_LDADD = client/libslotgate.la
