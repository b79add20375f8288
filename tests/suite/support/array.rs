//! A row-major array of `f64` on the host.

use cudnnxx::Element;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dims: Vec<usize>,
    pub data: Vec<f64>,
}

impl Array {
    pub fn filled(dims: &[usize], value: f64) -> Self {
        Self { dims: dims.to_vec(), data: vec![value; dims.iter().product()] }
    }

    /// Uniform in -1..1, and exactly representable in `T`.
    pub fn random<T: Element>(dims: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let data =
            (0..dims.iter().product()).map(|_| T::from_f64(random.f64() * 2.0 - 1.0).to_f64());
        Self { dims: dims.to_vec(), data: data.collect() }
    }

    pub fn from_fn(dims: &[usize], f: impl Fn(&[usize]) -> f64) -> Self {
        Self { dims: dims.to_vec(), data: indices(dims).map(|index| f(&index)).collect() }
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.data[self.position(index)]
    }

    pub fn reshaped(self, dims: &[usize]) -> Self {
        assert_eq!(self.data.len(), dims.iter().product::<usize>());
        Self { dims: dims.to_vec(), ..self }
    }

    /// With leading dims of size 1.
    pub fn with_rank(self, rank: usize) -> Self {
        let dims = [vec![1; rank - self.dims.len()], self.dims.clone()].concat();
        self.reshaped(&dims)
    }

    /// Broadcast as NumPy does it.
    pub fn stretched(&self, dims: &[usize]) -> Self {
        Self::filled(dims, 0.0).zip(&self.clone().with_rank(dims.len()), |_, value| value)
    }

    /// The largest finite magnitude.
    pub fn largest(&self) -> f64 {
        self.data
            .iter()
            .filter(|value| value.is_finite())
            .fold(f64::MIN_POSITIVE, |scale, value| scale.max(value.abs()))
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self { dims: self.dims.clone(), data: self.data.iter().copied().map(f).collect() }
    }

    /// Combines with `other`, whose size-1 dims are broadcast.
    pub fn zip(&self, other: &Self, f: impl Fn(f64, f64) -> f64) -> Self {
        let pairs = indices(&self.dims).zip(&self.data);
        let data = pairs.map(|(index, &value)| f(value, other.data[other.position(&index)]));
        Self { dims: self.dims.clone(), data: data.collect() }
    }

    /// Where an index is in `data`. Size-1 dims take any index.
    pub fn position(&self, index: &[usize]) -> usize {
        assert_eq!(index.len(), self.dims.len());
        self.dims
            .iter()
            .zip(index)
            .fold(0, |position, (&dim, &i)| position * dim + if dim == 1 { 0 } else { i })
    }

    pub fn elements<T: Element>(&self) -> Vec<T> {
        self.data.iter().map(|&value| T::from_f64(value)).collect()
    }

    pub fn from_elements<T: Element>(dims: &[usize], elements: &[T]) -> Self {
        Self {
            dims: dims.to_vec(),
            data: elements.iter().map(|element| element.to_f64()).collect(),
        }
    }

    /// The largest difference from `expected`, relative to its largest magnitude. A NaN on one
    /// side alone makes it infinite.
    pub fn error_from(&self, expected: &Self) -> f64 {
        assert_eq!(self.dims, expected.dims);

        let difference = |(&a, &b): (&f64, &f64)| match (a - b).abs() {
            _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
            difference if difference.is_nan() => f64::INFINITY,
            difference => difference,
        };
        self.data.iter().zip(&expected.data).map(difference).fold(0.0, f64::max)
            / expected.largest()
    }
}

/// Every index of `dims`, in row-major order.
pub fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> + '_ {
    (0..dims.iter().product()).map(move |mut position: usize| {
        let mut index = vec![0; dims.len()];
        for (i, dim) in index.iter_mut().zip(dims).rev() {
            (*i, position) = (position % dim, position / dim);
        }
        index
    })
}
