//! How a one-call operation becomes a route of plans and descriptor calls.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::descriptor::route;
pub(super) use crate::descriptor::route::Slot;
use crate::graph::Value;
use crate::kernel::{Kernel, Port};
use crate::operand::Operand;
use crate::plan::Planner;
use crate::{Error, Graph, Handle, Options, Result};

/// A one-call operation's parameters. With its operands' specs and the options, the cache key.
pub(super) trait Recipe: Clone + Eq + Hash + Send + Sync + 'static {
    const OPERATION: &'static str;

    /// Checks the operands against each other, and adds the steps that compute the outputs.
    fn build(&self, route: &mut Route, operands: &[Slot]) -> Result<()>;
}

pub(super) struct Planning {
    pub planner: Arc<Planner>,
    pub options: Arc<Options>,
}

pub(super) type Route = route::Route<Planning>;

impl Route {
    pub(super) fn of<R: Recipe>(
        planning: Planning,
        recipe: &R,
        operands: &[Operand<'_>],
        scalars: usize,
    ) -> Result<Arc<Kernel>> {
        let ports: Vec<_> = operands.iter().map(Port::of).collect();
        let kernel = Self::build(planning, R::OPERATION, &ports, scalars, |route, slots| {
            recipe.build(route, slots)
        });
        kernel.map_err(|error| match error {
            Error::Unsupported { reason, .. } => Error::unsupported(R::OPERATION, reason),
            other => other,
        })
    }

    pub(super) fn handle(&self) -> &Handle {
        self.context.planner.handle()
    }

    pub(super) fn options(&self) -> &Options {
        &self.context.options
    }

    /// Adds the plan of the graph that `describe` builds. Its scalars are the route's first ones.
    pub(super) fn fuse(&mut self, describe: impl FnOnce(&mut Fusion) -> Result<()>) -> Result<()> {
        let mut fusion = Fusion::default();
        describe(&mut fusion)?;
        let kernel = self.context.planner.plan(&fusion.graph, self.options())?.kernel;
        let mut scalars = self.scalars();
        scalars.truncate(kernel.scalars);
        self.step(kernel, &fusion.slots, &scalars)
    }
}

/// A graph whose inputs and outputs are slots.
#[derive(Default)]
pub(super) struct Fusion {
    graph: Graph,
    slots: Vec<Slot>,
}

impl Fusion {
    pub fn read(&mut self, name: &str, slot: Slot) -> Value {
        self.slots.push(slot);
        self.graph.push_input(name, slot.spec)
    }

    pub fn write(&mut self, name: &str, value: Value, slot: Slot) -> Result<()> {
        self.slots.push(slot);
        self.graph.push_output(name, value, slot.spec)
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
