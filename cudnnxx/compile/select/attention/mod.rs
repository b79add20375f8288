//! Attention: on cuDNN's flash kernels wherever it can be brought into a form that they take.

mod composed;
mod masks;
mod parts;
mod sequences;
mod sunk;

use super::{Offer, Selector};
use crate::DataType::{F16, F32, I32};
use crate::backend::cudnn::allowed::{MAX_HEAD_SIZE, MAX_SPAN, has_contiguous_rows};
use crate::compile::build::Builder;
use crate::graph::{Id, Indices, Node, Op, RAGGED_ROLES, token_stride};
use crate::native::errata::Erratum;
use crate::params::{AttentionShape, BinaryOp, Diagonal};
use crate::{Attention, Error, Layout, Result, TensorSpec};

/// One attention, in either direction. Its scale is set.
#[derive(Clone)]
struct Problem {
    /// Its operation is out of date.
    node: Node,
    settings: Attention,
    shape: AttentionShape,
    backward: bool,
}

impl Problem {
    fn of(node: Node) -> Result<Self> {
        let (Op::Attention(settings, shape) | Op::AttentionBackward(settings, shape)) = node.op
        else {
            return Err(Error::invalid("plan", "internal error: it is not attention"));
        };
        let mut settings = settings.scale(settings.scale_for(&shape));
        settings.window = settings.window.filter(|&window| window < shape.queries.max(shape.keys));
        if settings.causal == Some(Diagonal::BottomRight) {
            // No flash kernel has that diagonal with a bias or with dropout.
            let needs_other = node.find("bias").is_some() || settings.has_dropout();
            if shape.queries == 1 && settings.window.is_none() {
                settings.causal = None;
            } else if needs_other && shape.queries == shape.keys && node.find("q lengths").is_none()
            {
                settings.causal = Some(Diagonal::TopLeft);
            }
        }
        Ok(Self { backward: matches!(node.op, Op::AttentionBackward(..)), node, settings, shape })
    }

    fn to_node(&self) -> Node {
        let op = if self.backward { Op::AttentionBackward } else { Op::Attention };
        Node { op: op(self.settings, self.shape), ..self.node.clone() }
    }

    fn find(&self, role: &str) -> Option<Id> {
        self.node.find(role)
    }

    /// A tensor that this direction always has.
    fn tensor(&self, role: &str) -> Id {
        self.find(role).unwrap_or(self.node.input(0))
    }

    fn scale(&self) -> f64 {
        self.settings.scale_for(&self.shape)
    }

    fn is_ragged(&self) -> bool {
        RAGGED_ROLES.iter().any(|(_, offsets, _)| self.find(offsets).is_some())
    }

    /// Changes the input in `role`, if there is one.
    fn change(&mut self, role: &str, change: impl FnOnce(Id) -> Result<Id>) -> Result<()> {
        if let Some((_, id)) = self.node.inputs.iter_mut().find(|(known, _)| *known == role) {
            *id = change(*id)?;
        }
        Ok(())
    }
}

/// Whether a tensor's last dim is the head size, or the value size, or neither.
fn size_of(role: &str, [head_size, value_size]: [usize; 2]) -> Option<usize> {
    match role {
        "q" | "k" | "dq" | "dk" => Some(head_size),
        "v" | "o" | "do" | "dv" => Some(value_size),
        _ => None,
    }
}

