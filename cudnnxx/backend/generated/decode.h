// The loop of attention with a few queries. A block takes R rows, which are queries of heads that share
// their keys, through its share of the keys. L threads have one key, each C vectors of V elements of it.

constexpr int THREADS = 128, WARPS = THREADS / 32, SLOTS = THREADS / L, U = 8 / C, TILE = SLOTS * U;
// In the softmax, a warp has one row at a time, and each of its threads a few keys of the tile.
constexpr int TURNS = (R + WARPS - 1) / WARPS, OWN_KEYS = (TILE + 31) / 32;
static_assert(TILE <= THREADS);

// Where a key is, in terms of `Tokens`.
struct Spot { int outer, token; };

// A tensor of `[outer, head, token, column]`.
template <class T, Fit FIT, bool CONTIGUOUS> struct Tokens {
  typedef Vector<T, V> Part;
  const T* p;
  i64 outer, head, token, column, size;

  INLINE i64 offset(Spot spot, int h) const { return spot.outer * outer + h * head + spot.token * token; }

  INLINE int first_column(int c) const { return (c * L + threadIdx.x % L) * V; }

  // Loads this thread's parts of the token at `offset`. Past its end they are zeros, or its first part again.
  INLINE void load_parts(Part (&parts)[C], i64 offset) const {
    EACH(c, C) {
      const int first = first_column(c) < (int)size ? first_column(c) : 0;
      const Span span = {0, FIT == WHOLE ? V : (int)size - first};
      if constexpr (CONTIGUOUS) parts[c] = load<V, FIT>(p + first + offset, span);
      else parts[c] = load_apart<V>(p + first * column + offset, span, column);
    }
  }
};

// What a softmax knows of some keys: their largest score, and the sum of their weights relative to that.
struct Totals { f32 largest, sum; };

INLINE f32 shift_for(f32 largest) { return largest == -infinity() ? 0 : largest; }

template <class Accumulator> INLINE f32 over_warp(f32 x) {
  Accumulator total = {x};
  EACH(level, 5) combine_pair(total, 1 << level);
  return total.value;
}

