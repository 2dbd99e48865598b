# PETSc, which only an example uses. It must have been built for the same MPI, so we never guess.

AC_DEFUN([MS_CHECK_PETSC], [
AC_ARG_WITH([petsc],
    [AS_HELP_STRING([--with-petsc@<:@=DIR@:>@], [build the PETSc example with the PETSc in DIR])],
    [], [with_petsc=no])

AS_IF([test "$with_petsc" != no], [
    AC_MSG_CHECKING([for PETSc])
    ms_module=PETSc
    test "$with_petsc" = yes || ms_module=$with_petsc/lib/pkgconfig/PETSc.pc
    AS_IF([$PKG_CONFIG --exists "$ms_module"], [],
        [AC_MSG_ERROR([pkg-config cannot find $ms_module: give --with-petsc=DIR])])

    ms_dir=`$PKG_CONFIG --variable=libdir "$ms_module"`
    PETSC_CPPFLAGS=`$PKG_CONFIG --cflags-only-I "$ms_module" |
        $SED 's/^-I/-isystem /; s/ -I/ -isystem /g'`
    dnl A CUDA build of PETSc names the driver, which a build machine may lack.
    PETSC_LIBS="-L$ms_dir -Wl,-rpath,$ms_dir -Wl,--allow-shlib-undefined -lpetsc -lm"

    ms_save_CPPFLAGS=$CPPFLAGS
    ms_save_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $PETSC_CPPFLAGS"
    LIBS="$PETSC_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <petscksp.h>]], [[return PetscFinalize();]])],
        [AC_MSG_RESULT([$ms_dir])],
        [AC_MSG_FAILURE([$MPICC cannot build a PETSc program: was PETSc built for this MPI?])])
    CPPFLAGS=$ms_save_CPPFLAGS
    LIBS=$ms_save_LIBS
])
AM_CONDITIONAL([HAVE_PETSC], [test "$with_petsc" != no])
AC_SUBST([PETSC_CPPFLAGS])
AC_SUBST([PETSC_LIBS])
])
