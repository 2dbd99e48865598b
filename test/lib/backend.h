/* Inside the harness: what differs between the cpu and the cuda back end. */
#ifndef TEST_BACKEND_H
#define TEST_BACKEND_H

#include "harness.h"
#include "job.h"

struct test_backend {
    int kinds;
    /* Chooses a device. Returns false if there is none. */
    bool (*start)(void);
    /* Neither sees pageable memory. */
    void *(*alloc)(enum test_kind kind, size_t bytes);
    void (*free)(enum test_kind kind, void *buffer, size_t bytes);
    void *(*vmm_reserve)(size_t bytes);
    void (*vmm_map)(char *at, size_t bytes, const char *same_as);
    void (*vmm_unmap)(char *at, size_t bytes);
    long (*vmm_imported)(void); /* may be NULL */
    long (*device_memory)(void);
    void (*copy)(void *to, const void *from, size_t bytes);
    void (*set)(void *buffer, int value, size_t bytes);

    void (*describe_stream)(void *native, MPI_Info info);
    void *(*open)(void);
    void (*close)(void *native);
    void (*sync)(struct test_queue *q);
    void (*depend)(struct test_queue *waiter, struct test_queue *signaller);
    /* `kind` is that of the job's data. */
    void (*launch)(struct test_queue *q, const struct test_job *job, enum test_kind kind);
    void (*launch_new_kernel)(struct test_queue *q);

    void (*begin_capture)(struct test_queue *q, enum test_capture_mode mode);
    /* NULL if the capture was spoilt. */
    struct test_graph *(*end_capture)(struct test_queue *q);
    /* None of these three destroys the graph that it is given. */
    struct test_graph *(*nest)(struct test_graph *child);
    struct test_exec *(*instantiate)(struct test_graph *graph);
    void (*update)(struct test_exec *exec, struct test_graph *graph);
    void (*launch_graph)(struct test_queue *q, struct test_exec *exec);
    void (*destroy_graph)(struct test_graph *graph);
    void (*destroy_exec)(struct test_exec *exec);
};

extern const struct test_backend test_backend_cpu, test_backend_cuda;
extern const struct test_backend *test_backend;
extern struct test_board *test_board;

/* Makes MPI errors, faults and the end of TEST_TIMEOUT fail the test. */
void test_report_start(void);
/* Puts `name`, unless it is NULL, before the names of later cases. */
void test_context(const char *name);
/* Memory that is not from test_alloc() is pageable. */
enum test_kind test_kind_of(const void *address);

#endif
