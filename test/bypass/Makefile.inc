## Tests of the bypass.

harness_tests += \
	test/bypass/collectives_go_one_way \
	test/bypass/collectives_outrun_credit \
	test/bypass/failed_collectives_keep_step \
	test/bypass/freed_requests_complete \
	test/bypass/messages_match_model \
	test/bypass/messages_with_refusals \
	test/bypass/placeholders_name_their_data \
	test/bypass/reductions_ignore_timing \
	test/bypass/rendezvous_makes_progress \
	test/bypass/rendezvous_with_refusals \
	test/bypass/small_faces_take_it

test_bypass_rendezvous_with_refusals_SOURCES = test/bypass/rendezvous_makes_progress.c \
	test/cluster/refusals.c
test_bypass_messages_with_refusals_SOURCES = test/bypass/messages_match_model.c \
	test/cluster/refusals.c

# It is not linked with the library.
check_PROGRAMS += test/bypass/unchanged

check_LTLIBRARIES += test/bypass/libhide_launcher.la
test_bypass_libhide_launcher_la_SOURCES = test/bypass/hide_launcher.c
test_bypass_libhide_launcher_la_LDFLAGS = -avoid-version -Wl,--as-needed \
	-rpath $(abs_builddir)/test/bypass

EXTRA_DIST += test/bypass/launchers_are_known.sh
EXTRA_DIST += test/bypass/list test/bypass/bypass_needs_no_flag.sh
