//! A product, with the operations after it that a library may fuse.

use super::Selector;
use crate::compile::build::Builder;
use crate::graph::{Id, Node, Op, Pointwise};
use crate::params::BinaryOp;
use crate::{Activation, Result};

/// The product, then a residual, a bias and a ReLU, each if it is there. The first input of each
/// is the result of the one before.
pub(super) struct Chain(Vec<Node>);

impl Selector<'_> {
    /// The positions of the product at `first` and of its followers, which no other chain can have now.
    pub(super) fn claim_chain(&mut self, first: usize) -> Vec<usize> {
        let b = &self.b;
        let product = &self.nodes[first];
        let result = b.spec(product.result());
        let mut positions = vec![first];
        let mut last = product.result();
        while let Some(position) = b.uses.only_reader(last).filter(|&position| !self.done[position])
        {
            let node = &self.nodes[position];
            let is_like_result = |&(_, id): &(&str, Id)| {
                id == last
                    || (!b.graph.values[id].is_by_value() && b.data_type(id) == result.data_type)
            };
            // Of two matrix products the later takes their sum, so that the earlier need not wait for it.
            let is_later_matmul = |&(_, id): &(&str, Id)| {
                b.uses.producer(id).is_some_and(|at| at > first && self.nodes[at].op == Op::Matmul)
            };
            match node.op {
                Op::Pointwise(Pointwise::Binary(BinaryOp::Add), _)
                    if positions.len() < 3
                        && !node.inputs.iter().any(is_later_matmul)
                        && node.inputs.iter().all(is_like_result)
                        && *b.dims(node.result()) == *result.dims() => {}
                Op::Pointwise(Pointwise::Activation(Activation::Relu), _)
                    if product.op != Op::Matmul =>
                {
                    positions.push(position);
                    break;
                }
                _ => break,
            }
            positions.push(position);
            last = node.result();
        }
        positions.iter().for_each(|&position| self.done[position] = true);
        positions
    }
}

impl Chain {
    pub fn of(b: &mut Builder, old: &[Node], positions: &[usize]) -> Result<Self> {
        let mut nodes = positions
            .iter()
            .map(|&position| b.resolved(&old[position]))
            .collect::<Result<Vec<_>>>()?;
        for at in 1..nodes.len() {
            if nodes[at].input(0) != nodes[at - 1].result() {
                let [(_, first), (_, second)] = &mut nodes[at].inputs[..] else { continue };
                std::mem::swap(first, second);
            }
        }
        if let [_, first, second, ..] = &mut nodes[..]
            && let ([_, (_, early)], [_, (_, late)]) =
                (&mut first.inputs[..], &mut second.inputs[..])
            && b.len(*early) < b.len(*late)
        {
            std::mem::swap(early, late);
        }
        Ok(Self(nodes))
    }

    pub fn product(&self) -> &Node {
        &self.0[0]
    }

    pub fn result(&self) -> Id {
        self.0[self.0.len() - 1].result()
    }

    /// The operations that a library is offered: all of them if `fused`, or else the product.
    pub fn offered(&self, fused: bool) -> &[Node] {
        if fused { &self.0 } else { &self.0[..1] }
    }

    pub fn has_followers(&self) -> bool {
        self.0.len() > 1
    }

    pub fn followers(&self) -> &[Node] {
        &self.0[1..]
    }

    /// Leaves the followers to the generator, once something stands for the product.
    pub fn keep_followers(&self, b: &mut Builder) -> Result<()> {
        self.followers().iter().try_for_each(|node| b.keep(node))
    }

    /// Has `new` stand for the product, and leaves the followers to the generator.
    pub fn replace_product(&self, b: &mut Builder, new: Id) -> Result<()> {
        b.replace(self.product().result(), new);
        self.keep_followers(b)
    }
}
