pub mod cache;
pub mod convolution;
mod convolution_faults;
pub mod elementwise;
mod large;
pub mod linear;
pub mod norm;
pub mod pooling;
pub mod sweep;
