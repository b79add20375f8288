//! Tensors that notice writes outside themselves.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use cudnnxx::cuda::DeviceBuffer;
use cudnnxx::{Element, Handle, Layout, Result, Tensor};
use googletest::prelude::*;

use super::{Array, expect_close, expect_within, floor_of_sums, tolerance};

/// Elements before and after the tensor. They keep it 256-byte aligned. Under the sanitizer there
/// are none, so that it sees every overrun.
fn margin() -> usize {
    if std::env::var_os("CUDNNXX_TEST_EXACT_SIZES").is_some() { 0 } else { 256 }
}

/// A tensor whose margins and gaps hold a pattern of all ones: NaN, for floats. So a stray read
/// spoils the result, and [`Guarded::read`] finds a stray write. Pass it as `&*x` or `&mut *x`.
pub struct Guarded<T>(Tensor<T>);

impl<T: Element> Guarded<T> {
    pub fn input(handle: &Handle, layout: Layout, values: &Array) -> Result<Self> {
        Self::shifted(handle, layout, 0, Some(values))
    }

    /// Full of the pattern.
    pub fn output(handle: &Handle, layout: Layout) -> Result<Self> {
        Self::shifted(handle, layout, 0, None)
    }

    /// Random values, also returned.
    pub fn random(handle: &Handle, layout: Layout, seed: u64) -> Result<(Self, Array)> {
        let values = Array::random::<T>(layout.dims(), seed);
        Ok((Self::input(handle, layout, &values)?, values))
    }

    /// Misaligned by `shift` elements.
    pub fn shifted(
        handle: &Handle,
        layout: Layout,
        shift: usize,
        values: Option<&Array>,
    ) -> Result<Self> {
        let start = margin() + shift;
        let mut stored = vec![Self::pattern(); start + layout.span() + margin()];
        if let Some(values) = values {
            assert_eq!(values.data.len(), layout.len());
            for (offset, element) in layout.offsets().zip(values.elements()) {
                stored[start + offset] = element;
            }
        }
        Tensor::with_offset(DeviceBuffer::from_host(handle, &stored)?, start, layout).map(Self)
    }

    /// The values. Records a failure if anything around them has changed.
    pub fn read(&self) -> Result<Array> {
        let mut stored = self.memory().to_host()?;
        let offsets = || self.layout().offsets().map(|offset| self.offset() + offset);
        let elements: Vec<T> = offsets().map(|offset| stored[offset]).collect();
        offsets().for_each(|offset| stored[offset] = Self::pattern());
        let stray = bytemuck::cast_slice::<T, u8>(&stored).iter().position(|&byte| byte != 0xff);
        expect_that!(stray, none(), "a write outside {:?}", self.0);
        Ok(Array::from_elements(self.dims(), &elements))
    }

    /// Records a failure unless the values are close to `expected`, whose dims may differ by ones.
    #[track_caller]
    pub fn expect(&self, expected: &Array, case: impl Debug) -> Result<()> {
        expect_close::<T>(&self.read()?.reshaped(&expected.dims), expected, case);
        Ok(())
    }

    /// Like [`expect`](Self::expect), for sums whose terms can cancel.
    #[track_caller]
    pub fn expect_sums(&self, expected: &Array, case: impl Debug) -> Result<()> {
        expect_within::<T>(
            &self.read()?.reshaped(&expected.dims),
            expected,
            floor_of_sums(expected),
            case,
        );
        Ok(())
    }

    /// Like [`expect_sums`](Self::expect_sums), for finite differences, which are good to 1e-7.
    #[track_caller]
    pub fn expect_differences(&self, expected: &Array, case: impl Debug) -> Result<()> {
        expect_within::<T>(
            &self.read()?,
            expected,
            floor_of_sums(expected).max(1e-7 / tolerance::<T>()),
            case,
        );
        Ok(())
    }

    fn pattern() -> T {
        bytemuck::pod_read_unaligned(&[0xff; 8][..size_of::<T>()])
    }
}

impl<T> Deref for Guarded<T> {
    type Target = Tensor<T>;

    fn deref(&self) -> &Tensor<T> {
        &self.0
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut Tensor<T> {
        &mut self.0
    }
}
