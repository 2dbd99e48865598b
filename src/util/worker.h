/* Worker threads, for whatever may block or take long. A job never waits for another: if every
 * worker is busy, one more is started. */
#ifndef MS_UTIL_WORKER_H
#define MS_UTIL_WORKER_H

#include "util/list.h"

struct ms_job {
    struct ms_link link;
    void (*run)(struct ms_job *job); /* may free the job, or submit it again */
};

/* Returns at once. Ends the program if there is no thread to be had. */
void ms_worker_submit(struct ms_job *job);

/* Waits for the jobs, and ends the threads. */
void ms_worker_stop_all(void);

#endif
