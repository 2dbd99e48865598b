/* What the watchdog does for kernels that use a matched request: it reports their stalls and their
 * mistakes, and releases those that wait for a peer that has gone. */
#ifndef MS_MATCHED_WATCH_H
#define MS_MATCHED_WATCH_H

#include "matched/matched.h"

/* Ten times a second. */
void ms_matched_watch(struct ms_matched *matched);

/* The part of that which must not be missed at the end. On any thread. */
void ms_matched_report_misuse(const struct ms_matched *matched);

/* Has all waits end with the thread's last failure, within a millisecond or so. A stream's goes
 * where its other errors do, and a program's kernel gets a warning beside it. */
void ms_matched_release_waits(struct ms_matched *matched, int err, enum ms_waiter waiter);

/* At the end: likewise for the program's kernels alone, in silence. */
void ms_matched_release_program(const struct ms_matched *matched);

#endif
