/* On a model of three machines, the kernels' copies for a collective of 64 MiB take little more
 * than the links allow. It prints each time over that least one. The plans, the grids and the order
 * of the copies are the library's. */
#include "links.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/cpu.h"
#include "device/guarded.h"
#include "engine/launch_list.h"
#include "kernel_route/channel/ring.h"
#include "kernel_route/coll/edges.h"
#include "transport/reach.h"
#include "util/settings.h"

enum {
    BYTES = 64 << 20, /* of the longer buffer */
    ROOT = 1,
    BLOCKS_OF_GPU = 3 * 132
};

/* Over PCIe a ring would be close to the least, but for an all-to-all. Our first steps only fill
 * the rings, and our last only drain them. */
static const struct machine machines[] = {{"8 on a switch", SWITCH, 8, 450e9, 1.25},
                                          {"4 in a mesh", MESH, 4, 450e9, 1.25},
                                          {"8 on PCIe", PCIE, 8, 25e9, 1.2}};

static const struct collective {
    const char *name;
    enum ms_verb verb;
    bool has_blocks; /* its count is of one rank's */
} collectives[] = {
    {"broadcast", MS_BCAST, false},    {"allgather", MS_ALLGATHER, true},
    {"all-to-all", MS_ALLTOALL, true}, {"reduce-scatter", MS_REDUCE_SCATTER_BLOCK, true},
    {"reduce", MS_REDUCE, false},      {"allreduce", MS_ALLREDUCE, false}};

static struct rank {
    char *memory; /* the send buffer, the receive buffer and the ring */
    struct ms_endpoint endpoint;
    struct ms_device_inbox *inbox;
    struct ms_channel channel;
    struct ms_attempt model;
    struct ms_region region;
    struct ms_block ring;
} ranks[GPUS];

struct trial trial;

void fail(const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "FAILED in %s on %d ranks: ", trial.name, trial.ranks);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _Exit(1);
}

/* ---- The ranks ---- */

int place_of(uint64_t address)
{
    for (int rank = 0; rank < trial.ranks; rank++) {
        if (address - (uintptr_t)ranks[rank].memory < 2L * BYTES + MS_KERNEL_RING_BYTES)
            return rank;
        if (address - (uintptr_t)ranks[rank].endpoint.inbox->host_ring < MS_KERNEL_RING_BYTES)
            return ON_HOST + rank;
    }
    fail("a copy reaches %#lx, which no rank has", address);
}

/* The linker sends the library's calls here. All ranks have the same addresses. */
// NOLINTBEGIN(bugprone-reserved-identifier)
const struct ms_block *__wrap_ms_device_ring(void)
{
    return &ranks[current].ring;
}

uint16_t __wrap_ms_registration_take(struct ms_endpoint *peer, const struct ms_rkey *rkey,
                                     bool is_captured, struct ms_registrations *registrations)
{
    (void)peer, (void)rkey, (void)is_captured, (void)registrations;
    ms_registration_table[1] = 1;
    return 1;
}
// NOLINTEND(bugprone-reserved-identifier)

static void announce_gpu(const struct machine *machine, int gpu, struct ms_gpus *gpus)
{
    struct ms_gpu_topology *topology = &gpus->cards->topology;

    gpus->count = 1;
    gpus->cards->has_kernels = true;
    *gpus->cards->uuid = (char)(gpu + 1);
    *topology = (struct ms_gpu_topology){(uint32_t)gpu, .socket = socket_of(machine, gpu) + 1};
    for (int peer = 0; peer < machine->gpus && machine->wiring == PCIE; peer++)
        topology->pcie_peers[topology->pcie_peer_count++] = (uint32_t)peer;
}

static void open_rank(const struct machine *machine, int index)
{
    struct rank *rank = &ranks[index];
    struct ms_device *device = ms_cpu_device();

    *rank = (struct rank){.endpoint = {.inbox = calloc(1, sizeof *rank->endpoint.inbox),
                                       .trials = {{MS_TRIAL_PASSED}}},
                          .inbox = calloc(1, sizeof *rank->inbox)};
    CHECK(rank->endpoint.inbox && rank->inbox);
    CHECK(!ms_guarded_alloc(2L * BYTES + MS_KERNEL_RING_BYTES, true, (void **)&rank->memory));
    rank->region = (struct ms_region){.base = rank->memory + 2L * BYTES, .exported = true};
    rank->ring =
        (struct ms_block){.at = rank->region.base, .region = &rank->region, .pool = &device->arena};
    announce_gpu(machine, index, &rank->endpoint.inbox->gpus);
    comms[index].group->fabric->neighbours[index] = &rank->endpoint;
}

