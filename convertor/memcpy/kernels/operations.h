// The operations of `operations.py`, for the host's loops and the kernels. `a` is the element in
// place. A NaN wins a comparison.

#define OP_SUM(a, b) ((a) + (b))
#define OP_PROD(a, b) ((a) * (b))
#define OP_MIN(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define OP_MAX(a, b) ((b) < (a) || (a) != (a) ? (a) : (b))
#define OP_LAND(a, b) ((a) && (b))
#define OP_LOR(a, b) ((a) || (b))
#define OP_LXOR(a, b) (!(a) != !(b))
#define OP_BAND(a, b) ((a) & (b))
#define OP_BOR(a, b) ((a) | (b))
#define OP_BXOR(a, b) ((a) ^ (b))
