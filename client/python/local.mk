# The Python package as the tests and the demo use it: `make python`, then put client/python of the
# build folder on PYTHONPATH. Users install it with pip, which runs setup.py.
PYTHON_CFLAGS = -isystem "$$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')"
PYTHON_NATIVE = client/python/slotgate/_native.abi3.so
python_sources = client/python/native/admin.c client/python/native/arguments.c \
	client/python/native/caller.c client/python/native/decision.c client/python/native/gate.c \
	client/python/native/lease.c client/python/native/module.c client/python/native/usage.c

$(PYTHON_NATIVE): $(python_sources) client/python/native/binding.h client/slotgate.h | client/libslotgate-admin.la
	$(AM_V_at)$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(CC) -shared -fPIC -fno-plt -I$(srcdir)/client $(PYTHON_CFLAGS) $(AM_CFLAGS) $(CFLAGS) \
		-o $@ $(filter %.c,$^) $(LDFLAGS) -Lclient/.libs -lslotgate-admin -lslotgate -Wl,-rpath,'$(abs_builddir)/client/.libs'

.PHONY: python
python: $(PYTHON_NATIVE)
	$(AM_V_at)test '$(srcdir)' = . || ln -sf '$(abs_srcdir)'/client/python/slotgate/*.py $(<D)

check_DATA += python
bench-install: python
CLEANFILES += $(PYTHON_NATIVE)
