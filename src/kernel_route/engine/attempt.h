/* The kernel route, as the engine sees it: a gate whose launch first attempts its tasks.
 *
 * The tasks are made and prepared as for the general route, but not packed. If the attempt
 * declines, the gate has them packed and starts them, and the same launch serves it. */
#ifndef MS_KERNEL_ROUTE_ENGINE_ATTEMPT_H
#define MS_KERNEL_ROUTE_ENGINE_ATTEMPT_H

#include "engine/gate.h"

enum ms_gate_path {
    MS_GATE_PATH_GENERAL,
    MS_GATE_PATH_ATTEMPT,
    MS_GATE_PATH_QUIET /* the gate needs only its place in the order, and has an event for a
                        * doorbell
                        */
};

/* A gate that is being planned. */
struct ms_gate_builder {
    struct ms_gate *gate;
    uint64_t capture;
    bool may_attempt;              /* its stream may wait in a spinning kernel */
    bool replaces;                 /* the gate before it, whose entries it begins with */
    bool is_awaited;               /* nothing lies between it and a wait for all its tasks */
    size_t put, offered, received; /* about the bytes that a plain copy moves in the time of each */
    unsigned blocks;               /* 0, unless the route knows better than those say */
    bool all_blocks_stay;
    struct ms_attempt attempt;
};

static inline size_t ms_gate_builder_weight(const struct ms_gate_builder *builder)
{
    return MS_MAX(builder->put + builder->offered, builder->received);
}

/* How a kind of task takes the route. */
struct ms_kernel_route {
    /* With the stream's order, for a gate whose tasks are all of this kind and one communicator. */
    enum ms_gate_path (*plan)(struct ms_gate_builder *builder);
    /* Likewise, for each entry of a gate on the general route. True if the stream has to wait until
     * the engine has started it. */
    bool (*forgo)(const struct ms_gate_builder *builder, const struct ms_entry *entry);

    /* With the engine's lock: finishes what has been done, and marks the entries that the gate must
     * not start. There is no report of a success that the stream has not waited for. */
    void (*conclude)(struct ms_gate *gate, enum ms_attempt_result result,
                     const struct ms_report *report);
    /* Likewise: starts a suspended task, if the stream has passed its start. */
    void (*wake)(struct ms_task *task);

    /* Whether a legacy start of a prepared task with device memory gains by being deferred. */
    bool (*may_defer)(const struct ms_task *task);

    /* Starts that follow each other in a capture, or are deferred, become one gate. */
    bool shares_nodes;
};

/* Sets gate->route and the attempt, or on the general route, whether the gate holds the stream. */
enum ms_gate_path ms_attempt_plan(struct ms_gate_builder *builder, bool *holds);

/* The grid that an attempt needs, also should it decline, on a GPU with so many processes. */
unsigned ms_attempt_blocks(const struct ms_gate_builder *builder, unsigned sharers);

/* With the engine's lock: acts on the result of a gate that has rung. False while there is none.
 */
bool ms_attempt_decide(struct ms_gate *gate);

/* Of a gate that is undecided: the rank that its kernel waits for. */
int ms_attempt_awaited(const struct ms_gate *gate);

#endif
