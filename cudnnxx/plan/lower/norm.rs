//! Lowers norm.

use super::Lowering;
use crate::Result;
use crate::graph::{Node, NormOp};
use crate::plan::backend::Builder;

pub(super) fn lower(_: &Lowering<'_>, _: &Node, op: &NormOp) -> Result<Builder> {
    match *op {}
}
