/* The loops over rows for any processor. */
#define LOOPS loops_portable
#include "arithmetic.h"
