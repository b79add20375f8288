//! Attention as the chain of operations that cuDNN's flash kernels are matched against. The order
//! of the operations, and their types, are part of the match.

use super::Expanded;
use super::pattern::{Id, Pattern};
use super::tensors::OPERATION;
use crate::DataType::{F32, I32, I64};
use crate::data::sizes::narrow;
use crate::graph::{Node, Op, Pointwise, Storage};
use crate::native::errata::Erratum;
use crate::params::BinaryOp::{Add, Div, Mul, Sub};
use crate::params::{AttentionShape, Comparison, Diagonal, Extent, Reduction, UnaryOp};
use crate::{Activation, Attention, DataType, Error, Layout, Options, Result};

/// The rows and columns of a tile of the backward kernels.
pub(super) const TILE: usize = 128;

struct Chain<'a> {
    p: Pattern<'a>,
    node: &'a Node,
    attention: Attention,
    shape: AttentionShape,
    data_type: DataType,
    /// Those of the queries and of the keys: both or neither.
    lengths: [Option<Id>; 2],
    /// With a soft cap, what its hyperbolic tangent is taken of.
    uncapped: Option<Id>,
}

pub(super) fn expand(
    expanded: &mut Expanded<'_>,
    node: &Node,
    attention: &Attention,
    shape: AttentionShape,
    options: &Options,
) -> Result<()> {
    let source = expanded.source;
    let backward = matches!(node.op, Op::AttentionBackward(..));
    let attention = *attention;
    let AttentionShape { queries, keys, .. } = shape;
    expanded.verbatim = true;
    let mut lengths = ["q lengths", "kv lengths"].map(|role| node.find(role));
    let mut p = Pattern(&mut expanded.graph);
    let blind_rows = attention.has_blind_queries(&shape);
    let ragged_tiles = queries % TILE != 0 || keys % TILE != 0;
    if (lengths[0].is_some() || blind_rows) && shape.extent != (Extent::Shared { has_gaps: false })
    {
        let stored = node.outputs.iter().map(|output| output.1);
        expanded.cleared =
            stored.filter(|&id| source.values[id].storage == Storage::Output).collect();
        let heads_of = |role| node.find(role).map(|id| source.values[id].spec.dims()[1]);
        expanded.reads_workspace = backward
            && heads_of("k") != Some(shape.heads)
            && Erratum::GroupedGradientsOfNoQueries.applies()?;
    }
    if lengths[0].is_none()
        && (blind_rows
            || (backward && ragged_tiles && Erratum::AttentionGradientsOfPartialTiles.applies()?))
    {
        for (length, full) in lengths.iter_mut().zip([queries, keys]) {
            *length = Some(p.packed(
                I32,
                [shape.batch, 1, 1, 1],
                Storage::Filled(narrow(OPERATION, full)?),
            )?);
        }
    }
    let data_type = p.spec(node.inputs[0].1).data_type;
    let mut chain = Chain { p, node, attention, shape, data_type, lengths, uncapped: None };
    if backward { chain.backward(options.deterministic) } else { chain.forward() }
}

