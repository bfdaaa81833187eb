# The fuzzer needs clang, so tests/fuzz/run builds it in a folder of its own.
EXTRA_PROGRAMS += tests/fuzz/fuzz
tests_fuzz_fuzz_LDADD = daemon/libdaemon.la
tests_fuzz_fuzz_LDFLAGS = -fsanitize=fuzzer -Wl,--wrap=ev_timer_start,--wrap=ev_timer_again
tests_fuzz_fuzz_SOURCES = tests/fuzz/main.c tests/fuzz/fuzz.h
tests_fuzz_fuzz_SOURCES += tests/fuzz/values.c tests/fuzz/client.c tests/fuzz/files.c
tests_fuzz_fuzz_SOURCES += tests/fuzz/stage.c tests/fuzz/stage.h tests/fuzz/doors.c
tests_fuzz_fuzz_SOURCES += tests/fuzz/wreck.c tests/fuzz/wreck.h tests/fuzz/adoption.c

# `make fuzz FUZZ="600 config http"` gives those two targets ten minutes each.
FUZZ = 300
.PHONY: fuzz
fuzz:
	$(AM_V_at)MAKEFLAGS= $(srcdir)/tests/fuzz/run $(FUZZ)
