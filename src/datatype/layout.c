/* The cache of layouts. */
#include "config.h"

#include "datatype/layout.h"

#include <pthread.h>

#include "util/error.h"
#include "util/list.h"
#include "util/map.h"
#include "util/memory.h"
#include "util/runtime.h"

enum {
    RETIRED = 256,
    MOST_RETIRED_WORDS = 32
};

static struct ms_map cache;
/* Small layouts that are on a device and have lost their handles, by their hashes. A program that
 * makes its types anew in each step thus has them uploaded only once. */
static _Atomic(struct ms_layout *) retired[RETIRED];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int keyval = MPI_KEYVAL_INVALID;

static void destroy(struct ms_layout *layout)
{
    if (layout->copies)
        layout->drop_copies(layout);
    free(layout->words);
    free(layout->landmarks);
    free(layout);
}

void ms_layout_retain(struct ms_layout *layout)
{
    if (layout && !layout->predefined)
        layout->refs++;
}

void ms_layout_release(struct ms_layout *layout)
{
    if (layout && !layout->predefined && --layout->refs == 0)
        destroy(layout);
}

static void free_byte_type(struct ms_layout *layout)
{
    MPI_Datatype type = layout ? atomic_exchange(&layout->byte_type, 0) : 0;

    if (type)
        PMPI_Type_free(&type);
}

static bool may_retire(const struct ms_layout *layout)
{
    return !layout->predefined && layout->word_count <= MOST_RETIRED_WORDS &&
           !layout->landmark_count;
}

static _Atomic(struct ms_layout *) *retired_like(const struct ms_layout *layout)
{
    uint64_t hash = (uint64_t)layout->origin;

    for (size_t i = 0; i < layout->word_count; i++)
        hash = ms_mix(hash, (uint64_t)layout->words[i]);
    return &retired[hash % RETIRED];
}

/* The words hold the size and the extent. */
static bool are_equal(const struct ms_layout *a, const struct ms_layout *b)
{
    bool lie_alike =
        a->origin == b->origin && a->true_lb == b->true_lb && a->true_extent == b->true_extent;

    return lie_alike && a->element == b->element && a->word_count == b->word_count &&
           !memcmp(a->words, b->words, a->word_count * sizeof *a->words);
}

/* Takes the handle's reference. */
static void retire(struct ms_layout *layout)
{
    if (layout && layout->copies && may_retire(layout))
        layout = atomic_exchange(retired_like(layout), layout);
    ms_layout_release(layout);
}

/* Gives a retired layout in place of a new one that equals it. */
static struct ms_layout *revive(struct ms_layout *fresh)
{
    struct ms_layout *old = may_retire(fresh) ? atomic_exchange(retired_like(fresh), NULL) : NULL;

    if (!old || !are_equal(old, fresh)) {
        retire(old);
        return fresh;
    }
    destroy(fresh);
    return old;
}

/* MPI calls this before it gives the handle to another type. */
static int evict(MPI_Datatype type, int key, void *value, void *state)
{
    struct ms_layout *layout = ms_map_remove(&cache, MS_KEY(type));

    (void)key, (void)value, (void)state;
    free_byte_type(layout);
    retire(layout);
    return MPI_SUCCESS;
}

/* An operation may keep the type alive, and evict() would then run inside the MPI's progress. MPICH
 * 4.0 drops its lock for the callback, which lets another thread in there. */
void ms_layout_forget(MPI_Datatype type)
{
    const struct ms_layout *layout = ms_layout_peek(type);

    if (layout && !layout->predefined)
        PMPI_Type_delete_attr(type, keyval);
}

/* Ends the cache's reference, which for a predefined type is the only one. */
static void drop(struct ms_layout *layout)
{
    if (layout->predefined)
        destroy(layout);
    else
        ms_layout_release(layout);
}

static void evict_at_end(void *value)
{
    struct ms_layout *layout = value;

    free_byte_type(layout);
    drop(layout);
}

void ms_layout_forget_all(void)
{
    ms_map_clear(&cache, evict_at_end);
    for (size_t i = 0; i < RETIRED; i++)
        ms_layout_release(atomic_exchange(&retired[i], NULL));
    if (keyval != MPI_KEYVAL_INVALID)
        PMPI_Type_free_keyval(&keyval);
}

/* Lets the MPI judge the handle, where its verdict reaches no handler of the program's. */
static int validate(MPI_Datatype type)
{
    MPI_Comm self;
    char byte = 0;

    if (type == MPI_DATATYPE_NULL)
        return ms_fail(MPI_ERR_TYPE, "the datatype is MPI_DATATYPE_NULL");
    int err = ms_runtime_self(&self);
    if (!err && (!type || PMPI_Send(&byte, 1, type, MPI_PROC_NULL, 0, self)))
        err = ms_fail(MPI_ERR_TYPE, "the datatype is invalid, or MPI_Type_commit was not called");
    return err;
}

static int watch(MPI_Datatype type)
{
    int code = MPI_SUCCESS;

    if (keyval == MPI_KEYVAL_INVALID)
        code = PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, evict, &keyval, NULL);
    return ms_error_from_mpi(code ? code : PMPI_Type_set_attr(type, keyval, NULL),
                             "watching a datatype");
}

static int add(MPI_Datatype type, struct ms_layout **out)
{
    struct ms_layout *layout = ms_calloc(1, sizeof *layout);

    if (!layout)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a datatype");
    layout->refs = 1;
    int err = ms_flatten(type, layout);
    if (!err && !layout->predefined)
        err = watch(type);
    if (err) {
        destroy(layout);
        return err;
    }

    layout = revive(layout);
    err = ms_map_put(&cache, MS_KEY(type), layout);
    if (err)
        drop(layout);
    else
        *out = layout;
    return err;
}

struct ms_layout *ms_layout_peek(MPI_Datatype type)
{
    return ms_map_get(&cache, MS_KEY(type));
}

int ms_layout_find(MPI_Datatype type, struct ms_layout **layout)
{
    if ((*layout = ms_layout_peek(type)))
        return MPI_SUCCESS;

    int err = validate(type);
    if (err)
        return err;
    pthread_mutex_lock(&lock);
    if (!(*layout = ms_layout_peek(type)))
        err = add(type, layout);
    pthread_mutex_unlock(&lock);
    return err;
}

int ms_layout_find_byte_type(struct ms_layout *layout, MPI_Datatype *type)
{
    MPI_Datatype made;

    if ((*type = layout->byte_type))
        return MPI_SUCCESS;

    int err = ms_layout_make_byte_type(layout, &made);
    if (!err && !atomic_compare_exchange_strong(&layout->byte_type, type, made))
        PMPI_Type_free(&made); /* another thread was first */
    *type = layout->byte_type;
    return err;
}

void ms_layout_span(const struct ms_layout *layout, size_t count, MPI_Aint *low, size_t *length)
{
    MPI_Aint last = count ? (MPI_Aint)(count - 1) * layout->extent : 0;

    *low = layout->true_lb + MS_MIN(last, 0);
    *length = count && layout->size ? (size_t)(layout->true_extent + MS_MAX(last, -last)) : 0;
}
