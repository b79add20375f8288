//! A graph, with its inputs and what it should compute.

use cudnnxx::graph::{Input, Output, Value};
use cudnnxx::plan::Bindings;
use cudnnxx::*;

use crate::support::*;

/// A tensor of any type that can join a launch, and be checked after it.
trait Argument {
    fn bind<'a>(&'a mut self, bindings: &mut Bindings<'a>);
    fn check(&self, _name: &str) {}
}

impl<T: Element> Argument for (Input<T>, Guarded<T>) {
    fn bind<'a>(&'a mut self, bindings: &mut Bindings<'a>) {
        bindings.input(self.0, &*self.1);
    }
}

impl<T: Element> Argument for (Output<T>, Guarded<T>, Array) {
    fn bind<'a>(&'a mut self, bindings: &mut Bindings<'a>) {
        bindings.output(self.0, &mut *self.1);
    }

    fn check(&self, name: &str) {
        record(self.1.expect_sums(&self.2, name), name);
    }
}

type Maker = Box<dyn Fn(&Cudnn) -> Result<Box<dyn Argument>>>;

#[derive(Default)]
pub struct Pattern {
    pub g: Graph,
    makers: Vec<Maker>,
}

impl Pattern {
    pub fn given<T: Element>(
        &mut self,
        layout: Result<Layout>,
        change: impl Fn(f64) -> f64,
    ) -> Result<(Value, Array)> {
        let layout = layout?;
        let values = Array::random::<f64>(layout.dims(), self.makers.len() as u64)
            .map(|x| T::from_f64(change(x)).to_f64());
        let (input, kept) =
            (self.g.input_spec::<T>("input", TensorSpec::new::<T>(layout))?, values.clone());
        self.makers
            .push(Box::new(move |dnn| Ok(Box::new((input, Guarded::input(dnn, layout, &kept)?)))));
        Ok((input.into(), values))
    }

    pub fn nhwc<T: Element>(&mut self, dims: &[usize]) -> Result<(Value, Array)> {
        self.given::<T>(Layout::channels_last(dims), |x| x)
    }

    pub fn rows<T: Element>(&mut self, dims: &[usize]) -> Result<(Value, Array)> {
        self.given::<T>(Layout::packed(dims), |x| x)
    }

    pub fn result<T: Element>(&mut self, value: Value, expected: Array) -> Result<()> {
        let (output, layout) = (self.g.output::<T>("output", value)?, *self.g.layout(value)?);
        self.makers.push(Box::new(move |dnn| {
            Ok(Box::new((output, Guarded::output(dnn, layout)?, expected.clone())))
        }));
        Ok(())
    }

    pub fn run(&self, dnn: &Cudnn, name: &str) -> Result<()> {
        let (plan, mut arguments) = (
            dnn.plan(&self.g)?,
            self.makers.iter().map(|make| make(dnn)).collect::<Result<Vec<_>>>()?,
        );
        let mut bindings = plan.bind();
        arguments.iter_mut().for_each(|argument| argument.bind(&mut bindings));
        bindings.launch()?;
        drop(bindings);
        arguments.iter().for_each(|argument| argument.check(name));
        Ok(())
    }
}

pub type Build = Box<dyn Fn(&mut Pattern) -> Result<()>>;

pub fn named(
    name: impl std::fmt::Debug,
    build: impl Fn(&mut Pattern) -> Result<()> + 'static,
) -> (String, Build) {
    (format!("{name:?}"), Box::new(build))
}

pub fn each(patterns: Vec<(String, Build)>, check: impl Fn(&Pattern, &str) -> Result<()>) {
    for (name, build) in patterns {
        let mut pattern = Pattern::default();
        record(build(&mut pattern).and_then(|()| check(&pattern, &name)), &name);
    }
}
