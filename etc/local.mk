noinst_PROGRAMS = etc/example-worker
etc_example_worker_SOURCES = etc/example-worker.c
etc_example_worker_LDADD = client/libslotgate.la
EXTRA_DIST += etc/demo etc/packages etc/prepare
EXTRA_DIST += etc/examples/gateway.php
EXTRA_DIST += etc/nginx etc/caddy
EXTRA_DIST += etc/examples/ffi.lua
EXTRA_DIST += etc/examples/gateway.py etc/examples/mock_provider.py
