## The library, its generated wrappers and its kernels.

include_HEADERS = include/mpistream.h include/mpistream-calls.h
overlaydir = $(includedir)/mpistream
overlay_HEADERS = include/mpistream/mpi.h include/mpistream/mpi-ext.h

lib_LTLIBRARIES += libmpistream.la
libmpistream_la_CPPFLAGS = -I$(top_srcdir)/src $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
## The host has to round as the kernels do, so neither fuses a product with a sum.
libmpistream_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -ffp-contract=off
libmpistream_la_LIBADD = -ldl
## Never unloaded, since CUDA may call back when a graph is destroyed.
libmpistream_la_LDFLAGS = -version-info 0:0:0 -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
	-Wl,--version-script=$(top_srcdir)/src/api/exports.map
EXTRA_libmpistream_la_DEPENDENCIES = src/api/exports.map

libmpistream_la_SOURCES = \
	src/api/call.h \
	src/api/export.h \
	src/api/init.c \
	src/api/init.h \
	src/api/memory.c \
	src/api/objects.c \
	src/api/requests.c \
	src/api/streams.c \
	src/api/windows.c \
	src/api/wrappers.c \
	src/coll/collective.c \
	src/coll/collective.h \
	src/coll/move.c \
	src/coll/parts.c \
	src/coll/parts.h \
	src/coll/plan.c \
	src/coll/reduce.c \
	src/coll/reduce.h \
	src/coll/reduce_mapped.c \
	src/coll/reducer.c \
	src/coll/reducer.h \
	src/coll/schedule.c \
	src/coll/schedule.h \
	src/datatype/flatten.c \
	src/datatype/flatten.h \
	src/datatype/layout.c \
	src/datatype/layout.h \
	src/datatype/locate.h \
	src/device/backend.h \
	src/device/batch.h \
	src/device/buffer.c \
	src/device/buffer.h \
	src/device/copier.c \
	src/device/copier.h \
	src/device/copier_run.c \
	src/device/cpu.c \
	src/device/cpu.h \
	src/device/cpu_mover.c \
	src/device/cuda.h \
	src/device/device.c \
	src/device/device.h \
	src/device/fold_ops.h \
	src/device/guarded.c \
	src/device/guarded.h \
	src/device/memory.c \
	src/device/memory.h \
	src/device/pool.c \
	src/device/pool.h \
	src/engine/direct.c \
	src/engine/direct.h \
	src/engine/engine.c \
	src/engine/engine.h \
	src/engine/enqueue.c \
	src/engine/enqueue.h \
	src/engine/gate.c \
	src/engine/gate.h \
	src/engine/progress.c \
	src/engine/progress.h \
	src/engine/task.c \
	src/engine/task.h \
	src/engine/watchdog.c \
	src/engine/watchdog.h \
	src/p2p/call.c \
	src/p2p/call.h \
	src/p2p/match.c \
	src/p2p/match.h \
	src/p2p/probe.c \
	src/p2p/probe.h \
	src/p2p/protocol.h \
	src/p2p/receive.c \
	src/p2p/send.c \
	src/p2p/transfer.c \
	src/p2p/transfer.h \
	src/rma/access.c \
	src/rma/access.h \
	src/rma/agent.c \
	src/rma/agent.h \
	src/rma/call.c \
	src/rma/create.c \
	src/rma/create.h \
	src/rma/element.c \
	src/rma/element.h \
	src/rma/epoch.c \
	src/rma/epoch.h \
	src/rma/forward.c \
	src/rma/forward.h \
	src/rma/mirror.c \
	src/rma/mirror.h \
	src/rma/operation.c \
	src/rma/packet.c \
	src/rma/packet.h \
	src/rma/peers.c \
	src/rma/peers.h \
	src/rma/sync.c \
	src/rma/tasks.h \
	src/rma/verbs.h \
	src/rma/window.c \
	src/rma/window.h \
	src/rma/worker.c \
	src/rma/worker.h \
	src/stream/comm.c \
	src/stream/comm.h \
	src/stream/complete.c \
	src/stream/complete.h \
	src/stream/group.c \
	src/stream/group.h \
	src/stream/issue.c \
	src/stream/issue.h \
	src/stream/on_stream.c \
	src/stream/request.c \
	src/stream/request.h \
	src/stream/stream.c \
	src/stream/stream.h \
	src/transport/bulk.c \
	src/transport/bulk.h \
	src/transport/fabric.c \
	src/transport/fabric.h \
	src/transport/ipc.c \
	src/transport/ipc.h \
	src/transport/pmpi.c \
	src/transport/process.c \
	src/transport/process.h \
	src/transport/shm.c \
	src/transport/transport.h \
	src/util/error.c \
	src/util/error.h \
	src/util/hold.c \
	src/util/hold.h \
	src/util/list.h \
	src/util/log.c \
	src/util/log.h \
	src/util/map.c \
	src/util/map.h \
	src/util/memory.h \
	src/util/runtime.c \
	src/util/runtime.h \
	src/util/settings.c \
	src/util/settings.def \
	src/util/settings.h \
	src/util/shared.c \
	src/util/shared.h \
	src/util/thread.c \
	src/util/thread.h \
	src/util/wait.c \
	src/util/wait.h \
	src/wire/file.c \
	src/wire/file.h \
	src/wire/local.c \
	src/wire/native.c \
	src/wire/native.h \
	src/wire/partitioned.c \
	src/wire/proxy.c \
	src/wire/proxy.h \
	src/wire/staged.c \
	src/wire/staged.h \
	src/wire/wire.c \
	src/wire/wire.h

if HAVE_CUDA
libmpistream_la_SOURCES += \
	src/device/cuda_backend.c \
	src/device/cuda_context.c \
	src/device/cuda_driver.c \
	src/device/cuda_driver.h \
	src/device/cuda_image.c
BUILT_SOURCES += src/device/mover.fatbin
src/device/libmpistream_la-cuda_image.lo: src/device/mover.fatbin
else
libmpistream_la_SOURCES += src/device/cuda_absent.c
endif

kernel_sources = src/device/mover.cu src/device/fold.cuh
src/device/mover.fatbin: $(kernel_sources) src/device/batch.h src/device/fold_ops.h \
		src/datatype/locate.h
	@$(MKDIR_P) $(@D)
	$(AM_V_NVCC)$(NVCC) -I$(top_srcdir)/src $(AM_NVCCFLAGS) $(NVCCFLAGS) $(CUDA_GENCODE) \
		-fmad=false -fatbin -o $@ $(top_srcdir)/src/device/mover.cu
CLEANFILES += src/device/mover.fatbin

## These two go into the tarball, which so builds without Python. They suit every MPI.
generator = $(top_srcdir)/maint/gen_calls.py
call_table = $(top_srcdir)/maint/calls.txt
generated = $(top_srcdir)/include/mpistream-calls.h $(top_srcdir)/src/api/wrappers.c
BUILT_SOURCES += $(generated)
MAINTAINERCLEANFILES += $(generated)

$(top_srcdir)/include/mpistream-calls.h: $(generator) $(call_table)
	$(AM_V_GEN)$(PYTHON) $(generator) header $(call_table) >$@.tmp && mv $@.tmp $@

$(top_srcdir)/src/api/wrappers.c: $(generator) $(call_table)
	$(AM_V_GEN)$(PYTHON) $(generator) source $(call_table) >$@.tmp && mv $@.tmp $@

EXTRA_DIST += $(kernel_sources) src/api/exports.map maint/gen_calls.py maint/calls.txt \
	maint/unwrapped.txt
