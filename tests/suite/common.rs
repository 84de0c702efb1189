//! What the tests share: the devices that are present, and a check of any program against the reference.

use std::io::Write;
use std::ops::Range;

use fusefold::{
    DType, Device, Error, HostArray, Limits, Number, OpenOptions, Outputs, Program, Schedule, Spec, Tensor,
};
use half::{bf16, f16};
use safetensors::tensor::TensorView;

use crate::reference::{self, Array};

/// Makes a test of `fn $name(target: &str)` for each device. `webgpu` is wgpu with no more than a browser must offer.
macro_rules! on_every_device {
    ($($name:ident),+) => {$(
        mod $name {
            crate::common::on_every_device!(@ $name: cpu cuda opencl wgpu webgpu simulator);
        }
    )+};
    (@ $name:ident: $($target:ident)+) => {$(
        #[test]
        fn $target() {
            super::$name(stringify!($target));
        }
    )+};
}
pub(crate) use on_every_device;

/// Says that a test is skipped for want of a driver or a tool, or fails it under `FUSEFOLD_REQUIRE_DRIVERS`.
/// CUDA has no stand-in, so it is required only where that variable is `cuda`.
pub fn skip(target: &str, why: impl std::fmt::Display) {
    let required = std::env::var("FUSEFOLD_REQUIRE_DRIVERS").is_ok_and(|value| target != "cuda" || value == "cuda");
    assert!(!required, "{target} is required: {why}");
    say(format_args!("skipped {}: {why}", std::thread::current().name().unwrap_or(target)));
}

/// Unlike `eprintln!`, this shows at once, and in a test that passes.
fn say(line: impl std::fmt::Display) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// The device for a target of `on_every_device`, if it is there.
pub fn device(target: &str) -> Option<Device> {
    let options = OpenOptions { webgpu_defaults: target == "webgpu", ..OpenOptions::default() };
    match Device::open_with(if target == "webgpu" { "wgpu" } else { target }, &options) {
        Ok(device) => return Some(device),
        Err(Error::Unavailable(why)) => skip(target, why),
        Err(error) => panic!("{error}"),
    }
    None
}

/// The seeds that `FUSEFOLD_TEST_SEEDS` names, or else the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("FUSEFOLD_TEST_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("FUSEFOLD_TEST_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// Whether the device is to run even what takes a stand-in for a GPU long to compile or to run.
pub fn is_thorough(device: &Device) -> bool {
    device.info().kind.is_gpu() || std::env::var_os("FUSEFOLD_TEST_EVERY_CASE").is_some()
}

/// The cases to run on a device: all, or on a stand-in that compiles a third, so that the three have them all between them.
pub fn share<'a, T>(target: &str, device: &Device, cases: &'a [T]) -> impl Iterator<Item = &'a T> + use<'a, T> {
    let turn = ["opencl", "wgpu", "webgpu"].iter().position(|&name| name == target).filter(|_| !is_thorough(device));
    let (first, step) = turn.map_or((0, 1), |turn| (turn, 3));
    cases.iter().skip(first).step_by(step)
}

/// A device and the fewest points from which it spends further launches to save time. That is 2^22 on a GPU, which would
/// take the simulator minutes, so it poses as software.
pub fn with_large_size(target: &str) -> Option<(Device, usize)> {
    let device = device(target)?;
    Some(match device.limits() {
        _ if is_thorough(&device) => (device, 1 << 22),
        Some(limits) => (device.with_limits(&Limits { software: true, ..limits.clone() }), 1 << 16),
        None => (device, 1 << 16),
    })
}

/// Limits that even small programs exceed, so that the planner has to split them.
pub fn tiny(limits: &Limits) -> Limits {
    Limits {
        local_size: 32,
        groups: 7,
        shared_bytes: 2 << 10,
        bindings: 5,
        binding_bytes: 16 << 10,
        iterations: 500,
        untyped_buffers: false,
        ..limits.clone()
    }
}

/// Fails unless a program of `x` is refused as a mistake, in these words.
#[track_caller]
pub fn assert_refuses(text: &str, x: &Tensor, words: &str) {
    match text.parse::<Program>().and_then(|program| program.bind("x", x).eval()) {
        Err(Error::Program(error)) => assert!(error.to_string().contains(words), "{error}"),
        other => panic!("{text} gave {other:?}"),
    }
}

