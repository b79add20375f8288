mod building;
mod convolution;
mod operations;
mod patterns;
mod profile;
mod properties;
