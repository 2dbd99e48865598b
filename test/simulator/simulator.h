/* Runs the library's collectives for many ranks in one process.
 *
 * Plans, schedules, datatypes and arithmetic are the library's. Point-to-point transfers, gates and
 * workers are simulated, and act in a random order. Device memory is the cpu back end's, which
 * faults when the host touches it. */
#ifndef TEST_SIMULATOR_H
#define TEST_SIMULATOR_H

#include "config.h"

#include "coll/algorithm.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum {
    EACH_UP_TO = 130, /* ranks */
    MOST_RANKS = 1024
};

enum layout {
    ONE_NODE,
    RANK_PER_NODE,
    EVEN,   /* as many nodes as can have the same number of ranks, above one */
    UNEVEN, /* of one rank, then two, then three... */
    HALVES,
    INTERLEAVED, /* over three nodes */
    LAYOUTS
};

enum memory {
    HOST,
    DEVICE,
    UNEXPORTABLE,
    /* On the device, but the odd rank... */
    ODD_ON_HOST,
    ODD_CANNOT_MAP,
    ODD_WITHOUT_POOL, /* ...finds no block to stand in for unexportable memory */
    MEMORIES
};

enum op {
    SUM,
    USER_SUM,
    USER_ORDERED, /* does not commute */
    OPS
};

enum topology {
    TORUS,
    GRID,
    MULTIGRAPH,
    TOPOLOGIES
};

/* One collective call of all the ranks. */
struct trial {
    int ranks;
    enum layout layout;
    enum ms_verb verb;
    const char *name;
    enum ms_timing timing;
    int count; /* of 32-bit elements in a block */
    int root;
    bool widens; /* as a sum of half precision does */
    bool in_place;
    bool gaps;       /* the datatype has a word of padding before each element */
    bool rendezvous; /* a large send completes only once it is matched */
    enum op op;
    enum topology topology;
    enum memory memory;
    int odd; /* the first rank of a node */
    uint32_t salt;
};

extern struct trial trial;

/* Describes the trial, and exits. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define CHECK(claim) ((claim) ? (void)0 : fail("%s:%d: %s is false", __FILE__, __LINE__, #claim))

int random_below(int limit);

/* ---- cluster.c ---- */

extern struct ms_comm comms[MOST_RANKS];
extern int node_of[MOST_RANKS]; /* the first rank on each rank's node */
extern int current;             /* the rank that the library is running for */
extern struct ms_inbox inbox;   /* of every rank, as its neighbours see it */

/* For the trial's ranks and layout. */
void cluster_open(void);
void cluster_close(void);

/* The neighbour on a rank's edge in the trial's topology, or MPI_PROC_NULL. */
int edge_count(void);
int neighbour(int rank, int edge, bool incoming);

/* ---- engine.c ---- */

struct counts {
    long messages, kernel_reductions;
    long most_messages, most_bytes; /* that any one rank has sent */
    long network_bytes;             /* from one node to another */
};

/* Starts each rank's task, and runs until all are complete. */
struct counts engine_run(struct ms_task *const *tasks);

/* ---- model.c ---- */

void model_open(void);
void model_close(void);

/* The elements in a block of a rank's send buffer. */
int block_length(int rank, int block);

/* Places a rank's buffers and gives its call. Ranks come in order, as they do for the check. */
struct ms_call model_call(int rank);
void model_fill(int rank);
void model_check(int rank);

/* ---- formulas.c ---- */

/* What the algorithms that the tasks have chosen should take. Notes the rows of the tables. */
struct counts expected_counts(struct ms_task *const *tasks);

/* Whether every row has run: for each of its verbs, and with each outcome of its vote. */
bool all_rows_ran(void);

#endif
