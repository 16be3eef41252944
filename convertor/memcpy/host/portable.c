/* The walker for any processor. */
#define MOVE move_portable
#define CONVERT convert_portable
#include "convert.h"
#include "walk.h"
