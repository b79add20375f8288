mod extremes;
mod graph;
mod indices;
pub mod one_call;
mod serving;
