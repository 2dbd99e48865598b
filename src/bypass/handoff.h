/* A handoff: a message whose data stays in the sender's device memory, until the receiver pulls it.
 *
 * The MPI still matches it, and so keeps the order among all messages: in its place the sender
 * sends a placeholder, which has no data. The handoff is published first. A receiver that gets an
 * empty message from a neighbour claims that one's oldest handoff with the same context and tag,
 * and if there is none, the message really was empty. So that this holds, nothing is handed off
 * while an empty message that could be mistaken for it is under way. */
#ifndef MS_BYPASS_HANDOFF_H
#define MS_BYPASS_HANDOFF_H

#include "bypass/circle.h"
#include "device/copier.h"

static inline unsigned ms_tag_group(const struct ms_circle *circle, int tag)
{
    return (unsigned)((circle->context + (unsigned)tag) % MS_TAG_GROUPS);
}

/* Handoffs are numbered from 1, across the neighbours. */
static inline struct ms_handoff *ms_handoff_at(uint32_t number)
{
    return &ms_neighbours.all[(number - 1) / MS_HANDOFFS]
                .desk->handoffs[(number - 1) % MS_HANDOFFS];
}

static inline struct ms_view ms_handoff_desk_view(const struct ms_handoff *handoff)
{
    struct ms_desk *desk = ms_neighbours.all[handoff->sender].desk;

    return ms_view_of_host(desk->spills[handoff - desk->handoffs]);
}

/* The sender's side, in offer.c. */

/* What a sender keeps of a handoff. */
struct ms_offered;

/* Before an empty message is sent. Of a persistent one the starts are not seen. Takes NULL. */
void ms_handoff_count_empty(struct ms_circle *circle, int rank, int tag, bool persistent);

/* Gives NULL if the message has to go through the MPI. It may queue a copy, which has to be done
 * before the handoff is published. */
int ms_handoff_prepare(struct ms_circle *circle, int rank, int tag, const struct ms_buffer *buffer,
                       struct ms_copier *copier, struct ms_offered **offered);
void ms_handoff_publish(struct ms_offered *offered);

/* Whether the program's buffer is free again. */
bool ms_handoff_has_left(struct ms_offered *offered);

/* Makes it so, unless the receiver is pulling. True if it has queued a copy, which has to be done
 * before ms_handoff_reoffer(). */
bool ms_handoff_spill(struct ms_offered *offered, struct ms_copier *copier);
void ms_handoff_reoffer(struct ms_offered *offered);

/* Once the data has left, or in place of publishing it. */
void ms_handoff_release(struct ms_offered *offered);

/* On any thread: serves receivers that cannot map their data, and frees what has been taken. */
void ms_handoff_patrol(void);

/* Waits until every handoff has been taken, or never will be. */
void ms_handoff_drain(void);

/* The receiver's side, in claim.c. The caller keeps other threads out. */

/* Whether any handoff to this rank is unclaimed. */
bool ms_handoff_any(void);

/* The one that an empty message from the neighbour would stand for, or NULL. */
struct ms_handoff *ms_handoff_peek(const struct ms_circle *circle, const struct ms_neighbour *from,
                                   int tag);

/* The same, for an empty message that has been received. */
struct ms_handoff *ms_handoff_claim(const struct ms_circle *circle, const struct ms_neighbour *from,
                                    int tag);

/* The data of a handoff, while it is being pulled. */
struct ms_pull {
    struct ms_view from;
    struct ms_mapping *mapping;
};

/* False if it has to be tried again later. device is that of the receive buffer, or NULL. */
bool ms_handoff_begin_pull(struct ms_handoff *handoff, struct ms_device *device,
                           struct ms_pull *pull);
void ms_handoff_end_pull(struct ms_handoff *handoff, const struct ms_pull *pull);

#endif
