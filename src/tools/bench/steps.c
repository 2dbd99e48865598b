/* The steps command: a row for each workload and a column for each method. */

#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum {
    NAME_COLUMNS = 15,
    SIZE_COLUMNS = 9,
    TIME_COLUMNS = 11,
    RATIO_COLUMNS = 7
};

static void choose_defaults(struct options *options)
{
    static const size_t sizes[] = {8, 8 << 10, 1 << 20, 64 << 20};

    if (!options->operation_count) {
        for (const struct operation *operation = operations; operation->name; operation++)
            options->operations[options->operation_count++] = operation;
    }
    if (!options->method_count) {
        for (const struct method *method = methods; method->name; method++)
            options->methods[options->method_count++] = method;
    }
    if (!options->size_count) {
        memcpy(options->sizes, sizes, sizeof sizes);
        options->size_count = sizeof sizes / sizeof *sizes;
    }
}

static bool has_only_peers(const struct options *options)
{
    for (int i = 0; i < options->method_count; i++) {
        if (!options->methods[i]->peer)
            return false;
    }
    return true;
}

static void drop_unavailable_methods(struct options *options)
{
    int kept = 0;

    for (int i = 0; i < options->method_count; i++) {
        const struct method *method = options->methods[i];
        const char *lacking = method->open ? method->open() : NULL;

        if (lacking)
            job_print("Left out: %s, which needs %s\n", method->name, lacking);
        else
            options->methods[kept++] = method;
    }
    if (!kept)
        job_abort("none of the chosen --methods can run here");
    options->method_count = kept;
}

static struct row *plan_rows(const struct options *options, int *count)
{
    struct row *rows =
        job_alloc((size_t)options->operation_count * options->size_count, sizeof *rows);

