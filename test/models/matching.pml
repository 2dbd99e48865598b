/* How a kernel and its engine keep out of each other's way, for Spin. It follows
 * ms_ask_for_matching() and ms_look() in fifo_kernel.h, which plain_message_kernel.h repeats, take()
 * in fifo.c, and ask_for() in suspended.c.
 * No message is taken twice or out of order, and not both run the epoch.
 *
 * The engine's accesses are sequentially consistent. The kernel's stores to host memory arrive at
 * any time and in any order, until it fences or ends. */
#define MESSAGES 3
#define TAKING 1

/* A head is twice the count of messages, plus TAKING. */
byte kernel_head, engine_head, pending;
bool claimed, woken;

byte next_message;
bool has_kernel_run, has_engine_run;

/* The kernel's stores that are on their way. */
bool is_head_posted, is_claim_posted;
byte posted_head;

#define LATER(a, b) ((a / 2 > b / 2 -> a / 2 : b / 2) * 2)

inline land_head() {
    if
    :: is_head_posted -> kernel_head = posted_head; is_head_posted = false
    :: else
    fi
}

inline land_claim() {
    if
    :: is_claim_posted -> claimed = true; is_claim_posted = false
    :: else
    fi
}

inline flush() {
    atomic { land_head(); land_claim() }
}

inline post_head(value) {
    atomic { posted_head = value; is_head_posted = true }
}

inline take_message(head) {
    atomic { assert(head / 2 == next_message); next_message++; head = head + 2 }
}

active proctype bus() {
end:
    do
    :: atomic { is_head_posted -> land_head() }
    :: atomic { is_claim_posted -> land_claim() }
    od
}

active proctype kernel() {
    byte head, seen, launch;
    bool is_barred;

    for (launch : 1 .. MESSAGES) {
        post_head(head + TAKING);
        if
        :: launch == 1 -> is_claim_posted = true
        :: else
        fi;
#ifndef NO_FENCE
        flush();
#endif
        /* The words of a look are read in no order. */
        if
        :: seen = engine_head; is_barred = pending; is_barred = is_barred || (launch == 1 && woken)
        :: is_barred = launch == 1 && woken; is_barred = is_barred || pending; seen = engine_head
        fi;
        is_barred = is_barred || seen % 2;
        head = LATER(head, seen);
        if
        :: !is_barred && head / 2 < MESSAGES -> take_message(head)
        :: else
        fi;
        post_head(head);
        flush();

        has_kernel_run = has_kernel_run || (launch == 1 && !is_barred);
        assert(!(has_kernel_run && has_engine_run))
    }
}

active proctype waker() {
end:
    !claimed;
    woken = true;
#ifndef NO_SECOND_LOOK
end_second:
    !claimed;
#endif
    has_engine_run = true;
    assert(!has_kernel_run)
}

active proctype engine() {
    byte own, seen, pass;

    for (pass : 1 .. MESSAGES) {
        pending++;
        engine_head = own + TAKING;
        seen = kernel_head;
        if
        :: seen % 2 == 0 && LATER(own, seen) / 2 < MESSAGES -> own = LATER(own, seen); take_message(own)
        :: else
        fi;
        engine_head = own;
        pending--
    }
}
