use cudnnxx::descriptor::rnn::*;
use cudnnxx::descriptor::{CtcLossDescriptor, CtcTargets};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_true, gtest};

use crate::reference::gradient;
use crate::reference::sequence::{self, Places};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Time,
    Batch,
    Packed,
}

/// A time-major array in `order`.
fn arranged(array: &Array, order: Order, lengths: &[usize]) -> Array {
    let rows: Vec<_> = (0..array.dims[0])
        .flat_map(|step| {
            (0..lengths.len()).filter(move |&b| step < lengths[b]).map(move |b| (step, b))
        })
        .collect();
    match order {
        Order::Time => array.clone(),
        Order::Batch => Array::from_fn(&[array.dims[1], array.dims[0], array.dims[2]], |i| {
            array.at(&[i[1], i[0], i[2]])
        }),
        Order::Packed => Array::from_fn(&[rows.len(), array.dims[2]], |i| {
            array.at(&[rows[i[0]].0, rows[i[0]].1, i[1]])
        }),
    }
}

fn places<T: Float>(descriptor: &RnnDescriptor<T>, weights: &Tensor<T>) -> Places {
    let parts = (0..4)
        .flat_map(|gate| [Part::Input(gate), Part::Recurrent(gate)])
        .chain([Part::Projection]);
    let keys = parts.flat_map(|part| {
        (0..descriptor.rnn().hidden_dims(1)[0])
            .flat_map(move |layer| [(layer, part, false), (layer, part, true)])
    });
    let place = |key @ (layer, part, is_bias)| {
        let view = if is_bias {
            descriptor.bias(weights.view(), layer, part)
        } else {
            descriptor.matrix(weights.view(), layer, part)
        }
        .ok()?;
        let start = view.offset() - weights.offset();
        Some((key, start..start + view.layout().len()))
    };
    keys.filter_map(place).collect()
}

