/* What the library binds, and the mock driver has no use for. */
#include "config.h"

#include "device/cuda_driver.h"

#undef cuMemPrefetchAsync
#undef cuStreamUpdateCaptureDependencies

#define QUOTE(name) #name
#define LACK_AS(own, name)                                                                         \
    __attribute__((weak)) int own(void) __asm__(QUOTE(name));                                      \
    int own(void)                                                                                  \
    {                                                                                              \
        return CUDA_ERROR_NOT_SUPPORTED;                                                           \
    }
#define LACK(name) LACK_AS(lacks_##name, name)

MS_CUDA_CALLS(LACK)
LACK(cuStreamGetCaptureInfo_v2)
LACK_AS(lacks_prefetch, cuMemPrefetchAsync)
LACK_AS(lacks_update_dependencies, cuStreamUpdateCaptureDependencies)
