//! Connectionist temporal classification loss.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::{Factors, Route, Slot};
use crate::Blend;
use crate::cuda::Stream;
use crate::data::element::HostScalar;
use crate::data::sizes::{narrow, narrow_all};
use crate::error::ensure;
use crate::native::errata::Erratum;
use crate::native::ffi::{cudnn, raw_data_type};
use crate::params::{Reduction, Softmax};
use crate::{
    AsTensor, AsTensorMut, DataType, Element, Error, Float, Format, Handle, Layout, Result, Tensor,
};

const OPERATION: &str = "CTC loss";
/// cuDNN's limit for its deterministic algorithm.
const MAX_LABELS: usize = 255;

/// The labels that, with the blanks around them, fill a warp.
const LEAST_ROOM: usize = 15;

kind!(cudnnCTCLossStruct, cudnnCreateCTCLossDescriptor, cudnnDestroyCTCLossDescriptor);

type RawCtc = Owned<sys::cudnnCTCLossStruct>;

impl RawCtc {
    fn new(compute: DataType, longest: usize) -> Result<Self> {
        let least = if Erratum::CtcOfShortLabels.applies()? { LEAST_ROOM } else { 0 };
        let (compute, longest) = (raw_data_type(compute), narrow(OPERATION, longest.max(least))?);
        let (softmax, zero) =
            (sys::CUDNN_LOSS_NORMALIZATION_SOFTMAX, sys::CUDNN_CTC_ZERO_OOB_GRADIENTS);
        // SAFETY: the descriptor is live.
        Self::with(|raw| unsafe {
            cudnn!(cudnnSetCTCLossDescriptor_v9(raw, compute, softmax, zero, longest))
        })
    }
}

/// A batch's labels and lengths on the device, known to be in range.
#[derive(Debug)]
pub struct CtcTargets {
    labels: Tensor<i32>,
    label_lengths: Tensor<i32>,
    input_lengths: Tensor<i32>,
    shape: Shape,
    /// The sequences that cuDNN gets wrong, by their numbers. It is told that they have no labels.
    exceptions: Vec<(usize, Exception)>,
}

#[derive(Clone, Copy, Debug)]
enum Exception {
    /// It has no labels, and so many steps.
    Unlabelled(usize),
    /// It has too few steps for its labels.
    Impossible,
}

/// What the logits must have room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    steps: usize,
    classes: usize,
    longest: usize,
}

impl CtcTargets {
    /// For each sequence, its labels (at most 255, each from 1 to `classes - 1`; 0 is the blank)
    /// and how many steps of the logits it has. Blocks.
    ///
    /// A sequence with too few steps for its labels has an infinite loss and a zero gradient.
    pub fn new(
        stream: &impl AsRef<Stream>,
        classes: usize,
        labels: &[impl AsRef<[usize]>],
        input_lengths: &[usize],
    ) -> Result<Self> {
        let mut exceptions = Vec::new();
        let mut labels: Vec<&[usize]> = labels.iter().map(AsRef::as_ref).collect();
        let (count, lengths) = (labels.len(), input_lengths.len());
        ensure!(
            count == lengths,
            OPERATION,
            "there are {count} sequences of labels, but {lengths} lengths"
        );
        for (number, (labels, &steps)) in labels.iter_mut().zip(input_lengths).enumerate() {
            let count = labels.len();
            ensure!(
                count <= MAX_LABELS,
                OPERATION,
                "sequence {number} has {count} labels; the limit is {MAX_LABELS}"
            );
            if let Some(label) = labels.iter().find(|label| !(1..classes).contains(label)) {
                let reason = format!(
                    "sequence {number} has the label {label}; it must be above 0 and below {classes}"
                );
                return Err(Error::invalid(OPERATION, reason));
            }
            // A blank must part equal neighbours.
            if steps < count + labels.windows(2).filter(|pair| pair[0] == pair[1]).count() {
                exceptions.push((number, Exception::Impossible));
                *labels = &[];
            } else if count == 0 {
                exceptions.push((number, Exception::Unlabelled(steps)));
            }
        }
        let upload = |numbers: &[usize]| {
            Tensor::from_host(
                stream,
                Layout::packed([numbers.len()])?,
                &narrow_all(OPERATION, numbers)?,
            )
        };
        let label_lengths: Vec<_> = labels.iter().map(|labels| labels.len()).collect();
        let largest = |numbers: &[usize]| numbers.iter().copied().max().unwrap_or(0);
        Ok(Self {
            // One more keeps the pointer from being null when there are no labels.
            labels: upload(&[labels.concat(), vec![0]].concat())?,
            label_lengths: upload(&label_lengths)?,
            input_lengths: upload(&Vec::from_iter(
                input_lengths.iter().map(|&steps| steps.max(1)),
            ))?,
            exceptions,
            shape: Shape {
                steps: largest(input_lengths),
                classes,
                longest: largest(&label_lengths),
            },
        })
    }
}

