// Combines an element with one in memory, atomically, since an index may repeat. The scope is
// the system's, since another GPU may have attached the memory. It is given:
//
//   COMBINE           the operation, as one of the functions below
//   ELEMENT           the element, as one of the types below
//   NATIVE_SUM        whether atomicAdd does it

// The compiler is told to flush subnormal floats to zero, and atomicAdd flushes them in any case.
// So all arithmetic on them is written in PTX, which the compiler leaves alone.
struct f32 {
    float value;

    __device__ f32 operator+(f32 other) const
    {
        asm("add.rn.f32 %0, %1, %0;" : "+f"(other.value) : "f"(value));
        return other;
    }

    __device__ f32 operator*(f32 other) const
    {
        asm("mul.rn.f32 %0, %1, %0;" : "+f"(other.value) : "f"(value));
        return other;
    }

    __device__ bool operator<(f32 other) const
    {
        int less;
        asm("set.lt.s32.f32 %0, %1, %2;" : "=r"(less) : "f"(value), "f"(other.value));
        return less;
    }

    __device__ bool operator!=(f32 other) const { return value != other.value; }  // finds NaN
};

// The 16-bit floats compute as f32 and round once, as NumPy's do.
struct f16 {
    unsigned short bits;

    __device__ f16(f32 wide) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(wide.value)); }

    __device__ operator f32() const
    {
        f32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide.value) : "h"(bits));
        return wide;
    }
};

struct bf16 {
    unsigned short bits;

    __device__ bf16(f32 wide)
    {
        unsigned all = __float_as_uint(wide.value);
        bits = wide != wide ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
    }

    __device__ operator f32() const { return {__uint_as_float((unsigned)bits << 16)}; }
};

template <typename T> struct Computed { typedef T Type; };
template <> struct Computed<f16> { typedef f32 Type; };
template <> struct Computed<bf16> { typedef f32 Type; };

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
template <typename T> INLINE T swap_if(T* cell, T expected, T value)
{
    return atomicCAS_system(cell, expected, value);
}

#if WORD_BYTES <= 2
INLINE unsigned short swap_if(unsigned short* cell, unsigned short expected, unsigned short value)
{
    asm volatile("atom.sys.cas.b16 %0, [%1], %2, %0;"
                 : "+h"(value) : "l"(cell), "h"(expected) : "memory");
    return value;
}
#endif

INLINE Word combined(Word old, Word value)
{
    typedef Computed<ELEMENT>::Type Number;
    ELEMENT result = COMBINE<Number>(*(ELEMENT*)&old, *(ELEMENT*)&value);
    return *(Word*)&result;
}

INLINE void accumulate(Word* cell, Word value)
{
    // Some thread succeeds in every round, so this ends.
    Word expected, seen = *cell;
    do {
        expected = seen;
#if WORD_BYTES == 1
        // There is no swap of one byte. This one writes its neighbour only with what it holds.
        const int shift = (u64)cell % 2 * 8;
        unsigned short* both = (unsigned short*)(cell - shift / 8);
        const unsigned short other = *(volatile unsigned short*)both & 0xff00 >> shift;
        const unsigned short before = other | expected << shift;
        const unsigned short after = other | combined(expected, value) << shift;
        const unsigned short found = swap_if(both, before, after);
        seen = found >> shift;
        if (found != before && seen == expected)
            expected = ~seen;  // only the neighbour has changed: go round again
#else
        seen = swap_if(cell, expected, combined(expected, value));
#endif
    } while (seen != expected);
}
#endif

INLINE bool move_element(char* user, const char* packed, bool, u64)
{
    accumulate((Word*)user, (Word)load(packed, WORD_BYTES));
    return true;
}
