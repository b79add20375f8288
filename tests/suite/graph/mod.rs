mod building;
mod convolution;
mod profile;
