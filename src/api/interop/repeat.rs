//! A call on another framework's arrays, made again on others like them with no tensors made and no plan looked up.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::api::{Call, Device};
use crate::bind::{Input, View};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Output, OutputValue};
use crate::runtime::{Executable, Given, Lease};

/// A value for one place of a [`Repeat`].
#[derive(Clone, Copy, Debug)]
pub enum Repeated {
    /// The address of the first element of an array that is laid out as the call's own was.
    Address(u64),
    /// A float, or else the same number as before.
    Number(f64),
}

/// From [`Call::repeat`].
pub struct Repeat {
    device: Device,
    /// It is gone once the device has forgotten the plan, as it does when it is tuned.
    executable: Weak<Executable>,
    places: Vec<Place>,
    buffers: Vec<Buffer>,
    inputs: usize,
}

enum Place {
    Buffer(usize),
    Number(usize),
    /// An output with no elements.
    Empty,
}

struct Buffer {
    dtype: DType,
    /// The bytes from its lowest element to its first, and to the end of its highest.
    before_first: u64,
    bytes: u64,
    /// Where it starts within a vector of 16 bytes, which the plan depends on.
    lead: u64,
    writable: bool,
}

impl Call<'_> {
    /// A quick way to make this call again, as [`eval_into`](Self::eval_into) does with row-major targets. Its places are
    /// these inputs, which must be all that have values, and then the targets.
    ///
    /// There is none unless every array is a [foreign](Device::tensors_from_foreign) one that overlaps no other, and
    /// no size depends on the data.
    pub fn repeat<'n>(&self, inputs: impl IntoIterator<Item = &'n str>) -> Result<Option<Repeat>> {
        let device = self.device();
        let (request, executable) = self.answered(&device, |request| device.executable(request))?;
        let signature = &request.key.signature;
        if !signature.answers.is_empty() {
            return Ok(None);
        }
        let named = |name: &str| request.key.tree.inputs.iter().position(|own| own.as_deref() == Some(name));
        let (mut places, mut views) = (Vec::new(), Vec::<&View>::new());
        for name in inputs {
            let at = named(name).ok_or_else(|| Error::Data(format!("the program has no input `{name}`")))?;
            places.push(if let Input::Array(view) = &signature.inputs[at] {
                views.push(view);
                Place::Buffer(view.buffer)
            } else {
                Place::Number(at)
            });
        }
        let is_whole = places.len() == signature.inputs.iter().filter(|input| **input != Input::Unbound).count();
        views.sort_unstable_by_key(|view| view.buffer);

        let buffer = |(view, given): (&&View, &Given<'_>)| match given {
            Given::Device(lease) if lease.origin.0 == 0 => Some(Buffer {
                dtype: view.dtype,
                before_first: (view.layout.offset as u64 * view.dtype.size() as u64).checked_sub(lease.own.start)?,
                bytes: lease.own.end - lease.own.start,
                lead: (lease.origin.1 + lease.own.start) % 16,
                writable: lease.writable,
            }),
            _ => None,
        };
        let are_apart = views.iter().map(|view| view.buffer).eq(0..request.given.len());
        let buffers = views.iter().zip(&request.given).map(buffer).collect::<Option<Vec<_>>>();
        let roles = device.roles(&request, &executable)?;
        let Some((mut buffers, stored)) = buffers.zip(roles.outputs.as_ref()).filter(|_| is_whole && are_apart) else {
            return Ok(None);
        };
        for (at, output) in executable.outputs.iter().enumerate() {
            if !matches!(output.value, OutputValue::Updated(_)) {
                let buffer = stored.iter().position(|&stored| stored == at);
                places.push(buffer.map_or(Place::Empty, |buffer| Place::Buffer(buffers.len() + buffer)));
            }
        }
        buffers.extend(stored.iter().map(|&at| &executable.outputs[at]).map(|Output { dtype, shape, .. }| {
            let bytes = shape.iter().product::<u64>() * dtype.size() as u64;
            Buffer { dtype: *dtype, before_first: 0, bytes, lead: 0, writable: true }
        }));
        let (executable, inputs) = (Arc::downgrade(&executable), signature.inputs.len());
        Ok(Some(Repeat { device: device.clone(), executable, places, buffers, inputs }))
    }
}

