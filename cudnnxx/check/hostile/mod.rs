//! Seeded random graphs, made to be awkward: any operation, type, rank, broadcast, gap and offset.

mod attention;
mod indexing;
mod operations;

use std::collections::HashMap;

use fastrand::Rng;

pub(crate) use operations::{BINARY, UNARY, activations};

use super::array::Array;
use super::number::{Number, stored};
use crate::DataType::{self, *};
use crate::compile::Purpose;
use crate::graph::{Id, Storage, Value};
use crate::layout::Dims;
#[cfg(test)]
use crate::plan::{DeviceProfile, Schedule};
use crate::{Format, Graph, Layout, Options, Result, TensorSpec};

const TYPES: [DataType; 20] = [
    F16, F16, F16, F16, Bf16, Bf16, Bf16, F32, F32, F32, F32, F32, F64, F8E4M3, F8E5M2, I8, U8,
    I32, U32, I64,
];
const SIZES: [usize; 16] = [1, 1, 2, 2, 3, 4, 5, 7, 8, 8, 16, 17, 24, 32, 33, 64];
const SPECIAL: [f64; 7] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0, 1000.0, -1e-6];

/// A graph with its options, and the data of its inputs and scalars.
pub(crate) struct Case {
    pub graph: Graph,
    pub options: Options,
    pub purpose: Purpose,
    /// Inputs that hold indices, which cannot be random.
    pub fixed: HashMap<Id, Vec<f64>>,
    pub rng: Rng,
    /// The results so far.
    pool: Vec<Value>,
    /// The type of most tensors.
    pub usual: DataType,
    pub has_special_values: bool,
    /// Whether every tensor is aligned and has no gaps.
    pub is_tidy: bool,
}

