//! Convolutions, on cuDNN in the first form that it takes.

use super::few_channels::Blocks;
use super::{Chain, Selector, depthwise, unfolded};
use crate::DataType::{self, Bf16, F16, F32, F64, I8, U8};
use crate::compile::Purpose;
use crate::graph::{Id, Node, Op};
use crate::layout::Dims;
use crate::params::{Direction, result_format};
use crate::{Convolution, Format, Layout, Result, TensorSpec};

/// The most elements of a part of a large batch. cuDNN has few engines for more.
const LARGEST_PART: usize = (1 << 30) - 1;

/// `f32` holds every sum of so many products of `i8`.
const MOST_EXACT_TERMS: usize = 1 << 10;

impl Selector<'_> {
    pub(super) fn convolution(
        &mut self,
        chain: &Chain,
        conv: &Convolution,
        direction: Direction,
    ) -> Result<()> {
        let product = chain.product();
        let [a, b, result] = [product.input(0), product.input(1), product.result()];
        let [x, w, y] = direction.arrange([a, b, result]);
        let has_one_pixel = |id: Id| self.b.dims(id)[2..].iter().all(|&dim| dim == 1);
        let rank = self.b.dims(x).len() - 2;
        let is_unpadded = conv.window.before.get(rank).iter().all(|&padding| padding == 0);
        let may_leave_cudnn = self.target.purpose != Purpose::Engines;
        if may_leave_cudnn
            && conv.groups == 1
            && is_unpadded
            && [x, w, y].into_iter().all(has_one_pixel)
        {
            return self.as_matmul(chain, direction);
        }
        if may_leave_cudnn && depthwise::suits(&self.b, conv, direction, [x, w, y]) {
            let result = depthwise::convolution(&mut self.b, product, conv, direction)?;
            return chain.replace_product(&mut self.b, result);
        }
        if let Some(blocks) = Blocks::of(&self.b, product, self.target).filter(|_| may_leave_cudnn)
        {
            let rearranged = blocks.convolution(&mut self.b, product)?;
            self.b.graph.nodes.push(rearranged);
            return chain.keep_followers(&mut self.b);
        }
        let batch = self.b.dims(x)[0];
        let stored = self.b.data_type(result);
        let sample = self.b.len(x).max(self.b.len(y)) / batch;
        if batch > 1 && sample * batch > LARGEST_PART {
            let most = (LARGEST_PART / sample).max(1);
            let whole =
                self.in_batches(product, direction, batch.div_ceil(batch.div_ceil(most)))?;
            return chain.replace_product(&mut self.b, whole);
        }

        // cuDNN gives sums of integers only as `f32`, which is what most readers compute in anyway.
        let needs_integers = |&reader: &usize| match &self.nodes[reader] {
            node @ Node { op: Op::Pointwise(_, F32), .. } => {
                !matches!(self.b.data_type(node.result()), F32 | F16 | Bf16 | I8 | U8)
            }
            _ => true,
        };
        let is_short = self.b.len(w) / self.b.dims(w)[0] <= MOST_EXACT_TERMS;
        let may_be_float = is_short || !self.b.uses.readers(result).iter().any(needs_integers);
        let written = if stored.is_integer() && may_be_float { F32 } else { stored };

        // Work that needs a pass of its own after the chain takes the followers along for nothing.
        let next = self.b.uses.only_reader(chain.result()).map(|position| &self.nodes[position].op);
        let fuses = chain.has_followers()
            && !next.is_some_and(|op| matches!(op, Op::Pointwise(..)) && !op.is_cast());
        let own = result_format(&self.b.spec(a).layout, &self.b.spec(b).layout);
        let fused_forms = [(true, own), (true, Format::ChannelsLast)].into_iter().filter(|_| fuses);
        for (fused, format) in fused_forms
            .chain([own, Format::ChannelsLast, Format::RowMajor].map(|format| (false, format)))
        {
            let spec_for = |this: &Self, role: &str, id: Id| {
                let data_type = if role == "result" { written } else { this.b.data_type(id) };
                Ok(TensorSpec::of(data_type, Layout::new(this.b.dims(id), format)?))
            };
            if self.offer(chain.offered(fused), &spec_for)?.is_taken() {
                return if fused { Ok(()) } else { chain.keep_followers(&mut self.b) };
            }
        }

        let new = match self.b.data_type(a) {
            _ if !conv.window.is_symmetric(rank) && direction == Direction::BackwardFilter => {
                self.padded_first(product, conv)?
            }
            F32 | F64 => unfolded::convolution(&mut self.b, product, conv, direction)?,
            _ => {
                let wide = if stored.is_integer() { F64 } else { F32 };
                let factors = [self.b.cast(a, wide)?, self.b.cast(b, wide)?];
                let result = self.again(product, factors, wide, &self.b.dims(result))?;
                if stored.is_integer() { self.b.cast(result, stored)? } else { result }
            }
        };
        chain.replace_product(&mut self.b, new)
    }

    /// `product` on other factors.
    fn again(
        &mut self,
        product: &Node,
        factors: [Id; 2],
        stored: DataType,
        dims: &[usize],
    ) -> Result<Id> {
        let inputs = [0, 1].map(|position| (product.inputs[position].0, factors[position]));
        let layout = self.b.spec(product.result()).layout.like(dims)?;
        Ok(self.b.push(product.op.clone(), &inputs, TensorSpec::of(stored, layout)))
    }

    /// For images of one pixel. The followers move onto the matrices, so that they can still fuse.
    fn as_matmul(&mut self, chain: &Chain, direction: Direction) -> Result<()> {
        let product = chain.product();
        let b = &mut self.b;
        let mut left = b.reshape(product.input(0), &b.dims(product.input(0))[..2])?;
        let mut right = b.reshape(product.input(1), &b.dims(product.input(1))[..2])?;
        match direction {
            Direction::Forward => right = b.transposed(right)?,
            Direction::BackwardData => {}
            Direction::BackwardFilter => (left, right) = (b.transposed(right)?, left),
        }
        let mut result = b.matmul(left, right, b.data_type(product.result()))?;
        for follower in chain.followers() {
            let mut inputs = vec![("x", result)];
            if let Some(&(role, addend)) = follower.inputs.get(1) {
                inputs.push((role, b.reshape(addend, &b.dims(addend)[..2])?));
            }
            let spec = TensorSpec::of(b.data_type(follower.result()), b.spec(result).layout);
            result = b.push(follower.op.clone(), &inputs, spec);
        }
        let result = b.reshape(result, &b.dims(chain.result()))?;
        b.replace(chain.result(), result);
        Ok(())
    }

    /// `product` on `size` samples at a time.
    fn in_batches(&mut self, product: &Node, direction: Direction, size: usize) -> Result<Id> {
        let [a, b] = [0, 1].map(|position| product.input(position));
        let batch = self.b.dims(a)[0];
        let sums = direction == Direction::BackwardFilter;
        let mut parts = Vec::new();
        for range in (0..batch).step_by(size).map(|start| start..batch.min(start + size)) {
            let mut dims = self.b.dims(product.result());
            let first = self.b.slice(a, 0, range.clone())?;
            let second = if sums { self.b.slice(b, 0, range.clone())? } else { b };
            dims[0] = if sums { dims[0] } else { range.len() };
            parts.push(self.again(
                product,
                [first, second],
                self.b.data_type(product.result()),
                &dims,
            )?);
        }
        match sums {
            true => parts[1..].iter().try_fold(parts[0], |total, &part| self.b.add(total, part)),
            false => self.b.concat(&parts, 0),
        }
    }

    /// A filter gradient, on a copy of `x` that holds the padding.
    fn padded_first(&mut self, product: &Node, conv: &Convolution) -> Result<Id> {
        let mut x = product.input(0);
        let rank = self.b.dims(x).len() - 2;
        for (axis, (&before, &after)) in
            (2..).zip(conv.window.before.get(rank).iter().zip(conv.window.after.get(rank)))
        {
            x = self.b.padded(x, axis, before, before + self.b.dims(x)[axis] + after)?;
        }
        let op = Op::Convolution(conv.padding(Dims::from_elem(0, rank)), Direction::BackwardFilter);
        Ok(self.b.push(op, &[("x", x), product.inputs[1]], self.b.spec(product.result())))
    }
}
