## The tests, their harness and `make check`. TEST_FLAGS goes to test/run.

harness_tests = \
	test/coll/allreduce_bits_repeat \
	test/coll/bits_ignore_the_thread \
	test/coll/collectives_match_mpi \
	test/coll/event_follows_allreduce \
	test/coll/halves_round_once \
	test/coll/late_device_is_reduced \
	test/coll/nans_ignore_the_route \
	test/coll/nccl_is_agreed_on \
	test/coll/nodes_reduce_on_devices \
	test/coll/ops_run_on_their_thread \
	test/coll/reductions_cover_all_types \
	test/coll/reductions_need_one_wait \
	test/coll/slow_op_stalls_no_other_stream \
	test/comm/callbacks_may_call_mpi \
	test/comm/callbacks_run_in_place \
	test/comm/comm_state_is_the_users \
	test/comm/delete_callback_may_call_mpi \
	test/comm/derived_comms_keep_stream \
	test/comm/free_runs_delete_callbacks \
	test/comm/graph_from_cart_has_its_edges \
	test/comm/groups_make_comms_meanwhile \
	test/comm/memory_kinds_are_reported \
	test/comm/progress_thread_runs_no_callback \
	test/comm/sessions_take_large_tags \
	test/comm/world_takes_a_stream \
	test/errors/bad_arguments_are_refused \
	test/errors/length_mismatch_is_safe \
	test/errors/request_mistakes_are_refused \
	test/errors/stall_covers_the_mpi \
	test/errors/stall_names_a_sweep \
	test/errors/stall_names_its_cause \
	test/errors/stream_error_aborts \
	test/errors/stream_error_returns_once \
	test/legacy/file_requests_finish_in_order \
	test/legacy/files_take_device_memory \
	test/legacy/legacy_sends_take_device_memory \
	test/legacy/legacy_waits_for_stream \
	test/legacy/local_calls_stay_on_device \
	test/legacy/mpi_bears_our_threads \
	test/memory/cpu_stream_fits_limits \
	test/memory/datatypes_span_memories \
	test/memory/ended_lives_are_unmapped \
	test/memory/exports_keep_to_their_limit \
	test/memory/launches_outrun_the_sweep \
	test/memory/long_collectives_need_little_staging \
	test/memory/long_messages_need_little_staging \
	test/memory/long_run_stays_flat \
	test/memory/restarts_see_new_memory \
	test/memory/memory_kinds_pair_up \
	test/memory/failed_mappings_are_retried \
	test/memory/reused_address_is_current \
	test/memory/rings_carry_long_messages \
	test/memory/staging_is_frugal \
	test/memory/staging_is_reused \
	test/memory/vmm_is_mapped \
	test/p2p/buffers_lie_anywhere \
	test/p2p/datatypes_match_pack \
	test/p2p/enqueue_delivers_data \
	test/p2p/fast_senders_are_held_back \
	test/p2p/late_rank_costs_no_memory \
	test/p2p/sends_wait_for_credit \
	test/p2p/stalled_sends_get_credit \
	test/p2p/huge_message_arrives \
	test/p2p/messages_keep_order \
	test/p2p/multiplex_routes_by_index \
	test/p2p/probe_skips_claimed_messages \
	test/p2p/probe_yields_to_irecv \
	test/p2p/send_wait_comes_first \
	test/p2p/sends_outnumber_descriptors \
	test/p2p/ssend_waits_for_receiver \
	test/requests/finished_requests_cost_nothing \
	test/requests/freed_receives_are_filled \
	test/requests/freed_receives_end \
	test/requests/is_complete_covers_ours \
	test/requests/partitions_leave_when_ready \
	test/requests/persistent_requests_rearm \
	test/requests/waits_take_mixed_requests \
	test/reports/every_call_is_counted \
	test/reports/fallbacks_warn_once \
	test/reports/trace_follows_bypass \
	test/rma/accesses_of_any_length \
	test/rma/accumulates_are_atomic \
	test/rma/bad_accesses_are_refused \
	test/rma/late_target_costs_no_memory \
	test/rma/progress_thread_drives_mpi \
	test/rma/small_accesses_wait_for_their_epoch \
	test/rma/test_sees_completed_epoch \
	test/rma/window_targets_stay_awake \
	test/rma/windows_follow_the_stream \
	test/rma/windows_of_every_flavor \
	test/rma/windows_take_derived_types \
	test/streams/enqueue_never_waits \
	test/streams/finalize_drains \
	test/streams/group_misuse_is_refused \
	test/streams/groups_start_together \
	test/streams/handles_may_go_early \
	test/streams/null_stream_takes_part \
	test/streams/pending_recv_survives_stalls \
	test/streams/stream_info_is_read \
	test/streams/streams_run_side_by_side \
	test/streams/threads_keep_their_streams

