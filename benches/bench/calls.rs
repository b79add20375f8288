//! The host's cost of one tiny convolution, whose pointers change on every call.

use anyhow::{Context, Result};
use cudnnxx::cuda::DeviceBuffer;
use cudnnxx::{Convolution, Cudnn, Graph, Layout, Tensor, f16};

use crate::measure::{checked, eager, median, pattern, round};
use crate::raw;

const SETS: usize = 16;

pub fn run() -> Result<()> {
    let (dnn, conv) = (&eager(&Cudnn::new(0)?), Convolution::new());
    let (image, filter) = (Layout::nhwc([1, 32, 8, 8])?, Layout::nhwc([32, 32, 1, 1])?);
    let xs = (0..SETS).map(|_| pattern::<f16>(dnn, image, 1)).collect::<Result<Vec<_>>>()?;
    let w = pattern::<f16>(dnn, filter, 2)?;
    let mut ys = (0..3 * SETS).map(|_| Tensor::zeros(dnn, image)).collect::<Result<Vec<_>, _>>()?;

    let mut g = Graph::new();
    let (gx, gw) = (g.input("x", &xs[0]), g.input("w", &w));
    let y = g.conv(&conv, gx, gw)?;
    let gy = g.output::<f16>("y", y)?;
    let plan = dnn.plan(&g)?;
    let (handle, workspace) =
        (dnn.with_raw(Ok)?, DeviceBuffer::<u8>::uninit(dnn, plan.workspace_size())?);
    dnn.device().make_current()?;
    let raw_plan =
        raw::plan(handle, [&image, &filter, &image], plan.engine().context("no engine")?)?;

    let (mut times, mut turn) = ([const { Vec::new() }; 3], 0);
    // The three take turns, so that a change in the machine's load reaches them all.
    for way in (0..3).cycle().take(3 * 201) {
        times[way].push(round(dnn, 200, &mut || {
            turn = (turn + 1) % SETS;
            let (x, y) = (&xs[turn], &mut ys[way * SETS + turn]);
            match way {
                // SAFETY: the tensors are those that the plan was made for, and no other thread has the handle.
                0 => unsafe {
                    raw::launch(
                        handle,
                        raw_plan,
                        &[
                            x.memory().address(),
                            w.memory().address(),
                            y.memory().address(),
                            workspace.address(),
                        ],
                    )
                },
                1 => Ok(plan.bind().input(gx, x).input(gw, &w).output(gy, y).launch()?),
                _ => Ok(dnn.conv(&conv, x, &w, y)?),
            }
        })?);
    }
    let names = [("call/plan", "raw"), ("call/plan", "cudnnxx"), ("call/op", "cudnnxx")];
    names
        .into_iter()
        .zip(times)
        .zip(ys.chunks(SETS))
        .try_for_each(|(((case, name), times), ys)| checked(dnn, case, name, median(times), &ys[0]))
}
