/* The loops over rows for AVX2. They wait for memory, so wider vectors gain nothing. */
#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

#define AVX2
#define LOOPS loops_avx2
#define BYTE_LOOP byte_loop_avx2
#include "arithmetic.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
