# One non-recursive build. Each folder lists its own files in a local.mk.
ACLOCAL_AMFLAGS = -I .autotools
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(builddir) -I$(srcdir)/client $(XXHASH_CFLAGS) \
	$(CLIENT_CFLAGS) $(JANSSON_CFLAGS) $(DAEMON_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -fvisibility=hidden -pthread \
	$(ARCH_CFLAGS) $(WERROR_CFLAGS)

bin_PROGRAMS =
check_PROGRAMS =
check_DATA =
EXTRA_PROGRAMS =
noinst_LTLIBRARIES =
dist_man_MANS =
BUILT_SOURCES =
CLEANFILES =
TESTS =
EXTRA_DIST =

include proto/local.mk
include client/local.mk
include client/php/local.mk
include client/python/local.mk
include metrics/local.mk
include daemon/local.mk
include etc/local.mk
include tests/local.mk

# The tarball takes every file that git tracks, so no list needs to name them.
dist-hook:
	$(AM_V_at)$(srcdir)/etc/fill-tarball '$(srcdir)' '$(distdir)'

# Inside distcheck: the unit tests, and the scenarios that need files from every folder.
AM_DISTCHECK_CONFIGURE_FLAGS = SCENARIOS='test_backup or test_command or test_config or \
	test_daemon or test_harness or test_ledger_versions or test_python.py or test_php.py'

# Make this first, to then make one program alone.
.PHONY: generated
generated: $(BUILT_SOURCES)
