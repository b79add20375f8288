//! Several outputs in one buffer.

use std::marker::PhantomData;
use std::rc::Rc;

use super::Tensor;
use crate::cuda::{Lease, Memory, MemoryMut, Stream};
use crate::error::ensure;
use crate::{Element, Result};

/// One of the parts of a tensor that [`Tensor::split_mut`] gives.
pub type TensorPart<'a, T> = Tensor<T, SplitMemory<'a, T>>;

/// The memory that the parts of a tensor share. It is lent to one stream until they are all dropped.
pub struct SplitMemory<'a, T> {
    whole: Rc<(Stream, Lease<'a>)>,
    len: usize,
    _element: PhantomData<T>,
}

// SAFETY: the whole is lent, for writing too, to the one stream that this lends to.
unsafe impl<T: Element> Memory<T> for SplitMemory<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn lend(&self, stream: &Stream) -> Result<Lease<'_>> {
        let (own, lease) = &*self.whole;
        own.expect_same(stream).map(|()| lease.reborrow())
    }
}

// SAFETY: as above. A launch checks that its outputs overlap nothing.
unsafe impl<T: Element> MemoryMut<T> for SplitMemory<'_, T> {
    fn lend_mut(&mut self, stream: &Stream) -> Result<Lease<'_>> {
        Self::lend(self, stream)
    }
}

impl<T: Element, M: MemoryMut<T>> Tensor<T, M> {
    /// Splits dim `axis` into parts of these `sizes`, which can be outputs of one launch on `stream`.
    ///
    /// ```no_run
    /// # use cudnnxx::*;
    /// # fn f(dnn: &Cudnn) -> Result<()> {
    /// let mut fused = Tensor::<f16>::uninit(dnn, Layout::packed([8, 128, 48, 64])?)?;
    /// let [mut dq, mut dk, mut dv] = fused.split_mut(dnn, 2, [32, 8, 8])?;
    /// # Ok(()) }
    /// ```
    ///
    /// It fails if the sizes do not add up to that dim.
    pub fn split_mut<const N: usize>(
        &mut self,
        stream: &impl AsRef<Stream>,
        axis: usize,
        sizes: [usize; N],
    ) -> Result<[TensorPart<'_, T>; N]> {
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        let layout = self.layout;
        ensure!(
            total.is_some() && total == layout.dims().get(axis).copied(),
            "split",
            "{sizes:?} do not make dim {axis} of {layout}"
        );
        let mut start = 0;
        let mut places = [(layout, 0); N];
        for (place, size) in places.iter_mut().zip(sizes) {
            *place = layout.narrow(axis, start..start + size)?;
            start += size;
        }
        let stream = stream.as_ref();
        let len = self.memory.len();
        let whole = Rc::new((stream.clone(), self.memory.lend_mut(stream)?));
        Ok(places.map(|(layout, offset)| Tensor {
            memory: SplitMemory { whole: whole.clone(), len, _element: PhantomData },
            offset: self.offset + offset,
            layout,
            _element: PhantomData,
        }))
    }

    /// [`split_mut`](Self::split_mut) into `N` parts of one size.
    pub fn chunks_mut<const N: usize>(
        &mut self,
        stream: &impl AsRef<Stream>,
        axis: usize,
    ) -> Result<[TensorPart<'_, T>; N]> {
        let size = self.dims().get(axis).map_or(0, |dim| dim / N.max(1));
        self.split_mut(stream, axis, [size; N])
    }
}
