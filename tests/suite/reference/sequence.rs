//! Recurrent networks step by step, and CTC by its recursion.

use std::collections::HashMap;
use std::ops::Range;

use cudnnxx::descriptor::rnn::{Cell, Part, Rnn};

use super::dense::log_softmax;
use crate::support::Array;

/// Where each layer's and part's matrix (`false`) and bias (`true`) are among the weights.
pub type Places = HashMap<(usize, Part, bool), Range<usize>>;

/// The outputs, last hidden states and last cell states, for `x` of `[steps, batch, features]`.
pub fn rnn(
    rnn: &Rnn,
    places: &Places,
    lengths: &[usize],
    [weights, x, hx, cx]: [&Array; 4],
) -> [Array; 3] {
    let linear = |layer, part, input: &[f64]| -> Vec<f64> {
        let rows = |matrix: &Range<usize>| {
            weights.data[matrix.clone()]
                .chunks(input.len())
                .map(|row| row.iter().zip(input).map(|(w, x)| w * x).sum())
                .collect()
        };
        let mut output: Vec<f64> = places.get(&(layer, part, false)).map_or(input.to_vec(), rows);
        let bias =
            places.get(&(layer, part, true)).map_or(&[][..], |bias| &weights.data[bias.clone()]);
        output.iter_mut().zip(bias).for_each(|(output, bias)| *output += bias);
        output
    };
    let row = |array: &Array, index: [usize; 2]| {
        let start = (index[0] * array.dims[1] + index[1]) * array.dims[2];
        start..start + array.dims[2]
    };
    let (mut x, mut hy, mut cy) = (x.clone(), hx.clone(), cx.clone());
    for depth in 0..rnn.layers {
        let mut y = Array::filled(&[x.dims[0], x.dims[1], rnn.output_size()], 0.0);
        for (direction, (sequence, &length)) in (0..rnn.directions())
            .flat_map(|direction| lengths.iter().enumerate().map(move |item| (direction, item)))
        {
            let layer = depth * rnn.directions() + direction;
            let (hidden, cell) = (row(&hy, [layer, sequence]), row(&cy, [layer, sequence]));
            for step in
                (0..length).map(|step| if direction == 0 { step } else { length - 1 - step })
            {
                let (input, state) = (&x.data[row(&x, [step, sequence])], &hy.data[hidden.clone()]);
                let gates: Vec<_> = (0..rnn.cell.gates())
                    .map(|gate| {
                        [
                            linear(layer, Part::Input(gate), input),
                            linear(layer, Part::Recurrent(gate), state),
                        ]
                    })
                    .collect();
                let units = (0..rnn.hidden_size)
                    .map(|unit| next(rnn, &gates, unit, state, &mut cy.data[cell.start + unit]));
                let state = linear(layer, Part::Projection, &units.collect::<Vec<_>>());
                let start = row(&y, [step, sequence]).start + direction * state.len();
                y.data[start..start + state.len()].copy_from_slice(&state);
                hy.data[hidden.clone()].copy_from_slice(&state);
            }
        }
        x = y;
    }
    [x, hy, cy]
}

fn next(rnn: &Rnn, gates: &[[Vec<f64>; 2]], unit: usize, state: &[f64], cell: &mut f64) -> f64 {
    let sum = |gate: usize| gates[gate][0][unit] + gates[gate][1][unit];
    let open = |gate| 1.0 / (1.0 + (-sum(gate)).exp());
    match rnn.cell {
        Cell::Relu => sum(0).max(0.0),
        Cell::Tanh => sum(0).tanh(),
        Cell::Gru => {
            (1.0 - open(1)) * (gates[2][0][unit] + open(0) * gates[2][1][unit]).tanh()
                + open(1) * state[unit]
        }
        Cell::Lstm => {
            let (low, high) = rnn.clip.unwrap_or((f64::MIN, f64::MAX));
            *cell = open(1) * cell.clamp(low, high) + open(0) * sum(2).tanh();
            open(3) * cell.clamp(low, high).tanh()
        }
    }
}

/// Each sequence's negative log-likelihood, for logits of `[steps, batch, classes]`.
pub fn ctc(logits: &Array, labels: &[Vec<usize>], steps: &[usize]) -> Array {
    let probabilities = log_softmax(logits, &[logits.dims[0], logits.dims[1], 1]).map(f64::exp);
    Array::from_fn(&[labels.len()], |sequence| {
        let path: Vec<_> =
            labels[sequence[0]].iter().flat_map(|&label| [0, label]).chain([0]).collect();
        let mut reached = vec![0.0; path.len()];
        for step in 0..steps[sequence[0]] {
            let arriving = |at: usize| match step {
                0 => f64::from(at < 2),
                _ => (0..=at.min(2))
                    .filter(|&back| back < 2 || path[at] != path[at - 2])
                    .map(|back| reached[at - back])
                    .sum(),
            };
            reached = (0..path.len())
                .map(|at| arriving(at) * probabilities.at(&[step, sequence[0], path[at]]))
                .collect();
        }
        -reached.iter().rev().take(2).sum::<f64>().ln()
    })
}
