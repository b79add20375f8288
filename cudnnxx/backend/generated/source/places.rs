//! Writes where each thread's slots are.

use super::{Writer, emit};

use crate::backend::generated::form::{Form, TILE};
use crate::backend::generated::shape::{Digit, divisor};

impl Writer<'_> {
    /// Defines the thread's `lane` among `lanes`, its block's slots `first` to `end`, and its `group`.
    pub(super) fn start_thread(&mut self) {
        let shape = self.shape;
        let [slots, chunk] = [shape.slots(), shape.chunk].map(|size| self.size(size));
        let (side, other) = if shape.slot.form == Form::Columns { ("y", "x") } else { ("x", "y") };
        emit!(self, "const int lane = threadIdx.{side}, lanes = blockDim.{side};");
        if self.domain.reduces() {
            let [groups, splits] = [shape.groups(), shape.splits].map(|size| self.size(size));
            emit!(self, "const Index groups = {groups}, splits = {splits};");
            emit!(self, "Index group = (Index)blockIdx.x * blockDim.{other} + threadIdx.{other};");
            // Every other pass starts with the parts that the cache still holds.
            emit!(
                self,
                "const Index first = (step % 4 == 2 ? splits - 1 - (Index)blockIdx.y : (Index)blockIdx.y) * {chunk};"
            );
        } else {
            emit!(self, "const Index first = (Index)blockIdx.x * {chunk};");
        }
        emit!(self, "const Index end = smaller(first + {chunk}, {slots});");
    }

    /// Defines the place `home` of the thread's group, and `locate`, which gives the place of a slot.
    pub(super) fn places(&mut self) {
        let shape = self.shape;
        emit!(self, "Place home = {{{{0, K}}}};");
        if self.domain.reduces() {
            emit!(self, "const bool live = group < groups;");
            emit!(self, "{{\nPlace& place = home;");
            self.advance(&shape.outer, "group", "live");
            emit!(self, "}}");
        }
        emit!(self, "auto locate = [&](Index slot, int r) {{\nPlace place = home;");
        if shape.slot.form.across().is_none() {
            emit!(self, "slot += r * lanes;");
        }
        emit!(self, "const bool inside = home.span.end > 0 && slot < end;");
        self.advance(&shape.inner, "slot", "inside");
        emit!(self, "return place;\n}};");
    }

    /// Moves `place` by the coordinates that `number` has in `digits`. Unless `inside`, it is empty.
    pub(super) fn advance(&mut self, digits: &[Digit], number: &str, inside: &str) {
        let domain = self.domain;
        let last = domain.axes.len() - 1;
        let mut axes: Vec<_> = digits.iter().map(|digit| digit.axis).collect();
        axes.sort_unstable();
        axes.dedup();
        emit!(self, "Index rest = {inside} ? {number} : 0, next;");
        for axis in &axes {
            emit!(self, "Index i{axis} = 0;");
        }
        for (position, digit) in digits.iter().enumerate().rev() {
            let is_first_of_axis =
                !digits[position + 1..].iter().any(|later| later.axis == digit.axis);
            let step = if is_first_of_axis || self.shape.slot.spread > 1 {
                digit.step.to_string()
            } else {
                self.size(digit.step)
            };
            if position == 0 {
                emit!(self, "i{} += rest * {step};", digit.axis);
                break;
            }
            if digit.is_fixed {
                emit!(
                    self,
                    "i{} += (rest & {}) * {step}, rest >>= {};",
                    digit.axis,
                    digit.count - 1,
                    digit.count.ilog2()
                );
                continue;
            }
            let [count, multiplier, shift] = divisor(digit.count).map(|size| self.size(size));
            emit!(self, "next = quotient(rest, {count}, {multiplier}, {shift});");
            emit!(self, "i{} += (rest - next * {count}) * {step}, rest = next;", digit.axis);
        }
        let mut inside = inside.to_owned();
        if let Some(across) = self.shape.slot.form.across() {
            let left = format!("{} - i{across}", self.size(domain.axes[across].extent));
            match self.shape.slot.form {
                Form::Tiles(_) if self.shape.slot.even => {
                    emit!(self, "place.rows = {left} > 0 ? R : 0;")
                }
                _ => emit!(self, "place.rows = smaller({left}, (Index){TILE});"),
            }
            emit!(self, "i{across} += r;");
            inside += " && r < place.rows";
        }
        for axis in axes {
            if axis == last {
                self.bound_lanes();
            }
            for (access, &stride) in domain.axes[axis].strides.iter().enumerate() {
                let stride = if axis == last && stride <= 1 {
                    stride.to_string()
                } else {
                    self.size(stride)
                };
                emit!(
                    self,
                    "place.at[{access}] = moved(place.at[{access}], i{axis}, (Index){stride});"
                );
            }
        }
        emit!(self, "if (!({inside})) place.span.end = 0;");
    }

    /// Sets the lanes of `place` that are inside the innermost axis. The other axes are done.
    fn bound_lanes(&mut self) {
        let last = self.domain.axes.len() - 1;
        if self.shape.slot.shifted {
            let anchor = self.domain.anchor;
            let start = format!("p{} + place.at[{anchor}]", self.domain.accesses[anchor].value);
            emit!(self, "i{last} -= (u64)({start}) / sizeof(*({start})) % V;");
        }
        if !self.shape.slot.even && self.shape.slot.spread == 1 {
            emit!(self, "place.span.first = larger(-i{last}, (Index)-V);");
        }
        let extent = self.size(self.domain.innermost().extent);
        let spread = self.shape.slot.spread;
        match self.shape.slot.form {
            _ if spread > 1 => {
                emit!(self, "place.columns = smaller({extent} - i{last}, (Index)V * {spread});");
                emit!(self, "place.span.end = (place.columns + {spread} - 1) / {spread};");
            }
            Form::Tiles(_) if self.shape.slot.even => {
                emit!(self, "place.span.end = i{last} < {extent} ? V : 0;")
            }
            _ if self.shape.slot.even => emit!(self, "place.span.end = V;"),
            _ => emit!(self, "place.span.end = smaller({extent} - i{last}, (Index)2 * V);"),
        }
    }
}
