//! The tensors of a graph, and handles to them.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::TensorSpec;
use crate::data::element::HostScalar;
use crate::params::{LengthsSpec, PagesSpec, PoolSpec};

/// A tensor in one [`Graph`](crate::Graph).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) index: usize,
    /// No other value in the process has it.
    serial: u64,
}

impl Value {
    pub(super) fn new(index: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { index, serial: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

macro_rules! typed_handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name<T>(pub(crate) Value, pub(crate) PhantomData<T>);

        impl<T> From<$name<T>> for Value {
            fn from(handle: $name<T>) -> Self {
                handle.0
            }
        }

        impl<T> From<$name<T>> for Option<Value> {
            fn from(handle: $name<T>) -> Self {
                Some(handle.0)
            }
        }
    )*};
}

typed_handles! {
    /// A tensor of `T` that each launch reads.
    Input;
    /// A tensor of `T` that each launch writes.
    Output;
    /// A number of type `T` that each launch takes from the host.
    Scalar;
}

/// [`Lengths`](crate::indices::Lengths) that each launch reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LengthsInput(pub(crate) Value, pub(crate) LengthsSpec);

/// A [`PageTable`](crate::indices::PageTable) that each launch reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PagesInput(pub(crate) Value, pub(crate) PagesSpec);

/// [`PoolIndices`](crate::indices::PoolIndices) that each launch reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndicesInput(pub(crate) Value);

/// [`PoolIndices`](crate::indices::PoolIndices) that each launch writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndicesOutput(pub(crate) Value);

/// What is known of a tensor whose contents are used as addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Indices {
    Lengths(LengthsSpec),
    /// Where the sequences of the lengths at index `of` start, with `stride` between tokens.
    Offsets {
        of: usize,
        stride: usize,
    },
    Pages(PagesSpec),
    Pool(Arc<PoolSpec>),
}

/// Where a value is at launch. The compiler adds `Within`, and cuDNN's back end those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    /// Never in memory, as far as the caller can tell.
    Virtual,
    Input,
    Output,
    /// On the host, given at each launch.
    Scalar,
    /// On the host, part of the graph.
    Constant(HostScalar),
    /// In the memory of another value, from so many elements after its first.
    Within {
        of: usize,
        offset: usize,
    },
    /// The memory of the port at this index, under another layout.
    Alias(usize),
    /// In the workspace.
    Scratch,
    /// In so many bytes of the workspace, which its offsets keep within.
    RaggedScratch(usize),
    /// On the device, part of the plan: each element is this number.
    Filled(i32),
    /// Likewise: each element is its position times this number.
    Ramp(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueInfo {
    pub name: Box<str>,
    /// Scalars and constants have no dims.
    pub spec: TensorSpec,
    pub storage: Storage,
    pub indices: Option<Indices>,
    /// The index of its offsets, if it is ragged.
    pub ragged: Option<usize>,
    /// The value whose memory it takes over. An input that an output updates is no port of its own.
    pub updates: Option<usize>,
}

impl ValueInfo {
    pub fn is_by_value(&self) -> bool {
        matches!(self.storage, Storage::Scalar | Storage::Constant(_))
    }
}
