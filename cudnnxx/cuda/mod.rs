//! Devices, streams, events and memory, on the CUDA driver.
//!
//! A buffer belongs to one stream: its allocation, every use and its free are queued there. So a
//! borrow need only last until the work is queued, and dropping a buffer in flight is harmless.
//!
//! ```no_run
//! use cudnnxx::cuda::{Device, DeviceBuffer, PinnedBuffer, Stream};
//! let stream = Stream::new(&Device::new(0)?)?;
//! let mut buffer = DeviceBuffer::<f32>::zeros(&stream, 3)?;
//! let pinned = PinnedBuffer::from_slice(stream.device(), &[1.0, 2.0, 3.0])?;
//! let transfer = buffer.upload(pinned)?;
//! let pinned = transfer.wait()?;
//! assert_eq!(buffer.to_host()?, *pinned);
//! # Ok::<(), cudnnxx::Error>(())
//! ```

pub(crate) mod access;
mod allocation;
mod buffer;
pub(crate) mod capture;
pub(crate) mod captured;
mod copy;
mod device;
mod event;
mod foreign;
pub(crate) mod foreign_capture;
mod frozen;
mod heap;
mod memory;
mod mirrored;
mod pinned;
pub(crate) mod raw_graph;
mod stream;
mod temporaries;
mod watch;

pub(crate) use allocation::Allocation;
pub use buffer::DeviceBuffer;
pub(crate) use copy::{read, repeat};
pub use device::{Device, MemoryUsage};
pub use event::Event;
pub use foreign::ForeignBuffer;
pub use frozen::FrozenBuffer;
pub(crate) use memory::{KeepAlive, Owner};
pub use memory::{Lease, Memory, MemoryMut};
pub use mirrored::{Mirrored, MirroredVec};
pub use pinned::{PinnedBuffer, Transfer};
pub use stream::Stream;
