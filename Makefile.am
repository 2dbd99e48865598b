# One Makefile builds everything. Each folder's Makefile.inc appends to the variables below.

ACLOCAL_AMFLAGS = -I maint/m4

# Unlike AM_CPPFLAGS, this also reaches targets that have flags of their own.
DEFS = @DEFS@ -D_GNU_SOURCE @OVERLAY_CPPFLAGS@
AM_CPPFLAGS = -I$(top_srcdir)/include/mpistream -I$(top_srcdir)/include
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra $(WERROR_CFLAGS)
AM_NVCCFLAGS = -std=c++17 --threads 0 -Xcompiler -fPIC,-Wall,-Wextra $(WERROR_NVCCFLAGS)

lib_LTLIBRARIES =
bin_PROGRAMS =
bin_SCRIPTS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
MAINTAINERCLEANFILES =
EXTRA_DIST = maint/check maint/common.sh maint/demo

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = mpistream.pc

cmakedir = $(libdir)/cmake/mpistream
cmake_DATA = mpistream-config.cmake mpistream-config-version.cmake
EXTRA_DIST += $(cmake_DATA:%=maint/%.in)
CLEANFILES += $(cmake_DATA)

# configure would leave ${prefix} in the folders' names.
$(cmake_DATA): %: maint/%.in Makefile
	$(AM_V_GEN)sed -e 's|[@]libdir@|$(libdir)|; s|[@]includedir@|$(includedir)|' $< | \
		./config.status --quiet --file=$@:-

if HAVE_PYTHON
generate = $(PYTHON) -B
else
generate = { echo "Making $@ needs Python 3.8 or later; a release tarball has it ready" >&2; \
	false; } &&
endif

# make distcheck builds for the same MPI as this tree.
AM_DISTCHECK_CONFIGURE_FLAGS = MPICC='$(MPICC)' MPIEXEC='$(MPIEXEC)'

AM_V_NVCC = $(AM_V_NVCC_$(V))
AM_V_NVCC_ = $(AM_V_NVCC_$(AM_DEFAULT_VERBOSITY))
AM_V_NVCC_0 = @echo "  NVCC    " $@;

# Programs list .cu files among their sources and link $(CUDART_LIBS). Such a file holds kernels
# and their launchers and sees no MPI. Its headers are not tracked: name them as prerequisites.
.cu.o:
	@$(MKDIR_P) $(@D)
	$(AM_V_NVCC)$(NVCC) $(DEFAULT_INCLUDES) $(AM_NVCCFLAGS) $(NVCCFLAGS) $(CUDA_GENCODE) -c -o $@ $<

include src/Makefile.inc
include src/tools/Makefile.inc
include src/tools/run/Makefile.inc
include src/fortran/Makefile.inc
include python/Makefile.inc
include doc/Makefile.inc
include doc/man/Makefile.inc
include test/Makefile.inc
include test/cluster/Makefile.inc
include test/faults/Makefile.inc
include test/package/Makefile.inc
include test/simulator/Makefile.inc
