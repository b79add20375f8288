use cudnnxx::params::PoolingMode::*;
use cudnnxx::*;
use googletest::prelude::gtest;

use crate::reference::pooling::Case;
use crate::support::*;

fn check<T: Float>(dnn: &Cudnn, case: &Case, formats: [Format; 2]) -> Result<()> {
    let (x, values) = Guarded::<T>::random(dnn, Layout::new(&case.x, formats[0])?, 1)?;
    let mut y = Guarded::output(dnn, Layout::new(case.y(), formats[1])?)?;
    dnn.pool(&case.parameters(), &*x, &mut *y)?;
    expect_close::<T>(&y.read()?, &case.forward(&values), (case, formats));
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn every_mode_and_rank_matches_the_reference() {
    let dnn = gpu();
    let [nchw, nhwc] = FORMATS;
    for x in [vec![2, 8, 11, 9], vec![3, 5, 12], vec![2, 4, 5, 6, 7], vec![0, 4, 5, 5]] {
        for mode in [Max, MaxDeterministic, Average, AverageExcludingPadding] {
            let case = Case { x: x.clone(), mode, size: 3, stride: 2, padding: 1 };
            for formats in [[nchw, nchw], [nhwc, nhwc], [nhwc, nchw]] {
                each_float!(check(&dnn, &case, formats));
            }
        }
    }
}
