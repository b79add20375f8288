//! The best steps that cuDNN has for a convolution.

use super::epilogue::EpilogueSlots;
use crate::descriptor::MathType;
use crate::descriptor::convolution::Problem;
use crate::descriptor::route::{Factors, Route, Slot, needs_slices};
use crate::params::Direction;
use crate::{Convolution, Cudnn, Format, Result};

/// One direction of a convolution. Its slots are the two inputs and the output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Convolve {
    pub conv: Convolution,
    pub direction: Direction,
}

impl Convolve {
    /// Adds the steps, for slots whose dims have been checked.
    pub fn route(
        self,
        route: &mut Route,
        dnn: &Cudnn,
        slots @ [a, b, out]: [Slot; 3],
        epilogue: EpilogueSlots,
    ) -> Result<()> {
        if out.is_empty() {
            Ok(())
        } else if a.is_empty() || b.is_empty() {
            epilogue.separately(route, dnn, out, &|route, out| route.zero(out))
        } else if self.direction != Direction::BackwardFilter {
            route.in_batches(
                [out, a, epilogue.residual.unwrap_or(out)],
                &|route, [out, a, residual]| {
                    self.whole(
                        route,
                        dnn,
                        [a, b, out],
                        EpilogueSlots {
                            residual: epilogue.residual.and(Some(residual)),
                            ..epilogue
                        },
                    )
                },
            )
        } else if needs_slices(&[a, b]) {
            let (total, part) = (
                route.scratch(out.data_type().accumulator(), out.layout().like(out.dims())?)?,
                route.scratch_like(out)?,
            );
            route.zero(total)?;
            route.in_batches([a, b], &|route, [a, b]| {
                self.whole(route, dnn, [a, b, part], epilogue)?;
                route.transform(part, total, Factors::ACCUMULATE)
            })?;
            route.copy(total, out)
        } else {
            self.whole(route, dnn, slots, epilogue)
        }
    }

    fn whole(
        self,
        route: &mut Route,
        dnn: &Cudnn,
        slots @ [a, b, out]: [Slot; 3],
        epilogue: EpilogueSlots,
    ) -> Result<()> {
        slots
            .iter()
            .flat_map(Slot::dims)
            .try_for_each(|&dim| crate::sizes::narrow::<i32>(route.operation, dim).map(drop))?;
        let own = a.layout().format();
        let staged = |route: &mut Route, (format, fuse)| {
            route.stage(format, &|stage| {
                let ([a, b], epilogue, out) =
                    (stage.inputs([a, b])?, epilogue.staged(stage)?, stage.output(out)?);
                match fuse {
                    true => self.fused(stage, dnn, [a, b, out], epilogue),
                    false => epilogue.separately(stage, dnn, out, &|route, out| {
                        self.alone(route, dnn, [a, b, out])
                    }),
                }
            })
        };
        let forms = [
            (own, true),
            (Format::ChannelsLast, true),
            (own, false),
            (Format::ChannelsLast, false),
            (Format::RowMajor, false),
        ];
        // Engines read an addend with the strides of the output, whatever it has.
        let plain = |addend: Slot| {
            addend.is_aligned()
                && addend.layout().is_packed(out.layout().format())
                && out.layout().is_dense()
        };
        match epilogue.addends().all(plain) {
            true => route.first_of(&[&|route| self.fused(route, dnn, slots, epilogue), &|route| {
                route.first_with(forms, &staged)
            }]),
            false => route.first_with(forms, &staged),
        }
    }

    fn fused(
        self,
        route: &mut Route,
        dnn: &Cudnn,
        [a, b, out]: [Slot; 3],
        epilogue: EpilogueSlots,
    ) -> Result<()> {
        route.fuse(dnn, &|fusion| {
            let inputs = [fusion.read(a), fusion.read(b)];
            let result = fusion.push_convolution(
                &self.conv,
                self.direction,
                inputs,
                out.layout().like(out.dims())?,
            )?;
            epilogue.fuse(fusion, result, out)
        })
    }

    fn alone(self, route: &mut Route, dnn: &Cudnn, slots: [Slot; 3]) -> Result<()> {
        let by_graph = |route: &mut Route| self.fused(route, dnn, slots, EpilogueSlots::default());
        match self.conv.window.is_symmetric(slots[0].rank() - 2) {
            true => route.first_of(&[&by_graph, &|route| self.by_descriptors(route, dnn, slots)]),
            false => route.first_of(&[&by_graph, &|route| self.padded_by_hand(route, dnn, slots)]),
        }
    }

    /// Through a copy of `x`, or of its gradient, that holds the padding.
    fn padded_by_hand(self, route: &mut Route, dnn: &Cudnn, slots: [Slot; 3]) -> Result<()> {
        let ([x, w, y], window) = (self.direction.arrange(slots), self.conv.window);
        let (rank, mut dims) = (x.rank() - 2, x.dims().to_vec());
        let (before, after) = (window.before.get(rank), window.after.get(rank));
        (0..rank).for_each(|axis| dims[axis + 2] += before[axis] + after[axis]);
        let padded = route.scratch(x.data_type(), x.layout().like(dims)?)?;
        let inside = (0..rank).try_fold(padded, |slot, axis| {
            slot.narrow(axis + 2, before[axis]..before[axis] + x.dims()[axis + 2])
        })?;
        let is_output = self.direction == Direction::BackwardData;
        if !is_output {
            route.zero(padded)?;
            route.copy(x, inside)?;
        }
        Self { conv: self.conv.padding(vec![0; rank]), ..self }.alone(
            route,
            dnn,
            self.direction.arrange([padded, w, y]),
        )?;
        if is_output { route.copy(inside, x) } else { Ok(()) }
    }

    fn by_descriptors(self, route: &mut Route, dnn: &Cudnn, slots: [Slot; 3]) -> Result<()> {
        let (options, data_type) = (dnn.options(), slots[0].data_type());
        let math = if options.tf32 { MathType::Tf32 } else { MathType::Exact };
        let layouts = self.direction.arrange(slots.each_ref().map(Slot::layout));
        let problem = Problem::new(&self.conv, self.direction, data_type, math, layouts)?;
        let candidate = problem.candidates(dnn, false)?.into_iter().find(|candidate| {
            candidate.workspace_size <= options.workspace_limit
                && (candidate.deterministic || !options.deterministic)
        });
        let candidate =
            candidate.ok_or_else(|| route.refusal("the options rule out every algorithm"))?;
        route.step(
            problem.kernel(dnn, candidate.algorithm)?,
            &slots,
            &Factors::REPLACE.pointers(data_type),
        )
    }
}
