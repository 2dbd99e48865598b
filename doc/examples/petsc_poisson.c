/* Poisson's equation on the unit cube, solved by PETSc with real or complex scalars.
 *
 * As it stands this is an ordinary PETSc program. It runs on the GPU, on any MPI, with
 *
 *   mpiexec -n 2 mpistream-run --stream legacy --direct ./petsc_poisson -n 192 \
 *       -vec_type cuda -mat_type aijcusparse -pc_type gamg
 *
 * Compiled with -DUSE_MPISTREAM and linked to the library, it also takes -cpu_stream, which
 * solves on the communicator of a cpu stream.
 */

#include <petscdmda.h>
#include <petscksp.h>

static const char help[] = "Solves Poisson's equation in 3-D, by default with CG and Jacobi.\n"
                           "  -n N         unknowns along a side (default: 32)\n"
#ifdef USE_MPISTREAM
                           "  -cpu_stream  solve on the communicator of a cpu stream\n"
#endif
                           "  -vec_type, -mat_type and the options of KSP, PC and PetscSF\n\n";

/* The seven-point Laplacian, with zero on the boundary just outside the grid. */
static PetscErrorCode assemble(DM grid, Mat matrix)
{
    DMDALocalInfo info;

    PetscFunctionBeginUser;
    PetscCall(DMDAGetLocalInfo(grid, &info));
    const PetscScalar values[7] = {6, -1, -1, -1, -1, -1, -1};

    for (PetscInt k = info.zs; k < info.zs + info.zm; k++) {
        for (PetscInt j = info.ys; j < info.ys + info.ym; j++) {
            for (PetscInt i = info.xs; i < info.xs + info.xm; i++) {
                MatStencil cells[7] = {{.k = k, .j = j, .i = i}};
                PetscInt count = 1;

                for (PetscInt d = -1; d <= 1; d += 2) {
                    if (i + d >= 0 && i + d < info.mx)
                        cells[count++] = (MatStencil){.k = k, .j = j, .i = i + d};
                    if (j + d >= 0 && j + d < info.my)
                        cells[count++] = (MatStencil){.k = k, .j = j + d, .i = i};
                    if (k + d >= 0 && k + d < info.mz)
                        cells[count++] = (MatStencil){.k = k + d, .j = j, .i = i};
                }
                PetscCall(
                    MatSetValuesStencil(matrix, 1, cells, count, cells, values, INSERT_VALUES));
            }
        }
    }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatSetOption(matrix, MAT_SPD, PETSC_TRUE));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* The solution is the product of t(1 - t) over the three axes. The stencil is exact for it, so
 * all of the error comes from the solver. */
