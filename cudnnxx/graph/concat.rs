//! Concat in a graph.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConcatOp {}

impl ConcatOp {
    pub fn name(&self) -> &'static str {
        match *self {}
    }

    pub fn is_spatial(&self) -> bool {
        match *self {}
    }
}
