/* A resident kernel: one launch packs a small message, waits for the host, and unpacks the answer.
 *
 * A copy kernel that has made short copies to the host stays on its private queue for about 20 us,
 * and takes the device's next short copies from its mailbox. It leaves after one to the device,
 * since the program may then synchronize. Where that wait is in vain, ever fewer kernels stay. */
#ifndef MS_DEVICE_RESIDENT_H
#define MS_DEVICE_RESIDENT_H

#include "device/copier.h"

/* These are for ms_copier_run(), with a copier that has its device. */

/* Has the resident kernel make all the copies, if there is one and it can. Else none is left. */
int ms_resident_offer(struct ms_copier *copier, void (*idle)(void));

/* Whether the one launch of these copies should stay. If so, the next two are to follow. */
bool ms_resident_is_wanted(const struct ms_copier *copier);
void ms_resident_equip(const struct ms_copier *copier, struct ms_launch *launch);
/* Once the copies are done: takes the copier's slot over. */
void ms_resident_keep(struct ms_copier *copier, void (*idle)(void));

#endif
