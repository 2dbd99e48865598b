/* Finds out which processes are neighbours, and what they have. */
#include "config.h"

#include "transport/endpoint.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "transport/reach.h"
#include "transport/transport.h"
#include "util/error.h"
#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"
#include "util/thread.h"
#include "util/topology.h"

const struct ms_transport *const ms_transports[MS_TRANSPORTS] = {&ms_transport_shm,
                                                                 &ms_transport_pmpi};

_Atomic(struct ms_endpoint *) ms_endpoints;
_Atomic(struct ms_endpoint *) ms_self;
_Atomic(const char *) ms_endpoint_why_hidden;
atomic_bool ms_endpoints_span_networks;
struct ms_endpoint ms_remote = {.transport = &ms_transport_pmpi, .path = MS_PATH_HOST};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_card own_card;
static atomic_uint announced; /* of ms_device_changes */

/* The processes met on this machine, whether or not they share memory with us, numbered from 1. */
static struct ms_map met;
static struct ms_cores *rivals;
static size_t rival_room;
static cpu_set_t near_gpu;

uint64_t ms_random_id(void)
{
    uint64_t id = 0;

    if (getrandom(&id, sizeof id, 0) != sizeof id)
        id = (uint64_t)getpid();
    return ms_mix(id, ms_now_ns());
}

static void identify(struct ms_card *card)
{
    const struct ms_setting *pretend = &ms_settings.pretend_nodes;
    char boot[64] = "";
    char name[256] = "";
    struct stat pids = {0};
    struct stat users = {0};
    struct stat network = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    gethostname(name, sizeof name - 1);
    bool has_boot = fd >= 0 && read(fd, boot, sizeof boot - 1) > 0;
    if (fd >= 0)
        close(fd);
    stat("/proc/self/ns/pid", &pids);
    stat("/proc/self/ns/user", &users);
    stat("/proc/self/ns/net", &network);

    card->id = ms_random_id();
    card->machine = ms_mix_text(1, has_boot ? boot : name);
    card->host = ms_mix(ms_mix_text(card->machine, name), pids.st_ino);
    card->users = users.st_ino;
    card->network = network.st_ino;
    card->pretend_node =
        pretend->value ? pretend->items[(size_t)MS_MAX(ms_world_rank, 0) % pretend->value] : 0;
}

static void share_cores(void)
{
    const struct ms_cores *own = &own_card.cores;
    bool crowded = ms_cores_are_crowded(own, rivals, met.count);
    cpu_set_t chosen;

    if (crowded && !ms_crowded)
        ms_info("waits yield, for want of cores: the binding has %d%s", CPU_COUNT(&own->binding),
                own->cgroup ? ", and there is a CPU quota" : "");
    ms_crowded = crowded;
    ms_cores_narrow(own, rivals, met.count, &near_gpu, &chosen);
    if (ms_thread_place(&chosen) && !CPU_EQUAL(&chosen, &own->binding))
        ms_info("the progress thread keeps to the %d cores near the GPU", CPU_COUNT(&chosen));
}

/* Failing to only makes waits less apt. A process may have been bound anew since it was last met.
 */
static void count_rival(const struct ms_card *card)
{
    uintptr_t number = (uintptr_t)ms_map_get(&met, card->id);

    if (!number && (ms_make_room(&rivals, &rival_room, met.count, sizeof *rivals) ||
                    ms_map_put(&met, card->id, (void *)(number = met.count + 1)))) {
        ms_error_forget();
        return;
    }
    rivals[number - 1] = card->cores;
    share_cores();
}

static int add(const struct ms_card *card, struct ms_endpoint **out)
{
    struct ms_endpoint *endpoint = ms_calloc(1, sizeof *endpoint);
    void *inbox;

    if (!endpoint)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a peer");
    int err = ms_shared_map(&card->inbox, sizeof *endpoint->inbox, &inbox);
    if (err) {
        free(endpoint);
        return err;
    }
    if (card->network != own_card.network)
        ms_endpoints_span_networks = true;
    endpoint->id = card->id;
    endpoint->transport = &ms_transport_shm;
    endpoint->inbox = inbox;
    endpoint->next = ms_endpoints;
    ms_endpoints = *out = endpoint;
    return MPI_SUCCESS;
}

