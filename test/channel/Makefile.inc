## Tests of the kernel route.

harness_tests += \
	test/channel/background_takes_kernels \
	test/channel/suspended_messages_progress \
	test/channel/engine_may_lag \
	test/channel/graphs_mix_routes \
	test/channel/group_is_one_launch \
	test/channel/kernels_need_no_engine \
	test/channel/kernels_take_rounds \
	test/channel/late_ranks_miss_nothing \
	test/channel/legacy_calls_take_kernels \
	test/channel/memory_is_bounded \
	test/channel/slow_steps_take_kernels \
	test/channel/waiting_kernel_is_seen

freeze_sources = test/channel/freeze.c test/channel/freeze.h
test_channel_engine_may_lag_SOURCES = test/channel/engine_may_lag.c $(freeze_sources)
test_channel_group_is_one_launch_SOURCES = test/channel/group_is_one_launch.c $(freeze_sources)
test_channel_kernels_need_no_engine_SOURCES = test/channel/kernels_need_no_engine.c $(freeze_sources)
test_channel_memory_is_bounded_SOURCES = test/channel/memory_is_bounded.c $(freeze_sources)

EXTRA_DIST += test/models/check.sh test/models/collectives.pml test/models/list \
	test/models/matching.pml
EXTRA_DIST += test/channel/background_takes_kernels.sh \
	test/channel/legacy_calls_are_counted.sh test/channel/list
