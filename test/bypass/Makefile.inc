## Tests of the bypass.

harness_tests += \
	test/bypass/collectives_go_one_way \
	test/bypass/handoffs_make_progress \
	test/bypass/handoffs_with_refusals \
	test/bypass/messages_match_model \
	test/bypass/messages_with_refusals

test_bypass_handoffs_with_refusals_SOURCES = test/bypass/handoffs_make_progress.c \
	test/cluster/refusals.c
test_bypass_messages_with_refusals_SOURCES = test/bypass/messages_match_model.c \
	test/cluster/refusals.c

# It is not linked with the library.
check_PROGRAMS += test/bypass/unchanged

EXTRA_DIST += test/bypass/list test/bypass/bypass_needs_no_flag.sh
