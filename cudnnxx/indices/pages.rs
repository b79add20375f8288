//! The page table of a paged key and value cache.

use super::table::Table;
use crate::cuda::Stream;
use crate::data::sizes::narrow;
use crate::error::ensure;
use crate::launch::operand::{Lender, Operand};
use crate::params::PagesSpec;
use crate::{Layout, Result};

const OPERATION: &str = "page table";

/// Which pages of a cache hold each sequence's keys and values, in order.
#[derive(Debug)]
pub struct PageTable {
    spec: PagesSpec,
    table: Table,
    layout: Layout,
}

impl PageTable {
    /// A table that will always keep to `spec`. Entries that are left out are page 0. Blocks.
    pub fn new(
        stream: &impl AsRef<Stream>,
        spec: PagesSpec,
        pages: &[impl AsRef<[usize]>],
    ) -> Result<Self> {
        let layout = spec.layout()?;
        Ok(Self { spec, table: Table::new(stream.as_ref(), &entries(&spec, pages)?)?, layout })
    }

    /// The bounds.
    pub fn spec(&self) -> PagesSpec {
        self.spec
    }

    /// Changes the table for the launches and replays queued from now on. Does not block.
    pub fn set(&mut self, pages: &[impl AsRef<[usize]>]) -> Result<()> {
        self.table.write(&entries(&self.spec, pages)?)
    }

    pub(crate) fn lend<'a>(&'a self, lend: Lender<'_>, name: &'a str) -> Result<Operand<'a>> {
        lend.input_at(name, &self.table.buffer, 0, &self.layout)
    }
}

fn entries(spec: &PagesSpec, sequences: &[impl AsRef<[usize]>]) -> Result<Vec<i32>> {
    let &PagesSpec { batch, per_sequence, pages } = spec;
    ensure!(
        sequences.len() == batch,
        OPERATION,
        "it has {} rows for {batch} sequences",
        sequences.len()
    );
    let mut entries = vec![0; batch * per_sequence];
    for (sequence, row) in sequences.iter().map(AsRef::as_ref).enumerate() {
        ensure!(
            row.len() <= per_sequence,
            OPERATION,
            "sequence {sequence} has {} pages; the limit is {per_sequence}",
            row.len()
        );
        for (position, &page) in row.iter().enumerate() {
            ensure!(
                page < pages,
                OPERATION,
                "sequence {sequence} has page {page}, but the cache has {pages}"
            );
            entries[sequence * per_sequence + position] = narrow(OPERATION, page)?;
        }
    }
    Ok(entries)
}
