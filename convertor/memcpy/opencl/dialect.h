// The words that `kernels/words.h` asks for, in OpenCL C 1.2.

typedef ulong u64;
typedef long i64;
typedef long Address;

#define GLOBAL __global
#define PARAMETER __constant  // an argument may have as little as 1 KiB, which a job outgrows
#define SHARED __local
#define INLINE static inline __attribute__((always_inline))
#define NOT_INLINE static __attribute__((noinline))

// A pointer reaches a kernel only as an argument, so every buffer is one. Some go unused.
#define MOVE(Job)                                                                              \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void move(                   \
        const Ends ends, PARAMETER Job* given, GLOBAL char* user_buffer,                       \
        GLOBAL char* packed_buffer, GLOBAL char* flag_buffer, GLOBAL const char* index_buffer, \
        GLOBAL const char* user_tables, GLOBAL const char* packed_tables)
#define JOB given
#define WITHIN(buffer, address) ((buffer) + (address))
#define WHOLE(buffer, address) (buffer)

#define THREAD ((unsigned)get_local_id(0))
#define BLOCK ((unsigned)get_group_id(0))
#define SLAB ((unsigned)get_group_id(1))
#define SLABS ((unsigned)get_num_groups(1))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)

#define READ_OFTEN(pointer) (*(pointer))
#define READ_ONCE(pointer) (*(pointer))
#define HIGH_PRODUCT mul_hi
