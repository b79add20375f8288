//! Every integration test, in one binary. Those that need a GPU are ignored by default.

mod cuda;
mod descriptor;
mod gate;
mod graph;
mod install;
mod layout;
mod ops;
mod reference;
mod replay;
mod support;
