/* Runs the steps of a plan of mpi-convertor from C, C++ or Cython. Nothing needs to be linked.
 *
 * `transports.get_include()` is the folder of this file, and `plan.table` is the address of a
 * transports_table. That stays valid for as long as the program holds the plan. The functions may
 * be called with or without the GIL. They take it after an error, and for transports that call
 * Python. */
#ifndef TRANSPORTS_H
#define TRANSPORTS_H

typedef struct transports_table transports_table;

struct transports_table {
    int (*start)(transports_table *, void *const *arrays, void *stream);
    int (*test)(transports_table *);
    int (*run)(transports_table *, void *const *arrays, void *stream);
    const char *(*error)(transports_table *);
};

/* In place of a stream: the plan's `stream=`, or else the array library's current one. */
#define TRANSPORTS_PLAN_STREAM ((void *)-1)

/* Starts a step. The result is 0, or below 0 after an error.
 *
 * `arrays` has the address of each array's element 0, or is null for the plan's own arrays. They
 * must have the shapes, dtypes and strides of those, and overlap only as those do. `stream` is the
 * cudaStream_t on which a GPU's arrays are ready. It is ignored for the host's. */
static inline int transports_start(transports_table *table, void *const *arrays, void *stream)
{
    return table->start(table, arrays, stream);
}

/* Goes on with the step. The result is 1 if that has ended, 0 if not, or below 0 after an error. */
static inline int transports_test(transports_table *table)
{
    return table->test(table);
}

/* Runs a whole step. The arguments and the result are those of transports_start. */
static inline int transports_run(transports_table *table, void *const *arrays, void *stream)
{
    return table->run(table, arrays, stream);
}

/* The text of the last error. It is valid until the next call with this table. */
static inline const char *transports_error(transports_table *table)
{
    return table->error(table);
}

#endif
