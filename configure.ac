AC_PREREQ([2.69])
AC_INIT([mpistream], [0.1.0])
AC_CONFIG_SRCDIR([include/mpistream.h])
AC_CONFIG_AUX_DIR([maint/build-aux])
AC_CONFIG_MACRO_DIRS([maint/m4])
AC_CONFIG_HEADERS([config.h])

AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

MS_PROG_MPICC
AC_PROG_CC
AC_PROG_MKDIR_P
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

dnl Only the generator of the wrappers needs Python, and a tarball ships its output.
AM_PATH_PYTHON([3.8], [], [:])
AM_CONDITIONAL([HAVE_PYTHON], [test "$PYTHON" != :])

MS_CHECK_MPI
MS_MPI_PROGRAMS
MS_CHECK_CUDA
MS_CHECK_PETSC
MS_CHECK_FORTRAN

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
    [AC_MSG_ERROR([hwloc 2 was not found: install libhwloc-dev, or set PKG_CONFIG_PATH])])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([shm_open], [rt])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [
    WERROR_CFLAGS=-Werror
    WERROR_NVCCFLAGS="-Werror all-warnings -Xcompiler -Werror"
])
AC_SUBST([WERROR_CFLAGS])
AC_SUBST([WERROR_NVCCFLAGS])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [assert the rules of locking])])
AS_IF([test "$enable_debug" = yes], [ms_debug=1], [ms_debug=0])
AC_DEFINE_UNQUOTED([MS_DEBUG], [$ms_debug], [Whether to assert the rules of locking.])

AC_CONFIG_FILES([Makefile mpistream.pc:maint/mpistream.pc.in])
AC_OUTPUT

AC_MSG_NOTICE([$PACKAGE_STRING

    prefix    $prefix
    MPI       $MPICC ($ms_cv_mpi_soname)
    mpiexec   ${MPIEXEC:-none}
    CUDA      $ms_cuda_summary
    PETSc     $with_petsc
    Fortran   $ms_fortran_summary
])
