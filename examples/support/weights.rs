//! Reads floats from safetensors files.

use anyhow::{Context, Result, bail};
use cudnnxx::{Element, bf16, f16};
use safetensors::{Dtype, SafeTensors};

pub fn parse(bytes: &[u8]) -> Result<SafeTensors<'_>> {
    SafeTensors::deserialize(bytes).context("it is truncated, or not a safetensors file")
}

/// The dims and the elements, as `T`, of the tensor `name` in one of `files`.
pub fn read<T: Element>(files: &[SafeTensors<'_>], name: &str) -> Result<(Vec<usize>, Vec<T>)> {
    fn convert<S: Element, T: Element>(bytes: &[u8]) -> Vec<T> {
        let elements = bytes.chunks_exact(size_of::<S>()).map(bytemuck::pod_read_unaligned::<S>);
        elements.map(|element| T::from_f64(element.to_f64())).collect()
    }
    let tensor = files.iter().find_map(|file| file.tensor(name).ok());
    let tensor = tensor.with_context(|| format!("the tensor `{name}` is missing"))?;
    let elements = match tensor.dtype() {
        Dtype::F32 => convert::<f32, T>(tensor.data()),
        Dtype::F16 => convert::<f16, T>(tensor.data()),
        Dtype::BF16 => convert::<bf16, T>(tensor.data()),
        other => bail!("the tensor `{name}` is {other:?}, not F32, F16 or BF16"),
    };
    Ok((tensor.shape().to_vec(), elements))
}
