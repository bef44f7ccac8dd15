AC_PREREQ([2.69])
m4_define([dapl_major], [3])
m4_define([dapl_minor], [0])
AC_INIT([dapl], [dapl_major.dapl_minor.0])
AC_CONFIG_AUX_DIR([aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_DEFINE([DAPL_VERSION_MAJOR], dapl_major, [The release's first number.])
AC_DEFINE([DAPL_VERSION_MINOR], dapl_minor, [The release's second number.])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug], [check internal invariants and do not optimise])],
	[], [enable_debug=no])
AS_IF([test "$enable_debug" = yes], [CFLAGS="$CFLAGS -O0 -g"])

AC_ARG_ENABLE([assertions],
	[AS_HELP_STRING([--enable-assertions], [check internal invariants, at some cost in speed])],
	[], [enable_assertions=$enable_debug])
AS_IF([test "$enable_assertions" != yes],
	[AC_DEFINE([NDEBUG], [1], [Define to leave out the checks of internal invariants.])])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [make compiler warnings errors])],
	[], [enable_werror=no])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

PKG_CHECK_MODULES([ISAL], [libisal])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13])
PKG_CHECK_MODULES([MNL], [libmnl >= 1.0.4])

AC_ARG_WITH([verbs],
	[AS_HELP_STRING([--without-verbs], [leave out the verbs providers, even if rdma-core is there])],
	[], [with_verbs=auto])
have_verbs=no
AS_IF([test "$with_verbs" != no],
	[PKG_CHECK_EXISTS([libibverbs >= 1.14 librdmacm >= 1.3], [have_verbs=yes],
		[have_verbs="no (needs libibverbs and librdmacm of rdma-core 35 or later)"
		 AS_IF([test "$with_verbs" = yes], [AC_MSG_ERROR([verbs providers: $have_verbs])])])])
AS_IF([test "$have_verbs" = yes],
	[PKG_CHECK_MODULES([VERBS], [libibverbs])
	 PKG_CHECK_MODULES([RDMACM], [librdmacm])
	 PKG_CHECK_MODULES([MLX5], [libmlx5],
		[AC_DEFINE([HAVE_MLX5DV], [1], [Define if rdma-core has libmlx5.])], [:])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])

AC_ARG_WITH([libfabric],
	[AS_HELP_STRING([--without-libfabric], [leave out the libfabric provider, even if libfabric is there])],
	[], [with_libfabric=auto])
have_libfabric=no
AS_IF([test "$with_libfabric" != no],
	[PKG_CHECK_MODULES([LIBFABRIC], [libfabric >= 1.17], [have_libfabric=yes],
		[AS_IF([test "$with_libfabric" = yes], [AC_MSG_ERROR([$LIBFABRIC_PKG_ERRORS])])
		 have_libfabric="no (needs libfabric 1.17 or later)"])])
AM_CONDITIONAL([HAVE_LIBFABRIC], [test "$have_libfabric" = yes])

dnl The provider links a private copy of OpenSSL, and so shares no allocator, error queue or clean-up
dnl with a program that uses OpenSSL too. OPENSSL_LIBS is for the tests and the benchmark.
AC_ARG_WITH([openssl],
	[AS_HELP_STRING([--without-openssl], [leave out encryption with a cluster key, even if OpenSSL is there])
AS_HELP_STRING([--with-openssl=shared], [encrypt with the shared OpenSSL, not with a private copy of its static libraries])],
	[], [with_openssl=auto])
have_openssl=no
AS_IF([test "$with_openssl" != no],
	[PKG_CHECK_MODULES([OPENSSL], [libssl >= 3.0 libcrypto], [have_openssl=yes],
		[have_openssl="no (needs OpenSSL 3.0 or later)"])])
TLS_LIBS=$OPENSSL_LIBS
AS_IF([test "$have_openssl" = yes && test "$with_openssl" != shared],
	[TLS_LIBS=$($PKG_CONFIG --static --libs libssl libcrypto | $SED 's/-l\(ssl\|crypto\)\b/-l:lib\1.a/g')
	 saved_LIBS=$LIBS
	 LIBS="-shared -fPIC $TLS_LIBS"
	 AC_CHECK_FUNC([SSL_CTX_new_ex],
		[AC_DEFINE([HAVE_PRIVATE_OPENSSL], [1], [Define if the provider has its own copy of OpenSSL.])],
		[have_openssl="no (needs libssl.a and libcrypto.a, or --with-openssl=shared)" TLS_LIBS=])
	 LIBS=$saved_LIBS])
AS_CASE([$with_openssl/$have_openssl], [yes/no* | shared/no*], [AC_MSG_ERROR([encryption: $have_openssl])])
AC_SUBST([TLS_LIBS])
AM_CONDITIONAL([HAVE_OPENSSL], [test "$have_openssl" = yes])

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AC_CHECK_HEADERS([sys/sdt.h])
AC_CHECK_FUNCS([strerrordesc_np])

AC_CONFIG_FILES([Makefile dat/dat.pc dat/dat2.pc])
AC_OUTPUT

AC_MSG_NOTICE([
  prefix:            $prefix
  software provider: yes
  verbs provider:    $have_verbs
  libfabric (MPI):   $have_libfabric
  encryption:        $have_openssl
  tests (Check):     $have_check
  assertions:        $enable_assertions
  debug:             $enable_debug])
