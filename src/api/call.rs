//! A program with values for its inputs.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::outputs::no_output;
use super::{Device, HostArray, Outputs, Tensor};
use crate::bind::Input;
use crate::diagnostic::mistake;
use crate::dsl::{Expr, Operand, Program, flatten};
use crate::error::{Error, Result};
use crate::graph::OutputValue;
use crate::limits::Limits;
use crate::runtime::{Executable, Given, OutputSpec, Planned, Recorder, Request};
use crate::schedule::Schedule;
use crate::tree::{Number, Tree};

/// The value of an input: a [`Tensor`], a number, or anything that converts to a [`HostArray`].
#[derive(Clone, Debug)]
pub struct Argument<'a>(Value<'a>);

#[derive(Clone, Debug)]
enum Value<'a> {
    Unbound,
    Tensor(Tensor),
    Number(Number),
    Host(Box<HostArray<'a>>),
}

impl From<Tensor> for Argument<'_> {
    fn from(tensor: Tensor) -> Self {
        Argument(Value::Tensor(tensor))
    }
}

impl From<&Tensor> for Argument<'_> {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl<'a, T: Into<HostArray<'a>>> From<T> for Argument<'a> {
    fn from(array: T) -> Self {
        Argument(Value::Host(Box::new(array.into().aligned())))
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl From<$number> for Argument<'_> {
            fn from(number: $number) -> Self {
                Argument(Value::Number(number.into()))
            }
        }
    )+};
}
numbers!(Number, bool, i8, u8, i16, u16, i32, u32, i64, u64, isize, usize, f32, f64);

/// A program with values for its inputs, which can be evaluated any number of times.
///
/// Only the first evaluation with given types and layouts plans and compiles. The device remembers that, so it makes
/// no difference whether a call is kept or built anew.
///
/// ```
/// use fusefold::{Device, Program};
///
/// let x = Device::cpu().tensor(&[1.0f32, 2.0, 3.0])?;
/// let above: Program = "sum(where(x > limit, x, 0))".parse()?;
/// let mut call = above.bind("x", &x).bind("limit", 0.5).prepare()?;
/// assert_eq!(call.eval()?.item::<f32>()?, 6.0);
/// call.set("limit", 2.5)?;
/// assert_eq!(call.eval()?.item::<f32>()?, 3.0);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a call does nothing until it is evaluated"]
pub struct Call<'a> {
    pub(super) tree: Arc<Tree>,
    /// One for each of the tree's inputs.
    values: SmallVec<[Value<'a>; 4]>,
    destinations: Vec<(String, Tensor)>,
    device: Option<Device>,
    pins: Schedule,
}

impl Program {
    /// A call with no inputs bound yet.
    pub fn call<'a>(&self) -> Call<'a> {
        Call::new(self.tree.clone(), self.operands.iter().cloned())
    }

    /// A call with one input bound: see [`Call::bind`].
    pub fn bind<'a>(&self, name: &str, value: impl Into<Argument<'a>>) -> Call<'a> {
        self.call().bind(name, value)
    }
}

impl<'a> Call<'a> {
    fn new(tree: Arc<Tree>, operands: impl Iterator<Item = Option<Operand>>) -> Self {
        let value = |operand| match operand {
            None => Value::Unbound,
            Some(Operand::Tensor(held)) => Value::Tensor(Tensor::held(held)),
            Some(Operand::Number(number)) => Value::Number(number),
        };
        let values = operands.map(value).collect();
        Call { tree, values, destinations: Vec::new(), device: None, pins: Schedule::default() }
    }

    pub(super) fn of(exprs: &[Expr]) -> Self {
        let (tree, operands) = flatten(exprs);
        Call::new(Arc::new(tree), operands.into_iter())
    }

    /// Gives an input its value. A name that the program does not use is ignored, so one set of values can serve several
    /// programs. To change a value, use [`set`](Self::set).
    ///
    /// A host array is read-only. The CPU reads it in place, and a GPU uploads it at each evaluation.
    pub fn bind(mut self, name: &str, value: impl Into<Argument<'a>>) -> Self {
        if let Some(at) = self.place(name) {
            self.values[at] = value.into().0;
        }
        self
    }

    /// Changes an input of a call that is kept. A name that the program does not use is an error, as the call would go
    /// on with the old value.
    pub fn set(&mut self, name: &str, value: impl Into<Argument<'a>>) -> Result<()> {
        let names = self.tree.inputs.iter().flatten().map(|own| &**own);
        let unknown = || mistake!(Name, "the program has no input `{name}`").suggesting(name, names);
        let at = self.place(name).ok_or_else(unknown)?;
        self.values[at] = value.into().0;
        Ok(())
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.tree.inputs.iter().position(|own| own.as_deref() == Some(name))
    }

    /// Has an output written into `tensor`, which must have its type and shape and may have any strides. The output
    /// of a bare expression is `result`.
    pub fn output(mut self, name: &str, tensor: &Tensor) -> Self {
        self.destinations.retain(|(own, _)| own != name);
        self.destinations.push((name.into(), tensor.clone()));
        self
    }

    /// Runs on this device, with its settings. The default is the device of the first tensor, or else the CPU.
    pub fn on(self, device: &Device) -> Self {
        Call { device: Some(device.clone()), ..self }
    }

    /// Pins these settings, over those that the device's handle pins.
    pub fn schedule(self, pins: Schedule) -> Self {
        Call { pins, ..self }
    }

