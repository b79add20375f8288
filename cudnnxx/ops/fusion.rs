//! A plan as a step of a route.

use std::ops::{Deref, DerefMut};

use crate::descriptor::route::{Pointer, Route, Slot};
use crate::graph::Value;
use crate::{Cudnn, DataType, Graph, Result};

/// A graph whose inputs and outputs are slots.
#[derive(Default)]
pub(super) struct Fusion {
    graph: Graph,
    /// By the index of their values.
    slots: Vec<(usize, Slot)>,
    scalars: Vec<Pointer>,
}

impl Route {
    /// Adds the plan of the graph that `describe` builds. A port that it gives no slot, such as
    /// lengths, is the operand of the same name.
    pub(super) fn fuse(
        &mut self,
        dnn: &Cudnn,
        describe: &dyn Fn(&mut Fusion) -> Result<()>,
    ) -> Result<()> {
        let mut fusion = Fusion::default();
        describe(&mut fusion)?;
        let Fusion { graph, slots, scalars } = fusion;
        let slot = |&port: &usize| match slots.iter().find(|(index, _)| *index == port) {
            Some(&(_, slot)) => Ok(slot),
            None => self.operands([&graph.values[port].name]).map(|[slot]| slot),
        };
        let slots = graph.ports.iter().map(slot).collect::<Result<Vec<_>>>()?;
        self.step(dnn.planner().plan(&graph, dnn.options())?.kernel, &slots, &scalars)
    }
}

impl Fusion {
    pub fn read(&mut self, slot: Slot) -> Value {
        let value = self.graph.push_input(slot.name, slot.spec);
        self.slots.push((value.index, slot));
        value
    }

    pub fn write(&mut self, value: Value, slot: Slot) -> Result<()> {
        self.slots.push((value.index, slot));
        self.graph.push_output(slot.name, value, slot.spec)
    }

    /// Gives a slot to a port that an operation declared.
    pub fn place(&mut self, port: Value, slot: Slot) {
        self.slots.push((port.index, slot));
    }

    /// Writes the result, if there is both a result and a place for it.
    pub fn write_optional(&mut self, value: Option<Value>, slot: Option<Slot>) -> Result<()> {
        value.zip(slot).map_or(Ok(()), |(value, slot)| self.write(value, slot))
    }

    /// The launch's scalar at `position`, which is of `data_type`.
    pub fn given_scalar(&mut self, position: usize, data_type: DataType) -> Value {
        self.scalars.push(Pointer::scalar(position));
        self.graph.push_scalar("scalar", data_type)
    }
}

impl Deref for Fusion {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl DerefMut for Fusion {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}
