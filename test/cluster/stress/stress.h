/* Random legal programs.
 *
 * A program is a row of epochs, each with its own threads, streams and communicators. A thread
 * makes steps. All ranks draw the same steps in the same order, and each rank draws for itself how
 * it makes its calls. A step has a start and a finish, between which other steps may come.
 *
 * The program would end even if every call blocked, so a hang is the library's. */
#ifndef TEST_STRESS_H
#define TEST_STRESS_H

#include "../../lib/collective.h"

enum {
    MOST_THREADS = 4,
    LINES = 2,     /* of a thread */
    CHANNELS = 6,  /* likewise */
    MOST_OPEN = 3, /* steps */
    CLAIMS = 256,  /* statuses that a line holds unchecked */
    SLACK = 512,   /* bytes that a buffer may need beside its message */
    OUTER_BUDGET = 10 * MIB,
    INNER_BUDGET = 1 * MIB,
    LINE_BYTES = OUTER_BUDGET + (MOST_OPEN - 1) * INNER_BUDGET
};

/* What a status should say. */
struct claim {
    int step;
    bool holds; /* false for a send's */
    int source, tag, bytes;
};

/* A stream, and the memory that is used in its order. */
struct line {
    struct test_queue *q;
    char *memory[TEST_MAX_KINDS];
    size_t used;
    MPI_Status statuses[CLAIMS];
    struct claim claims[CLAIMS];
    int claimed;
};

struct channel {
    MPI_Comm comm;
    struct line *line;
    int rank, size, color;
    bool plain;    /* not a stream communicator */
    bool streamed; /* on this rank it has the line's stream */
    bool shared;   /* with the other threads */
};

/* Which communicators get the steps. */
enum comms {
    ALL_COMMS,
    STREAM_COMMS,
    PLAIN_COMMS
};

struct thread {
    int index;
    char label[32];
    uint64_t common, own; /* random sequences: the same on all ranks, and not */
    uint64_t delays;      /* a third, which changes nothing else in the program */
    enum comms comms;
    bool is_calm; /* for a spell, nearly all calls are such as kernels can make among themselves */
    bool serial;  /* nothing may need two streams to run side by side */
    struct line lines[LINES];
    struct channel channels[CHANNELS];
    int steps;
    long quota;      /* operations that all ranks together have yet to make */
    long operations; /* that this rank has made */
    long sums;       /* of floating point, and a hash of their results */
    uint64_t digest;
};

struct step {
    struct thread *thread;
    struct channel *channel;
    int number;
    uint64_t common; /* the same on the channel's ranks */
    int budget;      /* bytes of memory that any rank may still take */
    int count;       /* of messages */
    int round, rounds;
    int depth;
};

/* ---- draw.c: choices, memory and checks ---- */

/* True once in `times`. */
bool agree(struct step *step, int times);
bool choose(struct step *step, int times);
/* Likewise, for what takes the general route. It is rare in a calm spell. */
bool choose_odd(struct step *step, int times);
bool choose_enqueue(struct step *step);
/* A length of which the step can afford so many buffers. */
int agree_length(struct step *step, int buffers);
/* Memory of some kind, until the step is over. */
char *take(struct step *step, size_t bytes, int alignment);
char *take_of_kind(struct step *step, enum test_kind kind, size_t bytes, int alignment);
/* The pattern of one piece of data in the current round. */
int seed_of(const struct step *step, int piece);

void expect(struct step *step, const char *buffer, size_t from, size_t to, int seed);
void expect_ints(struct step *step, const char *buffer, size_t count, int seed, int weight);
/* Statuses that stay valid until settle() checks them. */
MPI_Status *claim_statuses(struct step *step, int count, const struct claim *claims);
void settle(struct thread *thread, struct line *line);
void settle_all(struct thread *thread);

/* Sometimes lets the other ranks get ahead. */
void be_late(struct step *step);
/* Comes before a legacy call that uses a buffer. */
void before_legacy(struct step *step);
/* Decides between the two forms of the next call. */
bool enqueues(struct step *step, const char *call);
/* Completes the requests, in one of the many ways. */
void complete(struct step *step, int count, MPI_Request *requests, const struct claim *claims);

/* Prints a line if TEST_TRACE is set. */
void trace(const struct step *step, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- Steps. Each calls meanwhile() between its first start and finish. ---- */

enum {
    MOST_MESSAGES = 12
};

void step_messages(struct step *step);
void step_race(struct step *step);
void step_collective(struct step *step);
void meanwhile(struct step *step);

/* Interludes do not. The first makes one of any kind. */
void step_interlude(struct step *step);
void step_freed_send(struct step *step);
void step_freed_receive(struct step *step);
void step_one_tag(struct step *step);
void step_copy_first(struct step *step);
void step_sum(struct step *step);

/* Makes steps until the thread's quota is used up. */
void *run_thread(void *thread);
void channel_open(struct channel *channel, MPI_Comm comm);

#endif
