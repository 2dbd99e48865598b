/* The proxy of a matched request: the task by which the progress thread stands in for peers that
 * kernels cannot reach. When a kernel has started a round, it runs the operation on the lanes in
 * pinned memory, or on the program's own host buffers. Then it sets the flags that the kernel
 * awaits.
 */
#ifndef MS_MATCHED_PROXY_H
#define MS_MATCHED_PROXY_H

#include "matched/matched.h"

/* On the program's thread: gives the request its prequest too. */
int ms_matched_proxy_open(struct ms_matched *matched);

/* These take a request that has none. */
bool ms_matched_proxy_is_sending(const struct ms_matched *matched);
bool ms_matched_proxy_describe(const struct ms_matched *matched, char *text,
                               size_t room); /* its wait */
void ms_matched_proxy_close(struct ms_matched *matched);

#endif
