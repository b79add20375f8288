//! The lengths of a batch of sequences, for attention.

use parking_lot::Mutex;

use super::table::Table;
use crate::cuda::Stream;
use crate::data::sizes::narrow;
use crate::error::ensure;
use crate::launch::operand::{Lender, Operand};
use crate::params::LengthsSpec;
use crate::{Layout, Result};

const OPERATION: &str = "lengths";
/// How many different strides between tokens the ragged tensors of one `Lengths` can have.
const MAX_STRIDES: usize = 15;

/// How many tokens each sequence of a batch has. Attention ignores the others.
#[derive(Debug)]
pub struct Lengths {
    spec: LengthsSpec,
    lengths: Vec<usize>,
    /// A row of lengths, then a row of offsets for each of `strides`.
    table: Table,
    strides: Mutex<Vec<usize>>,
    layouts: [Layout; 2],
}

impl Lengths {
    /// Lengths that will always keep to `spec`. Blocks.
    pub fn new(stream: &impl AsRef<Stream>, spec: LengthsSpec, lengths: &[usize]) -> Result<Self> {
        let layouts = spec.layouts()?;
        let table = Table::new(stream.as_ref(), &rows(&spec, lengths, &[])?)?;
        Ok(Self { spec, lengths: lengths.to_vec(), table, strides: Mutex::default(), layouts })
    }

    /// The bounds.
    pub fn spec(&self) -> LengthsSpec {
        self.spec
    }

    /// The length of each sequence.
    pub fn get(&self) -> &[usize] {
        &self.lengths
    }

    /// Changes the lengths for the launches and replays queued from now on. Does not block.
    pub fn set(&mut self, lengths: &[usize]) -> Result<()> {
        self.table.write(&rows(&self.spec, lengths, self.strides.get_mut())?)?;
        self.lengths.copy_from_slice(lengths);
        Ok(())
    }

    /// Makes every sequence longer, as [`set`](Self::set) would.
    pub fn advance(&mut self, tokens: usize) -> Result<()> {
        self.set(
            &self.lengths.iter().map(|length| length.saturating_add(tokens)).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn lend<'a>(&'a self, lend: Lender<'_>, name: &'a str) -> Result<Operand<'a>> {
        lend.input_at(name, &self.table.buffer, 0, &self.layouts[0])
    }

    /// Lends where each ragged sequence starts, in a tensor with `stride` between its tokens.
    pub(crate) fn lend_offsets<'a>(
        &'a self,
        lend: Lender<'_>,
        name: &'a str,
        stride: usize,
    ) -> Result<Operand<'a>> {
        let mut strides = self.strides.lock();
        let row = strides.iter().position(|&known| known == stride).unwrap_or(strides.len());
        if row == strides.len() {
            ensure!(
                row < MAX_STRIDES,
                OPERATION,
                "their tensors have over {MAX_STRIDES} different strides between tokens"
            );
            narrow::<i32>(OPERATION, stride.saturating_mul(self.spec.tokens.unwrap_or(0)))?;
            // The rows in use get the numbers that they have.
            let numbers = rows(&self.spec, &self.lengths, &[&strides[..], &[stride]].concat())?;
            self.table.buffer.alias().initialise(&numbers)?;
            strides.push(stride);
        }
        lend.input_at(name, &self.table.buffer, (row + 1) * pitch(&self.spec), &self.layouts[1])
    }
}

/// Each row starts on a 16-byte boundary.
fn pitch(spec: &LengthsSpec) -> usize {
    (spec.batch + 1).next_multiple_of(4)
}

/// Checks `lengths`, and gives the whole table.
fn rows(spec: &LengthsSpec, lengths: &[usize], strides: &[usize]) -> Result<Vec<i32>> {
    let &LengthsSpec { batch, limit, tokens } = spec;
    ensure!(lengths.len() == batch, OPERATION, "there are {} for {batch} sequences", lengths.len());
    let mut numbers = vec![0; pitch(spec) * if tokens.is_some() { 1 + MAX_STRIDES } else { 1 }];
    let mut end = 0;
    for (sequence, &length) in lengths.iter().enumerate() {
        ensure!(
            length <= limit,
            OPERATION,
            "sequence {sequence} has {length} tokens; the limit is {limit}"
        );
        end += length;
        let room = tokens.unwrap_or(usize::MAX);
        ensure!(
            end <= room,
            OPERATION,
            "sequence {sequence} ends at token {end}; there is room for {room}"
        );
        numbers[sequence] = narrow(OPERATION, length)?;
        for (row, stride) in strides.iter().enumerate() {
            numbers[(row + 1) * pitch(spec) + sequence + 1] = narrow(OPERATION, end * stride)?;
        }
    }
    Ok(numbers)
}
