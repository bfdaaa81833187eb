AC_INIT([Slotgate], [0.1.0], [], [slotgate])
AC_CONFIG_AUX_DIR([.autotools])
AC_CONFIG_MACRO_DIRS([.autotools])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
AC_CANONICAL_HOST

dnl Counters are 16-byte words, which x86-64 swaps inline only with this flag.
AS_CASE([$host_cpu], [x86_64], [ARCH_CFLAGS="-mcx16 -mssse3 -mprfchw"])
AC_SUBST([ARCH_CFLAGS])

dnl gcc would clear and copy small structs with instructions that are slower to start than a call.
given_cflags=$CFLAGS
CFLAGS="$CFLAGS -Werror -mstringop-strategy=libcall"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([])], [AC_SUBST([COPYING_CFLAGS], [-mstringop-strategy=libcall])])
CFLAGS=$given_cflags

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

AC_ARG_VAR([SCENARIOS], [the scenarios that make check runs, as for pytest -k (default: all)])

AC_PATH_PROG([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing (Debian: protobuf-c-compiler)])])
AC_CHECK_HEADER([ev.h], [], [AC_MSG_ERROR([libev is missing (Debian: libev-dev)])])
AC_CHECK_HEADER([csv.h], [], [AC_MSG_ERROR([libcsv is missing (Debian: libcsv-dev)])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([CLIENT], [libprotobuf-c nettle])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([DAEMON], [hiredis libconfig libcurl libmicrohttpd sqlite3 glib-2.0])
PKG_CHECK_MODULES([CHECK], [check], [], [AC_MSG_WARN([make check needs Check (Debian: check)])])
dnl The benchmark links this alone.
PKG_CHECK_MODULES([HIREDIS], [hiredis])

AC_CONFIG_FILES([Makefile client/slotgate.pc])
AC_OUTPUT
