# `make torture TORTURE="--blows 10000 --seed 1"` kills and stops real workers and a real daemon.
check_PROGRAMS += tests/torture/worker
tests_torture_worker_SOURCES = tests/torture/worker.c tests/torture/board.h
tests_torture_worker_LDADD = client/libslotgate.la -lrt
.PHONY: torture
torture: all tests/scenario/worker$(EXEEXT) tests/torture/worker$(EXEEXT)
	$(AM_V_at)$(WITH_HARNESS) $(srcdir)/tests/torture/run.py $(TORTURE)
