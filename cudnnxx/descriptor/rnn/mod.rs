//! Recurrent networks.
//!
//! Training goes [`train`](RnnDescriptor::train), [`Tape::backward_data`], then
//! [`WeightTape::backward_weights`]. Each step returns what the next one needs.
//!
//! ```no_run
//! use cudnnxx::descriptor::rnn::{Cell, Part, Rnn, RnnDescriptor, Sequences, State, StateMut};
//! use cudnnxx::{Cudnn, Tensor, descriptor};
//!
//! let dnn = Cudnn::new(0)?;
//! let lstm = RnnDescriptor::<f32>::new(&dnn, &Rnn::new(Cell::Lstm, 8, 32))?;
//! let mut weights = Tensor::zeros(&dnn, lstm.weights_layout()?)?;
//! let mut forget_bias = lstm.bias(weights.view_mut(), 0, Part::Input(1))?;
//! descriptor::set_tensor(&dnn, 1.0, &mut forget_bias)?;
//!
//! let batch = Sequences::time_major(&dnn, 10, &[10, 4, 7])?;
//! let x = Tensor::zeros(&dnn, batch.layout(8)?)?;
//! let mut y = Tensor::uninit(&dnn, batch.layout(32)?)?;
//! lstm.infer(&batch, &weights, &x, State::none(), &mut y, StateMut::none())?;
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod launch;
mod sequences;
mod settings;

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use cudnn_sys as sys;

pub use launch::{State, StateMut, Tape, WeightTape};
pub use sequences::Sequences;
pub use settings::{Algorithm, BiasMode, Cell, Part, Rnn};

use super::dropout::Generator;
use super::owned::{Owned, kind};
use super::tensor::RawTensor;
use crate::cuda::Memory;
use crate::data::sizes::{narrow, narrow_all, widen};
use crate::error::{ensure, report};
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{DataType, Error, Float, Handle, Layout, Result, Tensor};

const OPERATION: &str = "RNN";
/// More layers than this are refused rather than planned.
const MAX_LAYERS: usize = 1024;

kind!(cudnnRNNStruct, cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor);

struct Network {
    raw: Owned<sys::cudnnRNNStruct>,
    /// Dropped after the descriptor that points to it.
    dropout: Generator,
    handle: Handle,
    rnn: Rnn,
    data_type: DataType,
    weight_bytes: usize,
}

// SAFETY: once it is set, the descriptor is used only under its handle's lock.
unsafe impl Sync for Network {}

impl Network {
    fn new(handle: &Handle, rnn: &Rnn, data_type: DataType) -> Result<Self> {
        check(rnn)?;
        let dropout = Generator::new(handle, rnn.dropout, rnn.seed)?;
        let algorithm = match rnn.algorithm {
            Algorithm::Standard => sys::CUDNN_RNN_ALGO_STANDARD,
            Algorithm::PersistStatic => sys::CUDNN_RNN_ALGO_PERSIST_STATIC,
            Algorithm::PersistStaticSmallHidden => sys::CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H,
            Algorithm::PersistDynamic { .. } => sys::CUDNN_RNN_ALGO_PERSIST_DYNAMIC,
        };
        let cell = match rnn.cell {
            Cell::Relu => sys::CUDNN_RNN_RELU,
            Cell::Tanh => sys::CUDNN_RNN_TANH,
            Cell::Lstm => sys::CUDNN_LSTM,
            Cell::Gru => sys::CUDNN_GRU,
        };
        let bias = match rnn.bias {
            BiasMode::None => sys::CUDNN_RNN_NO_BIAS,
            BiasMode::Input => sys::CUDNN_RNN_SINGLE_INP_BIAS,
            BiasMode::Recurrent => sys::CUDNN_RNN_SINGLE_REC_BIAS,
            BiasMode::Both => sys::CUDNN_RNN_DOUBLE_BIAS,
        };
        let directions =
            if rnn.bidirectional { sys::CUDNN_BIDIRECTIONAL } else { sys::CUDNN_UNIDIRECTIONAL };
        let input = if rnn.skip_input { sys::CUDNN_SKIP_INPUT } else { sys::CUDNN_LINEAR_INPUT };
        let padded = match rnn.algorithm {
            Algorithm::Standard => sys::CUDNN_RNN_PADDED_IO_ENABLED,
            _ => sys::CUDNN_RNN_PADDED_IO_DISABLED,
        };
        let sizes = narrow_all(
            OPERATION,
            &[rnn.input_size, rnn.hidden_size, rnn.state_size(), rnn.layers],
        )?;
        let (stored, compute) = (raw_data_type(data_type), raw_data_type(data_type.accumulator()));
        let math = rnn.math_type.raw(data_type);
        // SAFETY: the descriptors are live, and the network keeps that of the dropout.
        let raw = Owned::with(|raw| unsafe {
            cudnn!(cudnnSetRNNDescriptor_v8(
                raw,
                algorithm,
                cell,
                bias,
                directions,
                input,
                stored,
                compute,
                math,
                sizes[0],
                sizes[1],
                sizes[2],
                sizes[3],
                dropout.raw.as_raw(),
                padded
            ))?;
            if let Some((low, high)) = rnn.clip {
                cudnn!(cudnnRNNSetClip_v9(raw, sys::CUDNN_RNN_CLIP_MINMAX, low, high))?;
            }
            if let Algorithm::PersistDynamic { batch } = rnn.algorithm {
                let batch = narrow(OPERATION, batch)?;
                handle.with_raw(|handle| cudnn!(cudnnBuildRNNDynamic(handle, raw, batch)))?;
            }
            Ok(())
        })?;
        // SAFETY: the descriptor is set, and the pointer is to a local.
        let weight_bytes = handle.query_size(|handle, bytes| unsafe {
            cudnn!(cudnnGetRNNWeightSpaceSize(handle, raw.as_raw(), bytes))
        })?;
        Ok(Self { raw, dropout, handle: handle.clone(), rnn: *rnn, data_type, weight_bytes })
    }

