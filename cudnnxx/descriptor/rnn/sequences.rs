//! The lengths of a batch of sequences, and how their steps are laid out.

use std::sync::Arc;

use cudnn_sys as sys;

use super::OPERATION;
use crate::cuda::Stream;
use crate::data::element::HostScalar;
use crate::data::sizes::{narrow, narrow_all};
use crate::descriptor::owned::{Owned, kind};
use crate::error::ensure;
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{DataType, Layout, Result, Tensor};

kind!(cudnnRNNDataStruct, cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor);

pub(super) type RawSequences = Owned<sys::cudnnRNNDataStruct>;

/// cuDNN's limit.
const MAX_STEPS: usize = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    TimeMajor,
    BatchMajor,
    Packed,
}

/// A batch of sequences: their lengths, which are at least 1, and the order of their steps.
///
/// In the padded orders, outputs and input gradients are zero past a sequence's end.
#[derive(Clone, Debug)]
#[doc(alias = "cudnnRNNDataDescriptor_t", alias = "cudnnSetRNNDataDescriptor")]
#[doc(alias = "cudnnCreateRNNDataDescriptor", alias = "cudnnDestroyRNNDataDescriptor")]
pub struct Sequences {
    order: Order,
    steps: usize,
    lengths: Arc<[usize]>,
    pub(super) on_device: Arc<Tensor<i32>>,
}

impl Sequences {
    /// Padded to `[steps, batch, features]`. Blocks.
    pub fn time_major(
        stream: &impl AsRef<Stream>,
        steps: usize,
        lengths: &[usize],
    ) -> Result<Self> {
        Self::new(stream.as_ref(), Order::TimeMajor, steps, lengths)
    }

    /// Padded to `[batch, steps, features]`. Blocks.
    pub fn batch_major(
        stream: &impl AsRef<Stream>,
        steps: usize,
        lengths: &[usize],
    ) -> Result<Self> {
        Self::new(stream.as_ref(), Order::BatchMajor, steps, lengths)
    }

    /// `[all steps, features]`: every sequence's first step, then every second step, and so on,
    /// as in PyTorch's `PackedSequence`. The longest sequence comes first. Blocks.
    pub fn packed(stream: &impl AsRef<Stream>, lengths: &[usize]) -> Result<Self> {
        ensure!(
            lengths.is_sorted_by(|a, b| a >= b),
            OPERATION,
            "packed sequences must go from longest to shortest"
        );
        Self::new(stream.as_ref(), Order::Packed, lengths.first().copied().unwrap_or(0), lengths)
    }

    fn new(stream: &Stream, order: Order, steps: usize, lengths: &[usize]) -> Result<Self> {
        ensure!(
            steps <= MAX_STEPS,
            OPERATION,
            "{steps} steps are past cuDNN's limit of {MAX_STEPS}"
        );
        for (number, length) in lengths.iter().enumerate() {
            ensure!(
                (1..=steps).contains(length),
                OPERATION,
                "sequence {number} has {length} steps, not 1 to {steps}"
            );
        }
        let on_device = Tensor::from_host(
            stream,
            Layout::packed([lengths.len()])?,
            &narrow_all(OPERATION, lengths)?,
        )?;
        Ok(Self { order, steps, lengths: lengths.into(), on_device: Arc::new(on_device) })
    }

    /// The length of each sequence.
    #[doc(alias = "cudnnGetRNNDataDescriptor")]
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// The packed layout of a tensor with so many features at each step.
    pub fn layout(&self, features: usize) -> Result<Layout> {
        match self.order {
            Order::TimeMajor => Layout::packed([self.steps, self.lengths.len(), features]),
            Order::BatchMajor => Layout::packed([self.lengths.len(), self.steps, features]),
            Order::Packed => Layout::packed([self.lengths.iter().sum(), features]),
        }
    }

    pub(super) fn has_padding(&self) -> bool {
        self.order != Order::Packed && self.lengths.iter().any(|&length| length < self.steps)
    }

    pub(super) fn describe(&self, data_type: DataType, features: usize) -> Result<RawSequences> {
        let order = match self.order {
            Order::BatchMajor => sys::CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED,
            _ if self.has_padding() => sys::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
            _ => sys::CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
        };
        narrow::<i32>(OPERATION, self.layout(features)?.len())?;
        let sizes = narrow_all(OPERATION, &[self.steps, self.lengths.len(), features])?;
        let (lengths, data_type, zero) = (
            narrow_all(OPERATION, &self.lengths)?,
            raw_data_type(data_type),
            HostScalar::default(),
        );
        // SAFETY: there is a length for each sequence, and cuDNN copies them and the fill.
        RawSequences::with(|raw| unsafe {
            let fill = zero.as_ptr().cast_mut();
            cudnn!(cudnnSetRNNDataDescriptor(
                raw,
                data_type,
                order,
                sizes[0],
                sizes[1],
                sizes[2],
                lengths.as_ptr(),
                fill
            ))
        })
    }
}
