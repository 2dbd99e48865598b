# The MPI's Fortran compiler, for the module and the tests. Having none is no error.

# MS_FORTRAN_LINKS(WHAT, VARIABLE, PROGRAM, [TEST]): set VARIABLE to 1 or 0. TEST may examine the
# linked program. Autoconf's own Fortran support would bring libtool's, which nothing here needs.
AC_DEFUN([MS_FORTRAN_LINKS], [
AC_MSG_CHECKING([$1])
cat >conftest.F90 <<_MSEOF
$3
end
_MSEOF
AS_IF([AC_RUN_LOG([$MPIFC -fPIC $FCFLAGS $LDFLAGS -o conftest$EXEEXT conftest.F90 >&2]) &&
    m4_default([$4], [:])], [$2=1; AC_MSG_RESULT([yes])], [$2=0; AC_MSG_RESULT([no])])
rm -f conftest.F90 conftest$EXEEXT conftest.mod
])

AC_DEFUN([MS_CHECK_FORTRAN], [
AC_ARG_VAR([MPIFC], [the MPI's Fortran compiler, or no (default: the mpifort beside MPICC)])
AC_ARG_VAR([FCFLAGS], [Fortran compiler flags (default: -O2)])
: ${FCFLAGS=-O2}
MS_PROG_BESIDE_MPICC([MPIFC], [mpifort], [no])

ms_mpif_h=0 ms_use_mpi=0 ms_f08=0 ms_mpi_streams=0 ms_f08_streams=0 ms_module=0
AS_IF([test "$MPIFC" != no], [
    MS_FORTRAN_LINKS([whether $MPIFC links to $ms_cv_mpi_soname], [ms_mpif_h], [
        include 'mpif.h'
        interface
            subroutine finalize() bind(C, name='PMPI_Finalize')
            end subroutine
        end interface
        call MPI_Init(i)
        call finalize()], [$OBJDUMP -p conftest$EXEEXT | $GREP "NEEDED  *$ms_cv_mpi_soname" >/dev/null])
])
AS_IF([test $ms_mpif_h = 1], [
    MS_FORTRAN_LINKS([for the module mpi], [ms_use_mpi], [use mpi])
    MS_FORTRAN_LINKS([for the module mpi_f08], [ms_f08], [use mpi_f08])
    MS_FORTRAN_LINKS([for streams in mpi], [ms_mpi_streams], [use mpi, only: MPIX_Stream_create])
    MS_FORTRAN_LINKS([for streams in mpi_f08], [ms_f08_streams],
        [use mpi_f08, only: MPIX_Stream_create])
    MS_FORTRAN_LINKS([for assumed-rank arrays and integers as in C], [ms_module], [
        use iso_c_binding
        integer(merge(c_int, -1, kind(0) == c_int)) :: i
        contains
        subroutine s(a, p)
            type(*), target, asynchronous :: a(..)
            type(c_ptr) :: p
            if (rank(a) > 0 .and. is_contiguous(a)) p = c_loc(a)
        end subroutine])
], [MPIFC=no])

AC_SUBST([FORTRAN_DEFS],
    ["-DMS_F08=$ms_f08 -DMS_MPI_HAS_STREAMS=$ms_mpi_streams -DMS_F08_HAS_STREAMS=$ms_f08_streams"])
AC_SUBST([ms_mpif_h])
AC_SUBST([ms_use_mpi])
AC_SUBST([ms_f08])
AC_SUBST([ms_module])
AM_CONDITIONAL([HAVE_FORTRAN_MODULE], [test $ms_module = 1])
AC_MSG_CHECKING([for the flag that lets mpif.h take buffers of any type])
ms_lenient=-fallow-argument-mismatch
echo end >conftest.f90
AC_RUN_LOG([$MPIFC $ms_lenient -c conftest.f90 >&2]) || ms_lenient=
rm -f conftest.f90 conftest.o
AC_MSG_RESULT([${ms_lenient:-none}])
AC_SUBST([ms_lenient])
AC_CONFIG_FILES([src/fortran/mpistream-fortran.pc test/fortran/config.sh])
AS_CASE([$ms_module$ms_f08],
    [11], [ms_fortran_summary=$MPIFC],
    [10], [ms_fortran_summary="$MPIFC (integer handles only)"],
    [ms_fortran_summary="no module"])
])
