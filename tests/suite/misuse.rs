//! Programs with no `unsafe` that do what they should not. Each is refused, or is right.
#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use cudnnxx::cuda::{DeviceBuffer, PinnedBuffer, Transfer};
use cudnnxx::descriptor::rnn::{Cell, Rnn, RnnDescriptor, Sequences, State, StateMut};
use cudnnxx::descriptor::*;
use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::ops::AttentionInputs;
use cudnnxx::params::{BinaryOp, LengthsSpec, PagesSpec};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_true, gtest};

use crate::support::*;

fn filled(dnn: &Cudnn, dims: &[usize], value: f32) -> Result<Tensor<f32>> {
    Tensor::from_host(dnn, Layout::packed(dims)?, &vec![value; dims.iter().product()])
}

#[gtest]
#[ignore = "needs a GPU"]
fn dropping_everything_in_flight_is_harmless() -> Result<()> {
    let dnn = gpu();
    let mut x = filled(&dnn, &[512, 512], 1.0 / 512.0)?;
    for _ in 0..20 {
        let mut y = Tensor::uninit(&dnn, *x.layout())?;
        Cudnn::on(dnn.stream())?.matmul(&x, &x, &Epilogue::new(), &mut y)?;
        x = y;
    }
    drop(dnn);
    expect_true!(x.to_host()?.iter().all(|&x| x == 1.0 / 512.0));
    Ok(())
}

