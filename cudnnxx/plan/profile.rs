//! Planning for a GPU that is not there.

use std::fmt;

use cudnn_sys::*;
use serde_json::{Map, Value};

use super::backend::{Builder, Descriptor};
use super::expand::expand;
use super::heuristics::{Search, Target};
use super::{Engine, Options};
use crate::cuda::Device;
use crate::sizes::narrow;
use crate::{Error, Graph, Result};

const OPERATION: &str = "device profile";

/// What cuDNN's heuristics know about a GPU: enough to ask "will this run on it?" anywhere.
///
/// It needs cuDNN 9.8. Without a driver, cuDNN offers its run-time compiled engines only if it
/// finds a stub `libcuda.so.1`, such as the CUDA toolkit's.
#[derive(Clone)]
pub struct DeviceProfile {
    descriptor: Descriptor,
    json: String,
}

impl DeviceProfile {
    /// An NVIDIA H100 80GB HBM3.
    pub fn h100() -> Result<Self> {
        Self::from_json(include_str!("h100.json"))
    }

    /// The profile of a GPU in this machine, to [save](Self::as_json) for another.
    pub fn of(device: &Device) -> Result<Self> {
        let _context = device.enter()?;
        let descriptor = Builder::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?
            .set(CUDNN_ATTR_DEVICEPROP_DEVICE_ID, narrow::<i32>(OPERATION, device.ordinal())?)?
            .finalize()?;
        let json = descriptor.get_all::<u8>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION)?;
        let mut fields = parse(String::from_utf8_lossy(&json).trim_end_matches('\0'))?;
        // Newer versions need this field, and older ones do not write it.
        let width = device.attribute(cuda::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        fields.entry("memoryBusWidth").or_insert(width.into());
        Self::from_fields(fields)
    }

    /// Reads a saved profile.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_fields(parse(json.trim_start_matches('\u{feff}'))?)
    }

    fn from_fields(fields: Map<String, Value>) -> Result<Self> {
        // cuDNN divides by these without looking.
        for name in [
            "multiProcessorCount",
            "warpSize",
            "smClockRateKHz",
            "memClockRateKHz",
            "memoryBusWidth",
        ] {
            if fields.get(name).and_then(Value::as_u64).is_none_or(|number| number == 0) {
                return Err(Error::invalid(
                    OPERATION,
                    format_args!("`{name}` must be a positive integer"),
                ));
            }
        }
        let json = Value::Object(fields).to_string();
        let descriptor = Builder::new(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)?
            .set_all(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json.as_bytes())?
            .finalize()?;
        Ok(Self { descriptor, json })
    }

    /// The profile as text that any supported cuDNN reads.
    pub fn as_json(&self) -> &str {
        &self.json
    }

    /// The engines that could run `graph` on this GPU, best first, or why there are none.
    pub fn engines(&self, graph: &Graph, options: &Options) -> Result<Vec<Engine>> {
        Search::new(Target::Profile(&self.descriptor), &expand(graph, options)?, options)?.engines()
    }
}

fn parse(json: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(json).map_err(|error| Error::invalid(OPERATION, error))
}

impl fmt::Debug for DeviceProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceProfile").field(&self.json).finish()
    }
}
