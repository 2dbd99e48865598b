/* What the MPI can do with device memory, and when that is safe. */
#include "config.h"

#include "engine/native.h"

#include <pthread.h>

#include "device/cuda.h"
#include "engine/cuda_support.h"
#include "engine/engine.h"
#include "transport/endpoint.h"
#include "util/log.h"
#include "util/runtime.h"

enum {
    WITHDRAW_TIMEOUT_NS = 1000000000
};

static _Atomic enum ms_cuda_support support;

static atomic_long under_way;
static _Atomic(struct ms_device *) latest_device; /* of those */
static atomic_bool is_withdrawn;

static struct ms_lock requests_lock;
static struct ms_list requests; /* the active ones */

static enum ms_cuda_support ask_mpi(const void *at)
{
    const char *objection = ms_cuda_support_check_messages(at);

    if (objection) {
        ms_info("the MPI is not CUDA-aware: %s", objection);
        if (ms_settings.gpudirect.value == MS_ON)
            ms_warn("MPISTREAM_GPUDIRECT is on, but messages are staged, since the MPI is not "
                    "CUDA-aware: %s",
                    objection);
        return MS_UNAWARE;
    }
    if ((objection = ms_cuda_support_check_collectives())) {
        ms_info("the MPI is CUDA-aware, but not in collectives: %s", objection);
        return MS_AWARE_IN_MESSAGES;
    }
    ms_info("the MPI is CUDA-aware");
    return MS_AWARE;
}

enum ms_cuda_support ms_native_cuda_support(const struct ms_buffer *buffer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (support == MS_UNASKED) {
        pthread_mutex_lock(&lock);
        if (support == MS_UNASKED)
            support = ask_mpi(buffer->low);
        pthread_mutex_unlock(&lock);
    }
    return support;
}

bool ms_native_may_be_overtaken(bool blocks)
{
    return ms_runtime_is_threaded && (!blocks || ms_runtime_is_concurrent);
}

bool ms_native_is_allowed(bool blocks)
{
    return !is_withdrawn && !(ms_engine.may_enqueue && ms_native_may_be_overtaken(blocks));
}

/* This counts and then looks, and ms_native_withdraw() does the reverse. */
bool ms_native_begin(struct ms_device *device, bool blocks)
{
    latest_device = device;
    under_way++;
    if (ms_native_is_allowed(blocks))
        return true;
    under_way--;
    return false;
}

void ms_native_end(void)
{
    under_way--;
}

/* ---- Requests ---- */

void ms_native_request_activate(struct ms_native_request *request)
{
    ms_lock(&requests_lock);
    request->state = MS_NATIVE_ACTIVE;
    ms_list_append(&requests, &request->link);
    ms_unlock(&requests_lock);
}

static bool try_claim(struct ms_native_request *request)
{
    __typeof__(+request->state) active = MS_NATIVE_ACTIVE;

    return atomic_compare_exchange_strong(&request->state, &active, MS_NATIVE_BUSY);
}

/* False if it is inactive. */
static bool claim(struct ms_native_request *request)
{
    struct ms_backoff backoff = {0};

    while (!try_claim(request)) {
        if (request->state == MS_NATIVE_INACTIVE)
            return false;
        ms_backoff_pause(&backoff);
    }
    return true;
}

static void deactivate(struct ms_native_request *request)
{
    ms_lock(&requests_lock);
    ms_list_remove(&requests, &request->link);
    ms_unlock(&requests_lock);
    ms_native_end();
    request->state = MS_NATIVE_INACTIVE; /* the owner may then free it, so this is our last touch */
}

static void test_claimed(struct ms_native_request *request)
{
    int done = 0;

    request->code = PMPI_Test(&request->handle, &done, &request->status);
    if (done || request->code)
        deactivate(request);
    else
        request->state = MS_NATIVE_ACTIVE;
}

bool ms_native_request_test(struct ms_native_request *request)
{
    if (try_claim(request))
        test_claimed(request);
    return request->state == MS_NATIVE_INACTIVE;
}

int ms_native_request_cancel(struct ms_native_request *request)
{
    if (!claim(request))
        return MPI_SUCCESS;

    int code = PMPI_Cancel(&request->handle);
    request->state = MS_NATIVE_ACTIVE;
    return code;
}

void ms_native_request_free(struct ms_native_request *request)
{
    if (claim(request))
        deactivate(request);
    if (request->handle != MPI_REQUEST_NULL)
        PMPI_Request_free(&request->handle);
}

/* ---- The first enqueue call ---- */

/* Takes the requests in turn. */
static void test_next(void)
{
    struct ms_native_request *request = NULL;

    ms_lock(&requests_lock);
    if (requests.first) {
        request = MS_CONTAINER(requests.first, struct ms_native_request, link);
        ms_list_remove(&requests, &request->link);
        ms_list_append(&requests, &request->link);
    }
    bool is_claimed = request && try_claim(request);
    ms_unlock(&requests_lock);
    if (is_claimed)
        test_claimed(request);
}

/* The call may be in a capture, which the MPI's copies must not spoil. */
void ms_native_withdraw(void)
{
    struct ms_backoff backoff = {0};
    uint64_t until = ms_now_ns() + WITHDRAW_TIMEOUT_NS;
    bool is_first = !atomic_exchange(&is_withdrawn, true);

    if (!under_way)
        return;

    struct ms_cuda_scope scope = ms_cuda_enter(latest_device->context, true);
    while (under_way && ms_now_ns() < until) {
        test_next();
        ms_runtime_poke();
        ms_backoff_yield(&backoff);
    }
    ms_cuda_leave(scope);
    if (under_way && is_first)
        ms_warn("the first enqueue call has come while the MPI has device memory of an earlier "
                "operation, whose copies can hang if the program frees memory or loads a kernel "
                "while a stream waits; create a stream before starting that operation");
}

/* ---- Large messages of full communicators ---- */

/* Within a machine the MPI has no network card to use, and would be stuck in its own copies. */
static bool trusts_network(const struct ms_device *device)
{
    return ms_settings.gpudirect.value == MS_ON && device->orders_remote_writes &&
           !ms_settings.pretend_nodes.value && !ms_endpoint_why_hidden;
}

/* A network card can be given only cudaMalloc memory for certain. */
static bool is_fit(const struct ms_buffer *buffer, const struct ms_rkey *rkey)
{
    const struct ms_device *device = buffer->view.device;

    return device && device->ops->is_known_to_mpi && rkey->is_exportable && !buffer->view.layout &&
           buffer->bytes > MS_EAGER_BYTES && ms_settings.gpudirect.value != MS_OFF;
}

bool ms_native_suits_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks)
{
    return is_fit(buffer, rkey) &&
           (ms_native_is_allowed(blocks) || trusts_network(buffer->view.device)) &&
           ms_native_cuda_support(buffer) >= MS_AWARE_IN_MESSAGES;
}

bool ms_native_takes_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks,
                          bool *has_begun)
{
    if (!is_fit(buffer, rkey) || support < MS_AWARE_IN_MESSAGES)
        return false;
    if (trusts_network(buffer->view.device))
        return true;
    return *has_begun = *has_begun || ms_native_begin(buffer->view.device, blocks);
}
