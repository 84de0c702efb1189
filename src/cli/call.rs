//! From inputs on the host to a call on a device, and back.

use anyhow::{Context, Result};
use fusefold::{Argument, Call, Device, Error, Explanation, Outputs, Program, Spec, Tensor};

use super::args::Settings;
use super::input::{Input, Inputs, arrays};

/// Rough costs, which only have to tell a formula that is bound by memory from one that is bound by arithmetic.
const GPU_OPENING_SECONDS: f64 = 0.5;
const UPLOAD_BYTES_PER_SECOND: f64 = 8e9;
const CORE_OPERATIONS_PER_SECOND: f64 = 4e9;

pub fn spec(input: &Input) -> Spec {
    match input {
        Input::Number(number) => Spec::number(*number),
        Input::Array(array) => array.spec().clone(),
    }
}

pub fn configured(device: &Device, settings: &Settings) -> Device {
    device
        .with_float32(settings.modes.float32)
        .with_reproducible(settings.modes.reproducible)
        .with_schedule(settings.schedule())
}

/// The plan on `device`. Nothing is read or uploaded.
pub fn explain(program: &Program, inputs: &Inputs, device: &Device) -> fusefold::Result<Explanation> {
    hosted(program, inputs).on(device).explain()
}

/// A call whose arrays are still on the host.
fn hosted(program: &Program, inputs: &Inputs) -> Call<'static> {
    let bind = |call: Call<'static>, (name, input): (&String, &Input)| match input {
        Input::Number(number) => call.bind(name, *number),
        Input::Array(array) => call.bind(name, array.clone()),
    };
    inputs.iter().fold(program.call(), bind)
}

pub fn can_run(device: &Device, program: &Program, inputs: &Inputs) -> bool {
    match explain(program, inputs, device) {
        Err(Error::Unsupported(why)) => {
            log::info!("not using {device}: {why}");
            false
        }
        _ => true,
    }
}

/// The device with this name. By default, the best real GPU that can run the program, or else the CPU.
pub fn open(name: Option<&str>, program: &Program, inputs: &Inputs, settings: &Settings) -> Result<Device> {
    if let Some(name) = name {
        return Ok(configured(&Device::open(name)?, settings));
    }
    let best = Device::best()?;
    // Listing wakes every driver, so it is put off until the best device has refused.
    let listed = std::iter::once_with(Device::list).flatten();
    let others = listed.filter(|info| info.kind.is_gpu() && info.name != best.info().name);
    let devices = [best.clone()].into_iter().chain(others.filter_map(|info| Device::open(&info.name).ok()));
    Ok(devices
        .map(|device| configured(&device, settings))
        .find(|device| can_run(device, program, inputs))
        .unwrap_or(configured(&Device::cpu(), settings)))
}

/// Whether the CPU would be done before a GPU had been opened and given the inputs.
pub fn cpu_is_sooner(on_cpu: &Explanation, inputs: &Inputs) -> bool {
    let bytes: usize = arrays(inputs).map(|array| array.bytes().len()).sum();
    let cpu = on_cpu.operations as f64 / CORE_OPERATIONS_PER_SECOND / rayon::current_num_threads() as f64;
    cpu < GPU_OPENING_SECONDS + bytes as f64 / UPLOAD_BYTES_PER_SECOND
}

/// Inputs that are on a device.
pub struct Resident {
    device: Device,
    values: Vec<(String, Argument<'static>)>,
    pub bytes: u64,
}

impl Resident {
    pub fn new(inputs: &Inputs, device: &Device) -> Result<Resident> {
        let mut resident = Resident { device: device.clone(), values: Vec::new(), bytes: 0 };
        for (name, input) in inputs {
            let value = match input {
                Input::Number(number) => (*number).into(),
                Input::Array(array) => {
                    let tensor = device.tensor(array.clone())?;
                    resident.bytes += bytes(&tensor);
                    tensor.into()
                }
            };
            resident.values.push((name.clone(), value));
        }
        Ok(resident)
    }

    pub fn call(&self, program: &Program) -> Call<'static> {
        self.values.iter().fold(program.call().on(&self.device), |call, (name, value)| call.bind(name, value.clone()))
    }
}

pub fn bytes(tensor: &Tensor) -> u64 {
    (tensor.size() * tensor.dtype().size()) as u64
}

/// The outputs, complete. Work that does not fit the device at once goes through it in chunks.
pub fn evaluate(program: &Program, inputs: &Inputs, device: &Device) -> Result<Outputs> {
    let at_once = || -> Result<Outputs> {
        let outputs = Resident::new(inputs, device)?.call(program).eval()?;
        device.wait()?;
        Ok(outputs)
    };
    let bytes: u64 = arrays(inputs).map(|array| array.bytes().len() as u64).sum();
    // The CPU reads its inputs where they are.
    let may_fit = device.limits().is_none() || device.memory_bytes().is_none_or(|memory| bytes < memory);
    let shortage = match may_fit.then(at_once) {
        Some(Err(error)) if matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. })) => Some(error),
        Some(outcome) => return outcome,
        None => None,
    };
    log::info!("streaming the inputs through {device}");
    match (hosted(program, inputs).stream(std::slice::from_ref(device)), shortage) {
        // The first error names the output that is too large.
        (Err(Error::OutOfMemory { .. }), Some(shortage)) => Err(shortage),
        (streamed, _) => streamed.with_context(|| format!("the work does not fit the memory of {device} at once")),
    }
}
