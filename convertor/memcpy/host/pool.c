#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "tuning.h"

#define STACK_BYTES (1 << 20)

typedef struct {
    Task task;
    const void *job;
    int64_t count;
    _Atomic int64_t next, spent; /* the next task, and the processor time of all so far */
} Work;

/* One caller at a time has the helpers. The lock guards every field. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    Work *work;
    int helpers, wanted, working;
    int64_t rested_at;
} Pool;

#define NEW_POOL                                                        \
    {.lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER, \
     .finished = PTHREAD_COND_INITIALIZER}

static Pool pool = NEW_POOL;

static int64_t nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void take_tasks(Work *work)
{
    int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    for (int64_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;)
        work->task(work->job, index);
    work->spent += nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
}

static void *help(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!pool.wanted)
            pthread_cond_wait(&pool.posted, &pool.lock);
        pool.wanted--, pool.working++;
        Work *work = pool.work;
        pthread_mutex_unlock(&pool.lock);
        take_tasks(work);
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0)
            pthread_cond_signal(&pool.finished);
    }
    return unused;
}

static bool start_helper(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, &attributes, help, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

/* A forked child has none of its parent's threads. */
static void forget_helpers(void) { pool = (Pool)NEW_POOL; }

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_helpers);
}

void run_tasks(Task task, const void *job, int64_t count, int threads)
{
    Work work = {task, job, count, 0, 0};
    int64_t start = nanoseconds(CLOCK_MONOTONIC);
    pthread_mutex_lock(&pool.lock);
    bool helped = !pool.work && start >= pool.rested_at;
    if (helped) {
        while (pool.helpers < threads - 1 && start_helper())
            pool.helpers++;
        pool.work = &work, pool.wanted = threads - 1;
        pthread_cond_broadcast(&pool.posted);
    }
    pthread_mutex_unlock(&pool.lock);

    take_tasks(&work);

    if (helped) {
        pthread_mutex_lock(&pool.lock);
        pool.wanted = 0; /* a helper that has not woken yet is not waited for */
        while (pool.working)
            pthread_cond_wait(&pool.finished, &pool.lock);
        pool.work = NULL;
        /* One thread would have taken about as long as all have spent. */
        int64_t end = nanoseconds(CLOCK_MONOTONIC), lost = end - start - work.spent;
        pool.rested_at = end + lesser(lost * REST_FACTOR, LONGEST_REST);
        pthread_mutex_unlock(&pool.lock);
    }
}
