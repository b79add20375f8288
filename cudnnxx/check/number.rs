//! Numbers in `f64`, each with a bound on how far a correct kernel may be from it.

use crate::data::element::HostScalar;
use crate::{DataType, bf16, f16};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Number {
    pub value: f64,
    /// Infinite where the problem is so ill-conditioned that any result could be right.
    pub error: f64,
}

impl Number {
    pub const fn exact(value: f64) -> Self {
        Self { value, error: 0.0 }
    }

    pub fn loosened(self, error: f64) -> Self {
        let error = self.error + error;
        Self { error: if error.is_nan() { f64::INFINITY } else { error }, ..self }
    }

    pub fn unknown_if(self, condition: bool) -> Self {
        self.loosened(if condition { f64::INFINITY } else { 0.0 })
    }

    pub fn is_known(self) -> bool {
        self.error.is_finite()
    }

    pub fn is_ordinary(self) -> bool {
        self.is_known() && self.value.is_finite()
    }

    /// Whether it could be zero, or so near that functions with a pole there cannot be bounded.
    pub fn is_near_zero(self) -> bool {
        self.error > 0.25 * self.value.abs()
    }

    pub fn admits(self, found: f64) -> bool {
        !self.is_known() || distance(self.value, found) <= self.error
    }

    /// `function` with no rounding of its own. It is taken to be monotonic within the errors.
    pub fn apply<const N: usize>(inputs: [Self; N], function: impl Fn([f64; N]) -> f64) -> Self {
        let value = function(inputs.map(|input| input.value));
        if inputs.iter().all(|input| input.error == 0.0) {
            return Self::exact(value);
        }
        let corner = |signs: usize| {
            function(std::array::from_fn(|i| {
                inputs[i].value + inputs[i].error * [1.0, -1.0][signs >> i & 1]
            }))
        };
        let error = (0..1 << N).map(|signs| distance(value, corner(signs))).fold(0.0, f64::max);
        Self { value, error }.unknown_if(!inputs.iter().all(|input| input.is_known()))
    }

    /// Allows for `count` roundings to `data_type`, which may or may not happen.
    pub fn rounded(self, data_type: DataType, count: f64) -> Self {
        let (precision, smallest, largest) = match data_type {
            DataType::F64 => (f64::EPSILON, f64::MIN_POSITIVE, 1e300),
            DataType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), 3e38),
            DataType::Bf16 => (2f64.powi(-8), f32::MIN_POSITIVE.into(), 3e38),
            DataType::F16 => (2f64.powi(-11), 2f64.powi(-24), 65e3),
            DataType::F8E4M3 => (2f64.powi(-4), 2f64.powi(-9), 448.0),
            DataType::F8E5M2 => (2f64.powi(-3), 2f64.powi(-16), 57e3),
            _ => (0.0, 1.0, f64::MAX),
        };
        let magnitude = self.value.abs() + self.error;
        match self.value.is_finite() {
            true => self
                .loosened(count * precision * magnitude + smallest)
                .unknown_if(magnitude > largest),
            false => self.unknown_if(self.error > 0.0),
        }
    }

    /// Converted to `data_type`.
    pub fn cast(self, data_type: DataType) -> Self {
        // An inexact zero may have either sign.
        let sign =
            if self.error > 0.0 && !data_type.is_integer() { f64::MIN_POSITIVE } else { 0.0 };
        let is_doubtful_zero = data_type == DataType::Bool && self.is_near_zero();
        Self::apply([self], |[x]| stored(x, data_type)).loosened(sign).unknown_if(is_doubtful_zero)
    }
}

/// What `x` is once it has been stored as `data_type`.
pub(crate) fn stored(x: f64, data_type: DataType) -> f64 {
    // Types narrower than `f32` are reached through it.
    let single = x as f32;
    let x = match data_type {
        DataType::F16 => f16::from_f32(single).into(),
        DataType::Bf16 => bf16::from_f32(single).into(),
        DataType::F8E4M3 | DataType::F8E5M2 => single.into(),
        _ => x,
    };
    data_type.decode(&HostScalar::of(data_type, x).bits().to_le_bytes()[..data_type.size()])
}

fn distance(a: f64, b: f64) -> f64 {
    match a == b || (a.is_nan() && b.is_nan()) {
        true => 0.0,
        false => Some((a - b).abs()).filter(|distance| !distance.is_nan()).unwrap_or(f64::INFINITY),
    }
}

/// Arithmetic in `f32` or in `f64`.
#[derive(Clone, Copy)]
pub(crate) struct Math(pub DataType);

impl Math {
    pub fn apply<const N: usize>(
        self,
        inputs: [Number; N],
        function: impl Fn([f64; N]) -> f64,
    ) -> Number {
        Number::apply(inputs, function).rounded(self.0, 4.0)
    }

    pub fn add(self, a: Number, b: Number) -> Number {
        self.apply([a, b], |[a, b]| a + b)
    }

    pub fn sub(self, a: Number, b: Number) -> Number {
        self.apply([a, b], |[a, b]| a - b)
    }

    pub fn mul(self, a: Number, b: Number) -> Number {
        self.apply([a, b], |[a, b]| a * b)
    }

    pub fn div(self, a: Number, b: Number) -> Number {
        self.apply([a, b], |[a, b]| a / b).unknown_if(b.is_near_zero())
    }

    pub fn scale(self, a: Number, factor: f64) -> Number {
        self.apply([a], |[a]| a * factor)
    }

    /// In any order.
    pub fn sum(self, terms: impl IntoIterator<Item = Number>) -> Number {
        let mut total = Number::default();
        let mut magnitudes = 0.0;
        // What rounding has taken from the total, so that this sum is better than any kernel's.
        let mut lost = 0.0;
        for term in terms {
            let added = (total.value + term.value) - total.value;
            lost += (total.value - ((total.value + term.value) - added)) + (term.value - added);
            total = Number { value: total.value + term.value, ..total }.loosened(term.error);
            magnitudes += if term.value.is_finite() { term.value.abs() } else { 0.0 };
        }
        total.value += if lost.is_finite() { lost } else { 0.0 };
        let rounding = Number::exact(magnitudes).rounded(self.0, 32.0).error;
        total.loosened(if total.value.is_finite() || rounding.is_infinite() {
            rounding
        } else {
            0.0
        })
    }

    pub fn dot(self, pairs: impl IntoIterator<Item = (Number, Number)>) -> Number {
        self.sum(pairs.into_iter().map(|(a, b)| {
            match a.error + b.error == 0.0 {
                true => Number::exact(a.value * b.value),
                false => Number::exact(a.value * b.value)
                    .loosened(a.error * (b.value.abs() + b.error) + b.error * a.value.abs()),
            }
        }))
    }
}
