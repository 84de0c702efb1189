//! One call of a program on the caller's arrays: it borrows them, runs, and hands back results of their kind.

mod again;
mod site;
mod staging;

use std::sync::Arc;

use fusefold::{Call, Device, Error, ForeignArray, Number, OutputSpec, Outputs, Program, Tensor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use self::again::{Fingerprint, History};
use self::site::Site;
use self::staging::Uploads;
use crate::arrays::{self, Array, Home, ndarray};
use crate::errors::Raise;
use crate::results::{Delivered, Values};
use crate::settings::Settings;

/// A program, and its earlier calls.
pub struct Prepared {
    pub program: Program,
    history: History,
}

impl Prepared {
    pub fn new(program: Program) -> Prepared {
        Prepared { program, history: History::default() }
    }
}

/// How an array came to be an input.
#[derive(Clone)]
pub enum Origin {
    Argument,
    ClosedOver,
    /// The tracer came across it, and cannot tell whether it outlives the call. So it is never written.
    Found,
    /// The trace made it, and so a GPU can keep a copy.
    Constant(Arc<Uploads>),
}

impl Origin {
    pub fn named(name: &str) -> Origin {
        match name {
            "argument" => Origin::Argument,
            "closed over" => Origin::ClosedOver,
            "constant" => Origin::Constant(Arc::default()),
            _ => Origin::Found,
        }
    }
}

pub enum Value<'py> {
    Array(Array<'py>),
    Number(Number),
}

pub struct Input<'t, 'py> {
    pub name: &'t str,
    pub origin: Origin,
    pub value: Value<'py>,
}

impl<'py> Input<'_, 'py> {
    pub fn array(&self) -> Option<&Array<'py>> {
        if let Value::Array(array) = &self.value { Some(array) } else { None }
    }

    pub fn into_array(self) -> Option<Array<'py>> {
        if let Value::Array(array) = self.value { Some(array) } else { None }
    }
}

pub type Inputs<'t, 'py> = SmallVec<[Input<'t, 'py>; 4]>;

pub struct Job<'a, 'py> {
    pub py: Python<'py>,
    pub program: &'a Prepared,
    pub inputs: &'a [Input<'a, 'py>],
    pub settings: Settings,
    /// The caller's arrays for the outputs, if it gave them.
    out: Option<Vec<Array<'py>>>,
}

/// A tensor for each array of a job, the inputs' first.
type Tensors = Vec<Tensor>;

/// An array that an output goes to, and the tensor that views it.
type Target<'py> = (Bound<'py, PyAny>, Tensor);
type Targets<'py> = SmallVec<[Option<Target<'py>>; 6]>;

impl<'a, 'py> Job<'a, 'py> {
    pub fn new(
        py: Python<'py>,
        program: &'a Prepared,
        inputs: &'a mut [Input<'_, 'py>],
        settings: Settings,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        for input in inputs.iter_mut() {
            if let (Origin::Found, Value::Array(array)) = (&input.origin, &mut input.value) {
                array.writable = false;
            }
        }
        Ok(Job { py, program, inputs, settings, out: out.as_ref().map(destinations).transpose()? })
    }

    /// Each array with its name and origin, the inputs first.
    fn arrays(&self) -> impl Iterator<Item = (&'a str, &Origin, &Array<'py>)> {
        let inputs = self.inputs.iter().filter_map(|input| Some((input.name, &input.origin, input.array()?)));
        inputs.chain(self.out.iter().flatten().map(|array| ("out", &Origin::Argument, array)))
    }

    fn input_arrays(&self) -> usize {
        self.inputs.iter().filter_map(Input::array).count()
    }

