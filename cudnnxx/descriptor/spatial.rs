//! Spatial transformer descriptors.

use std::marker::PhantomData;

use cudnn_sys as sys;

use super::owned::{Owned, kind};
use super::route::{Factors, Route, Slot, Stage};
use crate::data::sizes::{narrow, narrow_all};
use crate::native::ffi::{cudnn, raw_data_type};
use crate::{
    AsTensor, AsTensorMut, Blend, DataType, Element, Float, Format, Handle, Layout, Result,
};

const OPERATION: &str = "spatial transformer";
/// The sampler's backward kernel has a thread for each channel.
const MAX_CHANNELS: usize = 1024;
/// The kernels put the batch in a dim of their grid that ends at 65,535.
const BATCH_SLICE: usize = 1 << 15;

kind!(
    cudnnSpatialTransformerStruct,
    cudnnCreateSpatialTransformerDescriptor,
    cudnnDestroySpatialTransformerDescriptor
);

type RawTransformer = Owned<sys::cudnnSpatialTransformerStruct>;

impl RawTransformer {
    /// With no elements, which cuDNN cannot describe, it is left unset.
    fn new(output: &[usize; 4], data_type: DataType) -> Result<Self> {
        let [n, _, h, w] = *output;
        for dims in [*output, [n, h, w, 2]] {
            narrow::<i32>(OPERATION, Layout::packed(dims)?.len())?;
        }
        if output.contains(&0) {
            return Self::create();
        }
        let (dims, data_type) = (narrow_all(OPERATION, output)?, raw_data_type(data_type));
        // SAFETY: the array holds four numbers.
        Self::with(|raw| unsafe {
            cudnn!(cudnnSetSpatialTransformerNdDescriptor(
                raw,
                sys::CUDNN_SAMPLER_BILINEAR,
                data_type,
                4,
                dims.as_ptr()
            ))
        })
    }
}

/// Affine grids and bilinear sampling, for an output of `[n, c, h, w]`.
///
/// `theta` is `[n, 2, 3]`. A grid is `[n, h, w, 2]`: an x and a y, with -1 and 1 at the centres of
/// the corner pixels. Outside the image is zero. 16-bit tensors are computed as `f32`.
#[derive(Debug)]
#[doc(alias = "cudnnSpatialTransformerDescriptor_t")]
pub struct SpatialTransformerDescriptor<T> {
    raw: RawTransformer,
    output: [usize; 4],
    _element: PhantomData<T>,
}

impl<T: Float> SpatialTransformerDescriptor<T> {
    /// For an output with these dims.
    #[doc(
        alias = "cudnnCreateSpatialTransformerDescriptor",
        alias = "cudnnDestroySpatialTransformerDescriptor"
    )]
    #[doc(alias = "cudnnSetSpatialTransformerNdDescriptor")]
    pub fn new(output: [usize; 4]) -> Result<Self> {
        let raw = RawTransformer::new(&output, T::Compute::DATA_TYPE)?;
        Ok(Self { raw, output, _element: PhantomData })
    }

    /// The dims of the output.
    pub fn output_dims(&self) -> [usize; 4] {
        self.output
    }

    /// The grid of the affine maps `theta`.
    #[doc(alias = "cudnnSpatialTfGridGeneratorForward")]
    pub fn grid(
        &self,
        handle: &Handle,
        theta: &dyn AsTensor<T>,
        grid: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .input("theta", theta)?
            .output("grid", grid)?
            .run(&self.output, generate)
    }

    /// The gradient of the affine maps, from that of the grid.
    #[doc(alias = "cudnnSpatialTfGridGeneratorBackward")]
    pub fn grid_backward(
        &self,
        handle: &Handle,
        dgrid: &dyn AsTensor<T>,
        dtheta: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        handle
            .call(OPERATION)
            .output("dtheta", dtheta)?
            .input("dgrid", dgrid)?
            .run(&self.output, generate)
    }

    /// Samples `x`, which has any height and width, at the points of `grid`.
    #[doc(alias = "cudnnSpatialTfSamplerForward")]
    pub fn sample(
        &self,
        handle: &Handle,
        blend: Blend,
        x: &dyn AsTensor<T>,
        grid: &dyn AsTensor<T>,
        y: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        call.input("x", x)?
            .input("grid", grid)?
            .output("y", y)?
            .blend::<T>(blend)
            .run(&self.output, sample)
    }

    /// The gradients of `x` and `grid`. It takes at most 1,024 channels, and sums `dx` in an order
    /// that varies between runs.
    #[doc(alias = "cudnnSpatialTfSamplerBackward")]
    pub fn sample_backward(
        &self,
        handle: &Handle,
        x: &dyn AsTensor<T>,
        grid: &dyn AsTensor<T>,
        dy: &dyn AsTensor<T>,
        dx: &mut dyn AsTensorMut<T>,
        dgrid: &mut dyn AsTensorMut<T>,
    ) -> Result<()> {
        let mut call = handle.call(OPERATION);
        call.input("x", x)?
            .input("grid", grid)?
            .input("dy", dy)?
            .output("dx", dx)?
            .output("dgrid", dgrid)?;
        call.run(&self.output, sample_backward)
    }

    /// The C descriptor, which is for [`Float::Compute`].
    pub fn as_raw(&self) -> sys::cudnnSpatialTransformerDescriptor_t {
        self.raw.as_raw()
    }
}

