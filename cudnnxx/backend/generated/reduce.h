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

// Gives each thread the total of its row of the block, or of its column. The block's width is a power
// of two, or for rows whole warps, and `shared` has room for an accumulator for each warp, or for each thread.
template <bool COLUMNS, class Accumulator> INLINE void combine(Accumulator& own, void* shared) {
  const int width = blockDim.x, thread = threadIdx.y * width + threadIdx.x;
  for (int bit = COLUMNS ? width : 1; bit < (COLUMNS || width > 32 ? 32 : width); bit *= 2) {
    struct Words { u32 at[sizeof(Accumulator) / 4]; };
    Words words = reinterpret<Words>(own);
    EACH(i, sizeof(Accumulator) / 4) words.at[i] = __shfl_xor_sync(~0u, words.at[i], bit);
    // Both threads merge in the same order, so they get the same bits.
    const Accumulator other = reinterpret<Accumulator>(words), second = thread & bit ? own : other;
    if (thread & bit) own = other;
    own.merge(second);
  }
  const int step = COLUMNS ? (width > 32 ? width : 32) : 1;
  const int count = COLUMNS ? width * blockDim.y / step : width / 32;
  if (count <= 1) return;
  Accumulator* all = (Accumulator*)shared;
  if (COLUMNS || thread % 32 == 0) all[COLUMNS ? thread : thread / 32] = own;
  __syncthreads();
  all += COLUMNS ? thread % step : threadIdx.y * count;
  own = all[0];
  for (int i = 1; i < count; ++i) own.merge(all[i * step]);
  __syncthreads();
}
