// Reductions. A thread adds its elements, settles, and merges with the others in a fixed order.

template <class T> struct Sum {
  T value = 0;
  INLINE void add(T x) { value += x; }
  INLINE void settle() {}
  INLINE void merge(const Sum& other) { add(other.value); }
};

template <class T> struct Product {
  T value = 1;
  INLINE void add(T x) { value *= x; }
  INLINE void settle() {}
  INLINE void merge(const Product& other) { add(other.value); }
};

template <class T> struct Max {
  T value = -infinity();
  INLINE void add(T x) { value = larger(value, x); }
  INLINE void settle() {}
  INLINE void merge(const Max& other) { add(other.value); }
};

template <class T> struct Min {
  T value = infinity();
  INLINE void add(T x) { value = smaller(value, x); }
  INLINE void settle() {}
  INLINE void merge(const Min& other) { add(other.value); }
};

// A thread sums distances from its first element, so a large mean costs no precision.
template <class T> struct Moments {
  T count = 0, mean = 0, distances = 0, squares = 0;
  INLINE void add(T x) {
    if (count == 0) mean = x;
    count += 1, distances += x - mean, squares += (x - mean) * (x - mean);
  }
  INLINE void settle() {
    const T shift = count == 0 ? 0 : distances / count;
    mean += shift, squares = larger(squares - distances * shift, (T)0);
  }
  INLINE void merge(const Moments& other) {
    const T total = count + other.count, share = total == 0 ? 0 : other.count / total;
    const T apart = other.mean - mean;
    mean += apart * share, squares += other.squares + apart * (apart * (count * share)), count = total;
  }
};

// Merges with the thread of the warp whose number differs in `bit`. Both get the same bits.
template <class Accumulator> INLINE void combine_pair(Accumulator& own, int bit) {
  struct Words { u32 at[sizeof(Accumulator) / 4]; };
  Words words = reinterpret<Words>(own);
  EACH(i, sizeof(Accumulator) / 4) words.at[i] = __shfl_xor_sync(~0u, words.at[i], bit);
  const Accumulator other = reinterpret<Accumulator>(words);
  // A sum is the same in either order, but the zero that `larger` picks is not.
  const bool swaps = !same<Accumulator, Sum<f32>> && threadIdx.x & bit;
  const Accumulator second = swaps ? own : other;
  if (swaps) own = other;
  own.merge(second);
}

// Gives each thread the total of its row of the block. The block's width is a power of two, or whole
// warps, and `shared` has room for an accumulator for each warp.
template <class Accumulator> INLINE void combine_rows(Accumulator (&totals)[1], void* shared) {
  Accumulator& own = totals[0];
  const int width = blockDim.x, warps = width / 32;
  EACH(level, 5) if (width > 1 << level) combine_pair(own, 1 << level);
  if (warps <= 1) return;
  Accumulator* const all = (Accumulator*)shared + threadIdx.y * warps;
  if (threadIdx.x % 32 == 0) all[threadIdx.x / 32] = own;
  __syncthreads();
  own = all[0];
  _Pragma("unroll 2") for (int i = 1; i < warps; ++i) own.merge(all[i]);
  __syncthreads();
}

// Gives each thread the totals of its column of the block, whose height is a power of two. `shared`
// has room for each thread's totals, or for 128 bytes of them.
template <int K, class Accumulator> INLINE void combine_columns(Accumulator (&totals)[K], void* shared) {
  constexpr int BATCH = sizeof(totals) > 128 ? K / 2 : K;
  const int width = blockDim.x, threads = width * blockDim.y, thread = threadIdx.y * width + threadIdx.x;
  if (threads == width) return;
  Accumulator* const all = (Accumulator*)shared;
  EACH(batch, K / BATCH) {
    EACH(l, BATCH) all[(threadIdx.y * BATCH + l) * width + threadIdx.x] = totals[batch * BATCH + l];
    __syncthreads();
    for (int half = threads * BATCH / 2; half >= width * BATCH; half /= 2) {
      _Pragma("unroll 1") for (int i = thread; i < half; i += threads) all[i].merge(all[i + half]);
      __syncthreads();
    }
    EACH(l, BATCH) totals[batch * BATCH + l] = all[l * width + threadIdx.x];
    __syncthreads();
  }
}
