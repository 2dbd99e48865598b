## These tests compile their programs as they run, with a user's command lines.

EXTRA_DIST += \
	test/fortran/bindings_are_served.sh \
	test/fortran/common.sh \
	test/fortran/every_lookup_is_served.sh \
	test/fortran/exchange.c \
	test/fortran/finder.c \
	test/fortran/handles.h \
	test/fortran/legacy.F90 \
	test/fortran/list \
	test/fortran/loader.c \
	test/fortran/module.F90 \
	test/fortran/module_enqueues.sh \
	test/fortran/plugin.c \
	test/fortran/plugin.h \
	test/fortran/profiler.c \
	test/fortran/profiler_by_dlsym.c \
	test/fortran/profilers_see_calls.sh \
	test/fortran/sealed.c \
	test/fortran/support.c \
	test/fortran/support.f90 \
	test/fortran/support.h

BUILT_SOURCES += test/fortran/config.sh
