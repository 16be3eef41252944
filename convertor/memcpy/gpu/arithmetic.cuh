// The arithmetic on one word, which is an element. It is given:
//
//   ELEMENT           its type
//   COMBINE           one of the macros of `operations.h`, if the kernel COMBINES
//   ATOMIC            whether another thread may have the same element, as where an index repeats
//   NATIVE_SUM        whether atomicAdd does the operation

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

    Float() = default;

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

// The value of the first bytes of another.
template <typename To, typename From> INLINE To as(const From& from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename T> struct Computed { typedef T Type; };
template <typename B, int F, int E> struct Computed<Float<B, F, E>> { typedef double Type; };

// An integer wraps around, and a float is rounded before anything is added to it.
template <typename T> INLINE T product(T a, T b) { return (T)((u64)a * (u64)b); }
[[maybe_unused]] INLINE double product(double a, double b) { return __dmul_rn(a, b); }
template <typename B, int F, int E>
INLINE Float<B, F, E> product(Float<B, F, E> a, Float<B, F, E> b)
{
    return (double)a * (double)b;
}

template <typename Real> struct Complex {
    Real re, im;

    __device__ Complex operator*(Complex other) const
    {
        return {(double)product(re, other.re) - (double)product(im, other.im),
                (double)product(re, other.im) + (double)product(im, other.re)};
    }
};

template <typename T> INLINE T times(T value, u64 factor) { return product(value, as<T>(factor)); }
template <typename Real> INLINE Complex<Real> times(Complex<Real> value, u64 factor)
{
    return {times(value.re, factor), times(value.im, factor)};
}

// The factor is a real number in the element's type.
[[maybe_unused]] INLINE Word scaled(Word value, u64 factor)
{
    return as<Word>(times(as<ELEMENT>(value), factor));
}

#if COMBINES
[[maybe_unused]] INLINE Word combined(Word old, Word value)
{
    const Computed<ELEMENT>::Type a = as<ELEMENT>(old), b = as<ELEMENT>(value);
    const ELEMENT result = COMBINE(a, b);
    return as<Word>(result);
}

// The scope of atomics is the system's, since another GPU may have attached the memory.
[[maybe_unused]] INLINE void accumulate(Word* cell, Word value)
{
#if !ATOMIC
    *cell = combined(*cell, value);
#elif NATIVE_SUM
    atomicAdd_system((ELEMENT*)cell, as<ELEMENT>(value));
#else
#if WORD_BYTES == 8
    typedef u64 Swapped;
#else
    typedef unsigned Swapped;  // the least that both vendors swap; neighbours keep what they hold
#endif
    const int within = (u64)cell % sizeof(Swapped), shift = 8 * within;
    Swapped* const whole = (Swapped*)((char*)cell - within);
    // Some thread succeeds in every round, so this ends.
    Swapped expected, seen = *whole;
    do {
        const Word old = (expected = seen) >> shift;
        const Swapped change = (Swapped)(Word)(old ^ combined(old, value)) << shift;
        seen = atomicCAS_system(whole, expected, expected ^ change);
    } while (seen != expected);
#endif
}
#endif
