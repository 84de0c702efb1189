//! Whole programs as source. After a change to the kernels, `INSTA_UPDATE=always cargo test snapshot` renews the snapshots.

use crate::{Dialect, Program, Schedule, Spec};

#[test]
fn snapshots() {
    let program: Program = "total = sum(x * y); top = max(x)".parse().unwrap();
    let schedule = Schedule::default().vector_width(4).local_size(64).groups(16).items(1);
    for (name, dialect) in [("cuda", Dialect::Cuda), ("opencl", Dialect::OpenCl), ("wgsl", Dialect::Wgsl)] {
        let specs = ["x", "y"].map(|name| (name, Spec::f32([1 << 20])));
        insta::assert_snapshot!(name, program.emit(dialect, specs, schedule).unwrap());
    }
}

/// No stand-in has this compiler, which fuses a product through a choice.
#[test]
fn wgsl_for_nvidia_rounds_products_that_are_passed_on() {
    let limits = crate::Limits { floats_as_written: true, ..crate::Limits::WEBGPU };
    let is_rounded = |text: &str| {
        let specs = ["x", "y"].map(|name| (name, Spec::f32([4000])));
        let target = crate::Target::from(Dialect::Wgsl).limits(limits.clone());
        let export = text.parse::<Program>().unwrap().emit(target, specs, Schedule::default()).unwrap();
        export.source.contains("rounded_f32")
    };
    assert!(is_rounded("where(y > 0, x * x, 0) - where(y > 0, y, 0)") && is_rounded("abs(x * y) - x"));
    assert!(!is_rounded("where(y > 0, x, 0) - abs(y)"));
}

#[test]
#[cfg(feature = "cuda")]
fn compile_for_an_old_and_a_new_gpu() {
    use crate::DType::*;
    use crate::{Limits, Target};

    let hopper = Limits { cluster: 8, ordered_groups: true, ..Limits::CUDA };
    let programs: [(_, _, &[usize]); 9] = [
        ("lo = min(x); mu = mean(x); sd = std(x); at = argmax(x)", F32, &[1_000_003]),
        ("softmax(x, axis=1)", F32, &[64, 131_072]),
        ("(x - mean(x, axis=1, keepdims=True)) / std(x, axis=1, keepdims=True)", BF16, &[512, 4096]),
        ("rows = sum(x, axis=1); columns = max(x, axis=0)", F16, &[1031, 2053]),
        ("mean(float32(x) / 255, axis=(0, 1))", U8, &[300, 400, 3]),
        ("rms(exp(x[1:-1, 1:-1]) - x[2:, :-2])", F64, &[500, 500]),
        ("argmin(sum((x[:, None, :] - x[None, ::2, :]) ** 2, axis=2), axis=1)", F32, &[4096, 3]),
        ("x += x.T // 3", I64, &[300, 300]),
        ("n = count_nonzero(x); flipped = ~x[:, 1:]", Bool, &[33, 1001]),
    ];
    for (text, dtype, shape) in programs {
        for (limits, architecture) in [(Limits::CUDA, 75), (hopper.clone(), 90)] {
            let (program, target) = (text.parse::<Program>().unwrap(), Target::from(Dialect::Cuda).limits(limits));
            let export = program.emit(target, [("x", Spec::new(dtype, shape))], Schedule::default()).unwrap();
            super::compile_for_cuda(&export.source, architecture);
        }
    }
}
