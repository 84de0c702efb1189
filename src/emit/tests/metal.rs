//! A stand-in for Metal, which compiles with fast math: naga's translation of the WGSL, built by clang with `-ffast-math`.
//!
//! `cargo test --lib under_metals_fast_math -- --ignored` needs `naga` (from the crate naga-cli) and `clang++-19`.

use std::fs::{self, File};
use std::process::Command;

use super::operations::{faults_of, formulas};
use crate::emit::{Dialect, source};
use crate::ir::accuracy::Subnormals;
use crate::ir::{Ty, samples};
use crate::kernel::Kernel;
use crate::limits::Limits;

const APPLE: Limits = Limits { int64: true, ..Limits::WEBGPU };

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn run(kernel: &Kernel, groups: u32, buffers: &mut [Vec<u8>]) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let main = format!("int main() {{ run(test, {groups}, {}, {}); }}", buffers[0].len(), buffers[1].len());
    fs::create_dir(path("simd")).unwrap();
    for (name, text) in [
        ("test.wgsl", &source(std::slice::from_ref(kernel), Dialect::Wgsl, &APPLE).unwrap()[..]),
        ("metal_stdlib", include_str!("metal.hpp")),
        ("simd/simd.h", ""),
        ("main.cpp", &format!("#include \"test.metal\"\n{main}\n")),
    ] {
        fs::write(path(name), text).unwrap();
    }
    fs::write(path("input"), &buffers[0]).unwrap();
    output(Command::new("naga").current_dir(&folder).args(["--metal-version", "2.3", "test.wgsl", "test.metal"]));
    // Metal has no double, and inlines everything. Its square roots and quotients are the hardware's own.
    let flags = "-std=c++20 -w -O2 -ffast-math -march=native -fwrapv -fno-strict-aliasing -fno-vectorize -mrecip=none \
                 -Xclang -cl-single-precision-constant -mllvm -inline-threshold=100000 -I. main.cpp -o main";
    output(Command::new("clang++-19").current_dir(&folder).args(flags.split(' ')));
    buffers[1] = output(Command::new(path("main")).stdin(File::open(path("input")).unwrap()));
}

#[test]
#[ignore = "it needs naga and clang"]
fn operations_mean_the_same_under_metals_fast_math() {
    let of_type = |ty| faults_of(run, Subnormals::MayFlush, ty, &formulas(ty, &APPLE), &samples::triples(ty, 4000));
    let faults: Vec<String> = [Ty::F32, Ty::I32, Ty::U32, Ty::I64].into_iter().flat_map(of_type).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
