//! Element types.

use std::fmt;

use bytemuck::Pod;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// An element type, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "cudnnDataType_t")]
pub enum DataType {
    /// [`f16`](struct@f16).
    F16,
    /// [`bf16`].
    Bf16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// [`F8E4M3`].
    F8E4M3,
    /// [`F8E5M2`].
    F8E5M2,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`.
    I64,
    /// The result of a comparison inside a graph.
    Bool,
}

impl DataType {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::F8E4M3 | Self::F8E5M2 | Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The bytes of elements with these values.
    pub(crate) fn encode(self, values: impl Iterator<Item = f64>) -> Vec<u8> {
        values
            .flat_map(|value| HostScalar::of(self, value).0.into_iter().take(self.size()))
            .collect()
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64 | Self::Bool)
    }

    pub(crate) const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }

    /// The type that a graph computes in from this one: `f64` for `f64`, and otherwise `f32`.
    pub(crate) const fn computed(self) -> Self {
        if matches!(self, Self::F64) { Self::F64 } else { Self::F32 }
    }

    /// The type in which sums of products of this type are kept.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            Self::I8 | Self::U8 | Self::I32 | Self::U32 | Self::I64 => Self::I32,
            _ => Self::F32,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A type that device memory can hold. Sealed.
pub trait Element: Pod + Send + Sync + fmt::Debug + PartialEq + sealed::Sealed {
    /// This type as a value.
    const DATA_TYPE: DataType;

    /// The value of this type for `value`: floats round, integers truncate and saturate.
    fn from_f64(value: f64) -> Self;

    /// The nearest `f64`.
    fn to_f64(self) -> f64;
}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Element {
    /// The type that arithmetic is done in, and that scaling factors and statistics have: `f64`
    /// for `f64`, otherwise `f32`.
    type Compute: Float;
}

/// `i32`, `u32` or `i64`: a type of indices on the device.
pub trait Index: Element {}

impl Index for i32 {}

impl Index for u32 {}

impl Index for i64 {}

macro_rules! elements {
    ($($type:ty: $name:ident, $from:expr, $to:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$name;

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }
        }
    )*
        impl HostScalar {
            /// `value` as an element of `data_type`.
            pub fn of(data_type: DataType, value: f64) -> Self {
                match data_type {
                    $(DataType::$name => Self::new(<$type as Element>::from_f64(value)),)*
                    DataType::Bool => Self::new(u8::from(value != 0.0)),
                }
            }
        }

        impl DataType {
            /// The value of one element's bytes.
            pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
                match self {
                    $(Self::$name => Element::to_f64(bytemuck::pod_read_unaligned::<$type>(bytes)),)*
                    Self::Bool => bytes[0].into(),
                }
            }
        }
    };
}

elements! {
    f16: F16, f16::from_f64, f64::from;
    bf16: Bf16, bf16::from_f64, f64::from;
    f32: F32, |value| value as f32, f64::from;
    f64: F64, f64::from, f64::from;
    F8E4M3: F8E4M3, F8E4M3::from_f64, |value| F8E4M3::to_f64(&value);
    F8E5M2: F8E5M2, F8E5M2::from_f64, |value| F8E5M2::to_f64(&value);
    i8: I8, |value| value as i8, f64::from;
    u8: U8, |value| value as u8, f64::from;
    i32: I32, |value| value as i32, f64::from;
    u32: U32, |value| value as u32, f64::from;
    i64: I64, |value| value as i64, |value| value as f64;
}

impl Float for f16 {
    type Compute = f32;
}

impl Float for bf16 {
    type Compute = f32;
}

impl Float for f32 {
    type Compute = f32;
}

impl Float for f64 {
    type Compute = f64;
}

/// One element of any type, laid out as C reads it through a pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(16))]
pub(crate) struct HostScalar([u8; 8]);

impl HostScalar {
    /// About a half, whether it is read as an `f32` or as an `f64`.
    pub const ABOUT_HALF: &Self = &Self(0x3fe0_0000_3f00_0000u64.to_le_bytes());

    pub fn new<T: Element>(value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self(bytes)
    }

    /// An alpha or a beta for data of `data_type`: an `f64` for `f64`, otherwise an `f32`.
    pub fn factor(data_type: DataType, value: f64) -> Self {
        if data_type == DataType::F64 { Self::new(value) } else { Self::new(value as f32) }
    }

    pub fn bits(self) -> u64 {
        u64::from_le_bytes(self.0)
    }

    pub fn as_ptr(&self) -> *const std::ffi::c_void {
        self.0.as_ptr().cast()
    }
}

/// The value of what [`HostScalar::factor`] made for `data_type`.
///
/// # Safety
/// `pointer` is to a `HostScalar`.
pub(crate) unsafe fn read_factor(data_type: DataType, pointer: *const std::ffi::c_void) -> f64 {
    let data_type = data_type.accumulator();
    // SAFETY: the caller's promise.
    data_type.decode(&unsafe { pointer.cast::<HostScalar>().read() }.0[..data_type.size()])
}
