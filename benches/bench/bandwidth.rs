//! Work that is bound by memory, as a share of the bandwidth of a device-to-device copy.

use anyhow::Result;
use cudnnxx::ops::*;
use cudnnxx::params::*;
use cudnnxx::{Cudnn, F8E4M3, Format, Layout, Tensor, bf16};
use serde_json::json;

use crate::measure::{pattern, report, time};

struct Meter<'a> {
    dnn: &'a Cudnn,
    /// Bytes for each microsecond, reads and writes together.
    copy_rate: f64,
}

impl Meter<'_> {
    /// `bytes` are those that the operation must read and write.
    fn case(
        &self,
        name: &str,
        bytes: usize,
        call: impl FnMut() -> cudnnxx::Result<()>,
    ) -> Result<()> {
        let micros = time(self.dnn, call)?;
        let share = (100.0 * bytes as f64 / micros / self.copy_rate).round();
        report(&format!("bandwidth/{name}"), "cudnnxx", micros, json!({"percent": share}));
        Ok(())
    }

    fn elementwise(&self, name: &str, dims: [usize; 2]) -> Result<()> {
        let dnn = self.dnn;
        let layout = Layout::packed(dims)?;
        let [x, other] = [pattern::<bf16>(dnn, layout, 1)?, pattern(dnn, layout, 2)?];
        let row = pattern::<bf16>(dnn, Layout::packed([dims[1]])?, 3)?;
        let mut y = Tensor::<bf16>::uninit(dnn, layout)?;
        let mut wide = Tensor::<f32>::uninit(dnn, layout)?;
        let mut narrow = Tensor::<F8E4M3>::uninit(dnn, layout)?;
        let mut turned =
            Tensor::<bf16>::uninit(dnn, Layout::packed([dims[1], dims[0]])?.transpose(0, 1)?)?;
        let n = layout.len();
        for (what, activation) in
            [("relu", Activation::Relu), ("gelu", Activation::Gelu), ("silu", Activation::SILU)]
        {
            self.case(&format!("{what}/{name}"), 4 * n, || dnn.activation(activation, &x, &mut y))?;
        }
        self.case(&format!("gelu-backward/{name}"), 6 * n, || {
            dnn.activation_backward(Activation::Gelu, &x, &other, &mut y)
        })?;
        self.case(&format!("mul/{name}"), 6 * n, || dnn.binary(BinaryOp::Mul, &x, &other, &mut y))?;
        self.case(&format!("add-row/{name}"), 4 * n, || {
            dnn.binary(BinaryOp::Add, &x, &row, &mut y)
        })?;
        self.case(&format!("to-f32/{name}"), 6 * n, || dnn.copy(&x, &mut wide))?;
        self.case(&format!("to-fp8/{name}"), 3 * n, || dnn.copy(&x, &mut narrow))?;
        self.case(&format!("transpose/{name}"), 4 * n, || dnn.copy(&x, &mut turned))
    }

    fn rows(&self, name: &str, dims: [usize; 2]) -> Result<()> {
        let dnn = self.dnn;
        let layout = Layout::packed(dims)?;
        let n = layout.len();
        let [x, dy] = [pattern::<bf16>(dnn, layout, 1)?, pattern(dnn, layout, 2)?];
        let mut y = Tensor::<bf16>::uninit(dnn, layout)?;
        for (what, kept) in
            [("sum-rows", [dims[0], 1]), ("sum-columns", [1, dims[1]]), ("sum-all", [1, 1])]
        {
            let mut sums = Tensor::<f32>::uninit(dnn, Layout::packed(kept)?)?;
            let bytes = 2 * n + 4 * kept[0] * kept[1];
            self.case(&format!("{what}/{name}"), bytes, || {
                dnn.reduce(Reduction::Sum, &x, &mut sums)
            })?;
        }
        let softmax = Softmax::over(1);
        self.case(&format!("softmax/{name}"), 4 * n, || dnn.softmax(&softmax, &x, &mut y))?;
        self.case(&format!("softmax-backward/{name}"), 6 * n, || {
            dnn.softmax_backward(&softmax, &x, &dy, &mut y)
        })?;
        self.norm(&format!("layer-norm/{name}"), Norm::layer(1), layout, [4, 6])?;
        let scale = pattern::<bf16>(dnn, Layout::packed([dims[1]])?, 3)?;
        self.case(&format!("rms-norm/{name}"), 4 * n, || {
            dnn.norm(&Norm::rms(1), &x, Affine::scale(&scale), Statistics::none(), &mut y)
        })
    }

    /// `bytes` are for each element, forward and backward.
    fn norm(&self, name: &str, norm: Norm, layout: Layout, bytes: [usize; 2]) -> Result<()> {
        let dnn = self.dnn;
        let [x, dy] = [pattern::<bf16>(dnn, layout, 1)?, pattern(dnn, layout, 2)?];
        let mut y = Tensor::<bf16>::uninit(dnn, layout)?;
        let parameter = |seed| pattern::<bf16>(dnn, norm.parameter_layout(&layout)?, seed);
        let [scale, bias, mut dscale, mut dbias] =
            [parameter(3)?, parameter(4)?, parameter(5)?, parameter(6)?];
        let statistic = || Tensor::<f32>::zeros(dnn, norm.statistics_layout(&layout)?);
        let [mut mean, mut inv_std] = [statistic()?, statistic()?];
        self.case(name, bytes[0] * layout.len(), || {
            dnn.norm(
                &norm,
                &x,
                Affine::new(&scale, &bias),
                Statistics::save(&mut mean, &mut inv_std),
                &mut y,
            )
        })?;
        self.case(&name.replacen('/', "-backward/", 1), bytes[1] * layout.len(), || {
            let gradients =
                NormGradients { dx: &mut y, dscale: &mut dscale, dbias: Some(&mut dbias) };
            dnn.norm_backward(&norm, &x, &scale, Saved::new(&mean, &inv_std), &dy, gradients)
        })
    }

    fn images(&self, name: &str, format: Format, other: Format) -> Result<()> {
        const DIMS: [usize; 4] = [160, 192, 60, 60];
        let dnn = self.dnn;
        let layout = Layout::new(DIMS, format)?;
        let n = layout.len();
        let x = pattern::<bf16>(dnn, layout, 1)?;
        let mut y = Tensor::<bf16>::uninit(dnn, Layout::new(DIMS, other)?)?;
        self.case(&format!("relayout/{name}"), 4 * n, || dnn.copy(&x, &mut y))?;
        let cropped = x.view().narrow(2, 1..58)?.narrow(3, 2..59)?;
        let mut inside =
            Tensor::<bf16>::uninit(dnn, Layout::new(cropped.layout().dims(), format)?)?;
        self.case(&format!("crop/{name}"), 4 * cropped.layout().len(), || {
            dnn.copy(&cropped, &mut inside)
        })?;
        for (what, kept) in [
            ("channels", [1, 192, 1, 1]),
            ("images", [160, 192, 1, 1]),
            ("pixels", [160, 1, 60, 60]),
        ] {
            let mut norms = Tensor::<f32>::uninit(dnn, Layout::new(kept, format)?)?;
            self.case(&format!("norm2-of-{what}/{name}"), 2 * n, || {
                dnn.reduce(Reduction::Norm2, &x, &mut norms)
            })?;
        }
        // The statistics of a batch are known only once all of it has been read, and no cache holds it.
        self.norm(&format!("batch-norm/{name}"), Norm::batch(), layout, [6, 10])?;
        self.norm(&format!("instance-norm/{name}"), Norm::instance(), layout, [4, 6])
    }
}

pub fn run() -> Result<()> {
    let dnn = &Cudnn::new(0)?;
    let layout = Layout::packed([110_000_000])?;
    let source = pattern::<bf16>(dnn, layout, 1)?;
    let mut copy = Tensor::<bf16>::uninit(dnn, layout)?;
    let micros = time(dnn, || copy.memory_mut().copy_from(source.memory()))?;
    report("bandwidth/copy", "cuda", micros, ().into());
    let meter = Meter { dnn, copy_rate: 4.0 * layout.len() as f64 / micros };
    meter.elementwise("even", [21_000, 5120])?;
    meter.elementwise("odd", [2111, 50_257])?;
    for dims in [[850_000, 128], [140_000, 768], [21_000, 5120], [2111, 50_257]] {
        meter.rows(&dims[1].to_string(), dims)?;
    }
    meter.images("nchw", Format::RowMajor, Format::ChannelsLast)?;
    meter.images("nhwc", Format::ChannelsLast, Format::RowMajor)
}
