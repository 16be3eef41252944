// What CUDA adds to `gpu/dialect.cuh`.

#define READ_OFTEN(pointer) __ldg(pointer)
#define READ_ONCE(pointer) __ldcs(pointer)
