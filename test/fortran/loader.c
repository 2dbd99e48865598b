/* Starts MPI, and only then loads the Fortran cases and with them the MPI's bindings, as a Python
 * program does with an extension. */
#include <dlfcn.h>
#include <stdio.h>

#include <mpi.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    void *cases = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
    if (!cases) {
        puts(dlerror());
        return 1;
    }
    ((void (*)(int))dlsym(cases, "run_cases"))(0);
    return MPI_Finalize();
}
