//! The backend API's one descriptor type. An attribute's tag follows from its Rust type.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudnn_sys as sys;
use sha2::{Digest, Sha256};
use sys::cudnnBackendAttributeName_t as Name;

use crate::Result;
use crate::data::sizes::{narrow, narrow_all, widen};
use crate::error::report;
use crate::launch::kernel::Call;
use crate::native::ffi::cudnn;

const OPERATION: &str = "plan";

/// A type that cuDNN reads and writes as it is laid out in Rust.
///
/// # Safety
/// `TAG` names a C type of the same layout, which has no padding and of which zero is a value.
pub(crate) unsafe trait Attribute: Copy {
    const TAG: sys::cudnnBackendAttributeType_t;
}

macro_rules! attributes {
    ($($type:ty: $tag:ident,)*) => {$(
        // SAFETY: the pairs are those of the table in cuDNN's documentation.
        unsafe impl Attribute for $type {
            const TAG: sys::cudnnBackendAttributeType_t = sys::$tag;
        }
    )*};
}

attributes! {
    bool: CUDNN_TYPE_BOOLEAN,
    u8: CUDNN_TYPE_CHAR,
    i32: CUDNN_TYPE_INT32,
    i64: CUDNN_TYPE_INT64,
    f32: CUDNN_TYPE_FLOAT,
    f64: CUDNN_TYPE_DOUBLE,
    *mut c_void: CUDNN_TYPE_VOID_PTR,
    sys::cudnnHandle_t: CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t: CUDNN_TYPE_DATA_TYPE,
    sys::cudnnConvolutionMode_t: CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnPointwiseMode_t: CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnNanPropagation_t: CUDNN_TYPE_NAN_PROPOGATION,
    sys::cudnnReduceTensorOp_t: CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
    sys::cudnnResampleMode_t: CUDNN_TYPE_RESAMPLE_MODE,
    sys::cudnnPaddingMode_t: CUDNN_TYPE_PADDING_MODE,
    sys::cudnnFraction_t: CUDNN_TYPE_FRACTION,
    sys::cudnnBackendNormMode_t: CUDNN_TYPE_NORM_MODE,
    sys::cudnnBackendNormFwdPhase_t: CUDNN_TYPE_NORM_FWD_PHASE,
    sys::cudnnRngDistribution_t: CUDNN_TYPE_RNG_DISTRIBUTION,
    sys::cudnnBackendHeurMode_t: CUDNN_TYPE_HEUR_MODE,
    sys::cudnnBackendKnobType_t: CUDNN_TYPE_KNOB_TYPE,
    sys::cudnnBackendNumericalNote_t: CUDNN_TYPE_NUMERICAL_NOTE,
    sys::cudnnBackendBehaviorNote_t: CUDNN_TYPE_BEHAVIOR_NOTE,
}

/// A descriptor that is still being set.
pub(crate) struct Builder {
    raw: sys::cudnnBackendDescriptor_t,
    /// What it was made from. cuDNN does not promise to have copied them.
    sources: Vec<Descriptor>,
    /// For the parts of an operation graph, a hash of all that was set.
    transcript: Option<Box<Sha256>>,
}

// SAFETY: a descriptor is tied to no thread.
unsafe impl Send for Builder {}
// SAFETY: setting needs ownership; plans, which a launch may change, run under the handle's lock.
unsafe impl Sync for Builder {}

impl Builder {
    #[inline]
    pub fn new(kind: sys::cudnnBackendDescriptorType_t) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cudnn!(cudnnBackendCreateDescriptor(kind, &mut raw)) }?;
        let transient = matches!(
            kind,
            sys::CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR
                | sys::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR
        );
        let transcript =
            (!transient).then(|| Box::new(Sha256::new().chain_update(kind.0.to_le_bytes())));
        Ok(Self { raw, sources: Vec::new(), transcript })
    }

    pub fn set<A: Attribute>(self, name: Name, value: A) -> Result<Self> {
        self.set_all(name, &[value])
    }

    pub fn set_all<A: Attribute>(mut self, name: Name, values: &[A]) -> Result<Self> {
        // SAFETY: an attribute has no padding.
        self.transcribe(name, unsafe {
            std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values))
        });
        self.set_tagged(name, A::TAG, values).map(|()| self)
    }

    pub fn set_sizes(self, name: Name, sizes: &[usize]) -> Result<Self> {
        self.set_all(name, &narrow_all::<i64>(OPERATION, sizes)?)
    }

    pub fn link(self, name: Name, source: &Descriptor) -> Result<Self> {
        self.link_all(name, std::slice::from_ref(source))
    }

    pub fn link_all(mut self, name: Name, sources: &[Descriptor]) -> Result<Self> {
        self.sources.extend_from_slice(sources);
        self.transcribe(
            name,
            &sources.iter().flat_map(|source| source.0.digest()).collect::<Vec<_>>(),
        );
        let raw: Vec<_> = sources.iter().map(Descriptor::as_raw).collect();
        self.set_tagged(name, sys::CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw).map(|()| self)
    }

    fn transcribe(&mut self, name: Name, bytes: &[u8]) {
        if let Some(transcript) = &mut self.transcript {
            transcript.update(name.0.to_le_bytes());
            transcript.update((bytes.len() as u64).to_le_bytes());
            transcript.update(bytes);
        }
    }

    /// Identifies what cuDNN has been told, whichever version of this crate told it.
    pub fn digest(&self) -> [u8; 32] {
        self.transcript.clone().unwrap_or_default().finalize().into()
    }

    #[inline(always)]
    fn set_tagged<A>(
        &self,
        name: Name,
        tag: sys::cudnnBackendAttributeType_t,
        values: &[A],
    ) -> Result<()> {
        let count = narrow(OPERATION, values.len())?;
        // SAFETY: the array holds `count` values of the tagged type, which cuDNN copies.
        unsafe {
            cudnn!(cudnnBackendSetAttribute(self.raw, name, tag, count, values.as_ptr().cast()))
        }
    }

    pub fn finalize(self) -> Result<Descriptor> {
        self.finalize_in_place()?;
        Ok(Descriptor(Arc::new(self)))
    }

    #[inline]
    fn finalize_in_place(&self) -> Result<sys::cudnnBackendDescriptor_t> {
        // SAFETY: the descriptor is live.
        unsafe { cudnn!(cudnnBackendFinalize(self.raw)) }.map(|()| self.raw)
    }
}

