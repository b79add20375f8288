//! ResNet v1.5 in NHWC `f16`: one fused launch per convolution.

use cudnnxx::{
    Activation, AsTensor, AsTensorMut, Convolution, Cudnn, Epilogue, Layout, Pooling, Tensor, f16,
};

use super::checkpoint::{Checkpoint, Layer};

/// The weights are `L`: first as read from the file, then on the GPU.
pub struct ResNet<L = Weights> {
    stem: Conv<L>,
    /// The first block, if it can be folded.
    folded: Option<Folded<L>>,
    blocks: Vec<Block<L>>,
    head: L,
}

struct Block<L> {
    first: Conv<L>,
    middle: Option<Conv<L>>,
    last: Conv<L>,
    shortcut: Option<Conv<L>>,
}

/// A block whose last convolution does its shortcut's work too. The sum of two 1x1 convolutions is
/// one 2x1 convolution of an image with their inputs as its rows. That spares writing the
/// shortcut's result and reading it back.
struct Folded<L> {
    first: Conv<L>,
    middle: Conv<L>,
    last: Conv<L>,
}

#[derive(Clone)]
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
        let folded = Folded::new(&blocks[0]);
        blocks.drain(..usize::from(folded.is_some()));
        Ok(Self { stem, folded, blocks, head: checkpoint.linear("fc")? })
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
        let folded =
            self.folded.as_ref().map(|Folded { first, middle, last }| -> cudnnxx::Result<_> {
                Ok(Folded { first: conv(first)?, middle: conv(middle)?, last: conv(last)? })
            });
        let folded = folded.transpose()?;
        Ok(ResNet { stem: conv(&self.stem)?, folded, blocks, head: weights(&self.head)? })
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
        x = match &self.folded {
            Some(block) => block.forward(dnn, &shrink, x)?,
            None => pool(dnn, &shrink, &x)?,
        };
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

impl Folded<Layer> {
    /// None unless the shortcut and the last convolution are 1x1, and have as many channels.
    fn new(block: &Block<Layer>) -> Option<Self> {
        let (middle, shortcut) = (block.middle.as_ref()?, &block.shortcut.as_ref()?.weights);
        let mut last = block.last.clone();
        let Layer { dims, weight, bias } = &mut last.weights;
        if *dims != shortcut.dims || dims[2..] != [1, 1] {
            return None;
        }
        dims[2] = 2;
        *weight = weight.iter().zip(&shortcut.weight).flat_map(|(&a, &b)| [a, b]).collect();
        bias.iter_mut().zip(&shortcut.bias).for_each(|(a, b)| *a += b);
        Some(Self { first: block.first.clone(), middle: middle.clone(), last })
    }
}

impl Folded<Weights> {
    /// Pools `x`, and runs the block on that.
    fn forward(
        &self,
        dnn: &Cudnn,
        pooling: &Pooling,
        x: Tensor<f16>,
    ) -> cudnnxx::Result<Tensor<f16>> {
        let relu = Epilogue::new().activation(Activation::Relu);
        let pooled = pooling.output_layout(x.layout())?;
        let [n, c, h, w] = std::array::from_fn(|axis| pooled.dims()[axis]);
        let mut both = Tensor::uninit(dnn, Layout::nhwc([2 * n, c, h, w])?)?;
        dnn.pool(pooling, &x, &mut both.view_mut().narrow(0, n..2 * n)?)?;
        drop(x);
        let t = self.first.forward(dnn, &both.view().narrow(0, n..2 * n)?, relu)?;
        self.middle.write(dnn, &t, relu, &mut both.view_mut().narrow(0, 0..n)?)?;
        drop(t);
        let rows = Tensor::new(both.memory(), Layout::nhwc([1, c, 2, n * h * w])?)?;
        let y = self.last.forward(dnn, &rows, relu)?;
        let layout = Layout::nhwc([n, y.dims()[1], h, w])?;
        Tensor::new(y.into_memory(), layout)
    }
}

impl Conv<Weights> {
    fn forward(
        &self,
        dnn: &Cudnn,
        x: &dyn AsTensor<f16>,
        epilogue: Epilogue<'_, f16>,
    ) -> cudnnxx::Result<Tensor<f16>> {
        let layout = self.parameters.output_layout(x.layout(), self.weights.weight.layout())?;
        let mut y = Tensor::uninit(dnn, layout)?;
        self.write(dnn, x, epilogue, &mut y).map(|()| y)
    }

    fn write(
        &self,
        dnn: &Cudnn,
        x: &dyn AsTensor<f16>,
        epilogue: Epilogue<'_, f16>,
        y: &mut dyn AsTensorMut<f16>,
    ) -> cudnnxx::Result<()> {
        let Weights { weight, bias } = &self.weights;
        dnn.conv_fused(&self.parameters, x, weight, &epilogue.bias(bias), y)
    }
}

fn pool(dnn: &Cudnn, pooling: &Pooling, x: &Tensor<f16>) -> cudnnxx::Result<Tensor<f16>> {
    let mut y = Tensor::uninit(dnn, pooling.output_layout(x.layout())?)?;
    dnn.pool(pooling, x, &mut y)?;
    Ok(y)
}
