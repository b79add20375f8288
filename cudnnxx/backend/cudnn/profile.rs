//! cuDNN's heuristics for a GPU that is not there.

use cudnn_sys::*;

use super::allowed::Admitted;
use super::descriptor::{Builder, Descriptor};
use super::expand::expand;
use super::heuristics::{Search, Target};
use super::planner::options_for;
use super::{Engine, Options};
use crate::Result;
use crate::cuda::Device;
use crate::data::sizes::narrow;
use crate::graph::Region;

#[derive(Clone)]
pub(crate) struct Profile {
    descriptor: Descriptor,
    architecture: usize,
}

impl Profile {
    /// cuDNN's description of a GPU in this machine, as JSON.
    pub fn describe(device: &Device) -> Result<String> {
        let _context = device.enter()?;
        let descriptor = Builder::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?
            .set(
                CUDNN_ATTR_DEVICEPROP_DEVICE_ID,
                narrow::<i32>("device profile", device.ordinal())?,
            )?
            .finalize()?;
        let json = descriptor.get_all::<u8>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION)?;
        Ok(String::from_utf8_lossy(&json).trim_end_matches('\0').to_owned())
    }

    pub fn from_json(json: &str, architecture: usize) -> Result<Self> {
        let builder = Builder::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?;
        builder
            .set_all(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json.as_bytes())?
            .finalize()
            .map(|descriptor| Self { descriptor, architecture })
    }

    /// The engine that a plan would have without tuning.
    pub fn first(&self, region: &Region, options: &Options) -> Result<Engine> {
        self.search(region, options, |search| search.preferred())
    }

    /// Every engine that the options allow, best first.
    pub fn engines(&self, region: &Region, options: &Options) -> Result<Vec<Engine>> {
        self.search(region, options, |search| search.engines())
    }

    fn search<T>(
        &self,
        region: &Region,
        options: &Options,
        ask: fn(&mut Search<'_>) -> Result<T>,
    ) -> Result<T> {
        let options = &*options_for(region, options);
        let expanded = expand(Admitted::new(&region.graph)?, options)?;
        ask(&mut Search::new(
            Target::Profile(&self.descriptor, self.architecture),
            &expanded,
            options,
        )?)
    }
}
