//! Other crates' buffers and streams.
