/* Lazy operations: legacy puts and gets of device memory, to a target that is mapped. They need not
 * be done before their epoch ends, so the window stands in for their requests, and its next call of
 * another kind waits for them. Until then their copies are deferred: see engine/deferred.h. */
#ifndef MS_RMA_LAZY_H
#define MS_RMA_LAZY_H

#include "rma/direct.h"

/* Starts the task, and takes a reference to it. */
int ms_lazy_start(struct ms_win *win, struct ms_task *task);
int ms_lazy_finish(struct ms_win *win);

#endif
