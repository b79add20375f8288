//! Generated kernels as host C++, under AddressSanitizer and on buffers of their exact size.

use std::fs;
use std::path::Path;
use std::process::Command;

use googletest::prelude::{expect_true, gtest};

use super::{Outcome, expect_right, seeds, simulation};
use crate::backend::generated::{Machine, PRELUDE, Program};
use crate::backend::parallel;
use crate::check::array::Array;
use crate::check::hostile::Case;
use crate::check::shapes;
use crate::data::spec::FULL_ALIGNMENT;
use crate::native::nvrtc;
use crate::plan::{DeviceProfile, Executor, Step};

/// Kernels for each run of the C++ compiler.
const BATCH: usize = 16;

/// A generated step, with the memory that it started from and the values that it should compute.
struct Sample {
    name: String,
    step: Step,
    program: Program,
    before: Vec<Vec<u8>>,
    values: Vec<Array>,
}

/// Small GPUs, which have every loop shape on small tensors.
const MACHINES: [Machine; 2] = [
    Machine { architecture: 90, processors: 1, shared_bytes: 100 << 10 },
    Machine { architecture: 90, processors: 8, shared_bytes: 227 << 10 },
];

fn samples_of(name: String, case: &mut Case, machine: Machine) -> Vec<Sample> {
    let mut profile = DeviceProfile::h100().unwrap();
    profile.machine = machine;
    let mut samples = Vec::new();
    let schedule = case.schedule(&profile).unwrap();
    simulation::run(&schedule, case.memory(), &mut |step, before, values| {
        if step.executor() == Executor::Generated {
            samples.push(Sample {
                name: name.clone(),
                step: step.clone(),
                program: Program::of(&step.region.graph, machine),
                before: before.to_vec(),
                values: values.to_vec(),
            });
        }
    });
    samples
}

fn random_samples(seeds: &[u64]) -> Vec<Sample> {
    let of_seed = |&seed: &u64| {
        samples_of(
            format!("graph {seed}"),
            &mut Case::random(seed).unwrap(),
            MACHINES[seed as usize % 2],
        )
    };
    parallel::map(seeds, of_seed, drop).into_iter().flatten().collect()
}

/// The loop shapes that only large tensors have.
fn large_samples() -> Vec<Sample> {
    let of_graph = |(name, mut case)| samples_of(name, &mut case, MACHINES[0]);
    (0..)
        .map_while(|number| {
            Some((format!("loop shape {number}"), shapes::case(number, 1)?.unwrap()))
        })
        .flat_map(of_graph)
        .collect()
}

impl Sample {
    /// Each argument's bytes, its alignment, and whether the kernel takes its address.
    fn buffers(&self) -> Vec<(Vec<u8>, usize, bool)> {
        let ports = self.step.region.graph.ports.len();
        let given = self.before.iter().zip(&self.step.arguments).enumerate();
        let given = given
            .map(|(at, (bytes, argument))| (bytes.clone(), argument.spec.alignment, at < ports));
        let constants =
            self.program.constants.iter().map(|number| number.bits().to_le_bytes().to_vec());
        let by_value = constants
            .chain([self.program.sizes.clone()])
            .map(|bytes| (bytes, FULL_ALIGNMENT, false));
        given
            .chain(by_value)
            .chain([(vec![0xff; self.program.workspace], FULL_ALIGNMENT, true)])
            .collect()
    }

    /// The statement that runs it, if its kernel is `k{number}::run{number}`.
    fn statement(&self, number: usize) -> String {
        let graph = &self.step.region.graph;
        let shared = |at: usize| {
            let updated = graph.values[*graph.ports.get(at)?].updates?;
            let home = graph.ports.iter().position(|&id| id == updated)?;
            (self.step.arguments[home].place == self.step.arguments[at].place).then_some(home)
        };
        let buffer = |(at, (bytes, alignment, is_pointer)): (usize, (Vec<u8>, usize, bool))| {
            format!(
                "{{{}, {}, {is_pointer}, {}}},",
                bytes.len(),
                alignment % FULL_ALIGNMENT,
                shared(at).unwrap_or(at)
            )
        };
        let buffers: String = self.buffers().into_iter().enumerate().map(buffer).collect();
        let launches = self
            .program
            .launches
            .iter()
            .map(|it| format!("{{{:?}, {:?}, {}}},", it.grid, it.block, it.step));
        let launches = launches.collect::<String>().replace('[', "{").replace(']', "}");
        let cooperates = self.program.source.contains("__shared__");
        format!(
            "case {number}: run_kernel<k{number}::run{number}>({{{buffers}}}, {{{launches}}}, {}, {cooperates}); break;\n",
            self.program.stash_bytes
        )
    }

