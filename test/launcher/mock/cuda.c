/* As much of a CUDA driver as mpistream-run asks. TEST_GPU_BUSES lists the GPUs' PCI buses in
 * CUDA's own order, and the UUID of each is GPU-<bus>. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST = 16,
    NO_DEVICE = 100
};

static unsigned visible[MOST];
static int count;

static int ascending(const void *a, const void *b)
{
    return (int)*(const unsigned *)a - (int)*(const unsigned *)b;
}

int cuInit(unsigned flags)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    char *list = getenv("TEST_GPU_BUSES");
    unsigned buses[MOST];
    size_t all = 0;

    if (flags || !list)
        abort();
    while (*list && all < MOST)
        buses[all++] = (unsigned)strtoul(list, &list, 16);
    if (order && strcmp(order, "PCI_BUS_ID") == 0)
        qsort(buses, all, sizeof *buses, ascending);

    list = getenv("CUDA_VISIBLE_DEVICES");
    for (size_t i = 0; !list && i < all; i++)
        visible[count++] = buses[i];
    /* An entry that names no GPU ends the list. */
    for (char *entry; count < MOST && (entry = strsep(&list, ",")) && *entry;) {
        size_t index = strtoul(entry, NULL, 10);
        if (strncmp(entry, "GPU-", 4) == 0)
            visible[count++] = (unsigned)strtoul(entry + 4, NULL, 16);
        else if (index < all)
            visible[count++] = buses[index];
        else
            break;
    }
    return count ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *devices)
{
    *devices = count;
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return 0;
}

int cuDeviceGetPCIBusId(char *text, int room, int device)
{
    snprintf(text, (size_t)room, "0000:%02X:00.0", visible[device]);
    return 0;
}
