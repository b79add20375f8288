//! Seeded random problems through the one-call operations.

use cudnnxx::params::Diagonal;
use cudnnxx::*;
use fastrand::Rng;
use googletest::prelude::gtest;

use super::{convolution, elementwise, linear, norm, pooling};
use crate::attention::one_call;
use crate::reference::{self, activation::ALL, dense, norm::Kind};
use crate::support::*;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn dims(random: &mut Rng, rank: usize) -> Vec<usize> {
    let sizes: &[usize] = if rank > 4 { &[1, 2, 3, 4] } else { &[1, 2, 3, 5, 8, 16] };
    (0..rank).map(|_| if random.u8(..60) == 0 { 0 } else { pick(random, sizes) }).collect()
}

fn some_ones(random: &mut Rng, dims: &[usize]) -> Vec<usize> {
    dims.iter().map(|&dim| if dim > 0 && random.u8(..3) == 0 { 1 } else { dim }).collect()
}

fn convolution_case(random: &mut Rng) -> reference::convolution::Case {
    let (rank, groups) = (random.usize(1..=3), pick(random, &[1, 1, 1, 2, 8]));
    let mut each = |range: std::ops::Range<usize>| {
        (0..rank).map(|_| random.usize(range.clone())).collect::<Vec<_>>()
    };
    let (size, stride, dilation, before, after, spare) =
        (each(1..4), each(1..3), each(1..3), each(0..3), each(0..3), each(0..5));
    let spatial = (0..rank).map(|axis| (size[axis] - 1) * dilation[axis] + 1 + spare[axis]);
    let (channels, filters) = (pick(random, &[1, 2, 3, 8]), pick(random, &[1, 2, 5, 8]));
    let x = [pick(random, &[0, 1, 1, 2, 2, 3, 3]), channels * groups]
        .into_iter()
        .chain(spatial)
        .collect();
    let after = if random.u8(..4) == 0 { after } else { before.clone() };
    let w = [filters * groups, channels].into_iter().chain(size).collect();
    reference::convolution::Case {
        x,
        w,
        before,
        after,
        stride,
        dilation,
        flipped: random.u8(..8) == 0,
    }
}

fn attention_case(random: &mut Rng) -> reference::attention::Case {
    let (heads, tokens) = (
        pick(random, &[[1, 1], [2, 2], [4, 2], [3, 1]]),
        [0; 2].map(|_| pick(random, &[1, 5, 16, 37])),
    );
    let mut case = reference::attention::Case::new(
        random.usize(1..3),
        heads,
        tokens,
        pick(random, &[8, 20, 32]),
    );
    case.causal = pick(random, &[None, Some(Diagonal::TopLeft), Some(Diagonal::BottomRight)]);
    case.window = pick(random, &[None, None, Some(4)]).filter(|_| case.causal.is_some());
    case.lengths = (random.u8(..4) == 0)
        .then(|| tokens.map(|limit| (0..case.batch).map(|_| random.usize(..=limit)).collect()));
    case
}

fn problem<T: Float>(p: &Placer, random: &mut Rng) -> Result<()> {
    let rank = random.usize(1..=6);
    let shape = dims(random, rank);
    match random.u8(..16) {
        0 => convolution::forward::<T>(p, &convolution_case(random), None),
        1 | 2 => {
            convolution::forward::<T>(p, &convolution_case(random), Some(pick(random, &ALL[..8])))
        }
        3 => convolution::backward::<T>(p, &convolution_case(random)),
        4 => convolution::transposed::<T>(p, &convolution_case(random)),
        5 => linear::linear::<T>(p, dims(random, 4).try_into().unwrap(), pick(random, &ALL[..8])),
        6 => {
            let (batch, sizes) = (dims(random, rank / 3), dims(random, 3));
            linear::matmul::<T>(
                p,
                &[&some_ones(random, &batch), &sizes[..2]].concat(),
                &[&some_ones(random, &batch), &sizes[1..]].concat(),
            )
        }
        7 => {
            let (size, mode, stride) =
                (random.usize(1..4), pick(random, &reference::pooling::MODES), random.usize(1..4));
            let x = dims(random, 2)
                .into_iter()
                .chain((0..rank.div_ceil(2)).map(|_| size + random.usize(..4)))
                .collect();
            pooling::pool::<T>(
                p,
                &reference::pooling::Case {
                    x,
                    mode,
                    size,
                    stride,
                    padding: random.usize(..=size / 2),
                },
            )
        }
        8 => pooling::softmax::<T>(p, &shape, Some(random.usize(..rank)), random.bool()),
        9 => elementwise::activation::<T>(p, &shape, pick(random, &ALL)),
        10 => elementwise::unary::<T>(p, &shape, pick(random, &dense::UNARY[..8])),
        11 => elementwise::binary::<T>(
            p,
            [&some_ones(random, &shape), &some_ones(random, &shape)[rank / 4..], &shape],
            pick(random, &dense::BINARY[..7]),
        ),
        12 => elementwise::reduce::<T>(
            p,
            &shape,
            &some_ones(random, &shape),
            pick(random, &dense::REDUCTIONS),
        ),
        13 => elementwise::copy::<T>(p, &some_ones(random, &shape), &shape),
        14 => {
            let kind = pick(
                random,
                &[Kind::Batch, Kind::Instance, Kind::Layer(1), Kind::Layer(2), Kind::Rms(1)],
            );
            let x: Vec<_> = dims(random, 2 + rank / 3)
                .into_iter()
                .map(|dim| dim.max(1))
                .chain([pick(random, &[8, 13, 32])])
                .collect();
            norm::with_wide_parameters::<T>(p, &reference::norm::Case::new(kind, &x))
        }
        _ => one_call::check::<T>(p, &attention_case(random), &one_call::Extras::default()),
    }
}

/// Problems whose seeds are in `seeds`. None may be refused.
pub fn sweep(seeds: std::ops::Range<u64>) {
    let dnn = gpu();
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        let options = Options::new().deterministic(random.u8(..4) == 0);
        let p = Placer::new(
            &dnn.with_options(options),
            pick(random, &[STYLES[0], STYLES[1], Style::Wild, Style::Wild]),
            seed,
        );
        let problems = [
            problem::<f16> as fn(&Placer, &mut Rng) -> _,
            problem::<bf16>,
            problem::<f32>,
            problem::<f64>,
        ];
        record(pick(random, &problems)(&p, random), &p);
    }
}

/// Tests of `$count` problems each, which run side by side.
macro_rules! sweeps {
    ($first:expr, $count:expr) => {
        $crate::ops::sweep::sweeps!($first, $count; a 0 b 1 c 2 d 3 e 4 f 5 g 6 h 7 i 8 j 9);
    };
    ($first:expr, $count:expr; $($name:ident $part:literal)*) => {$(
        #[gtest]
        #[ignore = "needs a GPU"]
        fn $name() {
            let part: u64 = $part;
            $crate::ops::sweep::sweep($first + part * $count..$first + (part + 1) * $count);
        }
    )*};
}
pub(crate) use sweeps;

sweeps!(1, 100);
