# Every tests/unit file defines its suites with SUITE(); they make one program.
check_PROGRAMS += tests/unit/unit
TESTS += tests/unit/unit
tests_unit_unit_LDADD = daemon/libdaemon.la $(CHECK_LIBS)
tests_unit_unit_SOURCES = tests/unit/main.c tests/unit/suite.h
tests_unit_unit_SOURCES += tests/unit/http.c tests/unit/metrics.c

# The scenarios drive the built programs, and a worker that uses only the public API.
TESTS += tests/scenario/run
check_PROGRAMS += tests/scenario/worker
tests_scenario_worker_SOURCES = tests/scenario/worker.c
tests_scenario_worker_LDADD = client/libslotgate.la $(JANSSON_LIBS)
AM_TESTS_ENVIRONMENT = export SLOTGATE_BUILD='$(abs_builddir)' SLOTGATE_SCENARIOS='$(SCENARIOS)';

# The scenarios that take long or need conda-forge.
.PHONY: check-slow
check-slow: all
	$(AM_V_at)$(MAKE) $(check_PROGRAMS) $(check_DATA)
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/tests/scenario/run slow

tests_unit_unit_SOURCES += tests/unit/address.c
tests_unit_unit_SOURCES += tests/unit/render.c tests/unit/provider_usage.c tests/unit/forwarded.c

# Runs a script that imports the scenarios' harness.
WITH_HARNESS = SLOTGATE_BUILD='$(abs_builddir)' PYTHONPATH='$(srcdir)/tests/scenario' /usr/bin/python3 -B

include tests/bench/local.mk
include tests/torture/local.mk

# clang-tidy over the C files that git knows, or over `make tidy TIDY=daemon/http`.
TIDY = .
.PHONY: tidy
tidy: $(BUILT_SOURCES)
	git -C $(srcdir) ls-files $(TIDY) | grep '\.c$$' | xargs -P"$$(nproc)" -I{} clang-tidy --quiet \
		$(abs_srcdir)/{} -- $(DEFS) $(AM_CPPFLAGS) $(HIREDIS_CFLAGS) $(AM_CFLAGS) \
		$(PHP_INCLUDES) $(PHP_VERSION_FLAG) $(PYTHON_CFLAGS) -fno-caret-diagnostics

check_PROGRAMS += tests/scenario/config_probe
tests_scenario_config_probe_SOURCES = tests/scenario/config_probe.c
tests_scenario_config_probe_LDADD = daemon/libdaemon.la
tests_unit_unit_SOURCES += tests/unit/overrides.c tests/unit/policy_compile.c tests/unit/policy_amend.c
tests_unit_unit_SOURCES += tests/unit/policy_fixture.c tests/unit/policy_fixture.h
tests_unit_unit_SOURCES += tests/unit/admin_call.c
tests_unit_unit_SOURCES += tests/unit/link.c
tests_unit_unit_SOURCES += tests/unit/rig.c tests/unit/rig.h tests/unit/stepper.c tests/unit/stepper.h
tests_unit_unit_SOURCES += tests/unit/pacing.c tests/unit/models.c tests/unit/crash_points.c tests/unit/interleavings.c
tests_unit_unit_SOURCES += tests/unit/amount.c tests/unit/config.c

check_PROGRAMS += tests/scenario/gate_probe
tests_scenario_gate_probe_SOURCES = tests/scenario/gate_probe.c
tests_scenario_gate_probe_LDADD = client/libslotgate.la -lpthread

# `make replay REPLAY="/path/to/trace.csv"` drives a live daemon with a trace, and checks the outcome.
.PHONY: replay
replay: all tests/scenario/worker$(EXEEXT)
	$(AM_V_at)$(WITH_HARNESS) $(srcdir)/tests/trace/replay.py $(REPLAY)

tests_unit_unit_SOURCES += tests/unit/forecast.c tests/study/study.c tests/study/study.h
check_PROGRAMS += tests/scenario/skewed_load
tests_scenario_skewed_load_SOURCES = tests/scenario/skewed_load.c
tests_scenario_skewed_load_LDADD = client/libslotgate.la -lm

# `make study STUDY="FIRST-SEED [/path/to/trace.csv]"` measures forecasts and surge detection.
STUDY = 100000
check_PROGRAMS += tests/study/study
tests_study_study_SOURCES = tests/study/main.c tests/study/study.c tests/study/study.h
tests_study_study_LDADD = metrics/libmetrics.la $(DAEMON_LIBS) -lm
.PHONY: study
study: tests/study/study$(EXEEXT)
	$(AM_V_at)tests/study/study $(STUDY)
tests_unit_unit_SOURCES += tests/unit/edges.c
tests_unit_unit_SOURCES += tests/unit/express.c

# As root: `make check-install INSTALL_FROM=packages` installs on a fresh system, and tries it.
.PHONY: check-install
check-install:
	$(AM_TESTS_ENVIRONMENT) $(srcdir)/etc/prepare install && $(srcdir)/tests/install/run $(INSTALL_FROM)
check_PROGRAMS += tests/scenario/crowd
tests_scenario_crowd_SOURCES = tests/scenario/crowd.c
tests_scenario_crowd_LDADD = client/libslotgate.la -lpthread

# `make scale SCALE="workers live_keys"` measures at a usual size and at ten times that.
check_LTLIBRARIES = tests/scale/pauses.la
tests_scale_pauses_la_SOURCES = tests/scale/pauses.c
tests_scale_pauses_la_LDFLAGS = -module -shared -avoid-version -rpath $(libdir)
tests_scale_pauses_la_LIBADD = -lev -ldl
.PHONY: scale
scale: all tests/scenario/worker$(EXEEXT) tests/scale/pauses.la
	$(AM_V_at)$(WITH_HARNESS) $(srcdir)/tests/scale/run.py $(SCALE)
tests_unit_unit_SOURCES += tests/unit/ids.c
include tests/fuzz/local.mk

check_PROGRAMS += tests/threads/threads
tests_threads_threads_SOURCES = tests/threads/main.c tests/threads/host.c tests/threads/host.h
tests_threads_threads_LDADD = daemon/libdaemon.la
tests_threads_threads_LDFLAGS = \
	-Wl,--wrap=attachment_open,--wrap=attachment_open_own,--wrap=attachment_close

check_PROGRAMS += tests/scenario/redis_probe
tests_scenario_redis_probe_SOURCES = tests/scenario/redis_probe.c
tests_scenario_redis_probe_LDADD = daemon/libdaemon.la

check_PROGRAMS += tests/scenario/paced_load
tests_scenario_paced_load_SOURCES = tests/scenario/paced_load.c
tests_scenario_paced_load_LDADD = client/libslotgate.la

# `make cluster-figures FIGURES="utilisation faults load cold quiet"` measures three hosts and a Redis.
.PHONY: cluster-figures
cluster-figures: all
	$(AM_V_at)$(MAKE) tests/scenario/worker$(EXEEXT) tests/scenario/paced_load$(EXEEXT)
	$(AM_V_at)SLOTGATE_BUILD='$(abs_builddir)' /usr/bin/python3 -B $(srcdir)/tests/scenario/cluster_figures.py $(FIGURES)
tests_unit_unit_SOURCES += tests/unit/digest.c
tests_unit_unit_SOURCES += tests/unit/replicas.c
include tests/cluster/local.mk
