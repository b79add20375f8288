//! Tensors of the reference's numbers, and their form in memory.

use super::number::Number;
use crate::TensorSpec;
use crate::layout::Dims;

/// In row-major order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Array {
    pub dims: Dims,
    pub data: Vec<Number>,
}

/// Every index of a tensor with `dims`, in row-major order.
pub(crate) fn indices(dims: &[usize]) -> impl Iterator<Item = Dims> + Clone + use<> {
    let dims = Dims::from_slice(dims);
    (0..dims.iter().product()).map(move |mut position: usize| {
        let mut index = dims.clone();
        for coordinate in index.iter_mut().rev() {
            let dim = *coordinate;
            *coordinate = position % dim;
            position /= dim;
        }
        index
    })
}

impl Array {
    pub fn from_fn(dims: &[usize], mut element: impl FnMut(&[usize]) -> Number) -> Self {
        Self { dims: dims.into(), data: indices(dims).map(|index| element(&index)).collect() }
    }

    /// Dims of size 1 are broadcast.
    pub fn position(&self, index: &[usize]) -> usize {
        self.dims
            .iter()
            .zip(index)
            .fold(0, |position, (&dim, &at)| position * dim + if dim == 1 { 0 } else { at })
    }

    pub fn at(&self, index: &[usize]) -> Number {
        self.data[self.position(index)]
    }

    pub fn map(&self, function: impl Fn(Number) -> Number) -> Self {
        Self { dims: self.dims.clone(), data: self.data.iter().copied().map(function).collect() }
    }

    pub fn zip(&self, other: &Self, function: impl Fn(Number, Number) -> Number) -> Self {
        Self::from_fn(&self.dims, |index| function(self.at(index), other.at(index)))
    }

    /// `fold` of each group of elements that differ only in the dims that are 1 in `kept`.
    pub fn fold(&self, kept: &[usize], fold: impl Fn(&[Number]) -> Number) -> Self {
        let mut result = Self::from_fn(kept, |_| Number::default());
        let mut groups = vec![Vec::new(); result.data.len()];
        indices(&self.dims)
            .zip(&self.data)
            .for_each(|(index, &element)| groups[result.position(&index)].push(element));
        result.data = groups.iter().map(|group| fold(group)).collect();
        result
    }

    pub fn is_ordinary(&self) -> bool {
        self.data.iter().all(|element| element.is_ordinary())
    }

    /// The tensor of `spec` that starts at `bytes`.
    pub fn load(spec: &TensorSpec, bytes: &[u8]) -> Self {
        let size = spec.data_type.size();
        let element =
            |offset: usize| Number::exact(spec.data_type.decode(&bytes[offset * size..][..size]));
        Self { dims: spec.dims().into(), data: spec.layout.offsets().map(element).collect() }
    }

    pub fn store(&self, spec: &TensorSpec, bytes: &mut [u8]) {
        let size = spec.data_type.size();
        let encoded = spec.data_type.encode(self.data.iter().map(|element| element.value));
        for (offset, element) in spec.layout.offsets().zip(encoded.chunks(size)) {
            bytes[offset * size..][..size].copy_from_slice(element);
        }
    }

    /// Checks memory that was `before` and is now `after`, with this tensor `start` bytes into it.
    /// Gives how many elements could be checked.
    pub fn check(
        &self,
        spec: &TensorSpec,
        start: usize,
        before: &[u8],
        after: &[u8],
    ) -> Result<usize, String> {
        let found = Self::load(spec, &after[start..]);
        let mut pairs = indices(&self.dims).zip(self.data.iter().zip(&found.data));
        if let Some((index, (wanted, found))) =
            pairs.find(|(_, (wanted, found))| !wanted.admits(found.value))
        {
            return Err(format!(
                "at {index:?}: {:e} is not {:e} ± {:e}",
                found.value, wanted.value, wanted.error
            ));
        }
        let mut outside = [before.to_vec(), after.to_vec()];
        outside.iter_mut().for_each(|memory| self.store(spec, &mut memory[start..]));
        match outside[0].iter().zip(&outside[1]).position(|(before, after)| before != after) {
            Some(byte) => Err(format!(
                "byte {} was written, which is outside it",
                byte as isize - start as isize
            )),
            None => Ok(self.data.iter().filter(|element| element.is_known()).count()),
        }
    }
}
