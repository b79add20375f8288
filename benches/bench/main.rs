//! Times cudnnxx beside its peers.

fn main() {}
