//! Makes the tensors of one problem, plainly or as awkwardly as frameworks do.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;

use cudnnxx::{Cudnn, Element, Format, Layout, Result};
use fastrand::Rng;

use super::{Array, Guarded};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Packed(Format),
    /// Any order of dims, gaps, offsets, odd strides on size-1 dims, and inputs that repeat.
    Wild,
}

pub const STYLES: [Style; 3] =
    [Style::Packed(Format::RowMajor), Style::Packed(Format::ChannelsLast), Style::Wild];

pub struct Placer {
    dnn: Cudnn,
    style: Style,
    seed: u64,
    random: RefCell<Rng>,
    /// For failure messages.
    placed: RefCell<Vec<(Layout, usize)>>,
}

impl Placer {
    pub fn new(dnn: &Cudnn, style: Style, seed: u64) -> Self {
        Self {
            dnn: dnn.clone(),
            style,
            seed,
            random: Rng::with_seed(seed).into(),
            placed: RefCell::default(),
        }
    }

    pub fn plain(dnn: &Cudnn) -> Self {
        Self::new(dnn, STYLES[0], 0)
    }

    /// One for each style.
    pub fn each(dnn: &Cudnn) -> [Self; 3] {
        STYLES.map(|style| Self::new(dnn, style, 1))
    }

    pub fn values<T: Element>(&self, dims: &[usize]) -> Array {
        Array::random::<T>(dims, self.random.borrow_mut().u64(..))
    }

    /// Random values, also returned.
    pub fn input<T: Element>(&self, dims: &[usize]) -> Result<(Guarded<T>, Array)> {
        let (layout, shift) = self.layout(dims, true)?;
        let tensor = Guarded::shifted(&self.dnn, layout, shift, Some(&self.values::<T>(dims)))?;
        let values = tensor.read()?;
        Ok((tensor, values))
    }

    pub fn holding<T: Element>(&self, values: &Array) -> Result<Guarded<T>> {
        let (layout, shift) = self.layout(&values.dims, false)?;
        Guarded::shifted(&self.dnn, layout, shift, Some(values))
    }

    /// Full of NaN.
    pub fn output<T: Element>(&self, dims: &[usize]) -> Result<Guarded<T>> {
        let (layout, shift) = self.layout(dims, false)?;
        Guarded::shifted(&self.dnn, layout, shift, None)
    }

    fn layout(&self, dims: &[usize], may_repeat: bool) -> Result<(Layout, usize)> {
        let placed = match self.style {
            Style::Packed(format) => (Layout::new(dims, format)?, 0),
            Style::Wild => wild(&mut self.random.borrow_mut(), dims, may_repeat)?,
        };
        let mut log = self.placed.borrow_mut();
        if log.len() == 10 {
            log.remove(0);
        }
        log.push(placed);
        Ok(placed)
    }
}

fn wild(random: &mut Rng, dims: &[usize], may_repeat: bool) -> Result<(Layout, usize)> {
    let mut inner_to_outer: Vec<_> = (0..dims.len()).rev().collect();
    match random.u8(..4) {
        0 => random.shuffle(&mut inner_to_outer),
        1 | 2 if dims.len() > 2 => inner_to_outer[..dims.len() - 1].rotate_right(1),
        _ => {}
    }
    let (gapped, repeated) = (random.usize(..=3 * dims.len()), random.usize(..=8 * dims.len()));
    let (mut strides, mut extent) = (vec![0; dims.len()], 1);
    for axis in inner_to_outer {
        extent += if axis == gapped { [1, 8][random.usize(..2)] } else { 0 };
        strides[axis] = match dims[axis] {
            1 => [0, 1, extent, 999][random.usize(..4)],
            _ if may_repeat && axis == repeated => 0,
            _ => extent,
        };
        extent *= dims[axis].max(1);
    }
    Ok((Layout::strided(dims, strides)?, [0, 0, 0, 0, 0, 1, 2, 8][random.usize(..8)]))
}

impl Deref for Placer {
    type Target = Cudnn;

    fn deref(&self) -> &Cudnn {
        &self.dnn
    }
}

impl fmt::Debug for Placer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.style, self.seed)?;
        if self.style == Style::Wild {
            write!(f, ", last {:?}", self.placed.borrow())?;
        }
        Ok(())
    }
}
