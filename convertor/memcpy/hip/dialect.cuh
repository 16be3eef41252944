// What HIP adds to `gpu/dialect.cuh`. It has no hints for the cache that take every word.

#define READ_OFTEN(pointer) (*(pointer))
#define READ_ONCE(pointer) (*(pointer))

#pragma clang fp contract(off)  // a product is rounded before it is added
