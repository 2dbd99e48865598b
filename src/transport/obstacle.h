/* Why device data goes through the host on its way to a peer, in words for the user. */
#ifndef MS_TRANSPORT_OBSTACLE_H
#define MS_TRANSPORT_OBSTACLE_H

#include "transport/endpoint.h"

/* With the remedy, where there is one. NULL if nothing is known to be in the way. device may be
 * NULL. */
const char *ms_obstacle_find(const struct ms_endpoint *peer, const struct ms_device *device);

/* For so many bytes that take that way: see util/fallback.h. */
void ms_obstacle_note(const struct ms_endpoint *peer, struct ms_device *device, size_t bytes);

#endif
