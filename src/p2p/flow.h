/* Flow control. A process keeps only so many bytes of messages that it has not received. The rest
 * stay in the transports, and a sender whose messages pile up there is held back in its next call.
 *
 * Programs may count on any amount of buffering, so a full receiver's allowance grows: quickly
 * while its program waits for something and receives nothing, and otherwise slowly. */
#ifndef MS_P2P_FLOW_H
#define MS_P2P_FLOW_H

#include <stdbool.h>
#include <stddef.h>

/* With the engine's lock. False if a message of this size has to wait. */
bool ms_flow_admit(size_t bytes);
void ms_flow_release(size_t bytes);

/* For the watchdog, ten times a second. */
void ms_flow_regulate(bool program_waits);

/* Before a call that sends. */
void ms_flow_hold_back(void);

#endif
