//! Brings attention into a form that cuDNN's flash kernels take, and offers it to them.

use super::sequences::offsets_unit;
use super::{Offer, Problem, Selector, parts, size_of, sunk};
use crate::DataType::{F16, F32, I32};
use crate::backend::cudnn::allowed::{MAX_HEAD_SIZE, MAX_SPAN, has_contiguous_rows};
use crate::compile::build::Builder;
use crate::graph::{Id, Indices, RAGGED_ROLES, STATISTICS_OFFSETS, token_stride};
use crate::native::errata::Erratum;
use crate::params::{AttentionShape, BinaryOp, Reduction};
use crate::{Layout, Result, TensorSpec};

impl Selector<'_> {
    /// With dropout the answer is the same in both directions, which must draw the same mask.
    pub(super) fn may_flash(&self, problem: &Problem) -> bool {
        let size = problem.shape.head_size.max(problem.shape.value_size);
        let architecture = self.target.machine.architecture;
        let bias = problem.find("bias");
        let has_wide_bias = bias.is_some_and(|bias| self.b.data_type(bias) != F16);
        let has_every_key = bias.is_none_or(|bias| self.b.dims(bias)[3] == problem.shape.keys);
        let is_any_row_denied =
            self.target.options.denied_rows.iter().any(|name| name.starts_with("attention"));
        // Blackwell's backward kernels lack dropout with some options, which the forward pass cannot know.
        let has_both_directions = match architecture / 10 {
            9 => true,
            8 | 12 => size <= 128 && !problem.has("q lengths"),
            _ => false,
        };
        let may_drop = has_both_directions
            && !is_any_row_denied
            && !Erratum::AttentionDropout.applies_on(architecture, None);
        let may_train = problem.backward || problem.settings.has_dropout();
        self.b.data_type(problem.tensor("q")).size() <= 2
            && self.target.options.runtime_compilation
            && architecture >= 80
            && size <= MAX_HEAD_SIZE
            && has_every_key
            && (may_drop || !problem.settings.has_dropout())
            && !(has_wide_bias && (problem.is_ragged() || (may_train && problem.has("sinks"))))
    }

    /// The head size and the value size that the kernels are given.
    pub(super) fn flash_sizes(&self, problem: &Problem) -> Result<[usize; 2]> {
        let shape = problem.shape;
        // Ragged scratch memory goes wrong for other sizes.
        let multiple = match problem.backward && shape.is_shared() {
            true => 16,
            false => 16 / self.b.data_type(problem.tensor("q")).size(),
        };
        let [head_size, value_size] =
            [shape.head_size, shape.value_size].map(|size| size.max(1).next_multiple_of(multiple));
        let is_faulty = problem.backward
            && problem.has("q lengths")
            && AttentionShape { head_size, value_size, ..shape }.has_wide_keys()
            && Erratum::RaggedGradientsOfWideKeys.applies()?;
        Ok([head_size, if is_faulty { 128 + multiple } else { value_size }])
    }

    pub(super) fn flash(&mut self, mut problem: Problem) -> Result<Offer> {
        let b = &mut self.b;
        if let Some((axis, size)) = parts::needed(b, &problem) {
            return parts::split(b, &problem, axis, size).map(|()| Offer::Taken);
        }
        let factors = b.data_type(problem.tensor("q"));
        if problem.scale() < f32::MIN_POSITIVE.into() && !factors.is_fp8() {
            return with_positive_scale(b, problem).map(|()| Offer::Taken);
        }
        let given = problem.clone();
        // The statistics count the sinks, which is all that the backward pass needs of them.
        problem.remove(&["sinks"]);
        problem.change("bias", |bias| {
            b.cast(bias, if b.data_type(bias) == factors { factors } else { F32 })
        })?;
        if problem.find("bias").is_some_and(|bias| b.data_type(bias) != F16) {
            sunk::protect(b, &mut problem)?;
        }
        let ragged = RAGGED_ROLES.map(|(role, offsets, _)| (role, offsets));
        for (role, offsets) in ragged.into_iter().chain([("statistics", STATISTICS_OFFSETS)]) {
            if let Some(id) = problem.find(role).filter(|_| problem.has(offsets)) {
                let stride = token_stride(&self.flash_spec(&problem, role, id)?.layout);
                problem.change(offsets, |offsets| rescaled(&mut self.b, offsets, stride))?;
            }
        }
        if !problem.settings.has_dropout() {
            problem.remove(&["seed", "offset"]);
        }
        let offer = self
            .offer(&[problem.to_node()], &|this, role, id| this.flash_spec(&problem, role, id))?;
        let is_one_row = |bias: &Id| {
            self.b.dims(*bias)[2] < problem.shape.queries && self.b.data_type(*bias) == factors
        };
        match given.find("bias").filter(is_one_row) {
            Some(bias) if !offer.is_taken() && problem.settings.has_dropout() => {
                with_whole_bias(&mut self.b, given, bias).map(|()| Offer::Taken)
            }
            _ => Ok(offer),
        }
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
        // Where each head has its tokens together, the stride between heads changes with the length.
        let suits_any_length =
            || spec.dims()[1] == 1 || spec.layout.strides()[1] < token_stride(&spec.layout);
        let needs_equal_strides = problem.backward
            && matches!(role, "o" | "do")
            && problem.has("q lengths")
            && self.b.spec(problem.tensor("o")) != self.b.spec(problem.tensor("do"))
            && Erratum::RaggedGradientsOfUnequalStrides
                .applies_on(self.target.machine.architecture, None);
        Ok(match size_of(role, [0; 2]) {
            _ if needs_equal_strides => packed,
            _ if spec.layout.len() == 1 && !is_output => spec,
            Some(_) if problem.shape.is_shared() && !suits_any_length() => packed,
            Some(_) if has_contiguous_rows(&spec) && (spec.layout.is_dense() || !is_output) => spec,
            _ => packed,
        })
    }
}

/// The kernels take the largest score before they scale, so the queries take the scale's sign.
fn with_positive_scale(b: &mut Builder, mut problem: Problem) -> Result<()> {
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
    b.replace_role(&old, "dq", |b| b.with_number(BinaryOp::Mul, problem.tensor("dq"), sign))
}

/// Gives the bias a row for each query, as a pattern that only cuDNN may run can need.
fn with_whole_bias(b: &mut Builder, mut problem: Problem, bias: Id) -> Result<()> {
    let old = problem.node.clone();
    let mut dims = b.dims(bias);
    dims[2] = problem.shape.queries;
    problem.change("bias", |bias| b.broadcast(bias, &dims))?;
    if let Some((_, dbias)) = problem.node.outputs.iter_mut().find(|(role, _)| *role == "dbias") {
        *dbias = b.value(TensorSpec::of(b.data_type(*dbias), Layout::packed(dims)?));
    }
    b.graph.nodes.push(problem.to_node());
    b.replace_role(&old, "dbias", |b| {
        b.reduce(Reduction::Sum, problem.tensor("dbias"), &b.dims(bias))
    })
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
