/* The summary: a row for each call, in the order of their names. */
#include "config.h"

#include "util/summary.h"

#include <stdio.h>

#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"

static const struct {
    const char *heading;
    int width;
} columns[MS_COLUMNS] = {
    [MS_CALLS] = {"calls", 10},
    [MS_BYTES_SHARED] = {"shared memory", 14},
    [MS_BYTES_MAPPED] = {"mapped", 14},
    [MS_BYTES_MPI] = {"through MPI", 14},
    [MS_BYTES_STAGED] = {"staged", 14},
    [MS_BY_KERNELS] = {"by kernels", 10},
    [MS_BY_NCCL] = {"by NCCL", 10},
    [MS_BYTES_RELAYED] = {"relayed", 14},
    [MS_BYTES_ON_DEVICE] = {"on device", 14},
};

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

/* Prints the heading if row is NULL. */
static void print(const struct row *row)
{
    char text[MS_COLUMNS * sizeof " 18446744073709551615"];
    char *end = text;

    for (int i = 0; i < MS_COLUMNS; i++)
        end += row ? sprintf(end, " %*zu", columns[i].width, (size_t)row->counts[i])
                   : sprintf(end, " %*s", columns[i].width, columns[i].heading);
    ms_warn("%-36s%s", row ? row->name : "summary", text);
}

void ms_summary_close(void)
{
    if (ms_settings.summary.value)
        print(NULL);
    ms_map_clear(&by_address, NULL);
    while (rows) {
        struct row *row = rows;
        print(row);
        rows = row->next;
        free(row);
    }
}