impl Drop for Builder {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        report(unsafe { cudnn!(cudnnBackendDestroyDescriptor(self.raw)) });
    }
}

/// Runs `plan` on a variant pack that is made for this launch, without an allocation.
///
/// # Safety
/// Each pointer is to memory that fits the plan's tensor of that id, and `call` has its workspace.
#[inline]
pub(crate) unsafe fn execute(
    call: Call,
    plan: &Descriptor,
    uids: &[i64],
    pointers: &[*mut c_void],
) -> Result<()> {
    let (pack, pointer) =
        (Builder::new(sys::CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?, <*mut c_void>::TAG);
    pack.set_tagged(sys::CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, i64::TAG, uids)?;
    pack.set_tagged(sys::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointer, pointers)?;
    pack.set_tagged(sys::CUDNN_ATTR_VARIANT_PACK_WORKSPACE, pointer, &[call.workspace])?;
    // SAFETY: the caller's promise.
    unsafe { cudnn!(cudnnBackendExecute(call.handle, plan.as_raw(), pack.finalize_in_place()?)) }
}

/// A finalized descriptor, with all that it was made from.
#[derive(Clone)]
pub(crate) struct Descriptor(Arc<Builder>);

impl Descriptor {
    #[inline]
    pub fn as_raw(&self) -> sys::cudnnBackendDescriptor_t {
        self.0.raw
    }

    pub fn get<A: Attribute>(&self, name: Name) -> Result<A> {
        // SAFETY: zero is a value of every attribute type.
        let mut value = [unsafe { std::mem::zeroed() }];
        self.fill(name, A::TAG, &mut value)?;
        Ok(value[0])
    }

    pub fn get_all<A: Attribute>(&self, name: Name) -> Result<Vec<A>> {
        // SAFETY: zero is a value of every attribute type.
        let mut values =
            vec![unsafe { std::mem::zeroed() }; self.fill::<A>(name, A::TAG, &mut [])?];
        let count = self.fill(name, A::TAG, &mut values)?;
        values.truncate(count);
        Ok(values)
    }

    /// The descriptors of `kind` that an attribute holds.
    pub fn children(
        &self,
        name: Name,
        kind: sys::cudnnBackendDescriptorType_t,
    ) -> Result<Vec<Self>> {
        let tag = sys::CUDNN_TYPE_BACKEND_DESCRIPTOR;
        let room = match name {
            // Asked for their number, cuDNN answers zero.
            sys::CUDNN_ATTR_ENGINECFG_KNOB_CHOICES => widen(sys::CUDNN_KNOB_TYPE_COUNTS.0)?,
            _ => self.fill::<*mut c_void>(name, tag, &mut [])?,
        };
        let children = (0..room).map(|_| Builder::new(kind)).collect::<Result<Vec<_>>>()?;
        let count =
            self.fill(name, tag, &mut children.iter().map(|child| child.raw).collect::<Vec<_>>())?;
        let adopt = |mut child: Builder| {
            child.sources.push(self.clone());
            Self(Arc::new(child))
        };
        Ok(children.into_iter().take(count).map(adopt).collect())
    }

    /// Gives the number of values filled in; with no room, the number that there are.
    fn fill<A>(
        &self,
        name: Name,
        tag: sys::cudnnBackendAttributeType_t,
        values: &mut [A],
    ) -> Result<usize> {
        let (room, mut count) = (narrow(OPERATION, values.len())?, 0);
        let array = if values.is_empty() { ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: the array has room for as many values of the tagged type as are asked for.
        unsafe {
            cudnn!(cudnnBackendGetAttribute(self.as_raw(), name, tag, room, &mut count, array))
        }?;
        widen(count)
    }
}
