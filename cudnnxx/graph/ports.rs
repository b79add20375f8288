//! What goes into a graph, and what comes out.

use std::marker::PhantomData;

use super::{
    Graph, Indices, Input, LengthsInput, Output, PagesInput, Scalar, Storage, Value, ValueInfo,
};
use crate::data::element::HostScalar;
use crate::layout::expect_dims;
use crate::params::{LengthsSpec, PagesSpec};
use crate::tensor::expect_disjoint;
use crate::{AsTensor, DataType, Element, Error, Layout, Result, TensorSpec};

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

    /// Declares the lengths of a batch of sequences.
    pub fn lengths(&mut self, name: &str, spec: LengthsSpec) -> Result<LengthsInput> {
        let stored = TensorSpec::of(DataType::I32, spec.layouts()?[0]);
        Ok(LengthsInput(self.push_indices(name, stored, Indices::Lengths(spec)), spec))
    }

    /// Declares a page table.
    pub fn pages(&mut self, name: &str, spec: PagesSpec) -> Result<PagesInput> {
        let stored = TensorSpec::of(DataType::I32, spec.layout()?);
        Ok(PagesInput(self.push_indices(name, stored, Indices::Pages(spec)), spec))
    }

    pub(super) fn push_indices(&mut self, name: &str, spec: TensorSpec, indices: Indices) -> Value {
        let value = self.push_input(name, spec);
        self.values[value.index].indices = Some(indices);
        value
    }

    /// Declares a number that each launch supplies from the host, without a new plan.
    pub fn scalar<T: Element>(&mut self, name: &str) -> Scalar<T> {
        Scalar(self.push_scalar(name, T::DATA_TYPE), PhantomData)
    }

    pub(crate) fn push_scalar(&mut self, name: &str, data_type: DataType) -> Value {
        let value =
            self.push_value(name, TensorSpec::of(data_type, Layout::SCALAR), Storage::Scalar);
        self.scalars.push(value.index);
        value
    }

    pub(crate) fn push_constant(&mut self, data_type: DataType, number: f64) -> Value {
        let storage = Storage::Constant(HostScalar::of(data_type, number));
        self.push_value(&format!("{number:?}"), TensorSpec::of(data_type, Layout::SCALAR), storage)
    }

    /// A number that is part of the graph.
    pub fn constant<T: Element>(&mut self, number: T) -> Value {
        let storage = Storage::Constant(HostScalar::new(number));
        self.push_value(&format!("{number:?}"), TensorSpec::new::<T>(Layout::SCALAR), storage)
    }

    /// Declares an output of type `T` that gets `value`, with its inferred [`layout`](Self::layout).
    ///
    /// Operations that read `value` see it as it was computed. To see it rounded to `T`, read the
    /// output.
    pub fn output<T: Element>(&mut self, name: &str, value: Value) -> Result<Output<T>> {
        let layout = self.info("output", value)?.spec.layout;
        let layout = if layout.is_disjoint() { layout } else { layout.like(layout.dims())? };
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
        expect_dims("output", name, &spec.layout, self.tensor("output", value)?.spec.dims())?;
        Ok(Output(self.push_output(name, value, spec)?, PhantomData))
    }

    /// Declares an output that overwrites `input` with `value`, as an optimizer does with its state.
    ///
    /// A launch binds the output alone. Operations that read `input` see what it held before the launch.
    /// Elementwise work updates it in place, and anything else goes through the workspace if it must.
    ///
    /// ```
    /// # use cudnnxx::{Graph, Layout, TensorSpec};
    /// let spec = TensorSpec::new::<f32>(Layout::packed([1000])?);
    /// let mut g = Graph::new();
    /// let weights = g.input_spec::<f32>("weights", spec)?;
    /// let gradient = g.input_spec::<f32>("gradient", spec)?;
    /// let rate = g.scalar::<f32>("rate");
    /// let step = g.mul(gradient, rate)?;
    /// let next = g.sub(weights, step)?;
    /// let weights = g.update(weights, next)?;
    /// # Ok::<(), cudnnxx::Error>(())
    /// ```
    ///
    /// It fails if the dims differ, if the input's elements overlap, or if it is updated already.
    pub fn update<T: Element>(&mut self, input: Input<T>, value: Value) -> Result<Output<T>> {
        Ok(Output(self.push_update(input.into(), value)?, PhantomData))
    }

    pub(crate) fn push_update(&mut self, input: Value, value: Value) -> Result<Value> {
        let info = self.info("update", input)?;
        expect_dims(
            "update",
            &info.name,
            &info.spec.layout,
            self.tensor("update", value)?.spec.dims(),
        )?;
        self.overwrite(input, |g, spec| g.push_cast(value, spec))
    }

    /// Has the value that `make` adds, with the spec of `input`, take its place among the ports.
    pub(super) fn overwrite(
        &mut self,
        input: Value,
        make: impl FnOnce(&mut Self, TensorSpec) -> Result<Value>,
    ) -> Result<Value> {
        let ValueInfo { name, spec, .. } = self.info("update", input)?.clone();
        expect_disjoint("update", &name, &spec.layout)?;
        let port = self
            .ports
            .binary_search(&input.index)
            .map_err(|_| Error::tensor("update", &name, "one update", "two"))?;
        let output = make(self, spec)?;
        let info = &mut self.values[output.index];
        info.name = name;
        info.storage = Storage::Output;
        info.updates = Some(input.index);
        self.ports.remove(port);
        self.ports.push(output.index);
        Ok(output)
    }

    /// Adds an output that gets `value`, converted and broadcast.
    pub(crate) fn push_output(
        &mut self,
        name: &str,
        value: Value,
        spec: TensorSpec,
    ) -> Result<Value> {
        expect_disjoint("output", name, &spec.layout)?;
        let output = self.push_cast(value, spec)?;
        let info = &mut self.values[output.index];
        info.name = name.into();
        info.storage = Storage::Output;
        self.ports.push(output.index);
        Ok(output)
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
