// Loads and stores of several neighbouring elements, and the division that finds them.

// `multiplier` and `shift` come from the host.
INLINE i32 quotient(i32 x, i32, i32 multiplier, i32 shift) { return (__umulhi(x, multiplier) + x) >> shift; }
INLINE i64 quotient(i64 x, i64 divisor, i64, i64) { return (u64)x / (u64)divisor; }

// The lanes of a vector that are inside the tensor.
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
  if (span.first < span.end) x = *p;
  EACH(l, N) v.set(l, x);
  return v;
}

// EVEN promises that the vector is aligned, and wholly inside the tensor or wholly outside.
template <int N, bool EVEN, class T> INLINE bool is_whole(const T* p, Span span) {
  return span.end >= N && (EVEN || (span.first <= 0 && (u64)p % alignof(Vector<T, N>) == 0));
}

template <int N, bool EVEN, class T> INLINE Vector<T, N> load(const T* p, Span span) {
  Vector<T, N> v = {};
  if (is_whole<N, EVEN>(p, span)) v = *(const Vector<T, N>*)p;
  else if constexpr (!EVEN) v = load_apart<N>(p, span, 1);
  return v;
}

template <int N, class T, class Index> INLINE void store_apart(T* p, Span span, const T (&x)[N], Index stride) {
  EACH(l, N) if (span.has(l)) p[l * stride] = x[l];
}

template <int N, bool EVEN, class T> INLINE void store(T* p, Span span, const T (&x)[N]) {
  if (is_whole<N, EVEN>(p, span)) {
    Vector<T, N> v = {};
    EACH(l, N) v.set(l, x[l]);
    *(Vector<T, N>*)p = v;
  } else if constexpr (!EVEN) {
    store_apart(p, span, x, 1);
  }
}
