/* A kernel of the program's that uses matched requests: one source for a GPU and a cpu stream. */
#ifndef TEST_CALLS_H
#define TEST_CALLS_H

#include <mpistream_device.h>

enum {
    MOST_HANDLES = 8
};

enum call_verb {
    START,
    WAIT,
    READY,   /* all partitions of the first handle */
    ARRIVED, /* likewise, until they have */
    ROUNDS   /* in each, *output + 1 becomes *input, and all are started and waited for */
};

struct calls {
    enum call_verb verb;
    MPIX_Prequest handles[MOST_HANDLES];
    int count;
    int first, partitions, rounds;
    int by_blocks; /* a block takes each partition, and not a thread */
    unsigned *input, *output;
    int *error; /* gets any error class */
};

/* The caller is one of so many that share the partitions. A leader is the first of its block. */
#ifdef __CUDACC__
__device__
#endif
    static inline void
    make_calls(const struct calls *calls, int index, int sharers, int leads)
{
    int err = 0;

    for (int round = 0; round < (calls->verb == ROUNDS ? calls->rounds : 1) && !err; round++) {
        if (calls->verb == ROUNDS && leads)
            *calls->input = *calls->output + 1;
        for (int i = 0; i < calls->count && !err && (calls->verb == START || calls->verb == ROUNDS);
             i++)
            err = MPIX_Pstart(calls->handles[i]);
        for (int i = 0; i < calls->count && !err && (calls->verb == WAIT || calls->verb == ROUNDS);
             i++)
            err = MPIX_Pwait(calls->handles[i]);
    }
    for (int i = index; i < calls->partitions && !err; i += sharers) {
        const int partition = calls->first + calls->partitions - 1 - i;
        int flag = calls->verb == READY;

        if (flag)
            err = calls->by_blocks ? MPIX_Pready_block(partition, *calls->handles)
                                   : MPIX_Pready(partition, *calls->handles);
        while (!flag && !err)
            err = calls->by_blocks ? MPIX_Parrived_block(*calls->handles, partition, &flag)
                                   : MPIX_Parrived(*calls->handles, partition, &flag);
    }
    if (err)
        *calls->error = err;
}

#ifdef __CUDACC__
extern "C" {
#endif
/* Each gives a cudaError_t. */
int load_calls(void);
int launch_calls(const struct calls *calls, void *stream);
#ifdef __CUDACC__
}
#endif

#endif
