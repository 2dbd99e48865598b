## The Python package, which pip installs, and its tests.

EXTRA_DIST += doc/examples/cupy_allreduce.py doc/examples/torch_allreduce.py \
	python/pyproject.toml \
	python/mpistream/__init__.py \
	python/mpistream/_arrays.py \
	python/mpistream/_comm.py \
	python/mpistream/_error.py \
	python/mpistream/_keeper.py \
	python/mpistream/_library.py \
	python/mpistream/_loader.py \
	python/mpistream/_messages.py \
	python/mpistream/_queues.py \
	python/mpistream/_stream.py \
	python/mpistream/_window.py \
	python/mpistream/py.typed \
	test/python/arrays_outlive_operations.py \
	test/python/bad_input_is_refused.py \
	test/python/calls_match_mpi4py.py \
	test/python/cuda_streams_are_followed.py \
	test/python/exit_completes_work.py \
	test/python/harness.py \
	test/python/import_arranges_lookup.py \
	test/python/launch.sh \
	test/python/list \
	test/python/mpi4py_runs_unchanged.py
