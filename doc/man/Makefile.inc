## The tools' pages are written by hand. The rest are generated, and go into the tarball.

dist_man1_MANS = doc/man/mpistream-bench.1 doc/man/mpistream-c++.1 doc/man/mpistream-cc.1 \
	doc/man/mpistream-fort.1 doc/man/mpistream-info.1 doc/man/mpistream-patch-petsc.1 \
	doc/man/mpistream-run.1

## One run of the generator fills the folder, and writes the overview last.
generated_man = $(top_srcdir)/doc/man/generated
man7_MANS = $(generated_man)/mpistream.7
man3_MANS = $(generated_man)/*.3
EXTRA_DIST += maint/gen_man.py doc/man/mpistream.7.in $(generated_man)

$(generated_man)/mpistream.7: $(top_srcdir)/maint/gen_man.py $(generator) $(call_table) \
		$(top_srcdir)/include/mpistream.h $(top_srcdir)/include/mpistream_device.h \
		$(top_srcdir)/src/util/settings.def $(top_srcdir)/doc/man/mpistream.7.in
	$(AM_V_GEN)$(generate) $(top_srcdir)/maint/gen_man.py $(top_srcdir) $(generated_man)

$(generated_man) $(generated_man)/*.3: | $(generated_man)/mpistream.7
	@:
