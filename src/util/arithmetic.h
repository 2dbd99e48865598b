/* A thread has its own rounding mode, and a result must not depend on which thread computes it. */
#ifndef MS_UTIL_ARITHMETIC_H
#define MS_UTIL_ARITHMETIC_H

#include <fenv.h>

/* Sets the thread's modes, and gives those that it had. FE_DFL_MODE is how a GPU computes. */
static inline femode_t ms_arithmetic_enter(const femode_t *modes)
{
    femode_t own;

    fegetmode(&own);
    fesetmode(modes);
    return own;
}

#endif
