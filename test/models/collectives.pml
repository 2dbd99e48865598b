/* How the kernels of a collective agree, for Spin. It follows collective_kernel.h. Each rank takes
 * either route for each collective, and the general one may end without its peers. All ranks or
 * none do a collective by kernels, nobody's cells are overwritten too early, and nobody waits for
 * ever. A header stands for the cells that go with it. */
#ifndef RANKS
#define RANKS 2
#endif
#ifndef COLLECTIVES
#define COLLECTIVES 4
#endif
#define BY_KERNELS 1
#define BY_ENGINE 2

#ifdef ONE_HALF
#define HALF 0
#else
#define HALF (done % 2)
#endif
#define AT(to, from) ((to * 2 + HALF) * RANKS + from)
#define TAG (done + started[rank] + 1)
#define HAS_HEADER(from) (from >= RANKS || headers[AT(rank, from % RANKS)] == TAG)
#define HAS_ALL (HAS_HEADER(0) && HAS_HEADER(1) && HAS_HEADER(2))
#define HAS_VOTE(from) (votes[AT(rank, from)] == 2 * TAG + 1)
#define PEER(n) ((rank + n) % RANKS)

byte headers[RANKS * 2 * RANKS];
byte votes[RANKS * 2 * RANKS]; /* twice the tag, plus 1 to go on */
byte started[RANKS];
byte routes[COLLECTIVES];
byte hurried; /* a bit for each collective */

/* The fence keeps the read of the header behind that of the count. */
inline look_for_refusal(peer) {
#ifdef NO_FENCE
    !HAS_HEADER(peer) -> is_refused = started[peer] > started[rank]
#else
    started[peer] > started[rank] && !HAS_HEADER(peer) -> is_refused = !HAS_HEADER(peer)
#endif
}

inline await_headers() {
    is_refused = false;
    do
    :: is_refused -> goes_on = false; break
    :: atomic { !is_refused && HAS_ALL -> goes_on = true }; break
    :: atomic { !is_refused && hurried >> number & 1 -> goes_on = false }; break
    :: look_for_refusal(PEER(1))
    :: look_for_refusal(PEER((RANKS - 1)))
    od
}

inline vote() {
    for (i : 1 .. RANKS - 1) {
        votes[AT(PEER(i), rank)] = 2 * TAG + goes_on
    };
    for (i : 1 .. RANKS - 1) {
        if
        :: !goes_on
        :: atomic { goes_on && votes[AT(rank, PEER(i))] / 2 == TAG -> goes_on = votes[AT(rank, PEER(i))] % 2 }
        :: atomic { goes_on && votes[AT(rank, PEER(i))] / 2 != TAG && !HAS_HEADER(PEER(i)) -> goes_on = false }
        fi
    }
}

/* As in plain_kernel.h: it votes on seeing all headers, and goes ahead on seeing all votes, or else
 * begins again in the full kernel. */
inline vote_plainly() {
    for (i : 1 .. RANKS - 1) {
        votes[AT(PEER(i), rank)] = 2 * TAG + 1
    };
    if
    :: atomic { HAS_VOTE(PEER(1)) && HAS_VOTE(PEER((RANKS - 1))) -> goes_on = true }
    :: goes_on = HAS_ALL; vote()
    fi
}

inline take_route(route) {
    assert(routes[number] == 0 || routes[number] == route);
    routes[number] = route
}

proctype stream(byte rank) {
    byte number, done, i;
    bool goes_on, is_refused;

    for (number : 0 .. COLLECTIVES - 1) {
        if
        :: goes_on = false
        :: for (i : 0 .. RANKS - 1) {
                headers[AT(i, rank)] = TAG
            };
            if
            :: atomic { hurried >> number & 1 && HAS_ALL } -> vote_plainly()
            :: await_headers();
#ifndef NO_VOTE
                if
                :: hurried >> number & 1 -> vote()
                :: else
                fi
#endif
            fi
        fi;
        atomic {
            if
            :: goes_on -> assert(HAS_ALL); take_route(BY_KERNELS); done++
            :: else -> take_route(BY_ENGINE); started[rank]++
            fi;
            i = 0
        }
    }
}

init {
    byte rank;

    atomic {
        select (hurried : 0 .. (1 << COLLECTIVES) - 1);
        for (rank : 0 .. RANKS - 1) {
            run stream(rank)
        }
    }
}
