// Element types, conversions and scalar functions. It is CUDA C++ with no headers, and plain C++ too.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct f8e4m3 { u8 bits; };
struct f8e5m2 { u8 bits; };

#define INLINE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <class To, class From> INLINE To reinterpret(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

INLINE f32 infinity() { return reinterpret<f32>(0x7f800000u); }
INLINE f32 binade(f32 x) { return reinterpret<f32>(reinterpret<u32>(x) & 0xff800000u); }

// A float with E bits of exponent and M of mantissa. Only E4M3 has no infinity.
template <int E, int M> INLINE f32 decode(u32 bits) {
  const u32 magnitude = bits & ((1 << (E + M)) - 1), special = ((1 << E) - 1) << M;
  f32 x = reinterpret<f32>(magnitude << (23 - M)) * reinterpret<f32>((255u - (1 << (E - 1))) << 23);
  if (E == 4 ? magnitude == 0x7f : magnitude >= special) {
    x = reinterpret<f32>(0x7f800000u | magnitude << (23 - M));
  }
  return bits >> (E + M) ? -x : x;
}

// Rounds to the nearest even. Whatever is too large becomes `largest`.
template <int E, int M> INLINE u32 encode(f32 x, u32 largest) {
  const u32 bits = reinterpret<u32>(x) & 0x7fffffff, shift = 23 - M, bias = (1 << (E - 1)) - 1;
  u32 magnitude = (bits - ((127 - bias) << 23) + (1 << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
  if (E < 8 && bits < (128 - bias) << 23) {
    // A sum with this power of two rounds to a multiple of the smallest subnormal number.
    const u32 power = (128 - bias + shift) << 23;
    magnitude = reinterpret<u32>(reinterpret<f32>(bits) + reinterpret<f32>(power)) - power;
  }
  magnitude = x != x ? (1 << (E + M)) - 1 : magnitude < largest ? magnitude : largest;
  return reinterpret<u32>(x) >> 31 << (E + M) | magnitude;
}

template <class T> INLINE T widen(T x) { return x; }
INLINE f32 widen(bf16 x) { return reinterpret<f32>((u32)x.bits << 16); }
INLINE f32 widen(f16 x) {
#ifdef __CUDA_ARCH__
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
#else
  return decode<5, 10>(x.bits);
#endif
}
INLINE f32 widen(f8e5m2 x) { return widen(f16{(u16)(x.bits << 8)}); }
INLINE f32 widen(f8e4m3 x) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)x.bits));
  return widen(f16{(u16)pair});
#else
  return decode<4, 3>(x.bits);
#endif
}

template <class To> INLINE To narrow(f32 x) {
#if __CUDA_ARCH__ >= 800
  // The conversions of pairs run at a higher rate than those of single numbers.
  u32 pair;
  if constexpr (same<To, f16>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(0.f));
  if constexpr (same<To, bf16>) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(0.f));
  if constexpr (sizeof(To) == 2) return To{(u16)pair};
#else
  if constexpr (same<To, f16>) return To{(u16)encode<5, 10>(x, 0x7c00)};
  if constexpr (same<To, bf16>) return To{(u16)encode<8, 7>(x, 0x7f80)};
#endif
#if __CUDA_ARCH__ >= 890
  u16 bytes;
  if constexpr (same<To, f8e4m3>) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(bytes) : "f"(x), "f"(0.f));
  if constexpr (same<To, f8e5m2>) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(bytes) : "f"(x), "f"(0.f));
  if constexpr (sizeof(To) == 1) return To{(u8)bytes};
#else
  if constexpr (same<To, f8e4m3>) return To{(u8)encode<4, 3>(x, 0x7e)};
  if constexpr (same<To, f8e5m2>) return To{(u8)encode<5, 2>(x, 0x7b)};
#endif
}

template <class T> constexpr bool is_integer =
    same<T, i8> || same<T, u8> || same<T, i32> || same<T, u32> || same<T, i64>;

// Floats round to the nearest. FP8 and integers saturate, and integers truncate and take NaN for 0.
template <class To, class From> INLINE To cast(From from) {
  if constexpr (same<To, From>) {
    return from;
  } else if constexpr (same<To, bool>) {
    return widen(from) != 0;
  } else if constexpr (same<To, f32> || same<To, f64>) {
    return (To)widen(from);
  } else if constexpr (!is_integer<To>) {
    return narrow<To>((f32)widen(from));
  } else {
    constexpr bool is_signed = (To)-1 < 0;
    constexpr i64 highest = (i64)(~0ull >> (64 - 8 * sizeof(To) + is_signed));
    constexpr i64 lowest = is_signed ? -highest - 1 : 0;
    const auto x = widen(from);
    return x != x ? (To)0 : x <= lowest ? (To)lowest : x >= highest ? (To)highest : (To)x;
  }
}

// Both propagate NaN.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE f32 larger(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

struct RandomWords { u32 at[4]; };

// Philox 4x32 with ten rounds (Salmon et al., 2011). Four neighbouring positions share its words.
INLINE RandomWords random_words(i64 seed, i64 counter, i64 position) {
  u32 a = position >> 2, b = position >> 2 >> 32, c = counter, d = (u64)counter >> 32;
  u32 low_key = seed, high_key = (u64)seed >> 32;
  EACH(round, 10) {
    const u64 first = (u64)0xd2511f53 * a, second = (u64)0xcd9e8d57 * c;
    a = second >> 32 ^ b ^ low_key, b = second, c = first >> 32 ^ d ^ high_key, d = first;
    low_key += 0x9e3779b9, high_key += 0xbb67ae85;
  }
  return {{a, b, c, d}};
}

INLINE u32 random_bits(i64 seed, i64 counter, i64 position) {
  const RandomWords words = random_words(seed, counter, position);
  return position & 2 ? (position & 1 ? words.at[3] : words.at[2]) : (position & 1 ? words.at[1] : words.at[0]);
}
