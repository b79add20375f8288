mod cache;
mod convolution;
mod linear;
mod pooling;
