/* Sweeps: the watchdog closes stale mappings, and frees the staging that exceeds the cache. */
#ifndef MS_ENGINE_SWEEP_H
#define MS_ENGINE_SWEEP_H

#include <stdbool.h>

/* Ten times a second: notes whether staging is in use. */
void ms_sweep_look_at_staging(void);

/* False if it has to be tried again. */
bool ms_sweep(void);

/* For the progress thread, since the watchdog cannot report that it is stuck in a sweep. */
void ms_sweep_report_stall(void);

/* For any thread: whether a neighbour is waiting for a sweep. */
bool ms_sweep_has_revoked(void);

#endif
