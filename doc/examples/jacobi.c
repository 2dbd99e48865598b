/* Jacobi iteration for Laplace's equation on a square, with the rows shared among the ranks.
 *
 * It solves one problem in five ways, checks each against a serial solve, and times it on a GPU:
 *
 *   staged   synchronize and copy through the host at every step, as without mpistream
 *   enqueue  enqueue the halo exchange and the allreduce; synchronize only to test convergence
 *   overlap  the same, with the exchange on a second stream while the interior is updated
 *   graph    the same as enqueue, captured once and replayed as a CUDA graph
 *   kernel   one kernel takes all steps between two tests, with the exchanges inside it
 */

#include "jacobi_kernel.h"
#include "kernels.h"
#include "queue.h"

#include <getopt.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Steps between convergence tests. It is even, so every batch starts from the same grid. */
enum {
    BATCH = 50
};

enum mode {
    STAGED,
    ENQUEUE,
    OVERLAP,
    GRAPH,
    KERNEL,
    MODES
};
static const char *const mode_names[MODES] = {"staged", "enqueue", "overlap", "graph", "kernel"};

struct settings {
    int size, max_steps;
    double tolerance;
    int only; /* a mode, or MODES for all */
    bool cpu;
};

/* A rank's rows are 1 to rows. Rows 0 and rows + 1 are its neighbours', or the boundary. */
struct solver {
    struct queue main, halo;
    int width, rows, rows_above;
    int up, down;
    MPI_Comm main_line, halo_line; /* the ranks in a line, with the stream of each queue */
    MPI_Datatype row;
    double *now, *next, *residual;                 /* on the device */
    double *host_grid, *host_rows, *host_residual; /* on the host */
    struct jacobi kernel;                          /* its arguments */
};

static int rank, ranks;

/* The computation */

static void relax_on_cpu(void *args)
{
    const struct sweep s = *(const struct sweep *)args;

    for (size_t row = s.first; row <= (size_t)s.last; row++) {
        for (size_t i = row * s.width + 1; i < (row + 1) * s.width - 1; i++)
            s.next[i] =
                0.25 * (s.now[i - 1] + s.now[i + 1] + s.now[i - s.width] + s.now[i + s.width]);
    }
}

static void residual_on_cpu(void *args)
{
    const struct sweep s = *(const struct sweep *)args;

    *s.residual = 0;
    for (size_t i = (size_t)s.first * s.width; i < (size_t)(s.last + 1) * s.width; i++)
        *s.residual = fmax(*s.residual, fabs(s.next[i] - s.now[i]));
}

static void relax(const struct solver *s, const struct queue *queue, int first, int last)
{
    struct sweep sweep = {s->next, s->now, s->width, first, last, NULL};

    if (first > last)
        return;
#ifdef USE_CUDA
    if (queue->gpu) {
        launch_relax(sweep, queue->cuda);
        return;
    }
#endif
    queue_call(queue, relax_on_cpu, &sweep, sizeof sweep);
}

static void find_residual(const struct solver *s)
{
    struct sweep sweep = {s->next, s->now, s->width, 1, s->rows, s->residual};

#ifdef USE_CUDA
    if (s->main.gpu) {
        launch_residual(sweep, s->main.cuda);
        return;
    }
#endif
    queue_call(&s->main, residual_on_cpu, &sweep, sizeof sweep);
}

static void steps_on_cpu(void *args)
{
    jacobi_steps((const struct jacobi *)args);
}

static void launch_steps(const struct solver *s)
{
#ifdef USE_CUDA
    if (s->main.gpu) {
        launch_jacobi(&s->kernel, s->main.blocks, s->main.cuda);
        return;
    }
#endif
    queue_call(&s->main, steps_on_cpu, &s->kernel, sizeof s->kernel);
}

static void swap(double **a, double **b)
{
    double *first = *a;

    *a = *b;
    *b = first;
}

/* The communication */

static double *row_of(const struct solver *s, int row)
{
    return s->now + (size_t)row * s->width;
}

/* Returns at once. The stream does the exchange when it gets there. This is one launch, where an
 * Irecv and an Isend for each neighbour and a Waitall would be five. */
static void enqueue_exchange(const struct solver *s, MPI_Comm line)
{
    const int ones[2] = {1, 1}, edges[2] = {0, s->rows - 1}, halos[2] = {0, s->rows + 1};

    MPIX_Neighbor_alltoallv_enqueue(row_of(s, 1), ones, edges, s->row, row_of(s, 0), ones, halos,
                                    s->row, line);
}

