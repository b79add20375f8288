//! Every integration test, in one binary. Those that need a GPU are ignored by default.

mod attention;
mod cuda;
mod descriptor;
mod gate;
mod graph;
mod install;
mod interop;
mod layout;
mod norm;
mod ops;
mod reference;
mod replay;
mod sequence;
mod support;