/// Seeded values in `[low, high)`.
pub fn uniform(dtype: DType, shape: &[usize], (low, high): (f64, f64), seed: u64) -> Array {
    let mut rng = fastrand::Rng::with_seed(seed);
    let draw = |value: f64| if dtype.is_float() { value } else { value.floor() };
    Array::new(dtype, shape, (0..shape.iter().product()).map(|_| draw(low + (high - low) * rng.f64())))
}

pub fn encode(array: &Array) -> Vec<u8> {
    let bytes = |value: f64| match array.dtype {
        DType::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        DType::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        DType::F32 => (value as f32).to_le_bytes().to_vec(),
        DType::F64 => value.to_le_bytes().to_vec(),
        integer => (value as i128).to_le_bytes()[..integer.size()].to_vec(),
    };
    array.cells.iter().flat_map(|cell| bytes(cell.value)).collect()
}

pub fn decode(tensor: &Tensor) -> fusefold::Result<Vec<f64>> {
    let dtype = tensor.dtype();
    let value = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match dtype {
            DType::F16 => f16::from_bits(bits as u16).into(),
            DType::BF16 => bf16::from_bits(bits as u16).into(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits),
            DType::I64 => bits as i64 as f64,
            DType::I8 | DType::I16 | DType::I32 => reference::representable(bits as f64, dtype),
            _ => bits as f64,
        }
    };
    Ok(tensor.to_bytes()?.chunks(dtype.size()).map(value).collect())
}

/// A program, its inputs, and the reference's answers.
pub struct Case {
    pub text: String,
    inputs: Vec<(&'static str, Array)>,
    pub expected: Vec<(String, Array)>,
}

/// How a case went.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Right,
    /// The case needs float64, which the device lacks.
    Skipped,
    /// The program cannot take the pinned schedule or the tiny limits, for this reason.
    Refused(String),
    /// What was wrong, and a command that shows it.
    Wrong(String),
}

impl Case {
    pub fn new(text: &str, inputs: impl IntoIterator<Item = (&'static str, Array)>) -> Case {
        let inputs: Vec<_> = inputs.into_iter().collect();
        Case { text: text.into(), expected: reference::evaluate(text, &inputs), inputs }
    }

    pub fn call(&self, device: &Device) -> fusefold::Result<fusefold::Call<'static>> {
        let mut call = self.text.parse::<Program>()?.call().on(device);
        for (name, array) in &self.inputs {
            call = match array.weak {
                true => call.bind(name, Number::Float(array.cells[0].value)),
                false => call.bind(
                    name,
                    &device.tensor(HostArray::from_bytes(&encode(array), Spec::new(array.dtype, &array.shape)))?,
                ),
            };
        }
        Ok(call)
    }

    pub fn run(&self, device: &Device, schedule: Schedule) -> Verdict {
        let lacks_float64 = device.limits().is_some_and(|limits| !limits.float64);
        let outputs = self.call(&device.with_schedule(schedule)).and_then(|call| call.eval());
        let fault = match outputs.and_then(|outputs| self.fault(&outputs)) {
            Ok(None) => return Verdict::Right,
            Ok(Some(fault)) => fault,
            Err(Error::Unsupported(why)) if lacks_float64 && why.contains("float64") && self.has_float64() => {
                return Verdict::Skipped;
            }
            Err(Error::Schedule(why)) if schedule != Schedule::default() => return Verdict::Refused(why),
            Err(Error::Unsupported(why)) if device.limits().is_some_and(|it| *it == tiny(it)) => {
                return Verdict::Refused(why);
            }
            Err(error) => error.to_string(),
        };
        Verdict::Wrong(format!("{fault}\n    {}", self.command(device, schedule)))
    }

    fn has_float64(&self) -> bool {
        let is_given = self.inputs.iter().any(|(_, array)| array.dtype == DType::F64 && !array.weak);
        is_given || self.text.contains("float64") || reference::meets_float64(&self.text, &self.inputs)
    }