static PetscErrorCode set_problem(DM grid, Vec exact, Vec rhs)
{
    DMDALocalInfo info;
    PetscScalar ***u, ***f;

    PetscFunctionBeginUser;
    PetscCall(DMDAGetLocalInfo(grid, &info));
    const PetscReal h = 1 / (PetscReal)(info.mx + 1);

    PetscCall(DMDAVecGetArrayWrite(grid, exact, &u));
    PetscCall(DMDAVecGetArrayWrite(grid, rhs, &f));
    for (PetscInt k = info.zs; k < info.zs + info.zm; k++) {
        for (PetscInt j = info.ys; j < info.ys + info.ym; j++) {
            for (PetscInt i = info.xs; i < info.xs + info.xm; i++) {
                PetscReal x = (i + 1) * h, y = (j + 1) * h, z = (k + 1) * h;
                PetscReal a = x * (1 - x), b = y * (1 - y), c = z * (1 - z);

                u[k][j][i] = a * b * c;
                f[k][j][i] = 2 * h * h * (b * c + a * c + a * b);
            }
        }
    }
    PetscCall(DMDAVecRestoreArrayWrite(grid, rhs, &f));
    PetscCall(DMDAVecRestoreArrayWrite(grid, exact, &u));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A DM only knows these options as -dm_vec_type and -dm_mat_type. */
static PetscErrorCode create_grid(MPI_Comm comm, DM *grid)
{
    char vec_type[64] = VECSTANDARD, mat_type[64] = MATAIJ;
    PetscInt n = 32;

    PetscFunctionBeginUser;
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-n", &n, NULL));
    PetscCall(PetscOptionsGetString(NULL, NULL, "-vec_type", vec_type, sizeof vec_type, NULL));
    PetscCall(PetscOptionsGetString(NULL, NULL, "-mat_type", mat_type, sizeof mat_type, NULL));

    PetscCall(DMDACreate3d(comm, DM_BOUNDARY_NONE, DM_BOUNDARY_NONE, DM_BOUNDARY_NONE,
                           DMDA_STENCIL_STAR, n, n, n, PETSC_DECIDE, PETSC_DECIDE, PETSC_DECIDE, 1,
                           1, NULL, NULL, NULL, grid));
    PetscCall(DMSetVecType(*grid, vec_type));
    PetscCall(DMSetMatType(*grid, mat_type));
    PetscCall(DMSetMatrixPreallocateOnly(*grid, PETSC_TRUE));
    PetscCall(DMSetUp(*grid));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode create_solver(MPI_Comm comm, Mat matrix, KSP *solver)
{
    PC preconditioner;

    PetscFunctionBeginUser;
    PetscCall(KSPCreate(comm, solver));
    PetscCall(KSPSetOperators(*solver, matrix, matrix));
    PetscCall(KSPSetType(*solver, KSPCG));
    PetscCall(KSPGetPC(*solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, PCJACOBI));
    PetscCall(KSPSetTolerances(*solver, 1e-8, PETSC_DEFAULT, PETSC_DEFAULT, PETSC_DEFAULT));
    PetscCall(KSPSetErrorIfNotConverged(*solver, PETSC_TRUE));
    PetscCall(KSPSetFromOptions(*solver));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve(MPI_Comm comm)
{
    DM grid;
    Mat matrix;
    Vec exact, rhs, solution;
    KSP solver;
    PetscInt iterations;
    PetscReal error;

    PetscFunctionBeginUser;
    PetscCall(create_grid(comm, &grid));
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(DMCreateGlobalVector(grid, &exact));
    PetscCall(VecDuplicate(exact, &rhs));
    PetscCall(VecDuplicate(exact, &solution));
    PetscCall(assemble(grid, matrix));
    PetscCall(set_problem(grid, exact, rhs));
    PetscCall(create_solver(comm, matrix, &solver));

    /* The first solve also sets up the preconditioner and uploads the matrix. */
    PetscCall(KSPSolve(solver, rhs, solution));
    PetscCallMPI(MPI_Barrier(comm));
    double start = MPI_Wtime();
    PetscCall(KSPSolve(solver, rhs, solution));
    double seconds = MPI_Wtime() - start;

    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(VecAXPY(solution, -1, exact));
    PetscCall(VecNorm(solution, NORM_INFINITY, &error));
    PetscCall(PetscPrintf(comm, "iterations %" PetscInt_FMT "\nerror %.3e\nsolve time %.4f s\n",
                          iterations, (double)error, seconds));

    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&rhs));
    PetscCall(VecDestroy(&exact));
    PetscCall(MatDestroy(&matrix));
    PetscCall(DMDestroy(&grid));
    PetscFunctionReturn(PETSC_SUCCESS);
}

#ifdef USE_MPISTREAM
/* The communicators that PETSc derives from this one inherit its stream. */
static PetscErrorCode solve_on_cpu_stream(void)
{
    MPI_Info info;
    MPIX_Stream stream;
    MPI_Comm comm;

    PetscFunctionBeginUser;
    PetscCallMPI(MPI_Info_create(&info));
    PetscCallMPI(MPI_Info_set(info, "type", "cpu"));
    PetscCallMPI(MPIX_Stream_create(info, &stream));
    PetscCallMPI(MPI_Info_free(&info));
    PetscCallMPI(MPIX_Stream_comm_create(PETSC_COMM_WORLD, stream, &comm));

    PetscCall(solve(comm));

    PetscCallMPI(MPI_Comm_free(&comm));
    PetscCallMPI(MPIX_Stream_free(&stream));
    PetscFunctionReturn(PETSC_SUCCESS);
}
#endif

int main(int argc, char **argv)
{
    PetscCall(PetscInitialize(&argc, &argv, NULL, help));
#ifdef USE_MPISTREAM
    PetscBool cpu_stream = PETSC_FALSE;

    PetscCall(PetscOptionsGetBool(NULL, NULL, "-cpu_stream", &cpu_stream, NULL));
    PetscCall(cpu_stream ? solve_on_cpu_stream() : solve(PETSC_COMM_WORLD));
#else
    PetscCall(solve(PETSC_COMM_WORLD));
#endif
    PetscCall(PetscFinalize());
    return 0;
}
