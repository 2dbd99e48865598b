/* Requests that have tasks: those of a full communicator, and those started on a stream. */
#ifndef MS_REQUEST_TASKS_H
#define MS_REQUEST_TASKS_H

#include "request/request.h"

extern const struct ms_request_ops ms_request_of_tasks;

/* Starts inactive requests of one stream, which is at place. */
int ms_request_start_on(struct ms_request *const *requests, size_t count,
                        const struct ms_place *place);

/* After a start of requests of any kind. */
void ms_request_mark_started(struct ms_request *const *requests, size_t count, uint64_t capture);

/* After a round of a persistent request: a staged one loses the task that a stream gave it. */
void ms_request_leave_stream(struct ms_request *request);

/* Of an inactive request: those of its earlier rounds too. */
void ms_request_drop_tasks(struct ms_request *request);

#endif
