/* Opens, connects and closes channels.
 *
 * A channel has a control block in the process's shared memory. Peers that are connected hold
 * references to the control block, since their kernels write to its board and its inbox, and their
 * engines read its outbox. So a control block keeps that memory, and is used again only when all
 * have let go. */
#include "config.h"

#include "kernel_route/channel/channel.h"

#include "engine/engine.h"
#include "kernel_route/channel/ring.h"
#include "transport/reach.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    FOR_GOOD = 1 << 30 /* added to a count of started collectives, it refuses all that follow */
};

struct ms_list ms_channels;

static struct ms_map by_context;

/* Guards the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_block *inboxes[MS_CHANNELS];
static bool is_outbox_pinned[MS_CHANNELS];
static uint16_t generations[MS_CHANNELS];

struct ms_channel *ms_channel_find(uint64_t context)
{
    return ms_map_get(&by_context, context);
}

bool ms_channel_is_possible(const struct ms_comm *comm, const struct ms_device *device)
{
    return ms_settings.kernel_route.value && device->has_kernels && comm->group &&
           !comm->stream_counts && comm->group->local_count <= MS_CHANNEL_RANKS &&
           (!ms_home || ms_home == device);
}

void ms_channel_publish(const struct ms_comm *comm)
{
    struct ms_channel *channel = comm->channel;

    if (!channel)
        return;
    ms_board_set(&ms_channel_board(channel)->running, comm->running);
    for (int sequence = 0; sequence < MS_SEQUENCES; sequence++)
        ms_board_set(&ms_channel_board(channel)->started[sequence], comm->started[sequence]);
}

int ms_channel_demand_looks(struct ms_channel *channel)
{
    struct ms_channel_state *state = (struct ms_channel_state *)channel->model->lock;
    const uint64_t generation = channel->model->mark >> 16;

    if (channel->always_looks)
        return MPI_SUCCESS;

    int err = ms_copy_now(
        (struct ms_view){.at = (char *)&state->collective.always_looks, .device = ms_home},
        ms_view_of_host(&generation), sizeof generation);
    channel->always_looks = !err;
    return err;
}

/* ---- Connecting ---- */

/* The peer gets a reference to our control block with the greeting. Its kernels match nothing until
 * that has arrived, since our earlier envelopes were not counted. */
static void say_hello(struct ms_channel *channel, struct ms_channel_peer *peer)
{
    struct ms_envelope hello = {.protocol = MS_PROTOCOL_CHANNEL,
                                .context = channel->comm->context,
                                .from = ms_self->id,
                                .source = channel->rank,
                                .index = (int16_t)(channel->control - ms_self->inbox->controls)};

    channel->control->refs++;
    channel->outbox->envelopes[peer - channel->peers]++;
    ms_board_add(&peer->control->board.engine.pending, 1);
    ms_must(
        ms_peer_send(&(struct ms_peer){.endpoint = peer->endpoint}, &hello, ms_view_of_host(NULL)));
}

/* Without a mapping, the two still talk through the engine. */
static void connect_to(struct ms_channel *channel, int place)
{
    struct ms_channel_peer *peer = &channel->peers[place];
    struct ms_board *board = ms_channel_board(channel);
    struct ms_view inbox;

    if (ms_reach_is_untried(peer->endpoint, &peer->control->inbox, ms_home)) {
        channel->untried |= 1U << place;
        return;
    }
    if (!ms_endpoint_can_map(peer->endpoint, ms_home) ||
        !ms_ipc_open(peer->endpoint, &peer->control->inbox, ms_home, &inbox, &peer->mapping)) {
        if (!(channel->unreached >> place & 1))
            ms_info("%s: kernels cannot reach rank %d", channel->comm->name,
                    channel->comm->group->local[place]);
        channel->unreached |= 1U << place;
        return;
    }
    channel->unreached &= ~(1U << place);
    ms_board_set(&board->boards[place], (uintptr_t)&peer->control->board);
    ms_board_set(&board->inboxes[place], (uintptr_t)inbox.at);
    channel->connected |= 1U << place;
}

static void connect_tried(struct ms_channel *channel)
{
    ms_engine_lock();
    for (unsigned due = atomic_exchange(&channel->untried, 0); due; due &= due - 1)
        connect_to(channel, __builtin_ctz(due));
    ms_engine_unlock();
}

void ms_channel_patrol(void)
{
    if (!ms_home)
        return;
    ms_engine_lock();
    MS_EACH(link, &ms_channels) {
        struct ms_channel *channel = MS_CONTAINER(link, struct ms_channel, link);
        for (unsigned due = channel->unreached & ~channel->untried; due; due &= due - 1)
            connect_to(channel, __builtin_ctz(due));
    }
    ms_engine_unlock();
}

