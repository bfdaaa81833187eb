# `make bench BENCH="--help"`. It times the library as users get it, so it installs a scratch copy.
BENCH_FILES = $(srcdir)/tests/bench/*.c
BENCH_ROOT = $(abs_builddir)/tests/bench/installed

.PHONY: bench
bench: all
	@command -v redis-server >/dev/null || { echo "The benchmark" \
		"needs Redis: run etc/prepare bench" >&2; exit 1; }
	@$(MKDIR_P) tests/bench
	$(AM_V_at)$(MAKE) -s install DESTDIR='$(BENCH_ROOT)' >tests/bench/install.log 2>&1 \
		|| { cat tests/bench/install.log; exit 1; }
	$(AM_V_at)$(CC) -D_GNU_SOURCE -I$(srcdir) -I'$(BENCH_ROOT)$(includedir)' $(XXHASH_CFLAGS) \
		$(HIREDIS_CFLAGS) $(AM_CFLAGS) $(CFLAGS) -o tests/bench/contender $(BENCH_FILES) \
		$(LDFLAGS) -L'$(BENCH_ROOT)$(libdir)' -lslotgate $(HIREDIS_LIBS)
	$(AM_V_at)SLOTGATE_BUILD='$(abs_builddir)' PYTHONPATH='$(srcdir)/tests/scenario' /usr/bin/python3 -B \
		$(srcdir)/tests/bench/run.py --library-dir '$(BENCH_ROOT)$(libdir)' $(BENCH)

clean-local:
	rm -rf tests/bench/installed tests/bench/contender tests/bench/install.log