fn check<T: Float>(p: &Placer, rnn: &Rnn, order: Order, lengths: &[usize]) -> Result<()> {
    let (descriptor, batch, steps, what) =
        (RnnDescriptor::<T>::new(p, rnn)?, lengths.len(), 4, |name| (name, rnn, order, p));
    let sequences = match order {
        Order::Time => Sequences::time_major(&**p, steps, lengths),
        Order::Batch => Sequences::batch_major(&**p, steps, lengths),
        Order::Packed => Sequences::packed(&**p, lengths),
    }?;
    let layout = descriptor.weights_layout()?;
    let (states, features) =
        ([rnn.hidden_dims(batch), rnn.cell_dims(batch)], |size| [steps, batch, size]);
    let inputs = [layout.dims(), &features(rnn.input_size), &states[0], &states[1]]
        .map(|dims| p.values::<T>(dims).map(|x| x / 2.0));
    let is_lstm = rnn.cell == Cell::Lstm;
    let upstream = [
        p.values::<T>(&features(rnn.output_size())),
        p.values::<T>(&states[0]),
        p.values::<T>(&states[1]).map(|x| x * f64::from(is_lstm)),
    ];
    let arrange = |array: &Array| arranged(array, order, lengths);
    let (weights, x, hx, cx) = (
        Guarded::<T>::input(p, layout, &inputs[0])?,
        p.holding(&arrange(&inputs[1]))?,
        p.holding(&inputs[2])?,
        p.holding(&inputs[3])?,
    );
    let (dy, dhy, dcy) =
        (p.holding(&arrange(&upstream[0]))?, p.holding(&upstream[1])?, p.holding(&upstream[2])?);
    let [mut hy, mut cy, mut dhx, mut dcx] =
        [0, 1, 0, 1].map(|state| p.output::<T>(&states[state]).unwrap());
    let (mut y, mut dx, mut dweights) =
        (p.output(dy.dims())?, p.output(x.dims())?, p.holding(&inputs[0].map(|_| 1.0))?);
    let (first, places) = (
        State { hidden: Some(&*hx), cell: is_lstm.then_some(&*cx) },
        places(&descriptor, &weights),
    );
    let expected = sequence::rnn(rnn, &places, lengths, inputs.each_ref());

    descriptor.infer(&sequences, &*weights, &*x, first, &mut *y, StateMut::none())?;
    y.expect(&arrange(&expected[0]), what("inference"))?;
    let tape = descriptor.train(
        &sequences,
        &*weights,
        &*x,
        first,
        &mut *y,
        StateMut { hidden: Some(&mut *hy), cell: is_lstm.then_some(&mut *cy) },
    )?;
    y.expect(&arrange(&expected[0]), what("y"))?;
    hy.expect(&expected[1], what("hy"))?;
    let (dlast, dfirst) = (
        State { hidden: Some(&*dhy), cell: is_lstm.then_some(&*dcy) },
        StateMut { hidden: Some(&mut *dhx), cell: is_lstm.then_some(&mut *dcx) },
    );
    tape.backward_data(&*weights, first, (&*y, &*dy), dlast, &mut *dx, dfirst)?.backward_weights(
        &*x,
        first,
        &*y,
        &mut *dweights,
    )?;

    let joined = |arrays: &[Array; 3]| Array {
        dims: vec![],
        data: arrays.iter().flat_map(|array| array.data.clone()).collect(),
    };
    let of = |i: usize| {
        gradient(&inputs[i], &joined(&upstream), |moved| {
            joined(&sequence::rnn(
                rnn,
                &places,
                lengths,
                std::array::from_fn(|j| if i == j { moved } else { &inputs[j] }),
            ))
        })
    };
    dweights.expect_differences(&of(0).map(|gradient| gradient + 1.0), what("dweights"))?;
    dx.expect_differences(&arrange(&of(1)), what("dx"))?;
    if is_lstm {
        cy.expect(&expected[2], what("cy"))?;
        dcx.expect_differences(&of(3), what("dcx"))?;
    }
    dhx.expect_differences(&of(2), what("dhx"))
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_cell_and_order_matches_the_reference() {
    let placers = Placer::each(&gpu());
    for cell in [Cell::Relu, Cell::Tanh, Cell::Lstm, Cell::Gru] {
        let rnn = Rnn { layers: 2, bidirectional: true, ..Rnn::new(cell, 3, 4) };
        each_float!(check(&placers[0], &rnn, Order::Time, &[2, 4, 1]));
        record(check::<f32>(&placers[2], &rnn, Order::Batch, &[3, 1, 3]), cell);
        record(check::<f32>(&placers[0], &rnn, Order::Packed, &[4, 2, 2]), cell);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_setting_matches_the_reference() {
    let (p, lstm) = (&Placer::plain(&gpu()), Rnn::new(Cell::Lstm, 4, 4));
    let biases = [BiasMode::None, BiasMode::Input, BiasMode::Recurrent].map(|bias| Rnn {
        bias,
        cell: Cell::Gru,
        ..lstm
    });
    let algorithms = [
        Algorithm::PersistStatic,
        Algorithm::PersistStaticSmallHidden,
        Algorithm::PersistDynamic { batch: 2 },
    ]
    .map(|algorithm| Rnn { algorithm, hidden_size: 8, ..lstm });
    let others = [
        Rnn { projection: Some(2), layers: 2, ..lstm },
        Rnn { clip: Some((-0.2, 0.15)), ..lstm },
        Rnn { skip_input: true, ..lstm },
    ];
    for rnn in biases.iter().chain(&algorithms).chain(&others) {
        record(check::<f32>(p, rnn, Order::Time, &[4, 4]), rnn);
    }
}

#[gtest]
#[ignore = "needs a GPU"]
fn dropout_between_layers_applies_only_in_training() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let (plain, sequences) =
        (Rnn { layers: 2, ..Rnn::new(Cell::Gru, 8, 8) }, Sequences::time_major(&**p, 5, &[5, 5])?);
    let (weights, x) = (
        p.input::<f32>(RnnDescriptor::<f32>::new(p, &plain)?.weights_layout()?.dims())?.0,
        p.input(&[5, 2, 8])?.0,
    );
    let run = |dropout, seed, training: bool| {
        let (rnn, mut y) =
            (RnnDescriptor::new(p, &Rnn { dropout, seed, ..plain })?, p.output(&[5, 2, 8])?);
        match training {
            true => drop(rnn.train(
                &sequences,
                &*weights,
                &*x,
                State::none(),
                &mut *y,
                StateMut::none(),
            )?),
            false => {
                rnn.infer(&sequences, &*weights, &*x, State::none(), &mut *y, StateMut::none())?
            }
        }
        y.read()
    };
    expect_eq!(run(0.5, 1, false)?, run(0.0, 1, false)?);
    expect_eq!(run(0.5, 1, true)?, run(0.5, 1, true)?);
    expect_true!(run(0.5, 1, true)? != run(0.5, 2, true)?);
    for lengths in [[5, 0, 2], [0, 0, 0], [6, 1, 1]] {
        expect_error(Sequences::time_major(&**p, 5, &lengths), &["steps, not 1 to 5"]);
    }
    Ok(())
}

fn ctc<T: Float>(p: &Placer, deterministic: bool) -> Result<()> {
    let (labels, steps) = ([vec![1, 2, 2], vec![4], vec![], vec![3, 1, 3, 1]], [7, 3, 5, 4]);
    let (targets, (logits, values)) =
        (CtcTargets::new(&**p, 5, &labels, &steps)?, p.input::<T>(&[7, 4, 5])?);
    let (mut losses, mut dlogits) = (p.output(&[4])?, p.output(&values.dims)?);
    CtcLossDescriptor::<T>::new(deterministic)?.loss(
        p,
        &targets,
        &*logits,
        &mut *losses,
        Some(&mut *dlogits),
    )?;
    let loss = |logits: &Array| sequence::ctc(logits, &labels, &steps);
    losses.expect(&loss(&values), (deterministic, p))?;
    dlogits
        .expect_differences(&gradient(&values, &Array::filled(&[4], 1.0), loss), (deterministic, p))
}

#[gtest]
#[ignore = "needs a GPU"]
fn ctc_matches_the_reference_and_checks_its_targets() {
    let dnn = gpu();
    for p in &Placer::each(&dnn) {
        [false, true].into_iter().for_each(|deterministic| each_float!(ctc(p, deterministic)));
    }
    expect_error(CtcTargets::new(&dnn, 5, &[[5]], &[3]), &["label 5"]);
    expect_error(CtcTargets::new(&dnn, 5, &[[0]], &[3]), &["label 0"]);
    expect_error(CtcTargets::new(&dnn, 5, &[[1; 256]], &[600]), &["limit is 255"]);
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_sequence_that_is_too_short_for_its_labels_spoils_no_other() -> Result<()> {
    let p = &Placer::plain(&gpu());
    let labels = [vec![1], vec![1, 1], vec![2], vec![]];
    let targets = CtcTargets::new(&**p, 3, &labels, &[2, 2, 0, 0])?;
    let (logits, values) = p.input::<f32>(&[2, 4, 3])?;
    let first = |logits: &Array| sequence::ctc(logits, &labels[..1], &[2]);
    for deterministic in [false, true] {
        let mut losses = p.output(&[4])?;
        let mut dlogits = p.output(&values.dims)?;
        let ctc = CtcLossDescriptor::<f32>::new(deterministic)?;
        ctc.loss(p, &targets, &*logits, &mut *losses, Some(&mut *dlogits))?;
        let data = vec![first(&values).data[0], f64::INFINITY, f64::INFINITY, 0.0];
        losses.expect(&Array { dims: vec![4], data }, deterministic)?;
        dlogits.expect_differences(
            &gradient(&values, &Array::filled(&[1], 1.0), first),
            deterministic,
        )?;
    }
    Ok(())
}
