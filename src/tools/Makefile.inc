bin_PROGRAMS += src/tools/mpistream-run src/tools/mpistream-info src/tools/mpistream-bench
dist_bin_SCRIPTS = src/tools/mpistream-patch-petsc

## The tools find the library from where they are, so an installation can be moved.
from_bindir = $(shell realpath -m --relative-to='$(bindir)' '$(1)')
relative_rpath = -Wl,-rpath,'$$ORIGIN/$(call from_bindir,$(libdir))'

compilers = src/tools/mpistream-cc src/tools/mpistream-c++ src/tools/mpistream-fort
bin_SCRIPTS += $(compilers)
CLEANFILES += $(compilers)
EXTRA_DIST += src/tools/compiler.in

## For each: the language, and the MPI's compiler.
compiler_cc = C $(MPICC)
compiler_c++ = C++ $(MPICXX)
compiler_fort = Fortran $(MPIFC)
wrapped = $(wordlist 3,99,$(compiler_$*))

$(compilers): src/tools/mpistream-%: src/tools/compiler.in Makefile
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)set -- $(compiler_$*) && \
	sed -e "s|[@]language@|$$1|; s|[@]compiler@|$$(command -v $$2) $(wrapped)|" \
		-e 's|[@]bin_to_include@|$(call from_bindir,$(includedir))|' \
		-e 's|[@]bin_to_lib@|$(call from_bindir,$(libdir))|' \
		-e 's|[@]OVERLAY_CPPFLAGS@|$(OVERLAY_CPPFLAGS)|' $< >$@ && chmod +x $@

src_tools_mpistream_run_SOURCES = \
	src/tools/run/linkage.c \
	src/tools/run/linkage.h \
	src/tools/run/main.c
src_tools_mpistream_run_CPPFLAGS = \
	-DMS_LIBDIR='"$(libdir)"' \
	-DMS_BINDIR_TO_LIBDIR='"$(call from_bindir,$(libdir))"' \
	-DMS_BUILD_TO_LIBDIR='"../../.libs"'
# mpicc adds the MPI to every link, and this program should not pay for loading it.
src_tools_mpistream_run_LDFLAGS = -Wl,--as-needed

src_tools_mpistream_info_SOURCES = \
	src/tools/info/check.c \
	src/tools/info/info.h \
	src/tools/info/main.c \
	src/tools/info/memory.c \
	src/tools/info/ranks.c \
	src/tools/info/report.c \
	src/tools/info/routes.c \
	src/tools/info/settings.c \
	src/tools/info/trial.c
src_tools_mpistream_info_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src $(CUDA_CPPFLAGS) \
	$(HWLOC_CFLAGS)
src_tools_mpistream_info_LDFLAGS = $(relative_rpath)
src_tools_mpistream_info_LDADD = libmpistream.la $(CUDART_LIBS) $(HWLOC_LIBS)

if HAVE_CUDA
src_tools_mpistream_info_SOURCES += src/tools/info/gpu_cuda.c
else
src_tools_mpistream_info_SOURCES += src/tools/info/gpu_absent.c
endif

src_tools_mpistream_bench_SOURCES = \
	src/tools/bench/bench.h \
	src/tools/bench/cell.c \
	src/tools/bench/data.h \
	src/tools/bench/device.h \
	src/tools/bench/device_cpu.c \
	src/tools/bench/job.c \
	src/tools/bench/main.c \
	src/tools/bench/memory.c \
	src/tools/bench/methods.c \
	src/tools/bench/nccl.c \
	src/tools/bench/operations.c \
	src/tools/bench/options.c \
	src/tools/bench/overhead.c \
	src/tools/bench/plot.c \
	src/tools/bench/steps.c \
	src/tools/bench/thrift.c
src_tools_mpistream_bench_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src $(CUDA_CPPFLAGS)
src_tools_mpistream_bench_LDFLAGS = $(relative_rpath)
src_tools_mpistream_bench_LDADD = libmpistream.la $(CUDART_LIBS) -lm

if HAVE_CUDA
src_tools_mpistream_bench_SOURCES += \
	src/tools/bench/device_cuda.c \
	src/tools/bench/kernels.cu \
	src/tools/bench/kernels.h
endif

src/tools/bench/kernels.$(OBJEXT): src/tools/bench/data.h src/tools/bench/kernels.h
