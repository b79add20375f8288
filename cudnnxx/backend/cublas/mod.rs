//! Matrix products on cuBLASLt.
//!
//! Its matrices are column-major, so it is asked for `dᵀ = bᵀ aᵀ`.

mod problem;
mod raw;

use std::mem;
use std::sync::Arc;

use cudnn_sys::cublas::*;
use parking_lot::Mutex;

pub(crate) use problem::{Matrices, Problem};
use raw::{Owned, call, raw_type};

use super::options::Options;
use crate::cuda::Device;
use crate::data::element::HostScalar;
use crate::data::spec::FULL_ALIGNMENT;
use crate::graph::Region;
use crate::launch::kernel::Kernel;
use crate::{DataType, Error, Result};

/// What NVIDIA recommends for Hopper. An algorithm takes only as much of it as it needs.
const WORKSPACE: usize = 32 << 20;

type Layout = Owned<cublasLtMatrixLayoutOpaque_t>;

/// A handle, which is made when it is first needed.
#[derive(Default)]
pub(super) struct Library(Mutex<Option<Arc<Owned<cublasLtContext>>>>);

/// A problem as cuBLASLt has been told it.
struct Product {
    handle: Arc<Owned<cublasLtContext>>,
    operation: Owned<cublasLtMatmulDescOpaque_t>,
    /// Those of its A, B, C and D.
    layouts: [Layout; 4],
}

impl Library {
    pub fn kernel(
        &self,
        device: &Device,
        region: &Region,
        options: &Options,
    ) -> Result<Arc<Kernel>> {
        let problem = Problem::of(&region.graph)
            .ok_or_else(|| Error::unsupported("matmul", "cuBLASLt cannot address its tensors"))?;
        let _context = device.enter()?;
        let operands = [problem.b, problem.a, problem.residual.unwrap_or(problem.d), problem.d];
        let [first, second, addend, result] = operands.map(|(_, matrices)| layout(&matrices));
        let product = Product {
            handle: self.handle()?,
            operation: operation(&problem, options.tf32 || region.widened)?,
            layouts: [first?, second?, addend?, result?],
        };
        let choice = product.choose(operands.map(|(_, matrices)| matrices.alignment), options)?;

        let scale = problem.a.1.data_type.accumulator();
        let alpha = HostScalar::of(scale, 1.0);
        let beta = HostScalar::of(scale, problem.residual.is_some().into());
        let ports = super::ports(&region.graph);
        Ok(Kernel::new("matmul", ports, 0, choice.workspaceSize, move |launch, at| {
            let [a, b, c, d] = operands.map(|(port, _)| at[port]);
            let [of_a, of_b, of_c, of_d] = product.layouts.each_ref().map(|layout| layout.raw);
            let (space, bytes) = launch.space();
            // SAFETY: the layouts describe the ports, the algorithm was chosen for their alignments
            // and this workspace, and the gate's lock keeps other launches from the descriptor.
            unsafe {
                if let Some(bias) = problem.bias {
                    let set = Functions::cublasLtMatmulDescSetAttribute;
                    product.operation.set(set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[bias])?;
                }
                let (handle, operation) = (product.handle.raw, product.operation.raw);
                let (alpha, beta) = (alpha.as_ptr(), beta.as_ptr());
                call(|api| {
                    api.cublasLtMatmul(
                        handle,
                        operation,
                        alpha,
                        a,
                        of_a,
                        b,
                        of_b,
                        beta,
                        c,
                        of_c,
                        d,
                        of_d,
                        &choice.algo,
                        space,
                        bytes,
                        launch.stream,
                    )
                })
            }
        }))
    }

    fn handle(&self) -> Result<Arc<Owned<cublasLtContext>>> {
        let mut slot = self.0.lock();
        if let Some(handle) = &*slot {
            return Ok(handle.clone());
        }
        // SAFETY: these two functions make and destroy a handle.
        let handle =
            unsafe { Owned::new(|api, raw| api.cublasLtCreate(raw), Functions::cublasLtDestroy) }?;
        Ok(slot.insert(handle.into()).clone())
    }
}

