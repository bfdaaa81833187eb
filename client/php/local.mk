# Users build the extension with phpize. This copy, against the library in this tree, is for the
# tests and the benchmark. PHP cannot load a sanitizer's runtime, so such a build goes without.
PHP_FILES = $(wildcard $(srcdir)/client/php/*.c)
PHP_INCLUDES = $(patsubst -I%,-isystem %,$(shell php-config --includes 2>/dev/null))
PHP_VERSION_FLAG = -DPHP_SLOTGATE_VERSION=PACKAGE_VERSION
PHP_OPTIONS = $(DEFS) $(PHP_INCLUDES) $(PHP_VERSION_FLAG) -Wno-unused-parameter -Wno-shadow
PHP_EXTENSION = $(if $(findstring -fsanitize,$(CFLAGS)),,$(if $(PHP_INCLUDES),client/php/slotgate.so))

client/php/slotgate.so: $(PHP_FILES) client/php/php_slotgate.h client/slotgate.h | client/libslotgate-admin.la
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CC) -D_GNU_SOURCE -I$(srcdir)/client $(AM_CFLAGS) $(PHP_OPTIONS) \
		$(CFLAGS) -fPIC -shared -o $@ $(PHP_FILES) $(LDFLAGS) -Lclient/.libs -lslotgate-admin -lslotgate

check_DATA += $(PHP_EXTENSION)
CLEANFILES += client/php/slotgate.so
bench-install: $(PHP_EXTENSION)