static void stage_exchange(const struct solver *s)
{
    const int peers[2] = {s->up, s->down}, edges[2] = {1, s->rows}, halos[2] = {0, s->rows + 1};
    const size_t width = s->width, bytes = width * sizeof(double);
    double *out = s->host_rows, *in = s->host_rows + 2 * width;
    MPI_Request requests[4];
    MPI_Status statuses[4];

    for (int i = 0; i < 2; i++) {
        if (peers[i] != MPI_PROC_NULL)
            queue_copy(&s->main, out + i * width, row_of(s, edges[i]), bytes);
    }
    queue_synchronize(&s->main);

    for (int i = 0; i < 2; i++) {
        MPI_Irecv(in + i * width, s->width, MPI_DOUBLE, peers[i], 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(out + i * width, s->width, MPI_DOUBLE, peers[i], 0, MPI_COMM_WORLD,
                  &requests[2 + i]);
    }
    MPI_Waitall(4, requests, statuses);

    for (int i = 0; i < 2; i++) {
        if (peers[i] != MPI_PROC_NULL)
            queue_copy(&s->main, row_of(s, halos[i]), in + i * width, bytes);
    }
}

/* The iteration */

static void step(struct solver *s, enum mode mode)
{
    if (mode == OVERLAP) {
        queue_follow(&s->halo, &s->main);
        relax(s, &s->main, 2, s->rows - 1);
        enqueue_exchange(s, s->halo_line);
        relax(s, &s->halo, 1, 1);
        relax(s, &s->halo, s->rows, s->rows);
        queue_follow(&s->main, &s->halo);
    } else {
        if (mode == STAGED)
            stage_exchange(s);
        else
            enqueue_exchange(s, s->main_line);
        relax(s, &s->main, 1, s->rows);
    }
    swap(&s->now, &s->next);
}

static void issue_batch(struct solver *s, enum mode mode)
{
    if (mode == KERNEL)
        launch_steps(s);
    for (int i = 0; i < BATCH && mode != KERNEL; i++)
        step(s, mode);

    find_residual(s);
    if (mode != STAGED)
        MPIX_Allreduce_enqueue(MPI_IN_PLACE, s->residual, 1, MPI_DOUBLE, MPI_MAX, s->main.comm);
    queue_copy(&s->main, s->host_residual, s->residual, sizeof(double));
}

/* Takes BATCH steps, and returns the largest change anywhere in the last of them. */
static double run_batch(struct solver *s, enum mode mode)
{
    if (mode != GRAPH)
        issue_batch(s, mode);
#ifdef USE_CUDA
    else
        queue_launch_graph(&s->main);
#endif

    queue_synchronize(&s->main);
    if (mode == STAGED)
        MPI_Allreduce(MPI_IN_PLACE, s->host_residual, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return *s->host_residual;
}

/* The boundary is a plane, and so is the solution. The first guess adds bumps to it. */
static void fill_rows(double *grid, int width, int first_row, int rows)
{
    for (int row = first_row; row < first_row + rows; row++) {
        for (int column = 0; column < width; column++) {
            double y = (double)row / (width - 1), x = (double)column / (width - 1);
            bool inside = row > 0 && row < width - 1 && column > 0 && column < width - 1;

            *grid++ = x + 2 * y + (inside ? sin(40 * x + 25 * y) : 0);
        }
    }
}

static size_t grid_bytes(int width, int rows)
{
    return (size_t)(rows + 2) * width * sizeof(double);
}

static void restart(const struct solver *s)
{
    fill_rows(s->host_grid, s->width, s->rows_above, s->rows + 2);
    queue_copy(&s->main, s->now, s->host_grid, grid_bytes(s->width, s->rows));
    queue_copy(&s->main, s->next, s->host_grid, grid_bytes(s->width, s->rows));
    queue_synchronize(&s->main);
}

struct result {
    int steps;
    double residual, seconds;
};

static void match_halos(struct solver *s)
{
    struct jacobi *kernel = &s->kernel;

    for (int i = 0; i < 2; i++) {
        kernel->arrays[i] = i == 0 ? s->now : s->next;
        kernel->halos[i] = halo_create(kernel->arrays[i], s->width, s->rows, s->main.comm);
    }
    kernel->width = s->width;
    kernel->rows = s->rows;
    kernel->steps = BATCH;
}

/* Leaves this rank's part of the answer in host_grid. */
static struct result solve(struct solver *s, enum mode mode, const struct settings *settings)
{
    struct result result = {0, INFINITY, 0};

#ifdef USE_CUDA
    if (mode == GRAPH) {
        queue_begin_graph(&s->main);
        issue_batch(s, mode);
        queue_end_graph(&s->main);
    }
#endif
    if (mode == KERNEL)
        match_halos(s);
    restart(s);
    run_batch(s, mode); /* warm up */
    restart(s);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    while (result.steps < settings->max_steps && result.residual > settings->tolerance) {
        result.residual = run_batch(s, mode);
        result.steps += BATCH;
    }
    result.seconds = MPI_Wtime() - start;

    queue_copy(&s->main, s->host_grid, s->now, grid_bytes(s->width, s->rows));
    queue_synchronize(&s->main);
    for (int i = 0; i < 2 && mode == KERNEL; i++)
        halo_destroy(&s->kernel.halos[i]);
    return result;
}

/* The check */

/* Solves the whole grid without MPI. The caller frees the answer with queue_free_host(). */
static double *solve_serially(const struct queue *queue, const struct settings *settings,
                              struct result *result)
{
    const int size = settings->size, width = size + 2;
    double *now = (double *)queue_alloc_host(queue, grid_bytes(width, size));
    double *next = (double *)queue_alloc_host(queue, grid_bytes(width, size));

    fill_rows(now, width, 0, width);
    fill_rows(next, width, 0, width);
    while (result->steps < settings->max_steps && result->residual > settings->tolerance) {
        for (int i = 0; i < BATCH; i++) {
            struct sweep sweep = {next, now, width, 1, size, &result->residual};

            relax_on_cpu(&sweep);
            if (i == BATCH - 1)
                residual_on_cpu(&sweep);
            swap(&now, &next);
        }
        result->steps += BATCH;
    }
    queue_free_host(queue, next);
    return now;
}

/* The same operations in the same order give the same bits. */
static bool is_right(const struct solver *s, struct result result, const double *serial_grid,
                     struct result serial)
{
    const double *expected = serial_grid + (size_t)(s->rows_above + 1) * s->width;
    int right = result.steps == serial.steps && result.residual == serial.residual &&
                *s->kernel.error == MPI_SUCCESS;

    for (size_t i = 0; i < (size_t)s->rows * s->width; i++)
        right &= s->host_grid[s->width + i] == expected[i];
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return right;
}

/* Setting up */

static void solver_create(int size, bool gpu, struct solver *s)
{
    queue_create(gpu, &s->main);
    queue_create(gpu, &s->halo);

    s->width = size + 2;
    s->rows_above = (int)((long)size * rank / ranks);
    s->rows = (int)((long)size * (rank + 1) / ranks) - s->rows_above;

    const int periodic = 0;
    MPI_Cart_create(s->main.comm, 1, &ranks, &periodic, 0, &s->main_line);
    MPI_Cart_create(s->halo.comm, 1, &ranks, &periodic, 0, &s->halo_line);
    MPI_Cart_shift(s->main_line, 0, 1, &s->up, &s->down);
    MPI_Type_contiguous(s->width, MPI_DOUBLE, &s->row);
    MPI_Type_commit(&s->row);

    s->now = (double *)queue_alloc(&s->main, grid_bytes(s->width, s->rows));
    s->next = (double *)queue_alloc(&s->main, grid_bytes(s->width, s->rows));
    s->residual = (double *)queue_alloc(&s->main, sizeof(double));
    s->host_grid = (double *)queue_alloc_host(&s->main, grid_bytes(s->width, s->rows));
    s->host_rows = (double *)queue_alloc_host(&s->main, 4 * sizeof(double) * s->width);
    s->host_residual = (double *)queue_alloc_host(&s->main, sizeof(double));
    s->kernel.error = (int *)queue_alloc_host(&s->main, sizeof(int));
    *s->kernel.error = MPI_SUCCESS;
}

static void solver_destroy(struct solver *s)
{
    queue_free(&s->main, s->now);
    queue_free(&s->main, s->next);
    queue_free(&s->main, s->residual);
    queue_free_host(&s->main, s->host_grid);
    queue_free_host(&s->main, s->host_rows);
    queue_free_host(&s->main, s->host_residual);
    queue_free_host(&s->main, s->kernel.error);
    MPI_Type_free(&s->row);
    MPI_Comm_free(&s->halo_line);
    MPI_Comm_free(&s->main_line);
    queue_destroy(&s->halo);
    queue_destroy(&s->main);
}

static bool parse_option(int key, const char *value, struct settings *settings)
{
    if (key == 'c') {
        settings->cpu = true;
        return true;
    }
    if (key == 'm') {
        for (settings->only = 0; settings->only < MODES; settings->only++) {
            if (strcmp(value, mode_names[settings->only]) == 0)
                return true;
        }
    }
    if (key != 'n' && key != 's' && key != 't')
        return false;

    char *end;
    double number = strtod(value, &end);
    if (end == value || *end || !(number >= 0 && number <= 1e9))
        return false;

    if (key == 't') {
        settings->tolerance = number;
        return true;
    }
    *(key == 'n' ? &settings->size : &settings->max_steps) = (int)number;
    return key == 'n' ? number >= 2 * ranks && number <= 65535 : number >= 1;
}

static bool parse(int argc, char **argv, struct settings *settings)
{
    static const struct option options[] = {
        {"size", required_argument, NULL, 'n'},
        {"steps", required_argument, NULL, 's'},
        {"tolerance", required_argument, NULL, 't'},
        {"mode", required_argument, NULL, 'm'},
        {"cpu", no_argument, NULL, 'c'},
        {NULL, 0, NULL, 0},
    };

    opterr = 0;
    for (int key; (key = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (!parse_option(key, optarg, settings))
            return false;
    }
    return optind == argc;
}

static const char usage[] =
    "Usage: mpiexec -n N jacobi [OPTION...]\n"
    "  --size N       cells along a side, from twice the number of ranks to 65535\n"
    "                 (default: 1024 on a GPU, otherwise 256)\n"
    "  --steps N      stop after this many, rounded up to 50 (default: 1000)\n"
    "  --tolerance X  or when no cell changes by more than this (default: 1e-6)\n"
    "  --mode MODE    only staged, enqueue, overlap, graph or kernel\n"
    "  --cpu          use a cpu stream even if there is a GPU\n";

static bool compare_modes(struct solver *s, const struct settings *settings)
{
    struct result serial = {0, INFINITY, 0};
    double *serial_grid = solve_serially(&s->main, settings, &serial);
    double staged_seconds = 0;
    bool all_right = true;

    for (int mode = 0; mode < MODES; mode++) {
        if (settings->only != MODES && settings->only != mode)
            continue;
        if (mode == GRAPH && !s->main.gpu) {
            if (rank == 0)
                printf("%-8s  needs a GPU\n", mode_names[mode]);
            continue;
        }

        struct result result = solve(s, (enum mode)mode, settings);
        bool right = is_right(s, result, serial_grid, serial);

        all_right = all_right && right;
        if (mode == STAGED)
            staged_seconds = result.seconds;
        if (rank != 0)
            continue;
        printf("%-8s", mode_names[mode]);
        /* A cpu stream is a thread, whose times tell only how many cores there are. */
        if (s->main.gpu)
            printf(" %8.1f us/step", 1e6 * result.seconds / result.steps);
        if (s->main.gpu && staged_seconds > 0)
            printf("  speedup %5.2f", staged_seconds / result.seconds);
        printf("  %d steps, residual %.3e, %s the serial solve\n", result.steps, result.residual,
               right ? "matches" : "DIFFERS FROM");
    }
    queue_free_host(&s->main, serial_grid);
    return all_right;
}

int main(int argc, char **argv)
{
    struct settings settings = {0, 1000, 1e-6, MODES, false};
    struct solver solver;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (!parse(argc, argv, &settings)) {
        if (rank == 0)
            fputs(usage, stderr);
        MPI_Finalize();
        return 2;
    }

    bool gpu = !settings.cpu && select_gpu();
    if (!settings.size)
        settings.size = (int)fmax(gpu ? 1024 : 256, 2 * ranks);
    if (rank == 0)
        printf("Jacobi on %d x %d cells, %d rank%s, on a %s stream\n", settings.size, settings.size,
               ranks, ranks == 1 ? "" : "s", gpu ? "CUDA" : "cpu");

    solver_create(settings.size, gpu, &solver);
    bool right = compare_modes(&solver, &settings);
    solver_destroy(&solver);

    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
