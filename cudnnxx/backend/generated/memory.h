// Loads and stores of several neighbouring elements, and the division that finds them.

// `multiplier` and `shift` come from the host.
INLINE i32 quotient(i32 x, i32, i32 multiplier, i32 shift) { return (__umulhi(x, multiplier) + x) >> shift; }
INLINE i64 quotient(i64 x, i64 divisor, i64, i64) { return (u64)x / (u64)divisor; }

// `at + count * stride`. It may wrap where nothing is read, which also keeps the sum in 32 bits.
INLINE i32 moved(i32 at, i32 count, i32 stride) { return (u32)at + (u32)count * (u32)stride; }
INLINE i64 moved(i64 at, i64 count, i64 stride) { return (u64)at + (u64)count * (u64)stride; }

// The lanes of a vector that are inside the tensor. They may reach into the vectors beside it.
struct Span {
  int first, end;
  INLINE bool has(int lane) const { return lane >= first && lane < end; }
};

template <int BYTES> struct Unsigned { typedef u32 type; };
template <> struct Unsigned<1> { typedef u8 type; };
template <> struct Unsigned<2> { typedef u16 type; };
template <> struct Unsigned<8> { typedef u64 type; };

// N elements, packed into as few registers as hold them.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  typedef typename Unsigned<sizeof(T)>::type Bits;
  typedef typename Unsigned<(sizeof(T) < 4 && sizeof(T) * N >= 4) ? 4 : sizeof(T)>::type Word;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
  Word words[N / PER_WORD];

  INLINE T get(int lane) const {
    const Bits bits = words[lane / PER_WORD] >> lane % PER_WORD * 8 * sizeof(T);
    if constexpr (same<T, bool>) return bits != 0; else return reinterpret<T>(bits);
  }
  // The lane must still be zero.
  INLINE void set(int lane, T x) {
    words[lane / PER_WORD] |= (Word)reinterpret<Bits>(x) << lane % PER_WORD * 8 * sizeof(T);
  }
};

template <int N, class T, class Index> INLINE Vector<T, N> load_apart(const T* p, Span span, Index stride) {
  Vector<T, N> v = {};
  EACH(l, N) if (span.has(l)) v.set(l, p[l * stride]);
  return v;
}

template <int N, class T> INLINE Vector<T, N> load_repeated(const T* p, Span span) {
  Vector<T, N> v = {};
  T x = {};
  if (span.end > 0) x = *p;
  EACH(l, N) v.set(l, x);
  return v;
}

// Takes 16 bytes out of the two aligned vectors that they lie in.
template <int N, class T> INLINE Vector<T, N> load_astride(const T* p) {
  const u32 skipped = (u64)p % 16;
  const auto* aligned = (const Vector<u32, 4>*)((const char*)p - skipped);
  const Vector<u32, 4> low = aligned[0], high = aligned[1];
  u32 words[8];
  EACH(i, 4) words[i] = low.words[i], words[i + 4] = high.words[i];
  EACH(i, 6) words[i] = skipped & 8 ? words[i + 2] : words[i];
  EACH(i, 5) words[i] = skipped & 4 ? words[i + 1] : words[i];
  Vector<T, N> v;
  EACH(i, 4) v.words[i] = __funnelshift_r(words[i], words[i + 1], skipped * 8);
  return v;
}

// What is known of a vector: nothing, that it is aligned, or also that it is wholly inside the tensor or wholly outside.
enum Fit { ANYWHERE, ALIGNED, WHOLE };

template <int N, Fit FIT, class T> INLINE bool is_whole(const T* p, Span span) {
  return span.end >= N && (FIT == WHOLE || span.first <= 0) && (FIT != ANYWHERE || (u64)p % alignof(Vector<T, N>) == 0);
}

template <int N, Fit FIT, class T> INLINE Vector<T, N> load(const T* p, Span span) {
  if (is_whole<N, FIT>(p, span)) return *(const Vector<T, N>*)p;
  if (FIT == WHOLE || span.end <= 0) return {};
  if constexpr (FIT == ANYWHERE && sizeof(T) * N == 16 && N >= 8) {
    if (span.first <= -N && span.end >= 2 * N) return load_astride<N>(p);
  }
  return load_apart<N>(p, span, 1);
}

template <int N, class T, class Index> INLINE void store_apart(T* p, Span span, const T (&x)[N], Index stride) {
  EACH(l, N) if (span.has(l)) p[l * stride] = x[l];
}

template <int N, Fit FIT, class T> INLINE void store(T* p, Span span, const T (&x)[N]) {
  if (is_whole<N, FIT>(p, span)) {
    Vector<T, N> v = {};
    EACH(l, N) v.set(l, x[l]);
    *(Vector<T, N>*)p = v;
  } else if (FIT != WHOLE && span.end > 0) {
    store_apart(p, span, x, 1);
  }
}

// Gives each of 256 threads 8 rows and 2 columns, 32 apart, of a tile of 64 by 64 whose columns are
// contiguous. `p` is the thread's first element, and `rows` and `columns` are what is left from there on.
template <class T, class Index>
INLINE void load_turned(Vector<T, 8> (&own)[2], const T* p, Index stride, int rows, int columns, void* shared) {
  constexpr int PITCH = 64 + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);
  const int x = threadIdx.x % 32, y = threadIdx.x / 32 * 8;
  T* const tile = (T*)shared;
  T loaded[2][8] = {};
  p += x - y + (y - x) * stride;
  EACH(r, 8) EACH(l, 2) if (x + 32 * l < rows + y && y + r < columns + x) loaded[l][r] = p[32 * l + r * stride];
  EACH(r, 8) EACH(l, 2) tile[(y + r) * PITCH + x + 32 * l] = loaded[l][r];
  __syncthreads();
  EACH(l, 2) {
    own[l] = {};
    EACH(r, 8) own[l].set(r, tile[(x + 32 * l) * PITCH + y + r]);
  }
  __syncthreads();
}

template <class T> INLINE void add_atomically(T* p, T x) {
  if constexpr (same<T, i64>) atomicAdd((u64*)p, (u64)x); else atomicAdd(p, x);
}

#ifdef __CUDA_ARCH__
// The shared memory that the launch asks for.
extern __shared__ Vector<u32, 4> stash[];

INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" : : "l"(p)); }
#endif
