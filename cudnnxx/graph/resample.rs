//! Resample in a graph.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ResampleOp {}

impl ResampleOp {
    pub fn name(&self) -> &'static str {
        match *self {}
    }

    pub fn is_spatial(&self) -> bool {
        match *self {}
    }
}
