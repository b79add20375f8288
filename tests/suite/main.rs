//! Every integration test, in one binary. Those that need a GPU are ignored by default.

mod attention;
mod cuda;
mod descriptor;
mod faults;
mod gate;
mod graph;
mod install;
mod interop;
mod layout;
mod misuse;
mod ops;
mod reference;
mod replay;
mod soak;
mod support;
mod tuning;
