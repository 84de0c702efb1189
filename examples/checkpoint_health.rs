//! Checks every float tensor of a .safetensors checkpoint for NaN, infinities, dead rows and outliers, and gives
//! percentiles of the sizes of its weights.
//!
//! ```sh
//! cargo run --release --example checkpoint_health -- model.safetensors [DEVICE]
//! ```
//!
//! It exits with status 1 if any tensor holds a NaN or an infinity.

use std::process::ExitCode;

use anyhow::{Context, Result};
use fusefold::files::{ArrayFile, Entry};
use fusefold::{Device, Program, Tensor};

/// `w` is a matrix with one row for each index of the tensor's first axis.
const HEALTH: &str = "
_w = float32(w)
bad = count_nonzero(~isfinite(w))
dead_rows = count_nonzero(max(abs(_w), axis=1) == 0)
mean = _w.mean()
std = _w.std()
kurtosis = (((_w - mean) / std) ** 4).mean()
p50, p99, p99_9 = [percentile(abs(_w), q) for q in (50, 99, 99.9)]
largest = max(abs(_w))

# Further from the median than 6 deviations, as the median deviation estimates those of a normal distribution.
_off = abs(_w - median(_w))
outliers = count_nonzero(_off > 6 * 1.4826 * median(_off))
";
const STATISTICS: [&str; 7] = ["mean", "std", "kurtosis", "p50", "p99", "p99_9", "largest"];

struct Health {
    /// The elements that are NaN or infinite.
    bad: i64,
    dead_rows: i64,
    outliers: i64,
    statistics: Vec<f32>,
}

fn examine(program: &Program, tensor: &Tensor) -> fusefold::Result<Health> {
    let rows = if let [rows, _, ..] = tensor.shape() { *rows } else { 1 };
    let found = program.bind("w", tensor.reshape([rows, tensor.size() / rows])?).eval()?;
    let statistics = STATISTICS.iter().map(|name| found.get(name)?.item()).collect::<fusefold::Result<_>>()?;
    let count = |name| found.get(name)?.item();
    Ok(Health { bad: count("bad")?, dead_rows: count("dead_rows")?, outliers: count("outliers")?, statistics })
}

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().context("usage: checkpoint_health FILE.safetensors [DEVICE]")?;
    let device = arguments.next().as_deref().map_or_else(Device::best, Device::open)?;
    // SAFETY: nothing may change the file while it is mapped.
    let file = unsafe { ArrayFile::map(&path) }?;
    let mut tensors = file.entries()?;
    tensors.sort_by(|a, b| a.key.cmp(&b.key));

    let program: Program = HEALTH.parse()?;
    let (mut checked, mut broken) = (0, 0);
    println!("NaN or inf  dead rows   outliers{}  tensor", STATISTICS.map(|name| format!("{name:>11}")).concat());
    for Entry { key, dtype, shape, .. } in &tensors {
        let has_floats = dtype.is_some_and(|dtype| dtype.is_float()) && !shape.contains(&0);
        let Some(name) = key.as_deref().filter(|_| has_floats) else { continue };
        let Health { bad, dead_rows, outliers, statistics } = examine(&program, &device.tensor(file.get(name)?)?)?;
        let statistics: String = statistics.iter().map(|value| format!("{value:11.3e}")).collect();
        println!("{bad:10} {dead_rows:10} {outliers:10}{statistics}  {name} {shape:?}");
        checked += 1;
        broken += usize::from(bad > 0);
    }
    eprintln!("Checked {checked} of {} tensors on {device}: {broken} hold NaN or infinities.", tensors.len());
    Ok(if broken == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[test]
fn it_finds_dead_rows_outliers_and_bad_values() {
    let health = |values: [f32; 4]| {
        let tensor = Device::cpu().tensor(&values).unwrap().reshape([2, 2]).unwrap();
        examine(&HEALTH.parse().unwrap(), &tensor).unwrap()
    };
    let sparse = health([0.0, 0.0, -4.0, 4.0]);
    let expected = [0.0, 8f32.sqrt(), 2.0, 2.0, 4.0, 4.0, 4.0];
    assert_eq!((sparse.bad, sparse.dead_rows, sparse.outliers), (0, 1, 0));
    assert!(sparse.statistics.iter().zip(expected).all(|(got, want)| (got - want).abs() < 1e-5));
    assert_eq!(health([1.0, 2.0, 3.0, 90.0]).outliers, 1);
    assert_eq!(health([1.0, f32::NAN, f32::INFINITY, 2.0]).bad, 2);
}