/// The CTC loss of logits of `T`, which is computed in [`Float::Compute`].
#[derive(Debug)]
#[doc(alias = "cudnnCTCLossDescriptor_t")]
pub struct CtcLossDescriptor<T> {
    raw: RawCtc,
    deterministic: bool,
    _element: PhantomData<T>,
}

impl<T: Float> CtcLossDescriptor<T> {
    /// Unless `deterministic`, the gradients are summed in an order that varies between runs.
    #[doc(alias = "cudnnCreateCTCLossDescriptor", alias = "cudnnDestroyCTCLossDescriptor")]
    #[doc(alias = "cudnnSetCTCLossDescriptor_v9")]
    pub fn new(deterministic: bool) -> Result<Self> {
        Ok(Self {
            raw: RawCtc::new(T::Compute::DATA_TYPE, MAX_LABELS)?,
            deterministic,
            _element: PhantomData,
        })
    }

    /// Whether every run gives the same bits.
    #[doc(alias = "cudnnGetCTCLossDescriptor_v9")]
    pub fn is_deterministic(&self) -> bool {
        self.deterministic
    }

    /// The negative log-likelihood of each sequence, and its gradient. `logits` is
    /// `[steps, batch, classes]`, before the softmax; log-probabilities serve as well. The gradient
    /// is zero past a sequence's length.
    #[doc(alias = "cudnnCTCLoss_v8", alias = "cudnnGetCTCLossWorkspaceSize_v8")]
    pub fn loss(
        &self,
        handle: &Handle,
        targets: &CtcTargets,
        logits: &dyn AsTensor<T>,
        losses: &mut dyn AsTensorMut<T::Compute>,
        gradient: Option<&mut dyn AsTensorMut<T>>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        call.input("logits", logits)?
            .output("losses", losses)?
            .optional_output("gradient", gradient)?;
        call.input("labels", &targets.labels)?.input("label lengths", &targets.label_lengths)?;
        call.input("input lengths", &targets.input_lengths)?;
        call.run_once(&mut |route| loss(route, targets, self.deterministic))
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnCTCLossDescriptor_t {
        self.raw.as_raw()
    }
}

fn loss(route: &mut Route, targets: &CtcTargets, deterministic: bool) -> Result<()> {
    let [logits, losses, labels, label_lengths, input_lengths] =
        route.operands(["logits", "losses", "labels", "label lengths", "input lengths"])?;
    let Shape { steps, classes, longest } = targets.shape;
    let (batch, gradient) = (input_lengths.len(), route.optional("gradient"));
    if logits.rank() != 3 || logits.dims()[0] < steps || logits.dims()[1..] != [batch, classes] {
        return Err(logits.mismatch(format_args!("dims [{steps} or more, {batch}, {classes}]")));
    }
    losses.expect_dims(&[batch])?;
    gradient.map_or(Ok(()), |gradient| gradient.expect_dims(logits.dims()))?;
    if batch == 0 {
        return Ok(());
    }
    ensure!(classes > 0, OPERATION, "there must be a class for the blank");
    if logits.is_empty() {
        return amend(route, targets, [logits, losses, gradient.unwrap_or(logits)]);
    }
    let algorithm = match deterministic {
        true => sys::CUDNN_CTC_LOSS_ALGO_DETERMINISTIC,
        false => sys::CUDNN_CTC_LOSS_ALGO_NON_DETERMINISTIC,
    };
    route.stage_widened(Format::RowMajor, true, &|stage| {
        let (logits, losses) = (stage.input(logits)?, stage.output(losses)?);
        let gradient = match gradient {
            Some(gradient) => stage.output(gradient)?,
            None => stage.scratch_like(logits)?,
        };
        stage.zero(gradient)?;
        let (ctc, d) = (RawCtc::new(logits.data_type(), longest)?, logits.describe_packed()?);
        // SAFETY: the descriptors are live, and the pointer is to a local.
        let workspace = stage.handle.query_size(|handle, bytes| unsafe {
            cudnn!(cudnnGetCTCLossWorkspaceSize_v8(
                handle,
                algorithm,
                ctc.as_raw(),
                d.as_raw(),
                d.as_raw(),
                bytes
            ))
        })?;
        let pointers =
            [logits, labels, label_lengths, input_lengths, losses, gradient].map(|slot| slot.at());
        stage.call(
            pointers,
            workspace,
            // SAFETY: the descriptor describes the logits and the gradient, and the targets were
            // checked against their dims.
            move |call, [logits, labels, counts, steps, losses, gradient]| unsafe {
                let (ctc, d, (space, bytes)) = (ctc.as_raw(), d.as_raw(), call.space());
                let [labels, counts, steps] =
                    [labels, counts, steps].map(|numbers| numbers.cast_const().cast());
                cudnn!(cudnnCTCLoss_v8(
                    call.handle,
                    algorithm,
                    ctc,
                    d,
                    logits,
                    labels,
                    counts,
                    steps,
                    losses,
                    d,
                    gradient,
                    bytes,
                    space
                ))
            },
        )?;
        amend(stage, targets, [logits, losses, gradient])
    })
}

/// Overwrites the results of the sequences that cuDNN gets wrong.
fn amend(
    route: &mut Route,
    targets: &CtcTargets,
    [logits, losses, gradient]: [Slot; 3],
) -> Result<()> {
    targets.exceptions.iter().try_for_each(|&(number, exception)| {
        let loss = losses.narrow(0, number..number + 1)?;
        let logits = logits.narrow(1, number..number + 1)?;
        let gradient = gradient.narrow(1, number..number + 1)?;
        let value = match exception {
            Exception::Unlabelled(0) => 0.0,
            Exception::Impossible => f64::INFINITY,
            Exception::Unlabelled(steps) => {
                return all_blanks(
                    route,
                    logits.narrow(0, 0..steps)?,
                    loss,
                    gradient.narrow(0, 0..steps)?,
                );
            }
        };
        route.zero(gradient)?;
        route.fill(loss, HostScalar::of(loss.data_type(), value))
    })
}

/// The loss and the gradient of one sequence with no labels, for which cuDNN gives zeros.
fn all_blanks(route: &mut Route, logits: Slot, loss: Slot, gradient: Slot) -> Result<()> {
    route.scope(|route| {
        let scratch = route.scratch_like(logits)?;
        let blanks = scratch.narrow(2, 0..1)?;
        route.softmax(&Softmax::over(2).log(), logits, scratch, Factors::REPLACE)?;
        route.reduce(
            Reduction::Sum,
            blanks,
            loss.with_rank(3)?,
            Factors::Fixed(Blend::new(-1.0, 0.0)),
        )?;
        route.softmax(&Softmax::over(2), logits, gradient, Factors::REPLACE)?;
        route.fill(blanks, HostScalar::of(blanks.data_type(), -1.0))?;
        route.transform(blanks, gradient.narrow(2, 0..1)?, Factors::ACCUMULATE)
    })
}
