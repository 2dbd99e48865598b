/* Times the blocks' copies, from one end of a copy to the next. */
#include "links.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Assumed, and not measured. */
static const double block_rate = 16e9; /* 32 KiB in flight, for 2 us */
static const double pcie_read_cost = 2;
static const double peer_rate_across_sockets = 8e9, host_rate_across_sockets = 64e9;

enum link {
    OUT_OF_GPU,
    INTO_GPU = OUT_OF_GPU + GPUS,
    OF_PAIR = INTO_GPU + GPUS,
    PEERS_ACROSS = OF_PAIR + GPUS * GPUS, /* from each socket */
    HOST_ACROSS = PEERS_ACROSS + 2,
    LINKS = HOST_ACROSS + 2
};

/* A copy, or without bytes, a wait. */
struct action {
    struct copy copy;
    unsigned channel, peers;
};

struct use {
    int link;
    double weight; /* bytes on it for each of the copy's */
};

struct block {
    int gpu;
    size_t next, end; /* of its actions */
    bool has_arrived; /* at its wait */

    /* Of the copy that is under way. */
    double left, rate, most_rate;
    struct use uses[3 * 2 * GPUS];
    int use_count;
};

static struct action *actions;
static size_t action_count, action_room;
static struct block blocks[GPUS * MS_MOST_BLOCKS];
static int block_count;
static unsigned arrivals[GPUS][MS_RING_CHANNELS];

/* ---- Describing ---- */

void begin_block(int gpu)
{
    blocks[block_count++] = (struct block){gpu, .next = action_count, .end = action_count};
}

static void add_action(struct action action)
{
    if (action_count == action_room)
        CHECK((actions = reallocarray(actions, action_room = 2 * action_room + 1, sizeof action)));
    actions[action_count++] = action;
    blocks[block_count - 1].end = action_count;
}

void add_copy(const struct copy *copy)
{
    if (copy->bytes > 0)
        add_action((struct action){.copy = *copy});
}

void add_wait(unsigned channel, unsigned peers)
{
    add_action((struct action){.channel = channel, .peers = peers});
}

/* ---- Links ---- */

static double capacity_of(const struct machine *machine, int link)
{
    if (link >= HOST_ACROSS)
        return host_rate_across_sockets;
    if (link >= PEERS_ACROSS)
        return peer_rate_across_sockets;
    return link >= OF_PAIR ? machine->gpu_rate / (machine->gpus - 1) : machine->gpu_rate;
}

static void use(struct block *block, int link, double weight)
{
    block->uses[block->use_count++] = (struct use){link, weight};
}

/* One of the two is the block's own GPU, and the other is not. */
static void route(const struct machine *machine, struct block *block, int from, int to)
{
    const bool is_between_peers = from < ON_HOST && to < ON_HOST;
    const bool is_pcie_read = machine->wiring == PCIE && is_between_peers && to == block->gpu;
    const int socket = socket_of(machine, from % GPUS);

    CHECK(is_between_peers || machine->wiring == PCIE);
    if (machine->wiring == MESH) {
        use(block, OF_PAIR + from * GPUS + to, 1);
        return;
    }
    if (from < ON_HOST)
        use(block, OUT_OF_GPU + from, is_pcie_read ? pcie_read_cost : 1);
    if (to < ON_HOST)
        use(block, INTO_GPU + to, is_pcie_read ? pcie_read_cost : 1);
    if (machine->wiring == PCIE && socket != socket_of(machine, to % GPUS))
        use(block, (is_between_peers ? PEERS_ACROSS : HOST_ACROSS) + socket, 1);
}

/* ---- Blocks ---- */

static void begin_copy(const struct machine *machine, struct block *block, const struct copy *copy)
{
    int remote = 0;

    block->use_count = 0;
    for (int i = 0; i < copy->sources + copy->targets; i++) {
        const int place = copy->places[i];

        if (place == block->gpu)
            continue;
        route(machine, block, i < copy->sources ? place : block->gpu,
              i < copy->sources ? block->gpu : place);
        remote++;
    }
    block->left = copy->bytes;
    block->most_rate = block_rate / MS_MAX(remote, 1);
}

