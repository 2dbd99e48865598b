/* The pool of workers. It grows to the most jobs that have run at once. */
#include "config.h"

#include "util/worker.h"

#include "util/memory.h"
#include "util/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct ms_list jobs;
static pthread_t *threads;
static size_t count, room;
static size_t spare; /* workers that have no job, and none waiting for them */
static bool stopping;

static void *work(void *arg)
{
    ms_thread_is_ours = true;
    pthread_mutex_lock(&lock);
    while (jobs.first || !stopping) {
        if (!jobs.first) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        struct ms_job *job = MS_CONTAINER(jobs.first, struct ms_job, link);
        ms_list_remove(&jobs, &job->link);
        pthread_mutex_unlock(&lock);
        ms_thread_equip();
        job->run(job);
        pthread_mutex_lock(&lock);
        spare++;
    }
    spare--;
    pthread_mutex_unlock(&lock);
    return arg;
}

void ms_worker_submit(struct ms_job *job)
{
    pthread_mutex_lock(&lock);
    ms_list_append(&jobs, &job->link);
    if (spare) {
        spare--;
    } else {
        ms_must(ms_make_room(&threads, &room, count, sizeof *threads));
        ms_must(ms_thread_start("mpistream-work", work, NULL, &threads[count++]));
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&changed);
}

void ms_worker_stop_all(void)
{
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_broadcast(&changed);
    while (count) {
        pthread_t thread = threads[--count];
        pthread_mutex_unlock(&lock);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&lock);
    }
    stopping = false;
    free(threads);
    threads = NULL;
    pthread_mutex_unlock(&lock);
}
