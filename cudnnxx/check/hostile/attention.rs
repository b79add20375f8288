//! A random attention, with valid lengths, offsets and pages.

use super::Case;
use crate::DataType::{self, *};
use crate::backend::cudnn::allowed::Feature::{self, *};
use crate::compile::Purpose;
use crate::graph::{AttentionValues, Fp8Scales, Indices, LengthsInput, Value};
use crate::params::{Diagonal, LengthsSpec, PagesSpec};
use crate::{Attention, Layout, Options, Result, TensorSpec};

impl Case {
    /// One random attention, with all its results as outputs.
    pub fn of_attention(seed: u64) -> Result<Self> {
        let mut case = Self::empty(seed);
        case.purpose = [Purpose::Plan, Purpose::AnyLength, Purpose::AnyLength][seed as usize % 3];
        if case.one_in(8) {
            case.options = Options::new().workspace_limit(0);
        }
        for result in case.attention()? {
            case.output(result, case.graph.data_type(result)?)?;
        }
        Ok(case)
    }

    pub(super) fn attention(&mut self) -> Result<Vec<Value>> {
        let data_type = self.pick(&[F16, F16, F16, Bf16, Bf16, Bf16, F32, F64, F8E4M3]);
        let mut features = vec![
            self.pick(&[TopLeft, BottomRight]),
            SlidingWindow,
            Lengths,
            Pages,
            self.pick(&[Bias, Bias, F32Bias]),
            BiasGradient,
            KeyBias,
        ];
        features.retain(|_| self.rng.usize(..5) < 2);
        features.extend([LookAhead, SoftCap, Slopes].into_iter().filter(|_| self.one_in(5)));
        let sizes = [self.pick(&[8, 16, 16, 32, 64, 5, 20]), self.pick(&[8, 16, 16, 32, 3])];
        let sizes =
            if self.one_in(12) { [0; 2].map(|_| self.pick(&[80, 128, 136, 512])) } else { sizes };
        let backward = self.one_in(3) && !data_type.is_fp8();
        self.attention_of(data_type, sizes, &features, backward, false)
    }

