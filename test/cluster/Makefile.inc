## Tests of placement and of several hosts, and the stress test.

cluster_tests = \
	test/cluster/aware_mpi_gets_device_memory \
	test/cluster/every_gpu_is_tried \
	test/cluster/floods_are_delivered \
	test/cluster/helpers_keep_near_gpu \
	test/cluster/packing_joins_two_gpus \
	test/cluster/pcie_messages_are_pushed \
	test/cluster/refused_pull_needs_no_sender \
	test/cluster/sharing_is_private \
	test/cluster/staged_answers_share_a_launch \
	test/cluster/stress/stress \
	test/cluster/stress_with_refusals \
	test/cluster/windows_with_refusals

test_cluster_stress_stress_SOURCES = \
	test/cluster/stress/collectives.c \
	test/cluster/stress/copies.c \
	test/cluster/stress/draw.c \
	test/cluster/stress/freed.c \
	test/cluster/stress/interludes.c \
	test/cluster/stress/main.c \
	test/cluster/stress/messages.c \
	test/cluster/stress/one_tag.c \
	test/cluster/stress/ring.c \
	test/cluster/stress/ring.h \
	test/cluster/stress/stress.h \
	test/cluster/stress/sums.c \
	test/cluster/stress/thread.c
test_cluster_stress_with_refusals_SOURCES = $(test_cluster_stress_stress_SOURCES) \
	test/cluster/refusals.c
test_cluster_refused_pull_needs_no_sender_SOURCES = \
	test/cluster/refused_pull_needs_no_sender.c \
	test/cluster/refusals.c
test_cluster_windows_with_refusals_SOURCES = \
	test/rma/accumulates_are_atomic.c \
	test/cluster/refusals.c

check_PROGRAMS += $(cluster_tests)
$(cluster_tests): test/lib/libharness.la
$(cluster_tests): AM_LDFLAGS = -Wl,--no-as-needed
$(cluster_tests): LDADD = test/lib/libharness.la libmpistream.la $(CUDART_LIBS)

## These two give the code that decides machines that are not there.
check_PROGRAMS += test/cluster/cores_are_counted test/launcher/gpus_are_dealt_evenly
test_cluster_cores_are_counted_SOURCES = test/cluster/cores_are_counted.c src/util/cores.c
test_cluster_cores_are_counted_CPPFLAGS = -I$(top_srcdir)/src
test_launcher_gpus_are_dealt_evenly_SOURCES = \
	test/launcher/gpus_are_dealt_evenly.c \
	src/tools/run/nearest.c
test_launcher_gpus_are_dealt_evenly_CPPFLAGS = -I$(top_srcdir)/src $(HWLOC_CFLAGS)
test_launcher_gpus_are_dealt_evenly_LDADD = $(HWLOC_LIBS)

check_LTLIBRARIES += test/launcher/mock/libcuda.la
test_launcher_mock_libcuda_la_SOURCES = test/launcher/mock/cuda.c
if HAVE_CUDA
test_launcher_mock_libcuda_la_SOURCES += test/launcher/mock/memory.c test/launcher/mock/missing.c
test_launcher_mock_libcuda_la_CPPFLAGS = $(libmpistream_la_CPPFLAGS)
# Its functions would be too short for a patch.
test_launcher_mock_libcuda_la_CFLAGS = $(AM_CFLAGS) -fpatchable-function-entry=16
check_PROGRAMS += test/cuda/two_gpus_exchange
test_cuda_two_gpus_exchange_LDADD = test/launcher/mock/libcuda.la test/lib/libharness.la \
	libmpistream.la $(CUDART_LIBS)
check_PROGRAMS += test/cuda/driver_is_wrapped
test_cuda_driver_is_wrapped_LDADD = test/launcher/mock/libcuda.la

check_LTLIBRARIES += test/lib/libold_driver.la
test_lib_libold_driver_la_SOURCES = test/lib/old_driver.c
test_lib_libold_driver_la_LDFLAGS = -avoid-version -Wl,--as-needed -rpath $(abs_builddir)/test/lib

check_LTLIBRARIES += test/launcher/mock/libnccl.la
test_launcher_mock_libnccl_la_SOURCES = test/launcher/mock/nccl.c test/launcher/mock/nccl.h
test_launcher_mock_libnccl_la_LIBADD = test/launcher/mock/libcuda.la
test_launcher_mock_libnccl_la_CPPFLAGS = $(libmpistream_la_CPPFLAGS)
test_launcher_mock_libnccl_la_LDFLAGS = -version-info 2:0:0 -rpath $(abs_builddir)/test/launcher/mock
check_PROGRAMS += test/cuda/nccl_connects_what_it_needs
test_cuda_nccl_connects_what_it_needs_LDADD = test/launcher/mock/libnccl.la \
	$(test_cuda_two_gpus_exchange_LDADD)
endif
test_launcher_mock_libcuda_la_LDFLAGS = -version-info 1:0:0 -Wl,--as-needed \
	-rpath $(abs_builddir)/test/launcher/mock

check_LTLIBRARIES += test/cluster/libhang_up.la
test_cluster_libhang_up_la_SOURCES = test/cluster/hang_up.c
test_cluster_libhang_up_la_LDFLAGS = -avoid-version -Wl,--as-needed \
	-rpath $(abs_builddir)/test/cluster

EXTRA_DIST += \
	test/cluster/containers_fall_back.sh \
	test/cluster/crowded_ranks_yield.sh \
	test/cluster/gpus_are_tried.sh \
	test/cluster/hosts.sh \
	test/cluster/hosts_talk_over_tcp.sh \
	test/cluster/killed_ranks_leave_nothing.sh \
	test/cluster/list \
	test/cuda/driver_is_wrapped.sh \
	test/cuda/misfit_driver_is_named.sh \
	test/cuda/nccl_connects_what_it_needs.sh \
	test/cluster/remote_shell.sh \
	test/cluster/stress_repeats_its_bits.sh \
	test/launcher/expect.sh \
	test/launcher/run_binds_gpu.sh
