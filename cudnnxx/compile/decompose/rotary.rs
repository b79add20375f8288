//! Rotary embedding, as elementwise work on the two members of each pair.

use crate::Result;
use crate::compile::build::Builder;
use crate::graph::{Id, Node, Pass};
use crate::params::Rotary;

pub(super) fn rotate(b: &mut Builder, node: &Node, rotary: Rotary, pass: Pass) -> Result<Id> {
    let x = node.input(0);
    let size = b.dims(x)[3];
    let pairs = b.dims(node.input(1)).last().copied().unwrap_or(0);
    let mut turned = b.slice(x, 3, 0..2 * pairs)?;
    let whole = b.dims(turned);
    // The members of a pair are along this dim.
    let mut axis = 3;
    if rotary == Rotary::Interleaved {
        turned = b.reshape(turned, &[&whole[..3], &[pairs, 2]].concat())?;
        axis = 4;
    }
    let half = b.dims(turned)[axis] / 2;
    let first = b.slice(turned, axis, 0..half)?;
    let second = b.slice(turned, axis, half..2 * half)?;
    let [cos, sin] = tables(b, node, &b.dims(first))?;
    let [first_cos, first_sin, second_cos, second_sin] =
        [b.mul(first, cos)?, b.mul(first, sin)?, b.mul(second, cos)?, b.mul(second, sin)?];
    let members = match pass {
        Pass::Forward => [b.sub(first_cos, second_sin)?, b.add(second_cos, first_sin)?],
        Pass::Backward => [b.add(first_cos, second_sin)?, b.sub(second_cos, first_sin)?],
    };
    let turned = b.concat(&members, axis)?;
    let turned = b.reshape(turned, &whole)?;
    if 2 * pairs == size {
        return Ok(turned);
    }
    let rest = b.slice(x, 3, 2 * pairs..size)?;
    let rest = b.cast(rest, b.data_type(turned))?;
    b.concat(&[turned, rest], 3)
}

/// The cosines and the sines, which broadcast to `dims`.
fn tables(b: &mut Builder, node: &Node, dims: &[usize]) -> Result<[Id; 2]> {
    let lifted = |b: &mut Builder, x: Id, own: [usize; 4]| {
        b.reshape(x, &[&own[..], &[1][..dims.len() - 4]].concat())
    };
    let mut tables = [node.input(1), node.input(2)];
    for table in &mut tables {
        let own = b.dims(*table);
        let sequences = if own.len() == 3 { own[0] } else { 1 };
        *table = lifted(b, *table, [sequences, 1, own[own.len() - 2], dims[3]])?;
    }
    let Some(positions) = node.find("positions") else {
        return Ok([b.slice(tables[0], 2, 0..dims[2])?, b.slice(tables[1], 2, 0..dims[2])?]);
    };
    // An index for each head gives the gathers the index space of the rest, so that they fuse.
    let index = lifted(b, positions, [b.dims(positions)[0], 1, dims[2], 1])?;
    let index = b.broadcast(index, &[&dims[..3], &[1, 1][..dims.len() - 3]].concat())?;
    Ok([b.gather(tables[0], &[(2, index)])?, b.gather(tables[1], &[(2, index)])?])
}
