/* Stops the library's progress thread, to see what gets done without it. */
#ifndef TEST_FREEZE_H
#define TEST_FREEZE_H

#include <stdbool.h>

/* Returns once the thread has stopped. It goes on by itself after a while, should it be needed. */
void freeze_engine(void);

/* False if it has gone on by itself. */
bool thaw_engine(void);

#endif