    fn weight_count(&self) -> usize {
        self.weight_bytes.div_ceil(self.data_type.size())
    }

    /// Where the matrix and the bias of `part` are among the weights, if they exist.
    fn locate(&self, layer: usize, part: Part) -> Result<[Option<(usize, Layout)>; 2]> {
        let (gates, layers) = (self.rnn.cell.gates(), self.rnn.hidden_dims(0)[0]);
        ensure!(
            layer < layers,
            OPERATION,
            "there is no layer {layer}; counting directions, there are {layers}"
        );
        let id = match part {
            Part::Input(gate) if gate < gates => gate,
            Part::Recurrent(gate) if gate < gates => gates + gate,
            Part::Projection if self.rnn.projection.is_some() => 2 * gates,
            _ => return Ok([None; 2]),
        };
        let (layer, id) = (narrow(OPERATION, layer)?, narrow(OPERATION, id)?);
        let (matrix, bias, mut places) =
            (RawTensor::create()?, RawTensor::create()?, [ptr::null_mut(); 2]);
        // cuDNN only adds offsets to this address.
        let base = ptr::without_provenance::<std::ffi::c_void>(1 << 20);
        // SAFETY: the descriptors are live, and the pointers that cuDNN writes through are to locals.
        self.handle.with_raw(|handle| unsafe {
            let [matrix_at, bias_at] = &mut places;
            cudnn!(cudnnGetRNNWeightParams(
                handle,
                self.raw.as_raw(),
                layer,
                self.weight_bytes,
                base,
                id,
                matrix.as_raw(),
                matrix_at,
                bias.as_raw(),
                bias_at
            ))
        })?;
        let found =
            |descriptor: &RawTensor, place: *mut std::ffi::c_void, rank: usize| -> Result<_> {
                let Some(bytes) = place.addr().checked_sub(base.addr()) else { return Ok(None) };
                let (mut data_type, mut count, mut dims, mut strides) =
                    (sys::CUDNN_DATA_FLOAT, 0, [0; 3], [0; 3]);
                // SAFETY: the arrays have room for the three dims that are asked for.
                unsafe {
                    let (dims, strides) = (dims.as_mut_ptr(), strides.as_mut_ptr());
                    cudnn!(cudnnGetTensorNdDescriptor(
                        descriptor.as_raw(),
                        3,
                        &mut data_type,
                        &mut count,
                        dims,
                        strides
                    ))
                }?;
                let layout = Layout::packed(&[widen(dims[1])?, widen(dims[2])?][..rank])?;
                Ok(Some((bytes / self.data_type.size(), layout)))
            };
        Ok([found(&matrix, places[0], 2)?, found(&bias, places[1], 1)?])
    }
}

impl Drop for Network {
    /// The descriptor may own the compiled kernel that its last launch is still running.
    fn drop(&mut self) {
        if matches!(self.rnn.algorithm, Algorithm::PersistDynamic { .. }) {
            report(self.handle.stream().drain());
        }
    }
}

