//! The short way for a call whose arrays are laid out as an earlier one's were, and are where the work runs.

use std::sync::{Arc, Mutex};

use fusefold::{Call, Device, Number, OutputSpec, Outputs, Repeat, Repeated, Tensor};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::site::Site;
use super::{Job, Value, staging};
use crate::arrays::{Array, Home, row_major};
use crate::device::lock;
use crate::errors::Raise;
use crate::results::{Delivered, Values};
use crate::settings::Settings;

/// The most layouts of its inputs that a program remembers.
const MOST_LAYOUTS: usize = 64;

/// All of a call's values that its plan depends on, apart from overlap.
pub type Fingerprint = SmallVec<[u64; 24]>;

struct Earlier {
    fingerprint: Fingerprint,
    settings: Settings,
    device: Device,
    repeat: Repeat,
    specs: Arc<[OutputSpec]>,
    /// For each output, the array of the job that it is. Where there is none, a new one is made.
    results: Vec<Option<usize>>,
    /// The arrays of the job that are written to.
    written: Vec<usize>,
    may_fault: bool,
}

/// The latest is last.
#[derive(Default)]
pub struct History(Mutex<Vec<Arc<Earlier>>>);

impl Earlier {
    fn is_for(&self, fingerprint: &Fingerprint, settings: &Settings, site: &Site<'_, '_>) -> bool {
        self.fingerprint == *fingerprint && self.settings == *settings && self.device == *site.own_device()
    }
}

impl<'py> Job<'_, 'py> {
    /// None if an array has to be copied or held.
    pub(super) fn fingerprint(&self, site: &Site<'_, 'py>) -> Option<Fingerprint> {
        let place = if site.base.is_some() { site.like?.home.clone() } else { Home::Host };
        let mut words = Fingerprint::new();
        words.push(site.framework().map_or(0, |framework| framework.adapter.as_ptr().addr() as u64));
        for input in self.inputs {
            // A text's inputs come in any order, and each name has one address.
            words.push(input.name.as_ptr().addr() as u64);
            match input.value {
                Value::Array(_) => words.push(0),
                Value::Number(Number::Float(_)) => words.push(1),
                Value::Number(Number::Bool(value)) => words.push(2 + u64::from(value)),
                Value::Number(Number::Int(value)) => words.extend([4, value as u64, (value >> 64) as u64]),
            }
        }
        for (.., array) in self.arrays() {
            let is_there = matches!((&array.home, &place), (Home::Host, Home::Host) | (Home::Cuda(_), Home::Cuda(_)));
            if !is_there || array.owner.is_some() || array.aligned_copy.is_some() {
                return None;
            }
            let traits = [array.dtype as u8, array.writable.into(), array.address as u8 % 16, array.shape.len() as u8];
            words.push(u32::from_le_bytes(traits).into());
            for (&extent, &stride) in array.shape.iter().zip(&array.strides) {
                words.extend_from_slice(&[extent as u64, stride as u64]);
            }
        }
        (site.base.is_some() || site.device.limits().is_none()).then_some(words)
    }

    /// Runs the call as an earlier one ran, if it can.
    pub(super) fn again(&self, site: &Site<'_, 'py>, fingerprint: &Fingerprint) -> PyResult<Option<Delivered<'py>>> {
        let is_it = |earlier: &&Arc<Earlier>| earlier.is_for(fingerprint, &self.settings, site);
        let Some(earlier) = lock(&self.program.history.0).iter().rev().find(is_it).cloned() else { return Ok(None) };
        let mut values = SmallVec::<[Repeated; 8]>::new();
        for input in self.inputs {
            values.push(match &input.value {
                Value::Array(array) => Repeated::Address(array.address),
                Value::Number(number) => Repeated::Number(number.to_f64()),
            });
        }
        self.out.iter().flatten().for_each(|array| values.push(Repeated::Address(array.address)));
        let nth = |at: usize| self.arrays().nth(at).expect("the earlier call had as many arrays").2;
        let mut results = Values::new();
        for (spec, result) in earlier.specs.iter().zip(&earlier.results) {
            results.push(match *result {
                Some(at) => nth(at).object.clone(),
                None => {
                    let new = site.empty(self.py, spec)?;
                    values.push(Repeated::Address(new.address));
                    new.object
                }
            });
        }
        let (device, waits) = (&site.device, earlier.may_fault && !self.settings.unchecked);
        let ran = self.py.detach(|| {
            // SAFETY: as in `Job::borrow`.
            let ran = unsafe { earlier.repeat.run(device, &values) }?;
            if ran && waits { super::wait_for_faults(device).map(|()| true) } else { Ok(ran) }
        });
        if !ran.raise()? {
            return Ok(None);
        }
        earlier.written.iter().try_for_each(|&at| staging::settle(nth(at)))?;
        for (result, _) in results.iter_mut().zip(&earlier.results).filter(|(_, given)| given.is_none()) {
            *result = site.finish(result.clone())?;
        }
        Ok(Some(Delivered { values: results, specs: earlier.specs.clone() }))
    }

    /// Notes a call that has just run. `bound` is the tensors of the job's arrays.
    pub(super) fn remember(
        &self,
        (site, fingerprint): (&Site<'_, 'py>, Fingerprint),
        (call, specs, updated): (&Call<'_>, &Arc<[OutputSpec]>, &[&str]),
        outputs: &Outputs,
        bound: &[Tensor],
    ) -> fusefold::Result<()> {
        // The repeat writes an output only as a new one is written.
        let is_like_new = |(array, spec): (&Array<'_>, &OutputSpec)| {
            let strides = row_major(&array.shape);
            !spec.in_place
                && array.address.is_multiple_of(16)
                && array.strides.iter().map(|&it| it as usize).eq(strides)
        };
        if !self.out.iter().flatten().zip(specs.iter()).all(is_like_new) {
            return Ok(());
        }
        let Some(repeat) = call.repeat(self.inputs.iter().map(|input| input.name))? else { return Ok(()) };
        let written =
            self.arrays().enumerate().filter(|&(at, (name, ..))| at >= self.input_arrays() || updated.contains(&name));
        let new = Arc::new(Earlier {
            results: outputs.iter().map(|(_, output)| bound.iter().position(|own| own.is(output))).collect(),
            written: written.map(|(at, _)| at).collect(),
            may_fault: call.may_fault()?,
            settings: self.settings.clone(),
            device: site.own_device().clone(),
            specs: specs.clone(),
            fingerprint,
            repeat,
        });
        let mut history = lock(&self.program.history.0);
        history.retain(|earlier| !earlier.is_for(&new.fingerprint, &self.settings, site));
        if history.len() == MOST_LAYOUTS {
            history.remove(0);
        }
        history.push(new);
        Ok(())
    }
}
