/* Keeps released blocks in the order of their release. */
#include "config.h"

#include "device/pageable.h"

#include <sys/param.h>

#include "util/memory.h"
#include "util/worker.h"

enum {
    SMALLEST_KEPT = 64 << 10, /* malloc keeps the pages of smaller ones */
    LARGEST_KEPT = 32 << 20,
    MOST_KEPT_BYTES = 64 << 20,
    MOST_KEPT_BLOCKS = 64,
    SLOW_TO_FREE = 2 << 20,
    HEADER_BYTES = 128
};

struct header {
    struct ms_block block;
    struct ms_job job; /* its link is among the kept blocks until then */
    size_t bytes;
};

_Static_assert(sizeof(struct header) <= HEADER_BYTES, "the bytes follow the header");

static struct ms_lock lock;
static struct ms_list kept;
static size_t kept_bytes, kept_blocks;

static struct header *header_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct header, job.link);
}

static bool may_be_kept(size_t bytes)
{
    return bytes >= SMALLEST_KEPT && bytes <= LARGEST_KEPT;
}

/* With the lock. */
static struct header *take_out(struct header *header)
{
    ms_list_remove(&kept, &header->job.link);
    kept_bytes -= header->bytes;
    kept_blocks--;
    return header;
}

static struct header *take_kept(size_t bytes)
{
    ms_lock(&lock);
    struct ms_link *link = kept.last;
    while (link && header_of(link)->bytes != bytes)
        link = link->prev;
    struct header *header = link ? take_out(header_of(link)) : NULL;
    ms_unlock(&lock);
    return header;
}

struct ms_block *ms_pageable_take(size_t bytes)
{
    struct header *header = NULL;

    if (may_be_kept(bytes)) {
        const size_t quarter = (size_t)1 << (61 - __builtin_clzll(bytes));

        bytes = roundup(bytes, quarter);
        header = take_kept(bytes);
    }
    if (!header && !(header = ms_malloc(HEADER_BYTES + bytes)))
        return NULL;
    *header = (struct header){.block.at = (char *)header + HEADER_BYTES, .bytes = bytes};
    return &header->block;
}

static void free_job(struct ms_job *job)
{
    free(MS_CONTAINER(job, struct header, job));
}

/* Giving pages back takes time by their number. */
static void give_back(struct header *header)
{
    header->job.run = free_job;
    if (header->bytes < SLOW_TO_FREE)
        free(header);
    else
        ms_worker_submit(&header->job);
}

void ms_pageable_release(struct ms_block *block)
{
    struct header *header = MS_CONTAINER(block, struct header, block);
    struct ms_list oldest = {0};

    if (!may_be_kept(header->bytes)) {
        give_back(header);
        return;
    }

    ms_lock(&lock);
    ms_list_append(&kept, &header->job.link);
    kept_bytes += header->bytes;
    kept_blocks++;
    while (kept_bytes > MOST_KEPT_BYTES || kept_blocks > MOST_KEPT_BLOCKS)
        ms_list_append(&oldest, &take_out(header_of(kept.first))->job.link);
    ms_unlock(&lock);
    MS_EACH(link, &oldest)
        give_back(header_of(link));
}

void ms_pageable_close(void)
{
    ms_lock(&lock);
    MS_EACH(link, &kept)
        free(take_out(header_of(link)));
    ms_unlock(&lock);
}