check_LTLIBRARIES += test/lib/libharness.la
test_lib_libharness_la_SOURCES = \
	test/lib/backend.h \
	test/lib/backend_cpu.c \
	test/lib/collective.c \
	test/lib/collective.h \
	test/lib/graph.c \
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
	test/lib/summary.c \
	test/lib/summary.h \
	test/lib/window.c \
	test/lib/window.h
test_lib_libharness_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
test_lib_libharness_la_LIBADD = libmpistream.la $(CUDART_LIBS)
# -rpath makes it a shared library, which saves each test its own copy of CUDA's runtime.
test_lib_libharness_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/lib

if HAVE_CUDA
harness_tests += \
	test/cuda/aware_mpi_is_used_safely \
	test/cuda/conditional_nodes_communicate \
	test/cuda/context_is_the_programs \
	test/cuda/default_streams_are_apart \
	test/cuda/first_copies_are_awaited \
	test/cuda/first_message_disturbs_nothing \
	test/cuda/full_gpu_communicates \
	test/cuda/graphs_overlap_only_starts \
	test/cuda/green_contexts_communicate \
	test/cuda/kernels_are_not_awaited \
	test/cuda/launches_outrun_closes \
	test/cuda/mappings_may_be_open \
	test/cuda/nccl_takes_collectives \
	test/cuda/pinning_may_end \
	test/cuda/plain_copies_are_awaited \
	test/cuda/prefetches_skip_gaps \
	test/cuda/sends_survive_reset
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

## The library's objects, for tests that reach what it does not export. A program takes from the
## archive only the files that it needs.
check_LTLIBRARIES += test/lib/libinternals.la
test_lib_libinternals_la_SOURCES =
test_lib_libinternals_la_LIBADD = $(libmpistream_la_OBJECTS) $(libmpistream_la_LIBADD)
test_lib_libinternals_la_DEPENDENCIES = $(libmpistream_la_OBJECTS)

include test/bypass/Makefile.inc
include test/channel/Makefile.inc
include test/graphs/Makefile.inc
include test/matched/Makefile.inc
include test/unit/Makefile.inc

check_PROGRAMS += $(harness_tests)
$(harness_tests): test/lib/libharness.la
# Some tests reach the library only through the harness, and it has to come before the MPI.
$(harness_tests): AM_LDFLAGS = -Wl,--no-as-needed
$(harness_tests): LDADD = test/lib/libharness.la libmpistream.la $(CUDART_LIBS) -lm
test/cuda/%.$(OBJEXT): AM_CPPFLAGS += $(CUDA_CPPFLAGS)

check_PROGRAMS += test/lib/has_gpu
test_lib_has_gpu_CPPFLAGS = $(CUDA_CPPFLAGS)
test_lib_has_gpu_LDADD = $(CUDART_LIBS)

# Programs for mpistream-run. mpicc adds our MPI to every link, and the foreigner must not load it.
check_PROGRAMS += test/launcher/by_handle test/launcher/foreigner test/launcher/unaware \
	test/launcher/unthreaded
check_LTLIBRARIES += test/launcher/libmpi_other.la
test_launcher_libmpi_other_la_SOURCES = test/launcher/other_mpi.c
test_launcher_libmpi_other_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/launcher \
	-Wl,--as-needed
check_LTLIBRARIES += test/launcher/libserial_ucx.la
test_launcher_libserial_ucx_la_SOURCES = test/launcher/serial_ucx.c
test_launcher_libserial_ucx_la_LDFLAGS = $(test_launcher_libmpi_other_la_LDFLAGS)
test_launcher_foreigner_LDADD = test/launcher/libmpi_other.la
test_launcher_foreigner_LDFLAGS = -Wl,--as-needed

EXTRA_DIST += maint/sanitize test/cuda/drill.h test/errors/settings_are_checked.sh \
	test/launcher/programs_run_unchanged.sh test/launcher/run_preloads_library.sh \
	test/list test/run test/sanitized.list

run_tests = MPIEXEC='$(MPIEXEC)' $(srcdir)/test/run --build . $(TEST_FLAGS)

check-local:
	$(run_tests)

# Builds all that `make check` does, and runs nothing.
.PHONY: check-programs
check-programs:
	$(MAKE) $(AM_MAKEFLAGS) check run_tests=:
