/* The summary: a row for each call, in the order of their names. */
#include "config.h"

#include "util/summary.h"

#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"

struct row {
    const char *name;
    atomic_size_t counts[MS_COLUMNS];
    struct row *next;
};

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map by_address;
static struct row *rows;

static struct row *find_or_add(const char *name)
{
    struct row **link = &rows;

    while (*link && strcmp((*link)->name, name) < 0)
        link = &(*link)->next;
    if (*link && !strcmp((*link)->name, name))
        return *link;

    struct row *row = ms_calloc(1, sizeof *row);
    if (row) {
        row->name = name;
        row->next = *link;
        *link = row;
    }
    return row;
}

void ms_summary_count(const char *name, enum ms_column column, size_t amount)
{
    struct row *row = ms_map_get(&by_address, MS_KEY(name));

    if (!row) {
        ms_lock(&lock);
        if ((row = find_or_add(name)) && ms_map_put(&by_address, MS_KEY(name), row))
            ms_error_forget();
        ms_unlock(&lock);
    }
    if (row)
        row->counts[column] += amount;
    else
        ms_warn("no host memory to count %s for the summary", name);
}

void ms_summary_close(void)
{
    if (ms_settings.summary.value)
        ms_warn("%-36s %10s %14s %14s %14s %14s %10s %10s %14s", "summary", "calls",
                "shared memory", "mapped", "through MPI", "staged", "by kernels", "by NCCL",
                "relayed");
    ms_map_clear(&by_address, NULL);
    while (rows) {
        struct row *row = rows;
        ms_warn("%-36s %10zu %14zu %14zu %14zu %14zu %10zu %10zu %14zu", row->name,
                (size_t)row->counts[MS_CALLS], (size_t)row->counts[MS_BYTES_SHARED],
                (size_t)row->counts[MS_BYTES_MAPPED], (size_t)row->counts[MS_BYTES_MPI],
                (size_t)row->counts[MS_BYTES_STAGED], (size_t)row->counts[MS_BY_KERNELS],
                (size_t)row->counts[MS_BY_NCCL], (size_t)row->counts[MS_BYTES_RELAYED]);
        rows = row->next;
        free(row);
    }
}
