//! The cases in the text files here, against what Python and NumPy make of the same text.
//!
//! A case is a paragraph of `statements.txt`, or a line of another file. It ends with its results, and must also leave
//! the inputs as NumPy does. One that starts with `!` is an error in Python, and must be refused.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use fusefold::{DType, Device, Error, HostArray, Number, Program, Spec, Tensor};
use serde::Deserialize;

use crate::common::{device, is_thorough, on_every_device, skip};

const LINES: &[&str] = &[
    include_str!("complex.txt"),
    include_str!("python.txt"),
    include_str!("arrays.txt"),
    include_str!("products.txt"),
    include_str!("gathers.txt"),
    include_str!("masks.txt"),
    include_str!("wrapped.txt"),
    include_str!("keyed.txt"),
    include_str!("ordered.txt"),
];
/// Every case runs on the CPU and on a GPU. A stand-in gets one in this many, and each has others.
const DRIVERS_SHARE: usize = 24;

#[derive(Deserialize)]
struct Array {
    dtype: String,
    shape: Vec<usize>,
    bytes: Vec<u8>,
    weak: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Ran { results: Vec<Array>, inputs: BTreeMap<String, Array> },
    Raised { error: String },
}

#[derive(Deserialize)]
struct Answers {
    inputs: BTreeMap<String, Array>,
    answers: Vec<Answer>,
}

fn cases() -> Vec<&'static str> {
    let lines = LINES.iter().flat_map(|file| file.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.chain(include_str!("statements.txt").split("\n\n")).collect()
}

static ANSWERS: LazyLock<Result<Answers, String>> = LazyLock::new(|| {
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("answers.py")]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut python = python.spawn().map_err(|error| error.to_string())?;
    let texts: Vec<&str> = cases().into_iter().map(|text| text.trim_start_matches('!')).collect();
    // Python may have stopped for want of NumPy, which its own message says best.
    _ = python.stdin.take().unwrap().write_all(&serde_json::to_vec(&texts).unwrap());
    let done = python.wait_with_output().unwrap();
    serde_json::from_slice(&done.stdout).map_err(|_| String::from_utf8_lossy(&done.stderr).into())
});

impl Array {
    fn tensor(&self, device: &Device) -> Tensor {
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == self.dtype).expect(&self.dtype);
        device.tensor(HostArray::from_bytes(&self.bytes, Spec::new(dtype, &self.shape))).unwrap()
    }

    /// How `got` differs, if it does. The tolerance is relative to the largest element, as others may have cancelled.
    fn difference(&self, got: &Tensor) -> Option<String> {
        let want = self.tensor(&Device::cpu());
        let [got_type, want_type] = [got, &want].map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape()));
        let tolerance = match want.dtype().part() {
            DType::F16 => 4e-3,
            DType::F32 => 4e-6,
            DType::F64 => 1e-6,
            _ => 0.0,
        };
        let (got, want) = (reals(got), reals(&want));
        let slack = tolerance * want.iter().filter(|it| it.is_finite()).fold(0.0, |most, it| it.abs().max(most));
        let same = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= slack || (a.is_nan() && b.is_nan());
        (got_type != want_type || !got.iter().zip(&want).all(same))
            .then(|| format!("{got_type} {got:?}\n    not {want_type} {want:?}"))
    }
}

/// The elements, with a complex one as its two parts.
fn reals(tensor: &Tensor) -> Vec<f64> {
    let (bytes, part) = (tensor.to_bytes().unwrap(), tensor.dtype().part());
    bytes.chunks(part.size()).map(|bytes| Number::from_bytes(part, bytes).to_f64()).collect()
}

fn fault(text: &str, inputs: &BTreeMap<String, Array>, answer: &Answer, device: &Device) -> Option<String> {
    let mut tensors = Vec::new();
    let outputs = text.trim_start_matches('!').parse::<Program>().and_then(|program| {
        let mut call = program.call().on(device);
        for (name, array) in inputs.iter().filter(|(name, _)| program.inputs().contains(&&***name)) {
            call = match (array.weak, &*array.dtype) {
                (true, "int64") => call.bind(name, array.tensor(device).item::<i64>()?),
                (true, _) => call.bind(name, array.tensor(device).item::<f64>()?),
                (false, _) => {
                    tensors.push((name, array.tensor(device)));
                    call.bind(name, &tensors[tensors.len() - 1].1)
                }
            };
        }
        call.eval().and_then(|outputs| device.wait().map(|()| outputs))
    });
    match (answer, outputs, text.starts_with('!')) {
        (Answer::Raised { .. }, Err(Error::Program(_) | Error::Unsupported(_)), true) => None,
        (Answer::Raised { error }, ..) => Some(format!("Python raises {error}")),
        (_, _, true) => Some("Python raises nothing".into()),
        (_, Err(error), _) => Some(error.to_string()),
        (Answer::Ran { results, .. }, Ok(outputs), _) if results.len() != outputs.iter().count() => {
            Some(format!("{} outputs, not {}", outputs.iter().count(), results.len()))
        }
        (Answer::Ran { results, inputs }, Ok(outputs), _) => {
            let left = tensors.iter().map(|(name, tensor)| ((name.as_str(), tensor), &inputs[*name]));
            let mut compared = outputs.iter().zip(results).chain(left);
            compared.find_map(|((name, got), want)| Some(format!("{name} is {}", want.difference(got)?)))
        }
    }
}

on_every_device!(cases_mean_what_they_do_in_python);
fn cases_mean_what_they_do_in_python(target: &str) {
    let Some(device) = device(target) else { return };
    let Answers { inputs, answers } = match &*ANSWERS {
        Ok(answers) => answers,
        Err(why) => return skip("python3 with NumPy and SciPy", why),
    };
    let is_whole = target == "cpu" || is_thorough(&device);
    let lacks_float64 = device.limits().is_some_and(|limits| !limits.float64);
    let turn = ["opencl", "wgpu", "webgpu"].iter().position(|&name| name == target).unwrap_or(3);
    let (first, step) = if is_whole { (0, 1) } else { (turn, DRIVERS_SHARE) };
    let chosen = cases().into_iter().zip(answers).skip(first).step_by(step);
    let faults: Vec<String> = chosen
        .filter_map(|(text, answer)| Some(format!("{text}\n  => {}\n", fault(text, inputs, answer, &device)?)))
        .filter(|fault| !(lacks_float64 && fault.contains("float64, which the device lacks")))
        .collect();
    assert!(faults.is_empty(), "{}\n{} cases differ", faults.join("\n"), faults.len());
}
