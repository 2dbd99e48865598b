## Tests of captured operations, and the library with which they run on the cpu back end.

harness_tests += \
	test/graphs/capture_refuses_the_impossible \
	test/graphs/graph_accesses_per_launch \
	test/graphs/graph_communicates_per_launch \
	test/graphs/graph_frees_what_it_held \
	test/graphs/graph_stays_current \
	test/graphs/graph_waits_for_credit \
	test/graphs/graphs_run_side_by_side

## It has the library's soname, so that the loader takes it in the library's place.
check_LTLIBRARIES += test/graphs/libmpistream.la
test_graphs_libmpistream_la_SOURCES = test/graphs/aware_mpi.c test/graphs/aware_mpi.h \
	test/graphs/recorder.c test/graphs/recorder.h test/graphs/vmm.c test/graphs/vmm.h
test_graphs_libmpistream_la_CPPFLAGS = $(libmpistream_la_CPPFLAGS)
test_graphs_libmpistream_la_CFLAGS = $(libmpistream_la_CFLAGS)
test_graphs_libmpistream_la_LIBADD = test/lib/libinternals.la
test_graphs_libmpistream_la_LDFLAGS = $(filter-out -Wl%exports.map,$(libmpistream_la_LDFLAGS)) \
	-rpath $(abs_builddir)/test/graphs -Wl,--wrap=ms_backend_cpu -Wl,--wrap=ms_device_open \
	-Wl,--wrap=ms_guarded_query $(aware_mpi_wraps)
aware_mpi_wraps = -Wl,--wrap=ms_cuda_support_check_messages,--wrap=ms_cuda_support_check_collectives \
	-Wl,--wrap=ms_cuda_enter,--wrap=ms_cuda_lend_context \
	-Wl,--wrap=PMPI_Send,--wrap=PMPI_Isend,--wrap=PMPI_Send_init,--wrap=PMPI_Allreduce \
	-Wl,--wrap=PMPI_Recv,--wrap=PMPI_Irecv,--wrap=PMPI_Recv_init,--wrap=PMPI_Start \
	-Wl,--wrap=PMPI_Isend_c,--wrap=PMPI_Irecv_c,--wrap=PMPI_Recv_c

EXTRA_DIST += test/graphs/list
