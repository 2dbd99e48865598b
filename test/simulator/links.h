/* A model of the links between a node's GPUs, and of the blocks that copy over them.
 *
 * Each block makes its copies one after the other. All copies that are under way share the links
 * fairly, and nothing has a latency. */
#ifndef TEST_LINKS_H
#define TEST_LINKS_H

#include "simulator.h"

enum {
    GPUS = MS_CHANNEL_RANKS,
    ON_HOST = GPUS /* added to a rank for the host memory of its socket */
};

enum wiring {
    SWITCH, /* a link between each GPU and a switch */
    MESH,   /* a link for each pair */
    PCIE    /* a link between each GPU and its socket, of which there are two */
};

struct machine {
    const char *name;
    enum wiring wiring;
    int gpus;
    double gpu_rate; /* bytes a second, each way, of all a GPU's links together */
    double most;     /* times the least, that a collective may take */
};

static inline int socket_of(const struct machine *machine, int gpu)
{
    return 2 * gpu / machine->gpus;
}

/* So many bytes are read from each source and written to each target, all at once. Each is a rank's
 * GPU, or ON_HOST. */
struct copy {
    double bytes;
    int sources, targets;
    int places[2 * GPUS];
};

/* ---- links.c ---- */

/* These three describe what the blocks do: begin one, give it a copy, and have it wait until the
 * peers, a bit for each, have come as far in a channel of the rings. */
void begin_block(int gpu);
void add_copy(const struct copy *copy);
void add_wait(unsigned channel, unsigned peers);

/* Runs the blocks, and forgets them. */
double seconds_on(const struct machine *machine);

/* ---- kernels.c ---- */

/* Describes the blocks of the ranks' attempts, by running the kernels' own code. */
void trace_attempts(const struct ms_attempt *attempts, const unsigned *blocks, int ranks);

/* ---- links_are_well_used.c ---- */

int place_of(uint64_t address);

#endif
