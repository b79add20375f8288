//! Gives each product and each attention to a library, or else rewrites it into something simpler,
//! which the next round looks at.

mod attention;
mod chain;
mod convolution;
mod depthwise;
mod few_channels;
mod matmul;
mod unfolded;

use std::collections::HashMap;

use chain::Chain;

use super::build::Builder;
use super::region::{self, Member};
use super::{Answers, Purpose, Target};
use crate::backend::cublas::Problem;
use crate::backend::cudnn::allowed::{Admitted, Engines};
use crate::graph::{Id, Node, Op, Storage};
use crate::{DataType, Error, Graph, Result, TensorSpec};

/// The roles of attention's inputs, as the one-call operation declares them.
const ORDER_OF_CALL: [&str; 13] = [
    "q",
    "k",
    "v",
    "bias",
    "seed",
    "pages",
    "q lengths",
    "kv lengths",
    "slopes",
    "sinks",
    "o",
    "statistics",
    "do",
];

struct Selector<'a> {
    b: Builder,
    /// The old operations.
    nodes: &'a [Node],
    target: &'a Target<'a>,
    answers: &'a Answers,
    /// For each old operation, whether it has been dealt with ahead of its turn.
    done: Vec<bool>,
}

/// What became of an offer to a library.
enum Offer {
    Taken,
    NotAllowed,
    Refused(Error),
}

impl Offer {
    fn is_taken(&self) -> bool {
        matches!(self, Self::Taken)
    }
}

pub(super) fn run(graph: Graph, target: &Target<'_>, answers: &Answers) -> Result<Graph> {
    let (b, nodes) = Builder::start(graph);
    let mut selector =
        Selector { b, nodes: &nodes, target, answers, done: vec![false; nodes.len()] };
    // A chain is selected at its last operation, where all that it adds is there.
    let mut chains = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        if node.op.is_product() {
            let positions = selector.claim_chain(position);
            chains.insert(positions[positions.len() - 1], positions);
        }
        if let Some(positions) = chains.remove(&position) {
            let chain = Chain::of(&mut selector.b, &nodes, &positions)?;
            match chain.product().op {
                Op::Convolution(conv, direction) => {
                    selector.convolution(&chain, &conv, direction)?
                }
                _ => selector.matmul(&chain)?,
            }
        } else if node.op.is_attention() {
            selector.attention(node)?;
        } else if !selector.done[position] {
            selector.b.keep(node)?;
        }
    }
    Ok(selector.b.finish())
}

