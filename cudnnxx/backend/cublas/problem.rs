//! A region as cuBLASLt's problem: `d = a b + residual + bias`, for a stack of matrices.

use crate::data::spec::FULL_ALIGNMENT;
use crate::graph::{Id, Op};
use crate::layout::Dims;
use crate::{DataType, Format, Graph, Layout, TensorSpec};

/// A stack of matrices whose rows, or whose columns, are contiguous.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrices {
    pub data_type: DataType,
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    /// Whether its columns are the contiguous ones.
    pub transposed: bool,
    /// The stride between the contiguous runs.
    pub pitch: usize,
    pub batch_stride: usize,
    pub alignment: usize,
}

impl Matrices {
    /// `spec`, broadcast to the batch dims `batch`, if cuBLASLt can address it.
    pub fn of(spec: &TensorSpec, batch: &[usize]) -> Option<Self> {
        let &[rows, columns] = spec.dims().last_chunk()?;
        let dims: Dims = batch.iter().copied().chain([rows, columns]).collect();
        let stack =
            spec.layout.broadcast_to(dims).ok()?.reshape([batch.iter().product(), rows, columns]);
        Self::of_stack(spec, &stack.ok()?)
    }

    /// All of `spec` as the rows of one matrix.
    fn of_rows(spec: &TensorSpec) -> Option<Self> {
        let columns = *spec.dims().last()?;
        Self::of_stack(spec, &spec.layout.reshape([1, spec.layout.len() / columns, columns]).ok()?)
    }

    fn of_stack(spec: &TensorSpec, stack: &Layout) -> Option<Self> {
        let (&[count, rows, columns], &[batch_stride, down, along]) =
            (stack.dims(), stack.strides())
        else {
            return None;
        };
        let pitch = |(runs, apart), (length, step)| {
            let pitch = if runs == 1 { length } else { apart };
            ((length == 1 || step == 1) && pitch >= length).then_some(pitch)
        };
        let by_rows = pitch((rows, down), (columns, along));
        let pitch = by_rows.or_else(|| pitch((columns, along), (rows, down)))?;
        let batch_stride = if count == 1 { 0 } else { batch_stride };
        [count, rows, columns, pitch].iter().all(|&size| i32::try_from(size).is_ok()).then_some(
            Self {
                data_type: spec.data_type,
                count,
                rows,
                columns,
                transposed: by_rows.is_none(),
                pitch,
                batch_stride,
                alignment: spec.offset(pitch).offset(batch_stride).alignment,
            },
        )
    }
}

/// Each tensor has its position among the region's ports.
pub(crate) struct Problem {
    pub a: (usize, Matrices),
    pub b: (usize, Matrices),
    pub d: (usize, Matrices),
    pub residual: Option<(usize, Matrices)>,
    pub bias: Option<usize>,
}

impl Problem {
    /// None if cuBLASLt is known not to take `graph`, which is a matmul and then additions.
    pub fn of(graph: &Graph) -> Option<Self> {
        let (product, additions) =
            graph.nodes.split_first().filter(|(first, _)| first.op == Op::Matmul)?;
        let result = graph.nodes.last()?.result();
        let position = |id: Id| graph.ports.iter().position(|&port| port == id);
        let (batch, &[_, columns]) = graph.dims(result).split_last_chunk()?;
        let addends = || additions.iter().map(|addition| addition.input(1));
        let bias = addends().rfind(|&id| {
            graph.spec(id).layout.len() == columns && graph.dims(id).last() == Some(&columns)
        });
        let residual = addends().find(|&id| Some(id) != bias);

        let (a, b) = (product.input(0), product.input(1));
        let describe = |stack: &dyn Fn(Id) -> Option<Matrices>| {
            let placed = |id| position(id).zip(stack(id));
            Some(Self {
                a: placed(a)?,
                b: placed(b)?,
                d: placed(result)?,
                residual: residual.map_or(Some(None), |id| placed(id).map(Some))?,
                bias: bias.and_then(position),
            })
        };
        // With one `b` for the whole batch, the batch is only more rows.
        let shares_b = graph.dims(b)[..batch.len()].iter().all(|&dim| dim == 1);
        let as_rows = shares_b.then(|| describe(&|id| Matrices::of_rows(graph.spec(id)))).flatten();
        let problem = as_rows
            .filter(Self::is_supported)
            .or_else(|| describe(&|id| Matrices::of(graph.spec(id), batch)))?;

        let is_plain = |spec: &TensorSpec| {
            spec.data_type == problem.d.1.data_type && spec.alignment == FULL_ALIGNMENT
        };
        let addends_fit = additions.len() == bias.iter().chain(&residual).count()
            && addends().all(|id| is_plain(graph.spec(id)) && is_plain(graph.spec(result)))
            && bias.is_none_or(|id| graph.spec(id).layout.is_packed(Format::RowMajor))
            && residual.is_none_or(|id| graph.dims(id) == graph.dims(result));
        (addends_fit && problem.is_supported()).then_some(problem)
    }

    fn is_supported(&self) -> bool {
        use DataType::*;
        let [a, b, d] = [self.a.1, self.b.1, self.d.1];
        // The 8-bit kernels want both factors contiguous along the sum, and whole 16-byte units.
        let suits_bytes = !a.transposed
            && b.transposed
            && [a, b, d].iter().all(|matrices| matrices.alignment == FULL_ALIGNMENT)
            && [a.columns, d.columns].iter().all(|size| size % 16 == 0)
            && self.bias.is_none()
            && self.residual.is_none();
        let has_types = match [a.data_type, b.data_type, d.data_type] {
            [F16, F16, F16 | F32]
            | [Bf16, Bf16, Bf16 | F32]
            | [F32, F32, F32]
            | [F64, F64, F64] => true,
            [F8E4M3, F8E4M3 | F8E5M2, F32] | [F8E5M2, F8E4M3, F32] | [I8, I8, I32] => suits_bytes,
            _ => false,
        };
        has_types && !d.transposed && self.residual.is_none_or(|(_, residual)| !residual.transposed)
    }
}
