//! Generated kernels as host C++, under AddressSanitizer and on buffers of their exact size.

use std::fs;
use std::path::Path;
use std::process::Command;

use googletest::prelude::gtest;

use super::array::Array;
use super::hostile::Case;
use super::{Outcome, expect_right, seeds, simulation};
use crate::backend::generated::{PRELUDE, Program};
use crate::backend::parallel;
use crate::data::spec::FULL_ALIGNMENT;
use crate::native::nvrtc;
use crate::plan::{DeviceProfile, Executor, Step};

/// Kernels for each run of the C++ compiler.
const BATCH: usize = 16;

/// A generated step, with the memory that it started from and the values that it should compute.
struct Sample {
    seed: u64,
    step: Step,
    program: Program,
    before: Vec<Vec<u8>>,
    values: Vec<Array>,
}

fn samples(seeds: &[u64]) -> Vec<Sample> {
    let profile = DeviceProfile::h100().unwrap();
    let of_seed = |&seed: &u64| {
        let mut case = Case::random(seed).unwrap();
        let mut samples = Vec::new();
        let schedule = profile.schedule(&case.graph, &case.options).unwrap();
        simulation::run(&schedule, case.memory(), &mut |step, before, values| {
            if step.executor() == Executor::Generated {
                // A small GPU has every loop shape on small tensors.
                let program = Program::of(&step.region.graph, [1, 8][seed as usize % 2]);
                samples.push(Sample {
                    seed,
                    step: step.clone(),
                    program,
                    before: before.to_vec(),
                    values: values.to_vec(),
                });
            }
        });
        samples
    };
    parallel::map(seeds, of_seed, drop).into_iter().flatten().collect()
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
        let buffer = |(bytes, alignment, is_pointer): (Vec<u8>, usize, bool)| {
            format!("{{{}, {}, {is_pointer}}},", bytes.len(), alignment % FULL_ALIGNMENT)
        };
        let buffers: String = self.buffers().into_iter().map(buffer).collect();
        let launches = self
            .program
            .launches
            .iter()
            .map(|it| format!("{{{:?}, {:?}, {}}},", it.grid, it.block, it.step));
        let launches = launches.collect::<String>().replace('[', "{").replace(']', "}");
        let cooperates = self.program.source.contains("combine<");
        format!(
            "case {number}: run_kernel<k{number}::run{number}>({{{buffers}}}, {{{launches}}}, {cooperates}); break;\n"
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
                "graph {}: {error}\n{}{}",
                sample.seed, sample.step.region.graph, sample.program.source
            )
        };
        sample.run(directory.path(), number).map_err(explain)
    };
    samples.iter().enumerate().map(run).collect()
}

#[gtest]
fn generated_kernels_are_right_and_stay_in_bounds() {
    let samples = samples(&seeds(0..60));
    let batches: Vec<_> = samples.chunks(BATCH).collect();
    expect_right(parallel::map(&batches, |batch| run_batch(batch), drop).concat());
}

#[gtest]
fn generated_kernels_compile_for_old_and_new_gpus() {
    let samples = samples(&seeds(100..112));
    let compile = |sample: &Sample| {
        let code = nvrtc::compile(
            &format!("{PRELUDE}{}", sample.program.source),
            [75, 80, 90, 100][sample.seed as usize % 4],
        );
        code.map(|_| [1, 1])
            .map_err(|error| format!("graph {}: {error}\n{}", sample.seed, sample.program.source))
    };
    expect_right(parallel::map(&samples, compile, drop));
}
