/* The ring of transport/shm.c delivers each writer's messages once, whole and in order, wherever it
 * wraps, however full it gets, and however often the handler declines. */
#include "config.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "transport/transport.h"
#include "unit.h"

enum {
    WRITERS = 3,
    LINE = 64,
    LONGEST_RECORD = MS_EAGER_BYTES + 2 * LINE
};

static struct ms_inbox *inbox; /* zeros follow it, which a record must not reach */
/* Each writer has an endpoint of its own for the one reader, as a process would. */
static struct ms_endpoint reader, writers[WRITERS];

/* The model: a writer's messages are numbered, and the number gives their bytes. */
static uint64_t sent[WRITERS], delivered[WRITERS];
static int declines_in_ten;
static bool has_declined; /* in this poll */

static uint64_t key_of(const struct ms_envelope *envelope)
{
    return (envelope->from * WRITERS + (unsigned)envelope->source) << 16 | envelope->payload_bytes;
}

static bool deliver(const struct ms_envelope *envelope, const void *payload)
{
    CHECK(!has_declined);
    CHECK(envelope->source >= 0 && envelope->source < WRITERS);
    CHECK_EQ(envelope->from, delivered[envelope->source]);
    CHECK_EQ(envelope->context, key_of(envelope));
    CHECK(unit_holds(payload, envelope->payload_bytes, key_of(envelope)));
    has_declined = unit_random(10) < declines_in_ten;
    delivered[envelope->source] += !has_declined;
    return !has_declined;
}

static void send_from(int writer, int bytes)
{
    static char payload[MS_EAGER_BYTES];
    struct ms_envelope envelope = {
        .from = sent[writer]++, .source = writer, .payload_bytes = (uint16_t)bytes};
    struct ms_peer peer = {.endpoint = &writers[writer]};

    envelope.context = key_of(&envelope);
    unit_fill(payload, (size_t)bytes, key_of(&envelope));
    CHECK(!ms_transport_shm.send(&peer, &envelope, ms_view_of_host(payload)));
    memset(payload, 0, (size_t)bytes);
}

static uint64_t total(const uint64_t *counts)
{
    uint64_t sum = 0;

    for (int i = 0; i < WRITERS; i++)
        sum += counts[i];
    return sum;
}

static bool poll_once(void)
{
    uint64_t before = total(delivered);

    has_declined = false;
    bool moved = ms_transport_shm.poll(deliver);
    CHECK(moved || total(delivered) == before);
    return moved;
}

/* The ring is empty, has been in use for long, and its next record starts so far from its end. */
static void open_ring(int lines_to_end)
{
    uint64_t position =
        ((uint64_t)MS_RING_BYTES << unit_random(20)) - (uint64_t)lines_to_end * LINE;

    if (!inbox)
        inbox = mmap(NULL, sizeof *inbox + LINE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                     -1, 0);
    CHECK(inbox != MAP_FAILED);
    memset(inbox->ring, 0x5a, MS_RING_BYTES);
    memset(inbox->ring + position % MS_RING_BYTES, 0, sizeof(uint64_t));
    inbox->head = inbox->tail = inbox->known_head = position;
    inbox->closed = false;

    reader = (struct ms_endpoint){.inbox = inbox};
    for (int i = 0; i < WRITERS; i++) {
        writers[i] = (struct ms_endpoint){.inbox = inbox, .next = i ? &writers[i - 1] : NULL};
        sent[i] = delivered[i] = 0;
    }
    ms_self = &reader;
    ms_endpoints = &writers[WRITERS - 1];
    declines_in_ten = 0;
}

static void open_ring_anywhere(void)
{
    open_ring(unit_random(MS_RING_BYTES / LINE));
}

static void check_all_arrives(void)
{
    static const char zeros[LINE];

    declines_in_ten = 0;
    while (poll_once())
        continue;
    CHECK(!memcmp(inbox + 1, zeros, LINE));
    CHECK(!ms_transport_shm.is_sending());
    for (int i = 0; i < WRITERS; i++)
        CHECK_EQ(delivered[i], sent[i]);
}

static int draw_bytes(void)
{
    return unit_one_in(8) ? MS_EAGER_BYTES : unit_random(MS_EAGER_BYTES >> unit_random(10));
}