impl Case {
    /// With no operations yet.
    pub fn empty(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            graph: Graph::new(),
            options: Options::new(),
            purpose: Purpose::Plan,
            fixed: HashMap::new(),
            pool: Vec::new(),
            usual: [F16, F16, Bf16, Bf16, F32, F32, F32, F64][rng.usize(..8)],
            has_special_values: rng.usize(..8) == 0,
            is_tidy: rng.usize(..3) == 0,
            rng,
        }
    }

    pub fn random(seed: u64) -> Result<Self> {
        let mut case = Self::empty(seed);
        let options =
            Options::new().deterministic(case.one_in(8)).runtime_compilation(!case.one_in(12));
        case.options = if case.one_in(12) { options.workspace_limit(0) } else { options };
        case.purpose = [Purpose::Plan, Purpose::Plan, Purpose::AnyLength][seed as usize % 3];
        let length = if case.one_in(20) { 40 } else { case.rng.usize(1..8) };
        while case.pool.len() < length {
            let results = case.operation()?;
            let is_small = |value: &Value| {
                case.graph.dims(value.index).iter().map(|&dim| dim.max(1)).product::<usize>()
                    < 300_000
            };
            case.pool.extend(results.into_iter().filter(is_small));
        }
        let pool = std::mem::take(&mut case.pool);
        let read: Vec<_> = case
            .graph
            .nodes
            .iter()
            .flat_map(|node| node.inputs.clone())
            .map(|(_, id)| id)
            .collect();
        for &value in pool.iter().rev() {
            let is_wanted =
                if read.contains(&value.index) { case.one_in(6) } else { !case.one_in(6) };
            if is_wanted || Some(&value) == pool.last() {
                let data_type = case.data_type();
                match case.updatable(value).filter(|_| case.one_in(2)) {
                    Some(input) => case.graph.push_update(input, value)?,
                    None => case.output(value, data_type)?,
                };
            }
        }
        Ok(case)
    }

    #[cfg(test)]
    pub fn schedule(&self, profile: &DeviceProfile) -> Result<Schedule> {
        profile.schedule_for(&self.graph, &self.options, self.purpose)
    }

    /// An input that `value` could overwrite.
    fn updatable(&mut self, value: Value) -> Option<Value> {
        let graph = &self.graph;
        let suits = |&&id: &&Id| {
            let info = &graph.values[id];
            info.storage == Storage::Input
                && info.indices.is_none()
                && info.spec.layout.is_disjoint()
                && info.spec.dims() == graph.dims(value.index)
        };
        let inputs: Vec<_> =
            graph.ports.iter().filter(suits).map(|&id| graph.handles[id]).collect();
        self.rng.choice(inputs)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.rng.usize(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn data_type(&mut self) -> DataType {
        if self.one_in(4) { self.pick(&TYPES) } else { self.usual }
    }

    fn size(&mut self) -> usize {
        if self.one_in(150) { 0 } else { self.pick(&SIZES) }
    }

    /// Of at most a few thousand elements, unless one dim is very long.
    fn dims(&mut self, rank: usize) -> Dims {
        let mut dims: Dims = (0..rank).map(|_| self.size()).collect();
        let is_long = rank > 0 && self.one_in(10);
        while dims.iter().map(|&dim| dim.max(1)).product::<usize>() > if is_long { 4 } else { 6000 }
        {
            let axis = self.rng.usize(..rank);
            dims[axis] = dims[axis].div_ceil(2);
        }
        if is_long {
            dims[self.rng.usize(..rank)] =
                self.pick(&[257, 1000, 1024, 4099, 8192, 40_000, 66_001]);
        }
        dims
    }

    fn spec(
        &mut self,
        data_type: DataType,
        dims: &[usize],
        may_repeat: bool,
    ) -> Result<TensorSpec> {
        let format = self.pick(&[Format::RowMajor, Format::RowMajor, Format::ChannelsLast]);
        if self.is_tidy || self.one_in(2) {
            return Ok(TensorSpec::of(data_type, Layout::new(dims, format)?));
        }
        let mut order = Layout::new(dims, format)?.outer_to_inner();
        if self.one_in(3) {
            self.rng.shuffle(&mut order);
        }
        let mut strides = Dims::from_elem(0, dims.len());
        let mut stride = if self.one_in(8) { 2 } else { 1 };
        for &axis in order.iter().rev() {
            if !(may_repeat && self.one_in(10)) {
                strides[axis] = stride;
                stride = stride * dims[axis].max(1) + self.pick(&[0, 0, 0, 0, 1, 3, 8]);
            }
        }
        Ok(TensorSpec::of(data_type, Layout::strided(dims, strides)?)
            .offset(self.pick(&[0, 0, 1, 2, 4])))
    }

    pub fn input(&mut self, data_type: DataType, dims: &[usize]) -> Result<Value> {
        let spec = self.spec(data_type, dims, true)?;
        Ok(self.graph.push_input(&format!("in{}", self.graph.ports.len()), spec))
    }

    pub fn output(&mut self, value: Value, data_type: DataType) -> Result<Value> {
        let dims = self.dims_of(value);
        let spec = self.spec(data_type, &dims, false)?;
        self.graph.push_output(&format!("out{}", self.graph.ports.len()), value, spec)
    }

    pub fn dims_of(&self, value: Value) -> Dims {
        self.graph.dims(value.index).into()
    }

    /// An earlier result whose dims `suit`, most often the latest, or else a new input.
    fn tensor(&mut self, suits: impl Fn(&[usize]) -> bool, fresh: &[usize]) -> Result<Value> {
        let known: Vec<_> =
            self.pool.iter().copied().filter(|value| suits(self.graph.dims(value.index))).collect();
        match known.last() {
            Some(&latest) if !self.one_in(3) => Ok(latest),
            Some(_) if !self.one_in(3) => Ok(self.pick(&known)),
            _ => {
                let data_type = self.data_type();
                self.input(data_type, fresh)
            }
        }
    }

    fn tensor_of(&mut self, dims: &[usize]) -> Result<Value> {
        self.tensor(|known| known == dims, dims)
    }

    fn cast(&mut self, x: Value, data_type: DataType) -> Result<Value> {
        let spec = *self.graph.spec(x.index);
        match spec.data_type == data_type {
            true => Ok(x),
            false => {
                self.graph.push_cast(x, TensorSpec::of(data_type, spec.layout.like(spec.dims())?))
            }
        }
    }

    /// Memory for each port and then each scalar: an input's is random, and an output's is NaN.
    pub fn memory(&mut self) -> Vec<Vec<u8>> {
        let arguments: Vec<_> =
            self.graph.ports.iter().chain(&self.graph.scalars).copied().collect();
        let memory = |id: Id| {
            let spec = *self.graph.spec(id);
            let mut bytes = vec![0xff; spec.bytes()];
            let id = self.graph.values[id].updates.unwrap_or(id);
            if self.graph.values[id].storage != Storage::Output {
                let data = self.fixed.get(&id).cloned().unwrap_or_else(|| {
                    (0..spec.layout.len()).map(|_| self.number(spec.data_type)).collect()
                });
                Array {
                    dims: spec.dims().into(),
                    data: data.into_iter().map(Number::exact).collect(),
                }
                .store(&spec, &mut bytes);
            }
            bytes
        };
        arguments.into_iter().map(memory).collect()
    }

    fn number(&mut self, data_type: DataType) -> f64 {
        let x = match data_type.is_integer() {
            true => self.rng.i32(-6..=9).into(),
            false if self.has_special_values && self.one_in(12) => self.pick(&SPECIAL),
            false => self.rng.f64() * 4.0 - 1.8,
        };
        stored(x, data_type)
    }
}
