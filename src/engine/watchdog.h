/* The watchdog: a job that a worker runs now and then. It reports stalls, ends
 * the job when a device has failed, and gives back mappings and staging. */
#ifndef MS_ENGINE_WATCHDOG_H
#define MS_ENGINE_WATCHDOG_H

#include "engine/task.h"
#include "transport/ipc.h"

/* For the progress thread: starts a patrol if one is due. */
void ms_watchdog_tick(uint64_t now);

/* With the engine's lock: prints the stall report of a task, if it is not done. */
void ms_watchdog_report(const struct ms_task *task);

/* For the program's calls, which these two hold up for a bounded time. The first gives the watchdog
 * one try at closing the mappings that neighbours have revoked. The second is for a call that may
 * have ended a buffer's declared life, and waits until the neighbours have closed theirs. */
void ms_watchdog_close_revoked(const char *name);
void ms_watchdog_await_unmapping(const char *name);

/* ms_ipc_open() for a call that settles a route for good. If an older mapping is in the way, it
 * waits a bounded time for the watchdog to close that. */
bool ms_watchdog_open_mapping(struct ms_endpoint *owner, const struct ms_rkey *rkey,
                              struct ms_device *device, struct ms_view *view,
                              struct ms_mapping **mapping);

#endif
