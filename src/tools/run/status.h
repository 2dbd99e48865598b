/* The exit statuses of env(1), which programs rarely use themselves. */

#ifndef MS_TOOLS_RUN_STATUS_H
#define MS_TOOLS_RUN_STATUS_H

enum {
    EXIT_OURS = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

#endif
