/* Giving memory back waits for all work on the device. So it is done only on an idle one, while
 * launches wait. No staging is freed while there is a graph, which cannot allocate it again. */
#include "config.h"

#include "engine/sweep.h"

#include "engine/engine.h"
#include "transport/ipc.h"
#include "util/log.h"
#include "util/stall.h"

enum {
    QUIET_TICKS_BEFORE_TRIM = 20
};

static unsigned quiet_ticks;
static bool has_trimmed;              /* since staging was last used */
static _Atomic uint64_t sweeps_since; /* 0 between sweeps, and once one has been reported */

static bool has_spare_staging(const struct ms_device *device)
{
    return device->arena.bytes + device->rings.bytes > ms_settings.cache.value;
}

void ms_sweep_look_at_staging(void)
{
    bool is_used = false;
    bool has_spare = false;

    for (struct ms_device *device = ms_devices; device; device = device->next) {
        is_used |= atomic_exchange(&device->pinned.is_busy, false);
        is_used |= atomic_exchange(&device->arena.is_busy, false);
        is_used |= atomic_exchange(&device->rings.is_busy, false);
        has_spare |= has_spare_staging(device);
    }
    quiet_ticks = is_used ? 0 : quiet_ticks + 1;
    has_trimmed = has_trimmed && !is_used;
    if (ms_self)
        ms_self->inbox->will_trim = has_spare && !has_trimmed && !ms_engine.captured;
}

/* Staging that is freed while a neighbour has it mapped would count nowhere. */
static bool does_neighbour_lag(void)
{
    for (const struct ms_endpoint *peer = ms_endpoints; peer; peer = peer->next)
        if (peer != ms_self && peer->inbox->lags && !peer->inbox->closed)
            return true;
    return false;
}

static void trim(struct ms_device *device, bool spares_device)
{
    ms_pool_trim(&device->pinned, ms_settings.cache.value);
    if (spares_device)
        return;
    ms_pool_trim(&device->arena, ms_settings.cache.value);
    ms_pool_trim(&device->rings, 0);
}

static bool sweep(struct ms_device *device, bool trims, bool spares_device)
{
    if (ms_engine.enqueued > ms_engine.captured || !device->ops->lock_if_idle(device))
        return false;
    sweeps_since = ms_now_ns();
    ms_ipc_sweep(device);

    bool may_trim = !ms_engine.enqueued;
    if (trims && may_trim)
        trim(device, spares_device);
    sweeps_since = 0;
    device->ops->unlock(device);
    return !trims || may_trim;
}

bool ms_sweep(void)
{
    bool trims = quiet_ticks >= QUIET_TICKS_BEFORE_TRIM && !has_trimmed && !ms_engine.captured;
    bool spares_device = trims && does_neighbour_lag();
    bool has_swept = true;
    bool lags = false;

    for (struct ms_device *device = ms_devices; device; device = device->next) {
        bool has_spare = device->pinned.bytes > ms_settings.cache.value ||
                         (has_spare_staging(device) && !spares_device);
        bool has_stale = ms_ipc_has_stale(device, !ms_engine.captured);

        if (((trims && has_spare) || has_stale) && !sweep(device, trims, spares_device)) {
            has_swept = false;
            lags = lags || has_stale;
        }
    }
    has_trimmed = has_trimmed || (trims && has_swept && !spares_device);
    if (ms_self)
        ms_self->inbox->lags = lags;
    return has_swept;
}

void ms_sweep_report_stall(void)
{
    if (!ms_stall_is_due(sweeps_since))
        return;
    sweeps_since = 0;
    ms_warn("stall: giving memory back has taken over %zu s in the CUDA driver, though the GPU was "
            "idle, and launches wait for it; likely the driver or the MPS server hangs",
            ms_settings.stall.value);
    ms_stall_conclude();
}

bool ms_sweep_has_revoked(void)
{
    bool has = false;

    for (const struct ms_device *device = ms_devices; device; device = device->next)
        has = has || ms_ipc_has_stale(device, false);
    return has;
}