/// Lets `abandon` have an upload that cannot have begun, then writes to new pinned memory.
fn abandoned_upload(abandon: fn(Transfer<u8>)) -> Result<()> {
    let dnn = gpu();
    let sevens = PinnedBuffer::from_slice(dnn.device(), &[7; 1 << 20])?;
    let mut buffer = DeviceBuffer::<u8>::zeros(&dnn, 1 << 20)?;
    let mut busy = DeviceBuffer::<u8>::uninit(&dnn, 1 << 30)?;
    (0..200).try_for_each(|_| busy.zero())?;
    let transfer = buffer.upload(sevens)?;
    expect_true!(!transfer.is_done()?);
    abandon(transfer);
    let _nines = PinnedBuffer::<u8>::from_slice(dnn.device(), &[9; 1 << 20])?;
    expect_true!(buffer.to_host()?.iter().all(|&byte| byte == 7));
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_forgotten_transfer_only_leaks() -> Result<()> {
    abandoned_upload(std::mem::forget)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_dropped_transfer_still_arrives() -> Result<()> {
    abandoned_upload(drop)
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_recording_survives_drops_panics_and_what_it_cannot_hold() -> Result<()> {
    let dnn = gpu();
    let (x, mut y) = (filled(&dnn, &[64], 2.0)?, filled(&dnn, &[64], 0.0)?);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        dnn.record::<Error>(|dnn| dnn.copy(&x, &mut y).map(|()| panic!("on purpose")))
    }));
    expect_true!(panicked.is_err());
    expect_error(dnn.record(|_| x.to_host().map(drop)), &["cannot be recorded"]);
    expect_error(dnn.record(|dnn| dnn.record(|_| Ok(())).map(drop)), &["already recording"]);
    expect_error(
        dnn.record(|dnn| dnn.copy(&Tensor::<f32>::uninit(dnn, *x.layout())?, &mut y)),
        &["nothing has written"],
    );
    expect_eq!(y.to_host()?, [0.0; 64]);

    let step = dnn.record(|dnn| {
        let mut total = filled(dnn, &[64], 1.0)?;
        for _ in 0..5 {
            let mut next = Tensor::uninit(dnn, *x.layout())?;
            dnn.binary(BinaryOp::Mul, &total, &x, &mut next)?;
            total = next;
        }
        dnn.copy(&total, &mut y)
    })?;
    expect_error(y.memory_mut().move_to(&gpu()), &["a replay uses"]);
    dnn.set_cache_capacity(1.try_into().unwrap());
    drop((x, dnn));
    std::thread::spawn(move || (0..3).try_for_each(|_| step.replay())).join().unwrap()?;
    expect_eq!(y.to_host()?, [32.0; 64]);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn state_made_for_one_operation_does_not_serve_another() -> Result<()> {
    let dnn = gpu();
    let (small, large) = (filled(&dnn, &[8], 1.0)?, filled(&dnn, &[80_000], 1.0)?);
    let (dropout, mut out) = (DropoutDescriptor::new(&dnn, 0.5, 1)?, filled(&dnn, &[80_000], 0.0)?);
    let mask = dropout.forward(&small, &mut out.view_mut().narrow(0, 0..8)?)?;
    expect_error(dropout.backward(&mask, &large, &mut out), &["`dy`", "[8]"]);
    expect_error(
        DropoutDescriptor::new(&dnn, 0.1, 1)?.backward(&mask, &small, &mut out),
        &["probability"],
    );

    let (gru, sequences) = (
        RnnDescriptor::new(&dnn, &Rnn::new(Cell::Gru, 4, 4))?,
        Sequences::time_major(&dnn, 3, &[3, 2])?,
    );
    let (weights, x, mut y) = (
        filled(&dnn, gru.weights_layout()?.dims(), 0.1)?,
        filled(&dnn, &[3, 2, 4], 1.0)?,
        filled(&dnn, &[3, 2, 4], 0.0)?,
    );
    expect_error(
        gru.infer(&sequences, &small, &x, State::none(), &mut y, StateMut::none()),
        &["`weights`"],
    );
    expect_error(
        gru.infer(
            &Sequences::time_major(&dnn, 9, &[9, 2])?,
            &weights,
            &x,
            State::none(),
            &mut y,
            StateMut::none(),
        ),
        &["`x`"],
    );
    let tape = gru.train(&sequences, &weights, &x, State::none(), &mut y, StateMut::none())?;
    drop((gru, sequences));
    let mut dx = filled(&dnn, &[3, 2, 4], 0.0)?;
    let tape = tape.backward_data(
        &weights,
        State::none(),
        (&y, &x),
        State::none(),
        &mut dx,
        StateMut::none(),
    )?;
    expect_error(tape.backward_weights(&x, State::none(), &y, &mut out), &["`dweights`"]);

    let targets = CtcTargets::new(&dnn, 9, &[[8], [1]], &[3, 3])?;
    expect_error(
        CtcLossDescriptor::new(true)?.loss(&dnn, &targets, &x, &mut filled(&dnn, &[2], 0.0)?, None),
        &["`logits`", "9]"],
    );
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn indices_cannot_reach_past_their_tensors() -> Result<()> {
    let dnn = gpu();
    let (x, mut o) = (
        Tensor::<f16>::zeros(&dnn, Layout::packed([2, 2, 16, 32])?)?,
        Tensor::zeros(&dnn, Layout::packed([2, 2, 16, 32])?)?,
    );
    let lengths = |spec| Lengths::new(&dnn, spec, &[1, 1]);
    let (fitting, long, ragged) = (
        lengths(LengthsSpec::padded(2, 16))?,
        lengths(LengthsSpec::padded(2, 17))?,
        lengths(LengthsSpec::ragged(2, 16, 99))?,
    );
    let table =
        PageTable::new(&dnn, PagesSpec { batch: 2, per_sequence: 1, pages: 3 }, &[[2], [2]])?;
    let plain = AttentionInputs::new(&x, &x, &x);
    for (inputs, cause) in [
        (plain.lengths(&fitting, &long), "17 tokens"),
        (plain.lengths(&ragged, &fitting), "[99,"),
        (plain.lengths(&fitting, &fitting).pages(&table), "[3,"),
        (plain.pages(&table), "needs padded lengths"),
    ] {
        expect_error(dnn.attention(&Attention::new(), &inputs, &mut o, None), &[cause]);
    }
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn absurd_sizes_are_errors() -> Result<()> {
    let dnn = gpu();
    let one = filled(&dnn, &[1, 1, 1], 1.0)?;
    let mut y = filled(&dnn, &[1, 1, 1], 5.0)?;
    expect_error(
        dnn.conv(&Convolution::new().padding([usize::MAX]), &one, &one, &mut y),
        &["2^31"],
    );
    expect_error(DeviceBuffer::<f64>::uninit(&dnn, usize::MAX / 2), &["too many"]);
    expect_error(Tensor::with_offset(one.memory(), usize::MAX, *one.layout()), &["a buffer of 1"]);
    expect_error(Lengths::new(&dnn, LengthsSpec::ragged(1, usize::MAX, 1), &[1]), &["2^31"]);
    expect_error(
        RnnDescriptor::<f32>::new(&dnn, &Rnn::new(Cell::Lstm, 1 << 20, 1 << 20)),
        &["2^31"],
    );
    expect_eq!(y.to_host()?, [5.0]);
    Ok(())
}