/* Gives how many messages the ring took. One more is in the backlog. */
static int fill(int writer, int bytes)
{
    int count = -1;

    for (; !ms_transport_shm.is_sending(); count++) {
        CHECK(count <= MS_RING_BYTES / LINE);
        send_from(writer, bytes);
    }
    return count;
}

/* Records that end before the ring does, with it, and after it. */
static void wraps_at_every_length(void)
{
    for (int lines = 0; lines <= 3; lines++)
        for (int bytes = 0; bytes <= 3 * LINE; bytes += bytes % 8 ? 7 : 1) {
            open_ring(lines);
            send_from(0, bytes);
            check_all_arrives();
            send_from(1, bytes);
            send_from(0, MS_EAGER_BYTES);
            check_all_arrives();
        }
}

static void full_ring_keeps_what_it_has(void)
{
    int bytes = draw_bytes();

    open_ring_anywhere();
    long count = fill(0, bytes);
    CHECK(count * (bytes + 2 * LINE) >= MS_RING_BYTES - 2 * LONGEST_RECORD);
    check_all_arrives();
}

static void short_message_stays_behind_backlog(void)
{
    open_ring(0);
    fill(0, MS_EAGER_BYTES);
    send_from(0, 0);
    send_from(1, 0);
    CHECK(!writers[1].backlog.first); /* so there was room for the short one */
    check_all_arrives();
}

static void stuck_writer_blocks_no_other(void)
{
    open_ring_anywhere();
    CHECK(ms_lock_try(&inbox->writing));
    send_from(0, draw_bytes());
    CHECK(!poll_once());
    CHECK(ms_transport_shm.is_sending());
    ms_unlock(&inbox->writing);
    check_all_arrives();
}

static void declined_message_comes_again(void)
{
    open_ring_anywhere();
    send_from(0, 8);
    send_from(1, 8);
    declines_in_ten = 10;
    for (int i = 0; i < 3; i++) {
        poll_once();
        CHECK(has_declined);
    }
    check_all_arrives();
}

static void backlog_to_closed_inbox_is_dropped(void)
{
    open_ring_anywhere();
    fill(0, MS_EAGER_BYTES);
    send_from(0, MS_EAGER_BYTES);
    ms_self = NULL;
    CHECK(!poll_once());
    inbox->closed = true;
    CHECK(poll_once());
    CHECK(!ms_transport_shm.is_sending());
}

/* Bursts, some of which are longer than the ring, between polls. */
static void random_traffic(void)
{
    open_ring_anywhere();
    declines_in_ten = unit_random(4);
    for (int burst = 0; burst < 20; burst++) {
        for (int count = unit_random(2 << unit_random(10)); count; count--) {
            int writer = unit_random(WRITERS);
            send_from(writer, draw_bytes());
        }
        for (int count = unit_random(2 << unit_random(6)); count; count--)
            poll_once();
    }
    check_all_arrives();
}

static _Noreturn void write_in_child(int writer, int count)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ms_self = NULL;
    while (count--) {
        send_from(writer, count % 64 ? unit_random(300) : draw_bytes());
        while (ms_transport_shm.is_sending())
            if (!poll_once())
                sched_yield();
    }
    _exit(0);
}

static void processes_write_at_once(void)
{
    const int each = 20000;
    int status;

    open_ring_anywhere();
    for (int i = 0; i < WRITERS; i++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (!child)
            write_in_child(i, each);
        sent[i] = each;
    }
    while (total(delivered) < total(sent))
        if (!poll_once())
            sched_yield();
    for (int i = 0; i < WRITERS; i++)
        CHECK(wait(&status) > 0 && status == 0);
    check_all_arrives();
}

int main(void)
{
    RUN(wraps_at_every_length, 1);
    RUN(full_ring_keeps_what_it_has, 100);
    RUN(short_message_stays_behind_backlog, 1);
    RUN(stuck_writer_blocks_no_other, 1);
    RUN(declined_message_comes_again, 1);
    RUN(backlog_to_closed_inbox_is_dropped, 1);
    RUN(random_traffic, 40);
    RUN(processes_write_at_once, 2);
    return 0;
}
