/* The loops over rows for any processor. */
#define LOOPS loops_portable
#define BYTE_LOOP byte_loop_portable
#include "arithmetic.h"
