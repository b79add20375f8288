//! The cases of each row of the allow-list, made from the row: its types, formats and features, at
//! sizes on both sides of the kernels' tiles.

use super::hostile::Case;
use crate::backend::cudnn::allowed::{Feature, Operation, Row};
use crate::graph::Value;
use crate::layout::Dims;
use crate::params::Direction;
use crate::{Convolution, DataType, Layout, Result, TensorSpec};

pub(crate) const CASES_OF_A_ROW: usize = 12;

/// Case 0 has none of the row's features, case 1 has them all, and the rest have some. Dropout has
/// tests of its own, because its reference needs cuDNN's mask.
pub(crate) fn case_of(row: &Row, number: usize) -> Result<Case> {
    let mut case = Case::empty(number as u64 + 100 * row.features.len() as u64);
    case.is_tidy = true;
    let features: Vec<_> = row
        .features
        .iter()
        .copied()
        .filter(|_| number == 1 || (number > 1 && case.one_in(2)))
        .collect();
    let (factors, stored) = row.types[number % row.types.len()];
    let results = match row.operations[0] {
        Operation::Convolve(direction) => {
            vec![convolution(&mut case, row, direction, (factors, stored), &features)?]
        }
        operation => {
            let sizes = [0; 2].map(|_| row.multiple * case.pick(&[1, 2, 3, 4, 8]));
            case.attention_of(
                factors,
                sizes,
                &features,
                operation == Operation::AttendBackward,
                true,
            )?
        }
    };
    for result in results {
        let spec = *case.graph.spec(result.index);
        let is_statistic = spec.dims().last() == Some(&1)
            && row.formats.is_empty()
            && spec.data_type == DataType::F32;
        case.graph.push_output(
            "result",
            result,
            TensorSpec::of(if is_statistic { spec.data_type } else { stored }, spec.layout),
        )?;
    }
    Ok(case)
}

fn convolution(
    case: &mut Case,
    row: &Row,
    direction: Direction,
    (factors, stored): (DataType, DataType),
    features: &[Feature],
) -> Result<Value> {
    let format = case.pick(row.formats);
    let rank = if features.contains(&Feature::Volumes) { 3 } else { case.pick(&[1, 2, 2]) };
    let groups = if features.contains(&Feature::Groups) { case.pick(&[2, 8]) } else { 1 };
    let [channels, filters] = [0; 2].map(|_| {
        row.multiple * case.pick(&[1, 2, 3, 8, 9][..if groups * row.multiple > 1 { 3 } else { 5 }])
    });
    let mut x = Dims::from_slice(&[case.pick(&[1, 3]), groups * channels]);
    let mut w = Dims::from_slice(&[groups * filters, channels]);
    x.extend((0..rank).map(|_| case.pick(&[3, 4, 9, 17][..5 - rank])));
    w.extend((0..rank).map(|_| case.pick(&[1, 2, 3])));
    let padding = vec![case.pick(&[0, 1]); rank];
    let after = if features.contains(&Feature::AsymmetricPadding) {
        vec![2; rank]
    } else {
        padding.clone()
    };
    let conv = Convolution::new()
        .groups(groups)
        .asymmetric_padding(padding, after)
        .stride(vec![case.pick(&[1, 2]); rank]);
    let [x, w] = [Layout::new(x, format)?, Layout::new(w, format)?];
    let [a, b, layout] =
        direction.arrange([x, w, Layout::new(conv.output_layout(&x, &w)?.dims(), format)?]);
    let g = &mut case.graph;
    let inputs = [a, b].map(|layout| g.push_input("factor", TensorSpec::of(factors, layout)));
    let start = g.push_convolution(&conv, direction, inputs, layout)?;
    row.operations[1..].iter().try_fold(start, |result, operation| {
        let dims = match operation {
            Operation::AddBias => layout.channel_dims(),
            Operation::AddResidual => layout.dims().into(),
            _ => return g.relu(result),
        };
        let addend = g.push_input("addend", TensorSpec::of(stored, Layout::new(dims, format)?));
        g.add(result, addend)
    })
}
