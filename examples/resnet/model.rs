//! ResNet v1.5 in NHWC `f16`: one fused launch per convolution.

use cudnnxx::{
    Activation, AsTensor, AsTensorMut, Convolution, Cudnn, Epilogue, Layout, Pooling, Tensor, f16,
};

use super::checkpoint::{Checkpoint, Layer};

/// The weights are `L`: first as read from the file, then on the GPU.
pub struct ResNet<L = Weights> {
    stem: Conv<L>,
    blocks: Vec<Block<L>>,
    head: L,
}

struct Block<L> {
    first: Conv<L>,
    middle: Option<Conv<L>>,
    last: Conv<L>,
    shortcut: Option<Conv<L>>,
}

struct Conv<L> {
    parameters: Convolution,
    weights: L,
}

pub struct Weights {
    weight: Tensor<f16>,
    bias: Tensor<f16>,
}

impl ResNet<Layer> {
    /// The depth and the kind of block follow from the tensors' names.
    pub fn read(checkpoint: &Checkpoint<'_>) -> anyhow::Result<Self> {
        let conv = |conv: &str, norm: &str, stride| -> anyhow::Result<_> {
            let weights = checkpoint.folded(conv, norm)?;
            let padding = [weights.dims[2] / 2, weights.dims[3] / 2];
            Ok(Conv {
                parameters: Convolution::new().padding(padding).stride([stride; 2]),
                weights,
            })
        };
        let stem = conv("conv1", "bn1", 2)?;
        let bottleneck = checkpoint.has("layer1.0.conv3.") || checkpoint.has("layer1.0.bn3.");
        let (depth, strided) = if bottleneck { (3, 2) } else { (2, 1) };
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for number in 0..checkpoint.blocks(stage) {
                let name = format!("layer{stage}.{number}");
                let stride = if stage > 1 && number == 0 { 2 } else { 1 };
                let part = |i| {
                    conv(
                        &format!("{name}.conv{i}"),
                        &format!("{name}.bn{i}"),
                        if i == strided { stride } else { 1 },
                    )
                };
                let shortcut = || {
                    conv(&format!("{name}.downsample.0"), &format!("{name}.downsample.1"), stride)
                };
                blocks.push(Block {
                    first: part(1)?,
                    middle: bottleneck.then(|| part(2)).transpose()?,
                    last: part(depth)?,
                    shortcut: (number == 0 && (stage > 1 || bottleneck))
                        .then(shortcut)
                        .transpose()?,
                });
            }
        }
        Ok(Self { stem, blocks, head: checkpoint.linear("fc")? })
    }

    pub fn upload(&self, dnn: &Cudnn) -> cudnnxx::Result<ResNet> {
        let tensor = |dims: &[usize], values: &[f32]| {
            let values: Vec<_> = values.iter().copied().map(f16::from_f32).collect();
            Tensor::from_row_major(dnn, Layout::channels_last(dims)?, &values)
        };
        let weights = |layer: &Layer| -> cudnnxx::Result<_> {
            Ok(Weights {
                weight: tensor(&layer.dims, &layer.weight)?,
                bias: tensor(&layer.dims[..1], &layer.bias)?,
            })
        };
        let conv = |conv: &Conv<Layer>| {
            weights(&conv.weights).map(|weights| Conv { parameters: conv.parameters, weights })
        };
        let block = |block: &Block<Layer>| -> cudnnxx::Result<_> {
            Ok(Block {
                first: conv(&block.first)?,
                middle: block.middle.as_ref().map(conv).transpose()?,
                last: conv(&block.last)?,
                shortcut: block.shortcut.as_ref().map(conv).transpose()?,
            })
        };
        let blocks = self.blocks.iter().map(block).collect::<Result<_, _>>()?;
        Ok(ResNet { stem: conv(&self.stem)?, blocks, head: weights(&self.head)? })
    }
}

impl ResNet {
    pub fn classes(&self) -> usize {
        self.head.weight.dims()[0]
    }

    /// From `[batch, 3, height, width]` to `[batch, classes]`.
    pub fn forward(
        &self,
        dnn: &Cudnn,
        images: &dyn AsTensor<f16>,
        logits: &mut dyn AsTensorMut<f16>,
    ) -> cudnnxx::Result<()> {
        let relu = Epilogue::new().activation(Activation::Relu);
        let shrink = Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]);
        let mut x = self.stem.forward(dnn, images, relu)?;
        x = pool(dnn, &shrink, &x)?;
        for block in &self.blocks {
            let mut t = block.first.forward(dnn, &x, relu)?;
            if let Some(shortcut) = &block.shortcut {
                x = shortcut.forward(dnn, &x, Epilogue::new())?;
            }
            if let Some(middle) = &block.middle {
                t = middle.forward(dnn, &t, relu)?;
            }
            x = block.last.forward(dnn, &t, relu.residual(&x))?;
        }
        let features = pool(dnn, &Pooling::average(&x.dims()[2..]), &x)?.reshape(&x.dims()[..2])?;
        dnn.linear(&features, &self.head.weight, &Epilogue::new().bias(&self.head.bias), logits)
    }
}

impl Conv<Weights> {
    fn forward(
        &self,
        dnn: &Cudnn,
        x: &dyn AsTensor<f16>,
        epilogue: Epilogue<'_, f16>,
    ) -> cudnnxx::Result<Tensor<f16>> {
        let Weights { weight, bias } = &self.weights;
        let mut y =
            Tensor::uninit(dnn, self.parameters.output_layout(x.layout(), weight.layout())?)?;
        dnn.conv_fused(&self.parameters, x, weight, &epilogue.bias(bias), &mut y)?;
        Ok(y)
    }
}

fn pool(dnn: &Cudnn, pooling: &Pooling, x: &Tensor<f16>) -> cudnnxx::Result<Tensor<f16>> {
    let mut y = Tensor::uninit(dnn, pooling.output_layout(x.layout())?)?;
    dnn.pool(pooling, x, &mut y)?;
    Ok(y)
}
