mod batch_norm;
mod convolution;
mod dropout;
mod elementwise;
mod lifetime;
mod local;
mod sequence;
