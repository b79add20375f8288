//! Lowers concat.

use super::Lowering;
use crate::Result;
use crate::graph::{ConcatOp, Node};
use crate::plan::backend::Builder;

pub(super) fn lower(_: &Lowering<'_>, _: &Node, op: &ConcatOp) -> Result<Builder> {
    match *op {}
}
