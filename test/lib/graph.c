/* A test's captures and graphs. */
#include "backend.h"

void test_capture_begin_in(struct test_queue *q, enum test_capture_mode mode)
{
    test_backend->begin_capture(q, mode);
}

void test_capture_begin(struct test_queue *q)
{
    test_capture_begin_in(q, TEST_CAPTURE_GLOBAL);
}

struct test_graph *test_capture_end(struct test_queue *q)
{
    struct test_graph *graph = test_backend->end_capture(q);

    CHECK(graph);
    return graph;
}

void test_capture_abandon(struct test_queue *q)
{
    struct test_graph *graph = test_backend->end_capture(q);

    if (graph)
        test_graph_destroy(graph);
}

void test_graph_destroy(struct test_graph *graph)
{
    test_backend->destroy_graph(graph);
}

struct test_graph *test_graph_nest(struct test_graph *child)
{
    struct test_graph *parent = test_backend->nest(child);

    test_graph_destroy(child);
    return parent;
}

struct test_exec *test_instantiate(struct test_graph *graph)
{
    struct test_exec *exec = test_backend->instantiate(graph);

    test_graph_destroy(graph);
    return exec;
}

void test_exec_update(struct test_exec *exec, struct test_graph *graph)
{
    test_backend->update(exec, graph);
    test_graph_destroy(graph);
}

void test_replay(struct test_queue *q, struct test_exec *exec, int launches)
{
    for (int i = 0; i < launches; i++)
        test_backend->launch_graph(q, exec);
}

void test_exec_destroy(struct test_exec *exec)
{
    test_backend->destroy_exec(exec);
}
