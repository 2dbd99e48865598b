/* Starts threads. */
#include "config.h"

#include "util/thread.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "util/error.h"

int ms_thread_start(const char *name, void *(*run)(void *), void *arg, pthread_t *thread)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    sigset_t blocked;
    sigset_t before;
    int slack = prctl(PR_GET_TIMERSLACK);

    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);

    /* The new thread inherits both settings. */
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    prctl(PR_SET_TIMERSLACK, 1000UL);
    int failure = pthread_create(thread, NULL, run, arg);
    prctl(PR_SET_TIMERSLACK, (unsigned long)slack);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (failure)
        return ms_fail(MPI_ERR_NO_MEM, "cannot start the thread %s: %s", name, strerror(failure));
    pthread_setname_np(*thread, name);
    return MPI_SUCCESS;
}
