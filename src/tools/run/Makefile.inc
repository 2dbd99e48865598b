## The part of mpistream-run that chooses a GPU.

src_tools_mpistream_run_SOURCES += \
	src/tools/run/bind.c \
	src/tools/run/bind.h \
	src/tools/run/gpus.c \
	src/tools/run/gpus.h \
	src/tools/run/nearest.c \
	src/tools/run/nearest.h \
	src/tools/run/status.h \
	src/util/cores.c \
	src/util/topology.c
src_tools_mpistream_run_CPPFLAGS += -I$(top_srcdir)/src $(HWLOC_CFLAGS)
src_tools_mpistream_run_LDADD = $(HWLOC_LIBS)
