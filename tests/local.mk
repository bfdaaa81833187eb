# Every tests/unit file defines its suites with SUITE(); they make one program.
check_PROGRAMS += tests/unit/unit
TESTS += tests/unit/unit
tests_unit_unit_LDADD = daemon/libdaemon.la $(CHECK_LIBS)
tests_unit_unit_SOURCES = tests/unit/main.c tests/unit/suite.h
