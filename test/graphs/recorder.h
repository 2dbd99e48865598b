/* Stream capture and graphs for the cpu back end, which has neither by itself.
 *
 * The recorder is linked with the library's objects into a second libmpistream.so, which test/run
 * gives to the entries marked `recorder`. The harness looks this table up by name. */
#ifndef TEST_RECORDER_H
#define TEST_RECORDER_H

#include <stdbool.h>
#include <stddef.h>

#include <mpistream.h>

/* Other GPUs can map its memory, and it theirs, but no data arrives. */
#define TEST_CUT_OFF_GPU 'x'

/* A list of work, which does not change once its capture has ended. */
struct test_recording;

struct test_recorder {
    void (*begin)(MPIX_Stream stream);
    /* Makes `joiner` a part of the capture that `stream` is in. False if that is in none. */
    bool (*join)(MPIX_Stream joiner, MPIX_Stream stream);
    /* Frees `memory` with the graph that the stream is capturing. False if there is none. */
    bool (*own)(MPIX_Stream stream, void *memory);
    /* Gives the only reference. */
    struct test_recording *(*end)(MPIX_Stream stream);

    /* Whether both have the same kinds of node in the same order, as an update requires. */
    bool (*are_alike)(const struct test_recording *a, const struct test_recording *b);
    /* Branches run one after the other, in the order of capture. The launch holds a reference. */
    void (*launch)(struct test_recording *recording, MPIX_Stream stream);
    void (*retain)(struct test_recording *recording);
    void (*release)(struct test_recording *recording);

    /* Makes up one more GPU for this process, and has a fresh allocation lie on it. */
    void (*move_to_new_gpu)(const void *buffer, char gpu);
    /* How often this process has asked to map memory of another. */
    int (*count_mappings)(void);
    /* The next so many fail, as if an older one were in the way. */
    void (*refuse_mappings)(int count);
    /* While the GPU is full, the library gets no more of its memory. */
    void (*set_gpu_full)(bool is_full);
    /* From now on, closing a mapping never ends. */
    void (*hold_unmapping)(void);
    /* The kernels and stream memory operations that this thread has launched or captured. */
    int (*count_launches)(void);

    /* VMM memory, in an allocation that is unexportable: see test_vmm_map() and what follows it. */
    void (*map_piece)(char *at, size_t bytes, const char *same_as);
    void (*unmap_pieces)(char *at, size_t bytes);
    long (*count_imported)(void);
    /* Refuses to map the nth of the peers' pieces from now on, or with 0, none. */
    void (*refuse_piece)(int nth);
};

extern const struct test_recorder test_recorder;

#endif
