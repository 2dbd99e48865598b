/* Exits with 0 if the cuda back end can run here, and with 77 if not. Needs no launcher. */
#include "config.h"

#ifdef MS_HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

int main(void)
{
    int devices = 0;

#ifdef MS_HAVE_CUDA
    if (cudaGetDeviceCount(&devices) != cudaSuccess)
        devices = 0;
#endif
    return devices ? 0 : 77;
}
