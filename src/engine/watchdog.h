/* The watchdog: a thread for what may block, which nothing else waits for. It reports stalls, ends
 * the job when a device has failed, and gives back mappings and staging. */
#ifndef MS_ENGINE_WATCHDOG_H
#define MS_ENGINE_WATCHDOG_H

#include "engine/task.h"

int ms_watchdog_start(void);
void ms_watchdog_stop(void);

/* Whether a wait that began at since has become a stall. */
bool ms_watchdog_is_stall(uint64_t since);

/* With the engine's lock: prints the stall report of a task, if it is not done. */
void ms_watchdog_report(const struct ms_task *task);

/* Ends the job after the reports, if the settings say so. */
void ms_watchdog_conclude(void);

#endif
