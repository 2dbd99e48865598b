# The CUDA Toolkit. No driver is needed to build: the library opens it at run time, and programs
# link the static runtime, which does the same.

# MS_CUDA_PATHS: set CUDA_CPPFLAGS and CUDART_LIBS from where NVCC is. A distribution's toolkit
# lies on the compiler's own search paths, which must not be reordered.
AC_DEFUN([MS_CUDA_PATHS], [
set dummy $NVCC
ms_path=`command -v "$[2]"`
ms_path=`readlink -f "$ms_path"`
ms_home=`AS_DIRNAME(["$ms_path"])`
ms_home=`AS_DIRNAME(["$ms_home"])`
CUDART_LIBS="-lcudart_static -lstdc++ -ldl -lrt -lpthread"
if test "$ms_home" != /usr; then
    for ms_dir in "$ms_home" "$ms_home"/targets/*; do
        test -f "$ms_dir/include/cuda.h" || continue
        CUDA_CPPFLAGS="-isystem $ms_dir/include"
        if test -d "$ms_dir/lib64"; then
            CUDART_LIBS="-L$ms_dir/lib64 $CUDART_LIBS"
        else
            CUDART_LIBS="-L$ms_dir/lib $CUDART_LIBS"
        fi
        break
    done
fi
])

# MS_CUDA_USABLE: set ms_cuda_problem unless the toolkit is new enough, compiles and links.
AC_DEFUN([MS_CUDA_USABLE], [
AC_MSG_CHECKING([for the CUDA release])
ms_cuda_release=`$NVCC --version 2>/dev/null | $SED -n 's/.*release \([[0-9.]]*\).*/\1/p'`
AC_MSG_RESULT([${ms_cuda_release:-unknown}])

AC_MSG_CHECKING([whether a C program can link a kernel])
echo '__global__ void k() {} extern "C" void launch() { k<<<1, 1>>>(); }' >conftest_kernel.cu
ms_save_CPPFLAGS=$CPPFLAGS
ms_save_LIBS=$LIBS
CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
LIBS="conftest_kernel.o $CUDART_LIBS $LIBS"
$NVCC $NVCCFLAGS -c conftest_kernel.cu -o conftest_kernel.o >&AS_MESSAGE_LOG_FD 2>&1
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <cuda.h>
void launch(void);]], [[launch();]])], [AC_MSG_RESULT([yes])], [
    AC_MSG_RESULT([no])
    ms_cuda_problem="$NVCC does not work with this C compiler (see config.log, and NVCCFLAGS)"
])
CPPFLAGS=$ms_save_CPPFLAGS
LIBS=$ms_save_LIBS
rm -f conftest_kernel.*

AS_CASE([$ms_cuda_release], [?.*|1[[01]].*],
    [ms_cuda_problem="CUDA $ms_cuda_release is too old, 12 or later is needed"])
])

# MS_CUDA_GENCODE: a cubin for each architecture. PTX for the last serves newer GPUs, and PTX for the
# first those in between that no cubin suits, such as sm_110.
AC_DEFUN([MS_CUDA_GENCODE], [
AC_MSG_CHECKING([for GPU architectures])
ms_known=" `$NVCC --list-gpu-code | tr '\n' ' '`"
ms_archs= ms_first=
for ms_arch in `echo "${with_cuda_arch:-70,75,80,90,100,120}" | $SED 's/sm_//g; s/,/ /g'`; do
    AS_CASE([$ms_known], [*" sm_$ms_arch "*], [
        ms_archs="$ms_archs sm_$ms_arch"
        ms_first=${ms_first:-$ms_arch}
        ms_last=$ms_arch
        CUDA_GENCODE="$CUDA_GENCODE -gencode arch=compute_$ms_arch,code=sm_$ms_arch"
    ], [AS_IF([test -n "$with_cuda_arch"],
        [AC_MSG_ERROR([$NVCC has no architecture '$ms_arch'; it knows$ms_known])])])
done
for ms_arch in `printf '%s\n' $ms_first $ms_last | uniq`; do
    CUDA_GENCODE="$CUDA_GENCODE -gencode arch=compute_$ms_arch,code=compute_$ms_arch"
done
AC_MSG_RESULT([$ms_archs])
])

AC_DEFUN([MS_CHECK_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [use the CUDA Toolkit in DIR (default: if found)])],
    [], [with_cuda=auto])
AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=LIST],
        [GPU architectures, oldest first (default: those of 70,75,80,90,100,120 that nvcc knows)])])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [flags for the CUDA compiler (default: -O2)])
: "${NVCCFLAGS=-O2}"

CUDA_CPPFLAGS= CUDART_LIBS= CUDA_GENCODE= ms_cuda_problem=
AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|auto], [AC_PATH_PROG([NVCC], [nvcc], [],
        [${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])

AS_IF([test "$with_cuda" = no], [ms_cuda_problem="turned off"],
    [test -z "$NVCC"], [ms_cuda_problem="nvcc was not found"],
    [MS_CUDA_PATHS
     MS_CUDA_USABLE])

AS_IF([test -z "$ms_cuda_problem"], [
    MS_CUDA_GENCODE
    AC_DEFINE([MS_HAVE_CUDA], [1], [Define to build the CUDA back end.])
    AC_DEFINE_UNQUOTED([MS_CUDA_ARCHS], ["${ms_archs# } and later"], [The GPUs that kernels suit.])
    ms_cuda_summary="$ms_cuda_release, for$ms_archs"
], [
    AS_CASE([$with_cuda], [no|auto], [],
        [AC_MSG_ERROR([$ms_cuda_problem: give --with-cuda=DIR or --without-cuda])])
    CUDA_CPPFLAGS= CUDART_LIBS=
    ms_cuda_summary="no: $ms_cuda_problem"
])
AM_CONDITIONAL([HAVE_CUDA], [test -z "$ms_cuda_problem"])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_GENCODE])
AC_SUBST([CUDART_LIBS])
])