static int open_inbox(void)
{
    struct ms_endpoint *self;

    identify(&own_card);
    int err = ms_shared_create(sizeof(struct ms_inbox), &own_card.inbox);
    if (err)
        return err;
    err = add(&own_card, &self);
    if (err) {
        close(own_card.inbox.fd);
        return err;
    }
    ms_self = self;
    return MPI_SUCCESS;
}

int ms_endpoint_card(struct ms_card *card)
{
    pthread_mutex_lock(&lock);
    int err = ms_self ? MPI_SUCCESS : open_inbox();
    ms_cores_read("", &own_card.cores);
    if (!err)
        count_rival(&own_card);
    *card = own_card;
    pthread_mutex_unlock(&lock);
    ms_endpoint_announce();
    return err;
}

struct ms_endpoint *ms_endpoint_find(uint64_t id)
{
    struct ms_endpoint *endpoint = ms_endpoints;

    while (endpoint && endpoint->id != id)
        endpoint = endpoint->next;
    return endpoint;
}

static const char *why_hidden(const struct ms_card *card)
{
    if (card->host != own_card.host)
        return "ranks of this machine share no memory, since their host names or PID namespaces "
               "differ; start their containers with the host's";
    return card->users != own_card.users
               ? "ranks in user namespaces of their own share memory only as one user, and in one "
                 "network namespace"
               : "ranks of this machine cannot open each other's files in /proc; run them as one "
                 "user, and dumpable";
}

struct ms_endpoint *ms_endpoint_meet(const struct ms_card *card)
{
    if (card->machine != own_card.machine)
        return NULL;

    pthread_mutex_lock(&lock);
    struct ms_endpoint *endpoint = ms_endpoint_find(card->id);
    count_rival(card);
    if (!endpoint && card->host == own_card.host && add(card, &endpoint)) {
        const char *cause = ms_error_forget();
        ms_info("a process on this host shares no memory with us: %s", cause);
    }
    if (!endpoint && !ms_endpoint_why_hidden)
        ms_info("%s", why_hidden(card));
    if (!endpoint)
        ms_endpoint_why_hidden = why_hidden(card);
    pthread_mutex_unlock(&lock);
    return endpoint;
}

void ms_endpoint_announce(void)
{
    if (announced == ms_device_changes || !ms_self)
        return;

    pthread_mutex_lock(&lock);
    unsigned changes = ms_device_changes;
    ms_reach_announce();
    announced = changes; /* only now may another thread go on to hand out an rkey */
    for (const struct ms_device *device = ms_devices; device; device = device->next)
        if (ms_topology_near(device->address, &near_gpu))
            break;
    share_cores();
    pthread_mutex_unlock(&lock);
}

bool ms_endpoint_can_map(const struct ms_endpoint *endpoint, struct ms_device *device)
{
    return endpoint->inbox && !endpoint->unmappable && device->has_kernels &&
           ms_reach_extends_to_any(endpoint, device);
}

unsigned ms_endpoint_sharers(const struct ms_device *device)
{
    unsigned count = 1 + !!ms_endpoint_why_hidden;

    for (const struct ms_endpoint *endpoint = ms_endpoints; endpoint; endpoint = endpoint->next)
        count += endpoint != ms_self && ms_reach_uses_gpu(endpoint, device);
    return count;
}

void ms_endpoint_close_all(void)
{
    if (!ms_self)
        return;
    ms_self->inbox->closed = true;
    ms_self->inbox->is_busy = false;
    ms_self = NULL;
    announced = 0;
    ms_map_clear(&met, NULL);
    free(rivals);
    rivals = NULL;
    close(own_card.inbox.fd);
    for (struct ms_endpoint *endpoint = atomic_exchange(&ms_endpoints, NULL), *next; endpoint;
         endpoint = next) {
        next = endpoint->next;
        munmap(endpoint->inbox, sizeof *endpoint->inbox);
        free(endpoint);
    }
}
