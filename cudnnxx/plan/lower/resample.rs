//! Lowers resample.

use super::Lowering;
use crate::Result;
use crate::graph::{Node, ResampleOp};
use crate::plan::backend::Builder;

pub(super) fn lower(_: &Lowering<'_>, _: &Node, op: &ResampleOp) -> Result<Builder> {
    match *op {}
}
