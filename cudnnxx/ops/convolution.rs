//! One-call convolution.

use smallvec::SmallVec;

use super::epilogue::{EpilogueKey, EpilogueSlots};
use super::recipe::{Recipe, Route, Slot};
use crate::descriptor::MathType;
use crate::descriptor::convolution::Problem;
use crate::layout::expect_dims;
use crate::params::Direction;
use crate::{
    AsTensor, AsTensorMut, Blend, Convolution, Cudnn, Epilogue, Error, Float, Format, Result,
};

impl Cudnn {
    /// The convolution of `x` with the filter `w`.
    #[inline]
    pub fn conv<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        self.conv_fused(conv, x, w, &Epilogue::new(), y)
    }

    /// A convolution with a bias, a residual or an activation, in one kernel where cuDNN has one.
    pub fn conv_fused<T: Float>(
        &self,
        conv: &Convolution,
        x: &dyn AsTensor<T>,
        w: &dyn AsTensor<T>,
        epilogue: &Epilogue<'_, T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut operands = SmallVec::new();
        let epilogue = epilogue.lend(self.lend(Forward::OPERATION), &mut operands, [x, w], y)?;
        self.run(&Forward { conv: *conv, epilogue }, &operands, &[])
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Forward {
    conv: Convolution,
    epilogue: EpilogueKey,
}

impl Recipe for Forward {
    const OPERATION: &'static str = "convolution";

    fn build(&self, route: &mut Route, operands: &[Slot]) -> Result<()> {
        let (x, w, y) = (operands[0], operands[1], operands[2]);
        self.conv.check(Direction::Forward, [x.layout(), w.layout(), y.layout()])?;
        let mut epilogue = self.epilogue.slots(&operands[3..]);
        if let Some(bias) = &mut epilogue.bias {
            *bias = bias.view(y.layout().per_channel(Self::OPERATION, "bias", bias.layout())?)?;
        }
        if let Some(residual) = epilogue.residual {
            expect_dims(Self::OPERATION, "residual", residual.layout(), y.spec.dims())?;
        }
        Convolve { conv: self.conv, direction: Direction::Forward }.route(
            route,
            [x, w, y],
            epilogue,
        )
    }
}

/// One direction of a convolution. Its slots are the two inputs and the output.
#[derive(Clone, Copy)]
pub(super) struct Convolve {
    pub conv: Convolution,
    pub direction: Direction,
}

impl Convolve {
    /// Adds the best steps that cuDNN has for slots whose dims have been checked.
    pub fn route(
        self,
        route: &mut Route,
        slots @ [a, b, out]: [Slot; 3],
        epilogue: EpilogueSlots,
    ) -> Result<()> {
        const FORMAT: Format = Format::ChannelsLast;
        if out.layout().is_empty() {
            return Ok(());
        }
        if a.layout().is_empty() || b.layout().is_empty() {
            return route.plain_output(out, FORMAT, |route, out| {
                epilogue.plain(route, FORMAT)?.separately(route, out, &|route, out| route.zero(out))
            });
        }
        let staged = |route: &mut Route, format, fuse| {
            let (a, b) = (route.plain_input(a, format)?, route.plain_input(b, format)?);
            let epilogue = epilogue.plain(route, format)?;
            route.plain_output(out, format, |route, out| match fuse {
                true => self.fused(route, [a, b, out], epilogue),
                false => {
                    epilogue.separately(route, out, &|route, out| self.alone(route, [a, b, out]))
                }
            })
        };
        let own = a.layout().format();
        route.first_of(&[
            &|route| self.fused(route, slots, epilogue),
            &|route| staged(route, own, true),
            &|route| staged(route, FORMAT, true),
            &|route| staged(route, own, false),
            &|route| staged(route, FORMAT, false),
            &|route| staged(route, Format::RowMajor, false),
        ])
    }

    fn fused(
        self,
        route: &mut Route,
        [a, b, out]: [Slot; 3],
        epilogue: EpilogueSlots,
    ) -> Result<()> {
        route.fuse(|fusion| {
            let [first, second, _] = self.direction.names();
            let inputs = [fusion.read(first, a), fusion.read(second, b)];
            let layout = out.layout().like(out.spec.dims())?;
            let result = fusion.push_convolution(&self.conv, self.direction, inputs, layout)?;
            epilogue.fuse(fusion, result, out)
        })
    }

    fn alone(self, route: &mut Route, slots: [Slot; 3]) -> Result<()> {
        let by_graph = |route: &mut Route| self.fused(route, slots, EpilogueSlots::default());
        route.first_of(&[&by_graph, &|route| self.by_descriptors(route, slots)])
    }

    fn by_descriptors(self, route: &mut Route, slots: [Slot; 3]) -> Result<()> {
        let options = route.options();
        let math = if options.tf32 { MathType::Tf32 } else { MathType::Exact };
        let layouts = self.direction.arrange(slots.each_ref().map(Slot::layout));
        let problem =
            Problem::new(&self.conv, self.direction, slots[0].spec.data_type, math, layouts)?;
        let candidate = problem.candidates(route.handle(), false)?.into_iter().find(|candidate| {
            candidate.workspace_size <= options.workspace_limit
                && (candidate.deterministic || !options.deterministic)
        });
        let candidate = candidate.ok_or_else(|| {
            Error::unsupported("convolution", "the options rule out every algorithm")
        })?;
        route.blended(problem.kernel(route.handle(), candidate.algorithm)?, &slots, Blend::REPLACE)
    }
}
