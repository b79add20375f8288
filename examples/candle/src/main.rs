//! cudnnxx as candle's custom operations: checks them, then times them beside stock candle.

mod bridge;
mod check;
mod layers;
mod ops;
mod race;

fn main() -> anyhow::Result<()> {
    let gpu = candle_core::Device::new_cuda(0)?;
    let checked = check::all(&gpu);
    race::all(&gpu).and(checked)
}