static bool have_peers_arrived(const struct machine *machine, const struct block *block,
                               const struct action *wait)
{
    for (int peer = 0; peer < machine->gpus; peer++)
        if (wait->peers >> peer & 1 &&
            arrivals[peer][wait->channel] < arrivals[block->gpu][wait->channel])
            return false;
    return true;
}

/* Goes on to the block's next copy, if it can. True if it has arrived at a wait on the way. */
static bool advance(const struct machine *machine, struct block *block)
{
    bool has_arrived = false;

    while (!(block->left > 0) && block->next < block->end) {
        const struct action *action = &actions[block->next];

        if (action->copy.bytes > 0) {
            begin_copy(machine, block, &action->copy);
        } else if (!block->has_arrived) {
            arrivals[block->gpu][action->channel]++;
            has_arrived = block->has_arrived = true;
            continue;
        } else if (!have_peers_arrived(machine, block, action)) {
            break;
        }
        block->has_arrived = false;
        block->next++;
    }
    return has_arrived;
}

/* Raises the rates of all copies together, and stops each at its first limit. */
static void share_links(const struct machine *machine, struct block **rising, int count)
{
    double spare[LINKS];
    double rate = 0;

    for (int link = 0; link < LINKS; link++)
        spare[link] = capacity_of(machine, link);
    while (count) {
        double load[LINKS] = {0};
        double rise = INFINITY;
        int kept = 0;

        for (int i = 0; i < count; i++) {
            rise = MS_MIN(rise, rising[i]->most_rate - rate);
            for (int k = 0; k < rising[i]->use_count; k++)
                load[rising[i]->uses[k].link] += rising[i]->uses[k].weight;
        }
        for (int link = 0; link < LINKS; link++)
            rise = load[link] > 0 ? MS_MIN(rise, spare[link] / load[link]) : rise;
        for (int link = 0; link < LINKS; link++)
            spare[link] -= rise * load[link];
        rate += rise;

        for (int i = 0; i < count; i++) {
            bool may_rise = rate < rising[i]->most_rate - 1;
            for (int k = 0; k < rising[i]->use_count; k++)
                may_rise = may_rise && spare[rising[i]->uses[k].link] > 1;
            rising[i]->rate = rate;
            if (may_rise)
                rising[kept++] = rising[i];
        }
        count = kept;
    }
}

/* Gives the seconds until the next copy ends, or 0 if none is under way. */
static double run_to_next_end(const struct machine *machine)
{
    static struct block *copying[COUNT_OF(blocks)];
    double seconds = INFINITY;
    int count = 0;

    for (bool again = true; again;) {
        again = false;
        for (struct block *block = blocks; block < blocks + block_count; block++)
            again = advance(machine, block) || again;
    }
    for (struct block *block = blocks; block < blocks + block_count; block++)
        if (block->left > 0)
            copying[count++] = block;
    share_links(machine, copying, count);

    for (const struct block *block = blocks; block < blocks + block_count; block++)
        seconds = block->left > 0 ? MS_MIN(seconds, block->left / block->rate) : seconds;
    for (struct block *block = blocks; block < blocks + block_count; block++)
        if (block->left > 0 && (block->left -= seconds * block->rate) < 1)
            block->left = 0;
    return count ? seconds : 0;
}

double seconds_on(const struct machine *machine)
{
    double total = 0;

    for (double seconds; (seconds = run_to_next_end(machine)) > 0;)
        total += seconds;
    for (const struct block *block = blocks; block < blocks + block_count; block++)
        CHECK(block->next == block->end); /* or it waits for ever */

    free(actions);
    actions = NULL;
    action_count = action_room = 0;
    block_count = 0;
    memset(arrivals, 0, sizeof arrivals);
    return total;
}