    fn run(&self, directory: &Path, number: usize) -> Outcome {
        let input = directory.join("input");
        fs::write(
            &input,
            self.buffers().into_iter().flat_map(|(bytes, ..)| bytes).collect::<Vec<_>>(),
        )
        .unwrap();
        let mut command = Command::new(directory.join("kernels"));
        command
            .arg(number.to_string())
            .env("ASAN_OPTIONS", "detect_leaks=0:detect_stack_use_after_return=0");
        let output = command.stdin(fs::File::open(input).unwrap()).output().unwrap();
        if !output.status.success() {
            return Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)));
        }
        let graph = &self.step.region.graph;
        let mut rest = &output.stdout[..];
        let mut tally = [0; 2];
        for ((&id, before), argument) in
            graph.ports.iter().zip(&self.before).zip(&self.step.arguments)
        {
            let after = rest.split_off(..before.len()).unwrap();
            if argument.writes {
                tally[0] += self.values[id]
                    .check(graph.spec(id), 0, before, after)
                    .map_err(|error| format!("%{id} {error}"))?;
                tally[1] += self.values[id].data.len();
            }
        }
        Ok(tally)
    }
}

fn run_batch(samples: &[Sample]) -> Vec<Outcome> {
    let mut text = format!("{}{PRELUDE}", include_str!("host.h"));
    let mut statements = String::new();
    for (number, sample) in samples.iter().enumerate() {
        text += &format!(
            "#define run run{number}\nnamespace k{number} {{\n{}}}\n#undef run\n",
            sample.program.source
        );
        statements += &sample.statement(number);
    }
    text +=
        &format!("int main(int, char** words) {{ switch (atoi(words[1])) {{\n{statements}}} }}\n");
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("kernels.cpp"), text).unwrap();
    let flags = [
        "-std=c++17",
        "-w",
        "-fsanitize=address,alignment,signed-integer-overflow",
        "-fno-sanitize-recover=all",
        "-fno-strict-aliasing",
    ];
    let built = Command::new("c++")
        .current_dir(&directory)
        .args(flags)
        .args(["kernels.cpp", "-o", "kernels"])
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let run = |(number, sample): (usize, &Sample)| {
        let explain = |error| {
            format!(
                "{}: {error}\n{}{}",
                sample.name, sample.step.region.graph, sample.program.source
            )
        };
        sample.run(directory.path(), number).map_err(explain)
    };
    samples.iter().enumerate().map(run).collect()
}

fn run_all(samples: &[Sample]) {
    let batches: Vec<_> = samples.chunks(BATCH).collect();
    expect_right(parallel::map(&batches, |batch| run_batch(batch), drop).concat());
}

#[gtest]
fn generated_kernels_are_right_and_stay_in_bounds() {
    run_all(&random_samples(&seeds(0..60)));
}

#[gtest]
fn so_are_the_loop_shapes_of_large_tensors_and_every_formula() {
    let samples = large_samples();
    for mark in ["load_turned(", "strip[", "sums", "stash"] {
        expect_true!(samples.iter().any(|sample| sample.program.source.contains(mark)), "{mark}");
    }
    run_all(&samples);
}

/// Those of random attentions' decoding.
fn decoding_samples(seeds: &[u64]) -> Vec<Sample> {
    let of_seed = |&seed: &u64| {
        samples_of(
            format!("attention {seed}"),
            &mut Case::of_attention(seed).unwrap(),
            MACHINES[seed as usize % 2],
        )
    };
    let samples = parallel::map(seeds, of_seed, drop).into_iter().flatten();
    samples.filter(|sample| sample.step.operations() == ["decoding"]).collect()
}

#[gtest]
fn so_is_decoding() {
    let samples = decoding_samples(&seeds(0..80));
    expect_true!(samples.iter().any(|sample| sample.program.launches.len() > 1));
    run_all(&samples);
}

#[gtest]
fn generated_kernels_compile_for_old_and_new_gpus() {
    let samples =
        [random_samples(&seeds(100..112)), large_samples(), decoding_samples(&seeds(0..16))];
    let samples: Vec<_> =
        samples.iter().flatten().zip([75, 80, 86, 89, 90, 100, 120].into_iter().cycle()).collect();
    let compile = |&(sample, architecture): &(&Sample, usize)| {
        let code = nvrtc::compile(&format!("{PRELUDE}{}", sample.program.source), architecture);
        code.map(|_| [1, 1])
            .map_err(|error| format!("{}: {error}\n{}", sample.name, sample.program.source))
    };
    expect_right(parallel::map(&samples, compile, drop));
}
