// Combines an element with one in memory, atomically, since an index may repeat. The scope is
// the system's, since another GPU may have attached the memory. It is given:
//
//   COMBINE           the operation, as one of the functions below
//   ELEMENT           the element, as one of the types below
//   NATIVE_SUM        whether atomicAdd does it

// A float of so many bits of fraction and exponent, which computes as a double and rounds once.
// CuPy has subnormal floats flushed to zero, so those are converted as the integers that they are.
template <typename Bits, int FRACTION, int EXPONENT> struct Float {
    static const int SPARE = 52 - FRACTION, REBIAS = 1023 - ((1 << (EXPONENT - 1)) - 1);
    static const u64 SIGN = 1ull << (FRACTION + EXPONENT), NORMAL = 1ull << FRACTION;
    static const u64 INFINITE = SIGN - NORMAL;
    Bits bits;

    INLINE double power_of_two(int biased) { return __longlong_as_double((i64)biased << 52); }

    __device__ operator double() const
    {
        const u64 size = bits & (SIGN - 1), rebias = size < INFINITE ? REBIAS : 2 * REBIAS;
        const double wide = size < NORMAL ? (unsigned)size * power_of_two(REBIAS + 1 - FRACTION)
                                          : __longlong_as_double((size << SPARE) + (rebias << 52));
        return bits & SIGN ? -wide : wide;
    }

    __device__ Float(double wide)
    {
        const u64 all = __double_as_longlong(wide), size = all << 1 >> 1;
        const u64 to_even = (size + (1ull << (SPARE - 1)) - 1 + (size >> SPARE & 1)) >> SPARE;
        u64 narrow = min(to_even - ((u64)REBIAS << FRACTION), (u64)INFINITE);
        if (wide != wide)
            narrow = INFINITE | NORMAL / 2;
        else if (size >> 52 <= REBIAS)
            narrow = __double2uint_rn(fabs(wide) * power_of_two(2045 + FRACTION - REBIAS));
        bits = narrow | (all >> 63 ? SIGN : 0);
    }
};

typedef Float<unsigned, 23, 8> f32;
typedef Float<unsigned short, 10, 5> f16;
typedef Float<unsigned short, 7, 8> bf16;

template <typename T> struct Computed { typedef T Type; };
template <typename B, int F, int E> struct Computed<Float<B, F, E>> { typedef double Type; };

template <typename T> INLINE T op_sum(T a, T b) { return a + b; }
template <typename T> INLINE T op_prod(T a, T b) { return a * b; }
template <typename T> INLINE T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> INLINE T op_max(T a, T b) { return b < a || a != a ? a : b; }
template <typename T> INLINE T op_land(T a, T b) { return a && b; }
template <typename T> INLINE T op_lor(T a, T b) { return a || b; }
template <typename T> INLINE T op_lxor(T a, T b) { return !a != !b; }
template <typename T> INLINE T op_band(T a, T b) { return a & b; }
template <typename T> INLINE T op_bor(T a, T b) { return a | b; }
template <typename T> INLINE T op_bxor(T a, T b) { return a ^ b; }

#if NATIVE_SUM
INLINE void accumulate(Word* cell, Word value)
{
    atomicAdd_system((ELEMENT*)cell, *(ELEMENT*)&value);
}
#else
INLINE Word combined(Word old, Word value)
{
    typedef Computed<ELEMENT>::Type Number;
    ELEMENT result = COMBINE<Number>(*(ELEMENT*)&old, *(ELEMENT*)&value);
    return *(Word*)&result;
}

#if WORD_BYTES == 8
typedef u64 Swapped;
#else
typedef unsigned Swapped;  // the least that both vendors swap; neighbours keep what they hold
#endif

INLINE void accumulate(Word* cell, Word value)
{
    const int within = (u64)cell % sizeof(Swapped), shift = 8 * within;
    Swapped* const whole = (Swapped*)((char*)cell - within);
    // Some thread succeeds in every round, so this ends.
    Swapped expected, seen = *whole;
    do {
        const Word old = (expected = seen) >> shift;
        const Swapped change = (Swapped)(Word)(old ^ combined(old, value)) << shift;
        seen = atomicCAS_system(whole, expected, expected ^ change);
    } while (seen != expected);
}
#endif

INLINE bool move_element(char* user, const char* packed, bool, u64)
{
    accumulate((Word*)user, (Word)load(packed, WORD_BYTES));
    return true;
}
