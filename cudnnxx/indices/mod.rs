//! Tensors whose contents the GPU uses as addresses.
//!
//! Each is checked on the host, or written only by the operation that it belongs to. Its bounds
//! are fixed when it is made, and plans are made for those bounds. So one plan, or one replay,
//! serves whatever it is set to later.
//!
//! ```no_run
//! use cudnnxx::indices::Lengths;
//! use cudnnxx::params::LengthsSpec;
//!
//! let dnn = cudnnxx::Cudnn::new(0)?;
//! let mut lengths = Lengths::new(&dnn, LengthsSpec::padded(2, 2048), &[17, 300])?;
//! lengths.advance(1)?;
//! assert_eq!(lengths.get(), [18, 301]);
//! assert!(lengths.set(&[5, 4000]).is_err());
//! # Ok::<(), cudnnxx::Error>(())
//! ```

mod lengths;
mod pages;
mod pooling;
mod table;

pub use lengths::Lengths;
pub use pages::PageTable;
pub use pooling::PoolIndices;
