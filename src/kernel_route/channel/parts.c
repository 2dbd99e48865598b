/* Turns views into the parts of an attempt. */
#include "config.h"

#include "kernel_route/channel/parts.h"

#include <string.h>

#include "kernel_route/channel/ring.h"

void ms_attempt_begin(struct ms_gate_builder *builder, const struct ms_channel *channel,
                      enum ms_attempt_kind kind)
{
    memcpy(&builder->attempt, channel->model, ms_attempt_bytes(0));
    builder->attempt.kind = (uint8_t)kind;
    builder->attempt.mark |= (uint16_t)builder->capture;
}

static const struct ms_block *words_of(struct ms_view view)
{
    return ms_layout_copy_on(view.layout, view.device)->words;
}

struct ms_attempt_part *ms_attempt_add(struct ms_gate_builder *builder, enum ms_role role, int peer,
                                       struct ms_view view, size_t bytes)
{
    struct ms_attempt *attempt = &builder->attempt;
    size_t *weights[] = {&builder->put, &builder->offered, &builder->received};
    unsigned place = role == MS_ROLE_PUT     ? attempt->puts
                     : role == MS_ROLE_OFFER ? attempt->sends
                                             : attempt->part_count;
    struct ms_attempt_part *part = &attempt->parts[place];

    if (place < attempt->part_count)
        memmove(part + 1, part, (attempt->part_count - place) * sizeof *part);
    attempt->puts += role == MS_ROLE_PUT;
    attempt->sends += role != MS_ROLE_RECEIVE;
    attempt->part_count++;
    attempt->needs |= 1U << peer;

    *part = (struct ms_attempt_part){
        .source.at = (uintptr_t)view.at, .bytes = (uint32_t)bytes, .peer = (uint8_t)peer};
    if (view.layout)
        part->source.layout = (uintptr_t)words_of(view)->at + view.layout->unit;
    if (role != MS_ROLE_OFFER || peer != attempt->rank)
        *weights[role] += ms_view_weight(&view, bytes);
    return part;
}

/* Turns an address into the peer's if that is known, which spares the kernel a read of host memory.
 * Else it gives the registration by which the kernel will. So it does for a graph's message from
 * VMM memory, whose registration may be withdrawn; a collective looks at the count of those
 * instead. False if there is none. */
static bool translate(struct ms_gate_builder *builder, struct ms_endpoint *peer,
                      const struct ms_rkey *rkey, uint64_t *at, uint16_t *registration)
{
    const bool is_captured = ms_gate_is_captured(builder->gate);
    const uint16_t number =
        ms_registration_take(peer, rkey, is_captured, &builder->gate->registrations);
    const bool lasts =
        !rkey->is_vmm || !is_captured || builder->attempt.kind != MS_ATTEMPT_MESSAGES;
    const uint64_t shift = number && lasts ? ms_registration_table[number] : 0;

    if (shift)
        *at += shift - 1;
    else
        *registration = number;
    return number;
}

struct ms_attempt_part *ms_attempt_offer(struct ms_gate_builder *builder,
                                         const struct ms_channel *channel, int peer,
                                         struct ms_view view, size_t bytes,
                                         const struct ms_rkey *rkey)
{
    struct ms_attempt_part *part = ms_attempt_add(builder, MS_ROLE_OFFER, peer, view, bytes);
    struct ms_endpoint *endpoint = channel->peers[peer].endpoint;
    struct ms_rkey words;

    if (peer == channel->rank)
        return part;
    builder->attempt.flags |= MS_OFFERS;
    if (!translate(builder, endpoint, rkey, &part->source.at, &part->registration))
        return NULL;
    if (!view.layout)
        return part;
    ms_rkey_of_block(words_of(view), &words);
    return translate(builder, endpoint, &words, &part->source.layout, &part->layout_registration)
               ? part
               : NULL;
}

struct ms_attempt_part *ms_attempt_relay(struct ms_gate_builder *builder,
                                         const struct ms_channel *channel, int peer,
                                         struct ms_view view, size_t bytes)
{
    const struct ms_block *ring = ms_device_ring();
    struct ms_attempt *attempt = &builder->attempt;
    struct ms_rkey rkey;

    if (!ring)
        return NULL;
    attempt->ring = (uintptr_t)ring->at;
    attempt->messages.relayed |= UINT64_C(1) << attempt->sends;
    builder->put += ms_view_weight(&view, bytes);

    struct ms_attempt_part *part = ms_attempt_add(builder, MS_ROLE_OFFER, peer, view, bytes);
    if (peer == channel->rank)
        return part;
    ms_rkey_of_block(ring, &rkey);
    attempt->flags |= MS_OFFERS;
    part->registration =
        ms_registration_take(channel->peers[peer].endpoint, &rkey,
                             ms_gate_is_captured(builder->gate), &builder->gate->registrations);
    return part->registration ? part : NULL;
}
