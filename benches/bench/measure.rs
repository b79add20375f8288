//! Inputs, checksums and timing, each done as `benches/measure.py` does it.

use std::time::{Duration, Instant};

use anyhow::Result;
use cudnnxx::params::{BinaryOp, Reduction};
use cudnnxx::plan::Tuning;
use cudnnxx::{AsTensor, Cudnn, Element, Float, Layout, Options, Tensor};
use serde_json::{Value, json};

const PERIOD: usize = 8191;

pub const TUNING: Tuning = Tuning::within(Duration::from_millis(150));

/// The engines that the peers may use.
pub fn untuned() -> Options {
    Options::new().narrow_sums(true)
}

pub fn tuned() -> Result<Cudnn> {
    Ok(Cudnn::new(0)?.with_options(untuned().tuning(TUNING)))
}

/// For calls that are not replayed.
pub fn eager(dnn: &Cudnn) -> Cudnn {
    dnn.with_options(untuned().tuning(TUNING.with_host_cost()))
}

/// The numbers, from -1 to 1, that repeat through a pattern.
pub fn period(seed: usize) -> impl Iterator<Item = f64> + Clone {
    (0..PERIOD)
        .map(move |i| ((31 * i * i + 17 * i + 101 * seed * (i + 1)) % PERIOD) as f64 / 4095.0 - 1.0)
}

/// Numbers that look random, in row-major order of the dims, times `scale`.
pub fn scaled<T: Float>(dnn: &Cudnn, layout: Layout, seed: usize, scale: f64) -> Result<Tensor<T>> {
    let period = Tensor::from_host(
        dnn,
        Layout::packed([PERIOD])?,
        &period(seed).map(|x| T::from_f64(x * scale)).collect::<Vec<_>>(),
    )?;
    let (mut rows, mut tensor) = (
        Tensor::<T>::uninit(dnn, Layout::packed([layout.len().div_ceil(PERIOD), PERIOD])?)?,
        Tensor::uninit(dnn, layout)?,
    );
    dnn.copy(&period, &mut rows)?;
    dnn.copy(&Tensor::new(rows.memory(), Layout::packed(layout.dims())?)?, &mut tensor)?;
    Ok(tensor)
}

pub fn pattern<T: Float>(dnn: &Cudnn, layout: Layout, seed: usize) -> Result<Tensor<T>> {
    scaled(dnn, layout, seed, 1.0)
}

/// The scalar product with a pattern, and the norm.
pub fn checksum<T: Element>(dnn: &Cudnn, tensor: &dyn AsTensor<T>) -> Result<[f32; 2]> {
    let (layout, flat) = (Layout::packed(tensor.layout().dims())?, [tensor.layout().len()]);
    let (mut wide, mut products) =
        (Tensor::<f32>::uninit(dnn, layout)?, Tensor::uninit(dnn, layout)?);
    dnn.copy(tensor, &mut wide)?;
    dnn.binary(BinaryOp::Mul, &wide, &pattern(dnn, layout, 99)?, &mut products)?;
    let total = |reduction, terms: Tensor<f32>| -> Result<f32> {
        let mut total = Tensor::uninit(dnn, Layout::packed([1])?)?;
        dnn.reduce(reduction, &terms.reshape(flat)?, &mut total)?;
        Ok(total.to_host()?[0])
    };
    Ok([total(Reduction::Sum, products)?, total(Reduction::Norm2, wide)?])
}

/// The microseconds for each of `calls` calls in a row, and the wait for them.
pub fn round(dnn: &Cudnn, calls: usize, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    dnn.synchronize()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The median of nine rounds of about 3 ms, or of at least three calls, once warm.
pub fn time<E: Into<anyhow::Error>>(
    dnn: &Cudnn,
    mut call: impl FnMut() -> Result<(), E>,
) -> Result<f64> {
    let call = &mut || call().map_err(Into::into);
    round(dnn, 2, call)?;
    let calls = (3000.0 / round(dnn, 3, call)?).clamp(3.0, 300.0) as usize;
    Ok(median((0..9).map(|_| round(dnn, calls, call)).collect::<Result<_>>()?))
}

/// [`time`] without the host's cost: of a replay of ten calls.
pub fn time_replayed(dnn: &Cudnn, mut call: impl FnMut() -> cudnnxx::Result<()>) -> Result<f64> {
    let replay = dnn.record(|_| (0..10).try_for_each(|_| call()))?;
    Ok(time(dnn, || replay.replay())? / 10.0)
}

pub fn report(case: &str, implementation: &str, micros: f64, more: Value) {
    let mut line =
        json!({"case": case, "impl": implementation, "micros": (micros * 100.0).round() / 100.0});
    more.as_object().into_iter().flatten().for_each(|(key, value)| line[key] = value.clone());
    println!("{line}");
}

/// Reports a time with the checksum of the result.
pub fn checked<T: Element>(
    dnn: &Cudnn,
    case: &str,
    implementation: &str,
    micros: f64,
    result: &dyn AsTensor<T>,
) -> Result<()> {
    report(case, implementation, micros, json!({"checksum": checksum(dnn, result)?}));
    Ok(())
}
