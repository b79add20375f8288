//! What a recurrent network is made of.

use crate::descriptor::MathType;

/// The kind of cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnRNNMode_t")]
pub enum Cell {
    /// One gate, with ReLU.
    Relu,
    /// One gate, with tanh.
    Tanh,
    /// The input, forget, cell and output gates, in that order.
    Lstm,
    /// The reset, update and new gates, in that order. The reset gate scales the new gate's
    /// recurrent product and bias, as in PyTorch.
    Gru,
}

impl Cell {
    /// The number of gates.
    pub fn gates(self) -> usize {
        match self {
            Self::Relu | Self::Tanh => 1,
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }
}

/// Which of a gate's two products have a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnRNNBiasMode_t")]
pub enum BiasMode {
    /// Neither.
    None,
    /// That of the input.
    Input,
    /// That of the hidden state.
    Recurrent,
    /// Both, as in PyTorch.
    Both,
}

/// How the steps are run. The persistent algorithms keep the weights on the chip, which is faster
/// for small batches; they take only small networks and sequences of one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cudnnRNNAlgo_t")]
pub enum Algorithm {
    /// Any network.
    Standard,
    /// Precompiled persistent kernels.
    PersistStatic,
    /// The same, for a small hidden size.
    PersistStaticSmallHidden,
    /// A persistent kernel that is compiled for one batch size.
    PersistDynamic {
        /// The number of sequences in every launch.
        batch: usize,
    },
}

/// A recurrent network. Start from [`Rnn::new`] and set what differs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "its methods give a new value, and leave the old one as it is"]
pub struct Rnn {
    /// The kind of cell.
    pub cell: Cell,
    /// The features of each input.
    pub input_size: usize,
    /// The features of each cell.
    pub hidden_size: usize,
    /// For an LSTM, fewer features that its output is projected to.
    pub projection: Option<usize>,
    /// The number of stacked layers.
    pub layers: usize,
    /// Whether each layer also runs backward in time. Its output is then twice as wide.
    pub bidirectional: bool,
    /// The biases.
    pub bias: BiasMode,
    /// Whether the first layer takes its input as it is, with no matrix. The sizes must be equal.
    pub skip_input: bool,
    /// For an LSTM, bounds on the cell state wherever a step reads it. The stored one is not clipped.
    pub clip: Option<(f64, f64)>,
    /// The probability of dropout between layers, in training.
    pub dropout: f64,
    /// The seed of that dropout.
    pub seed: u64,
    /// How the steps are run.
    pub algorithm: Algorithm,
    /// Whether tensor cores may be used.
    pub math_type: MathType,
}

impl Rnn {
    /// One layer in one direction, with both biases.
    pub fn new(cell: Cell, input_size: usize, hidden_size: usize) -> Self {
        Self {
            cell,
            input_size,
            hidden_size,
            projection: None,
            layers: 1,
            bidirectional: false,
            bias: BiasMode::Both,
            skip_input: false,
            clip: None,
            dropout: 0.0,
            seed: 0,
            algorithm: Algorithm::Standard,
            math_type: MathType::Exact,
        }
    }

    /// 2 if bidirectional, and otherwise 1.
    pub fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    /// The features of each output.
    pub fn output_size(&self) -> usize {
        self.state_size().saturating_mul(self.directions())
    }

    /// The dims of the hidden state.
    pub fn hidden_dims(&self, batch: usize) -> [usize; 3] {
        [self.layers.saturating_mul(self.directions()), batch, self.state_size()]
    }

    /// The dims of an LSTM's cell state.
    pub fn cell_dims(&self, batch: usize) -> [usize; 3] {
        [self.hidden_dims(batch)[0], batch, self.hidden_size]
    }

    pub(super) fn state_size(&self) -> usize {
        self.projection.unwrap_or(self.hidden_size)
    }
}

/// One of a layer's matrices, or the bias that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// What multiplies the layer's input for this gate, counted in the order of [`Cell`].
    Input(usize),
    /// What multiplies the hidden state for this gate.
    Recurrent(usize),
    /// An LSTM's projection.
    Projection,
}
