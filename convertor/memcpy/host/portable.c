/* The walker for any processor. */
#define MOVE move_portable
#include "walk.h"
