//! Random numbers in a graph.

use super::{Graph, Input, Op, Pointwise, Value};
use crate::error::ensure;
use crate::params::{BinaryOp, Distribution};
use crate::{DataType, Error, Float, Layout, Result};

impl Graph {
    /// Adds random numbers of type `T`, in a tensor with `dims`.
    ///
    /// A key is two `i64`s, a seed and a counter. The numbers depend only on it and on each
    /// element's row-major position, so give each draw a key of its own with
    /// [`next_key`](Self::next_key).
    ///
    /// ```
    /// # use cudnnxx::{Graph, Layout, TensorSpec};
    /// # use cudnnxx::params::Distribution;
    /// let mut g = Graph::new();
    /// let key = g.input_spec::<i64>("key", TensorSpec::new::<i64>(Layout::packed([2])?))?;
    /// let noise = g.random::<f32>(&Distribution::normal(0.0, 1.0), [8, 64], key)?;
    /// let noise = g.output::<f32>("noise", noise)?;
    /// let next = g.next_key(key)?;
    /// let key = g.update(key, next)?; // Each launch draws anew.
    /// # Ok::<(), cudnnxx::Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the key is not two `i64`s, or the distribution's parameters are out of range.
    #[doc(alias = "rand", alias = "randn")]
    pub fn random<T: Float>(
        &mut self,
        distribution: &Distribution,
        dims: impl AsRef<[usize]>,
        key: impl Into<Value>,
    ) -> Result<Value> {
        self.push_draw(distribution, T::DATA_TYPE, Layout::packed(dims)?, key.into())
    }

    pub(crate) fn push_draw(
        &mut self,
        distribution: &Distribution,
        data_type: DataType,
        layout: Layout,
        key: Value,
    ) -> Result<Value> {
        distribution.check("random")?;
        self.expect_key("random", key)?;
        self.push_op(Op::Draw(*distribution), &[("key", key)], data_type, layout)
    }

    /// Makes each element of `x` zero with `probability`, and divides the rest by `1 - probability`.
    ///
    /// `key` is as for [`random`](Self::random). The gradient is the same call on `dy`, with the same key.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let x = g.input_spec::<f32>("x", TensorSpec::new::<f32>(Layout::packed([8, 512])?))?;
    /// let key = g.input_spec::<i64>("key", TensorSpec::new::<i64>(Layout::packed([2])?))?;
    /// let result = g.dropout(0.1, x, key)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the key is not two `i64`s, or the probability is not from 0 to 1.
    pub fn dropout(
        &mut self,
        probability: f64,
        x: impl Into<Value>,
        key: impl Into<Value>,
    ) -> Result<Value> {
        let [x, key] = [x.into(), key.into()];
        Distribution::bernoulli(probability).check("dropout")?;
        self.expect_key("dropout", key)?;
        let spec = self.tensor("dropout", x)?.spec;
        self.push_op(
            Op::Dropout(probability.into()),
            &[("x", x), ("key", key)],
            spec.data_type.computed(),
            spec.layout.like(spec.dims())?,
        )
    }

    /// Gives `key` with one more on its counter, for the next draw.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let key = g.input_spec::<i64>("key", TensorSpec::new::<i64>(Layout::packed([2])?))?;
    /// let result = g.next_key(key)?;
    /// assert_eq!(g.layout(result)?.dims(), [2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the key is not two `i64`s.
    pub fn next_key(&mut self, key: impl Into<Value>) -> Result<Value> {
        let key = key.into();
        self.expect_key("next key", key)?;
        let inputs = [("x", key), ("b", self.positions(key, 0)?)];
        self.push_op(
            Op::Pointwise(Pointwise::Binary(BinaryOp::Add), DataType::I64),
            &inputs,
            DataType::I64,
            Layout::packed([2])?,
        )
    }

    fn expect_key(&self, operation: &'static str, key: Value) -> Result<()> {
        self.expect_dims(operation, key, &[2])?;
        match self.data_type(key)? {
            DataType::I64 => Ok(()),
            other => {
                Err(Error::tensor(operation, &self.values[key.index].name, DataType::I64, other))
            }
        }
    }

    /// Adds random `f32`s in a tensor with `dims`: 1 with `probability`, and otherwise 0. `seed`
    /// and `offset` have one element each, and decide the numbers.
    ///
    /// ```
    /// # use cudnnxx::{*, graph::*, params::*};
    /// # let mut g = Graph::new();
    /// let seed = g.input_spec::<i64>("seed", TensorSpec::new::<i64>(Layout::packed([1])?))?;
    /// let offset = g.input_spec::<i64>("offset", TensorSpec::new::<i64>(Layout::packed([1])?))?;
    /// let result = g.bernoulli(0.9, [8, 512], seed, offset)?;
    /// assert_eq!(g.layout(result)?.dims(), [8, 512]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// It fails if the probability is not from 0 to 1, or the seed or the offset is not one
    /// element.
    #[doc(alias = "rng")]
    pub fn bernoulli(
        &mut self,
        probability: f64,
        dims: impl AsRef<[usize]>,
        seed: Input<i64>,
        offset: Input<i64>,
    ) -> Result<Value> {
        let sensible = (1e-9..=1.0 - 1e-9).contains(&probability);
        ensure!(
            sensible,
            "random",
            "the probability {probability} is not strictly between 0 and 1"
        );
        let inputs = [
            ("seed", self.single("random", seed.into())?),
            ("offset", self.single("random", offset.into())?),
        ];
        self.push_op(Op::Random(probability.into()), &inputs, DataType::F32, Layout::packed(dims)?)
    }
}
