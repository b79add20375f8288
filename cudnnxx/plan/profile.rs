//! Planning for a GPU that is not there.

use std::fmt;
use std::sync::Arc;

use cudnn_sys::cuda::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH;
use serde_json::{Map, Value};

use super::{Engine, Executor, Options, Schedule};
use crate::backend::Prepared;
use crate::backend::cudnn::Profile;
use crate::backend::generated::{Machine, Program};
use crate::compile::{Purpose, Target, compile, first_cudnn_region};
use crate::cuda::Device;
use crate::graph::Region;
use crate::{Error, Graph, Result};

const OPERATION: &str = "device profile";

/// The fields in which GPUs differ, each with the unit of its column below.
const DERIVED_FIELDS: [(&str, u64); 9] = [
    ("multiProcessorCount", 1),
    ("maxSharedMemoryPerBlockOptin", 1 << 10),
    ("maxThreadsPerSM", 1),
    ("maxCtasPerSM", 1),
    ("l2CacheSize", 1 << 20),
    ("totalGlobalMem", 1 << 30),
    ("memoryBusWidth", 1),
    ("smClockRateKHz", 1000),
    ("memClockRateKHz", 1000),
];
const DERIVED: [(usize, &str, [u64; 9]); 6] = [
    (75, "Tesla T4", [40, 64, 1024, 16, 4, 16, 256, 1590, 5001]),
    (80, "NVIDIA A100", [108, 163, 2048, 32, 40, 80, 5120, 1410, 1593]),
    (86, "NVIDIA GeForce RTX 3090", [82, 99, 1536, 16, 6, 24, 384, 1695, 9751]),
    (89, "NVIDIA GeForce RTX 4090", [128, 99, 1536, 24, 72, 24, 384, 2520, 10501]),
    (100, "NVIDIA B200", [148, 227, 2048, 32, 126, 180, 7680, 1965, 3996]),
    (120, "NVIDIA GeForce RTX 5090", [170, 99, 1536, 24, 96, 32, 512, 2407, 14001]),
];

/// What planning needs to know about a GPU: enough to see, anywhere, how a graph would run on it.
///
/// It needs cuDNN 9.8. Without a driver, cuDNN offers its run-time compiled engines only if it
/// finds a stub `libcuda.so.1`, such as the CUDA toolkit's.
#[derive(Clone)]
pub struct DeviceProfile {
    heuristics: Profile,
    pub(crate) machine: Machine,
    json: String,
}

impl DeviceProfile {
    /// An NVIDIA H100 80GB HBM3.
    pub fn h100() -> Result<Self> {
        Self::from_json(include_str!("h100.json"))
    }

    /// A typical GPU of a compute capability: 75 (T4), 80 (A100), 86 (RTX 3090), 89 (RTX 4090),
    /// 90 (H100), 100 (B200) or 120 (RTX 5090). Any other number is an error.
    ///
    /// Only the H100's was read from a GPU. The others are derived from NVIDIA's published specifications.
    pub fn of_architecture(architecture: usize) -> Result<Self> {
        if architecture == 90 {
            return Self::h100();
        }
        let (_, name, numbers) = DERIVED.iter().find(|(known, ..)| *known == architecture).ok_or_else(|| {
            Error::invalid(OPERATION, format_args!("there is none for {architecture}; there are for 75, 80, 86, 89, 90, 100 and 120"))
        })?;
        let mut fields = parse(include_str!("h100.json"))?;
        fields.insert(
            "deviceName".into(),
            format!("{name} (derived from its specifications)").into(),
        );
        fields.insert("deviceVer".into(), (architecture * 10).into());
        fields.insert(
            "reservedSharedMemoryPerBlock".into(),
            if architecture < 80 { 0 } else { 1024 }.into(),
        );
        for ((field, unit), number) in DERIVED_FIELDS.into_iter().zip(numbers) {
            fields.insert(field.into(), (number * unit).into());
        }
        Self::from_fields(fields)
    }

    /// The profile of a GPU in this machine, to [save](Self::as_json) for another.
    pub fn of(device: &Device) -> Result<Self> {
        let mut fields = parse(&Profile::describe(device)?)?;
        // Newer versions need this field, and older ones do not write it.
        let width = device.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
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
        let count = |name: &str| {
            fields.get(name).and_then(Value::as_u64).map_or(0, |count| count.min(1 << 24) as usize)
        };
        let machine = Machine {
            architecture: count("deviceVer") / 10,
            processors: count("multiProcessorCount"),
            shared_bytes: count("maxSharedMemoryPerBlockOptin"),
        };
        let json = Value::Object(fields).to_string();
        Ok(Self { heuristics: Profile::from_json(&json, machine.architecture)?, machine, json })
    }

    /// The profile as text that any supported cuDNN reads.
    pub fn as_json(&self) -> &str {
        &self.json
    }

    /// The steps that [`Cudnn::plan`](crate::Cudnn::plan) would choose on this GPU without tuning.
    ///
    /// Nothing is compiled. cuBLASLt cannot be asked, so its own scratch memory is left out, as is
    /// that of cuDNN's engines that know it only once they are compiled.
    pub fn schedule(&self, graph: &Graph, options: &Options) -> Result<Schedule> {
        self.schedule_for(graph, options, Purpose::Plan)
    }

    pub(crate) fn schedule_for(
        &self,
        graph: &Graph,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Schedule> {
        let prepare = |regions: &[Arc<Region>]| {
            regions.iter().map(|region| self.prepare(region, options)).collect()
        };
        compile(graph, &Target { options, machine: self.machine, purpose, prepare: &prepare })
    }

    /// What [`Cudnn::engines`](crate::Cudnn::engines) would give on this GPU.
    pub fn engines(&self, graph: &Graph, options: &Options) -> Result<Vec<Engine>> {
        let found = first_cudnn_region(graph, options, self.machine, &|region| {
            self.heuristics.first(region, options)
        })?;
        found.map_or(Ok(Vec::new()), |region| self.heuristics.engines(&region, options))
    }

    fn prepare(&self, region: &Region, options: &Options) -> Result<Prepared> {
        Ok(match Executor::of(region) {
            Executor::Cudnn => {
                let engine = self.heuristics.first(region, options)?;
                Prepared {
                    workspace: engine.workspace_size(),
                    engine: Some(engine),
                    ..Prepared::default()
                }
            }
            Executor::CublasLt => Prepared::default(),
            Executor::Generated => {
                let program = Program::of(&region.graph, self.machine);
                Prepared { workspace: program.workspace, ..Prepared::default() }
            }
        })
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