    /// Gives the results. Features that need others are left out without them. If it
    /// `is_for_flash`, it has nothing else, and too many queries to be decoding.
    pub fn attention_of(
        &mut self,
        data_type: DataType,
        sizes: [usize; 2],
        features: &[Feature],
        backward: bool,
        is_for_flash: bool,
    ) -> Result<Vec<Value>> {
        let has = |feature| features.contains(&feature);
        let batch = self.rng.usize(1..4);
        let heads: usize = self.pick(&[1, 2, 4]);
        let cache_heads = self.pick(&[heads, heads, 1, heads.div_ceil(2)]);
        let is_paged = has(Lengths) && has(Pages) && !backward;
        let queries = self.pick(if is_for_flash { &[33, 40] } else { &[1, 1, 2, 7, 16, 33] });
        let page = if is_for_flash { 16 } else { self.pick(&[16, 16, 5, 150]) };
        let has_fp8_cache = !is_for_flash && !backward && data_type.is_float() && self.one_in(6);
        let cached = if has_fp8_cache { self.pick(&[F8E4M3, F8E5M2]) } else { data_type };
        let keys = match queries {
            _ if is_paged => 2 * page,
            1 if !backward && self.one_in(3) => 1100,
            _ => self.pick(&[queries, queries, 2, 19, 40]),
        };
        let mut settings = Attention::new();
        if let Some(diagonal) = [(TopLeft, Diagonal::TopLeft), (BottomRight, Diagonal::BottomRight)]
            .into_iter()
            .find(|(feature, _)| has(*feature))
        {
            settings = settings.causal(diagonal.1);
            settings.window = has(SlidingWindow).then(|| self.rng.usize(1..20));
            settings.ahead = if has(LookAhead) { self.rng.usize(1..9) } else { 0 };
        }
        if has(SoftCap) {
            settings = settings.soft_cap(self.pick(&[0.7, 5.0]));
        }
        if self.one_in(6) {
            settings = settings.scale(self.pick(&[0.3, -0.25, 0.0]));
        }

        let is_ragged =
            [self.one_in(2), self.one_in(2) && !is_paged].map(|ragged| ragged && has(Lengths));
        let mut tensor = |side: usize, heads, size| match [queries, keys][side] {
            _ if side == 1 && is_paged => self.input(cached, &[7, heads, page, size]),
            tokens if is_ragged[side] => {
                self.input([data_type, cached][side], &[batch * tokens + 1, heads, size])
            }
            tokens => self.input([data_type, cached][side], &[batch, heads, tokens, size]),
        };
        let mut values = AttentionValues::new(
            tensor(0, heads, sizes[0])?,
            tensor(1, cache_heads, sizes[0])?,
            tensor(1, cache_heads, sizes[1])?,
        );
        let d_o = backward.then(|| tensor(0, heads, sizes[1])).transpose()?;
        if has(Lengths) {
            values.lengths = Some([
                self.lengths(batch, queries, is_ragged[0])?,
                self.lengths(batch, keys, is_ragged[1])?,
            ]);
        }
        if is_paged {
            let table =
                self.graph.pages("pages", PagesSpec { batch, per_sequence: 2, pages: 7 })?;
            self.fixed.insert(
                table.0.index,
                (0..2 * batch).map(|_| self.rng.usize(..7) as f64).collect(),
            );
            values.pages = Some(table);
        }
        if has(Bias) || has(F32Bias) {
            let dims = [
                self.pick(&[1, batch]),
                self.pick(&[1, heads]),
                if has(KeyBias) { 1 } else { queries },
                if !is_for_flash && self.one_in(8) { 1 } else { keys },
            ];
            let wide = if self.is_tidy { F32 } else { self.pick(&[F32, F32, U8, F8E4M3]) };
            values.bias = Some(self.input(if has(Bias) { data_type } else { wide }, &dims)?);
        }

        if has(Slopes) {
            let slopes = self.input(F32, &[heads])?;
            self.fixed.insert(
                slopes.index,
                (0..heads).map(|head| 0.25f64.powi(head as i32 + 1)).collect(),
            );
            values.slopes = Some(slopes);
        }
        if !is_for_flash && !data_type.is_fp8() && self.one_in(5) {
            let sinks = self.pick(&[data_type, F32]);
            values.sinks = Some(self.input(sinks, &[heads])?);
        }
        if has_fp8_cache {
            let scales = self.fp8_scales()?;
            values.cache_scales = Some([scales.descale_k, scales.descale_v]);
        }

        let forward = if data_type.is_fp8() {
            let scales = self.fp8_scales()?;
            self.graph.attention_fp8(&settings, &values, &scales)?.0
        } else {
            self.graph.attention(&settings, &values)?
        };
        let mut results = vec![forward.statistics, forward.o];
        if let Some(d_o) = d_o {
            let gradients = self.graph.attention_backward(&settings, &values, forward, d_o)?;
            results = gradients
                .dbias
                .filter(|_| has(BiasGradient))
                .into_iter()
                .chain(gradients.dsinks)
                .chain([gradients.dq, gradients.dk, gradients.dv])
                .collect();
        }
        for &id in &self.graph.ports {
            if let Some(Indices::Offsets { of, stride }) = self.graph.values[id].indices {
                let lengths = &self.fixed[&of];
                let starts = (0..=lengths.len())
                    .map(|sequence| lengths[..sequence].iter().sum::<f64>() * stride as f64);
                self.fixed.insert(id, starts.collect());
            }
        }
        Ok(results)
    }

    fn lengths(&mut self, batch: usize, limit: usize, is_ragged: bool) -> Result<LengthsInput> {
        let spec = if is_ragged {
            LengthsSpec::ragged(batch, limit, batch * limit + 1)
        } else {
            LengthsSpec::padded(batch, limit)
        };
        let input = self.graph.lengths("lengths", spec)?;
        let lengths = (0..batch)
            .map(|_| if self.one_in(3) { limit } else { self.rng.usize(..=limit) } as f64)
            .collect();
        self.fixed.insert(input.0.index, lengths);
        Ok(input)
    }

    fn fp8_scales(&mut self) -> Result<Fp8Scales> {
        let mut factor = |number: f64| {
            let input = self
                .graph
                .input_spec::<f32>("factor", TensorSpec::new::<f32>(Layout::packed([1])?))?;
            self.fixed.insert(input.0.index, vec![number]);
            Ok::<_, crate::Error>(input)
        };
        Ok(Fp8Scales {
            descale_q: factor(0.5)?,
            descale_k: factor(1.5)?,
            descale_v: factor(0.75)?,
            scale_s: factor(64.0)?,
            descale_s: factor(1.0 / 64.0)?,
            scale_o: factor(2.0)?,
        })
    }
}
