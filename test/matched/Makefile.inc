## Tests of matched requests. Each has the kernel that uses them, as a program would.

matched_tests = \
	test/matched/allreduce_keeps_its_bits \
	test/matched/kernel_stays \
	test/matched/messages_start_any_way \
	test/matched/misuse_is_refused \
	test/matched/partitions_go_one_by_one \
	test/matched/threads_share_a_block \
	test/matched/waits_are_released
harness_tests += $(matched_tests)

test_matched_kernel_stays_SOURCES = test/matched/kernel_stays.c $(freeze_sources)

test_lib_libharness_la_SOURCES += test/matched/calls.h test/matched/rounds.c test/matched/rounds.h
if HAVE_CUDA
test_lib_libharness_la_SOURCES += test/matched/calls_kernel.cu
endif
test/matched/calls_kernel.lo: AM_NVCCFLAGS += -I$(top_srcdir)/include --use_fast_math
test/matched/calls_kernel.lo: test/matched/calls.h include/mpistream_device.h $(device_HEADERS)

EXTRA_DIST += test/matched/list test/matched/nvrtc_takes_the_header.sh
