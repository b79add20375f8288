//! The lowering, against the real library's heuristics for an H100.

use cudnnxx::plan::{DeviceProfile, Note};
use cudnnxx::*;
use googletest::prelude::{expect_eq, expect_that, expect_true, gtest, is_empty, not, ok};

use crate::reference::convolution::Case;
use crate::reference::convolution_cases::cases;
use crate::support::*;

fn convolution<T: Float>(case: &Case, format: Format) -> Result<Graph> {
    let mut g = Graph::new();
    let x = g.input_spec::<T>("x", TensorSpec::new::<T>(Layout::new(&case.x, format)?))?;
    let w = g.input_spec::<T>("w", TensorSpec::new::<T>(Layout::new(&case.w, format)?))?;
    let y = g.conv(&case.parameters(), x, w)?;
    g.output::<T>("y", y)?;
    Ok(g)
}

#[gtest]
fn every_convolution_has_engines() -> Result<()> {
    fn check<T: Float>(profile: &DeviceProfile, case: &Case, format: Format) -> Result<()> {
        expect_that!(
            profile.engines(&convolution::<T>(case, format)?, &Options::new()),
            ok(not(is_empty()))
        );
        Ok(())
    }
    let profile = DeviceProfile::h100()?;
    for case in cases() {
        FORMATS.into_iter().for_each(|format| each_float!(check(&profile, &case, format)));
    }
    Ok(())
}

#[gtest]
fn options_filter_the_engines() -> Result<()> {
    let graph = convolution::<f32>(
        &Case::new(&[32, 64, 56, 56], &[64, 64, 3, 3], 1, 1, 1),
        Format::ChannelsLast,
    )?;
    let profile = DeviceProfile::h100()?;
    let engines = |options| profile.engines(&graph, &options);
    let exact = engines(Options::new())?;
    expect_true!(exact.iter().all(|engine| !engine.notes().contains(&Note::TensorCore)));
    expect_true!(engines(Options::new().tf32(true))?[0].notes().contains(&Note::TensorCore));
    expect_true!(
        engines(Options::new().workspace_limit(0))?
            .iter()
            .all(|engine| engine.workspace_size() == 0)
    );
    let denied = exact[0].index();
    expect_true!(
        engines(Options::new().deny_engine(denied))?.iter().all(|engine| engine.index() != denied)
    );
    let none =
        exact.iter().fold(Options::new(), |options, engine| options.deny_engine(engine.index()));
    expect_error(engines(none), &["not supported", "deny_engine", "tf32"]);
    Ok(())
}

#[gtest]
fn a_damaged_profile_is_an_error() -> Result<()> {
    let json = DeviceProfile::h100()?.as_json().to_owned();
    expect_error(DeviceProfile::from_json(&json[..100]), &["device profile", "EOF"]);
    expect_error(DeviceProfile::from_json(&json.replace(":132", ":0")), &["multiProcessorCount"]);
    expect_true!(DeviceProfile::from_json(&json.replace("deviceVer", "other")).is_err());
    expect_eq!(DeviceProfile::from_json(&format!("\u{feff}{json}\r\n"))?.as_json(), json);
    Ok(())
}

#[gtest]
#[ignore = "needs a GPU"]
fn a_devices_own_profile_offers_the_engine_that_it_plans() -> Result<()> {
    let (dnn, graph) = (gpu(), convolution::<f16>(&cases()[0], Format::ChannelsLast)?);
    let profile = DeviceProfile::from_json(DeviceProfile::of(dnn.device())?.as_json())?;
    let chosen = dnn.plan(&graph)?.engine().unwrap().index();
    expect_true!(
        profile.engines(&graph, &Options::new())?.iter().any(|engine| engine.index() == chosen)
    );
    Ok(())
}
