## The manual is installed in the shape of the tree, so that its links work, with the examples.
doc_patterns = doc/*.md doc/*.svg $(addprefix doc/examples/*.,c cu h f90 F90 py txt)
nobase_dist_doc_DATA = README.md NEWS \
	$(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/,$(doc_patterns))))

noinst_PROGRAMS += doc/examples/cg doc/examples/jacobi doc/examples/pipeline

example_sources = doc/examples/kernels.h doc/examples/queue.c doc/examples/queue.h
example_cppflags = $(AM_CPPFLAGS)
example_libs = libmpistream.la $(CUDART_LIBS) -lm

if HAVE_CUDA
example_sources += doc/examples/kernels.cu
example_cppflags += -DUSE_CUDA $(CUDA_CPPFLAGS)
endif

example_nvccflags = $(AM_CPPFLAGS) -isystem $(MPI_INCLUDEDIR) -DMPICH_SKIP_MPICXX -DOMPI_SKIP_MPICXX
doc/examples/kernels.$(OBJEXT): AM_NVCCFLAGS += $(example_nvccflags)
doc/examples/kernels.$(OBJEXT): $(wildcard $(srcdir)/doc/examples/*.h) $(include_HEADERS) \
	$(device_HEADERS)

doc_examples_cg_SOURCES = doc/examples/cg.c $(example_sources)
doc_examples_cg_CPPFLAGS = $(example_cppflags)
doc_examples_cg_LDADD = $(example_libs)

doc_examples_jacobi_SOURCES = doc/examples/jacobi.c $(example_sources)
doc_examples_jacobi_CPPFLAGS = $(example_cppflags)
doc_examples_jacobi_LDADD = $(example_libs)

doc_examples_pipeline_SOURCES = doc/examples/pipeline.c $(example_sources)
doc_examples_pipeline_CPPFLAGS = $(example_cppflags)
doc_examples_pipeline_LDADD = $(example_libs)

## The manual quotes these.
check_PROGRAMS += doc/examples/halo doc/examples/ring
doc_examples_halo_LDADD = libmpistream.la
doc_examples_ring_LDADD = libmpistream.la

if HAVE_CUDA
check_PROGRAMS += doc/examples/excerpts
endif
doc_examples_excerpts_SOURCES = doc/examples/excerpts.cu
doc_examples_excerpts_LDADD = libmpistream.la $(CUDART_LIBS)
doc/examples/excerpts.$(OBJEXT): AM_NVCCFLAGS += $(example_nvccflags)
doc/examples/excerpts.$(OBJEXT): $(include_HEADERS)

if HAVE_PETSC
noinst_PROGRAMS += doc/examples/petsc_poisson doc/examples/petsc_poisson_stream
endif

# The first knows nothing of the library, and is run under mpistream-run.
doc_examples_petsc_poisson_SOURCES = doc/examples/petsc_poisson.c
doc_examples_petsc_poisson_CPPFLAGS = $(PETSC_CPPFLAGS)
doc_examples_petsc_poisson_LDADD = $(PETSC_LIBS)

doc_examples_petsc_poisson_stream_SOURCES = doc/examples/petsc_poisson.c
doc_examples_petsc_poisson_stream_CPPFLAGS = $(AM_CPPFLAGS) -DUSE_MPISTREAM $(PETSC_CPPFLAGS)
doc_examples_petsc_poisson_stream_LDADD = libmpistream.la $(PETSC_LIBS)