/* Takes a reference to the control block. */
static void meet(struct ms_channel *channel, int place, struct ms_channel_control *control)
{
    struct ms_channel_peer *peer = &channel->peers[place];

    peer->control = control;
    peer->outbox = &peer->endpoint->inbox->outboxes[control - peer->endpoint->inbox->controls];
    say_hello(channel, peer);
    connect_to(channel, place);
}

/* A reference to the process's control block for a context, if its inbox is ready. */
static struct ms_channel_control *find_control(struct ms_inbox *inbox, uint64_t context)
{
    for (struct ms_channel_control *control = inbox->controls;
         control < inbox->controls + MS_CHANNELS; control++) {
        int refs = control->context == context ? control->refs : 0;
        while (refs && !atomic_compare_exchange_weak(&control->refs, &refs, refs + 1))
            ;
        if (refs && control->context == context && ms_board_get(&control->board.ready))
            return control;
        if (refs)
            control->refs--;
    }
    return NULL;
}

/* Once is enough: a peer that gets ready later greets us. */
void ms_channel_greet(struct ms_channel *channel)
{
    if (channel->has_greeted || !ms_board_get(&ms_channel_board(channel)->ready))
        return;
    for (int place = 0; place < channel->ranks; place++) {
        const struct ms_channel_peer *peer = &channel->peers[place];
        struct ms_channel_control *control =
            peer->control ? NULL : find_control(peer->endpoint->inbox, channel->comm->context);
        if (control)
            meet(channel, place, control);
    }
    channel->has_greeted = true;
}

bool ms_channel_deliver(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_channel *channel = ms_channel_find(envelope->context);
    struct ms_channel_control *control =
        &ms_endpoint_find(envelope->from)->inbox->controls[envelope->index];

    (void)payload;
    if (channel && !channel->peers[envelope->source].control)
        meet(channel, envelope->source, control);
    else
        control->refs--;
    if (!channel)
        return true;
    channel->peers[envelope->source].delivered++;
    ms_board_add(&ms_channel_board(channel)->engine.pending, -1);
    return true;
}

/* ---- Closing ---- */

static void close_channel(struct ms_comm *comm)
{
    struct ms_channel *channel = comm->channel;

    ms_engine_lock();
    ms_list_remove(&ms_channels, &channel->link);
    ms_map_remove(&by_context, comm->context);
    for (int sequence = 0; sequence < MS_SEQUENCES; sequence++)
        comm->started[sequence] += FOR_GOOD;
    ms_channel_publish(comm);
    comm->channel = NULL;
    comm->ops = NULL;
    ms_engine_unlock();

    for (int place = 0; place < channel->ranks; place++) {
        ms_ipc_release(channel->peers[place].mapping);
        if (channel->peers[place].control)
            channel->peers[place].control->refs--;
    }
    channel->control->context = 0;
    channel->control->refs--;
    free(channel->model);
    free(channel);
}

static const struct ms_comm_ops comm_ops = {.destroy = close_channel};

void ms_channel_close_all(void)
{
    while (ms_channels.first)
        close_channel(MS_CONTAINER(ms_channels.first, struct ms_channel, link)->comm);
    ms_map_clear(&by_context, NULL);

    struct ms_device *home = ms_home;
    bool is_alive = home && !home->ops->check(home);
    ms_error_forget();
    for (int i = 0; i < MS_CHANNELS; i++) {
        if (is_alive && is_outbox_pinned[i])
            home->ops->unpin(home, &ms_self->inbox->outboxes[i]);
        is_outbox_pinned[i] = false;
        ms_block_release(inboxes[i]);
        inboxes[i] = NULL;
    }
    ms_rings_close(is_alive);
    for (struct ms_endpoint *endpoint = ms_endpoints; endpoint; endpoint = endpoint->next)
        if (is_alive && endpoint->are_controls_pinned)
            home->ops->unpin(home, endpoint->inbox->controls);
    ms_registration_close();
}

/* ---- Opening ---- */

static int pin_once(void *at, size_t bytes, bool *is_pinned)
{
    struct ms_device *home = ms_home;
    int err = *is_pinned ? MPI_SUCCESS : home->ops->pin(home, at, bytes);

    *is_pinned = !err;
    return err;
}

