/* Wrappers around the driver's functions, by which the library learns what CUDA cannot be asked:
 * which copies are pending, and whether a launch or a capture is about to begin. They run on the
 * program's threads, also before MPI_Init. */
#include "config.h"

#include <string.h>

#include "device/cuda_driver.h"

static CUstream either(CUstream stream, CUstream default_stream)
{
    return stream ? stream : default_stream;
}

/* Each of these is the body of a wrapper: it makes the driver's call, and declares its result. */

#define MEMOP(call, default_stream, to, from)                                                      \
    CUresult result = call;                                                                        \
    if (!result) {                                                                                 \
        ms_cuda_note_memop(default_stream, to, from);                                              \
    }

#define LAUNCH(call, default_stream, stream)                                                       \
    ms_cuda_begin_launch();                                                                        \
    CUresult result = ms_cuda_end_launch(call, either(stream, default_stream))

#define BEGIN(call, default_stream, stream)                                                        \
    ms_cuda_add_capture();                                                                         \
    CUresult result = call;                                                                        \
    if (result) {                                                                                  \
        ms_cuda_remove_capture();                                                                  \
    }

/* A capture that has failed ends with an error. */
#define END(call, default_stream, stream)                                                          \
    bool was_capturing = ms_cuda_is_capturing(either(stream, default_stream));                     \
    CUresult result = call;                                                                        \
    if (was_capturing && !ms_cuda_is_capturing(either(stream, default_stream))) {                  \
        ms_cuda_remove_capture();                                                                  \
    }

/* The rows' names are pasted or quoted at once, since cuda.h defines some as macros. */
#define MS_MEMOP(name, ...) TWINS(MEMOP, #name, own_##name, _ptds, __VA_ARGS__)
#define MS_LAUNCH(name, ...) TWINS(LAUNCH, #name, own_##name, _ptsz, __VA_ARGS__)
#define MS_BEGIN(name, ...) TWINS(BEGIN, #name, own_##name, _ptsz, __VA_ARGS__)
#define MS_END(name, ...) TWINS(END, #name, own_##name, _ptsz, __VA_ARGS__)
#define TWINS(body, name, own, suffix, ...)                                                        \
    ROW(body, name, own, CU_STREAM_LEGACY, __VA_ARGS__)                                            \
    ROW(body, name #suffix, own##suffix, CU_STREAM_PER_THREAD, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): parameters and arguments come with theirs
#define ROW(body, name, own, default_stream, parameters, arguments, ...)                           \
    static uintptr_t bare_##own;                                                                   \
    static CUresult own parameters                                                                 \
    {                                                                                              \
        body(((__typeof__(&own))bare_##own)arguments, default_stream, __VA_ARGS__);                \
        return result;                                                                             \
    }
// NOLINTEND(bugprone-macro-parentheses)
#include "device/cuda_wrappers.def"
#undef ROW

/* The runtime, and most other code, gets the driver's functions from these two. */
static uintptr_t bare_find, bare_find_v2;

static CUresult wrap_found(CUresult result, void **function)
{
    uintptr_t wrapper = result ? 0 : ms_cuda_wrapper_of((uintptr_t)*function);

    if (wrapper)
        *function = (void *)wrapper;
    return result;
}

static CUresult find(const char *name, void **function, int version, uint64_t flags)
{
    return wrap_found(((__typeof__(&find))bare_find)(name, function, version, flags), function);
}

static CUresult find_v2(const char *name, void **function, int version, uint64_t flags, void *why)
{
    return wrap_found(((__typeof__(&find_v2))bare_find_v2)(name, function, version, flags, why),
                      function);
}

static const struct wrapper {
    const char *name;
    void (*own)(void);
    uintptr_t *bare;
} wrappers[] = {
#define ROW(body, name, own, ...) {name, (void (*)(void))(own), &bare_##own},
#include "device/cuda_wrappers.def"
    {"cuGetProcAddress", (void (*)(void))find, &bare_find},
    {"cuGetProcAddress_v2", (void (*)(void))find_v2, &bare_find_v2},
    {0},
};

static uintptr_t lowest = UINTPTR_MAX, highest; /* of the driver's functions */

uintptr_t ms_cuda_wrap(const char *name, uintptr_t bare)
{
    const struct wrapper *wrapper = wrappers;

    while (wrapper->name && strcmp(wrapper->name, name) != 0)
        wrapper++;
    if (wrapper->name) {
        *wrapper->bare = bare;
        lowest = MS_MIN(lowest, bare);
        highest = MS_MAX(highest, bare);
    }
    return (uintptr_t)wrapper->own;
}

uintptr_t ms_cuda_wrapper_of(uintptr_t bare)
{
    const struct wrapper *wrapper = wrappers;

    if (bare < lowest || bare > highest)
        return 0;
    while (wrapper->name && *wrapper->bare != bare)
        wrapper++;
    return (uintptr_t)wrapper->own;
}
