/* NVTX is a header of the CUDA Toolkit's, which finds the profiler by itself. */
#include "config.h"

#include "device/nvtx.h"

#if defined(MS_HAVE_CUDA) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxDomainHandle_t domain;

static void make_domain(void)
{
    domain = nvtxDomainCreateA("mpistream");
}

uint64_t ms_nvtx_begin(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};

    pthread_once(&once, make_domain);
    return nvtxDomainRangeStartEx(domain, &event);
}

void ms_nvtx_end(uint64_t range)
{
    if (range)
        nvtxDomainRangeEnd(domain, range);
}
#else
uint64_t ms_nvtx_begin(const char *name)
{
    (void)name;
    return 0;
}

void ms_nvtx_end(uint64_t range)
{
    (void)range;
}
#endif
