/* Chooses the route of a new gate, and launches it. */
#ifndef MS_ENGINE_LAUNCH_H
#define MS_ENGINE_LAUNCH_H

#include "engine/launch_list.h"

/* Both set *gate to NULL once they have submitted it: then it is the engine's, whatever they
 * return. Otherwise the caller destroys it, as it does a wait that needs no launch. */

/* With is_awaited, nothing lies between the gate and a wait for all its tasks. */
int ms_launch_gate(struct ms_gate **gate, struct ms_launch_list *launches, bool is_awaited);

/* The same for an awaited gate, on the kernel route or not at all. True if it has been launched. */
bool ms_launch_attempt(struct ms_gate **gate, struct ms_launch_list *launches);

#endif
