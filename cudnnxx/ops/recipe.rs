//! The graph of a one-call operation, whose inputs and outputs are views of its tensors.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::descriptor::route::{Pointer, Route, Slot};
use crate::graph::{Id, Value};
use crate::launch::arguments::Arguments;
use crate::launch::kernel::Kernel;
use crate::params::Reduction;
use crate::{Cudnn, Graph, Layout, Result};

pub(super) struct Recipe<'r> {
    /// Has the operation's tensors, by their names.
    pub given: &'r Route,
    graph: Graph,
    slots: HashMap<Id, Slot>,
    /// The names of the outputs that results are added to.
    accumulating: Vec<&'static str>,
}

/// Builds the graph of an operation.
pub(super) type Describe<'d> = &'d dyn Fn(&mut Recipe<'_>) -> Result<()>;

impl Recipe<'_> {
    /// The kernel, for the tensors of `call`, of the graph that `describe` builds.
    pub fn kernel(
        dnn: &Cudnn,
        call: &Arguments<'_>,
        describe: Describe<'_>,
    ) -> Result<Arc<Kernel>> {
        call.route(&mut |route| {
            let (graph, slots) = Recipe::graph(route, call, describe)?;
            if !slots.iter().any(|slot| slot.writable) {
                return Ok(());
            }
            let scalars: Vec<_> = (0..graph.scalars.len()).map(Pointer::scalar).collect();
            let purpose = dnn.purpose_of_call(&graph)?;
            route.step(Arc::new(dnn.compile(&graph, purpose)?).kernel(&graph), &slots, &scalars)
        })
    }

    /// The graph that `describe` builds, and the slot of each of its ports.
    ///
    /// A port that it gives no slot, such as lengths, is the tensor of the same name.
    pub fn graph(
        route: &Route,
        call: &Arguments<'_>,
        describe: Describe<'_>,
    ) -> Result<(Graph, Vec<Slot>)> {
        let slots = route.slots.iter().take(64).enumerate();
        let accumulating = slots
            .filter(|(at, _)| call.accumulating >> at & 1 == 1)
            .map(|(_, slot)| slot.name)
            .collect();
        let mut recipe =
            Recipe { given: route, graph: Graph::new(), slots: HashMap::new(), accumulating };
        describe(&mut recipe)?;
        let Recipe { graph, slots, .. } = recipe;
        let named = |id: Id| route.operands([&graph.values[id].name]).map(|[slot]| slot);
        let slot = |&id: &Id| slots.get(&id).map_or_else(|| named(id), |slot| Ok(*slot));
        let slots = graph.ports.iter().map(slot).collect::<Result<_>>()?;
        Ok((graph, slots))
    }

    pub fn read(&mut self, slot: Slot) -> Value {
        let value = self.graph.push_input(slot.name, slot.spec);
        self.slots.insert(value.index, slot);
        value
    }

    /// Writes `value`, converted and broadcast, to `slot`.
    pub fn write(&mut self, value: Value, slot: Slot) -> Result<()> {
        self.write_and_read(value, slot).map(drop)
    }

    /// [`write`](Self::write), which gives what the slot then holds.
    pub fn write_and_read(&mut self, value: Value, slot: Slot) -> Result<Value> {
        if self.accumulating.contains(&slot.name) {
            let before = self.read(slot);
            let sum = self.add(value, before)?;
            return self.overwrite(before, sum);
        }
        let output = self.graph.push_output(slot.name, value, slot.spec)?;
        self.slots.insert(output.index, slot);
        Ok(output)
    }

    /// Writes `value` to the slot that `input` was read from.
    pub fn overwrite(&mut self, input: Value, value: Value) -> Result<Value> {
        let output = self.graph.push_update(input, value)?;
        self.takes_over(output, input);
        Ok(output)
    }

    /// Gives `output` the slot of the input that it updates.
    pub fn takes_over(&mut self, output: Value, input: Value) {
        self.slots.insert(output.index, self.slots[&input.index]);
    }

    /// Reads the operands of these names.
    pub fn inputs<const N: usize>(&mut self, names: [&str; N]) -> Result<[Value; N]> {
        Ok(self.given.operands(names)?.map(|slot| self.read(slot)))
    }

    /// Reads the operand of this name, if there is one.
    pub fn optional_input(&mut self, name: &str) -> Option<Value> {
        self.given.optional(name).map(|slot| self.read(slot))
    }

    /// Reads the operand of this name, if there is one, from [any form](Slot::shaped_as) of the dims of `like`.
    pub fn shaped_input(&mut self, name: &str, like: &Layout) -> Result<Option<Value>> {
        self.given
            .optional(name)
            .map(|slot| Ok(self.read(slot.shaped_as(like.dims())?)))
            .transpose()
    }

    /// Writes `value` to the operand of this name, if there is one. It must have the same dims.
    pub fn give(&mut self, name: &str, value: Value) -> Result<()> {
        let Some(slot) = self.given.optional(name) else { return Ok(()) };
        slot.expect_dims(self.layout(value)?.dims())?;
        self.write(value, slot)
    }

    /// Like [`give`](Self::give), for an operand in [any form](Slot::shaped_as) of those dims.
    pub fn give_shaped(&mut self, name: &str, value: Value) -> Result<()> {
        let Some(slot) = self.given.optional(name) else { return Ok(()) };
        self.write(value, slot.shaped_as(self.layout(value)?.dims())?)
    }

    /// Writes the result, if there is both a result and a place for it.
    pub fn write_optional(&mut self, value: Option<Value>, slot: Option<Slot>) -> Result<()> {
        value.zip(slot).map_or(Ok(()), |(value, slot)| self.write(value, slot))
    }

    /// Writes to `slot` the sum of `value` over the dims that are 1 in it.
    pub fn write_sum(&mut self, value: Value, slot: Slot) -> Result<()> {
        let sum = self.reduce_to(Reduction::Sum, value, slot.dims())?;
        self.write(sum, slot)
    }
}

impl Deref for Recipe<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl DerefMut for Recipe<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}
