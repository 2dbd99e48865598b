/* Stranded tasks: those whose peers wait for a copy that only this process can make, while its
 * program may never get to their wait before the peers are through. After a while, a worker waits
 * in the program's place. All of this needs the engine's lock. */
#ifndef MS_ENGINE_RESCUE_H
#define MS_ENGINE_RESCUE_H

#include "engine/task.h"

/* Says whether a task is stranded now. One that completes no longer is. */
void ms_rescue_note(struct ms_task *task, bool is_stranded);

/* For each pass: calls a worker if one is due. */
void ms_rescue_tick(void);

#endif