impl Chain<'_> {
    fn optional(&mut self, role: &str) -> Result<Option<Id>> {
        self.p.shown(self.node, &self.shape, role)
    }

    fn tensor(&mut self, role: &str) -> Result<Id> {
        self.optional(role)?.ok_or_else(|| {
            Error::invalid(OPERATION, format_args!("`{role}` must be made an output"))
        })
    }

    /// A result that the kernel writes whether or not it is wanted.
    fn amax(&mut self, role: &str) -> Result<Id> {
        self.optional(role)?.map_or_else(|| self.p.packed(F32, [1; 4], Storage::Scratch), Ok)
    }

    /// `x` times each of the FP8 factors in `roles` that there are.
    fn times(&mut self, x: Id, roles: &[&str]) -> Result<Id> {
        roles.iter().try_fold(x, |x, role| {
            Ok(self.optional(role)?.map_or(x, |factor| self.p.binary(Mul, x, factor)))
        })
    }

    /// The keys or the values, perhaps gathered from pages.
    fn cache(&mut self, role: &str, turned: bool) -> Result<Id> {
        let stored = self.tensor(role)?;
        let (Some(pages), Some(lengths)) = (self.optional("pages")?, self.lengths[1]) else {
            return if turned { self.p.turned(stored) } else { Ok(stored) };
        };
        let spec = self.p.spec(stored);
        let gathered = self.p.packed(
            self.data_type,
            [self.shape.batch, spec.dims()[1], self.shape.keys, spec.dims()[3]],
            Storage::Virtual,
        )?;
        let gathered = if turned { self.p.turned(gathered)? } else { gathered };
        Ok(self.p.node(
            Op::PagedLoad,
            &[("cache", stored), ("lengths", lengths), ("pages", pages)],
            gathered,
        ))
    }

    /// The scaled and biased scores, without those of padding.
    fn scores(&mut self, q: Id, k: Id, bounds: [&'static str; 2]) -> Result<Id> {
        let (scores, [queries, keys]) = (self.p.intermediate(self.shape.scores())?, self.lengths);
        self.p.matmul(q, k, [(bounds[0], queries), (bounds[1], keys)], scores);
        let scores = self.p.scaled(scores, self.attention.scale_for(&self.shape));
        let scores = self.times(scores, &["descale q", "descale k"])?;
        let scores = self.capped(scores);
        let scores = self.optional("bias")?.map_or(scores, |bias| self.p.binary(Add, scores, bias));
        let scores = self.slanted(scores)?;
        let (Some(queries), Some(keys)) = (queries, keys) else { return Ok(scores) };
        let [row, column] = self.p.positions(scores, I32, I32);
        let (row, column) = (
            self.p.test(Comparison::Less, row, queries),
            self.p.test(Comparison::Less, column, keys),
        );
        let inside = self.p.test(Comparison::And, row, column);
        Ok(self.p.keep(scores, inside))
    }

    fn capped(&mut self, scores: Id) -> Id {
        let Some(cap) = self.attention.soft_cap else { return scores };
        let ratio = self.p.scaled(scores, 1.0 / cap.get());
        self.uncapped = Some(ratio);
        let tangent = self.p.float(Pointwise::Activation(Activation::Tanh), &[ratio]);
        self.p.scaled(tangent, cap.get())
    }

    /// Adds ALiBi's bias, about the top-left diagonal.
    fn slanted(&mut self, scores: Id) -> Result<Id> {
        let Some(slopes) = self.optional("slopes")? else { return Ok(scores) };
        let [row, column] = self.p.positions(scores, I32, I32);
        let mut distance = self.p.integer(Sub, column, row);
        if self.attention.causal.is_none() || self.attention.ahead > 0 {
            let magnitude = self.p.unary(UnaryOp::Abs, distance);
            distance = self.p.unary(UnaryOp::Neg, magnitude);
        }
        let bias = self.p.binary(Mul, distance, slopes);
        Ok(self.p.binary(Add, scores, bias))
    }

    /// Hides what is after the diagonal, then what is before the window.
    fn banded(&mut self, scores: Id) -> Id {
        let Self { p, attention, shape, lengths, .. } = self;
        let Some(diagonal) = attention.causal else { return scores };
        let [mut row, column] = p.positions(scores, F32, I32);
        if diagonal == Diagonal::BottomRight {
            let keys = lengths[1].unwrap_or_else(|| p.number(I32, shape.keys as f64));
            let queries = lengths[0].unwrap_or_else(|| p.number(I32, shape.queries as f64));
            row = p.integer(Add, row, keys);
            row = p.integer(Sub, row, queries);
        }
        if attention.ahead > 0 {
            let ahead = p.number(I32, attention.ahead as f64);
            row = p.integer(Add, row, ahead);
        }
        let past = p.test(Comparison::GreaterOrEqual, row, column);
        let scores = p.keep(scores, past);

        let Some(window) = attention.window.map(|window| window as f64) else { return scores };
        let [row, column] = p.positions(scores, F32, F32);
        let reach = match (diagonal, *lengths) {
            (Diagonal::BottomRight, [Some(queries), Some(keys)]) => {
                [row, column].into_iter().for_each(|id| p.0.values[id].spec.data_type = I32);
                let window = p.number(I32, window);
                let reach = p.integer(Add, column, window);
                let reach = p.integer(Sub, reach, keys);
                p.integer(Add, reach, queries)
            }
            _ => {
                let shift = if diagonal == Diagonal::BottomRight {
                    shape.queries as f64 - shape.keys as f64
                } else {
                    0.0
                };
                let window = p.number(F32, window + shift);
                p.binary(Add, column, window)
            }
        };
        let recent = p.test(Comparison::Greater, reach, row);
        p.keep(scores, recent)
    }

    /// Ones for the weights that dropout keeps, and the share that it keeps.
    fn dropout_mask(&mut self) -> Result<Option<(Id, f64)>> {
        if !self.attention.has_dropout() {
            return Ok(None);
        }
        let (seed, kept) = (self.tensor("seed")?, 1.0 - self.attention.dropout.get());
        let offset = self
            .optional("offset")?
            .map_or_else(|| self.p.packed(I64, [1; 4], Storage::Filled(0)), Ok)?;
        let mask = self.p.intermediate(self.shape.scores())?;
        Ok(Some((
            self.p.node(Op::Random(kept.into()), &[("seed", seed), ("offset", offset)], mask),
            kept,
        )))
    }

    fn dropped(&mut self, weights: Id, mask: Option<(Id, f64)>) -> Id {
        let Some((mask, kept)) = mask else { return weights };
        let weights = self.p.binary(Mul, weights, mask);
        self.p.scaled(weights, 1.0 / kept)
    }

    fn forward(&mut self) -> Result<()> {
        let (q, k) = (self.tensor("q")?, self.cache("k", true)?);
        let scores = self.scores(q, k, ["m", "n, padded with zeros"])?;
        let scores = self.banded(scores);

        let rows = self.shape.statistics();
        let (largest, sum) = (self.p.intermediate(rows)?, self.p.intermediate(rows)?);
        self.p.reduce(Reduction::Max, scores, largest);
        let shifted = self.p.binary(Sub, scores, largest);
        let powers = self.p.unary(UnaryOp::Exp, shifted);
        self.p.reduce(Reduction::Sum, powers, sum);
        let logarithm = self.p.unary(UnaryOp::Log, sum);
        let statistics =
            self.optional("statistics")?.map_or_else(|| self.p.intermediate(rows), Ok)?;
        self.p.binary_into(Add, largest, logarithm, statistics);
        let weights = self.p.binary(Div, powers, sum);
        let mask = self.dropout_mask()?;
        let weights = self.dropped(weights, mask);

        let fp8 = self.data_type.size() == 1;
        if fp8 {
            let amax = self.amax("amax s")?;
            self.p.reduce(Reduction::AbsMax, weights, amax);
        }
        let weights = self.times(weights, &["scale s"])?;
        self.p.0.values[weights].spec.data_type = self.data_type;
        let (v, o) = (self.cache("v", false)?, self.tensor("o")?);
        let product =
            if fp8 { self.p.value(F32, self.p.spec(o).layout, Storage::Virtual) } else { o };
        self.p.matmul(weights, v, [("m", self.lengths[0]), ("k", self.lengths[1])], product);
        if fp8 {
            let (product, scale, amax) = (
                self.times(product, &["descale s", "descale v"])?,
                self.tensor("scale o")?,
                self.amax("amax o")?,
            );
            self.p.binary_into(Mul, product, scale, o);
            self.p.reduce(Reduction::AbsMax, product, amax);
        }
        Ok(())
    }

    fn backward(&mut self, deterministic: bool) -> Result<()> {
        let AttentionShape { batch, heads, queries, head_size, value_size, .. } = self.shape;
        let (q, k, v) = (self.tensor("q")?, self.cache("k", true)?, self.cache("v", true)?);
        let (o, d_o, statistics) =
            (self.tensor("o")?, self.tensor("do")?, self.tensor("statistics")?);
        let (mask, [of_queries, of_keys]) = (self.dropout_mask()?, self.lengths);

        let strides = [heads * queries * value_size, queries * value_size, heads * value_size, 1];
        let product = self.p.value(
            F32,
            Layout::strided([batch, heads, queries, value_size], strides)?,
            Storage::Virtual,
        );
        self.p.binary_into(Mul, d_o, o, product);
        let rows = self.shape.statistics();
        let sum = self.p.intermediate(rows)?;
        let dots = self.scratch(statistics, F32, rows, Storage::Scratch)?;
        self.p.reduce(Reduction::Sum, product, sum);
        let kept = self.p.number(F32, mask.map_or(1.0, |(_, kept)| kept));
        self.p.binary_into(Mul, sum, kept, dots);

        let scores = self.scores(q, k, ["m", "n"])?;
        let shifted = self.p.binary(Sub, scores, statistics);
        let shifted = self.banded(shifted);
        let weights = self.p.unary(UnaryOp::Exp, shifted);
        let dropped = self.dropped(weights, mask);
        self.cache_gradient(dropped, d_o, "dv")?;

        let dweights = self.p.intermediate(self.shape.scores())?;
        self.p.matmul(d_o, v, [("m", of_queries), ("n", of_keys)], dweights);
        let dweights = mask.map_or(dweights, |(mask, _)| self.p.binary(Mul, dweights, mask));
        let centred = self.p.binary(Sub, dweights, dots);
        let dscores = self.p.binary(Mul, centred, weights);
        let dscores = mask.map_or(dscores, |(_, kept)| self.p.scaled(dscores, 1.0 / kept));
        let dbias =
            self.optional("dbias")?.map(|dbias| self.p.reduce(Reduction::Sum, dscores, dbias));
        let dscores = self.uncapped.map_or(dscores, |ratio| {
            let result = self.p.value(F32, self.p.spec(dscores).layout, Storage::Virtual);
            let op = Op::Pointwise(Pointwise::ActivationBackward(Activation::Tanh), F32);
            self.p.node(op, &[("dy", dscores), ("x", ratio)], result)
        });
        let dscores = self.p.scaled(dscores, self.attention.scale_for(&self.shape));
        self.cache_gradient(dscores, q, "dk")?;

        // Summing in scratch uses atomics. Without it the kernel keeps every score's gradient.
        let (k, dq, direct) = (
            self.p.transposed(k, self.data_type)?,
            self.tensor("dq")?,
            deterministic || dbias.is_some(),
        );
        let total = if direct {
            dq
        } else {
            self.scratch(dq, F32, [batch, heads, queries, head_size], Storage::Scratch)?
        };
        self.p.matmul(dscores, k, [("m", of_queries), ("k", of_keys)], total);
        if !direct {
            self.p.node(
                Op::Pointwise(Pointwise::Unary(UnaryOp::Identity), F32),
                &[("x", total)],
                dq,
            );
        }
        Ok(())
    }

    /// A tensor that the kernels work in, which has the tokens of `like`. For exact shapes it has `storage`.
    fn scratch(
        &mut self,
        like: Id,
        data_type: DataType,
        dims: [usize; 4],
        storage: Storage,
    ) -> Result<Id> {
        match self.shape.is_shared() {
            true => self.p.ragged_scratch(like, data_type, dims),
            false => self.p.packed(data_type, dims, storage),
        }
    }

    /// `weightsᵀ rows`, summed over each group of heads.
    fn cache_gradient(&mut self, weights: Id, rows: Id, role: &str) -> Result<()> {
        let (gradient, weights) = (self.tensor(role)?, self.p.transposed(weights, self.data_type)?);
        let (spec, AttentionShape { batch, heads, keys, .. }) = (self.p.spec(gradient), self.shape);
        let bounds = [("m", self.lengths[1]), ("k", self.lengths[0])];
        if spec.dims()[1] == heads {
            self.p.matmul(weights, rows, bounds, gradient);
        } else {
            let each_head = self.scratch(
                gradient,
                self.data_type,
                [batch, heads, keys, spec.dims()[3]],
                Storage::Virtual,
            )?;
            self.p.matmul(weights, rows, bounds, each_head);
            self.p.reduce(Reduction::Sum, each_head, gradient);
        }
        Ok(())
    }
}
