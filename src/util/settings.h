/* The settings, read once from the environment. settings.def lists them. */
#ifndef MS_UTIL_SETTINGS_H
#define MS_UTIL_SETTINGS_H

#include <stddef.h>

/* The values of the CHOICE settings, in the order of their rows. */
enum {
    MS_WORLD_NONE,
    MS_WORLD_LEGACY,
    MS_WORLD_PER_THREAD,
    MS_WORLD_DEVICE,
    MS_WORLD_CPU
};
enum {
    MS_AUTO,
    MS_OFF,
    MS_ON
};
enum ms_nccl_use {
    MS_NCCL_OFF,
    MS_NCCL_ON,
    MS_NCCL_ALL
};
enum {
    MS_LOG_WARN,
    MS_LOG_INFO,
    MS_LOG_TRACE
};

enum {
    MS_SETTING_LIST_MAX = 64
};

struct ms_setting {
    size_t value; /* a LIST's length */
    int items[MS_SETTING_LIST_MAX];
};

struct ms_settings {
#define MS_SETTING(field, ...) struct ms_setting field;
#include "util/settings.def"
#undef MS_SETTING
};

extern struct ms_settings ms_settings;

/* Fails on a malformed value, which leaves the default. */
int ms_settings_read(void);

/* 1 or 0 for the usual words, and -1 for others. */
int ms_settings_truth(const char *text);

void ms_settings_warn_of_unknown(void);

#endif
