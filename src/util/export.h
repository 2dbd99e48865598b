/* Marks the functions that programs may call. exports.map lists their names. */
#ifndef MS_UTIL_EXPORT_H
#define MS_UTIL_EXPORT_H

#define MS_EXPORT __attribute__((visibility("default")))

#endif