impl Selector<'_> {
    /// The position of the cast that is an old value's only reader, and the place that it writes.
    fn destination(&self, id: Id) -> Option<(usize, Id)> {
        let position = self.b.uses.only_reader(id)?;
        let cast = &self.nodes[position];
        (cast.op.is_cast() && self.b.dims(cast.result()) == self.b.dims(id))
            .then(|| (position, cast.result()))
    }

    /// The spec for storing an old value as `data_type`: that of its destination, if it has that type.
    fn stored_as(&self, id: Id, data_type: DataType) -> TensorSpec {
        let place = self.destination(id).map(|(_, place)| self.b.spec(place));
        place
            .filter(|place| place.data_type == data_type)
            .unwrap_or(TensorSpec::of(data_type, self.b.spec(id).layout))
    }

    /// Offers `nodes` as one region, in which each value has the spec that `spec_for` gives it. If
    /// it is taken, tensors that do not fit go through copies.
    fn offer(
        &mut self,
        nodes: &[Node],
        spec_for: &dyn Fn(&Self, &str, Id) -> Result<TensorSpec>,
    ) -> Result<Offer> {
        let is_replay = self.target.purpose == Purpose::Replay;
        let mut members = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            let mut inputs = node.inputs[usize::from(position > 0)..].to_vec();
            if is_replay && node.op.is_attention() {
                inputs.sort_by_key(|(role, _)| {
                    ORDER_OF_CALL.iter().position(|known| known == role).unwrap_or(usize::MAX)
                });
            }
            for (role, outer) in inputs {
                members.push(Member {
                    outer,
                    spec: spec_for(self, role, outer)?,
                    storage: Storage::Input,
                });
            }
            for &(role, outer) in &node.outputs {
                let mut spec = spec_for(self, role, outer)?;
                let is_last = position + 1 == nodes.len();
                let is_optional = matches!(role, "statistics" | "dbias" | "amax s" | "amax o");
                let is_stored = is_last && (self.b.uses.is_used(outer) || !is_optional);
                if !is_last {
                    spec.data_type = spec.data_type.computed();
                }
                members.push(Member {
                    outer,
                    spec,
                    storage: if is_stored { Storage::Output } else { Storage::Virtual },
                });
            }
        }
        // A stored plan's key has the values in the order that they were declared in. A plan for any
        // length must not depend on that, and a recorded call has the order that it has alone.
        let is_shared = matches!(nodes[0].op, Op::Attention(_, shape) | Op::AttentionBackward(_, shape) if shape.is_shared());
        if !is_shared && !is_replay {
            members.sort_by_key(|member| member.outer);
        }
        let mut call =
            region::call(&self.b.graph, &members, nodes, self.has_widened_factors(&nodes[0]));
        let offer = self.answer(&call);
        if !offer.is_taken() {
            return Ok(offer);
        }
        let specs = |storage| {
            members.iter().filter(move |member| member.storage == storage).map(|member| member.spec)
        };
        for ((_, id), spec) in call.inputs.iter_mut().zip(specs(Storage::Input)) {
            *id = self.b.fit(*id, spec);
        }
        for ((_, id), spec) in call.outputs.iter_mut().zip(specs(Storage::Output)) {
            *id = self.place_for(*id, spec);
        }
        self.b.graph.nodes.push(call);
        Ok(offer)
    }

    fn answer(&self, call: &Node) -> Offer {
        let Op::Call(region) = &call.op else { return Offer::NotAllowed };
        let first = &region.graph.nodes[0].op;
        let options = self.target.options;
        let may_compile = options.runtime_compilation
            && (first.is_attention()
                || options.tuning.is_some()
                || matches!(self.target.purpose, Purpose::Plan | Purpose::Engines));
        let is_allowed = match first {
            Op::Decode(..) => true,
            Op::Matmul => Problem::of(&region.graph).is_some(),
            _ => Admitted::new(&region.graph).is_ok_and(|it| {
                let is_denied = options.denied_rows.iter().any(|name| it.row() == Some(name));
                !is_denied && (may_compile || it.engines() != Engines::Compiling)
            }),
        };
        match self.answers.get(region) {
            _ if !is_allowed => Offer::NotAllowed,
            Some(Err(error)) => Offer::Refused(error.clone()),
            _ => Offer::Taken,
        }
    }

    /// Where a library writes the old value `id` as `spec`: its destination, if that fits.
    fn place_for(&mut self, id: Id, spec: TensorSpec) -> Id {
        if let Some((cast, place)) =
            self.destination(id).filter(|&(_, place)| self.b.spec(place).fits(&spec))
        {
            self.done[cast] = true;
            return place;
        }
        let place = self.b.value(TensorSpec::of(spec.data_type, spec.layout));
        self.b.replace(id, place);
        place
    }

    /// Whether both factors are `f32` that was cast from a type that TF32 holds exactly.
    fn has_widened_factors(&self, product: &Node) -> bool {
        let is_widened = |&(_, id): &(&str, Id)| {
            let mut source = id;
            while let Some(node) = self.old_producer(source).filter(|node| node.op.is_view()) {
                source = node.input(0);
            }
            let cast = self.old_producer(source).filter(|node| node.op.is_cast());
            self.b.data_type(id) == DataType::F32
                && cast.is_some_and(|cast| self.b.data_type(cast.input(0)).size() <= 2)
        };
        product.op.is_product() && product.inputs.iter().all(is_widened)
    }

    fn old_producer(&self, id: Id) -> Option<&Node> {
        self.b.uses.producer(id).map(|position| &self.nodes[position])
    }
}