    /// The call, with `argument` giving each array in turn.
    pub fn call<'c>(
        &self,
        device: &Device,
        mut argument: impl FnMut(&Array<'py>) -> fusefold::Result<fusefold::Argument<'c>>,
    ) -> fusefold::Result<Call<'c>> {
        let mut call = self.program.program.call().on(device).schedule(self.settings.schedule);
        for Input { name, value, .. } in self.inputs {
            match value {
                Value::Array(array) => call.set(name, argument(array)?)?,
                Value::Number(number) => call.set(name, *number)?,
            }
        }
        Ok(call)
    }

    /// Tensors that view the arrays where they are.
    fn borrow(&self, site: &Site<'_, 'py>) -> fusefold::Result<Tensors> {
        let mut foreign: [SmallVec<[ForeignArray; 4]>; 2] = Default::default();
        for (.., array) in self.arrays() {
            match &array.home {
                Home::Host => foreign[0].push(array.foreign()),
                Home::Cuda(_) => foreign[1].push(array.foreign()),
                Home::Own(_) => {}
            }
        }
        // SAFETY: the job holds each array until the CPU is done. A GPU's is freed in the order of the stream that the
        // work goes on, or has an owner. As in NumPy itself, it is for the caller to keep other threads off them.
        let borrow = |device: &Device, arrays| unsafe { device.tensors_from_foreign(arrays) };
        let (mut hosted, mut on_cuda) =
            (borrow(&site.host(), &foreign[0])?.into_iter(), borrow(&site.device, &foreign[1])?.into_iter());
        let tensor = |(.., array): (_, _, &Array<'_>)| match &array.home {
            Home::Host => hosted.next(),
            Home::Cuda(..) => on_cuda.next(),
            Home::Own(tensor) => Some(tensor.clone()),
        };
        Ok(self.arrays().filter_map(tensor).collect())
    }

    /// The call with all its inputs on the device, and the tensors of its arrays: where they are, and as it has them.
    pub fn resident(&self, site: &Site<'_, 'py>) -> fusefold::Result<(Call<'static>, Tensors, Option<Tensors>)> {
        let borrowed = self.borrow(site)?;
        let staged = self.stage(site, &borrowed[..self.input_arrays()])?;
        let mut tensors = staged.as_ref().unwrap_or(&borrowed).iter();
        let call = self.call(&site.device, |_| Ok(tensors.next().expect("each array has a tensor").into()))?;
        Ok((call, borrowed, staged))
    }

    pub fn run(&self) -> PyResult<Delivered<'py>> {
        let site = self.site()?;
        site.share(self)?;
        let fingerprint = self.fingerprint(&site);
        match fingerprint.as_ref().map(|fingerprint| self.again(&site, fingerprint)) {
            Some(Ok(Some(delivered))) => Ok(delivered),
            Some(Err(error)) => Err(error),
            Some(Ok(None)) | None => self.run_afresh(&site, fingerprint),
        }
    }

    fn run_afresh(&self, site: &Site<'_, 'py>, fingerprint: Option<Fingerprint>) -> PyResult<Delivered<'py>> {
        let (py, device) = (self.py, &site.device);
        let (call, borrowed, staged) = match self.resident(site) {
            Err(shortage @ Error::OutOfMemory { .. }) => return self.stream_instead(site, &shortage),
            resident => resident.raise()?,
        };
        let specs = py.detach(|| call.output_specs()).raise()?;
        // First, so that outputs that cannot fit are refused as such before anything is compiled.
        let targets = self.targets(site, &specs, &borrowed)?;
        // An update of NumPy's own memory, or of our own tensor, leaves nothing to be done.
        let is_direct = |(.., array): (_, _, &Array<'_>)| array.aligned_copy.is_none() && array.framework.is_none();
        let is_direct = staged.is_none() && self.arrays().all(is_direct);
        let updated = if is_direct { Vec::new() } else { py.detach(|| call.updated_inputs()).raise()? };
        self.check_updates(&updated, site)?;
        let new = specs.iter().zip(&targets).filter(|(spec, _)| !spec.in_place);
        let direct: Option<Tensors> =
            new.map(|(_, target)| Some(target.as_ref()?.1.clone()).filter(|it| it.device() == device)).collect();
        let checks = site.base.is_some() && !self.settings.unchecked;
        let outputs = py.detach(|| {
            let outputs = direct.as_ref().map_or_else(|| call.eval(), |targets| call.eval_into(targets))?;
            if checks && call.may_fault()? { wait_for_faults(device).map(|()| outputs) } else { Ok(outputs) }
        });
        let outputs = match outputs {
            Err(shortage @ Error::OutOfMemory { .. }) if staged.is_some() => {
                drop(call);
                drop(staged);
                return self.stream_instead(site, &shortage);
            }
            outputs => outputs.raise()?,
        };
        let bound = staged.as_ref().unwrap_or(&borrowed);
        self.write_back(&updated, &borrowed, bound)?;
        if let Some(fingerprint) = fingerprint.filter(|_| direct.is_some()) {
            self.remember((site, fingerprint), (&call, &specs, &updated), &outputs, bound).raise()?;
        }
        Ok(Delivered { values: self.deliver(site, &outputs, targets, bound)?, specs })
    }

    /// For each output, the array that it is to be in, unless it stays in memory of ours or is an input.
    fn targets(&self, site: &Site<'_, 'py>, specs: &[OutputSpec], borrowed: &[Tensor]) -> PyResult<Targets<'py>> {
        if let Some(out) = &self.out {
            check_destinations(out, specs)?;
            let tensors = &borrowed[self.input_arrays()..];
            return Ok(out.iter().zip(tensors).map(|(array, it)| Some((array.object.clone(), it.clone()))).collect());
        }
        let is_small = |spec: &OutputSpec| spec.in_place || ndarray::is_small(spec.dtype, &spec.shape);
        let are_numpys = site.like.is_none() && site.device.limits().is_none() && specs.iter().all(is_small);
        let new = |spec: &OutputSpec| {
            if spec.in_place || !(are_numpys || site.framework().is_some()) {
                return Ok(None);
            }
            let array = site.empty(self.py, spec)?;
            let device = if let Home::Host = array.home { &site.host() } else { &site.device };
            // SAFETY: the array is new, and is for the work on this stream.
            let mut tensors = unsafe { device.tensors_from_foreign(&[array.foreign()]) }.raise()?;
            Ok(Some((array.object, tensors.remove(0))))
        };
        specs.iter().map(new).collect()
    }

    fn deliver(
        &self,
        site: &Site<'_, 'py>,
        outputs: &Outputs,
        targets: Targets<'py>,
        bound: &[Tensor],
    ) -> PyResult<Values<'py>> {
        let py = self.py;
        let value = |(at, ((_, tensor), target)): (usize, ((_, &Tensor), Option<Target<'py>>))| {
            let input = || self.arrays().zip(bound).find(|(_, own)| own.is(tensor)).map(|((.., array), _)| array);
            if let Some((object, target)) = target {
                if !target.is(tensor) {
                    py.detach(|| staging::copy(tensor, &target)).raise()?;
                }
                self.out.as_ref().map_or_else(
                    || site.finish(object.clone()),
                    |out| staging::settle(&out[at]).map(|()| object.clone()),
                )
            } else if let Some(array) = input() {
                Ok(array.object.clone())
            } else if site.like.is_some() {
                crate::tensor::wrap(py, &tensor.to_device(&site.device).raise()?)
            } else {
                ndarray::result(py, tensor)
            }
        };
        outputs.iter().zip(targets).enumerate().map(value).collect()
    }
}

