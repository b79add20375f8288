//! Launching a plan.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Engine, Schedule, Step};
use crate::cuda::{capture, foreign_capture};
use crate::data::element::HostScalar;
use crate::graph::{
    Indices, IndicesInput, IndicesOutput, Input, LengthsInput, Output, PagesInput, Scalar, Value,
};
use crate::indices::{Lengths, PageTable, PoolIndices};
use crate::launch::kernel::{INLINE_OPERANDS, Kernel};
use crate::launch::operand::{Lender, Operand};
use crate::{AsTensor, AsTensorMut, Element, Error, Graph, Handle, Result};

const OPERATION: &str = "plan";

/// A graph that is ready to launch on the handle that planned it. Cheap to clone.
///
/// Printing it shows its [`Schedule`].
#[derive(Clone)]
#[doc(alias = "cudnnBackendExecute")]
pub struct Plan(Arc<Inner>);

struct Inner {
    handle: Handle,
    schedule: Arc<Schedule>,
    kernel: Arc<Kernel>,
    /// Each port, then each scalar. Both are in order of their values.
    arguments: Vec<Declared>,
}

struct Declared {
    value: Value,
    name: Box<str>,
    indices: Option<Indices>,
    /// For lengths, the offsets that are made from them, each with the stride between its tokens.
    offsets: Vec<(Value, usize)>,
}

impl Plan {
    /// `schedule` was compiled from a graph equal to `graph`.
    pub(crate) fn new(handle: &Handle, graph: &Graph, schedule: Arc<Schedule>) -> Self {
        let declared = |&id: &usize| {
            let info = &graph.values[id];
            Declared {
                value: graph.handles[id],
                name: info.name.clone(),
                indices: info.indices.clone(),
                offsets: Vec::new(),
            }
        };
        let mut arguments: Vec<_> =
            graph.ports.iter().chain(&graph.scalars).map(declared).collect();
        for &id in &graph.ports {
            if let Some(Indices::Offsets { of, stride }) = graph.values[id].indices
                && let Ok(lengths) = graph.ports.binary_search(&of)
            {
                arguments[lengths].offsets.push((graph.handles[id], stride));
            }
        }
        Self(Arc::new(Inner {
            handle: handle.clone(),
            kernel: schedule.kernel(graph),
            schedule,
            arguments,
        }))
    }

    /// The steps that a launch queues.
    pub fn schedule(&self) -> &Schedule {
        &self.0.schedule
    }

    /// The engine of the first step that runs on cuDNN, if there is one.
    pub fn engine(&self) -> Option<&Engine> {
        self.schedule().steps().iter().find_map(Step::engine)
    }

    /// The bytes of scratch memory that a launch needs. The handle supplies them.
    pub fn workspace_size(&self) -> usize {
        self.0.kernel.workspace
    }

    /// Starts a launch. Give it every input, output and scalar, in any order.
    #[inline]
    pub fn bind(&self) -> Bindings<'_> {
        Bindings {
            plan: &self.0,
            positions: Default::default(),
            operands: SmallVec::new(),
            scalars: SmallVec::new(),
            error: None,
        }
    }
}

impl Inner {
    /// The position of `value` among the arguments.
    #[inline]
    fn position(&self, value: Value) -> Option<usize> {
        let (ports, scalars) = self.arguments.split_at(self.kernel.ports.len());
        let search = |list: &[Declared]| {
            list.binary_search_by_key(&value.index, |known| known.value.index).ok()
        };
        let position = search(ports).or_else(|| Some(ports.len() + search(scalars)?))?;
        (self.arguments[position].value == value).then_some(position)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schedule().fmt(f)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan of {self}")
    }
}

type Positions = SmallVec<[usize; INLINE_OPERANDS]>;

