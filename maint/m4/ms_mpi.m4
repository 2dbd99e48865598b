# The MPI that the library wraps: its compiler, its launcher and what it can do.

# MS_PROG_MPICC: make the MPI's compiler wrapper the C compiler. Call before AC_PROG_CC.
AC_DEFUN([MS_PROG_MPICC], [
AC_ARG_VAR([MPICC], [the C compiler of the MPI to build for (default: mpicc, then CC)])
AC_CHECK_PROGS([MPICC], [mpicc], [$CC])
AS_IF([test -z "$MPICC"],
    [AC_MSG_ERROR([mpicc was not found: install an MPI, or name its compiler with MPICC=PATH])])
CC=$MPICC
set dummy $MPICC
AC_SUBST([MPICC_PATH], [`command -v "$[2]"`])
AS_IF([test -z "$MPICC_PATH"],
    [AC_MSG_ERROR([the MPI compiler $MPICC was not found: install an MPI, or correct MPICC])])
ms_answer=`$MPICC --version 2>&1`
AS_IF([test $? = 127 || echo "$ms_answer" | grep 'unable to find the specified compiler' >/dev/null],
    [AC_MSG_ERROR([the C compiler that $MPICC runs was not found; install it: $ms_answer])])
])

# MS_PROG_BESIDE_MPICC(VARIABLE, NAME, OTHERWISE): unless VARIABLE is set, find the MPI's program
# NAME. Distributions keep several MPIs in one folder and switch their programs separately, so follow
# links as far as a name like mpicc.mpich. mpicc_abi links to mpicc, but is for another library.
AC_DEFUN([MS_PROG_BESIDE_MPICC], [
AC_MSG_CHECKING([for the $2 of $MPICC])
if test -z "$$1"; then
    $1=$3
    ms_path=$MPICC_PATH
    while test -e "$ms_path"; do
        ms_dir=`AS_DIRNAME(["$ms_path"])`
        ms_name=`basename "$ms_path" | $SED -n 's/^mpicc/$2/p'`
        m4_if([$2], [mpiexec], [test -x "$ms_dir/$ms_name" || ms_name=${ms_name%_abi}])
        if test -n "$ms_name" && test -x "$ms_dir/$ms_name"; then
            $1=$ms_dir/$ms_name
        fi
        AS_CASE([$ms_path], [*_abi], [break])
        ms_path=`readlink "$ms_path"` || break
        AS_CASE([$ms_path], [/*], [], [ms_path=$ms_dir/$ms_path])
    done
fi
AC_MSG_RESULT([${$1:-none}])
])

AC_DEFUN([MS_MPI_PROGRAMS], [
AC_ARG_VAR([MPIEXEC], [the launcher for tests and examples (default: the one beside MPICC)])
AC_ARG_VAR([MPICXX], [the compiler that mpistream-c++ runs (default: the mpicxx beside MPICC)])
MS_PROG_BESIDE_MPICC([MPIEXEC], [mpiexec], [`command -v mpiexec`])
MS_PROG_BESIDE_MPICC([MPICXX], [mpicxx], [no])
])

# MS_MPI_FEATURE(MACRO, FUNCTION): define MACRO if mpi.h declares FUNCTION and the MPI exports it.
AC_DEFUN([MS_MPI_FEATURE], [
AC_CACHE_CHECK([for $2], [ms_cv_func_$2], [
    AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <mpi.h>]],
            [[void (*volatile call)(void) = (void (*)(void))$2; call();]])],
        [ms_cv_func_$2=yes], [ms_cv_func_$2=no])
])
AS_IF([test "$ms_cv_func_$2" = yes], [AC_DEFINE([$1], [1], [Define if the MPI has $2.])])
])

# MS_MPI_SONAME_CHECK: define MS_MPI_SONAME as the name by which programs load the MPI's C library.
AC_DEFUN([MS_MPI_SONAME_CHECK], [
AC_CACHE_CHECK([for the soname of the MPI], [ms_cv_mpi_soname], [
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]], [[return PMPI_Finalize();]])],
        [ms_cv_mpi_soname=`$OBJDUMP -p conftest$EXEEXT |
            $SED -n 's/^ *NEEDED  *\(libmpi.*\)/\1/p' |
            $EGREP -v 'fort|mpifh|usempi|cxx|gtl|mpistream' | $SED 1q`],
        [AC_MSG_FAILURE([$MPICC cannot link an MPI program: name another with MPICC=PATH])])
])
AS_IF([test -z "$ms_cv_mpi_soname"],
    [AC_MSG_ERROR([$MPICC does not link a shared MPI library, which mpistream needs])])
AC_SUBST([MPI_SONAME], [$ms_cv_mpi_soname])
AC_DEFINE_UNQUOTED([MS_MPI_SONAME], ["$ms_cv_mpi_soname"], [The soname of the MPI's C library.])
])

# MS_MPI_OVERLAY_FLAGS: set OVERLAY_CPPFLAGS so that a folder given with -I is searched before the
# MPI's own. Some wrappers put their -I first; naming that folder with -isystem moves it back.
AC_DEFUN([MS_MPI_OVERLAY_FLAGS], [
AC_MSG_CHECKING([for flags that let us overlay mpi.h])
echo '#include <mpi.h>' >conftest.c
ms_dir=`$CC $CPPFLAGS -E conftest.c | $SED -n 's|^#.* "\(.*\)/mpi\.h".*|\1|p' | $SED 1q`
mkdir -p conftest.overlay
echo 'enum { overlaid };' >conftest.overlay/mpi.h

ms_save_CPPFLAGS=$CPPFLAGS
for OVERLAY_CPPFLAGS in "" "-isystem $ms_dir" failed; do
    AS_IF([test "$OVERLAY_CPPFLAGS" = failed],
        [AC_MSG_FAILURE([$MPICC always finds its own mpi.h first: name another with MPICC=PATH])])
    CPPFLAGS="-Iconftest.overlay $ms_save_CPPFLAGS $OVERLAY_CPPFLAGS"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]], [[return overlaid;]])], [break])
done
CPPFLAGS=$ms_save_CPPFLAGS
rm -rf conftest.overlay
AC_MSG_RESULT([${OVERLAY_CPPFLAGS:-none needed}])
AC_SUBST([OVERLAY_CPPFLAGS])
AC_SUBST([MPI_INCLUDEDIR], [$ms_dir])
])

# MS_CHECK_MPI: record which optional parts of the standard and of MPICH's extensions are there.
AC_DEFUN([MS_CHECK_MPI], [
MS_MPI_SONAME_CHECK
MS_MPI_OVERLAY_FLAGS
MS_MPI_FEATURE([MS_HAVE_LARGE_COUNT], [PMPI_Send_c])
MS_MPI_FEATURE([MS_HAVE_PERSISTENT_COLL], [PMPI_Allreduce_init])
MS_MPI_FEATURE([MS_HAVE_PARTITIONED], [PMPI_Psend_init])
MS_MPI_FEATURE([MS_HAVE_ISENDRECV], [PMPI_Isendrecv])
MS_MPI_FEATURE([MS_HAVE_IDUP_WITH_INFO], [PMPI_Comm_idup_with_info])
MS_MPI_FEATURE([MS_HAVE_SESSIONS], [PMPI_Session_init])
dnl Open MPI exports this one without declaring it.
AC_CHECK_FUNC([MPI_Errhandler_set],
    [AC_DEFINE([MS_HAVE_ERRHANDLER_SET], [1], [Define if the MPI exports MPI_Errhandler_set.])])
MS_MPI_FEATURE([MS_HAVE_GET_STATUS_ALL], [PMPI_Request_get_status_all])
MS_MPI_FEATURE([MS_HAVE_COMM_BUFFER], [PMPI_Comm_attach_buffer])
MS_MPI_FEATURE([MS_HAVE_TOINT], [PMPI_Type_toint])
MS_MPI_FEATURE([MS_HAVE_MPIX_ASYNC], [PMPIX_Async_start])
AC_CHECK_TYPE([MPIX_Stream],
    [AC_DEFINE([MS_HAVE_MPIX_STREAM], [1], [Define if the MPI's own mpi.h has MPIX_Stream.])],
    [], [[#include <mpi.h>]])
])