/// Runs `body` on slices of the batch, in a stage where 16-bit tensors become `f32`.
fn widened<const N: usize>(
    route: &mut Route,
    slots: [Slot; N],
    body: &dyn Fn(&mut Stage<'_>, [Slot; N]) -> Result<()>,
) -> Result<()> {
    route.in_slices(slots, 0, BATCH_SLICE, &|route, slices| {
        route.stage_widened(Format::RowMajor, true, &|stage| body(stage, slices))
    })
}

impl RawTransformer {
    fn for_output(y: Slot) -> Result<Self> {
        Self::new(&std::array::from_fn(|axis| y.dims()[axis]), y.data_type())
    }
}

/// Forward if the grid is the output, and otherwise backward.
fn generate(route: &mut Route, &[n, _, h, w]: &[usize; 4]) -> Result<()> {
    let (theta, grid) = (route.slots[0], route.slots[1]);
    theta.expect_dims(&[n, 2, 3])?;
    grid.expect_dims(&[n, h, w, 2])?;
    let (forward, (from, to)) =
        (grid.writable, if grid.writable { (theta, grid) } else { (grid, theta) });
    if grid.is_empty() {
        return route.zero(to);
    }
    if h == 1 || w == 1 {
        return Err(route.refusal("a grid needs two rows and two columns to reach from -1 to 1"));
    }
    widened(route, [from, to], &|stage, [from, to]| {
        let (from, to) = (stage.input(from)?, stage.output(to)?);
        let st = RawTransformer::new(&[from.dims()[0], 1, h, w], from.data_type())?;
        // SAFETY: both slots are packed, with the dims that the descriptor implies.
        stage.call([from.at(), to.at()], 0, move |call, [from, to]| unsafe {
            match forward {
                true => {
                    cudnn!(cudnnSpatialTfGridGeneratorForward(call.handle, st.as_raw(), from, to))
                }
                false => {
                    cudnn!(cudnnSpatialTfGridGeneratorBackward(call.handle, st.as_raw(), from, to))
                }
            }
        })
    })
}

fn check_sampler(output @ &[n, c, h, w]: &[usize; 4], [x, grid, y]: [Slot; 3]) -> Result<()> {
    if x.rank() != 4 || x.dims()[..2] != [n, c] {
        return Err(x.mismatch(format_args!("dims [{n}, {c}, height, width]")));
    }
    grid.expect_dims(&[n, h, w, 2])?;
    y.expect_dims(output)
}

fn sample(route: &mut Route, output: &[usize; 4]) -> Result<()> {
    let slots @ [x, _, y] = route.operands(["x", "grid", "y"])?;
    check_sampler(output, slots)?;
    if x.is_empty() || y.is_empty() {
        return route.blend_zero(y, Factors::Given);
    }
    widened(route, slots, &|stage, [x, grid, y]| {
        let ([x, grid], y) = (stage.inputs([x, grid])?, stage.blended(y, Factors::Given)?);
        let (st, xd, yd) = (RawTransformer::for_output(y)?, stage.describe(x)?, stage.describe(y)?);
        let [alpha, beta] = Factors::Given.pointers(x.data_type());
        // SAFETY: the descriptors describe the slots; the kernel tests each point against the image.
        stage.call(
            [alpha, x.at(), grid.at(), beta, y.at()],
            0,
            move |call, [alpha, x, grid, beta, y]| unsafe {
                let (st, xd, yd) = (st.as_raw(), xd.as_raw(), yd.as_raw());
                cudnn!(cudnnSpatialTfSamplerForward(
                    call.handle,
                    st,
                    alpha,
                    xd,
                    x,
                    grid,
                    beta,
                    yd,
                    y
                ))
            },
        )
    })
}

fn sample_backward(route: &mut Route, output: &[usize; 4]) -> Result<()> {
    let [x, grid, dy, dx, dgrid] = route.operands(["x", "grid", "dy", "dx", "dgrid"])?;
    check_sampler(output, [x, grid, dy])?;
    dx.expect_dims(x.dims())?;
    dgrid.expect_dims(grid.dims())?;
    if output[1] > MAX_CHANNELS {
        return Err(
            route.refusal(format_args!("its gradient takes at most {MAX_CHANNELS} channels"))
        );
    }
    widened(route, [x, grid, dy, dx, dgrid], &|stage, [x, grid, dy, dx, dgrid]| {
        let ([x, grid, dy], dx, dgrid) =
            (stage.inputs([x, grid, dy])?, stage.output(dx)?, stage.output(dgrid)?);
        stage.zero(dx)?;
        stage.zero(dgrid)?;
        if x.is_empty() || dy.is_empty() {
            return Ok(());
        }
        let (st, xd, yd) =
            (RawTransformer::for_output(dy)?, stage.describe(x)?, stage.describe(dy)?);
        let [one, zero] = Factors::REPLACE.pointers(x.data_type());
        let pointers = [one, zero, x.at(), dx.at(), dy.at(), grid.at(), dgrid.at()];
        // SAFETY: the descriptors describe the slots; the kernel tests each point against the image.
        stage.call(pointers, 0, move |call, [one, zero, x, dx, dy, grid, dgrid]| unsafe {
            let (st, xd, yd) = (st.as_raw(), xd.as_raw(), yd.as_raw());
            cudnn!(cudnnSpatialTfSamplerBackward(
                call.handle,
                st,
                one,
                xd,
                x,
                zero,
                xd,
                dx,
                one,
                yd,
                dy,
                grid,
                zero,
                dgrid
            ))
        })
    })
}
