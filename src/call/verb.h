/* What a call does, whatever its form: blocking or not, enqueued or not. */
#ifndef MS_CALL_VERB_H
#define MS_CALL_VERB_H

#include <stdbool.h>

enum ms_verb {
#define MS_VERB(name, traits) name,
#include "call/verbs.def"
#undef MS_VERB
    MS_VERBS
};

enum ms_trait {
    MS_SENDS = 1 << 0,    /* a message */
    MS_RECEIVES = 1 << 1, /* a message */
    MS_COLLECTIVE = 1 << 2,
    MS_ROOTED = 1 << 3,       /* moves data, as it is, to or from a root */
    MS_NEIGHBORLY = 1 << 4,   /* follows the communicator's topology */
    MS_PERSONALIZED = 1 << 5, /* sends each peer a block of its own */
    MS_REDUCES = 1 << 6,
    MS_SYNCS_WINDOW = 1 << 7,
    MS_FLUSHES = 1 << 8,    /* completes one-sided operations at their origin */
    MS_NAMES_RANK = 1 << 9, /* synchronizes with one target */
    MS_FETCHES = 1 << 10,   /* brings data back from a window */
    /* In the separate memory model: makes the private copy's updates public, and the reverse. */
    MS_PUBLISHES = 1 << 11,
    MS_REFRESHES = 1 << 12
};

/* Whether the verb has all of the traits. */
static inline bool ms_verb_has(enum ms_verb verb, unsigned traits)
{
    static const unsigned traits_of[] = {
#define MS_VERB(name, traits) traits,
#include "call/verbs.def"
#undef MS_VERB
    };

    return (traits_of[verb] & traits) == traits;
}

static inline bool ms_verb_is_message(enum ms_verb verb)
{
    return ms_verb_has(verb, MS_SENDS) || ms_verb_has(verb, MS_RECEIVES);
}

#endif
