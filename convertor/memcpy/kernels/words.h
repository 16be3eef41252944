// What every kernel is made of: words, and steps that divide. The source around this one defines:
//
//   WORD_BYTES        the width of one access, which divides every run's offset and length
//   WORDS             how many words a thread has in flight
//   THREADS           the size of a block
//   CHAIN             how many steps fit in the parameters
//   UNROLLED          whether they are few enough to spell out
//   WIDE              whether positions and strides need 64 bits
//   TABLES, SEARCHES, INDICES, TREE    which kinds of step the layout has
//
// The kernels are in the C that CUDA and OpenCL have in common. A device's dialect gives the rest:
//
//   u64, i64, Address          an Address is a pointer, or an offset into a buffer
//   GLOBAL, PARAMETER, SHARED  address spaces
//   INLINE, NOT_INLINE
//   MOVE(type), JOB            the kernel's head, with `ends`; and a pointer to its job
//   WITHIN(buffer, address)    the pointer for an Address in one of the kernel's buffers
//   WHOLE(buffer, address)     likewise, where the Address is that of the buffer's first byte
//   THREAD, BLOCK, SLAB, SLABS, BARRIER, READ_OFTEN, READ_ONCE, HIGH_PRODUCT
//
// Counts, strides and tables are parameters, so that one kernel serves every size. They are kept
// short: past about 160 bytes, one launch in four takes up to a microsecond longer on an H200.

#define IRREGULAR (TABLES || SEARCHES || INDICES || TREE)
#define LANES 32

#if WIDE
typedef u64 Position;
typedef i64 Offset;
#else
typedef unsigned Position;
typedef int Offset;
#endif

#if WORD_BYTES == 16
typedef uint4 Word;
#elif WORD_BYTES == 8
typedef u64 Word;
#elif WORD_BYTES == 4
typedef unsigned Word;
#elif WORD_BYTES == 2
typedef unsigned short Word;
#else
typedef unsigned char Word;
#endif

#define WORD_AT(pointer) (*(GLOBAL Word*)(pointer))
#define EACH(k) _Pragma("unroll") for (int k = 0; k < WORDS; k++)
#define EACH_OF(k, n) EACH(k) if (k < n)

enum { REPEAT, TABLE, SEARCH, INDEX, MEMBERS };

// One node of the layout. It finds the item that holds a position, adds that item's place to the
// address, and leaves the position within the item to the next step. Mirrors `steps.Step`.
typedef struct {
    Position size, magic;  // of an item, and what divides by it
    Offset stride;
    Position shift;  // ends a division, or leads from a position into the guide of a search
#if IRREGULAR
    unsigned kind;
    unsigned displacements, starts, guide;  // where each begins in the tables, in units of 8 bytes
    unsigned next;  // in a tree, a table: the next step, or one per member of a sequence
#endif
} Step;

typedef struct {
    Address user;    // the first slab's first byte
    Address packed;  // where its packed position 0 would be
    u64 packing;
} Ends;

INLINE Position divide(const Step step, Position* position)
{
    const Position item = HIGH_PRODUCT(*position << 1, step.magic) >> step.shift;
    *position -= item * step.size;
    return item;
}
