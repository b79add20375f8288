//! One-call operations that take indices from the device. One that is out of range touches no memory.

use std::ops::Range;

use super::recipe::Recipe;
use crate::{AsTensor, AsTensorMut, Cudnn, Element, Float, Index, Result};

impl Cudnn {
    /// Copies the slices of `x` along `axis` at `indices` into `y`, which has the dims of
    /// [`gather_output_layout`](crate::params::gather_output_layout).
    ///
    /// A negative index counts from the end, and one that is still out of range gives zeros.
    /// [`count_outside`](Self::count_outside) finds those.
    ///
    /// ```no_run
    /// # use cudnnxx::*;
    /// # fn f(dnn: &Cudnn, embeddings: &Tensor<bf16>, tokens: &Tensor<i64>) -> Result<()> {
    /// let layout = params::gather_output_layout(embeddings.layout(), 0, tokens.layout())?;
    /// let mut y = Tensor::uninit(dnn, layout)?;
    /// dnn.gather(embeddings, 0, tokens, &mut y)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// It fails if `y` has other dims; or if `x` has no such axis.
    #[doc(alias = "embedding", alias = "index_select", alias = "take")]
    pub fn gather<T: Element, I: Index>(
        &self,
        x: &dyn AsTensor<T>,
        axis: usize,
        indices: &dyn AsTensor<I>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.run(
            self.call("gather").input("x", x)?.input("indices", indices)?.output("y", y)?,
            &axis,
            gather,
        )
    }

    /// Computes the gradient `dx` of the input of [`gather`](Self::gather), from the gradient `dy`
    /// of its result.
    ///
    /// An index that is out of range adds nothing. The terms of a repeated one are added in any
    /// order, unless the options are [deterministic](crate::Options::deterministic).
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let dy = Tensor::<f32>::zeros(dnn, Layout::packed([8, 20, 64])?)?;
    /// let tokens = Tensor::<i64>::zeros(dnn, Layout::packed([8, 20])?)?;
    /// let mut dx = Tensor::<f32>::zeros(dnn, Layout::packed([1000, 64])?)?;
    /// dnn.gather_backward(&dy, 0, &tokens, &mut dx)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `dy` does not have the dims of that result; or if `dx` has no such axis.
    pub fn gather_backward<T: Float, I: Index>(
        &self,
        dy: &dyn AsTensor<T>,
        axis: usize,
        indices: &dyn AsTensor<I>,
        dx: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = self.call("gather backward");
        self.run(
            call.input("dy", dy)?.input("indices", indices)?.output("dx", dx)?,
            &axis,
            gather_backward,
        )
    }

    /// Writes `rows` into `cache` along `axis`, at `positions`, and leaves the rest of it as it is.
    ///
    /// `rows` has the dims of `cache`, but for any number of rows. `positions` is `[rows]`, or
    /// `[batch, rows]` if `axis` is not the batch. A position that is negative or past the end writes
    /// nothing. Where two are equal, each element comes from either row.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let rows = Tensor::<f32>::zeros(dnn, Layout::packed([2, 4, 1, 64])?)?;
    /// let positions = Tensor::<i32>::zeros(dnn, Layout::packed([2, 1])?)?;
    /// let mut cache = Tensor::<f16>::zeros(dnn, Layout::packed([2, 4, 1024, 64])?)?;
    /// dnn.write_rows(&rows, 2, &positions, &mut cache)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `rows` or `positions` has other dims; or if `cache` has no such axis.
    #[doc(alias = "index_copy", alias = "kv_cache")]
    pub fn write_rows<T: Element, U: Element, I: Index>(
        &self,
        rows: &dyn AsTensor<T>,
        axis: usize,
        positions: &dyn AsTensor<I>,
        cache: &mut dyn AsTensorMut<U>,
    ) -> Result<()> {
        let mut call = self.call("writing rows");
        self.run(
            call.input("rows", rows)?.input("positions", positions)?.state("cache", cache)?,
            &axis,
            write_rows,
        )
    }

    /// Writes how many of `indices` are outside `range` to `count`, which has one element.
    ///
    /// ```no_run
    /// # use cudnnxx::{*, ops::*, params::*};
    /// # let dnn = &Cudnn::new(0)?;
    /// let tokens = Tensor::<i64>::zeros(dnn, Layout::packed([8, 20])?)?;
    /// let mut count = Tensor::<i64>::zeros(dnn, Layout::packed([1])?)?;
    /// dnn.count_outside(&tokens, 0..1000, &mut count)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if `count` does not have one element.
    pub fn count_outside<I: Index>(
        &self,
        indices: &dyn AsTensor<I>,
        range: Range<i64>,
        count: &mut dyn AsTensorMut<i64>,
    ) -> Result<()> {
        self.run(
            self.call("counting indices").input("indices", indices)?.output("count", count)?,
            &range,
            count_outside,
        )
    }
}

fn gather(r: &mut Recipe<'_>, &axis: &usize) -> Result<()> {
    let [x, indices] = r.inputs(["x", "indices"])?;
    let y = r.gather(x, axis, indices)?;
    r.give("y", y)
}

fn gather_backward(r: &mut Recipe<'_>, &axis: &usize) -> Result<()> {
    let [dy, indices] = r.inputs(["dy", "indices"])?;
    let [dx] = r.given.operands(["dx"])?;
    let gradient = r.gather_backward(dy, axis, indices, dx.dims())?;
    r.write(gradient, dx)
}

fn write_rows(r: &mut Recipe<'_>, &axis: &usize) -> Result<()> {
    let [cache, positions, rows] = r.inputs(["cache", "positions", "rows"])?;
    let written = r.push_rows(cache, axis, positions, rows)?;
    r.takes_over(written, cache);
    Ok(())
}

fn count_outside(r: &mut Recipe<'_>, range: &Range<i64>) -> Result<()> {
    let [indices] = r.inputs(["indices"])?;
    let count = r.count_outside(indices, range.clone())?;
    r.give_shaped("count", count)
}
