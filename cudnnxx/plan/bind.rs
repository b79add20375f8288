//! Launching a plan.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;
use super::compiled::Compiled;
use crate::element::HostScalar;
use crate::graph::{
    Indices, IndicesInput, IndicesOutput, Input, LengthsInput, Output, PagesInput, Scalar, Value,
};
use crate::indices::{Lengths, PageTable, PoolIndices};
use crate::kernel::INLINE_OPERANDS;
use crate::operand::{Lender, Operand};
use crate::{AsTensor, AsTensorMut, Element, Error, Graph, Handle, Result};

const OPERATION: &str = "plan";

/// A graph that is ready to launch on the handle that planned it. Cheap to clone.
#[derive(Clone)]
#[doc(alias = "cudnnBackendExecute")]
pub struct Plan(Arc<Inner>);

struct Inner {
    handle: Handle,
    compiled: Compiled,
    /// The handle, the name and the bounds of each port, then of each scalar.
    arguments: Vec<(Value, Box<str>, Option<Indices>)>,
}

impl Plan {
    pub(crate) fn new(handle: &Handle, graph: &Graph, compiled: Compiled) -> Self {
        let arguments = graph.ports.iter().chain(&graph.scalars);
        let arguments = arguments.map(|&index| {
            (graph.handles[index], graph.values[index].name.clone(), graph.values[index].indices)
        });
        Self(Arc::new(Inner { handle: handle.clone(), compiled, arguments: arguments.collect() }))
    }

    /// The engine that was chosen. A graph that [runs in parts](crate::Cudnn::plan) has none.
    pub fn engine(&self) -> Option<&Engine> {
        self.0.compiled.engine.as_ref()
    }

    /// The bytes of scratch memory that a launch needs. The handle supplies them.
    pub fn workspace_size(&self) -> usize {
        self.0.compiled.kernel.workspace
    }

    /// Starts a launch. Give it every input, output and scalar, in any order.
    #[inline]
    pub fn bind(&self) -> Bindings<'_> {
        Bindings {
            plan: &self.0,
            bound: SmallVec::new(),
            operands: SmallVec::new(),
            scalars: SmallVec::new(),
            error: None,
        }
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.engine() {
            Some(engine) => write!(f, "Plan on {engine}"),
            None => f.write_str("Plan in several parts"),
        }
    }
}

/// The arguments of one launch. A mistake in any of them is returned by [`launch`](Self::launch).
#[must_use = "nothing runs until `launch`"]
pub struct Bindings<'a> {
    plan: &'a Inner,
    /// The positions of the arguments given so far, ascending: those of `operands`, then of `scalars`.
    bound: SmallVec<[usize; INLINE_OPERANDS]>,
    operands: SmallVec<[Operand<'a>; INLINE_OPERANDS]>,
    scalars: SmallVec<[HostScalar; 8]>,
    error: Option<Error>,
}

impl<'a> Bindings<'a> {
    /// Gives an input its tensor.
    #[inline]
    pub fn input<T: Element>(&mut self, input: Input<T>, tensor: &'a dyn AsTensor<T>) -> &mut Self {
        self.tensor(input.into(), |lend, name| lend.input(name, tensor))
    }

    /// Gives an output its tensor.
    #[inline]
    pub fn output<T: Element>(
        &mut self,
        output: Output<T>,
        tensor: &'a mut dyn AsTensorMut<T>,
    ) -> &mut Self {
        self.tensor(output.into(), |lend, name| lend.output(name, tensor))
    }

    /// Gives lengths, which must have the spec that was declared.
    pub fn lengths(&mut self, input: LengthsInput, lengths: &'a Lengths) -> &mut Self {
        self.indices(input.0, Indices::Lengths(lengths.spec()), |lend, name| {
            lengths.lend(lend, name)
        });
        for &(value, _, indices) in &self.plan.arguments {
            if let Some(Indices::Offsets { of, stride }) = indices
                && of == input.0.index
                && self.error.is_none()
            {
                self.tensor(value, |lend, name| lengths.lend_offsets(lend, name, stride));
            }
        }
        self
    }

