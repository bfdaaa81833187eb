# `make bench BENCH="--help"`, and likewise bench-wide. They time the library as users get it, so
# they install a scratch copy.
BENCH_FILES = $(srcdir)/tests/bench/*.c
BENCH_ROOT = $(abs_builddir)/tests/bench/installed
BENCH_COMPILE = $(CC) -D_GNU_SOURCE -I$(srcdir) -I'$(BENCH_ROOT)$(includedir)' $(AM_CFLAGS) $(CFLAGS)
BENCH_LINKING = $(LDFLAGS) -L'$(BENCH_ROOT)$(libdir)' -lslotgate
BENCH_RUN = SLOTGATE_BUILD='$(abs_builddir)' \
	PYTHONPATH='$(srcdir)/tests/scenario:$(srcdir)/tests/bench' /usr/bin/python3 -B
BENCH_ARGUMENTS = --library-dir '$(BENCH_ROOT)$(libdir)' $(BENCH)

.PHONY: bench bench-wide bench-governor bench-install
bench-install: all
	@$(MKDIR_P) tests/bench
	$(AM_V_at)$(MAKE) -s install DESTDIR='$(BENCH_ROOT)' >tests/bench/install.log 2>&1 \
		|| { cat tests/bench/install.log; exit 1; }

bench: bench-install
	@command -v redis-server >/dev/null || { echo "The benchmark" \
		"needs Redis: run etc/prepare bench" >&2; exit 1; }
	$(AM_V_at)$(BENCH_COMPILE) $(XXHASH_CFLAGS) $(HIREDIS_CFLAGS) -o tests/bench/contender \
		$(BENCH_FILES) $(BENCH_LINKING) $(HIREDIS_LIBS)
	$(AM_V_at)$(BENCH_RUN) $(srcdir)/tests/bench/run.py $(BENCH_ARGUMENTS)

bench-wide: bench-install
	$(AM_V_at)$(BENCH_COMPILE) $(JANSSON_CFLAGS) -o tests/bench/caller \
		$(srcdir)/tests/bench/wide/caller.c $(BENCH_LINKING) $(JANSSON_LIBS)
	$(AM_V_at)$(BENCH_RUN) $(srcdir)/tests/bench/wide/run.py $(BENCH_ARGUMENTS)

bench-governor:
	$(srcdir)/tests/bench/governor/prepare tests/bench/governor

clean-local:
	rm -rf tests/bench/installed tests/bench/governor/target
	rm -f tests/bench/contender tests/bench/caller tests/bench/install.log