/// The arguments of one launch. A mistake in any of them is returned by [`launch`](Self::launch).
#[must_use = "nothing runs until `launch`"]
pub struct Bindings<'a> {
    plan: &'a Inner,
    /// The tensors and the scalars given so far, and the position that each must take among its kind.
    operands: SmallVec<[Operand<'a>; INLINE_OPERANDS]>,
    scalars: SmallVec<[HostScalar; 8]>,
    positions: [Positions; 2],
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
        let plan = self.plan;
        for &(value, stride) in
            plan.position(input.0).iter().flat_map(|&at| &plan.arguments[at].offsets)
        {
            if self.error.is_none() {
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
        self.indices(input.0, Indices::Pool(indices.spec.clone()), |lend, name| {
            lend.input(name, &indices.tensor)
        })
    }

    /// Gives max pooling the place for its indices.
    pub fn write_indices(
        &mut self,
        output: IndicesOutput,
        indices: &'a mut PoolIndices,
    ) -> &mut Self {
        self.indices(output.0, Indices::Pool(indices.spec.clone()), |lend, name| {
            lend.output(name, &mut indices.tensor)
        })
    }

    fn indices(
        &mut self,
        value: Value,
        given: Indices,
        lend: impl FnOnce(Lender<'a>, &'a str) -> Result<Operand<'a>>,
    ) -> &mut Self {
        let plan = self.plan;
        let declared =
            plan.position(value).and_then(|position| plan.arguments[position].indices.as_ref());
        self.tensor(value, |lender, name| match declared {
            Some(declared) if *declared != given => Err(Error::tensor(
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
        self.argument(scalar.into(), |bindings, position| {
            bindings.scalars.push(HostScalar::new(number));
            bindings.positions[1].push(position - bindings.plan.kernel.ports.len());
            Ok(())
        })
    }

    /// Checks every tensor against the graph, and queues the plan. That uses up the arguments.
    #[inline]
    pub fn launch(&mut self) -> Result<()> {
        self.finish(|plan, operands, scalars| plan.kernel.launch(&plan.handle, operands, scalars))
    }

    /// Like [`launch`](Self::launch), but waits, and gives the GPU's time for each
    /// [step](Schedule::steps). The first launch of a plan is slower than the rest.
    pub fn time(&mut self) -> Result<Vec<Duration>> {
        self.finish(|Inner { handle, schedule, kernel, .. }, operands, scalars| {
            let stream = handle.stream();
            capture::refuse(stream, "timing")?;
            foreign_capture::refuse(stream, "timing")?;
            let mut marks = Vec::new();
            kernel.launch_with(handle, operands, scalars, |call, given| {
                marks.push(stream.event()?);
                schedule.steps().iter().try_for_each(|step| {
                    // SAFETY: this is a launch of the schedule's kernel.
                    unsafe { step.run(call, given) }?;
                    stream.event().map(|mark| marks.push(mark))
                })
            })?;
            marks.windows(2).map(|pair| pair[1].duration_since(&pair[0])).collect()
        })
    }

    /// Gives `run` the arguments in the plan's order, and then forgets them.
    #[inline]
    fn finish<R>(
        &mut self,
        run: impl FnOnce(&Inner, &[Operand<'a>], &[HostScalar]) -> Result<R>,
    ) -> Result<R> {
        let (ports, scalars) = self.plan.arguments.split_at(self.plan.kernel.ports.len());
        let result = (self.error.take().map_or(Ok(()), Err))
            .and_then(|()| arrange(&mut self.operands, &mut self.positions[0], ports))
            .and_then(|()| arrange(&mut self.scalars, &mut self.positions[1], scalars))
            .and_then(|()| run(self.plan, &self.operands, &self.scalars));
        self.positions.iter_mut().for_each(SmallVec::clear);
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
        self.argument(value, |bindings, position| {
            let plan = bindings.plan;
            bindings
                .operands
                .push(lend(plan.handle.lend(OPERATION), &plan.arguments[position].name)?);
            bindings.positions[0].push(position);
            Ok(())
        })
    }

    /// Has `add` take the argument at a position, or keeps the first error.
    #[inline]
    fn argument(
        &mut self,
        value: Value,
        add: impl FnOnce(&mut Self, usize) -> Result<()>,
    ) -> &mut Self {
        let position = self.plan.position(value).ok_or_else(|| {
            Error::invalid(
                OPERATION,
                "a value is from another graph, or is an input that an output updates",
            )
        });
        if let Err(error) = position.and_then(|position| add(self, position)) {
            self.error.get_or_insert(error);
        }
        self
    }
}

/// Moves each item to its position, in linear time. There must be one for each of `declared`.
#[inline]
fn arrange<T>(items: &mut [T], positions: &mut [usize], declared: &[Declared]) -> Result<()> {
    if items.len() != declared.len() {
        return Err(miscounted(positions, declared));
    }
    for at in 0..items.len() {
        while positions[at] != at {
            let wanted = positions[at];
            if positions[wanted] == wanted {
                return Err(miscounted(positions, declared));
            }
            items.swap(at, wanted);
            positions.swap(at, wanted);
        }
    }
    Ok(())
}

/// The error for an argument that was given twice, or else for those that were not given.
#[cold]
fn miscounted(positions: &[usize], declared: &[Declared]) -> Error {
    let mut is_given = vec![false; declared.len()];
    if let Some(&twice) =
        positions.iter().find(|&&position| std::mem::replace(&mut is_given[position], true))
    {
        return Error::tensor(OPERATION, &declared[twice].name, "one binding", "two");
    }
    let missing = declared.iter().zip(is_given).filter(|(_, is_given)| !is_given);
    let names: Vec<_> = missing.map(|(argument, _)| &*argument.name).collect();
    Error::tensor(OPERATION, &names.join("`, `"), "a binding", "none")
}
