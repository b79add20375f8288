//! One way that cuDNN can run a graph.

use std::fmt;

use cudnn_sys::*;

use super::descriptor::Descriptor;
use crate::data::sizes::widen;
use crate::{Error, Result};

/// Something that cuDNN says about an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Note {
    /// Uses tensor cores, which for `f32` products means TF32.
    TensorCore,
    /// Converts its inputs to a narrower type.
    DownConvertsInputs,
    /// Keeps partial sums in a narrower type than the compute type.
    ReducedPrecisionReduction,
    /// Uses a Fourier transform.
    Fft,
    /// Uses Winograd's transform.
    Winograd,
    /// Results can differ between runs.
    Nondeterministic,
    /// Propagates NaN strictly.
    StrictNanPropagation,
    /// Compiles a kernel while planning.
    RuntimeCompilation,
    /// Needs its filter or bias in a reordered layout.
    NeedsReordering,
}

/// An engine and its settings, as offered for one graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Engine {
    pub(super) index: i64,
    pub(super) knobs: Vec<(u32, i64)>,
    pub(super) notes: Vec<Note>,
    pub(super) workspace_size: usize,
}

/// An engine in a stored plan. It stays private, so that only cuDNN's offers are `Engine`s.
#[derive(serde::Serialize, serde::Deserialize)]
struct Stored {
    index: i64,
    knobs: Vec<(u32, i64)>,
    notes: Vec<Note>,
    workspace_size: usize,
}

impl Engine {
    pub(super) fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let Self { index, knobs, notes, workspace_size } = self.clone();
        serde_json::to_vec(&Stored { index, knobs, notes, workspace_size })
    }

    pub(super) fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let Stored { index, knobs, notes, workspace_size } = serde_json::from_slice(json)?;
        Ok(Self { index, knobs, notes, workspace_size })
    }

    /// Whether both are one engine with the same settings.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.index, &self.knobs) == (other.index, &other.knobs)
    }

    pub(super) fn with_knob(&self, knob: u32, value: i64) -> Self {
        let mut knobs: Vec<_> = self
            .knobs
            .iter()
            .copied()
            .filter(|setting| setting.0 != knob)
            .chain([(knob, value)])
            .collect();
        knobs.sort_unstable();
        Self { knobs, ..self.clone() }
    }

    /// Reads an engine configuration.
    pub(super) fn describe(config: &Descriptor) -> Result<Self> {
        let engine = engine_of(config)?;
        let numerical =
            engine.get_all(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE)?.into_iter().filter_map(|note| {
                Some(match note {
                    CUDNN_NUMERICAL_NOTE_TENSOR_CORE => Note::TensorCore,
                    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS => Note::DownConvertsInputs,
                    CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION => {
                        Note::ReducedPrecisionReduction
                    }
                    CUDNN_NUMERICAL_NOTE_FFT => Note::Fft,
                    CUDNN_NUMERICAL_NOTE_WINOGRAD => Note::Winograd,
                    CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC => Note::Nondeterministic,
                    CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP => Note::StrictNanPropagation,
                    _ => return None,
                })
            });
        let behaviour =
            engine.get_all(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)?.into_iter().filter_map(|note| {
                Some(match note {
                    CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION => Note::RuntimeCompilation,
                    cudnn_sys::CUDNN_BEHAVIOR_NOTE_REQUIRES_FILTER_INT8x32_REORDER
                    | cudnn_sys::CUDNN_BEHAVIOR_NOTE_REQUIRES_BIAS_INT8x32_REORDER => {
                        Note::NeedsReordering
                    }
                    _ => return None,
                })
            });
        let choices = config
            .children(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)?;
        let knobs = choices.iter().map(|choice| {
            let knob: cudnnBackendKnobType_t = choice.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)?;
            Ok((knob.0, choice.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)?))
        });
        let mut knobs = knobs.collect::<Result<Vec<_>>>()?;
        knobs.sort_unstable();
        Ok(Self {
            index: engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)?,
            knobs,
            notes: numerical.chain(behaviour).collect(),
            workspace_size: widen(config.get::<i64>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE)?)?,
        })
    }

    /// cuDNN's number for the engine. Its meaning depends on the version and the kind of graph.
    pub fn index(&self) -> i64 {
        self.index
    }

    /// Its settings: each a `cudnnBackendKnobType_t` and a value.
    pub fn knobs(&self) -> &[(u32, i64)] {
        &self.knobs
    }

    /// What cuDNN says about it.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The bytes of workspace that it needs.
    pub fn workspace_size(&self) -> usize {
        self.workspace_size
    }

    pub(super) fn has(&self, note: Note) -> bool {
        self.notes.contains(&note)
    }
}

fn engine_of(config: &Descriptor) -> Result<Descriptor> {
    let mut engines =
        config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
    engines.pop().ok_or_else(|| Error::invalid("plan", "cuDNN gave a configuration with no engine"))
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "engine {}", self.index)?;
        for (knob, value) in &self.knobs {
            write!(f, " k{knob}={value}")?;
        }
        write!(f, ", {} bytes of workspace, {:?}", self.workspace_size, self.notes)
    }
}

#[test]
fn an_engine_is_stored_as_in_format_1() {
    let json = br#"{"index":3,"knobs":[[2,9]],"notes":["TensorCore"],"workspace_size":64}"#;
    let engine =
        Engine { index: 3, knobs: vec![(2, 9)], notes: vec![Note::TensorCore], workspace_size: 64 };
    assert_eq!(engine.to_json().unwrap(), json);
    assert_eq!(Engine::from_json(json).unwrap(), engine);
}
