#!/usr/bin/env bash
# mpistream-patch-petsc changes a tree once, and leaves one that it does not know as it is.
# The tree is made up, of the names that the script looks for.
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"
patch=$(realpath "$(dirname "$0")/../../src/tools/mpistream-patch-petsc")
command -v python3 >/dev/null || exit 77
cd "$TMPDIR" || exit
sf=src/vec/is/sf

# define FUNCTION NAME...: with a declaration before it, and another function that has the names.
define() {
    printf 'int %s(void);\n' "$1"
    for function in other_than_it "$1"; do
        printf 'int %s(void)\n{\n  // %s\n' "$function" "$2"
        printf '  %s;\n' "${@:2}"
        echo '}'
    done
}

# make_tree MINOR_VERSION NAME_IN_DUPLICATE
make_tree() {
    rm -rf petsc before
    mkdir -p petsc/{include,$sf/impls/basic,$sf/interface}
    printf '#define PETSC_VERSION_%s\n' 'MAJOR 3' "MINOR $1" >petsc/include/petscversion.h
    define PetscSFLinkCreate_MPI MPIPetsc_Type_compare SetCommunicationOps >petsc/$sf/impls/basic/sfmpi.c
    define PetscSFLinkFinishCommunication_MPIX_Stream PetscFunctionReturn >petsc/$sf/impls/basic/sfbasic.c
    define PetscSFDuplicate "$2" >petsc/$sf/interface/sf.c
    cp -r petsc before
}

make_tree 25 use_stream_aware_mpi
expect 0 'changed .*/sf.c' "$patch" petsc
expect 0 '^ *SetCommunicationOps;$' sed -n '/link->leafmtype_mpi = /{n;p}' petsc/$sf/impls/basic/sfmpi.c
expect 0 'PETSC_FALSE; // mpistream' sed -n '/^int PetscSFDuplicate(void)$/,/^}/p' petsc/$sf/interface/sf.c
expect 0 '' diff -r -I '// mpistream$' before petsc
cp -r petsc patched
expect 0 'has the changes already' "$patch" petsc
expect 0 '' diff -r patched petsc

make_tree 99 use_stream_aware_mpi
expect 1 'this is PETSc 3.99, and only 3.22 to' "$patch" petsc
expect 0 '' diff -r before petsc
make_tree 25 renamed
expect 1 'sf.c has no PetscSFDuplicate with' "$patch" petsc
expect 0 '' diff -r before petsc
expect 1 'not a PETSc source tree' "$patch" nowhere
