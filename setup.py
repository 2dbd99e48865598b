"""Makes pip build the C library and its tools, and put them into the environment.

MPICC names the MPI's compiler, and CONFIGURE_FLAGS has further arguments for configure. With
USE_INSTALLED_MPISTREAM=1, only the Python package is installed.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.sdist import sdist

TOP = Path(__file__).resolve().parent
FOLDERS = ["doc", "include", "maint", "python", "src", "test"]
FILES = ["Makefile.am", "NEWS", "README.md", "configure.ac"]
GENERATED = ["Makefile.in", "aclocal.m4", "config.h.in", "configure"]
BUILT = [".deps", ".dirstamp", ".libs", "__pycache__", "build", "*.egg-info"]
BUILT += ["*.fatbin", "*.la", "*.lo", "*.o"]
BUILT += [f"mpistream-{tool}" for tool in ["bench", "c++", "cc", "fort", "info", "run"]]
AUTOTOOLS = {"autoreconf": "autoconf", "automake": "automake", "libtoolize": "libtool"}

# How the files that name the installation find it from their own folder.
RELOCATIONS = {
    "lib/pkgconfig/*.pc": "${pcfiledir}/../..",
    "lib/cmake/mpistream/*.cmake": "${CMAKE_CURRENT_LIST_DIR}/../../..",
}
PREFIX = "/nonexistent/mpistream"


def run(folder: Path, *command: str) -> None:
    """A failure ends with what the command has said last, which names the cause."""
    try:
        result = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    except FileNotFoundError:
        sys.exit(f"mpistream: {command[0]} was not found; install it")
    if result.returncode:
        sys.exit(f"mpistream: {shlex.join(command)} failed:\n{result.stderr[-3000:]}")


def copy_sources(copy: Path) -> None:
    """With a configure script. A checkout has none, or one that may be out of date."""
    for name in FOLDERS:
        shutil.copytree(TOP / name, copy / name, ignore=shutil.ignore_patterns(*BUILT))
    for name in FILES + GENERATED:
        if (TOP / name).exists():
            shutil.copy2(TOP / name, copy)

    missing = [package for tool, package in AUTOTOOLS.items() if not shutil.which(tool)]
    missing += [] if shutil.which("pkg-config") else ["pkg-config"]
    if missing and not (copy / "configure").exists():
        sys.exit(f"mpistream: a checkout needs {', '.join(missing)} to build; an sdist does not")
    if not missing and ((TOP / ".git").exists() or not (copy / "configure").exists()):
        run(copy, "autoreconf", "--install", "--force")
        shutil.rmtree(copy / "autom4te.cache")


def alias_mpi(work: Path, folder: Path) -> str:
    """mpi4py's wheels need MPICH as libmpi.so.12, which Debian calls libmpich.so.12. An empty
    library of that name satisfies them. Gives the flags that make ours load it."""
    configured = dict(re.findall(r"^(\w+) = (.*)", (work / "Makefile").read_text(), re.M))
    if configured["MPI_SONAME"] != "libmpich.so.12":
        return ""
    folder.mkdir(parents=True)
    link = "-shared -Wl,-soname,libmpi.so.12,--no-as-needed -o libmpi.so.12 -x c /dev/null"
    run(folder, *shlex.split(configured["MPICC"]), *link.split())
    return f"-Wl,--push-state,--no-as-needed,{folder}/libmpi.so.12,--pop-state"


def build_library(work: Path) -> Path:
    """Gives an installation that works in any folder. It has no links, which wheels lack."""
    copy_sources(work)
    flags = shlex.split(os.environ.get("CONFIGURE_FLAGS", ""))
    folders = f"--prefix={PREFIX}", f"--libdir={PREFIX}/lib"
    run(
        work,
        "./configure",
        "--disable-dependency-tracking",
        *flags,
        *folders,
        f"PYTHON={sys.executable}",
    )
    prefix = work / PREFIX.lstrip("/")
    alias = alias_mpi(work, prefix / "lib/mpistream")
    variables = [f"{tool}=:" for tool in ("ACLOCAL", "AUTOCONF", "AUTOHEADER", "AUTOMAKE")]
    variables += ["noinst_PROGRAMS=", f"DESTDIR={work}"]
    variables += [f"WHEEL_LDFLAGS=-Wl,-rpath,'$$ORIGIN:$$ORIGIN/mpistream' {alias}"]
    run(work, "make", f"-j{len(os.sched_getaffinity(0))}", "install", *variables)

    library = (prefix / "lib/libmpistream.so").resolve()
    for link in [path for path in library.parent.iterdir() if path.is_symlink()]:
        link.unlink()
        shutil.copy(library, link)
    library.unlink()
    (prefix / "lib/libmpistream.la").unlink()
    for pattern, place in RELOCATIONS.items():
        for file in prefix.glob(pattern):
            file.write_text(file.read_text().replace(PREFIX, place))
    return prefix


class InstallLibrary(Command):
    def initialize_options(self) -> None:
        self.install_dir = self.root = self.force = None

    def finalize_options(self) -> None:
        pass

    def get_outputs(self) -> list[str]:
        return []

    def run(self) -> None:
        install = self.get_finalized_command("install")
        with tempfile.TemporaryDirectory() as work:
            shutil.copytree(build_library(Path(work)), install.install_data, dirs_exist_ok=True)
        Path(install.install_lib, "mpistream").mkdir(parents=True, exist_ok=True)
        Path(install.install_lib, "mpistream/has-library").touch()


class SourceWithLibrary(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        Path(base_dir).mkdir()
        copy_sources(Path(base_dir).resolve())
        super().make_release_tree(base_dir, files)


class WithLibrary(Distribution):
    def has_data_files(self) -> bool:
        return os.environ.get("USE_INSTALLED_MPISTREAM", "").lower() in (
            "",
            "0",
            "no",
            "false",
            "off",
        )

    has_ext_modules = has_data_files


setup(
    distclass=WithLibrary,
    data_files=[],
    cmdclass={"install_data": InstallLibrary, "sdist": SourceWithLibrary},
    options={"build": {"build_base": "build-pip"}},
)