    /// As [`Case::run`], with the rows divided among several handles of the device. What cannot be divided is skipped.
    pub fn stream(&self, device: &Device, parts: usize) -> Verdict {
        let mut call = self.text.parse::<Program>().unwrap().call();
        for (name, array) in &self.inputs {
            call = call.bind(name, HostArray::shared(encode(array), Spec::new(array.dtype, &array.shape)));
        }
        let fault = match call.stream(&vec![device.clone(); parts]).and_then(|outputs| self.fault(&outputs)) {
            Ok(None) => return Verdict::Right,
            Ok(Some(fault)) => fault,
            Err(Error::Unsupported(_)) => return Verdict::Skipped,
            Err(error) => error.to_string(),
        };
        Verdict::Wrong(format!("in {parts} parts, {fault}\n    {}", self.command(device, Schedule::default())))
    }

    fn fault(&self, outputs: &Outputs) -> fusefold::Result<Option<String>> {
        assert!(
            outputs.iter().map(|output| output.0).eq(self.expected.iter().map(|output| &output.0)),
            "{}",
            self.text
        );
        for ((name, tensor), (_, want)) in outputs.iter().zip(&self.expected) {
            let (got_type, want_type) = ((tensor.dtype(), tensor.shape()), (want.dtype, &want.shape));
            if format!("{got_type:?}") != format!("{want_type:?}") {
                return Ok(Some(format!("{name} is {got_type:?}, not {want_type:?}")));
            }
            let got = decode(tensor)?;
            let wrong: Vec<_> = (0..got.len()).filter(|&at| !want.cells[at].allows(got[at])).collect();
            if let Some(&at) = wrong.first() {
                let (count, got, want) = (wrong.len(), got[at], want.cells[at]);
                return Ok(Some(format!(
                    "{count} wrong in {name}: [{at}] is {got:e}, not {:e} ± {:.1e}",
                    want.value, want.slack
                )));
            }
        }
        Ok(None)
    }

    /// Saves the inputs, and gives a command line that runs this case.
    pub fn command(&self, device: &Device, schedule: Schedule) -> String {
        let (numbers, arrays): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|input| input.1.weak);
        let encoded: Vec<_> = arrays.iter().map(|(_, array)| encode(array)).collect();
        let views = arrays.iter().zip(&encoded).map(|((name, array), bytes)| {
            let dtype = serde_json::from_value(format!("{:?}", array.dtype).to_uppercase().into()).unwrap();
            (name, TensorView::new(dtype, array.shape.clone(), bytes).unwrap())
        });
        let (mut file, path) = tempfile::NamedTempFile::with_suffix(".safetensors").unwrap().keep().unwrap();
        file.write_all(&safetensors::serialize(views, None).unwrap()).unwrap();
        let mut words =
            vec![format!("fusefold eval '{}' {} --device {}", self.text, path.display(), device.info().name)];
        words.extend(numbers.iter().map(|(name, number)| format!("{name}={:?}", number.cells[0].value)));
        let Schedule { vector_width, local_size, groups, items, lanes, one_launch, .. } = schedule;
        let launches = one_launch.map(|one| if one { 1 } else { 2 });
        let flags = ["vector-width", "local-size", "groups", "items", "lanes", "launches"];
        let pins = flags.iter().zip([vector_width, local_size, groups, items, lanes, launches]);
        words.extend(pins.filter_map(|(flag, value)| Some(format!("--{flag} {}", value?))));
        words.join(" ")
    }
}

/// Fails if a verdict is wrong, or if more than one case in five was refused.
pub fn assert_right(verdicts: impl IntoIterator<Item = Verdict>) {
    let (mut right, mut refused, mut wrong) = (0, Vec::new(), 0);
    for verdict in verdicts {
        match verdict {
            Verdict::Right => right += 1,
            Verdict::Skipped => {}
            Verdict::Refused(why) => refused.push(why),
            Verdict::Wrong(why) => {
                // At once, so that a long run that is stopped has told what it found.
                say(&why);
                wrong += 1;
            }
        }
    }
    assert!(wrong == 0, "{wrong} cases were wrong, as printed above, and {right} were right");
    assert!(right >= 4 * refused.len(), "only {right} cases ran, and these were refused: {refused:#?}");
}
