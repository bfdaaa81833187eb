# `make cluster-simulation SIMULATION="--faults 500 3 100"` runs clusters in virtual time.
SIMULATION = 3 100 1000
check_PROGRAMS += tests/cluster/simulation
tests_cluster_simulation_SOURCES = tests/cluster/main.c tests/cluster/runs.h \
	tests/cluster/figures.c tests/cluster/ordeal.c \
	tests/cluster/cluster.c tests/cluster/cluster.h tests/cluster/judge.c tests/cluster/judge.h \
	tests/cluster/machine.c tests/cluster/machine.h tests/cluster/store.c tests/cluster/store.h \
	tests/cluster/timeline.c tests/cluster/timeline.h tests/cluster/trial.c tests/cluster/trial.h
tests_cluster_simulation_LDADD = daemon/libdaemon.la
tests_cluster_simulation_LDFLAGS = -Wl,--wrap=call_decide,--wrap=loan_wait
.PHONY: cluster-simulation
cluster-simulation: generated
	$(AM_V_at)$(MAKE) tests/cluster/simulation$(EXEEXT)
	$(AM_V_at)tests/cluster/simulation $(SIMULATION)