// Step -1 does everything. Otherwise step 0 leaves each block's sums in the workspace, and step 1
// merges those of row `blockIdx.y`.
template <class Q, class K, class W, class Locate, class Score, class Sink, class Write>
INLINE void decode(const Sizes& n, char* workspace, int step, int sequence, int queries, int keys, int diagonal,
                   const Q& q, const K& k, const W& v, Locate locate, Score score, Sink sink, Write write) {
  __shared__ Vector<f32, 4> memory[R * THREADS * (U > C * V ? U : C * V) / 4], memory_of_weights[(TILE * R + THREADS) / 4];
  __shared__ f32 fades[R];
  __shared__ Totals of_rows[R];
  __shared__ int query_of[R], head_of[R];
  // Those of the keys and of the values, for two tiles.
  __shared__ i64 offsets[2][2][TILE];
  f32* const shared = (f32*)memory;
  f32* const weights = (f32*)memory_of_weights;
  const int thread = threadIdx.x, slot = thread / L, warp = thread / 32;
  const int chunks = n.chunks, group = n.group, size = v.size;
  const int first_row = blockIdx.x % chunks * R, first_head = blockIdx.x / chunks % (int)n.groups * group;
  if (thread < R) query_of[thread] = (first_row + thread) / group, head_of[thread] = first_head + (first_row + thread) % group;
  __syncthreads();

  // The keys that any of the rows sees are dealt to the blocks in whole tiles.
  const int begin = larger(query_of[0] + diagonal - (int)n.behind, 0);
  const int end = query_of[0] < queries ? smaller(smaller(query_of[R - 1] + 1, queries) + diagonal + (int)n.ahead, keys) : 0;
  const int tiles = larger((end - begin + TILE - 1) / TILE, 1), splits = n.splits;
  const int share = (tiles + splits - 1) / splits, active = (tiles + share - 1) / share;
  Totals* const all_totals = (Totals*)workspace + (i64)blockIdx.x * R * splits;
  f32* const all_sums = (f32*)(workspace + n.sums) + (i64)blockIdx.x * R * splits * size;

  auto finish = [&](int r, int column, Totals totals, f32 sum) {
    const f32 own = sink(head_of[r]), shift = shift_for(larger(totals.largest, own)), kept = expf(totals.largest - shift);
    const f32 total = totals.sum * kept + expf(own - shift);
    const bool sees = query_of[r] < queries && total != 0;
    write(head_of[r], query_of[r], column, sees ? sum * (kept / total) : 0, sees ? shift + logf(total) : 0);
  };

  if (step == 1) {
    const int r = blockIdx.y;
    Totals part = {-infinity(), 0};
    if (thread < active) part = all_totals[r * splits + thread];
    Max<f32> largest[1] = {{part.largest}};
    combine_rows(largest, shared);
    weights[thread] = expf(part.largest - shift_for(largest[0].value));
    Sum<f32> total[1] = {{part.sum * weights[thread]}};
    combine_rows(total, shared);
    for (int column = thread; column < size; column += THREADS) {
      const f32* const sums = all_sums + r * splits * size + column;
      f32 sum = 0;
      _Pragma("unroll 16") for (int i = 0; i < active; ++i) sum += weights[i] * sums[i * size];
      finish(r, column, {largest[0].value, total[0].value}, sum);
    }
    return;
  }
  if ((int)blockIdx.y >= active) return;

  const int first = begin + blockIdx.y * share * TILE, last = smaller(first + share * TILE, end);
  const int key_head = first_head / (int)n.heads_of_a_key, value_head = first_head / (int)n.heads_of_a_value;
  // Past the last key, that key is read again, and gets no weight.
  auto find = [&](int base) { return locate(smaller(base + thread, last - 1)); };
  auto publish = [&](int side, Spot spot) {
    if (thread < TILE) offsets[side][0][thread] = k.offset(spot, key_head), offsets[side][1][thread] = v.offset(spot, value_head);
  };
  typename K::Part tile_of_keys[U][C];
  typename W::Part tile_of_values[U][C];
  f32 own_queries[R][C * V], sums[R][C * V] = {};
  if (first < last) {
    const Spot spots[2] = {find(first), find(first + TILE)};
    typename Q::Part parts[R][C];
    EACH(r, R) q.load_parts(parts[r], q.offset({sequence, smaller(query_of[r], queries - 1)}, head_of[r]));
    EACH(side, 2) publish(side, spots[side]);
    __syncthreads();
    EACH(u, U) k.load_parts(tile_of_keys[u], offsets[0][0][u * SLOTS + slot]);
    EACH(u, U) v.load_parts(tile_of_values[u], offsets[0][1][u * SLOTS + slot]);
    EACH(r, R) EACH(c, C) EACH(l, V) own_queries[r][c * V + l] = q.first_column(c) < q.size ? widen(parts[r][c].get(l)) : 0;
  }
  Totals totals[TURNS];
  EACH(turn, TURNS) totals[turn] = {-infinity(), 0};

  // The next keys load during the softmax and the sums, and the next values during the products.
  for (int base = first, side = 0; base < last; base += TILE, side ^= 1) {
    const Spot spot = find(base + 2 * TILE);
    EACH(u, U) EACH(r, R) {
      f32 product = 0;
      EACH(c, C) EACH(l, V) product += own_queries[r][c * V + l] * widen(tile_of_keys[u][c].get(l));
      shared[(r * U + u) * THREADS + thread] = product;
    }
    EACH(u, U) k.load_parts(tile_of_keys[u], offsets[side ^ 1][0][u * SLOTS + slot]);
    __syncthreads();
    publish(side, spot);
    EACH(turn, TURNS) {
      const int r = turn * WARPS + warp, query = query_of[r % R];
      f32 scores[OWN_KEYS], largest = totals[turn].largest;
      EACH(j, OWN_KEYS) {
        const int at = j * 32 + thread % 32, key = base + at, distance = key - query - diagonal;
        scores[j] = -infinity();
        if (r < R && at < TILE && key < last && query < queries && distance >= -(int)n.behind && distance <= (int)n.ahead) {
          f32 product = 0;
          // Each thread starts at another part, and so in another bank.
          EACH(i, L / 4) {
            const Vector<f32, 4> parts = memory[(r * TILE + at) * (L / 4) + (i ^ at * L / 32 % (L / 4))];
            product += (parts.get(0) + parts.get(1)) + (parts.get(2) + parts.get(3));
          }
          scores[j] = score(product, head_of[r % R], query, key, distance);
        }
        largest = larger(largest, scores[j]);
      }
      largest = over_warp<Max<f32>>(largest);
      const f32 shift = shift_for(largest), fade = expf(totals[turn].largest - shift);
      totals[turn] = {largest, totals[turn].sum * fade};
      EACH(j, OWN_KEYS) {
        const int at = j * 32 + thread % 32;
        const f32 weight = expf(scores[j] - shift);
        totals[turn].sum += weight;
        if (r < R && at < TILE) weights[at * R + r] = weight;
      }
      if (r < R && thread % 32 == 0) fades[r] = fade;
    }
    __syncthreads();
    EACH(r, R) EACH(i, C * V) sums[r][i] *= fades[r];
    EACH(u, U) {
      const Vector<f32, R> own = ((const Vector<f32, R>*)weights)[u * SLOTS + slot];
      EACH(r, R) EACH(c, C) EACH(l, V) sums[r][c * V + l] += own.get(r) * widen(tile_of_values[u][c].get(l));
    }
    EACH(u, U) v.load_parts(tile_of_values[u], offsets[side ^ 1][1][u * SLOTS + slot]);
  }

  constexpr int WIDTH = C * L * V;
  EACH(turn, TURNS) {
    const int r = turn * WARPS + warp;
    const f32 sum = over_warp<Sum<f32>>(totals[turn].sum);
    if (r < R && thread % 32 == 0) of_rows[r] = {totals[turn].largest, sum};
  }
  EACH(r, R) EACH(c, C) EACH(l, V) shared[(r * SLOTS + slot) * WIDTH + (c * L + thread % L) * V + l] = sums[r][c * V + l];
  __syncthreads();
  _Pragma("unroll 1") for (int at = thread; at < R * WIDTH; at += THREADS) {
    const int r = at / WIDTH, column = at % WIDTH, part = r * splits + blockIdx.y;
    if (column >= size) continue;
    f32 sum = 0;
    EACH(i, SLOTS) sum += shared[(r * SLOTS + i) * WIDTH + column];
    if (step < 0) {
      finish(r, column, of_rows[r], sum);
    } else {
      all_sums[part * size + column] = sum;
      if (column == 0) all_totals[part] = of_rows[r];
    }
  }
}
