/* Lists the keyvals that each communicator has attributes of, since the MPI does not tell.
 * An attribute that there is no memory to list is left to the MPI. */
#include "config.h"

#include "dispatch/attributes.h"

#include <pthread.h>

#include "util/list.h"
#include "util/map.h"
#include "util/memory.h"

struct keyval {
    int handle;
    size_t attributes;
    bool is_freed; /* by the program; deleting an attribute still needs it */
};

struct attribute {
    struct ms_link link;
    struct keyval *keyval;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_map keyvals;
static struct ms_map lists; /* of each communicator's attributes, oldest first */

static struct attribute *attribute_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct attribute, link);
}

static bool is_attached(MPI_Comm comm, const struct attribute *attribute)
{
    void *value;
    int flag = 0;

    PMPI_Comm_get_attr(comm, attribute->keyval->handle, &value, &flag);
    return flag;
}

/* ---- With the lock ---- */

static void *find_or_add(struct ms_map *map, uint64_t key, size_t bytes)
{
    void *entry = ms_map_get(map, key);

    if (!entry && (entry = ms_calloc(1, bytes)) && ms_map_put(map, key, entry)) {
        ms_error_forget();
        free(entry);
        return NULL;
    }
    return entry;
}

static void append(MPI_Comm comm, int handle)
{
    struct ms_list *list = find_or_add(&lists, MS_KEY(comm), sizeof *list);
    struct attribute *attribute = list ? ms_malloc(sizeof *attribute) : NULL;
    struct keyval *keyval =
        attribute ? find_or_add(&keyvals, MS_KEY(handle), sizeof *keyval) : NULL;

    if (!keyval) {
        free(attribute);
        return;
    }
    keyval->handle = handle;
    keyval->attributes++;
    attribute->keyval = keyval;
    ms_list_append(list, &attribute->link);
}

static struct attribute *take(MPI_Comm comm, int handle)
{
    struct ms_list *list = ms_map_get(&lists, MS_KEY(comm));

    for (struct ms_link *link = list ? list->last : NULL; link; link = link->prev) {
        if (attribute_of(link)->keyval->handle == handle) {
            ms_list_remove(list, link);
            return attribute_of(link);
        }
    }
    return NULL;
}

static void release(struct attribute *attribute)
{
    struct keyval *keyval = attribute ? attribute->keyval : NULL;

    free(attribute);
    if (!keyval || --keyval->attributes)
        return;
    ms_map_remove(&keyvals, MS_KEY(keyval->handle));
    if (keyval->is_freed)
        PMPI_Comm_free_keyval(&keyval->handle);
    free(keyval);
}

static void release_list(void *list)
{
    if (!list)
        return;
    MS_EACH(link, (struct ms_list *)list)
        release(attribute_of(link));
    free(list);
}

/* ---- Without it ---- */

void ms_attributes_add(MPI_Comm comm, int keyval)
{
    pthread_mutex_lock(&lock);
    struct attribute *replaced = take(comm, keyval);
    append(comm, keyval);
    release(replaced);
    pthread_mutex_unlock(&lock);
}

void ms_attributes_remove(MPI_Comm comm, int keyval)
{
    pthread_mutex_lock(&lock);
    release(take(comm, keyval));
    pthread_mutex_unlock(&lock);
}

/* A duplicate from MPI_Comm_idup cannot be asked yet, so its list has those that were not copied
 * too. */
void ms_attributes_inherit(MPI_Comm parent, MPI_Comm duplicate)
{
    pthread_mutex_lock(&lock);
    const struct ms_list *list = ms_map_get(&lists, MS_KEY(parent));
    for (struct ms_link *link = list ? list->first : NULL; link; link = link->next)
        if (is_attached(parent, attribute_of(link)))
            append(duplicate, attribute_of(link)->keyval->handle);
    pthread_mutex_unlock(&lock);
}

bool ms_attributes_defer_free(int keyval)
{
    pthread_mutex_lock(&lock);
    struct keyval *used = ms_map_get(&keyvals, MS_KEY(keyval));
    if (used)
        used->is_freed = true;
    pthread_mutex_unlock(&lock);
    return used;
}

/* A callback may set and delete others, so this takes one at a time. */
int ms_attributes_delete_all(MPI_Comm comm)
{
    int code = MPI_SUCCESS;
    struct ms_list *list;

    pthread_mutex_lock(&lock);
    while (!code && (list = ms_map_get(&lists, MS_KEY(comm))) && list->last) {
        struct attribute *newest = attribute_of(list->last);

        ms_list_remove(list, list->last);
        pthread_mutex_unlock(&lock);
        if (is_attached(comm, newest))
            code = PMPI_Comm_delete_attr(comm, newest->keyval->handle);
        pthread_mutex_lock(&lock);
        release(newest);
    }
    pthread_mutex_unlock(&lock);
    return code;
}

void ms_attributes_forget(MPI_Comm comm)
{
    pthread_mutex_lock(&lock);
    release_list(ms_map_remove(&lists, MS_KEY(comm)));
    pthread_mutex_unlock(&lock);
}

void ms_attributes_close(void)
{
    pthread_mutex_lock(&lock);
    ms_map_clear(&lists, release_list);
    ms_map_clear(&keyvals, free);
    pthread_mutex_unlock(&lock);
}
