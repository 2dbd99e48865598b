## Tests of faults, and of what the library says about itself.

fault_tests = \
	test/faults/allocations_may_fail \
	test/faults/killed_rank_ends_job \
	test/faults/late_failures_end_job \
	test/faults/limits_are_refused \
	test/faults/profile_counts_operations \
	test/faults/retries_keep_ranks_in_step
test_faults_allocations_may_fail_SOURCES = \
	test/faults/allocations_may_fail.c \
	test/faults/failing_memory.c \
	test/faults/failing_memory.h
test_faults_late_failures_end_job_SOURCES = \
	test/faults/late_failures_end_job.c \
	test/faults/failing_memory.c \
	test/faults/failing_memory.h
test_faults_retries_keep_ranks_in_step_SOURCES = \
	test/faults/retries_keep_ranks_in_step.c \
	test/faults/failing_memory.c \
	test/faults/failing_memory.h

if HAVE_CUDA
fault_tests += test/faults/gpu_fault_ends_job
check_LTLIBRARIES += test/faults/libnvtx_tool.la
endif
test_faults_libnvtx_tool_la_SOURCES = test/faults/nvtx_tool.c
test_faults_libnvtx_tool_la_CPPFLAGS = $(CUDA_CPPFLAGS)
test_faults_libnvtx_tool_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/faults

check_PROGRAMS += $(fault_tests)
$(fault_tests): test/lib/libharness.la
$(fault_tests): AM_LDFLAGS = -Wl,--no-as-needed
$(fault_tests): LDADD = test/lib/libharness.la libmpistream.la $(CUDART_LIBS)

EXTRA_DIST += test/faults/allocations_may_fail.sh test/faults/list \
	test/faults/profile_counts_operations.sh
