// Runs a generated kernel on the host. Each thread of a block is a fiber, and a barrier is a turn of
// all the others.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <initializer_list>
#include <utility>

#define __device__
#define __forceinline__ inline
#define __global__
#define __shared__ static
#define __launch_bounds__(...)

struct Coordinates { unsigned x, y; };
static Coordinates threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, fibers[1024];
static unsigned running, unfinished, rounds;
static void (*body)();
static void* stash;

static void __syncthreads() { swapcontext(&fibers[running], &scheduler); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return ((unsigned long long)high << 32 | low) >> by % 32; }
template <class T> static void atomicAdd(T* p, T x) { *p += x; }
static void prefetch(const void* p) { *(const volatile char*)p; }
#define cospi(x) cos(M_PI * (x))
#define cospif(x) cos(M_PI * (x))
static float rsqrtf(float x) { return 1 / sqrt((double)x); }
static double rsqrt(double x) { return 1 / sqrt(x); }

static unsigned __shfl_xor_sync(unsigned, unsigned word, int bit) {
  // Two sets of slots take turns, so one barrier is enough.
  static unsigned slots[2][1024];
  const unsigned turn = rounds % 2;
  slots[turn][running] = word;
  __syncthreads();
  if (bit >= 32 || (running ^ bit) >= blockDim.x * blockDim.y) abort();
  return slots[turn][running ^ bit];
}

static void run_block(bool cooperates) {
  static char stacks[1024][1 << 16];
  const unsigned threads = blockDim.x * blockDim.y;
  for (running = 0; cooperates && running < threads; ++running) {
    getcontext(&fibers[running]);
    fibers[running].uc_stack = {stacks[running], 0, sizeof(stacks[0])};
    fibers[running].uc_link = &scheduler;
    makecontext(&fibers[running], [] { body(), --unfinished; }, 0);
  }
  for (unfinished = threads; unfinished > 0; ++rounds) {
    // All of a block's threads pass the same barriers.
    if (unfinished != threads) abort();
    for (running = 0; running < threads; ++running) {
      threadIdx = {running % blockDim.x, running / blockDim.x};
      if (cooperates) swapcontext(&scheduler, &fibers[running]); else body(), --unfinished;
    }
  }
}

// Memory with nothing after it. A tensor's starts `lead` bytes into its allocation, and is that of buffer `home`.
struct Buffer { size_t bytes, lead; bool is_pointer; size_t home; };
struct Launch { Coordinates grid, block; int step; };

template <class... Parameters, size_t... I>
void invoke(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*(Parameters*)arguments[I]...);
}

// Reads the buffers from standard input, launches the kernel, and writes them to standard output.
template <auto kernel, size_t COUNT>
void run_kernel(const Buffer (&buffers)[COUNT], std::initializer_list<Launch> launches, size_t stash_bytes, bool cooperates) {
  static char* memory[COUNT];
  static void* arguments[COUNT + 1];
  static int step;
  for (size_t i = 0; i < COUNT; ++i) {
    memory[i] = (char*)malloc(buffers[i].lead + buffers[i].bytes) + buffers[i].lead;
    if (fread(memory[i], 1, buffers[i].bytes, stdin) != buffers[i].bytes) abort();
    arguments[i] = buffers[i].is_pointer ? (void*)&memory[i] : memory[i];
  }
  for (size_t i = 0; i < COUNT; ++i) memory[i] = memory[buffers[i].home];
  arguments[COUNT] = &step, stash = malloc(stash_bytes);
  body = [] { invoke(kernel, arguments, std::make_index_sequence<COUNT + 1>()); };
  for (const Launch& launch : launches) {
    blockDim = launch.block, step = launch.step;
    for (blockIdx.y = 0; blockIdx.y < launch.grid.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < launch.grid.x; ++blockIdx.x) run_block(cooperates);
    }
  }
  for (size_t i = 0; i < COUNT; ++i) fwrite(memory[i], 1, buffers[i].bytes, stdout);
}
