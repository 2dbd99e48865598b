/* Messages on standard error. A healthy run prints none. */
#ifndef MS_UTIL_LOG_H
#define MS_UTIL_LOG_H

#include "util/settings.h"

/* The rank in MPI_COMM_WORLD, or -1 while it is unknown. */
extern int ms_world_rank;

void ms_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define ms_info(...) (ms_settings.log.value >= MS_LOG_INFO ? ms_warn(__VA_ARGS__) : (void)0)
#define ms_trace(...) (ms_settings.log.value >= MS_LOG_TRACE ? ms_warn(__VA_ARGS__) : (void)0)

#endif
