/* Hands gates from the threads that enqueue them to the engine, without its lock. */
#ifndef MS_ENGINE_SUBMIT_H
#define MS_ENGINE_SUBMIT_H

#include "engine/gate.h"

/* Gives the gate a ticket that no other has. */
int ms_engine_give_ticket(struct ms_gate *gate);

/* Hands over a gate, before anything that can ring it is launched. The engine destroys it. */
void ms_engine_submit(struct ms_gate *gate);

/* Says that a gate with a ticket will not ring again. Calls neither CUDA nor MPI. */
void ms_engine_abandon(void *gate);

/* With the lock: files the gates that have been submitted where their doorbells are looked for. */
void ms_engine_admit_submitted(void);

/* Count what is no gate, but like a graph's may have a kernel wait at any time. */
void ms_engine_add_graph(void);
void ms_engine_remove_graph(void);

#endif
