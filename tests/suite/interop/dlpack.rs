use cudnnxx::interop::dlpack::{Reuse, export, import};
use cudnnxx::*;
use googletest::prelude::{expect_eq, gtest};

use crate::support::*;

#[gtest]
#[ignore = "needs a GPU"]
fn a_view_crosses_to_another_stream_with_its_type_checked() -> Result<()> {
    let (producer, consumer) = (gpu(), gpu());
    let exported = || {
        let x = Tensor::from_host(
            &producer,
            Layout::packed([2, 3])?,
            &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0],
        )?;
        export(x.narrow(1, 1..3)?.transpose(0, 1)?, consumer.stream())
    };
    let mut read_only = exported()?;
    // SAFETY: each tensor is ours, and was made ready on the consumer's stream, which frees it.
    unsafe {
        expect_eq!(
            import::<f32>(&consumer, exported()?, Reuse::OnThisStream)?.to_row_major(&consumer)?,
            [1.0, 4.0, 2.0, 5.0]
        );
        expect_error(import::<f16>(&consumer, exported()?, Reuse::Anywhere), &["f16", "32"]);
        *read_only.flags_mut() |= dlpark::DlpackFlags::READ_ONLY;
        let mut x = import::<f32>(&consumer, read_only, Reuse::Anywhere)?;
        expect_error(descriptor::set_tensor(&consumer, 0.0, &mut x), &["read-only"]);
    }
    Ok(())
}
