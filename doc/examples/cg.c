/* Conjugate gradients for Poisson's equation on a square, with the rows shared among the ranks:
 * mpiexec -n N cg [CELLS_ALONG_A_SIDE]
 *
 * The solve is one kernel, with the halo exchange and the dot products inside: see cg_kernel.h. Its
 * answer is checked against a serial solve. It needs an MPI that has MPI_Allreduce_init, and exits
 * with 77 on another. */

#include "cg_kernel.h"
#include "kernels.h"
#include "queue.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

static const double tolerance = 1e-10;

static int rank, ranks;

static size_t cells_of(int width, int rows)
{
    return (size_t)(rows + 2) * width;
}

/* The right side, with a frame of zeros. */
static double *make_source(const struct queue *queue, int width)
{
    double *b = (double *)queue_alloc_host(queue, cells_of(width, width - 2) * sizeof *b);

    for (int row = 0; row < width; row++) {
        for (int column = 0; column < width; column++) {
            bool inside = row > 0 && row < width - 1 && column > 0 && column < width - 1;

            b[(size_t)row * width + column] = inside ? sin((7.0 * column + 4.0 * row) / width) : 0;
        }
    }
    return b;
}

/* The solve */

static void solve_on_cpu(void *args)
{
    cg_solve((const struct cg *)args);
}

static void launch(const struct queue *queue, const struct cg *cg)
{
#ifdef USE_CUDA
    if (queue->gpu) {
        launch_cg(cg, queue->blocks, queue->cuda);
        return;
    }
#endif
    queue_call(queue, solve_on_cpu, cg, sizeof *cg);
}

static void *upload(const struct queue *queue, const void *from, size_t bytes)
{
    void *array = queue_alloc(queue, bytes);

    queue_copy(queue, array, from, bytes);
    return array;
}

/* b and x begin at the row above this rank's. x is 0, and gets the answer. */
static struct cg_scalars solve(const struct queue *queue, int width, int rows, const double *b,
                               double *x, double *seconds)
{
    const size_t bytes = cells_of(width, rows) * sizeof *x;
    struct cg_scalars scalars = {0, 0, 0, MPI_SUCCESS};
    MPI_Request request;
    struct cg cg;

    cg.x = (double *)upload(queue, x, bytes);
    cg.r = (double *)upload(queue, b, bytes);
    cg.p = (double *)upload(queue, b, bytes);
    cg.ap = (double *)queue_alloc(queue, bytes);
    cg.scalars = (struct cg_scalars *)upload(queue, &scalars, sizeof scalars);
    cg.width = width;
    cg.rows = rows;
    cg.max_iterations = 10 * width;
    cg.tolerance = tolerance;

    cg.halo = halo_create(cg.p, width, rows, queue->comm);
    MPI_Allreduce_init(&cg.scalars->own_sum, &cg.scalars->sum, 1, MPI_DOUBLE, MPI_SUM, queue->comm,
                       MPI_INFO_NULL, &request);
    MPIX_Matchall(1, &request);
    MPIX_Prequest_create(request, MPI_INFO_NULL, &cg.allreduce);

    MPI_Barrier(queue->comm);
    double start = MPI_Wtime();
    launch(queue, &cg);
    queue_synchronize(queue);
    *seconds = MPI_Wtime() - start;

    queue_copy(queue, x, cg.x, bytes);
    queue_copy(queue, &scalars, cg.scalars, sizeof scalars);
    queue_synchronize(queue);
    MPIX_Prequest_free(&cg.allreduce);
    MPI_Request_free(&request);
    halo_destroy(&cg.halo);
    queue_free(queue, cg.x);
    queue_free(queue, cg.r);
    queue_free(queue, cg.p);
    queue_free(queue, cg.ap);
    queue_free(queue, cg.scalars);
    return scalars;
}

/* The check */

static double dot(const double *a, const double *b, size_t cells)
{
    double sum = 0;

    for (size_t i = 0; i < cells; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Solves the whole square without MPI. x is 0 at first, and r is the right side. */
static void solve_serially(const struct queue *queue, int width, double *r, double *x)
{
    const size_t cells = cells_of(width, width - 2);
    double *p = (double *)memcpy(queue_alloc_host(queue, cells * sizeof *p), r, cells * sizeof *p);
    double *ap = (double *)queue_alloc_host(queue, cells * sizeof *ap);
    double rr = dot(r, r, cells);

    for (const double goal = rr * tolerance * tolerance; rr > goal;) {
        for (size_t i = 0; i < cells; i++)
            ap[i] = i < (size_t)width || i >= cells - width ? 0 : laplacian(p, width, i);

        const double old_rr = rr, alpha = rr / dot(p, ap, cells);
        for (size_t i = 0; i < cells; i++) {
            x[i] += alpha * p[i];
            r[i] -= alpha * ap[i];
        }
        rr = dot(r, r, cells);
        for (size_t i = 0; i < cells; i++)
            p[i] = r[i] + rr / old_rr * p[i];
    }
    queue_free_host(queue, p);
    queue_free_host(queue, ap);
}

/* The sums are rounded in another order, so the two differ by about the tolerance. */
static bool is_close(const double *x, const double *expected, size_t cells)
{
    double squares[2] = {0, dot(expected, expected, cells)};

    for (size_t i = 0; i < cells; i++)
        squares[0] += (x[i] - expected[i]) * (x[i] - expected[i]);
    MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sqrt(squares[0] / squares[1]) < 100 * tolerance;
}

static bool solve_and_check(const struct queue *queue, int size)
{
    const int width = size + 2, rows_above = (int)((long)size * rank / ranks);
    const int rows = (int)((long)size * (rank + 1) / ranks) - rows_above;
    const size_t above = (size_t)rows_above * width, bytes = cells_of(width, size) * sizeof(double);
    double *b = make_source(queue, width);
    double *x = (double *)memset(queue_alloc_host(queue, bytes), 0, bytes);
    double *serial = (double *)memset(queue_alloc_host(queue, bytes), 0, bytes);
    double seconds;

    const struct cg_scalars result = solve(queue, width, rows, b + above, x + above, &seconds);
    solve_serially(queue, width, b, serial);
    const bool right = is_close(x + above + width, serial + above + width, (size_t)rows * width) &&
                       result.error == MPI_SUCCESS;

    if (rank == 0 && queue->gpu)
        printf("%.1f us/iteration, ", 1e6 * seconds / result.iterations);
    if (rank == 0)
        printf("%d iterations on %d x %d cells, %s the serial solve\n", result.iterations, size,
               size, right ? "matches" : "DIFFERS FROM");
    queue_free_host(queue, b);
    queue_free_host(queue, x);
    queue_free_host(queue, serial);
    return right;
}

int main(int argc, char **argv)
{
    struct queue queue;
    char *end = NULL;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const long size = argc > 1 ? strtol(argv[1], &end, 10) : 256;
    if (argc > 2 || (end && *end) || size < ranks || size > 65535) {
        if (rank == 0)
            fputs("Usage: mpiexec -n N cg [CELLS_ALONG_A_SIDE], from N to 65535\n", stderr);
        MPI_Finalize();
        return 2;
    }

    queue_create(select_gpu(), &queue);
    const bool right = solve_and_check(&queue, (int)size);
    queue_destroy(&queue);

    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

#else

int main(void)
{
    puts("cg needs an MPI that has MPI_Allreduce_init");
    return 77;
}

#endif
