//! The checks and the preparation that every route of attention shares.

use crate::descriptor::route::{Factors, Route, Slot};
use crate::error::ensure;
use crate::layout::{Dims, broadcast_dims};
use crate::ops::pointwise::compiled;
use crate::ops::reduce::reduce;
use crate::params::{AttentionShape, BinaryOp, LengthsSpec, PagesSpec, Reduction, UnaryOp};
use crate::{Attention, Cudnn, DataType, Layout, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub attention: Attention,
    pub lengths: Option<[LengthsSpec; 2]>,
    pub pages: Option<PagesSpec>,
}

pub(super) struct Problem {
    /// With its scale set.
    pub key: Key,
    pub shape: AttentionShape,
    pub backward: bool,
    pub statistics: Option<Slot>,
    /// The bias and the mask together, packed, with an element for each query and key.
    pub bias: Option<Slot>,
    /// The gradient of that.
    pub dbias: Option<Slot>,
}

impl Problem {
    /// None if there are no scores, in which case the outputs have been dealt with.
    pub fn of(route: &mut Route, dnn: &Cudnn, key: &Key) -> Result<Option<Self>> {
        let ([q, k, v], seed) = (route.operands(["q", "k", "v"])?, route.optional("seed"));
        let shape = key.attention.shape(
            [q.layout(), k.layout(), v.layout()],
            key.lengths,
            key.pages,
            seed.is_some(),
        )?;
        let (o, bias) =
            (key.attention.output_layout(q.layout(), v.layout())?, route.optional("bias"));
        let backward = route.optional("dq").is_some();
        ensure!(
            bias.is_some() || route.optional("dbias").is_none(),
            route.operation,
            "there is no bias to take the gradient of"
        );
        ensure!(
            !backward || key.pages.is_none(),
            route.operation,
            "a paged cache has no backward pass"
        );
        for slot in &route.slots {
            match slot.name {
                "o" | "do" => slot.expect_dims(o.dims()),
                "dq" => slot.expect_dims(q.dims()),
                "dk" => slot.expect_dims(k.dims()),
                "dv" => slot.expect_dims(v.dims()),
                "dbias" => bias.map_or(Ok(()), |bias| slot.expect_dims(bias.dims())),
                "bias" | "mask" => slot.stretched_to(&shape.scores()).map(drop),
                "seed" => slot.shaped_as(&[1]).map(drop),
                _ => Ok(()),
            }?;
        }
        let statistics = route
            .optional("statistics")
            .map(|slot| slot.shaped_as(&shape.statistics()))
            .transpose()?;
        if shape.scores().contains(&0) || [q, k, v].iter().any(|slot| slot.dims()[0] == 0) {
            let mut outputs = route.slots.clone().into_iter().filter(|slot| slot.writable);
            return outputs.try_for_each(|slot| route.zero(slot)).map(|()| None);
        }
        let key = Key { attention: key.attention.scale(key.attention.scale_for(&shape)), ..*key };
        let bias = whole_bias(route, dnn, &shape)?;
        let dbias = match route.optional("dbias").zip(bias) {
            Some((dbias, bias)) if dbias.len() == bias.len() => Some(dbias.with_rank(4)?),
            Some((_, bias)) => Some(route.scratch_like(bias)?),
            None => None,
        };
        Ok(Some(Self { key, shape, backward, statistics, bias, dbias }))
    }

    /// Sums the bias's gradient over what `bias` repeats.
    pub fn finish(&self, route: &mut Route, dnn: &Cudnn) -> Result<()> {
        match self.dbias.zip(route.optional("dbias")) {
            Some((whole, wanted)) if whole.len() != wanted.len() => {
                reduce(route, dnn, Reduction::Sum, whole, wanted.with_rank(4)?)
            }
            _ => Ok(()),
        }
    }
}

fn whole_bias(route: &mut Route, dnn: &Cudnn, shape: &AttentionShape) -> Result<Option<Slot>> {
    let [bias, mask, dbias] = ["bias", "mask", "dbias"].map(|name| route.optional(name));
    let mut dims = Dims::from_slice(&[1, 1, shape.queries, shape.keys]);
    for slot in [bias, mask, dbias].into_iter().flatten() {
        dims = broadcast_dims(&dims, slot.stretched_to(&shape.scores())?.dims()).unwrap_or(dims);
    }
    let (data_type, layout) = (route.slots[0].data_type(), Layout::packed(&dims)?);
    let bias = bias.map(|bias| bias.stretched_to(&shape.scores())).transpose()?;
    if mask.is_none()
        && bias.is_none_or(|bias| bias.is_aligned() && bias.layout().is_equivalent(&layout))
    {
        return Ok(bias);
    }
    let whole = route.scratch(data_type, layout)?;
    if let Some(mask) = mask {
        let mask = mask.stretched_to(&shape.scores())?.retyped(DataType::I8)?;
        let logarithm = route.scratch(DataType::F32, Layout::packed(mask.dims())?)?;
        compiled(route, dnn, [logarithm, mask], &|fusion, mask| {
            let (magnitude, one) = (fusion.unary(UnaryOp::Abs, mask[0])?, fusion.constant(1f32));
            let visible = fusion.binary(BinaryOp::Min, magnitude, one)?;
            fusion.unary(UnaryOp::Log, visible)
        })?;
        route.copy(logarithm, whole)?;
    }
    let factors = if mask.is_some() { Factors::ACCUMULATE } else { Factors::REPLACE };
    bias.map_or(Ok(()), |bias| route.transform(bias, whole, factors))?;
    Ok(Some(whole))
}
