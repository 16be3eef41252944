/* The walker for processors with AVX-512 and its byte permutes. */
#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,avx512f,avx512bw,avx512vl,avx512vbmi"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2,avx512f,avx512bw,avx512vl,avx512vbmi")
#endif

#define AVX512
#define MOVE move_avx512
#define CONVERT convert_avx512
#include "convert.h"
#include "walk.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
