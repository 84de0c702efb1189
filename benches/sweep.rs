//! Times every case of a table in one process, and prints each one's bandwidth as a share of the first case's.
//!
//! `cargo bench --bench sweep -- DEVICE [TABLE] [--only NAME,...] [--check] [--tune]`
//!
//! A line of the table is `name | program | inputs`, with inputs as the command takes random ones.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use fusefold::{Call, Candidate, DType, Device, Fate, OpenOptions, Outputs, Program};

#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "cpu")]
    device: String,
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/layouts.txt"))]
    table: PathBuf,
    /// Only the cases whose names start so.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Also print how far the outputs are from the CPU device's.
    #[arg(long)]
    check: bool,
    /// Also tune each case, and print the default and the chosen schedule where they differ. No profile is read or kept.
    #[arg(long)]
    tune: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The call of `program` on hashed values, which are the same on every device and are made where they are used.
fn bind(program: &Program, inputs: &str, device: &Device) -> Result<Call<'static>> {
    let mut call = program.call().on(device);
    for (seed, input) in inputs.split_whitespace().enumerate() {
        let (name, value) = input.split_once('=').context("an input is NAME=VALUE")?;
        let Some((dtype, shape)) = value.split_once(':') else {
            call.set(name, value.parse::<f64>()?)?;
            continue;
        };
        let dtype: DType = serde_json::from_value(dtype.into())?;
        let shape: Vec<i64> = shape.split('x').map(str::parse).collect::<Result<_, _>>()?;
        let hash = "_h = (uint32(arange(n)) + seed) * 2654435761; _h = (_h ^ _h >> 15) * 2246822519";
        let value = match dtype {
            DType::Bool => "_h >> 31 > 0".to_string(),
            _ if dtype.is_float() => format!("{dtype}(float32(_h >> 8) / 16777216)"),
            _ => format!("{dtype}((_h >> 8) % 100)"),
        };
        let fill: Program = format!("{hash}; {value}").parse()?;
        let fill = fill.bind("n", shape.iter().product::<i64>()).bind("seed", seed as i64 * 1_000_003).on(device);
        call.set(name, &fill.eval()?.tensor()?.reshape(shape)?)?;
    }
    Ok(call)
}

/// Microseconds per call, queued: the best of three batches.
fn time(call: &Call, device: &Device) -> Result<f64> {
    let batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call.eval().map(drop))?;
        device.wait()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
    };
    batch(1)?;
    let calls = (5000.0 / batch(1)?).clamp(1.0, 50.0) as u32;
    (0..3).try_fold(f64::INFINITY, |best, _| batch(calls).map(|time: f64| best.min(time)))
}

/// The largest difference between two outputs, as a share of the largest value.
fn distance(got: &Outputs, want: &Outputs) -> Result<f64> {
    let measure: Program = "max(abs(float64(a) - float64(b))) / maximum(max(abs(float64(b))), 1e-300)".parse()?;
    got.iter().zip(want.iter()).try_fold(0.0, |worst: f64, ((_, got), (_, want))| {
        let distance: f64 = measure.bind("a", &got.to_device(&Device::cpu())?).bind("b", want).eval()?.item()?;
        Ok(if distance.is_nan() { f64::INFINITY } else { worst.max(distance) })
    })
}

/// Runs one case, and gives its bandwidth in GB/s and the rest of its line of the report.
fn run(program: &str, inputs: &str, device: &Device, arguments: &Arguments) -> Result<(f64, String)> {
    let program: Program = program.parse()?;
    let call = bind(&program, inputs, device)?;
    let (plan, micros) = (call.explain()?, time(&call, device)?);
    let mut report = format!("{micros:9.1} us, {} passes", plan.passes);
    if arguments.check {
        let want = bind(&program, inputs, &Device::cpu())?.eval()?;
        report += &format!(", off by {:.0e}", distance(&call.eval()?, &want)?);
    }
    if arguments.tune {
        let tuning = device.tune(&call)?;
        report += &format!(", tuned {:.1} us in {:.2} s", time(&call, device)?, tuning.seconds);
        for stage in tuning.stages.iter().filter(|stage| stage.tuned_us < stage.default_us) {
            let chosen = stage.candidates.iter().filter(|candidate| candidate.fate == Fate::Chosen);
            for Candidate { schedule, .. } in stage.candidates.iter().take(1).chain(chosen) {
                report += &format!("\n    {}", serde_json::to_string(schedule)?);
            }
        }
    }
    Ok((plan.bytes_moved as f64 / micros / 1e3, report))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (table, cache) = (std::fs::read_to_string(&arguments.table)?, tempfile::tempdir()?);
    let options = OpenOptions { cache_dir: Some(cache.path().into()), ..OpenOptions::default() };
    let device = Device::open_with(&arguments.device, &options)?;
    let untuned = device.profile();
    println!("{device}");
    let mut speeds: Vec<f64> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let ((name, _), (rest, inputs)) =
            line.split_once('|').zip(line.rsplit_once('|')).context("a line has 3 fields")?;
        if !arguments.only.is_empty() && !arguments.only.iter().any(|start| name.starts_with(start.as_str())) {
            continue;
        }
        device.set_profile(&untuned)?;
        match run(rest.get(name.len() + 1..).context("a line has 3 fields")?, inputs, &device, &arguments) {
            Ok((speed, report)) => {
                speeds.push(speed);
                println!("{:26}{speed:6.0} GB/s {:4.0}% {report}", name.trim(), 100.0 * speed / speeds[0]);
            }
            Err(error) => println!("{:26}failed: {:.300}", name.trim(), error.to_string()),
        }
    }
    let first = *speeds.first().context("no case ran")?;
    speeds.sort_by(f64::total_cmp);
    let share = |at: usize| 100.0 * speeds[at] / first;
    println!("{} cases: the lowest {:.0}%, the median {:.0}%", speeds.len(), share(0), share(speeds.len() / 2));
    Ok(())
}
