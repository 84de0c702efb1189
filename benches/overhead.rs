//! What fusefold costs besides the arithmetic: parsing, planning, generating source, and a repeated call.
//!
//! `cargo bench --bench overhead` times the calls on the CPU and on the best GPU, if there is one.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use fusefold::{Device, Dialect, Program, Schedule, Spec};

const PROGRAMS: [(&str, &str); 3] = [
    ("sum", "sum(x)"),
    ("kurtosis", "_z = (x - mean(x)) / std(x); skew = mean(_z ** 3); kurt = mean(_z ** 4)"),
    ("softmax", "e = exp(x - max(x, axis=1, keepdims=True)); e / sum(e, axis=1, keepdims=True)"),
];
const SHAPE: [usize; 2] = [1024, 4096];

fn from_text_to_source(criterion: &mut Criterion) {
    let x = Device::cpu().zeros(Spec::f32(SHAPE)).unwrap();
    for (name, text) in PROGRAMS {
        criterion.bench_function(&format!("parse/{name}"), |b| b.iter(|| black_box(text).parse::<Program>().unwrap()));
        let program: Program = text.parse().unwrap();
        let call = program.bind("x", &x);
        criterion.bench_function(&format!("plan/{name}"), |b| b.iter(|| call.explain().unwrap()));
        for dialect in [Dialect::Cuda, Dialect::OpenCl, Dialect::Wgsl] {
            let emit = || program.emit(dialect, [("x", Spec::f32(SHAPE))], Schedule::default()).unwrap();
            criterion.bench_function(&format!("plan and generate/{name}/{dialect:?}"), |b| b.iter(emit));
        }
    }
}

/// Each sum has a space of its own, and all are ready at once. Four times as many should take four times as long.
fn long_programs(criterion: &mut Criterion) {
    let x = Device::cpu().zeros(Spec::f32([100_000])).unwrap();
    let mut group = criterion.benchmark_group("plan/sums");
    for count in [4_000, 16_000] {
        let program: Program = format!("sum(sum(x[:k + 2]) for k in range({count}))").parse().unwrap();
        let call = program.bind("x", &x);
        group.sample_size(10).bench_function(count.to_string(), |b| b.iter(|| call.explain().unwrap()));
    }
}

fn repeated_call(criterion: &mut Criterion) {
    let mut devices = vec![Device::cpu(), Device::best().unwrap()];
    devices.dedup();
    for device in devices {
        let x = device.tensor(vec![1.0f32; 700]).unwrap();
        let program: Program = "sum(x * x)".parse().unwrap();
        let prepared = program.bind("x", &x).prepare().unwrap();
        let mut group = criterion.benchmark_group(format!("call/{}", device.info().name));
        group.bench_function("expression", |b| b.iter(|| (&x * &x).sum().item::<f32>().unwrap()));
        group.bench_function("program", |b| b.iter(|| program.bind("x", &x).eval().unwrap().item::<f32>().unwrap()));
        group.bench_function("prepared", |b| b.iter(|| prepared.eval().unwrap().item::<f32>().unwrap()));
    }
}

criterion_group!(benches, from_text_to_source, long_programs, repeated_call);
criterion_main!(benches);