/// A framework reads the outputs, and would not see a fault. Under capture nothing has run yet.
fn wait_for_faults(device: &Device) -> fusefold::Result<()> {
    if device.is_capturing()? { Ok(()) } else { device.wait() }
}

/// The arrays of `out=`.
fn destinations<'py>(out: &Bound<'py, PyAny>) -> PyResult<Vec<Array<'py>>> {
    let array = |object: Bound<'py, PyAny>| match arrays::recognise(&object)? {
        Some(array) if array.writable => Ok(array),
        Some(_) => Err(PyValueError::new_err("`out` is read-only")),
        None => Err(PyTypeError::new_err(format!("`out` must be an array, not {}", object.get_type().name()?))),
    };
    if out.is_instance_of::<PyTuple>() || out.is_instance_of::<PyList>() {
        out.try_iter()?.map(|object| array(object?)).collect()
    } else {
        Ok(vec![array(out.clone())?])
    }
}

fn check_destinations(out: &[Array<'_>], specs: &[OutputSpec]) -> PyResult<()> {
    if out.len() != specs.len() {
        return Err(PyValueError::new_err(format!("there are {} outputs, and `out` has {}", specs.len(), out.len())));
    }
    for (array, OutputSpec { name, dtype, shape, .. }) in out.iter().zip(specs) {
        if array.dtype != *dtype {
            return Err(PyTypeError::new_err(format!("`{name}` is {dtype}, and its `out` is {}", array.dtype)));
        }
        if array.shape[..] != shape[..] {
            let [own, given] = [shape, &array.shape[..]].map(|shape| PyTuple::new(array.object.py(), shape));
            return Err(PyValueError::new_err(format!("`{name}` has shape {}, and its `out` has {}", own?, given?)));
        }
    }
    Ok(())
}
