/* Each rank's watchdog says in its inbox whether it is busy. Neighbours read that there, and the
 * lowest rank of a node answers for it to the other nodes. */
#include "config.h"

#include "p2p/growth.h"

#include "p2p/flow.h"
#include "p2p/pending.h"
#include "util/log.h"
#include "util/settings.h"

/* In patrols. */
enum {
    QUERY_AFTER = 3,
    GROW_AFTER = 6,
    QUERY_AGAIN_AFTER = 10,
    EACH_SECOND = 10,
    DEFAULT_STALL = 60 * EACH_SECOND
};

enum kind {
    QUERY, /* whether a rank of the node is busy */
    BUSY   /* one is; there is no other answer */
};

/* The engine's lock guards these. */
static int all_waiting; /* patrols in a row; negative after another node has been busy */
static uint64_t stuck;  /* patrols in a row in which a send has lacked credit */
static int stretches;

static void tell(const struct ms_peer *peer, enum kind kind)
{
    ms_flow_tell(peer, (struct ms_envelope){.protocol = MS_PROTOCOL_GROWTH, .kind = (uint8_t)kind});
}

static bool is_node_busy(const struct ms_fabric *fabric)
{
    for (int rank = 0; rank < fabric->size; rank++)
        if (fabric->neighbours[rank] && fabric->neighbours[rank]->inbox->is_busy)
            return true;
    return false;
}

static bool is_any_neighbour_busy(void)
{
    bool is_busy = false;

    for (struct ms_fabric *fabric = NULL; (fabric = ms_fabric_next(fabric));)
        is_busy = is_busy || is_node_busy(fabric);
    return is_busy;
}

static void query_other_nodes(void)
{
    for (struct ms_fabric *fabric = NULL; (fabric = ms_fabric_next(fabric));)
        for (int rank = 0; rank < fabric->size; rank++)
            if (fabric->nodes[rank] == rank && !fabric->neighbours[rank])
                tell(&(struct ms_peer){fabric, rank, &ms_remote}, QUERY);
}

static void grow_if_deadlocked(struct ms_flow_news news)
{
    if (!news.is_stuck || news.has_moved || is_any_neighbour_busy()) {
        all_waiting = 0;
    } else if (++all_waiting == QUERY_AFTER) {
        query_other_nodes();
    } else if (all_waiting == GROW_AFTER) {
        ms_info("all ranks wait while a send lacks credit, so more messages will be buffered");
        ms_flow_grow_pool();
        all_waiting = 0;
    }
}

/* After as long as a stall takes, and then after twice as long each time. */
static void stretch_if_stalled(bool is_stuck, bool is_relaxed)
{
    uint64_t stall =
        ms_settings.stall.value ? ms_settings.stall.value * EACH_SECOND : DEFAULT_STALL;

    stuck = is_stuck ? stuck + 1 : 0;
    if (stuck >> stretches >= stall) {
        ms_info("a send without credit has stalled, so more messages will be buffered");
        stretches++;
        stuck = 0;
    } else if (!is_stuck && is_relaxed && !ms_engine.pending_sends) {
        stretches = 0;
    }
    ms_flow_stretch_pool((int64_t)stretches * MS_FIRST_POOL);
}

void ms_growth_patrol(void)
{
    ms_engine_lock();
    struct ms_flow_news news = ms_flow_look();
    bool is_unattended = ms_pending_patrol();

    grow_if_deadlocked(news);
    stretch_if_stalled(news.is_stuck || is_unattended, news.is_relaxed);
    ms_engine_unlock();
}

bool ms_growth_deliver(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_peer peer;

    if (!ms_flow_find_peer(payload, &peer))
        return true;
    if (envelope->kind == BUSY)
        all_waiting = QUERY_AFTER - QUERY_AGAIN_AFTER;
    else if (is_node_busy(peer.fabric))
        tell(&peer, BUSY);
    ms_flow_let_go(&peer);
    return true;
}
