/* The walker for processors with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

#define AVX2
#define MOVE move_avx2
#define CONVERT convert_avx2
#include "convert.h"
#include "walk.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
