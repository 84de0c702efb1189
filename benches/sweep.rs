//! Times every case of a table in one process, and prints each one's bandwidth as a share of the first case's.
//!
//! `cargo bench --bench sweep -- DEVICE [TABLE] [--only NAME,...] [--check] [--tune]`
//!
//! A line of the table is `name | program | inputs`, with inputs as in cases.toml. With `--serve`, compare.py gives the cases.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use fusefold::{Call, Candidate, DType, Device, Fate, OpenOptions, Program, Tensor};
use serde_json::json;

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
    /// Read each case from standard input, as the JSON `[program, inputs]`, and answer with a line of JSON.
    #[arg(long, conflicts_with_all = ["only", "tune"])]
    serve: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The array that `TYPE:SHAPE[%BOUND][~FORMULA]` describes. Its values are hashed on the device.
fn array(spec: &str, seed: i64, device: &Device) -> Result<Tensor> {
    let (spec, formula) = spec.split_once('~').unwrap_or((spec, "u"));
    let (spec, bound) = spec.split_once('%').unwrap_or((spec, "100"));
    let (dtype, shape) = spec.split_once(':').context("an array is TYPE:SHAPE")?;
    let dtype: DType = serde_json::from_value(dtype.into())?;
    let shape: Vec<i64> = shape.split('x').map(str::parse).collect::<Result<_, _>>()?;
    let value = match dtype {
        DType::Bool => "v < 0.5".to_string(),
        _ if dtype.is_complex() => format!("{dtype}(v + 1j * uniform(seed + 500009))"),
        _ if dtype.is_float() => format!("{dtype}(v)"),
        _ => format!("{dtype}(minimum(int32(v * {bound}), {bound} - 1))"),
    };
    let fill: Program = format!(
        "def uniform(seed):
    h = (uint32(arange(n)) + seed) * 2654435761; h = (h ^ h >> 15) * 2246822519
    return float32((h ^ h >> 13) * 3266489917 >> 8) / 16777216
u = uniform(seed); t = float32(arange(n)) / n; v = {formula}
return {value}"
    )
    .parse()?;
    let fill = fill.bind("n", shape.iter().product::<i64>()).bind("seed", seed).on(device);
    Ok(fill.eval()?.tensor()?.reshape(shape)?)
}

/// A program and its inputs.
struct Case {
    program: Program,
    numbers: Vec<(String, f64)>,
    arrays: Vec<(String, Tensor)>,
}

impl Case {
    fn new(program: &str, inputs: &str, device: &Device) -> Result<Case> {
        let mut case = Case { program: program.parse()?, numbers: Vec::new(), arrays: Vec::new() };
        for (place, input) in (0..).zip(inputs.split_whitespace()) {
            let (name, value) = input.split_once('=').context("an input is NAME=VALUE")?;
            match value.parse() {
                Ok(number) => case.numbers.push((name.into(), number)),
                Err(_) => case.arrays.push((name.into(), array(value, place * 400_000_009 % (1 << 31), device)?)),
            }
        }
        Ok(case)
    }

    fn call(&self, device: &Device) -> Result<Call<'static>> {
        let mut call = self.program.call().on(device);
        self.numbers.iter().try_for_each(|(name, number)| call.set(name, *number))?;
        self.arrays.iter().try_for_each(|(name, array)| call.set(name, array.to_device(device)?))?;
        Ok(call)
    }

    /// How far the outputs of `call` are from the CPU's, as a share of the largest value. An integer may be off by 1,
    /// as a count gains or loses what lies on its edge, and a half float by one step.
    fn distance(&self, call: &Call) -> Result<f64> {
        let measure: Program = "_a = a + float64(0); _b = b + float64(0); _same = isnan(_a) & isnan(_b) | (_a == _b)
            _off = abs(_a - _b) - slack - step * minimum(abs(_a), abs(_b))
            max(where(_same, 0, _off), initial=0) / max(abs(_b), where=isfinite(_b), initial=1e-300)"
            .parse()?;
        let want = self.call(&Device::cpu())?.eval()?;
        call.eval()?.iter().zip(want.iter()).try_fold(0.0, |worst: f64, ((_, got), (_, want))| {
            let slack = f64::from(!want.dtype().part().is_float() && want.dtype() != DType::Bool);
            let step = match want.dtype() {
                DType::F16 => half::f16::EPSILON.to_f64(),
                DType::BF16 => half::bf16::EPSILON.to_f64(),
                _ => 0.0,
            };
            let measured = measure.bind("a", got.to_device(&Device::cpu())?).bind("b", want);
            let distance: f64 = measured.bind("slack", slack).bind("step", step).eval()?.item()?;
            Ok(if distance.is_nan() { f64::MAX } else { worst.max(distance).min(f64::MAX) })
        })
    }
}

