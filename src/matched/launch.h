/* Has the library's kernel start and complete requests whose rounds kernels run. Each of these
 * takes up to MS_LAUNCH_PREQUESTS of them. */
#ifndef MS_MATCHED_LAUNCH_H
#define MS_MATCHED_LAUNCH_H

#include "matched/matched.h"

/* Fails unless a stream at the place can do that. */
int ms_matched_check_place(const struct ms_matched *matched, const struct ms_place *place);

/* A start or a wait, in one launch. */
int ms_matched_enqueue(struct ms_matched *const *sides, size_t count, enum ms_prequest_verb verb,
                       const struct ms_place *place);

/* The rest is for legacy calls. None waits for a peer. */
int ms_matched_start(struct ms_matched *const *sides, size_t count);

/* Completes the rounds that can be, and sets is_done, and for one that has been released,
 * has_failed. */
int ms_matched_test(struct ms_matched *const *sides, size_t count);

int ms_matched_ready(struct ms_matched *matched, int first, int last);
int ms_matched_arrived(struct ms_matched *matched, int partition, int *flag);

#endif