fn check(rnn: &Rnn) -> Result<()> {
    let &Rnn { cell, input_size, hidden_size, projection, layers, clip, .. } = rnn;
    ensure!(
        input_size > 0 && hidden_size > 0,
        OPERATION,
        "the input and hidden sizes must be at least 1"
    );
    ensure!(
        (1..=MAX_LAYERS).contains(&layers),
        OPERATION,
        "there must be 1 to {MAX_LAYERS} layers, not {layers}"
    );
    let gates = hidden_size.saturating_mul(cell.gates());
    narrow::<i32>(
        OPERATION,
        gates.saturating_mul(input_size.max(hidden_size).max(rnn.output_size())),
    )?;
    ensure!(
        cell == Cell::Lstm || (projection.is_none() && clip.is_none()),
        OPERATION,
        "only an LSTM has a projection or clipping"
    );
    ensure!(
        projection.is_none_or(|size| (1..hidden_size).contains(&size)),
        OPERATION,
        "the projection must be from 1 to below the hidden size"
    );
    ensure!(
        clip.is_none_or(|(low, high)| low <= high),
        OPERATION,
        "the bounds of clipping are out of order"
    );
    ensure!(
        !rnn.skip_input || input_size == hidden_size,
        OPERATION,
        "`skip_input` needs equal input and hidden sizes"
    );
    Ok(())
}

/// A recurrent network of `T`, for launches on one handle. It owns its dropout's states.
#[doc(alias = "cudnnRNNDescriptor_t")]
pub struct RnnDescriptor<T> {
    network: Arc<Network>,
    _element: PhantomData<T>,
}

impl<T: Float> RnnDescriptor<T> {
    /// Describes `rnn`.
    #[doc(
        alias = "cudnnCreateRNNDescriptor",
        alias = "cudnnDestroyRNNDescriptor",
        alias = "cudnnSetRNNDescriptor_v8"
    )]
    #[doc(alias = "cudnnRNNSetClip_v9", alias = "cudnnBuildRNNDynamic")]
    pub fn new(handle: &Handle, rnn: &Rnn) -> Result<Self> {
        Ok(Self {
            network: Arc::new(Network::new(handle, rnn, T::DATA_TYPE)?),
            _element: PhantomData,
        })
    }

    /// The settings.
    #[doc(alias = "cudnnGetRNNDescriptor_v8", alias = "cudnnRNNGetClip_v9")]
    pub fn rnn(&self) -> &Rnn {
        &self.network.rnn
    }

    /// The layout of the one vector that holds all weights and biases, or all their gradients.
    #[doc(alias = "cudnnGetRNNWeightSpaceSize")]
    pub fn weights_layout(&self) -> Result<Layout> {
        Layout::packed([self.network.weight_count()])
    }

    /// Narrows `weights`, or a view of them, to one matrix of `[outputs, inputs]`. If the network is
    /// bidirectional, layer `2 * i` is the forward half of its layer `i`, and the next the backward.
    #[doc(alias = "cudnnGetRNNWeightParams")]
    pub fn matrix<M: Memory<T>>(
        &self,
        weights: Tensor<T, M>,
        layer: usize,
        part: Part,
    ) -> Result<Tensor<T, M>> {
        self.narrow(
            weights,
            self.network.locate(layer, part)?[0],
            format_args!("matrix for {part:?} in layer {layer}"),
        )
    }

    /// Like [`matrix`](Self::matrix), for a bias.
    pub fn bias<M: Memory<T>>(
        &self,
        weights: Tensor<T, M>,
        layer: usize,
        part: Part,
    ) -> Result<Tensor<T, M>> {
        self.narrow(
            weights,
            self.network.locate(layer, part)?[1],
            format_args!("bias for {part:?} in layer {layer}"),
        )
    }

    fn narrow<M: Memory<T>>(
        &self,
        weights: Tensor<T, M>,
        place: Option<(usize, Layout)>,
        what: fmt::Arguments<'_>,
    ) -> Result<Tensor<T, M>> {
        crate::layout::expect_dims(
            OPERATION,
            "weights",
            weights.layout(),
            &[self.network.weight_count()],
        )?;
        let (start, layout) =
            place.ok_or_else(|| Error::invalid(OPERATION, format_args!("there is no {what}")))?;
        weights.narrow(0, start..start + layout.len())?.reshape(layout.dims())
    }

    /// The C descriptor.
    pub fn as_raw(&self) -> sys::cudnnRNNDescriptor_t {
        self.network.raw.as_raw()
    }
}

impl<T> fmt::Debug for RnnDescriptor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.network.rnn.fmt(f)
    }
}
