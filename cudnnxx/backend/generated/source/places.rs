//! Writes where each thread's slots are, and the loads and stores there.

use super::{Writer, emit};
use crate::backend::generated::domain::Kind;
use crate::backend::generated::shape::{Digit, Form};
use crate::graph::Id;

impl Writer<'_> {
    /// Defines the thread's `lane` among `lanes`, its block's slots `first` to `end`, the place
    /// `home` of its group, and `locate`, which gives the place of a slot.
    pub(super) fn places(&mut self) {
        let shape = self.shape;
        let [slots, chunk] = [shape.slots(), shape.chunk].map(|size| self.size(size));
        let (side, other) = if shape.form == Form::Columns { ("y", "x") } else { ("x", "y") };
        let part = if self.domain.reduces() { "y" } else { "x" };
        emit!(self, "const int lane = threadIdx.{side}, lanes = blockDim.{side};");
        emit!(self, "const Index first = (Index)blockIdx.{part} * {chunk};");
        emit!(self, "const Index end = smaller(first + {chunk}, {slots});");
        emit!(self, "Place home = {{{{0, K}}}};");
        if self.domain.reduces() {
            let [groups, splits] = [shape.groups(), shape.splits].map(|size| self.size(size));
            emit!(self, "const Index groups = {groups}, splits = {splits};");
            emit!(
                self,
                "const Index group = (Index)blockIdx.x * blockDim.{other} + threadIdx.{other};"
            );
            emit!(self, "const bool live = group < groups;");
            emit!(self, "{{\nPlace& place = home;");
            self.advance(&shape.outer, "group", "live");
            emit!(self, "}}");
        }
        emit!(self, "auto locate = [&](Index slot, int r) {{\nPlace place = home;");
        if !matches!(shape.form, Form::Tiles(_)) {
            emit!(self, "slot += r * lanes;");
        }
        emit!(self, "const bool inside = home.span.end > 0 && slot < end;");
        self.advance(&shape.inner, "slot", "inside");
        emit!(self, "return place;\n}};");
    }

    /// Moves `place` by the coordinates that `number` has in `digits`. Unless `inside`, it is empty.
    fn advance(&mut self, digits: &[Digit], number: &str, inside: &str) {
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
            let step =
                if is_first_of_axis { digit.step.to_string() } else { self.size(digit.step) };
            if position == 0 {
                emit!(self, "i{} += rest * {step};", digit.axis);
                break;
            }
            let [count, multiplier, shift] = divisor(digit.count).map(|size| self.size(size));
            emit!(self, "next = quotient(rest, {count}, {multiplier}, {shift});");
            emit!(self, "i{} += (rest - next * {count}) * {step}, rest = next;", digit.axis);
        }
        let mut inside = inside.to_owned();
        if let Form::Tiles(across) = self.shape.form {
            let extent = self.size(domain.axes[across].extent);
            emit!(
                self,
                "place.rows = EVEN && i{across} < {extent} ? R : smaller({extent} - i{across}, (Index)R), i{across} += r;"
            );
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
                emit!(self, "place.at[{access}] += i{axis} * {stride};");
            }
        }
        emit!(self, "if (!({inside})) place.span.end = 0;");
    }

    /// Sets the lanes of `place` that are inside the innermost axis. The other axes are done.
    fn bound_lanes(&mut self) {
        let last = self.domain.axes.len() - 1;
        if self.shape.shifted {
            let anchor = self.domain.anchor;
            let start = format!("p{} + place.at[{anchor}]", self.domain.accesses[anchor].value);
            emit!(self, "i{last} -= (u64)({start}) / sizeof(*({start})) % V;");
            emit!(self, "place.span.first = i{last} < 0 ? -i{last} : 0;");
        }
        let extent = self.size(self.domain.innermost().extent);
        match self.shape.form {
            Form::Tiles(_) if self.shape.even => {
                emit!(self, "place.span.end = i{last} < {extent} ? V : 0;")
            }
            _ if self.shape.even => emit!(self, "place.span.end = V;"),
            _ => emit!(self, "place.span.end = smaller({extent} - i{last}, (Index)V);"),
        }
    }

    /// Whether a tile reads this access along its other side.
    pub(super) fn is_across(&self, access: usize) -> bool {
        matches!(self.shape.form, Form::Tiles(across) if self.domain.axes[across].strides[access] == 1)
            && self.domain.innermost().strides[access] > 1
            && self.domain.accesses[access].streamed
    }

    /// Locates the thread's slots from `base` on, and starts loading the large inputs that are `wanted`.
    pub(super) fn fetch(&mut self, wanted: &dyn Fn(Id) -> bool) {
        emit!(self, "Place places[R];\nEACH(r, R) places[r] = locate(base, r);");
        for (index, access) in self.domain.accesses.iter().enumerate() {
            let (id, element) = (access.value, access.spec.data_type);
            if access.kind != Kind::Read || !access.streamed || !wanted(id) {
                continue;
            }
            if self.is_across(index) {
                let stride = self.size(self.domain.innermost().strides[index]);
                let span = "Span{0, places[0].span.has(l) ? places[0].rows : 0}";
                emit!(self, "Vector<{element}, R> in{id}[V];");
                emit!(
                    self,
                    "EACH(l, V) in{id}[l] = load<R, EVEN>(p{id} + places[0].at[{index}] + l * {stride}, {span});"
                );
            } else {
                let load =
                    self.load(index, &format!("places[r].at[{index}]"), "places[r].span", "V");
                emit!(self, "Vector<{element}, V> in{id}[R];\nEACH(r, R) in{id}[r] = {load};");
            }
        }
    }

    /// The expression that loads `width` lanes of an access from `offset` on.
    pub(super) fn load(&mut self, access: usize, offset: &str, span: &str, width: &str) -> String {
        let start = format!("p{} + {offset}", self.domain.accesses[access].value);
        match self.domain.innermost().strides[access] {
            0 => format!("load_repeated<{width}>({start}, {span})"),
            1 => format!("load<{width}, EVEN>({start}, {span})"),
            stride => format!("load_apart<{width}>({start}, {span}, {})", self.size(stride)),
        }
    }

    /// The statement that stores an access's value at `place`.
    pub(super) fn store(&mut self, access: usize, place: &str, width: &str) -> String {
        let id = self.domain.accesses[access].value;
        let arguments = format!("p{id} + {place}.at[{access}], {place}.span, v{id}");
        match self.domain.innermost().strides[access] {
            1 => format!("store<{width}, EVEN>({arguments})"),
            stride => format!("store_apart<{width}>({arguments}, {})", self.size(stride)),
        }
    }
}

/// A divisor, with the multiplier and the shift that divide a number below 2^31 by it.
fn divisor(divisor: usize) -> [usize; 3] {
    let shift = divisor.next_power_of_two().ilog2();
    let multiplier = (((1u128 << shift) - divisor as u128) << 32) / divisor as u128 + 1;
    [divisor, multiplier as usize, shift as usize]
}
