/* Groups: the point-to-point calls between MPIX_Stream_group_start and MPIX_Stream_group_end put no
 * gates on the stream. Their entries are collected, and the end makes one gate of them. */
#ifndef MS_ENGINE_STREAM_GROUP_H
#define MS_ENGINE_STREAM_GROUP_H

#include "engine/gate.h"

int ms_stream_group_start(struct ms_stream *stream);

/* The group stays open if this fails with MPI_ERR_PENDING. After another failure, the tasks that it
 * has not started are done, with that error. */
int ms_stream_group_end(struct ms_stream *stream);

/* As ms_stream_place(), for a call that a group takes. */
int ms_stream_group_place(struct ms_stream *stream, struct ms_place *place);

/* These are for a stream whose place is grouped. The first tells a group from all others. */
uint64_t ms_stream_group_id(struct ms_stream *stream);
int ms_stream_group_add(const struct ms_gate_spec *spec);

/* Fails if the task has not been enqueued yet, since its group is open. With a stream, a group that
 * this thread has there is no obstacle. */
int ms_stream_group_check_task(const struct ms_task *task, struct ms_stream *stream);

#endif
