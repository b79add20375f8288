//! Fills the odd sides of large 16-bit matrix products with zeros. cuBLASLt's fast kernels need
//! rows of whole 16-byte units, and the others are several times as slow.

use std::collections::HashMap;

use super::UNIT;
use super::build::Builder;
use super::layouts::DEEPEST;
use crate::backend::generated::Machine;
use crate::graph::{Id, Node, Op};
use crate::{Graph, Result};

/// From this length on, a side is filled up to whole cache lines.
const LONG: usize = 1024;

struct Filler<'a> {
    b: Builder,
    nodes: &'a [Node],
    /// By the old value and the axis, so that products share a copy.
    filled: HashMap<(Id, usize), Id>,
}

pub(super) fn run(graph: Graph, machine: Machine) -> Result<Graph> {
    let (b, nodes) = Builder::start(graph);
    let mut filler = Filler { b, nodes: &nodes, filled: HashMap::new() };
    for node in &nodes {
        match odd_sides(&filler.b, node, machine) {
            [false, false, false] => filler.b.keep(node)?,
            sides => filler.product(node, sides)?,
        }
    }
    Ok(filler.b.finish())
}

/// Whether to fill the rows, the terms and the columns. Only those that are contiguous matter.
fn odd_sides(b: &Builder, node: &Node, machine: Machine) -> [bool; 3] {
    if node.op != Op::Matmul || b.data_type(node.input(0)).size() != 2 {
        return [false; 3];
    }
    let [left, right] = [0, 1].map(|position| b.spec(node.input(position)).layout);
    let last = left.rank() - 1;
    let terms = left.dims()[last];
    let columns = right.dims()[last];
    let rows = left.len() / terms;
    // The copies pay only if each element is used often, and the launches only if the work is long.
    let least = 2 * machine.processors;
    let work = b.len(node.result()).saturating_mul(terms);
    let pays = rows.min(terms).min(columns) >= least
        && work >= least.saturating_pow(3).saturating_mul(512);
    let is_left_turned = left.strides()[last] != 1;
    let sides = [
        (left.dims()[last - 1], is_left_turned),
        (terms, !is_left_turned || right.strides()[last] != 1),
        (columns, true),
    ];
    sides.map(|(size, is_contiguous)| pays && is_contiguous && !size.is_multiple_of(UNIT))
}

impl Filler<'_> {
    fn product(&mut self, node: &Node, [rows, terms, columns]: [bool; 3]) -> Result<()> {
        let dims = self.b.dims(node.result());
        let last = dims.len() - 1;
        let mut factors = [node.input(0), node.input(1)];
        for (factor, axis, is_odd) in
            [(0, last - 1, rows), (0, last, terms), (1, last - 1, terms), (1, last, columns)]
        {
            if is_odd {
                factors[factor] = self.fill(factors[factor], axis, DEEPEST)?;
            }
        }
        let b = &mut self.b;
        let [left, right] = factors.map(|factor| b.resolve(factor));
        let whole = b.matmul(left, right, b.data_type(node.result()))?;
        let result = b.slice(whole, last - 1, 0..dims[last - 1])?;
        let result = b.slice(result, last, 0..dims[last])?;
        b.replace(node.result(), result);
        Ok(())
    }

    /// `x` with zeros after it along `axis`. A view is taken of its filled source, which its
    /// producer can then write in place.
    fn fill(&mut self, x: Id, axis: usize, depth: usize) -> Result<Id> {
        if let Some(&known) = self.filled.get(&(x, axis)) {
            return Ok(known);
        }
        let mut dims = self.b.dims(x);
        let size = dims[axis];
        let inside: usize = dims[axis + 1..].iter().product();
        dims[axis] = size.next_multiple_of(if size >= LONG { 8 * UNIT } else { UNIT });
        let producer = self.b.uses.producer(x).map(|position| &self.nodes[position]);
        let source = producer.filter(|_| depth > 0).and_then(|node| {
            let before = self.b.dims(node.inputs.first()?.1);
            let is_same = |&at: &usize| {
                before[at] == size && before[at + 1..].iter().product::<usize>() == inside
            };
            match &node.op {
                Op::Permute(axes) => Some((node, axes[axis])),
                Op::Reshape => Some((node, (0..before.len()).find(is_same)?)),
                _ => None,
            }
        });
        let filled = match source {
            Some((view, axis)) => {
                let source = self.fill(view.input(0), axis, depth - 1)?;
                match &view.op {
                    Op::Permute(axes) => self.b.permute(source, axes)?,
                    _ => self.b.reshape(source, &dims)?,
                }
            }
            None => self.b.extended(self.b.resolve(x), axis, dims[axis])?,
        };
        self.filled.insert((x, axis), filled);
        Ok(filled)
    }
}
