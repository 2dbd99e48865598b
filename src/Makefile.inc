## The library, its generated wrappers and its kernels.

include_HEADERS = include/mpistream.h include/mpistream-calls.h include/mpistream_device.h
devicedir = $(includedir)/mpistream_device
device_HEADERS = \
	include/mpistream_device/cells.h \
	include/mpistream_device/prequest.h \
	include/mpistream_device/primitives.cuh \
	include/mpistream_device/primitives.h \
	include/mpistream_device/calls.h \
	include/mpistream_device/plain_round.h \
	include/mpistream_device/protocol.h \
	include/mpistream_device/reduce_ops.h \
	include/mpistream_device/sum.cuh \
	include/mpistream_device/types.h
overlaydir = $(includedir)/mpistream
overlay_HEADERS = include/mpistream/mpi.h include/mpistream/mpi-ext.h

lib_LTLIBRARIES += libmpistream.la
libmpistream_la_CPPFLAGS = -I$(top_srcdir)/src $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
## The host has to round as the kernels do, so neither fuses a product with a sum.
libmpistream_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -ffp-contract=off
libmpistream_la_LIBADD = -ldl -lm
## maint/abi.txt says when the version has to change.
## Never unloaded, since CUDA may call back when a graph is destroyed.
## setup.py gives WHEEL_LDFLAGS.
libmpistream_la_LDFLAGS = -version-info 2:0:2 -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
	-Wl,--version-script=$(top_srcdir)/src/api/exports.map $(WHEEL_LDFLAGS)
EXTRA_libmpistream_la_DEPENDENCIES = src/api/exports.map

include src/sources.inc

if HAVE_CUDA
libmpistream_la_SOURCES += \
	src/device/cuda_backend.c \
	src/device/cuda_context.c \
	src/device/cuda_driver.c \
	src/device/cuda_driver.h \
	src/device/cuda_idle.c \
	src/device/cuda_image.c \
	src/device/cuda_load.c \
	src/device/cuda_memops.c \
	src/device/cuda_pending.c \
	src/device/cuda_vmm.c \
	src/device/cuda_wrappers.c \
	src/device/cuda_wrappers.def \
	src/interpose/patch.c \
	src/interpose/patch.h \
	src/interpose/driver.c \
	src/interpose/patch_code.h \
	src/interpose/patch_aarch64.c \
	src/interpose/patch_x86_64.c
BUILT_SOURCES += src/device/kernels.fatbin
## Automake would drop its own rule for a target that it can see here.
kernel_image = src/device/libmpistream_la-cuda_image.lo
$(kernel_image): src/device/kernels.fatbin
else
libmpistream_la_SOURCES += src/device/cuda_absent.c
endif

kernel_sources = src/device/kernels.cu src/device/copy_kernel.cuh src/device/moves.cuh \
	src/device/reduce.cuh src/device/slot.cuh src/device/strided.cuh \
	src/kernel_route/device/attempt_kernel.cuh src/kernel_route/device/collective_kernel.cuh \
	src/kernel_route/device/prequest_kernel.cuh
src/device/kernels.fatbin: $(kernel_sources) $(device_HEADERS) src/datatype/locate.h \
		src/device/batch.h src/kernel_route/device/attempt.h \
		src/kernel_route/device/prequest_launch.h \
		$(filter src/kernel_route/device/%_kernel.h,$(libmpistream_la_SOURCES))
	@$(MKDIR_P) $(@D)
	$(AM_V_NVCC)$(NVCC) -I$(top_srcdir)/src -I$(top_srcdir)/include $(AM_NVCCFLAGS) \
		$(NVCCFLAGS) $(CUDA_GENCODE) -fmad=false -fatbin -o $@ $(top_srcdir)/src/device/kernels.cu
CLEANFILES += src/device/kernels.fatbin

## These two go into the tarball, which so builds without Python. They suit every MPI.
generator = $(top_srcdir)/maint/gen_calls.py
call_table = $(top_srcdir)/maint/calls.txt
generated = $(top_srcdir)/include/mpistream-calls.h $(top_srcdir)/src/api/wrappers.c
BUILT_SOURCES += $(generated)
MAINTAINERCLEANFILES += $(generated)

$(top_srcdir)/include/mpistream-calls.h: $(generator) $(call_table)
	$(AM_V_GEN)$(generate) $(generator) header $(call_table) >$@.tmp && mv $@.tmp $@

$(top_srcdir)/src/api/wrappers.c: $(generator) $(call_table)
	$(AM_V_GEN)$(generate) $(generator) source $(call_table) >$@.tmp && mv $@.tmp $@

EXTRA_DIST += $(kernel_sources) src/api/exports.map maint/gen_calls.py maint/calls.txt \
	maint/unwrapped.txt maint/abi.txt