impl Repeat {
    /// Runs the call with these values on `device`, which is the call's own or that on another stream. It does not wait
    /// for a GPU.
    ///
    /// It does nothing and gives false if the call has to be made in the usual way: the arrays overlap or are aligned
    /// otherwise, or the device has forgotten the plan.
    ///
    /// # Safety
    ///
    /// As for [`Device::tensors_from_foreign`], where the arrays have no owners.
    pub unsafe fn run(&self, device: &Device, values: &[Repeated]) -> Result<bool> {
        let fits = values.len() == self.places.len() && device.runtime().same_device(self.device.runtime());
        let Some(executable) = self.executable.upgrade().filter(|_| fits) else { return Ok(false) };
        let mut starts = SmallVec::<[u64; 8]>::from_elem(0, self.buffers.len());
        let mut numbers = SmallVec::<[f64; 8]>::from_elem(0.0, self.inputs);
        for (place, value) in self.places.iter().zip(values) {
            match (place, *value) {
                (&Place::Buffer(at), Repeated::Address(first)) => {
                    starts[at] = first.saturating_sub(self.buffers[at].before_first);
                }
                (&Place::Number(at), Repeated::Number(number)) => numbers[at] = number,
                (Place::Empty, _) => {}
                _ => return Ok(false),
            }
        }
        let mut leases = SmallVec::<[Lease; 8]>::new();
        for (&start, &Buffer { dtype, bytes, lead, writable, .. }) in starts.iter().zip(&self.buffers) {
            let mut memory = unsafe { device.memory_at(start..start + bytes, dtype, None) }?;
            memory.writable = writable;
            if start % 16 != lead || (start == 0 && bytes > 0) || leases.iter().any(|other| other.overlaps(&memory)) {
                return Ok(false);
            }
            leases.push(Lease::foreign(memory));
        }
        let given: SmallVec<[Given<'_>; 8]> = leases.iter().map(Given::Device).collect();
        device.runtime().run(&executable, &given, &numbers, None).map(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ForeignArray, Program};

    #[test]
    fn a_repeat_runs_on_other_arrays_unless_they_overlap_or_the_plan_is_gone() {
        #[repr(align(16))]
        struct Rows([[f32; 4]; 4]);
        let mut rows = Rows([[1.0, 2.0, 3.0, 4.0], [0.0; 4], [5.0, 6.0, 7.0, 8.0], [0.0; 4]]);
        let (device, base) = (Device::open("cpu").unwrap(), rows.0.as_mut_ptr().expose_provenance() as u64);
        let (last_of, first_of) = (|row: u64| base + 16 * row + 12, |row: u64| base + 16 * row);
        // SAFETY: each array is a row, and the rows are left alone until the calls are done.
        let x = unsafe { device.tensors_from_foreign(&[ForeignArray::new(last_of(0), DType::F32, &[4], &[-1])]) };
        let call = "a * x".parse::<Program>().unwrap().bind("x", &x.unwrap()[0]).bind("a", 1.0);
        assert!(call.repeat(["x"]).unwrap().is_none());
        let repeat = call.repeat(["x", "a"]).unwrap().unwrap();
        let run = |from, to| {
            let values = [Repeated::Address(last_of(from)), Repeated::Number(2.0), Repeated::Address(first_of(to))];
            unsafe { repeat.run(&device, &values) }.unwrap()
        };
        assert!(run(2, 3) && !run(2, 2));
        device.trim();
        assert!(!run(0, 1));
        assert_eq!(rows.0[1..], [[0.0; 4], [5.0, 6.0, 7.0, 8.0], [16.0, 14.0, 12.0, 10.0]]);
    }
}
