/* Starts threads, and places one. */
#include "config.h"

#include "util/thread.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "util/error.h"

_Thread_local bool ms_thread_is_ours;
void (*_Atomic ms_thread_equipment)(void);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const pthread_t *placed;
static cpu_set_t place;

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

/* If this fails, the thread stays where its creator may run. */
static void move(void)
{
    if (placed && CPU_COUNT(&place))
        pthread_setaffinity_np(*placed, sizeof place, &place);
}

void ms_thread_keep_placed(const pthread_t *thread)
{
    pthread_mutex_lock(&lock);
    placed = thread;
    move();
    pthread_mutex_unlock(&lock);
}

bool ms_thread_place(const cpu_set_t *cores)
{
    pthread_mutex_lock(&lock);
    bool changed = !CPU_EQUAL(&place, cores);
    place = *cores;
    if (changed)
        move();
    pthread_mutex_unlock(&lock);
    return changed;
}
