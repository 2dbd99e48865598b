/* device/trial.c between two GPUs of one process. A trial that finds no room for its beacon is made
 * again, and one that has passed is not. The linker sends its allocations and copies here. */
#include "config.h"

#include <string.h>

#include "device/copier.h"
#include "device/trial.h"
#include "unit.h"
#include "util/error.h"
#include "util/map.h"

static bool is_full;
static int copies;

int __wrap_ms_pool_get(struct ms_pool *pool, size_t bytes, struct ms_block **out)
{
    static struct ms_beacon beacon;
    static struct ms_block block = {.at = (char *)&beacon};

    (void)pool, (void)bytes;
    if (is_full)
        return ms_fail(MPI_ERR_NO_MEM, "the GPU is full");
    *out = &block;
    return MPI_SUCCESS;
}

int __wrap_ms_copier_add(struct ms_copier *copier, const struct ms_copy *copy)
{
    (void)copier;
    memcpy(copy->to.at, copy->from.at, copy->bytes);
    copies++;
    return MPI_SUCCESS;
}

static void full_gpu_is_tried_again(void)
{
    static struct ms_device device;
    static struct ms_device owner;

    is_full = true;
    CHECK(!ms_trial_has_passed(&device, &owner));
    is_full = false;
    CHECK(ms_trial_has_passed(&device, &owner));

    copies = 0;
    CHECK(ms_trial_has_passed(&device, &owner));
    CHECK_EQ(copies, 0);
    ms_map_clear(&device.tried, NULL);
}

int main(void)
{
    RUN(full_gpu_is_tried_again, 1);
    return 0;
}
