## The tests, their harness and `make check`. TEST_FLAGS goes to test/run.

harness_tests = \
	test/accumulates_are_atomic \
	test/allreduce_bits_repeat \
	test/bad_accesses_are_refused \
	test/bad_arguments_are_refused \
	test/collectives_match_mpi \
	test/comm_state_is_the_users \
	test/datatypes_match_pack \
	test/derived_comms_keep_stream \
	test/enqueue_delivers_data \
	test/enqueue_never_waits \
	test/event_follows_allreduce \
	test/files_take_device_memory \
	test/finalize_drains \
	test/handles_may_go_early \
	test/huge_message_arrives \
	test/legacy_sends_take_device_memory \
	test/legacy_waits_for_stream \
	test/length_mismatch_is_safe \
	test/long_run_stays_flat \
	test/memory_kinds_pair_up \
	test/messages_keep_order \
	test/multiplex_routes_by_index \
	test/null_stream_takes_part \
	test/partitions_leave_when_ready \
	test/pending_recv_survives_stalls \
	test/persistent_requests_rearm \
	test/probe_skips_claimed_messages \
	test/reductions_cover_all_types \
	test/reused_address_is_current \
	test/send_wait_comes_first \
	test/ssend_waits_for_receiver \
	test/stall_names_its_cause \
	test/stream_error_aborts \
	test/stream_error_returns_once \
	test/stream_info_is_read \
	test/streams_run_side_by_side \
	test/threads_keep_their_streams \
	test/waits_take_mixed_requests \
	test/window_targets_stay_awake \
	test/windows_follow_the_stream \
	test/windows_of_every_flavor \
	test/windows_take_derived_types \
	test/world_takes_a_stream

check_LTLIBRARIES += test/lib/libharness.la
test_lib_libharness_la_SOURCES = \
	test/lib/backend.h \
	test/lib/backend_cpu.c \
	test/lib/collective.c \
	test/lib/collective.h \
	test/lib/harness.h \
	test/lib/job.c \
	test/lib/job.h \
	test/lib/memory.c \
	test/lib/process.c \
	test/lib/queue.c \
	test/lib/random_type.c \
	test/lib/random_type.h \
	test/lib/report.c \
	test/lib/steps.c \
	test/lib/window.c \
	test/lib/window.h
test_lib_libharness_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
test_lib_libharness_la_LIBADD = libmpistream.la $(CUDART_LIBS)
# -rpath makes it a shared library, which saves each test its own copy of CUDA's runtime.
test_lib_libharness_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/lib

if HAVE_CUDA
harness_tests += \
	test/cuda/capture_refuses_the_impossible \
	test/cuda/context_is_the_programs \
	test/cuda/graph_accesses_per_launch \
	test/cuda/graph_communicates_per_launch \
	test/cuda/graph_frees_what_it_held \
	test/cuda/graph_stays_current
test_lib_libharness_la_SOURCES += \
	test/lib/backend_cuda.c \
	test/lib/cuda_calls.h \
	test/lib/kernels.cu
endif

# Libtool would drop -Xcompiler, and would give nvcc the C compiler's flag for shared code.
.cu.lo:
	$(AM_V_NVCC)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -prefer-non-pic \
	    $(AM_NVCCFLAGS:-Xcompiler=--compiler-options) $(NVCCFLAGS) $(CUDA_GENCODE) -c -o $@ $<
test/lib/kernels.lo: test/lib/job.h

check_PROGRAMS += $(harness_tests)
$(harness_tests): test/lib/libharness.la
# Some tests reach the library only through the harness, and it has to come before the MPI.
$(harness_tests): AM_LDFLAGS = -Wl,--no-as-needed
$(harness_tests): LDADD = test/lib/libharness.la libmpistream.la $(CUDART_LIBS)
test/cuda/%.$(OBJEXT): AM_CPPFLAGS += $(CUDA_CPPFLAGS)

check_PROGRAMS += test/lib/has_gpu
test_lib_has_gpu_CPPFLAGS = $(CUDA_CPPFLAGS)
test_lib_has_gpu_LDADD = $(CUDART_LIBS)

# Programs for mpistream-run. mpicc adds our MPI to every link, and the foreigner must not load it.
check_PROGRAMS += test/launcher/unaware test/launcher/foreigner
check_LTLIBRARIES += test/launcher/libmpi_other.la
test_launcher_libmpi_other_la_SOURCES = test/launcher/other_mpi.c
test_launcher_libmpi_other_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/launcher \
	-Wl,--as-needed
test_launcher_foreigner_LDADD = test/launcher/libmpi_other.la
test_launcher_foreigner_LDFLAGS = -Wl,--as-needed

EXTRA_DIST += test/launcher/run_preloads_library.sh test/list test/run test/table_covers_mpi.sh \
	test/manual_lists_everything.sh test/settings_are_checked.sh

run_tests = MPIEXEC='$(MPIEXEC)' $(srcdir)/test/run --build . $(TEST_FLAGS)

check-local:
	$(run_tests)

# Builds all that `make check` does, and runs nothing.
.PHONY: check-programs
check-programs:
	$(MAKE) $(AM_MAKEFLAGS) check run_tests=:
