## The simulator of collectives. It links the library's own objects, from src/coll down, and stands
## in for these functions.

simulated_cluster = \
	PMPI_Cart_shift PMPI_Cartdim_get PMPI_Comm_rank PMPI_Comm_size PMPI_Dist_graph_neighbors \
	PMPI_Dist_graph_neighbors_count PMPI_Topo_test ms_block_take_host ms_ipc_try_open ms_pool_take
simulated = $(simulated_cluster) \
	ms_copier_add ms_copy_on_host ms_reducer_combine ms_reducer_open ms_send_eagerly ms_task_offload \
	ms_transfer_create
simulator_layers = coll p2p kernel_route engine comm transport device call datatype util
simulator_objects = $(filter $(addprefix src/,$(addsuffix /%,$(simulator_layers))),$(libmpistream_la_OBJECTS))

check_PROGRAMS += test/simulator/schedules_match_model
test_simulator_schedules_match_model_SOURCES = \
	test/simulator/cluster.c \
	test/simulator/engine.c \
	test/simulator/formulas.c \
	test/simulator/model.c \
	test/simulator/schedules_match_model.c \
	test/simulator/simulator.h
test_simulator_schedules_match_model_CPPFLAGS = -I$(top_srcdir)/src $(AM_CPPFLAGS)
test_simulator_schedules_match_model_LDFLAGS = $(simulated:%=-Wl,--wrap=%)
test_simulator_schedules_match_model_LDADD = $(simulator_objects) $(libmpistream_la_LIBADD)
test_simulator_schedules_match_model_DEPENDENCIES = libmpistream.la

check_PROGRAMS += test/simulator/links_are_well_used
test_simulator_links_are_well_used_SOURCES = \
	test/simulator/cluster.c \
	test/simulator/kernels.c \
	test/simulator/links.c \
	test/simulator/links.h \
	test/simulator/links_are_well_used.c
test_simulator_links_are_well_used_CPPFLAGS = $(test_simulator_schedules_match_model_CPPFLAGS)
test_simulator_links_are_well_used_LDFLAGS = \
	$(simulated_cluster:%=-Wl,--wrap=%) -Wl,--wrap=ms_device_ring,--wrap=ms_registration_take
test_simulator_links_are_well_used_LDADD = $(test_simulator_schedules_match_model_LDADD)
test_simulator_links_are_well_used_DEPENDENCIES = libmpistream.la

EXTRA_DIST += test/simulator/list