/// Microseconds per call: the median of `samples` batches of `calls`, with one wait after each batch.
fn median(call: &Call, device: &Device, samples: usize, calls: usize) -> Result<f64> {
    let batch = |_| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call.eval().map(drop))?;
        device.wait()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
    };
    device.wait()?;
    let mut times = (0..samples).map(batch).collect::<Result<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[samples / 2])
}

/// How many calls, from 1 to `most`, take about 10 ms.
fn fitting(call: &Call, device: &Device, most: usize) -> Result<usize> {
    Ok(((10_000.0 / median(call, device, 1, 1)?) as usize).clamp(1, most))
}

/// Microseconds per call, queued.
fn time(call: &Call, device: &Device) -> Result<f64> {
    median(call, device, 1, 1)?;
    median(call, device, 3, fitting(call, device, 50)?)
}

/// Runs one case, and gives its bandwidth in GB/s and the rest of its line of the report.
fn run(program: &str, inputs: &str, device: &Device, arguments: &Arguments) -> Result<(f64, String)> {
    let case = Case::new(program, inputs, device)?;
    let call = case.call(device)?;
    let (plan, micros) = (call.explain()?, time(&call, device)?);
    let mut report = format!("{micros:9.1} us, {} passes", plan.passes);
    if arguments.check {
        report += &format!(", off by {:.0e}", case.distance(&call)?);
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

/// The figures of `fusefold bench --json` for one case, from fewer calls. With `--check`, `off_by` is [`Case::distance`].
fn figures(case: &str, device: &Device, arguments: &Arguments) -> Result<serde_json::Value> {
    let (program, inputs): (String, String) = serde_json::from_str(case)?;
    let case = Case::new(&program, &inputs, device)?;
    let call = case.call(device)?;
    let bytes = |tensor: &Tensor| tensor.size() * tensor.dtype().size();
    let read: usize = case.arrays.iter().map(|(_, array)| bytes(array)).sum();
    let mut figures = json!({
        "first_ms": median(&call, device, 1, 1)? / 1e3,
        "queued_us": time(&call, device)?,
        "median_us": median(&call, device, fitting(&call, device, 1000)?, 1)?,
        "bytes": read + call.eval()?.iter().map(|(_, tensor)| bytes(tensor)).sum::<usize>(),
    });
    if arguments.check {
        figures["off_by"] = case.distance(&call)?.into();
    }
    Ok(figures)
}

fn serve(device: &Device, arguments: &Arguments) -> Result<()> {
    println!("{}", json!(format!("fusefold {} ({})", env!("CARGO_PKG_VERSION"), device.info().driver)));
    for case in std::io::stdin().lines() {
        println!("{}", figures(&case?, device, arguments).unwrap_or_else(|error| json!({"error": error.to_string()})));
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let cache = tempfile::tempdir()?;
    let options = OpenOptions { cache_dir: Some(cache.path().into()), ..OpenOptions::default() };
    let device = Device::open_with(&arguments.device, &options)?;
    if arguments.serve {
        return serve(&device, &arguments);
    }
    let (table, untuned) = (std::fs::read_to_string(&arguments.table)?, device.profile());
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
