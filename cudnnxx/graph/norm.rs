//! Norm in a graph.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NormOp {}

impl NormOp {
    pub fn name(&self) -> &'static str {
        match *self {}
    }

    pub fn is_spatial(&self) -> bool {
        match *self {}
    }
}