static int get_memory(struct ms_channel *channel, long index)
{
    struct ms_device *home = ms_home;
    int err = pin_once(channel->outbox, sizeof *channel->outbox, &is_outbox_pinned[index]);

    for (int place = 0; place < channel->ranks && !err; place++) {
        struct ms_endpoint *endpoint = channel->peers[place].endpoint;
        err = pin_once(endpoint->inbox->controls, sizeof endpoint->inbox->controls,
                       &endpoint->are_controls_pinned);
    }
    if (!err && !inboxes[index])
        err = ms_pool_get(&home->arena, sizeof(struct ms_device_inbox), &inboxes[index]);
    return err;
}

static bool has_far_peer(const struct ms_channel *channel)
{
    const struct ms_device *home = ms_home;
    bool is_far = false;

    for (int place = 0; place < channel->ranks; place++) {
        const struct ms_endpoint *peer = channel->peers[place].endpoint;
        is_far = is_far || !peer->inbox->has_device[home->ops->index] ||
                 !ms_reach_shares_gpu(peer, home);
    }
    return is_far;
}

static void take_control(struct ms_channel *channel, long index)
{
    struct ms_channel_control *control = channel->control;

    /* kernel_route/p2p/fifo.c takes this 1 back, once it has counted what the engine has. */
    control->board = (struct ms_board){.engine.pending = 1};
    memset(channel->outbox->host.tails, 0, sizeof channel->outbox->host.tails);
    memset(channel->outbox->envelopes, 0, sizeof channel->outbox->envelopes);
    for (int place = 0; place < MS_CHANNEL_RANKS; place++)
        control->host_rings[place] = 0;
    ms_rkey_of_block(inboxes[index], &control->inbox);
    control->refs = 1;
    control->context = channel->comm->context;

    *channel->model = (struct ms_attempt){
        .inbox = (uintptr_t)inboxes[index]->at,
        .board = (uintptr_t)&control->board,
        .outbox = (uintptr_t)channel->outbox,
        .registrations = (uintptr_t)ms_registration_table,
        .lock = (uintptr_t)&ms_home->zeroed->route.channels[index],
        .route = (uintptr_t)&ms_home->zeroed->route,
        .mark = (uint32_t)(generations[index] = generations[index] % (UINT16_MAX - 1) + 1) << 16,
        .flags = has_far_peer(channel) ? MS_FAR : 0,
        .rank = (uint8_t)channel->rank,
        .ranks = (uint8_t)channel->ranks};
}

static int open_channel(struct ms_comm *comm, long index)
{
    const struct ms_group *group = comm->group;
    struct ms_channel *channel = ms_aligned_alloc(sizeof *channel);
    struct ms_attempt *model = ms_malloc(sizeof *model);
    int err = MPI_SUCCESS;

    if (!channel || !model) {
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a channel");
        goto free_channel;
    }
    *channel = (struct ms_channel){.comm = comm,
                                   .control = &ms_self->inbox->controls[index],
                                   .outbox = &ms_self->inbox->outboxes[index],
                                   .model = model,
                                   .rank = group->local_rank,
                                   .ranks = group->local_count};
    for (int place = 0; place < channel->ranks; place++)
        channel->peers[place].endpoint = ms_group_peer(group, group->local[place]).endpoint;
    if ((err = get_memory(channel, index)))
        goto free_channel;

    ms_engine_lock();
    if (!(err = ms_map_put(&by_context, comm->context, channel))) {
        take_control(channel, index);
        ms_list_append(&ms_channels, &channel->link);
        comm->ops = &comm_ops;
        comm->channel = channel;
        ms_channel_publish(comm);
    }
    ms_engine_unlock();
    if (!err)
        return MPI_SUCCESS;

free_channel:
    free(model);
    free(channel);
    return err;
}

struct ms_channel *ms_channel_get(struct ms_comm *comm, struct ms_device *device, bool may_open)
{
    if (comm->shuns_kernels || !ms_channel_is_possible(comm, device))
        return NULL;
    if (comm->channel && comm->channel->untried)
        connect_tried(comm->channel);
    if (comm->channel || !may_open)
        return comm->channel;

    long index = 0;
    pthread_mutex_lock(&lock);
    while (index < MS_CHANNELS && ms_self->inbox->controls[index].refs)
        index++;
    int err = ms_home ? MPI_SUCCESS : ms_registration_open(device);
    if (!err && ms_home == device && index < MS_CHANNELS)
        err = open_channel(comm, index);
    pthread_mutex_unlock(&lock);

    if (err) {
        const char *cause = ms_error_forget();
        ms_info("%s takes the general route: %s", comm->name, cause);
        comm->shuns_kernels = true;
    }
    return comm->channel;
}
