"""Imports a module of ours whenever the program has imported another, in either order."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType


class _Finder:
    def __init__(self, theirs: str, ours: str) -> None:
        self._theirs, self._ours = theirs, ours

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = name == self._theirs and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_both(module: ModuleType) -> None:
            execute(module)
            importlib.import_module(self._ours)

        spec.loader.exec_module = execute_both  # type: ignore[method-assign]
        return spec


def import_with(theirs: str, ours: str) -> None:
    if sys.modules.get(theirs):
        importlib.import_module(ours)
    else:
        sys.meta_path.insert(0, _Finder(theirs, ours))