    /// Plans and compiles now, so that mistakes show here and the first evaluation is quick.
    pub fn prepare(self) -> Result<Self> {
        let device = self.device();
        self.answered(&device, |request| device.executable(request))?;
        Ok(self)
    }

    /// The name, type and shape of each output, so that you can make the tensors for [`output`](Self::output). It compiles
    /// and runs nothing, and is remembered as a plan is.
    pub fn output_specs(&self) -> Result<Arc<[OutputSpec]>> {
        let device = self.device();
        self.answered(&device, |request| device.runtime().output_specs(&request.key)).map(|(_, specs)| specs)
    }

    /// Whether [`eval`](Self::eval) may return before it finds a fault in the data, such as an index out of range. A read
    /// of an output, or [`Device::wait`], then reports it. If other code reads the outputs, wait first.
    pub fn may_fault(&self) -> Result<bool> {
        let device = self.device();
        Ok(self.answered(&device, |request| device.executable(request))?.1.may_fault_later())
    }

    /// Runs the program. It does not wait for a GPU: reading an output does, and so does [`Device::wait`].
    pub fn eval(&self) -> Result<Outputs> {
        self.run(&self.device(), None)
    }

    pub(super) fn device(&self) -> Device {
        let inputs = self.values.iter().filter_map(Value::tensor);
        let mut tensors = inputs.chain(self.destinations.iter().map(|(_, tensor)| tensor));
        self.device.as_ref().or_else(|| tensors.next().map(Tensor::device)).cloned().unwrap_or_else(Device::cpu)
    }

    pub(super) fn request(&self, device: &Device) -> Result<Request<'_>> {
        let handle = &*device.0;
        handle.limits.as_deref().map_or(Ok(()), Limits::check)?;
        let mut request = Request::new(
            self.tree.clone(),
            handle.options,
            self.pins.or(handle.pins),
            handle.limits.clone(),
            &handle.runtime,
        );
        for value in &self.values {
            let view = match value {
                Value::Unbound => None,
                Value::Number(number) => {
                    request.number(*number);
                    continue;
                }
                Value::Tensor(tensor) => {
                    device.check_owns(tensor)?;
                    Some(request.view(Given::Device(&tensor.0.lease), tensor.dtype(), &tensor.0.layout))
                }
                Value::Host(array) => {
                    let (dtype, bytes, layout) = array.trimmed()?;
                    Some(request.view(Given::Host(bytes), dtype, &layout))
                }
            };
            request.input(view.map_or(Input::Unbound, Input::Array));
        }
        for (name, tensor) in &self.destinations {
            device.check_owns(tensor)?;
            let names = || (0..self.tree.outputs.len()).map(|output| self.tree.output_name(output));
            let unknown = || no_output(name, names().collect::<Vec<_>>().iter().map(String::as_str));
            let output = names().position(|own| own == *name).ok_or_else(unknown)?;
            let view = request.view(Given::Device(&tensor.0.lease), tensor.dtype(), &tensor.0.layout);
            request.key.signature.destinations.push((output, view));
        }
        Ok(request)
    }

    /// `attempt` on the request, and that with the sizes that only the data knows.
    pub(super) fn answered<T>(
        &self,
        device: &Device,
        attempt: impl Fn(&Request<'_>) -> Result<T>,
    ) -> Result<(Request<'_>, T)> {
        let mut request = self.request(device)?;
        device.runtime().answering(&mut request, attempt).map(|outcome| (request, outcome))
    }

    pub(super) fn planned(&self, device: &Device) -> Result<(Request<'_>, Planned)> {
        self.answered(device, |request| device.runtime().plan(&request.key))
    }

    pub(super) fn run(&self, device: &Device, recorder: Option<Recorder<'_>>) -> Result<Outputs> {
        let (runtime, mut request) = (device.runtime(), self.request(device)?);
        let executable = match recorder {
            None => runtime.answering(&mut request, |request| device.executable(request))?,
            Some(_) => device.executable(&request)?,
        };
        let mut leases = runtime.run(&executable, &request.given, &request.numbers, recorder)?;
        // A GPU is already at work, so what follows adds nothing to the time that a call takes.
        self.outputs(device, &executable, |at| Tensor::output(device, &executable.outputs[at], leases[at].take()))
    }

    /// The outputs of a call that has run. `made` gives each new one, by its place.
    pub(super) fn outputs(
        &self,
        device: &Device,
        executable: &Executable,
        mut made: impl FnMut(usize) -> Result<Tensor>,
    ) -> Result<Outputs> {
        let mut tensors = SmallVec::new();
        for (at, output) in executable.outputs.iter().enumerate() {
            tensors.push(match output.value {
                OutputValue::New(_) | OutputValue::Interleaved(..) => made(at)?,
                OutputValue::Updated(at) => match self.values.get(at) {
                    Some(Value::Host(array)) => device.tensor(HostArray::clone(array))?,
                    Some(value) => value.tensor().cloned().ok_or_else(|| Error::Data("a number was updated".into()))?,
                    None => self.destinations[at - self.values.len()].1.clone(),
                },
            });
        }
        Ok(Outputs { described: executable.outputs.clone(), tensors })
    }
}

impl Value<'_> {
    fn tensor(&self) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tree.inputs.iter().zip(&self.values)).finish()
    }
}
