//! What goes into a graph, and what comes out.

use std::marker::PhantomData;

use super::{Graph, Input, Output, Scalar, Storage, Value};
use crate::element::HostScalar;
use crate::error::ensure;
use crate::layout::expect_dims;
use crate::tensor::expect_disjoint;
use crate::{AsTensor, Element, Error, Layout, Result, TensorSpec};

impl Graph {
    /// Declares an input with the type, layout and alignment of `like`. Its contents are not read.
    pub fn input<T: Element>(&mut self, name: &str, like: &dyn AsTensor<T>) -> Input<T> {
        Input(self.push_input(name, spec_of(like)), PhantomData)
    }

    /// Declares an input with no tensor at hand.
    pub fn input_spec<T: Element>(&mut self, name: &str, spec: TensorSpec) -> Result<Input<T>> {
        expect_type::<T>("input", name, &spec)?;
        Ok(Input(self.push_input(name, spec), PhantomData))
    }

    pub(crate) fn push_input(&mut self, name: &str, spec: TensorSpec) -> Value {
        let value = self.push_value(name, spec, Storage::Input);
        self.ports.push(value.index);
        value
    }

    /// Declares a number that each launch supplies from the host, without a new plan.
    pub fn scalar<T: Element>(&mut self, name: &str) -> Scalar<T> {
        let value = self.push_value(name, TensorSpec::new::<T>(Layout::SCALAR), Storage::Scalar);
        self.scalars.push(value.index);
        Scalar(value, PhantomData)
    }

    /// A number that is part of the graph.
    pub fn constant<T: Element>(&mut self, number: T) -> Value {
        let storage = Storage::Constant(HostScalar::new(number));
        self.push_value(&format!("{number:?}"), TensorSpec::new::<T>(Layout::SCALAR), storage)
    }

    /// Makes `value` an output of type `T`, with its inferred [`layout`](Self::layout).
    pub fn output<T: Element>(&mut self, name: &str, value: Value) -> Result<Output<T>> {
        let layout = self.info("output", value)?.spec.layout;
        self.output_spec(name, value, TensorSpec::new::<T>(layout))
    }

    /// Makes `value` an output with the type, layout and alignment of `like`.
    pub fn output_like<T: Element>(
        &mut self,
        name: &str,
        value: Value,
        like: &dyn AsTensor<T>,
    ) -> Result<Output<T>> {
        self.output_spec(name, value, spec_of(like))
    }

    /// Makes `value` an output as `spec` describes.
    pub fn output_spec<T: Element>(
        &mut self,
        name: &str,
        value: Value,
        spec: TensorSpec,
    ) -> Result<Output<T>> {
        expect_type::<T>("output", name, &spec)?;
        self.push_output(name, value, spec)?;
        Ok(Output(value, PhantomData))
    }

    pub(crate) fn push_output(&mut self, name: &str, value: Value, spec: TensorSpec) -> Result<()> {
        let info = self.info("output", value)?;
        let computed = info.storage == Storage::Virtual;
        ensure!(computed, "output", "`{}` is already an input, an output or a number", info.name);
        expect_dims("output", name, &spec.layout, info.spec.dims())?;
        expect_disjoint("output", name, &spec.layout)?;
        self.values[value.index] =
            super::ValueInfo { name: name.into(), spec, storage: Storage::Output };
        self.ports.push(value.index);
        Ok(())
    }
}

fn spec_of<T: Element>(tensor: &dyn AsTensor<T>) -> TensorSpec {
    let (_, offset, layout) = tensor.parts();
    TensorSpec::new::<T>(*layout).offset(offset)
}

fn expect_type<T: Element>(operation: &'static str, name: &str, spec: &TensorSpec) -> Result<()> {
    match spec.data_type == T::DATA_TYPE {
        true => Ok(()),
        false => Err(Error::tensor(operation, name, T::DATA_TYPE, spec.data_type)),
    }
}
