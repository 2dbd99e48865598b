/* Warnings of fallbacks that take much longer, and that the user can remedy. A rank gives
 * at most one of each kind. Any thread may call these, under any lock. */
#ifndef MS_UTIL_FALLBACK_H
#define MS_UTIL_FALLBACK_H

#include <stddef.h>
#include <stdint.h>

enum ms_fallback {
    MS_FALLBACK_NO_NEIGHBOURS,
    MS_FALLBACK_NO_PEER_ACCESS,
    MS_FALLBACK_NO_IPC,
    MS_FALLBACK_NO_VMM,
    MS_FALLBACK_NO_KERNELS,
    MS_FALLBACK_NO_DEVICE_STAGING,
    MS_FALLBACK_NO_PINNED_STAGING,
    MS_FALLBACK_USER_OP,
    MS_FALLBACK_NO_ROUNDS,
    MS_FALLBACK_MIRROR,
    MS_FALLBACK_NO_NCCL,
    MS_FALLBACK_NOT_DIRECT,
    MS_FALLBACKS
};

/* Notes that so many bytes take a fallback. Once that has cost enough, warns with the text, which
 * gives the cause and the remedy. */
void ms_fallback_note(enum ms_fallback kind, size_t bytes, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Likewise for one whose cost is measured: the call has taken so long. */
void ms_fallback_note_time(enum ms_fallback kind, size_t bytes, uint64_t ns, const char *format,
                           ...) __attribute__((format(printf, 4, 5)));

/* Warns at once, of a cause that is sure to last and to cost. */
void ms_fallback_warn(enum ms_fallback kind, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The failure has passed, so what it has cost is forgotten. */
void ms_fallback_end(enum ms_fallback kind);

#endif
