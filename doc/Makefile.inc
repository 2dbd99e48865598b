dist_doc_DATA = README.md doc/calls.md doc/design.md doc/graphs.md doc/legacy.md doc/limits.md \
	doc/performance.md doc/rma.md doc/semantics.md doc/settings.md doc/testing.md

noinst_PROGRAMS += doc/examples/jacobi doc/examples/pipeline

example_sources = doc/examples/kernels.h doc/examples/queue.c doc/examples/queue.h
example_cppflags = $(AM_CPPFLAGS)
example_libs = libmpistream.la $(CUDART_LIBS) -lm

if HAVE_CUDA
example_sources += doc/examples/kernels.cu
example_cppflags += -DUSE_CUDA $(CUDA_CPPFLAGS)
endif

doc/examples/kernels.$(OBJEXT): doc/examples/kernels.h

doc_examples_jacobi_SOURCES = doc/examples/jacobi.c $(example_sources)
doc_examples_jacobi_CPPFLAGS = $(example_cppflags)
doc_examples_jacobi_LDADD = $(example_libs)

doc_examples_pipeline_SOURCES = doc/examples/pipeline.c $(example_sources)
doc_examples_pipeline_CPPFLAGS = $(example_cppflags)
doc_examples_pipeline_LDADD = $(example_libs)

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
