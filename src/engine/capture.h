/* Starts that follow each other in a capture share a node of the graph. The latest such node is the
 * stream's open one: a later gate may replace it with one that has the entries of both. */
#ifndef MS_ENGINE_CAPTURE_H
#define MS_ENGINE_CAPTURE_H

#include "engine/gate.h"

/* All with the stream's order. */

/* For a stream that may spin. The answer depends on the calls alone, since cudaGraphExecUpdate
 * needs the same nodes for the same calls. */
bool ms_capture_may_share_node(const struct ms_gate_spec *spec);
bool ms_capture_fits_open_node(const struct ms_gate_spec *spec);

/* Whether this is a wait for all that the node before it starts, and wants no statuses. */
bool ms_capture_awaits_open_node(const struct ms_gate_spec *spec);

/* Opens the node of a gate that has just been launched. */
void ms_capture_open_node(const struct ms_gate_spec *spec, const struct ms_gate *gate);
void ms_capture_close_node(struct ms_stream *stream);

#endif
