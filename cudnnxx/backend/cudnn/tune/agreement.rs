//! Whether engines computed the same thing.

use crate::DataType;

/// Some elements of an output.
pub(super) struct Sample {
    pub data_type: DataType,
    pub elements: Vec<f64>,
}

impl Sample {
    /// Whether they differ by no more than another order of summation explains.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let tolerance = match self.data_type.size() {
            1 => 0.26,
            2 => 0.03,
            4 => 0.01,
            _ => 1e-6,
        };
        let finite = self.elements.iter().filter(|element| element.is_finite());
        let allowed = tolerance * finite.fold(0f64, |largest, element| largest.max(element.abs()));
        self.elements
            .iter()
            .zip(&other.elements)
            .all(|(a, b)| a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan()))
    }
}

/// The commonest outcome. Of equally common ones, the first: that of the better-ranked engine.
pub(super) fn majority(outcomes: impl Iterator<Item = usize> + Clone) -> Option<usize> {
    outcomes.clone().min_by_key(|&outcome| {
        std::cmp::Reverse(outcomes.clone().filter(|&other| other == outcome).count())
    })
}

#[cfg(test)]
mod tests {
    use googletest::prelude::*;

    use super::*;

    #[gtest]
    fn rounding_agrees_and_a_wrong_or_missing_element_does_not() {
        let sample =
            |elements: &[f64]| Sample { data_type: DataType::F16, elements: elements.to_vec() };
        let right = sample(&[10.0, -3.0, f64::NAN]);
        expect_true!(right.agrees_with(&sample(&[10.01, -3.01, f64::NAN])));
        expect_false!(right.agrees_with(&sample(&[10.0, 0.0, f64::NAN])));
        expect_false!(right.agrees_with(&sample(&[10.0, f64::NAN, f64::NAN])));
    }

    #[gtest]
    fn the_first_engine_can_be_outvoted() {
        expect_eq!(majority([0, 1, 1].into_iter()), Some(1));
        expect_eq!(majority([0, 1].into_iter()), Some(0));
    }
}
