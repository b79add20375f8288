//! Trains an LSTM to recall the first symbol of a sequence, after up to eleven others.
#![forbid(unsafe_code)]

mod support;

use cudnnxx::descriptor::rnn::{Cell, Part, Rnn, RnnDescriptor, Sequences, State, StateMut};
use cudnnxx::ops::LinearGradients;
use cudnnxx::{Cudnn, Epilogue, Layout, Tensor, descriptor};
use support::*;

const SYMBOLS: usize = 6;
const HIDDEN: usize = 64;
const BATCH: usize = 256;
const STEPS: usize = 12;

fn main() -> anyhow::Result<()> {
    let (dnn, rng) = (&Cudnn::new(0)?, &mut fastrand::Rng::with_seed(1));
    let lstm = RnnDescriptor::<f32>::new(dnn, &Rnn::new(Cell::Lstm, SYMBOLS, HIDDEN))?;
    let (mut weights, mut head) = (
        random(dnn, rng, lstm.weights_layout()?, 0.15)?,
        random(dnn, rng, Layout::packed([SYMBOLS, HIDDEN])?, 0.15)?,
    );
    // A forget gate that starts open lets the first symbol's gradient through.
    descriptor::set_tensor(dnn, 2.0, &mut lstm.bias(weights.view_mut(), 0, Part::Input(1))?)?;

    let mut solved_in_a_row = 0;
    for step in 1..=5000 {
        let lengths: Vec<_> = (0..BATCH).map(|_| rng.usize(2..=STEPS)).collect();
        let symbols: Vec<_> = (0..STEPS * BATCH).map(|_| rng.usize(..SYMBOLS)).collect();
        let one_hot: Vec<_> = (0..symbols.len() * SYMBOLS)
            .map(|i| f32::from(symbols[i / SYMBOLS] == i % SYMBOLS))
            .collect();
        let (batch, labels) = (Sequences::time_major(dnn, STEPS, &lengths)?, &symbols[..BATCH]);
        let x = Tensor::from_host(dnn, batch.layout(SYMBOLS)?, &one_hot)?;

        let (mut y, mut last, mut logits) = (
            Tensor::uninit(dnn, batch.layout(HIDDEN)?)?,
            empty(dnn, &[1, BATCH, HIDDEN])?,
            empty(dnn, &[BATCH, SYMBOLS])?,
        );
        let tape = lstm.train(
            &batch,
            &weights,
            &x,
            State::none(),
            &mut y,
            StateMut { hidden: Some(&mut last), cell: None },
        )?;
        let last = last.reshape([BATCH, HIDDEN])?;
        dnn.linear(&last, &head, &Epilogue::new(), &mut logits)?;

        // Each batch is new, so this is accuracy on unseen sequences.
        let right = accuracy(&values(dnn, &logits)?, labels);
        solved_in_a_row = if right == 1.0 { solved_in_a_row + 1 } else { 0 };
        if solved_in_a_row == 10 {
            println!("solved after {step} steps: {} new sequences in a row", 10 * BATCH);
            return Ok(());
        } else if step % 100 == 0 {
            println!("step {step}: {:.1}% right", 100.0 * right);
        }

        let (dlogits, mut dlast, mut dhead) =
            (cross_entropy_gradient(dnn, &logits, labels)?, like(dnn, &last)?, like(dnn, &head)?);
        dnn.linear_backward(
            &last,
            &head,
            &dlogits,
            LinearGradients { dx: Some(&mut dlast), dw: Some(&mut dhead), dbias: None },
        )?;
        let (dy, dlast, mut dweights) = (
            Tensor::zeros(dnn, *y.layout())?,
            dlast.reshape([1, BATCH, HIDDEN])?,
            Tensor::zeros(dnn, *weights.layout())?,
        );
        tape.backward_data(
            &weights,
            State::none(),
            (&y, &dy),
            State { hidden: Some(&dlast), cell: None },
            &mut like(dnn, &x)?,
            StateMut::none(),
        )?
        .backward_weights(&x, State::none(), &y, &mut dweights)?;
        descend(dnn, 0.3, &mut weights, &dweights)?;
        descend(dnn, 0.3, &mut head, &dhead)?;
    }
    anyhow::bail!("the task was not solved")
}
