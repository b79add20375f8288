//! Attention: decoding on a generated kernel, and the rest on cuDNN's flash kernels wherever it can be
//! brought into a form that they take.

mod any_length;
mod composed;
mod flash;
mod masks;
mod parts;
mod problem;
mod sequences;
mod sinks;
mod sunk;

use problem::{Problem, size_of};

use super::{Offer, Purpose, Selector};
use crate::backend::generated::can_decode;
use crate::compile::build::Builder;
use crate::graph::{Node, Op};
use crate::{Error, Layout, Result, TensorSpec};

impl Selector<'_> {
    pub(super) fn attention(&mut self, old: &Node) -> Result<()> {
        let node = self.b.resolved(old)?;
        let mut problem = Problem::of(&mut self.b, node)?;
        if problem.has("dsinks") {
            return sinks::split_gradient(&mut self.b, problem);
        }
        let may_flash = self.may_flash(&problem);
        let is_exact = !problem.has("q lengths") && self.target.purpose != Purpose::AnyLength;
        // cuDNN decodes as fast only if it knows the exact shape.
        let prefers_flash = may_flash && (is_exact || self.target.purpose == Purpose::Engines);
        let has_odd_cache = sequences::has_odd_cache(&self.b, &problem);
        if (!prefers_flash || has_odd_cache) && self.decode(&problem)? {
            return Ok(());
        }
        if has_odd_cache {
            return sequences::with_plain_cache(&mut self.b, problem);
        }
        if problem.has("sinks") && !problem.backward {
            return sinks::after_attention(&mut self.b, problem);
        }
        if may_flash && any_length::applies(&self.b, &problem, self.target) {
            return any_length::rewrite(&mut self.b, problem);
        }
        problem.simplify_mask();
        let given = [problem.shape.head_size, problem.shape.value_size];
        let sizes = match may_flash {
            true => self.flash_sizes(&problem)?,
            false => given.map(|size| size.max(1)),
        };
        if sizes != given {
            return with_sizes(&mut self.b, problem, sizes);
        }
        match if may_flash { self.flash(problem.clone())? } else { Offer::NotAllowed } {
            Offer::Taken => Ok(()),
            _ if problem.shape.is_shared() => {
                Err(Error::unsupported("attention", "no plan serves every length"))
            }
            // The other direction may run on cuDNN, whose random numbers are not ours.
            Offer::Refused(error) if problem.settings.has_dropout() => Err(no_dropout(error)),
            _ if self.decode(&problem)? => Ok(()),
            _ => composed::attention(&mut self.b, &problem, self.target),
        }
    }

    /// Gives the problem to the generated kernel for a few queries, if it is one for that.
    fn decode(&mut self, problem: &Problem) -> Result<bool> {
        let mut problem = problem.clone();
        problem.remove(&["seed", "offset"]);
        let node = Node { op: Op::Decode(problem.settings, problem.shape), ..problem.node };
        if problem.backward || !can_decode(&self.b.graph, &node) {
            return Ok(false);
        }
        let offer = self.offer(&[node], &|this, role, id| match role {
            "o" | "statistics" => Ok(this.stored_as(id, this.b.data_type(id))),
            _ => Ok(this.b.spec(id)),
        });
        Ok(offer?.is_taken())
    }
}

fn no_dropout(refusal: Error) -> Error {
    let reason = "dropout needs cuDNN's flash kernel for these shapes, or `Options::runtime_compilation(false)` in both directions";
    Error::unsupported("attention", format_args!("{reason}\n{refusal}"))
}

/// Fills the heads with zeros up to `sizes`, and cuts the results back.
fn with_sizes(b: &mut Builder, mut problem: Problem, sizes: [usize; 2]) -> Result<()> {
    let old = problem.node.clone();
    for (role, id) in &mut problem.node.inputs {
        if let Some(size) = size_of(role, sizes) {
            *id = b.padded(*id, b.dims(*id).len() - 1, 0, size)?;
        }
    }
    for (role, id) in &mut problem.node.outputs {
        let mut dims = b.dims(*id);
        let last = dims.len() - 1;
        dims[last] = size_of(role, sizes).unwrap_or(dims[last]);
        *id = b.value(TensorSpec::of(b.data_type(*id), Layout::packed(dims)?));
    }
    [problem.shape.head_size, problem.shape.value_size] = sizes;
    b.graph.nodes.push(problem.to_node());
    old.outputs.iter().try_for_each(|&(role, id)| {
        let dims = b.dims(id);
        b.replace_role(&old, role, |b| {
            b.slice(problem.tensor(role), dims.len() - 1, 0..dims[dims.len() - 1])
        })
    })
}
