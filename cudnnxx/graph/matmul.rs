//! Matrix products in a graph.

use super::{Graph, Op, Value};
use crate::layout::Dims;
use crate::params::{Reduction, linear_output_layout, product_dims};
use crate::{Layout, Result};

/// The results of a product's backward pass. One that is not read is not computed.
#[derive(Clone, Copy, Debug)]
pub struct ProductGradients {
    /// The gradient of the first factor, which is `x` or `a`.
    pub dx: Value,
    /// The gradient of the second factor, which is `w` or `b`.
    pub dw: Value,
}

impl Graph {
    /// Multiplies `a`, which is `[batch..., m, k]`, by `b`, which is `[batch..., k, n]`. Batch dims
    /// of size 1 are broadcast.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 64, 30])?))?;
    /// let result = g.matmul(a, b)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 20, 30]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other.
    pub fn matmul(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Value> {
        let (a, b) = (a.into(), b.into());
        let [left, right] = self.factors("matmul", a, b)?;
        let dims =
            product_dims((&left.name, &left.spec.layout), (&right.name, &right.spec.layout))?;
        let data_type = left.spec.data_type.accumulator();
        self.push_op(Op::Matmul, &[("a", a), ("b", b)], data_type, Layout::packed(dims)?)
    }

    /// Adds the gradients of [`matmul`](Self::matmul), from that of its result, which has the
    /// factors' type. They are summed over the dims that were broadcast.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let a = g.input_spec::<f32>("a", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let b = g.input_spec::<f32>("b", TensorSpec::new::<f32>(Layout::packed([1, 64, 30])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 20, 30])?))?;
    /// let result = g.matmul_backward(a, b, dy)?.dw;
    /// assert_eq!(g.layout(result)?.dims(), [1, 64, 30]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other.
    pub fn matmul_backward(
        &mut self,
        a: impl Into<Value>,
        b: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<ProductGradients> {
        self.push_gradients([a.into(), b.into(), dy.into()], false)
    }

    /// Computes `x wᵀ`, where `x` is `[..., in]`, `w` is `[out, in]` and the result is
    /// `[..., out]`.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let w = g.input_spec::<f32>("w", TensorSpec::new::<f32>(Layout::packed([256, 64])?))?;
    /// let result = g.linear(x, w)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 20, 256]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other.
    pub fn linear(&mut self, x: impl Into<Value>, w: impl Into<Value>) -> Result<Value> {
        let [x, w] = [x.into(), w.into()];
        let y = linear_output_layout(self.layout(x)?, self.layout(w)?)?;
        let [a, b] = self.linear_factors(x, w)?;
        let product = self.matmul(a, b)?;
        self.with_dims(product, y.dims())
    }

    /// Adds the gradients of [`linear`](Self::linear), from that of its result, which has the
    /// factors' type.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 20, 64])?))?;
    /// let w = g.input_spec::<f32>("w", TensorSpec::new::<f32>(Layout::packed([256, 64])?))?;
    /// let dy = g.input_spec::<f32>("dy", TensorSpec::new::<f32>(Layout::packed([8, 20, 256])?))?;
    /// let result = g.linear_backward(x, w, dy)?.dw;
    /// assert_eq!(g.layout(result)?.dims(), [256, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the types differ, or the dims do not fit each other.
    pub fn linear_backward(
        &mut self,
        x: impl Into<Value>,
        w: impl Into<Value>,
        dy: impl Into<Value>,
    ) -> Result<ProductGradients> {
        let [x, w, dy] = [x.into(), w.into(), dy.into()];
        let [input, weights] = [*self.layout(x)?, *self.layout(w)?];
        let y = linear_output_layout(&input, &weights)?;
        self.expect_dims("linear backward", dy, y.dims())?;
        let [a, b] = self.linear_factors(x, w)?;
        let dy = self.with_dims(dy, y.with_rank(2)?.dims())?;
        let ProductGradients { dx, dw } = self.push_gradients([a, b, dy], true)?;
        Ok(ProductGradients { dx: self.with_dims(dx, input.dims())?, dw })
    }

    fn linear_factors(&mut self, x: Value, w: Value) -> Result<[Value; 2]> {
        let rows = self.layout(x)?.with_rank(2)?;
        let turned = self.transposed(w)?;
        let columns = self.layout(turned)?.with_rank(rows.rank())?;
        Ok([self.with_dims(x, rows.dims())?, self.with_dims(turned, columns.dims())?])
    }

    /// If `turned`, `b` is one matrix, and its gradient comes transposed and with two dims.
    fn push_gradients(&mut self, [a, b, dy]: [Value; 3], turned: bool) -> Result<ProductGradients> {
        let [left, right] = self.factors("matmul backward", a, b)?.map(|info| info.spec.layout);
        let dims: Dims = product_dims(("a", &left), ("b", &right))?;
        self.expect_dims("matmul backward", dy, &dims)?;
        let last = dims.len() - 1;
        let columns = self.transposed(b)?;
        let dx = self.matmul(dy, columns)?;
        let dx = self.reduce_to(Reduction::Sum, dx, left.dims())?;
        let mut factors = [a, dy];
        // With one `b` for the whole batch, the product itself can do the sum.
        let is_shared = right.dims()[..last - 1].iter().all(|&dim| dim == 1);
        if is_shared {
            let rows = dims[..last].iter().product();
            factors = [
                self.reshape(a, [rows, left.dims()[last]])?,
                self.reshape(dy, [rows, dims[last]])?,
            ];
        }
        if turned {
            factors.reverse();
        }
        let rows = self.transposed(factors[0])?;
        let product = self.matmul(rows, factors[1])?;
        let dw = match is_shared {
            _ if turned => product,
            true => self.with_dims(product, right.dims())?,
            false => self.reduce_to(Reduction::Sum, product, right.dims())?,
        };
        Ok(ProductGradients { dx, dw })
    }

    /// [`reshape`](Self::reshape), unless `x` has those dims.
    pub(crate) fn with_dims(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.layout(x)?.dims() == dims { Ok(x) } else { self.reshape(x, dims) }
    }
}
