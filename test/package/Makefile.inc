## Tests of mpistream-info, the ABI and the manual. test/package/install.sh is run by itself.

check_PROGRAMS += test/package/describe_follows_messages
test_package_describe_follows_messages_SOURCES = test/package/describe_follows_messages.c \
	test/cluster/refusals.c
test_package_describe_follows_messages_LDADD = test/lib/libharness.la libmpistream.la
test_package_describe_follows_messages_LDFLAGS = -Wl,--no-as-needed

check_LTLIBRARIES += test/package/libshort_send.la
test_package_libshort_send_la_SOURCES = test/package/short_send.c
test_package_libshort_send_la_LDFLAGS = -avoid-version -rpath $(abs_builddir)/test/package

EXTRA_DIST += \
	test/package/bench_writes_files.sh \
	test/package/cmake/CMakeLists.txt \
	test/package/cmake_finds_compilers.sh \
	test/package/exports_match_list.sh \
	test/package/info_reports_routes.sh \
	test/package/install.sh \
	test/package/list \
	test/package/man_pages_are_complete.sh \
	test/package/manual_lists_everything.sh \
	test/package/manual_quotes_examples.sh \
	test/package/nccl_abi.cpp \
	test/package/nccl_abi_matches_header.sh \
	test/package/petsc_is_patched.sh \
	test/package/plain.c \
	test/package/probes/CMakeLists.txt \
	test/package/table_covers_mpi.sh
