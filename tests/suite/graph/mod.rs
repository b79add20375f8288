mod broadcasts;
mod building;
mod convolution;
mod operations;
mod pattern;
mod patterns;
mod profile;
mod properties;
