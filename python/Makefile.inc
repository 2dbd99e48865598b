## The Python package, which pip installs, and its tests.

EXTRA_DIST += pyproject.toml setup.py python/pyproject.toml python/mpistream/py.typed \
	test/python/launch.sh test/python/list \
	$(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/,$(python_patterns))))
python_patterns = python/mpistream/*.py python/mpistream/torch/*.py test/python/*.py
