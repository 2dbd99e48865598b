/* A launch list: the launches that make up one gate. The engine may destroy the gate as soon as
 * they are made, so this holds all that they need. */
#ifndef MS_ENGINE_LAUNCH_LIST_H
#define MS_ENGINE_LAUNCH_LIST_H

#include "kernel_route/engine/attempt.h"

enum {
    MS_SPIN_UP_TO = 4 << 20 /* bytes: more need a larger grid than may be kept spinning */
};

struct ms_launch_list {
    const struct ms_place *place;
    struct ms_launch ring;      /* the last early moves, and the doorbell */
    struct ms_attempt *attempt; /* if given, the only launch */
    void *replaces;             /* the node whose place that only launch takes */
    struct ms_slot *slot;
    uint32_t go;
    size_t bytes;
    unsigned launches, blocks, sharers;
    bool takes_turns; /* the GPU is time-sliced among processes */
    bool may_spin, spin, tail, reduces, vacuous;
    bool is_start; /* its gate does not wait for the tasks to complete */
    bool rung;
};

/* Whether a kernel may wait for peers there. */
bool ms_launch_list_may_spin(const struct ms_device *device);

void ms_launch_list_begin(struct ms_launch_list *launches, const struct ms_place *place);

/* Chooses the launches. With holds, the stream waits at least until the tasks are started. */
void ms_launch_list_plan(struct ms_launch_list *launches, const struct ms_gate *gate, bool holds);
void ms_launch_list_plan_attempt(struct ms_launch_list *launches, struct ms_gate_builder *builder);

/* Gives the gate its doorbell and its slot, and makes the launches that precede those. */
int ms_launch_list_equip(struct ms_launch_list *launches, struct ms_gate *gate);

/* After the gate has been submitted. */
int ms_launch_list_perform(struct ms_launch_list *launches);

#endif
