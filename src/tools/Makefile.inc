bin_PROGRAMS += src/tools/mpistream-run src/tools/mpistream-info src/tools/mpistream-bench

src_tools_mpistream_run_SOURCES = \
	src/tools/run/linkage.c \
	src/tools/run/linkage.h \
	src/tools/run/main.c
src_tools_mpistream_run_CPPFLAGS = \
	-DMS_LIBDIR='"$(libdir)"' \
	-DMS_BINDIR_TO_LIBDIR="\"`realpath -m --relative-to='$(bindir)' '$(libdir)'`\"" \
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
	src/tools/bench/steps.c \
	src/tools/bench/thrift.c
src_tools_mpistream_bench_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
src_tools_mpistream_bench_LDADD = libmpistream.la $(CUDART_LIBS)

if HAVE_CUDA
src_tools_mpistream_bench_SOURCES += \
	src/tools/bench/device_cuda.c \
	src/tools/bench/kernels.cu \
	src/tools/bench/kernels.h
endif

src/tools/bench/kernels.$(OBJEXT): src/tools/bench/data.h src/tools/bench/kernels.h
