//! Resizing and its gradient, as windows.

use crate::DataType::{F32, F64};
use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Fold, Id, Node, Pass, Sampled, Side, Sliding, Window};
use crate::params::{Interpolation, Resize};

/// On longer dims, `f32` would misplace a point by over a thousandth of a pixel.
const LONGEST_IN_F32: usize = 8192;

pub(super) fn resize(b: &mut Builder, node: &Node, resize: &Resize, pass: Pass) -> Result<Id> {
    let source = node.input(0);
    let layout = b.spec(node.result()).layout;
    let mut images = [b.dims(source), layout.dims().into()];
    if pass == Pass::Backward {
        images.reverse();
    }
    let taps = resize.interpolation.taps();
    let side = |axis: usize| {
        let [old, new] = [0, 1].map(|image| images[image][2 + axis]);
        let (before, scale, after) = placement(resize, axis, old as f64, new as f64);
        // PyTorch finds the nearest pixel in `f32`, whatever the data.
        let is_fine = old.max(new) > LONGEST_IN_F32 || (taps > 1 && b.data_type(source) == F64);
        // A product that should be whole must not fall just short.
        let scale = if taps == 1 && is_fine { scale * (1.0 + 2.0 * f64::EPSILON) } else { scale };
        let precision = if is_fine { F64 } else { F32 };
        Side::Sampled(Sampled {
            taps,
            before: before.into(),
            scale: scale.into(),
            after: after.into(),
            precision,
        })
    };
    let sides: Vec<_> = (0..layout.rank() - 2).map(side).collect();
    let (window, data_type) = match pass {
        // The maximum of one element is that element, in any type.
        Pass::Forward if taps == 1 => (Window::new(Fold::Max, &sides), b.data_type(source)),
        Pass::Forward => (Window::new(Fold::Sum, &sides), b.data_type(source).computed()),
        Pass::Backward => {
            (Window::new(Fold::Sum, &sides).transposed(), b.data_type(source).computed())
        }
    };
    b.window(window, &[source], data_type, layout)
}

/// New pixel `i` is at `(i + before) * scale + after` among the old ones.
fn placement(resize: &Resize, axis: usize, old: f64, new: f64) -> (f64, f64, f64) {
    let scale = resize.scales.map_or(old / new, |scales| 1.0 / scales[axis].get());
    let between_corners = if new > 1.0 { (old - 1.0) / (new - 1.0) } else { 1.0 };
    match (resize.interpolation, resize.align_corners) {
        (Interpolation::Nearest | Interpolation::NearestExact, true) => (0.0, between_corners, 0.5),
        (_, true) => (0.0, between_corners, 0.0),
        (Interpolation::Nearest, false) => (0.0, scale, 0.0),
        (Interpolation::NearestExact, false) => (0.5, scale, 0.0),
        (_, false) => (0.5, scale, -0.5),
    }
}

/// Each pixel is the mean of the old ones that are at most one new pixel away.
pub(super) fn upsample(b: &mut Builder, node: &Node) -> Result<Id> {
    let x = node.input(0);
    let sides = [Side::Sliding(Sliding { size: 3, stride: 2, padding: 1, dilation: 1 }); 2];
    b.window(
        Window::new(Fold::Mean, &sides).transposed(),
        &[x],
        b.data_type(x).computed(),
        b.spec(node.result()).layout,
    )
}
