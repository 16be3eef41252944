/* A loop over rows for each operation and type of element. The file that includes this names their
 * table LOOPS. Elements may be unaligned, and a source either is its target or lies apart from it.
 */
#include "../kernels/operations.h"
#include "rows.h"

/* The types by NumPy's codes, with g and G for long doubles and b2 for bfloat16. Each has the type
 * in memory, the one that it computes in, and the conversions between them. */
#define TYPE(code, Stored, Computed, WIDEN, NARROW)                 \
    typedef Stored code##_stored;                                   \
    typedef Computed code##_computed;                               \
    INLINE Computed load_##code(const char *at)                     \
    {                                                               \
        Stored value;                                               \
        memcpy(&value, at, sizeof value);                           \
        return WIDEN(value);                                        \
    }                                                               \
    INLINE void store_##code(char *at, Computed value)              \
    {                                                               \
        Stored narrow = NARROW(value);                              \
        memcpy(at, &narrow, sizeof narrow);                         \
    }

typedef union {
    float number;
    uint32_t bits;
} Float;

/* A product with a power of two rebiases the exponent, and normalises a subnormal. */
INLINE float from_half(uint16_t half)
{
    Float wide = {.bits = (uint32_t)(half & 0x7fff) << 13};
    Float finite = {.number = wide.number * 0x1p112f};
    wide.bits = (half & 0x7c00) == 0x7c00 ? wide.bits | 0x7f800000 : finite.bits;
    wide.bits |= (uint32_t)(half & 0x8000) << 16;
    return wide.number;
}

/* Rounds to even. A sum with a half has the last bit of a subnormal result as its own last. */
INLINE uint16_t to_half(float number)
{
    Float wide = {number}, size = {.bits = wide.bits & 0x7fffffff};
    uint32_t subnormal = (Float){size.number + 0.5f}.bits - (Float){0.5f}.bits;
    uint32_t normal = (size.bits - (112u << 23) + 0xfff + (size.bits >> 13 & 1)) >> 13;
    uint32_t half = size.bits < 113u << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (uint16_t)((size.bits > 0x7f800000 ? 0x7e00 : half) | (wide.bits >> 16 & 0x8000));
}

INLINE float from_bfloat(uint16_t bits) { return (Float){.bits = (uint32_t)bits << 16}.number; }

INLINE uint16_t to_bfloat(float number)
{
    uint32_t bits = (Float){number}.bits;
    bits = number != number ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(bits >> 16);
}

