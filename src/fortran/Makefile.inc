## The Fortran module. Its library is static, since it belongs to one compiler as the .mod file does.

fortran_generator = $(top_srcdir)/maint/gen_fortran.py
fortran_parts = $(top_srcdir)/src/fortran/interfaces.inc $(top_srcdir)/src/fortran/procedures.inc
fortran_generated = $(fortran_parts) $(top_srcdir)/src/fortran/source.c

$(fortran_generated): $(fortran_generator) $(generator) $(call_table)
	$(AM_V_GEN)$(generate) $(fortran_generator) $(basename $(@F)) $(call_table) >$@.tmp && \
		mv $@.tmp $@
MAINTAINERCLEANFILES += $(fortran_generated)
EXTRA_DIST += maint/gen_fortran.py src/fortran/mpistream.F90 $(fortran_parts)

AM_V_MPIFC = $(AM_V_MPIFC_$(V))
AM_V_MPIFC_ = $(AM_V_MPIFC_$(AM_DEFAULT_VERBOSITY))
AM_V_MPIFC_0 = @echo "  FC      " $@;

if HAVE_FORTRAN_MODULE
BUILT_SOURCES += $(fortran_generated)
lib_LIBRARIES = libmpistream_fortran.a
libmpistream_fortran_a_AR = $(AR) cr
libmpistream_fortran_a_SOURCES = src/fortran/crossing.c src/fortran/crossing.h src/fortran/source.c
libmpistream_fortran_a_CPPFLAGS = -I$(top_srcdir)/src $(AM_CPPFLAGS)
libmpistream_fortran_a_CFLAGS = $(AM_CFLAGS) -fPIC
libmpistream_fortran_a_LIBADD = src/fortran/mpistream.o

fmoddir = $(libdir)/mpistream/fortran
fmod_DATA = mpistream.mod
pkgconfig_DATA += src/fortran/mpistream-fortran.pc
CLEANFILES += mpistream.mod src/fortran/mpistream.o

src/fortran/mpistream.o: src/fortran/mpistream.F90 $(fortran_parts)
	@$(MKDIR_P) $(@D)
	$(AM_V_MPIFC)$(MPIFC) $(FORTRAN_DEFS) -I$(top_srcdir)/src/fortran -fPIC $(FCFLAGS) -c -o $@ \
		$(top_srcdir)/src/fortran/mpistream.F90
mpistream.mod: src/fortran/mpistream.o ;
endif

include test/fortran/Makefile.inc