static void connect_rank(int index)
{
    struct rank *rank = &ranks[index];

    rank->model = (struct ms_attempt){.inbox = (uintptr_t)rank->inbox,
                                      .route = (uintptr_t)&ms_home->zeroed->route,
                                      .rank = (uint8_t)index,
                                      .ranks = (uint8_t)trial.ranks};
    rank->channel = (struct ms_channel){.comm = &comms[index],
                                        .control = rank->endpoint.inbox->controls,
                                        .model = &rank->model,
                                        .rank = index,
                                        .ranks = trial.ranks,
                                        .connected = (1U << trial.ranks) - 1};
    for (int peer = 0; peer < trial.ranks; peer++)
        rank->channel.peers[peer] = (struct ms_channel_peer){
            &ranks[peer].endpoint, .control = ranks[peer].endpoint.inbox->controls};
}

static void close_rank(int index)
{
    ms_guarded_free(ranks[index].memory);
    free(ranks[index].endpoint.inbox);
    free(ranks[index].inbox);
}

/* ---- One collective ---- */

/* Gives the grid. */
static unsigned plan(const struct collective *collective, struct ms_attempt *attempt)
{
    const MPI_Count count = BYTES / (int)sizeof(float) / (collective->has_blocks ? trial.ranks : 1);
    const struct ms_call call = {.name = collective->name,
                                 .verb = collective->verb,
                                 .send = {ranks[current].memory, count, MPI_FLOAT},
                                 .recv = {ranks[current].memory + BYTES, count, MPI_FLOAT},
                                 .comm = MPI_COMM_WORLD,
                                 .op = MPI_SUM,
                                 .root = ROOT};
    struct ms_gate gate = {.copier.device = ms_home};
    struct ms_gate_builder builder = {.gate = &gate};
    struct ms_place place = {.device = ms_home};
    struct ms_launch_list launches = {.place = &place, .sharers = 1};
    struct ms_task *task;

    if (ms_collective_make(&call, &comms[current], NULL, &task))
        fail("rank %d is refused: %s", current, ms_error_forget());
    ms_attempt_begin(&builder, &ranks[current].channel, MS_ATTEMPT_LARGE_COLLECTIVE);
    CHECK(ms_edges_add(&builder, &ranks[current].channel, ms_collective_of(task)));
    ms_launch_list_plan_attempt(&launches, &builder);
    *attempt = builder.attempt;
    ms_task_release(task);
    return launches.blocks;
}

/* Over the busiest GPU's links, one way. */
static double least_bytes(enum ms_verb verb)
{
    const double of_others = (double)BYTES * (trial.ranks - 1) / trial.ranks;

    if (verb == MS_BCAST || verb == MS_REDUCE)
        return BYTES;
    return verb == MS_ALLREDUCE ? 2 * of_others : of_others;
}

/* The first plans tell the peers of the host rings. */
static double time_over_least(const struct machine *machine, const struct collective *collective,
                              unsigned *blocks)
{
    static struct ms_attempt attempts[GPUS];

    for (int round = 0; round < 2; round++)
        for (current = 0; current < trial.ranks; current++)
            blocks[current] = plan(collective, &attempts[current]);
    trace_attempts(attempts, blocks, trial.ranks);
    return seconds_on(machine) * machine->gpu_rate / least_bytes(collective->verb);
}

static bool uses_links_well(const struct machine *machine, const struct collective *collective)
{
    unsigned blocks[GPUS] = {0};

    trial.name = collective->name;
    const double ratio = time_over_least(machine, collective, blocks);
    printf("%-14s %-15s %3u blocks %6.2f of the least, at most %.2f\n", machine->name,
           collective->name, *blocks, ratio, machine->most);
    CHECK(ratio > 0.999); /* or some data has not moved */
    return ratio <= machine->most;
}

int main(void)
{
    int failures = 0;
    int provided;

    PMPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    ms_settings.kernels.value = ms_settings.map_buffers.value = true;
    ms_settings.map_limit.value = SIZE_MAX / 2;
    ms_memory_devices_seen = true;
    ms_cpu_device()->blocks = BLOCKS_OF_GPU;
    CHECK(!ms_registration_open(ms_cpu_device()));

    for (const struct machine *machine = machines; machine < machines + COUNT_OF(machines);
         machine++) {
        trial.ranks = machine->gpus;
        cluster_open();
        ms_reach_announce();
        for (int rank = 0; rank < trial.ranks; rank++)
            open_rank(machine, rank);
        for (int rank = 0; rank < trial.ranks; rank++)
            connect_rank(rank);
        for (int i = 0; i < COUNT_OF(collectives); i++)
            failures += !uses_links_well(machine, &collectives[i]);
        for (int rank = 0; rank < trial.ranks; rank++)
            close_rank(rank);
        cluster_close();
    }
    PMPI_Finalize();
    return failures > 0;
}
