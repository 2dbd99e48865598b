## Tests of placement and of several hosts, and the stress test.

cluster_tests = test/cluster/stress/stress

test_cluster_stress_stress_SOURCES = \
	test/cluster/stress/collectives.c \
	test/cluster/stress/draw.c \
	test/cluster/stress/main.c \
	test/cluster/stress/messages.c \
	test/cluster/stress/stress.h \
	test/cluster/stress/thread.c

check_PROGRAMS += $(cluster_tests)
$(cluster_tests): test/lib/libharness.la
$(cluster_tests): AM_LDFLAGS = -Wl,--no-as-needed
$(cluster_tests): LDADD = test/lib/libharness.la libmpistream.la $(CUDART_LIBS)

EXTRA_DIST += maint/sanitize test/cluster/list test/cluster/sanitized.list
