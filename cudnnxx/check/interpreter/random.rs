//! Random numbers, from Philox 4x32-10.

use std::f64::consts::TAU;

use super::{Array, Number, Scope};
use crate::DataType;
use crate::params::{Distribution, Law, Real};

/// Word `position % 4` of the block for `position / 4`.
pub(super) fn bits([seed, counter]: [i64; 2], position: u64) -> u32 {
    let halves = |number: u64| [number as u32, (number >> 32) as u32];
    philox(halves(seed as u64), [halves(position / 4), halves(counter as u64)]).as_flattened()
        [position as usize % 4]
}

fn philox(mut key: [u32; 2], mut counter: [[u32; 2]; 2]) -> [[u32; 2]; 2] {
    let product = |factor: u64, word: u32| {
        ((factor * u64::from(word)) as u32, ((factor * u64::from(word)) >> 32) as u32)
    };
    for _ in 0..10 {
        let first = product(0xd251_1f53, counter[0][0]);
        let second = product(0xcd9e_8d57, counter[1][0]);
        counter = [
            [second.1 ^ counter[0][1] ^ key[0], second.0],
            [first.1 ^ counter[1][1] ^ key[1], first.0],
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

/// The known answer for zeros, from the authors' Random123.
#[test]
fn philox_is_the_published_generator() {
    assert_eq!(
        philox([0; 2], [[0; 2]; 2]),
        [[0x6627_e8d5, 0xe169_c58d], [0xbc57_ac4c, 0x9b00_dbd8]]
    );
}

fn holds(key: [i64; 2], position: u64, probability: f64) -> bool {
    f64::from(bits(key, position)) < (probability * 2f64.powi(32)).round()
}

impl Scope<'_> {
    fn key(&self) -> [i64; 2] {
        let key = self.find("key").unwrap();
        [0, 1].map(|at| key.data[at].value as i64)
    }

    /// The result, from each element's row-major position.
    fn by_position(&self, element: impl Fn(u64) -> Number) -> Array {
        Array {
            dims: self.dims().into(),
            data: (0..self.dims().iter().product::<usize>() as u64).map(element).collect(),
        }
    }

    pub(super) fn bernoulli(&self, probability: f64) -> Array {
        let key = [0, 1].map(|position| self.input(position).data[0].value as i64);
        self.by_position(|position| Number::exact(holds(key, position, probability).into()))
    }

    pub(super) fn dropout(&self, probability: f64) -> Array {
        self.by_position(|position| match holds(self.key(), position, 1.0 - probability) {
            true => {
                self.math.scale(self.input(0).data[position as usize], 1.0 / (1.0 - probability))
            }
            false => Number::default(),
        })
    }

    pub(super) fn draw(&self, distribution: &Distribution) -> Array {
        let stored = self.graph.spec(self.node.result()).data_type;
        let math = super::Math(stored.computed());
        let words = if stored == DataType::F64 { 2 } else { 1 };
        let [first, second] = distribution.parameters.map(Real::get);
        self.by_position(|position| {
            let fraction = |number: u64| {
                let word = |word: u64| {
                    let [seed, counter] = self.key();
                    f64::from(bits(
                        [seed, counter + ((number * words + word) << 48) as i64],
                        position,
                    ))
                };
                Number::exact((0..words).fold(0.5, |lower, at| (word(at) + lower) / 2f64.powi(32)))
                    .rounded(math.0, 2.0)
            };
            match distribution.law {
                Law::Bernoulli => Number::exact(holds(self.key(), position, first).into()),
                Law::Uniform => {
                    let number =
                        math.sum([Number::exact(first), math.scale(fraction(0), second - first)]);
                    number.unknown_if(number.rounded(stored, 2.0).admits(second))
                }
                Law::Normal => {
                    let radius =
                        math.apply([fraction(0)], |[tail]| (-2.0 * tail.min(1.0).ln()).sqrt());
                    let cosine = math.apply([math.scale(fraction(1), TAU)], |[angle]| angle.cos());
                    math.sum([Number::exact(first), math.scale(math.mul(radius, cosine), second)])
                }
            }
        })
    }
}
