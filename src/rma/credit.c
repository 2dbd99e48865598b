/* Asks for credit, and gives it. */
#include "config.h"

#include "rma/credit.h"

#include "p2p/flow.h"

enum {
    ASK_EVERY = 512 << 10 /* bytes */
};

bool ms_credit_charge(struct ms_rma *rma, struct ms_packet *packet)
{
    struct ms_rma_peer *peer = &rma->peers[packet->peer];
    size_t bytes = peer->uncredited + sizeof *packet + packet->bulk.bytes;

    if (bytes < ASK_EVERY) {
        peer->uncredited = bytes;
        return true;
    }
    if (peer->awaits_credit && !ms_rma_take_signal(rma, packet->peer, MS_CREDITED))
        return false;
    packet->head.credit = (uint32_t)MS_MIN(bytes, UINT32_MAX);
    peer->awaits_credit = true;
    peer->uncredited = 0;
    return true;
}

static void grant(struct ms_rma *rma, struct ms_packet *packet)
{
    ms_list_remove(&rma->creditors, &packet->credit_link);
    ms_packet_tell(rma, packet->peer, MS_PACKET_SIGNAL, MS_EPOCH_NONE, MS_CREDITED);
}

void ms_credit_hear(struct ms_rma *rma, struct ms_packet *packet)
{
    if (!packet->head.credit)
        return;
    ms_list_append(&rma->creditors, &packet->credit_link);
    ms_credit_lend(rma);
}

void ms_credit_lend(struct ms_rma *rma)
{
    MS_EACH(link, &rma->creditors) {
        struct ms_packet *packet = MS_CONTAINER(link, struct ms_packet, credit_link);

        if (!(packet->has_loan = ms_flow_borrow(packet->head.credit)))
            return;
        grant(rma, packet);
    }
}

void ms_credit_repay(const struct ms_packet *packet)
{
    if (packet->has_loan)
        ms_flow_repay(packet->head.credit);
}

void ms_credit_settle(struct ms_rma *rma, struct ms_packet *packet)
{
    if (packet->head.credit && !packet->has_loan)
        grant(rma, packet);
    ms_credit_repay(packet);
}
