/* Marks the functions that programs may call. exports.map lists their names. */
#ifndef MS_API_EXPORT_H
#define MS_API_EXPORT_H

#define MS_EXPORT __attribute__((visibility("default")))

#endif
