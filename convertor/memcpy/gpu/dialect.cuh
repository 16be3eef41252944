// The words that `kernels/words.h` asks for, in what CUDA and HIP have in common.

typedef unsigned long long u64;
typedef long long i64;
typedef char* Address;

#define GLOBAL
#define PARAMETER
#define SHARED __shared__
#define INLINE static __device__ __forceinline__
#define NOT_INLINE static __device__ __noinline__

#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__  // or each thread would copy a parameter, to index it
#else
#define IN_PLACE
#endif

#define MOVE(Job) \
    extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Job given)
#define JOB (&given)
#define WITHIN(buffer, address) (address)
#define WHOLE(buffer, address) (address)

#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define SLAB blockIdx.y
#define SLABS gridDim.y
#define BARRIER __syncthreads()

#if WIDE
#define HIGH_PRODUCT __umul64hi
#else
#define HIGH_PRODUCT __umulhi
#endif
