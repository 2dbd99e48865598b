/* Turns views into the parts of an attempt. */
#include "config.h"

#include "kernel_route/channel/parts.h"

#include <string.h>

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
    part->registration = ms_registration_take(endpoint, rkey, &builder->gate->registrations);
    if (part->registration && view.layout) {
        ms_rkey_of_block(words_of(view), &words);
        part->layout_registration =
            ms_registration_take(endpoint, &words, &builder->gate->registrations);
    }
    return part->registration && (part->layout_registration || !view.layout) ? part : NULL;
}
