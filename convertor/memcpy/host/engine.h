/* The host engine: a layout as C nodes, and the call that moves a window of it. */
#ifndef CONVERTOR_ENGINE_H
#define CONVERTOR_ENGINE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { RUN, REPEAT, TABLE, RAGGED, SEQUENCE } Kind;

/* One node of datatypes.layout. Fields that its kind lacks are zero. */
typedef struct Node {
    Kind kind;
    int64_t size, count, stride;
    const int64_t *displacements, *starts;
    const struct Node *child;
    const struct Node **children;
} Node;

/* Packed bytes `start` to `stop` of a layout. `user` is the layout's first byte, and `packed`
 * the window's. */
typedef struct {
    const Node *layout;
    char *user, *packed;
    int64_t start, stop;
    bool packing;
} Window;

void move_window(const Window *window);

#endif
