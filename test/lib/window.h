/* Windows for tests, and epochs of every kind on them. */
#ifndef TEST_WINDOW_H
#define TEST_WINDOW_H

#include "harness.h"

enum test_epoch {
    TEST_FENCE,
    TEST_PSCW,
    TEST_LOCK,
    TEST_LOCK_ALL,
    TEST_EPOCHS
};
extern const char *const test_epoch_names[TEST_EPOCHS];

/* MPI_Foo and MPIX_Foo_enqueue take the same arguments. */
#define RMA(form, name, ...)                                                                       \
    OK((form) == TEST_ENQUEUED ? MPIX_##name##_enqueue(__VA_ARGS__) : MPI_##name(__VA_ARGS__))

struct test_window {
    struct test_queue *q;
    MPI_Win win;
    char *base;
    enum test_form form;
};

/* Over new memory, on the queue's communicator, with a displacement unit of 1. */
struct test_window test_window_create(struct test_queue *q, enum test_kind kind, size_t bytes,
                                      MPI_Info info);
void test_window_free(struct test_window *w);

/* Every rank opens an epoch to test_peer, after the work that is on its queue. Once it is closed,
 * further work on the queue sees what the peer did. */
void test_epoch_open(const struct test_window *w, enum test_epoch epoch);
void test_epoch_close(const struct test_window *w, enum test_epoch epoch);

/* An info with one key, to be freed. */
MPI_Info test_info(const char *key, const char *value);

#endif
