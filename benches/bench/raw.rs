//! A convolution by cuDNN's C calls alone, with nothing checked.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use cudnnxx::Layout;
use cudnnxx::plan::Engine;
use cudnnxx::sys::*;

type Descriptor = cudnnBackendDescriptor_t;
/// A name, a type, a count and the values.
type Attribute = (cudnnBackendAttributeName_t, cudnnBackendAttributeType_t, usize, *const c_void);

fn set<T>(
    name: cudnnBackendAttributeName_t,
    tag: cudnnBackendAttributeType_t,
    values: &[T],
) -> Attribute {
    (name, tag, values.len(), values.as_ptr().cast())
}

/// # Safety
/// Each attribute points to as many values of its type as it says.
#[inline]
unsafe fn describe(
    kind: cudnnBackendDescriptorType_t,
    attributes: &[Attribute],
) -> Result<Descriptor> {
    let (api, mut raw) = (cudnn()?, std::ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        api.cudnnBackendCreateDescriptor(kind, &mut raw)?;
        for &(name, tag, count, values) in attributes {
            api.cudnnBackendSetAttribute(raw, name, tag, count as i64, values)?;
        }
        ensure!(api.cudnnBackendFinalize(raw)? == CUDNN_STATUS_SUCCESS, "{kind:?} was refused");
    }
    Ok(raw)
}

/// The plan of an unpadded `f16` convolution of `[x, w, y]` on `engine`. Nothing is ever freed.
pub fn plan(handle: cudnnHandle_t, layouts: [&Layout; 3], engine: &Engine) -> Result<Descriptor> {
    let (numbers, links) = (
        |name, values: &[i64]| set(name, CUDNN_TYPE_INT64, values),
        |name, values: &[Descriptor]| set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, values),
    );
    // SAFETY: each attribute has the type that cuDNN documents, and `usize` is `int64_t`.
    unsafe {
        let tensor = |uid: usize| {
            describe(
                CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                &[
                    set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &[CUDNN_DATA_HALF]),
                    set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, layouts[uid].dims()),
                    set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, layouts[uid].strides()),
                    numbers(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[uid as i64 + 1]),
                    numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[16]),
                ],
            )
        };
        let settings = describe(
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
            &[
                set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &[CUDNN_DATA_FLOAT]),
                set(
                    CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                    CUDNN_TYPE_CONVOLUTION_MODE,
                    &[CUDNN_CROSS_CORRELATION],
                ),
                numbers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2]),
                numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &[0, 0]),
                numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &[0, 0]),
                numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &[1, 1]),
                numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS, &[1, 1]),
            ],
        )?;
        let operation = describe(
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            &[
                links(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &[tensor(0)?]),
                links(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &[tensor(1)?]),
                links(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &[tensor(2)?]),
                links(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &[settings]),
                set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, &[1f32]),
                set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, &[0f32]),
            ],
        )?;
        let graph = describe(
            CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
            &[
                links(CUDNN_ATTR_OPERATIONGRAPH_OPS, &[operation]),
                set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &[handle]),
            ],
        )?;
        let chosen = describe(
            CUDNN_BACKEND_ENGINE_DESCRIPTOR,
            &[
                links(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, &[graph]),
                numbers(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &[engine.index()]),
            ],
        )?;
        let knobs = engine.knobs().iter().map(|&(knob, value)| {
            describe(
                CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                &[
                    set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &[knob]),
                    numbers(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, &[value]),
                ],
            )
        });
        let knobs = knobs.collect::<Result<Vec<_>>>()?;
        let config = describe(
            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            &[
                links(CUDNN_ATTR_ENGINECFG_ENGINE, &[chosen]),
                links(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, &knobs),
            ],
        )?;
        describe(
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            &[
                set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &[handle]),
                links(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[config]),
            ],
        )
    }
}

/// Builds a variant pack, and launches.
///
/// # Safety
/// The addresses are of `x`, `w`, `y` and a workspace, as `plan` needs them.
#[inline]
pub unsafe fn launch(handle: cudnnHandle_t, plan: Descriptor, addresses: &[u64; 4]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let pack = describe(
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            &[
                set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, &[1i64, 2, 3]),
                set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, &addresses[..3]),
                set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &addresses[3..]),
            ],
        )?;
        let api = cudnn()?;
        ensure!(api.cudnnBackendExecute(handle, plan, pack)? == CUDNN_STATUS_SUCCESS);
        api.cudnnBackendDestroyDescriptor(pack)?;
    }
    Ok(())
}
