## Tests of single files of the library. Only that of datatypes starts the MPI.

unit_tests = \
	test/unit/cuda_support_follows_settings \
	test/unit/gates_release_once \
	test/unit/layouts_are_compact \
	test/unit/matching_keeps_order \
	test/unit/patches_keep_functions \
	test/unit/pools_keep_reservations \
	test/unit/ring_loses_nothing \
	test/unit/trial_outlasts_full_gpu

check_LTLIBRARIES += test/unit/libunit.la
test_unit_libunit_la_SOURCES = test/unit/unit.c test/unit/unit.h
test_unit_libunit_la_LIBADD = test/lib/libinternals.la

test_unit_cuda_support_follows_settings_LDFLAGS = \
	-Wl,--wrap=dlopen,--wrap=dlclose,--wrap=dlsym,--wrap=PMPI_Get_library_version

test_unit_trial_outlasts_full_gpu_LDFLAGS = -Wl,--wrap=ms_pool_get,--wrap=ms_copier_add

# A library without CUDA lacks these.
test_unit_patches_keep_functions_SOURCES = \
	test/unit/patches_keep_functions.c \
	src/interpose/patch.c \
	src/interpose/patch_aarch64.c \
	src/interpose/patch_x86_64.c
test_unit_patches_keep_functions_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src

test_unit_gates_release_once_SOURCES = \
	test/unit/gates_release_once.c \
	test/unit/model_stream.c \
	test/unit/model_stream.h \
	test/unit/scripted_task.c \
	test/unit/scripted_task.h

check_PROGRAMS += $(unit_tests)
$(unit_tests): test/unit/libunit.la
$(unit_tests): LDADD = test/unit/libunit.la
test/unit/%.$(OBJEXT) test/unit/%.lo: AM_CPPFLAGS += -I$(top_srcdir)/src

EXTRA_DIST += test/unit/list