    *count = 0;
    for (int i = 0; i < options->operation_count; i++) {
        const struct operation *operation = options->operations[i];
        int sizes = operation->packing == PACK_NONE ? options->size_count : 1;

        for (int s = 0; s < sizes; s++)
            rows[(*count)++].workload = workload_make(operation, options->sizes[s]);
    }
    return rows;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* Gives those in NCCL's windows too, if a method has them. */
static struct buffers alloc_buffers(const struct row *rows, int count,
                                    const struct options *options, struct buffers *in_windows)
{
    size_t whole = 1, packed = 1, pinned = 1;
    bool staged = false, registered = false;

    for (int i = 0; i < options->method_count; i++) {
        staged |= options->methods[i]->staged;
        registered |= options->methods[i]->registered;
    }

    for (int i = 0; i < count; i++) {
        const struct workload *workload = &rows[i].workload;
        size_t span = larger(workload->send_count, workload->recv_count);

        whole = larger(whole, span);
        if (workload->operation->packing != PACK_NONE) {
            span = workload_packed_count(workload);
            packed = larger(packed, span);
        }
        if (staged)
            pinned = larger(pinned, span);
    }

    const struct buffers buffers = {
        .send = job.device->alloc(whole),
        .recv = job.device->alloc(whole),
        .packed_send = job.device->alloc(packed),
        .packed_recv = job.device->alloc(packed),
        .pinned_send = job.device->alloc_pinned(pinned),
        .pinned_recv = job.device->alloc_pinned(pinned),
    };
    *in_windows = buffers;
    if (registered) {
        in_windows->send = nccl_alloc_window(whole);
        in_windows->recv = nccl_alloc_window(whole);
    }
    return buffers;
}

static void free_buffers(const struct buffers *buffers)
{
    job.device->free(buffers->send);
    job.device->free(buffers->recv);
    job.device->free(buffers->packed_send);
    job.device->free(buffers->packed_recv);
    job.device->free_pinned(buffers->pinned_send);
    job.device->free_pinned(buffers->pinned_recv);
}

static int columns_of(const struct method *method)
{
    return (int)larger(TIME_COLUMNS, strlen(method->name) + 1);
}

static void print_heading(const struct options *options)
{
    job_print("Microseconds per step, and in brackets the ratio to the fastest peer\n");
    for (int i = 0; i < options->method_count; i++) {
        if (options->methods[i]->replayed) {
            job_print("A graph holds %d steps, or one above 1 MiB\n", options->graph_steps);
            break;
        }
    }

    job_print("\n%-*s%*s", NAME_COLUMNS, "operation", SIZE_COLUMNS, "size");
    for (int i = 0; i < options->method_count; i++) {
        const struct method *method = options->methods[i];

        job_print("%*s%*s", columns_of(method), method->name, method->peer ? 0 : RATIO_COLUMNS, "");
    }
    job_print("\n");
    job_print_csv("operation,bytes,ranks,method,median_us,min_us,max_us,ratio_to_peer,verified\n");
}

/* Zero if no peer gave a right answer. A peer's graph is a rival only to a graph. */
static double fastest_peer(const struct row *row, const struct method *method,
                           const struct options *options)
{
    double best = 0;

    for (int i = 0; i < options->method_count; i++) {
        const struct timing *cell = &row->cells[i];
        const struct method *rival = options->methods[i];

        if (!rival->peer || (rival->replayed && !method->replayed))
            continue;
        if (cell->median > 0 && !cell->wrong && (best == 0 || cell->median < best))
            best = cell->median;
    }
    return best;
}

static void print_cell(const struct workload *workload, const struct method *method,
                       const struct timing *cell, double peer)
{
    char time[32] = "-", ratio[32] = "", bracketed[32] = "";

    if (cell->wrong) {
        snprintf(time, sizeof time, "WRONG");
    } else if (cell->median > 0) {
        snprintf(time, sizeof time, "%.1f", cell->median * 1e6);
        if (peer > 0) {
            snprintf(ratio, sizeof ratio, "%.4f", cell->median / peer);
            snprintf(bracketed, sizeof bracketed, " (%.2f)", cell->median / peer);
        }
    }
    job_print("%*s", columns_of(method), time);
    if (!method->peer)
        job_print("%-*s", RATIO_COLUMNS, bracketed);

    if (cell->median > 0) {
        job_print_csv("%s,%zu,%d,%s,%.3f,%.3f,%.3f,%s,%s\n", workload->operation->name,
                      workload->bytes, job.ranks, method->name, cell->median * 1e6, cell->min * 1e6,
                      cell->max * 1e6, ratio, cell->wrong ? "no" : "yes");
    }
}

static void print_row(const struct row *row, const struct options *options)
{
    char size[32];

    format_size(row->workload.bytes, size);
    job_print("%-*s%*s", NAME_COLUMNS, row->workload.operation->name, SIZE_COLUMNS, size);
    for (int i = 0; i < options->method_count; i++) {
        const struct method *method = options->methods[i];

        print_cell(&row->workload, method, &row->cells[i], fastest_peer(row, method, options));
    }
    job_print("\n");
}

static bool is_packed_twin(const struct row *typed, const struct row *packed)
{
    const struct operation *a = typed->workload.operation, *b = packed->workload.operation;

    return a->packing == PACK_BY_TYPE && b->packing == PACK_BY_HAND && a->shape == b->shape;
}

static void print_packing_ratio(const struct row *typed, const struct row *packed,
                                const struct options *options)
{
    job_print("%-*s", NAME_COLUMNS + SIZE_COLUMNS, "  datatype / packed");
    for (int i = 0; i < options->method_count; i++) {
        if (typed->cells[i].median > 0)
            job_print("%*.2fx", columns_of(options->methods[i]) - 1,
                      typed->cells[i].median / packed->cells[i].median);
        else
            job_print("%*s", columns_of(options->methods[i]), "-");
        job_print("%*s", options->methods[i]->peer ? 0 : RATIO_COLUMNS, "");
    }
    job_print("\n");
}

static void print_setting(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    PMPI_Get_library_version(version, &length);
    for (char *tab; (tab = strchr(version, '\t'));)
        *tab = ' ';
    job_print("%d rank%s on %s; %.*s%s\n", job.ranks, job.ranks == 1 ? "" : "s", job.device->name(),
              (int)strcspn(version, ",\n"), version, job.bare ? ", without the library" : "");
}

bool steps_run(const struct options *given)
{
    struct options options = *given;
    bool right = true;
    int count;

    choose_defaults(&options);
    job_open_device(&options);
    job_start(&options, has_only_peers(&options) && job.device != &device_cpu);
    if (!job.bare)
        job_create_comms();
    print_setting();
    drop_unavailable_methods(&options);

    FILE *plot = options.plot && job.rank == 0 ? job_create_file(options.plot) : NULL;
    struct row *rows = plan_rows(&options, &count);
    struct buffers in_windows;
    struct buffers buffers = alloc_buffers(rows, count, &options, &in_windows);

    print_heading(&options);
    for (struct row *row = rows; row < rows + count; row++) {
        for (int i = 0; i < options.method_count; i++) {
            const struct method *method = options.methods[i];

            row->cells[i] = cell_measure(&row->workload, method,
                                         method->registered ? &in_windows : &buffers, &options);
            right &= !row->cells[i].wrong;
        }
        print_row(row, &options);
        if (row > rows && is_packed_twin(row - 1, row))
            print_packing_ratio(row - 1, row, &options);
    }

    if (plot) {
        plot_rows(plot, rows, count, &options);
        job_close_file(plot, "SVG");
    }
    nccl_close();

    /* After MPI_Finalize no peer has these buffers mapped. */
    job_stop();
    free_buffers(&buffers);
    free(rows);
    return right;
}