impl Selector<'_> {
    pub(super) fn attention(&mut self, old: &Node) -> Result<()> {
        let problem = Problem::of(self.b.resolved(old)?)?;
        let shape = problem.shape;
        let data_type = self.b.data_type(problem.tensor("q"));
        let has_wide_bias = problem.find("bias").is_some_and(|bias| self.b.data_type(bias) != F16);
        let may_flash = data_type.size() <= 2
            && self.target.options.runtime_compilation
            && shape.head_size.max(shape.value_size) <= MAX_HEAD_SIZE
            && !(has_wide_bias && problem.is_ragged());
        let multiple = if may_flash { 16 / data_type.size() } else { 1 };
        let mut sizes =
            [shape.head_size, shape.value_size].map(|size| size.max(1).next_multiple_of(multiple));
        let has_wide_keys =
            AttentionShape { head_size: sizes[0], value_size: sizes[1], ..shape }.has_wide_keys();
        if may_flash
            && problem.backward
            && has_wide_keys
            && problem.find("q lengths").is_some()
            && Erratum::RaggedGradientsOfWideKeys.applies()?
        {
            sizes[1] = 136;
        }
        if sizes != [shape.head_size, shape.value_size] {
            return with_sizes(&mut self.b, problem, sizes);
        }
        if may_flash {
            if let Some((axis, size)) = parts::needed(&self.b, &problem) {
                return parts::split(&mut self.b, &problem, axis, size);
            }
            match self.flash(problem.clone())? {
                Offer::Taken => return Ok(()),
                // The other direction may run on cuDNN, whose random numbers are not ours.
                Offer::Refused(error) if problem.settings.has_dropout() => {
                    return Err(no_dropout(error));
                }
                _ => {}
            }
        }
        composed::attention(&mut self.b, &problem)
    }

    fn flash(&mut self, mut problem: Problem) -> Result<Offer> {
        let b = &mut self.b;
        let factors = b.data_type(problem.tensor("q"));
        let scale = problem.scale();
        if scale < f32::MIN_POSITIVE.into() && !factors.is_fp8() {
            return self.with_positive_scale(problem);
        }
        problem.change("bias", |bias| {
            b.cast(bias, if b.data_type(bias) == factors { factors } else { F32 })
        })?;
        if problem.find("bias").is_some_and(|bias| b.data_type(bias) != F16) {
            sunk::protect(b, &mut problem)?;
        }
        for (role, offsets, _) in RAGGED_ROLES {
            if let Some(id) = problem.find(role).filter(|_| problem.find(offsets).is_some()) {
                let stride = token_stride(&self.flash_spec(&problem, role, id)?.layout);
                problem.change(offsets, |offsets| rescaled(&mut self.b, offsets, stride))?;
            }
        }
        if !problem.settings.has_dropout() {
            problem.node.inputs.retain(|(role, _)| !matches!(*role, "seed" | "offset"));
        }
        self.offer(&[problem.to_node()], &|this, role, id| this.flash_spec(&problem, role, id))
    }

    /// The kernels take the largest score before they scale, so the queries take the scale's sign.
    fn with_positive_scale(&mut self, mut problem: Problem) -> Result<Offer> {
        let b = &mut self.b;
        let old = problem.node.clone();
        let magnitude = -problem.scale();
        let sign = if magnitude >= f32::MIN_POSITIVE.into() { -1.0 } else { 0.0 };
        problem.settings = problem.settings.scale(if sign == 0.0 { 1.0 } else { magnitude });
        problem.change("q", |q| {
            let signed = b.with_number(BinaryOp::Mul, q, sign)?;
            b.cast(signed, b.data_type(q))
        })?;
        for (role, id) in &mut problem.node.outputs {
            *id = b.value(b.spec(*id));
            b.replace_role(&old, role, |_| Ok(*id))?;
        }
        b.graph.nodes.push(problem.to_node());
        b.replace_role(&old, "dq", |b| b.with_number(BinaryOp::Mul, problem.tensor("dq"), sign))?;
        Ok(Offer::Taken)
    }

    /// The spec in which the flash kernels are given the tensor in `role`.
    fn flash_spec(&self, problem: &Problem, role: &str, id: Id) -> Result<TensorSpec> {
        let factors = self.b.data_type(problem.tensor("q"));
        let is_output = problem.node.outputs.iter().any(|&(known, _)| known == role);
        let own = self.b.spec(id);
        let spec = match role {
            "dbias" => self.stored_as(id, factors),
            _ if is_output => self.stored_as(id, own.data_type),
            _ => own,
        };
        let packed = TensorSpec::of(spec.data_type, Layout::packed(spec.dims())?);
        Ok(match size_of(role, [0; 2]) {
            _ if spec.layout.len() == 1 && !is_output => spec,
            Some(_) if has_contiguous_rows(&spec) && (spec.layout.is_dense() || !is_output) => spec,
            _ => packed,
        })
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

/// What a ragged tensor's offsets count for each token.
fn offsets_unit(b: &Builder, offsets: Id) -> usize {
    match b.graph.values[offsets].indices {
        Some(Indices::Offsets { stride, .. }) => stride,
        _ => 1,
    }
}

/// `offsets` for a tensor with `stride` between its tokens.
fn rescaled(b: &mut Builder, offsets: Id, stride: usize) -> Result<Id> {
    let unit = offsets_unit(b, offsets);
    if unit == stride || stride > MAX_SPAN {
        return Ok(offsets);
    }
    let tokens = b.with_size(BinaryOp::Div, offsets, unit)?;
    let elements = b.with_size(BinaryOp::Mul, tokens, stride)?;
    let result = b.cast(elements, I32)?;
    b.graph.values[result].indices = Some(Indices::Offsets { of: 0, stride });
    Ok(result)
}
