/* A pool of helper threads, started when they are first needed. */
#ifndef CONVERTOR_POOL_H
#define CONVERTOR_POOL_H

#include <stdint.h>

typedef void (*Task)(const void *job, int64_t index);

/* Runs task(job, 0) to task(job, count - 1) on up to `threads` threads, the caller among them.
 * For a while after helpers have slowed a call, as on busy cores, the caller works alone. */
void run_tasks(Task task, const void *job, int64_t count, int threads);

#endif
