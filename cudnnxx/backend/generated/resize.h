// Interpolation along one dim.

// The 1, 2 or 4 elements around a point. The first and the last of a dim stand for those beyond them.
template <int TAPS, class T, class Index> struct Taps {
  Index first;
  T fraction;

  INLINE Taps(T point) {
    const T whole = same<T, f32> ? (T)floorf(point) : (T)floor((f64)point);
    first = (Index)whole - (TAPS == 4), fraction = point - whole;
  }
  INLINE Index at(int tap, Index extent) const { return larger(smaller(first + tap, extent - 1), (Index)0); }
  INLINE T weight(int tap) const {
    if (TAPS < 4) return TAPS == 1 ? 1 : tap == 0 ? 1 - fraction : fraction;
    const T f = tap < 2 ? fraction : 1 - fraction, a = -0.75;
    return tap == 1 || tap == 2 ? ((a + 2) * f - (a + 3)) * f * f + 1 : a * f * (1 - f) * (1 - f);
  }
  // The weight of all the taps that are on one element.
  INLINE T weight_on(Index element, Index extent) const {
    T total = 0;
    EACH(tap, TAPS) if (at(tap, extent) == element) total += weight(tap);
    return total;
  }
};

// The first of the positions up to `end` that is not below `x`.
template <class T, class Index> INLINE Index first_from(T x, Index end) {
  const T inside = smaller(larger(x, (T)0), (T)end);
  return (Index)inside + ((Index)inside < inside);
}