fn layout(matrices: &Matrices) -> Result<Layout> {
    let &Matrices { data_type, count, rows, columns, transposed, pitch, batch_stride, .. } =
        matrices;
    let [length, runs] =
        if transposed { [rows, columns] } else { [columns, rows] }.map(|side| side as u64);
    let set = Functions::cublasLtMatrixLayoutSetAttribute;
    // SAFETY: these two functions make and destroy a layout, which no other thread has yet.
    unsafe {
        let layout = Owned::new(
            |api, raw| {
                api.cublasLtMatrixLayoutCreate(raw, raw_type(data_type), length, runs, pitch as i64)
            },
            Functions::cublasLtMatrixLayoutDestroy,
        )?;
        layout.set(set, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count as i32)?;
        layout.set(set, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride as i64)?;
        Ok(layout)
    }
}

fn operation(problem: &Problem, tf32: bool) -> Result<Owned<cublasLtMatmulDescOpaque_t>> {
    let factors = problem.a.1.data_type;
    let compute = match factors {
        DataType::F64 => CUBLAS_COMPUTE_64F,
        DataType::I8 => CUBLAS_COMPUTE_32I,
        DataType::F32 if tf32 => CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => CUBLAS_COMPUTE_32F,
    };
    let turn = |matrices: Matrices| if matrices.transposed { CUBLAS_OP_T } else { CUBLAS_OP_N };
    let set = Functions::cublasLtMatmulDescSetAttribute;
    // SAFETY: these two functions make and destroy a description, which no other thread has yet.
    unsafe {
        let operation = Owned::new(
            |api, raw| api.cublasLtMatmulDescCreate(raw, compute, raw_type(factors.accumulator())),
            Functions::cublasLtMatmulDescDestroy,
        )?;
        operation.set(set, CUBLASLT_MATMUL_DESC_TRANSA, turn(problem.b.1))?;
        operation.set(set, CUBLASLT_MATMUL_DESC_TRANSB, turn(problem.a.1))?;
        if problem.bias.is_some() {
            operation.set(set, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS)?;
            // The heuristic looks only at this address's alignment. Each launch sets the real one.
            operation.set(set, CUBLASLT_MATMUL_DESC_BIAS_POINTER, FULL_ALIGNMENT)?;
        }
        Ok(operation)
    }
}

impl Product {
    /// The heuristic's best algorithm for tensors of these alignments.
    fn choose(
        &self,
        alignments: [usize; 4],
        options: &Options,
    ) -> Result<cublasLtMatmulHeuristicResult_t> {
        let schemes = match options.narrow_sums {
            true => CUBLASLT_REDUCTION_SCHEME_MASK,
            false => CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
        };
        let attributes = [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        let set = Functions::cublasLtMatmulPreferenceSetAttribute;
        let [a, b, c, d] = self.layouts.each_ref().map(|layout| layout.raw);
        let mut count = 0;
        // SAFETY: these two functions make and destroy a preference, which stays on this thread.
        // A result is plain numbers, and there is room for the one that is asked for.
        let result = unsafe {
            let wishes = Owned::new(
                |api, raw| api.cublasLtMatmulPreferenceCreate(raw),
                Functions::cublasLtMatmulPreferenceDestroy,
            )?;
            let workspace = WORKSPACE.min(options.workspace_limit) as u64;
            wishes.set(set, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace)?;
            wishes.set(set, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes)?;
            for (attribute, alignment) in attributes.into_iter().zip(alignments) {
                wishes.set(set, attribute, alignment as u32)?;
            }
            let mut result = mem::zeroed();
            let (handle, operation) = (self.handle.raw, self.operation.raw);
            call(|api| {
                api.cublasLtMatmulAlgoGetHeuristic(
                    handle,
                    operation,
                    a,
                    b,
                    c,
                    d,
                    wishes.raw,
                    1,
                    &mut result,
                    &mut count,
                )
            })?;
            result
        };
        (count > 0)
            .then_some(result)
            .ok_or_else(|| Error::unsupported("matmul", "cuBLASLt has no algorithm"))
    }
}
