//! The graph of a one-call operation, whose inputs and outputs are views of its tensors.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::compile::Purpose;
use crate::descriptor::route::{Pointer, Route, Slot};
use crate::graph::{Id, Value};
use crate::launch::arguments::Arguments;
use crate::launch::kernel::Kernel;
use crate::params::Reduction;
use crate::{Cudnn, Graph, Result};

pub(super) struct Recipe<'r> {
    /// Has the operation's tensors, by their names.
    pub given: &'r Route,
    graph: Graph,
    slots: HashMap<Id, Slot>,
}

impl Recipe<'_> {
    /// The kernel, for the tensors of `call`, of the graph that `describe` builds.
    ///
    /// A port that has no slot, such as lengths, is the tensor of the same name.
    pub fn kernel(
        dnn: &Cudnn,
        call: &Arguments<'_>,
        describe: &dyn Fn(&mut Recipe<'_>) -> Result<()>,
    ) -> Result<Arc<Kernel>> {
        call.route(&mut |route| {
            let mut recipe = Recipe { given: route, graph: Graph::new(), slots: HashMap::new() };
            describe(&mut recipe)?;
            let Recipe { graph, slots, .. } = recipe;
            if !slots.values().any(|slot| slot.writable) {
                return Ok(());
            }
            let named = |id: Id| route.operands([&graph.values[id].name]).map(|[slot]| slot);
            let slots = graph
                .ports
                .iter()
                .map(|&id| slots.get(&id).map_or_else(|| named(id), |slot| Ok(*slot)));
            let slots = slots.collect::<Result<Vec<_>>>()?;
            let scalars: Vec<_> = (0..graph.scalars.len()).map(Pointer::scalar).collect();
            let purpose =
                if dnn.options().tuning.is_some() { Purpose::Plan } else { Purpose::Call };
            route.step(Arc::new(dnn.compile(&graph, purpose)?).kernel(&graph), &slots, &scalars)
        })
    }

    pub fn read(&mut self, slot: Slot) -> Value {
        let value = self.graph.push_input(slot.name, slot.spec);
        self.slots.insert(value.index, slot);
        value
    }

    /// Writes `value`, converted and broadcast, to `slot`.
    pub fn write(&mut self, value: Value, slot: Slot) -> Result<()> {
        let output = self.graph.push_output(slot.name, value, slot.spec)?;
        self.slots.insert(output.index, slot);
        Ok(())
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
