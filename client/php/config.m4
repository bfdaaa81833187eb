dnl Builds the extension against an installed Slotgate: phpize && ./configure && make install
PHP_ARG_ENABLE([slotgate], [whether to enable Slotgate],
  [AS_HELP_STRING([--enable-slotgate], [Enable Slotgate's rate limits and budgets])], [yes])

if test "$PHP_SLOTGATE" != no; then
  PKG_CHECK_MODULES([SLOTGATE], [slotgate], [],
    [AC_MSG_ERROR([Slotgate is not installed, or slotgate.pc is not in PKG_CONFIG_PATH])])
  PHP_EVAL_INCLINE([$SLOTGATE_CFLAGS])
  PHP_EVAL_LIBLINE([$SLOTGATE_LIBS], [SLOTGATE_SHARED_LIBADD])
  PHP_SUBST([SLOTGATE_SHARED_LIBADD])
  AC_DEFINE_UNQUOTED([PHP_SLOTGATE_VERSION], ["$($PKG_CONFIG --modversion slotgate)"],
    [The version of Slotgate])
  PHP_NEW_EXTENSION([slotgate],
    [admin.c amounts.c complaints.c decision.c errors.c gate.c http.c lease.c module.c sealed.c],
    [$ext_shared], [], [-fvisibility=hidden -DZEND_ENABLE_STATIC_TSRMLS_CACHE=1])
fi
