/* The copy kernel of the cpu back end. It keeps the protocol of batch.h, as copy_kernel.cuh does.
 */
#include "config.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include <mpistream_device/reduce_ops.h>

#include "device/copier.h"
#include "device/cpu.h"
#include "device/guarded.h"
#include "util/arithmetic.h"
#include "util/wait.h"

enum {
    LANES = 4 /* a fixed count, which compilers turn into vector instructions */
};

#define PUT_DENSE(to, from) memcpy(to, &(from), sizeof(from))
#define PUT_PADDED(to, from) ((to)->value = (from).value, (to)->index = (from).index)
#define GET_DENSE(to, from) memcpy(&(to), from, sizeof(to))
#define GET_PADDED(to, from) ((to).value = (from)->value, (to).index = (from)->index)

#define DEFINE_REDUCE(name, GET, PUT)                                                              \
    static void reduce_##name(const struct ms_reduction *reduction, char *const *at)               \
    {                                                                                              \
        char *const *target = at + reduction->sources;                                             \
        ms_##name sum;                                                                             \
        ms_##name next;                                                                            \
                                                                                                   \
        for (uint64_t i = 0; i < reduction->count && reduction->mode == MS_REDUCE_ALL; i++) {      \
            GET(sum, (ms_##name *)at[reduction->sources - 1] + i);                                 \
            for (int s = reduction->sources - 2; s >= 0; s--) {                                    \
                GET(next, (ms_##name *)at[s] + i);                                                 \
                sum = ms_apply_##name(reduction->op, next, sum);                                   \
            }                                                                                      \
            for (int t = 0; t < reduction->targets; t++)                                           \
                PUT((ms_##name *)target[t] + i, sum);                                              \
        }                                                                                          \
        for (uint64_t i = 0; i < reduction->count && reduction->mode != MS_REDUCE_ALL; i++) {      \
            GET(sum, (ms_##name *)at[0] + i);                                                      \
            if (reduction->mode == MS_REDUCE_SCAN)                                                 \
                PUT((ms_##name *)target[0] + i, sum);                                              \
            for (int s = 1; s < reduction->sources; s++) {                                         \
                GET(next, (ms_##name *)at[s] + i);                                                 \
                next = ms_apply_##name(reduction->op, sum, next);                                  \
                PUT((ms_##name *)target[s] + i,                                                    \
                    *(reduction->mode == MS_REDUCE_SCAN ? &next : &sum));                          \
                sum = next;                                                                        \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static inline __attribute__((always_inline)) void combine_in_lanes_##name(                     \
        int op, const ms_##name *in, ms_##name *inout, size_t count)                               \
    {                                                                                              \
        ms_##name a[LANES];                                                                        \
        ms_##name b[LANES];                                                                        \
                                                                                                   \
        for (size_t i = 0; i + LANES <= count; i += LANES) {                                       \
            for (int k = 0; k < LANES; k++) {                                                      \
                GET(a[k], in + i + k);                                                             \
                GET(b[k], inout + i + k);                                                          \
                b[k] = ms_apply_##name(op, a[k], b[k]);                                            \
            }                                                                                      \
            for (int k = 0; k < LANES; k++)                                                        \
                PUT(inout + i + k, b[k]);                                                          \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void combine_##name(int op, const ms_##name *in, ms_##name *inout, size_t count)        \
    {                                                                                              \
        size_t i = count - count % LANES;                                                          \
        ms_##name a;                                                                               \
        ms_##name b;                                                                               \
                                                                                                   \
        if (op == MS_SUM)                                                                          \
            combine_in_lanes_##name(MS_SUM, in, inout, count);                                     \
        else if (op == MS_MINIMUM)                                                                 \
            combine_in_lanes_##name(MS_MINIMUM, in, inout, count);                                 \
        else if (op == MS_MAXIMUM)                                                                 \
            combine_in_lanes_##name(MS_MAXIMUM, in, inout, count);                                 \
        else                                                                                       \
            i = 0;                                                                                 \
        for (; i < count; i++) {                                                                   \
            GET(a, in + i);                                                                        \
            GET(b, inout + i);                                                                     \
            b = ms_apply_##name(op, a, b);                                                         \
            PUT(inout + i, b);                                                                     \
        }                                                                                          \
    }
#define DEFINE_DENSE(enumerator, name) DEFINE_REDUCE(name, GET_DENSE, PUT_DENSE)
#define DEFINE_PADDED(enumerator, name) DEFINE_REDUCE(name, GET_PADDED, PUT_PADDED)
MS_DENSE_TYPES(DEFINE_DENSE)
MS_PADDED_TYPES(DEFINE_PADDED)

void ms_cpu_combine(enum ms_reduce_type type, enum ms_reduce_op op, const void *in, void *inout,
                    size_t count)
{
#define COMBINE(enumerator, name)                                                                  \
    case enumerator:                                                                               \
        combine_##name(op, in, inout, count);                                                      \
        break;
    femode_t own = ms_arithmetic_enter(FE_DFL_MODE);
    switch (type) {
        MS_DENSE_TYPES(COMBINE)
        MS_PADDED_TYPES(COMBINE)
    default:
        ms_cpu_reduce_halves(
            &(struct ms_reduction){
                .count = count, .type = type, .op = op, .sources = 2, .targets = 1},
            (char *[]){(char *)in, inout, inout});
    }
    fesetmode(&own);
}

void ms_cpu_reduce(const struct ms_reduction *reduction)
{
#define ENTRY(enumerator, name) [enumerator] = reduce_##name,
    static void (*const reduces[])(const struct ms_reduction *,
                                   char *const *) = {MS_DENSE_TYPES(ENTRY) MS_PADDED_TYPES(ENTRY)};
    char *at[2 * MS_REDUCE_RANKS];

    for (int i = 0; i < reduction->sources + reduction->targets; i++)
        at[i] = ms_guarded_open(reduction->at[i]);

    femode_t own = ms_arithmetic_enter(FE_DFL_MODE);
    (reduction->type >= MS_F16 ? ms_cpu_reduce_halves : reduces[reduction->type])(reduction, at);
    fesetmode(&own);
}

/* A reduction begins with its last source. */
struct ms_vector ms_cpu_fold(enum ms_reduce_type type, enum ms_reduce_op op,
                             const struct ms_vector *operands, unsigned count)
{
#define SIZE(enumerator, name) [enumerator] = sizeof(ms_##name),
    static const uint8_t sizes[] = {MS_DENSE_TYPES(SIZE)[MS_F16] = 2, [MS_BF16] = 2};
    struct ms_reduction reduction;
    struct ms_vector result = {{0}};

    reduction.count = MS_VECTOR_BYTES / sizes[type];
    reduction.type = (uint8_t)type;
    reduction.op = (uint8_t)op;
    reduction.mode = MS_REDUCE_ALL;
    reduction.sources = (uint8_t)count;
    reduction.targets = 1;
    for (unsigned k = 0; k < count; k++)
        reduction.at[count - 1 - k] = (uintptr_t)&operands[k];
    reduction.at[count] = (uintptr_t)&result;
    ms_cpu_reduce(&reduction);
    return result;
}

/* The base of a layout may lie outside its allocation, so its first byte says where it is. */
static struct ms_view open_view(uint64_t at, uint64_t words, size_t skip, struct ms_layout *layout)
{
    layout->words = (int64_t *)ms_guarded_open(words);
    int64_t first = words ? ms_locate(layout->words, skip).disp : 0;

    return (struct ms_view){.at = ms_guarded_open(at + (uint64_t)first) - first,
                            .layout = words ? layout : NULL,
                            .skip = skip};
}

/* Threads, unlike kernels, may not write even the bytes that are there while others read them. */
static void copy_once(char *to, const char *from, size_t bytes)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    if (memcmp(to, from, bytes) != 0)
        memcpy(to, from, bytes);
    pthread_mutex_unlock(&lock);
}

_Thread_local bool ms_cpu_is_plain_copy;

void ms_cpu_run_move(const struct ms_move *move, const void *origin)
{
    uint64_t src = move->src + (move->flags ? (uintptr_t)origin : 0);
    size_t skip = move->skip;
    struct ms_layout to;
    struct ms_layout from;

    if (move->flags & MS_MOVE_REPEATED) {
        copy_once(ms_guarded_open(move->dst), ms_guarded_open(move->src), move->bytes);
        return;
    }
    if (move->flags & MS_MOVE_REDUCE) {
        assert(!ms_cpu_is_plain_copy);
        ms_cpu_reduce((const struct ms_reduction *)src);
        return;
    }

    /* A GPU would fault here. */
    assert((move->dst | src | skip | (move->dst_layout || move->src_layout ? move->bytes : 0)) %
               move->unit ==
           0);
    ms_copy_on_host(open_view(move->dst, move->dst_layout, skip, &to),
                    open_view(src, move->src_layout, skip, &from), move->bytes);
}

void ms_cpu_ring(const struct ms_doorbell_view *doorbell, uint32_t state)
{
    if (!doorbell->counter) {
        __atomic_store_n((uint32_t *)doorbell->at, state, __ATOMIC_RELEASE);
        return;
    }

    uint32_t *counter = (uint32_t *)ms_guarded_open(doorbell->counter);
    uint32_t turn = __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    __atomic_store_n((uint64_t *)doorbell->at + turn % MS_TICKETS,
                     (uint64_t)(turn + 1) << 32 | doorbell->ticket, __ATOMIC_RELEASE);
}

/* False if its patience runs out, of which a tick is a nanosecond here. */
static bool receive(const struct ms_mailbox *mailbox, uint32_t number, uint64_t patience,
                    struct ms_batch *batch)
{
    const uint64_t deadline = patience ? ms_now_ns() + patience : 0;
    const size_t head_bytes = MS_HEAD_WORDS * sizeof(uint32_t);
    struct ms_backoff backoff = {0};

    for (size_t i = 0; i < MS_HEAD_WORDS; i++) {
        uint64_t word;
        while ((word = __atomic_load_n(&mailbox->head[i], __ATOMIC_ACQUIRE)) >> 32 != number) {
            if (deadline && ms_now_ns() > deadline)
                return false;
            ms_backoff_pause(&backoff);
        }
        uint32_t payload = (uint32_t)word;
        memcpy((char *)batch + i * sizeof payload, &payload, sizeof payload);
    }
    if (batch->bytes > head_bytes)
        memcpy((char *)batch + head_bytes, (const char *)&mailbox->batch + head_bytes,
               batch->bytes - head_bytes);
    return true;
}

void ms_cpu_serve(const struct ms_slot_view *slot, uint64_t patience)
{
    struct ms_mailbox *mailbox = (struct ms_mailbox *)slot->mailbox;
    struct ms_counters *counters = (struct ms_counters *)ms_guarded_open(slot->counters);
    _Alignas(16) struct ms_batch batch;

    do {
        uint32_t number = counters->served + 1;
        if (!receive(mailbox, number, patience, &batch)) {
            __atomic_store_n(&mailbox->has_left, true, __ATOMIC_RELEASE);
            return;
        }
        for (uint32_t i = 0; i < batch.moves; i++)
            ms_cpu_run_move(&batch.move[i], &batch);
        counters->served = number;
        __atomic_store_n(&mailbox->done, number, __ATOMIC_RELEASE);
    } while (!(batch.flags & MS_BATCH_LEAVE));
}

void ms_cpu_kernel(const struct ms_launch *launch)
{
    for (uint32_t i = 0; i < launch->inline_words; i++)
        __atomic_store_n((uint64_t *)launch->inline_data + i,
                         UINT64_C(1) << 32 | ((uint32_t *)ms_guarded_open(launch->inline_from))[i],
                         __ATOMIC_RELEASE);
    for (uint32_t i = 0; i < launch->moves; i++)
        ms_cpu_run_move(&launch->move[i], launch);
    if (launch->count)
        __atomic_fetch_add((uint64_t *)ms_guarded_open(launch->count), 1, __ATOMIC_SEQ_CST);
    if (launch->rewind)
        __atomic_store_n((uint32_t *)launch->rewind, launch->rewind_to, __ATOMIC_RELAXED);
    if (launch->doorbell.at)
        ms_cpu_ring(&launch->doorbell, MS_DOORBELL_RUNG);
    if (launch->slot.mailbox)
        ms_cpu_serve(&launch->slot, launch->patience);
}
