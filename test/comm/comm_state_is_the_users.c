/* Attributes, names and error handlers behave on a stream communicator as on any other. */
#include <string.h>

#include "../lib/harness.h"

static int copies, deletions, errors;
static MPI_Comm blamed;

static int count_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep)
{
    (void)comm, (void)key, (void)extra;
    copies++;
    *(void **)copy = value;
    *keep = true;
    return MPI_SUCCESS;
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)value, (void)extra;
    deletions++;
    return MPI_SUCCESS;
}

static void count_error(MPI_Comm *comm, int *err, ...)
{
    CHECK_CLASS(*err, MPI_ERR_RANK);
    blamed = *comm;
    errors++;
}

static bool has_attribute(MPI_Comm comm, int key)
{
    void *value;
    int found;

    MPI_Comm_get_attr(comm, key, &value, &found);
    return found && value == &copies;
}

static void attributes(struct test_queue *q, struct test_pair pair)
{
    MPI_Comm copy, part;
    int key;

    test_case("attributes");
    copies = deletions = 0;
    MPI_Comm_create_keyval(count_copy, count_deletion, &key, NULL);
    MPI_Comm_set_attr(q->comm, key, &copies);
    MPI_Comm_dup(q->comm, &copy);
    MPI_Comm_split(q->comm, 0, 0, &part);
    test_allreduce(q, copy, TEST_LEGACY, pair, 1);
    test_exchange(q, copy, q->plain ? TEST_LEGACY : TEST_ENQUEUED, pair, 2);
    CHECK(has_attribute(copy, key) && !has_attribute(part, key));
    CHECK_EQ(copies, 1);

    test_sync(q);
    MPI_Comm_free(&part);
    MPI_Comm_free(&copy);
    CHECK_EQ(deletions, 1);
    MPI_Comm_delete_attr(q->comm, key);
    CHECK_EQ(deletions, 2);
    MPI_Comm_free_keyval(&key);
}

static void names(struct test_queue *q)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length, relation;

    test_case("names and groups");
    MPI_Comm_set_name(q->comm, "halo");
    MPI_Comm_get_name(q->comm, name, &length);
    CHECK(strcmp(name, "halo") == 0);
    MPI_Comm_get_name(MPI_COMM_WORLD, name, &length);
    CHECK(strcmp(name, "MPI_COMM_WORLD") == 0);
    MPI_Comm_compare(q->comm, MPI_COMM_WORLD, &relation);
    CHECK_EQ(relation, MPI_CONGRUENT);
}

static void handlers(struct test_queue *q, struct test_pair pair)
{
    MPI_Errhandler handler, found;
    MPI_Comm copy;

    test_case("error handlers");
    errors = 0;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(q->comm, handler);
    MPI_Comm_dup(q->comm, &copy);
    MPI_Comm_get_errhandler(copy, &found);
    CHECK(found == handler);
    MPI_Errhandler_free(&found);
    MPI_Errhandler_free(&handler);

    MPI_Send(pair.out, 1, MPI_BYTE, test_size, 0, copy);
    CHECK(errors == 1 && blamed == copy);
    MPI_Send(pair.out, 1, MPI_BYTE, test_size, 0, q->comm);
    CHECK(errors == 2 && blamed == q->comm);
    MPI_Comm_free(&copy);
}

static void cases(struct test_queue *q)
{
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);

    attributes(q, pair);
    names(q);
    handlers(q, pair);
    test_pair_free(pair);
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