#define COMPLEX(code, Real)                                                            \
    typedef struct {                                                                   \
        Real re, im;                                                                   \
    } code##_pair;                                                                     \
    TYPE(code, code##_pair, code##_pair, , )
#define OP_COMPLEX_PROD(a, b) \
    ((__typeof__(a)){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re})

/* Narrow integers would be promoted to `int`, whose overflow is undefined. */
TYPE(u1, uint8_t, uint32_t, , (uint8_t))
TYPE(u2, uint16_t, uint32_t, , (uint16_t))
TYPE(u4, uint32_t, uint32_t, , )
TYPE(u8, uint64_t, uint64_t, , )
TYPE(i1, int8_t, int8_t, , )
TYPE(i2, int16_t, int16_t, , )
TYPE(i4, int32_t, int32_t, , )
TYPE(i8, int64_t, int64_t, , )
TYPE(f2, uint16_t, float, from_half, to_half)
TYPE(b2, uint16_t, float, from_bfloat, to_bfloat)
TYPE(f4, float, float, , )
TYPE(f8, double, double, , )
TYPE(g, long double, long double, , )
COMPLEX(c8, float)
COMPLEX(c16, double)
COMPLEX(G, long double)

/* A signed integer's sum or product is the unsigned one's, and a complex sum that of two reals. */
#define UNSIGNED(X, ...) \
    X(u1, __VA_ARGS__) X(u2, __VA_ARGS__) X(u4, __VA_ARGS__) X(u8, __VA_ARGS__)
#define NATIVE(X, ...) UNSIGNED(X, __VA_ARGS__) X(f4, __VA_ARGS__) X(f8, __VA_ARGS__)
#define SLOW_FLOATS(X, ...) X(f2, __VA_ARGS__) X(b2, __VA_ARGS__) X(g, __VA_ARGS__)
#define OP_SCALE(a, b) OP_PROD(b, factor)

/* Those that exchanges spend their time in have loops of their own for short runs. The others make
 * a call for each run, since each such loop takes a tenth of a second to compile. */
#define COMMON_LOOPS(X)                                                                       \
    NATIVE(X, scale, OP_SCALE) NATIVE(X, sum, OP_SUM)                                         \
    X(f4, min, OP_MIN) X(f8, min, OP_MIN) X(i4, min, OP_MIN) X(i8, min, OP_MIN)               \
    X(f4, max, OP_MAX) X(f8, max, OP_MAX) X(i4, max, OP_MAX) X(i8, max, OP_MAX)
#define OTHER_ORDERED(X, ...) \
    UNSIGNED(X, __VA_ARGS__) X(i1, __VA_ARGS__) X(i2, __VA_ARGS__) SLOW_FLOATS(X, __VA_ARGS__)
#define OTHER_LOOPS(X)                                                                        \
    SLOW_FLOATS(X, scale, OP_SCALE) SLOW_FLOATS(X, sum, OP_SUM)                               \
    NATIVE(X, prod, OP_PROD) SLOW_FLOATS(X, prod, OP_PROD)                                    \
    X(c8, prod, OP_COMPLEX_PROD) X(c16, prod, OP_COMPLEX_PROD) X(G, prod, OP_COMPLEX_PROD)    \
    OTHER_ORDERED(X, min, OP_MIN) OTHER_ORDERED(X, max, OP_MAX)                               \
    UNSIGNED(X, land, OP_LAND) UNSIGNED(X, lor, OP_LOR) UNSIGNED(X, lxor, OP_LXOR)            \
    UNSIGNED(X, band, OP_BAND) UNSIGNED(X, bor, OP_BOR) UNSIGNED(X, bxor, OP_BXOR)

/* Calls RUN(to, from) for each run of any rows. */
#define EACH_RUN(RUN)                                                                    \
    if (rows->displacements) {                                                           \
        const int64_t *table = rows->displacements, stride = rows->from_stride;          \
        const int64_t count = rows->count, ahead = rows->ahead;                          \
        int64_t i = 0;                                                                   \
        for (; ahead && i < count - ahead; i++, from += stride) {                        \
            prefetch(to + table[i + ahead]), prefetch(to + table[i + ahead] + length - 1); \
            RUN(to + table[i], from);                                                    \
        }                                                                                \
        for (; i < count; i++, from += stride)                                           \
            RUN(to + table[i], from);                                                    \
    } else                                                                               \
        EACH_STRIDED(RUN)

/* A vector loop takes longer to enter than a run of a few elements takes. */
enum { FEW_ELEMENTS = 4 };
#define ONE(to, from) apply(to, from, factor)
#define FEW(to, from)                                                   \
    for (int64_t at = 0; at < FEW_ELEMENTS * size; at += size) {        \
        if (at >= 2 * size && at == length)                             \
            break;                                                      \
        apply(to + at, from + at, factor);                              \
    }
#define MANY(to, from) apply_all(to, from, length, rows->factor)

typedef void RunLoop(char *to, const char *from, int64_t length, const void *factor);

LOOP by_calls(char *to, const char *from, const Rows *rows, RunLoop *apply_all)
{
    const int64_t length = rows->length;
    EACH_RUN(MANY)
}

/* One element, and a run of them. */
#define DEFINE_RUN(code, name, OPERATION)                                                     \
    INLINE void name##_##code##_one(char *to, const char *from, code##_computed factor)       \
    {                                                                                         \
        __attribute__((unused)) code##_computed a = load_##code(to), b = load_##code(from);   \
        store_##code(to, OPERATION(a, b));                                                    \
    }                                                                                         \
    LOOP name##_##code##_all(char *to, const char *from, int64_t length, const void *given)   \
    {                                                                                         \
        const code##_computed factor = given ? load_##code(given) : (code##_computed){0};     \
        INDEPENDENT for (int64_t at = 0; at < length; at += sizeof(code##_stored))            \
            name##_##code##_one(to + at, from + at, factor);                                  \
    }

#define DEFINE_OTHER(code, name, OPERATION)                                                   \
    DEFINE_RUN(code, name, OPERATION)                                                         \
    static void name##_##code(char *to, const char *from, const Rows *rows)                   \
    {                                                                                         \
        by_calls(to, from, rows, name##_##code##_all);                                        \
    }

#define DEFINE_COMMON(code, name, OPERATION)                                                  \
    DEFINE_RUN(code, name, OPERATION)                                                         \
    static void name##_##code(char *to, const char *from, const Rows *rows)                   \
    {                                                                                         \
        __typeof__(name##_##code##_one) *const apply = name##_##code##_one;                   \
        const int64_t length = rows->length, size = sizeof(code##_stored);                    \
        const code##_computed factor = rows->factor ? load_##code(rows->factor) : 0;          \
        if (length == size)                                                                   \
            EACH_RUN(ONE)                                                                     \
        else if (length <= FEW_ELEMENTS * size)                                               \
            EACH_RUN(FEW)                                                                     \
        else                                                                                  \
            by_calls(to, from, rows, name##_##code##_all);                                    \
    }

#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#if defined(__x86_64__) && !defined(AVX2) /* few such processors are left */
COMMON_LOOPS(DEFINE_OTHER)
#else
COMMON_LOOPS(DEFINE_COMMON)
#endif
OTHER_LOOPS(DEFINE_OTHER)

#define NAME_LOOP(code, name, OPERATION) {#name "_" #code, name##_##code},
const NamedLoop LOOPS[] = {COMMON_LOOPS(NAME_LOOP) OTHER_LOOPS(NAME_LOOP){NULL, NULL}};