    /// Gives a page table, which must have the spec that was declared.
    pub fn pages(&mut self, input: PagesInput, table: &'a PageTable) -> &mut Self {
        self.indices(input.0, Indices::Pages(table.spec()), |lend, name| table.lend(lend, name))
    }

    /// Gives max pooling's backward pass the indices of the same pooling.
    pub fn read_indices(&mut self, input: IndicesInput, indices: &'a PoolIndices) -> &mut Self {
        self.indices(input.0, Indices::Pool(indices.spec), |lend, name| {
            lend.input(name, &indices.tensor)
        })
    }

    /// Gives max pooling the place for its indices.
    pub fn write_indices(
        &mut self,
        output: IndicesOutput,
        indices: &'a mut PoolIndices,
    ) -> &mut Self {
        self.indices(output.0, Indices::Pool(indices.spec), |lend, name| {
            lend.output(name, &mut indices.tensor)
        })
    }

    fn indices(
        &mut self,
        value: Value,
        given: Indices,
        lend: impl FnOnce(Lender<'a>, &'a str) -> Result<Operand<'a>>,
    ) -> &mut Self {
        let declared = self
            .plan
            .arguments
            .iter()
            .find(|argument| argument.0 == value)
            .and_then(|argument| argument.2);
        self.tensor(value, |lender, name| match declared {
            Some(declared) if declared != given => Err(Error::tensor(
                OPERATION,
                name,
                format_args!("{declared:?}"),
                format_args!("{given:?}"),
            )),
            _ => lend(lender, name),
        })
    }

    /// Gives a scalar its number.
    #[inline]
    pub fn scalar<T: Element>(&mut self, scalar: Scalar<T>, number: T) -> &mut Self {
        self.argument(scalar.into(), |bindings, place, _| {
            bindings.scalars.insert(place - bindings.operands.len(), HostScalar::new(number));
            Ok(())
        })
    }

    /// Checks every tensor against the graph, and queues the plan. That uses up the arguments.
    #[inline]
    pub fn launch(&mut self) -> Result<()> {
        let Inner { handle, compiled, arguments } = self.plan;
        let result = match self.error.take() {
            Some(error) => Err(error),
            None if self.bound.len() < arguments.len() => {
                let missing =
                    (0..arguments.len()).filter(|position| !self.bound.contains(position));
                let names: Vec<_> = missing.map(|position| &*arguments[position].1).collect();
                Err(Error::tensor(OPERATION, &names.join("`, `"), "a binding", "none"))
            }
            None => compiled.kernel.launch(handle, &self.operands, &self.scalars),
        };
        self.bound.clear();
        self.operands.clear();
        self.scalars.clear();
        result
    }

    #[inline]
    fn tensor(
        &mut self,
        value: Value,
        lend: impl FnOnce(Lender<'a>, &'a str) -> Result<Operand<'a>>,
    ) -> &mut Self {
        self.argument(value, |bindings, place, name| {
            bindings.operands.insert(place, lend(bindings.plan.handle.lend(OPERATION), name)?);
            Ok(())
        })
    }

    /// Has `insert` put an argument in its place among those given, or keeps the first error.
    #[inline]
    fn argument(
        &mut self,
        value: Value,
        insert: impl FnOnce(&mut Self, usize, &'a str) -> Result<()>,
    ) -> &mut Self {
        let arguments = &self.plan.arguments;
        let result = match arguments.iter().position(|(known, ..)| *known == value) {
            None => Err(Error::invalid(OPERATION, "a value is from another graph")),
            Some(position) => match self.bound.binary_search(&position) {
                Ok(_) => {
                    Err(Error::tensor(OPERATION, &arguments[position].1, "one binding", "two"))
                }
                Err(place) => insert(self, place, &arguments[position].1)
                    .map(|()| self.bound.insert(place, position)),
            },
        };
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
        self
    }
}
