//! The model on the GPU, and one replay of it.

use anyhow::Result;
use cudnnxx::indices::{Lengths, PageTable};
use cudnnxx::{Cudnn, Float, Layout, Replay, Tensor};

use crate::config::Config;
use crate::network::{Network, PAGE, Sizes};
use crate::weights::{Matrix, Weights};

/// The tensors that all steps share.
pub struct Model<T: Float> {
    weights: Weights<Tensor<T>>,
    angles: [Tensor<f32>; 2],
    caches: Vec<Tensor<T>>,
}

impl<T: Float> Model<T> {
    pub fn upload(
        dnn: &Cudnn,
        config: &Config,
        weights: &Weights<Matrix<T>>,
        sizes: Sizes,
    ) -> Result<Self> {
        let table = |function: fn(f64) -> f64| {
            let row = |position| {
                config
                    .frequencies
                    .iter()
                    .map(move |frequency| function(frequency * position as f64) as f32)
            };
            let elements: Vec<_> = (0..sizes.longest()).flat_map(row).collect();
            Tensor::from_host(
                dnn,
                Layout::packed([sizes.longest(), config.frequencies.len()])?,
                &elements,
            )
        };
        let cache = Layout::packed(sizes.cache(config))?;
        Ok(Self {
            weights: weights.map(|matrix| {
                Ok(Tensor::from_host(dnn, Layout::packed(matrix.dims)?, &matrix.elements)?)
            })?,
            angles: [table(f64::cos)?, table(f64::sin)?],
            caches: (0..2 * config.layers)
                .map(|_| Tensor::uninit(dnn, cache))
                .collect::<Result<_, _>>()?,
        })
    }
}

/// The `tokens` of a sequence that follow its first `start`, and the pages that it has.
#[derive(Clone, Copy, Default)]
pub struct Piece<'a> {
    pub tokens: &'a [u32],
    pub start: usize,
    pub pages: &'a [usize],
}

/// A replay of the network, with what changes from one run to the next.
pub struct Step {
    pub sizes: Sizes,
    replay: Replay,
    indices: Tensor<i32>,
    lengths: [Lengths; 2],
    pages: PageTable,
    pub logits: Tensor<f32>,
    next: Tensor<i32>,
}

impl Step {
    pub fn record<T: Float>(
        dnn: &Cudnn,
        model: &mut Model<T>,
        network: &Network<T>,
        sizes: Sizes,
    ) -> Result<Self> {
        let graph = &network.graph;
        let batch = sizes.pages.batch;
        let indices = Tensor::zeros(dnn, *graph.layout(network.indices)?)?;
        let [queries, keys] = sizes.lengths().map(|spec| Lengths::new(dnn, spec, &vec![0; batch]));
        let lengths = [queries?, keys?];
        let pages = PageTable::new(dnn, sizes.pages, &vec![[]; batch])?;
        let mut logits = Tensor::uninit(dnn, *graph.layout(network.logits)?)?;
        let mut next = Tensor::uninit(dnn, *graph.layout(network.next)?)?;
        let plan = dnn.plan(graph)?;
        let replay = dnn.record(|_| {
            let mut launch = plan.bind();
            for (&input, weight) in network.weights.iter().zip(model.weights.iter()) {
                launch.input(input, weight);
            }
            for (&output, cache) in network.caches.iter().zip(&mut model.caches) {
                launch.output(output, cache);
            }
            launch
                .input(network.angles[0], &model.angles[0])
                .input(network.angles[1], &model.angles[1]);
            launch
                .lengths(network.lengths[0], &lengths[0])
                .lengths(network.lengths[1], &lengths[1]);
            launch.input(network.indices, &indices).pages(network.pages, &pages);
            launch.output(network.logits, &mut logits).output(network.next, &mut next).launch()
        })?;
        Ok(Self { sizes, replay, indices, lengths, pages, logits, next })
    }

    /// Appends each piece to the cache, and gives the likeliest token after it. An empty piece does nothing.
    pub fn run(&mut self, pieces: &[Piece<'_>]) -> Result<Vec<u32>> {
        let width = self.sizes.tokens;
        let rows = pieces.len() * width;
        let mut indices = vec![0; 3 * rows + pieces.len()];
        // A row that is negative is not written.
        indices[2 * rows..3 * rows].fill(-1);
        for (sequence, piece) in pieces.iter().enumerate() {
            for (at, &token) in piece.tokens.iter().enumerate() {
                let row = sequence * width + at;
                let position = piece.start + at;
                indices[row] = token.try_into()?;
                indices[rows + row] = position.try_into()?;
                indices[2 * rows + row] =
                    (piece.pages[position / PAGE] * PAGE + position % PAGE).try_into()?;
                indices[3 * rows + sequence] = row.try_into()?;
            }
        }
        self.indices.memory_mut().copy_from_host(&indices)?;
        self.lengths[0].set(&pieces.iter().map(|piece| piece.tokens.len()).collect::<Vec<_>>())?;
        self.lengths[1].set(
            &pieces.iter().map(|piece| piece.start + piece.tokens.len()).collect::<Vec<_>>(),
        )?;
        self.pages.set(&pieces.iter().map(|piece| piece.pages).collect::<Vec<_>>())?;
        self.replay.replay()?;
        Ok(self.next.to_host()?.into_iter().map(i32::cast_unsigned).collect())
    }
}
