//! The keywords that say how a call runs, given to `jit` or to one call.

use fusefold::{Device, Schedule};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::device;

/// Those that a call takes. `out` is no setting, but is taken from its keywords in the same way.
pub const KEYWORDS: [&str; 7] = ["out", "device", "float32", "reproducible", "autotune", "schedule", "check"];

#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub device: Option<Device>,
    pub float32: bool,
    pub reproducible: bool,
    autotune: bool,
    pub schedule: Schedule,
    /// A call that may find a fault in its data is not waited for.
    pub unchecked: bool,
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let flag = || value.extract().map_err(|_| PyTypeError::new_err(format!("`{name}` must be True or False")));
        match name {
            "device" => self.device = (!value.is_none()).then(|| device::given(value)).transpose()?,
            "float32" => self.float32 = flag()?,
            "reproducible" => self.reproducible = flag()?,
            "autotune" => self.autotune = flag()?,
            "check" => self.unchecked = !flag()?,
            "schedule" => self.schedule = schedule(value.cast()?)?,
            _ => {
                let known = KEYWORDS[1..].join(", ");
                return Err(PyTypeError::new_err(format!("there is no setting `{name}`, only: {known}")));
            }
        }
        Ok(())
    }

    /// A handle with these settings, from one that has none.
    pub fn on(&self, device: Device) -> Device {
        if !(self.float32 || self.reproducible || self.autotune) {
            return device;
        }
        device.with_float32(self.float32).with_reproducible(self.reproducible).with_autotune(self.autotune)
    }
}

/// The handle with no settings.
pub fn cleared(device: &Device) -> Device {
    device.with_float32(false).with_reproducible(false).with_autotune(false)
}

fn schedule(pins: &Bound<'_, PyDict>) -> PyResult<Schedule> {
    let invalid = |error: serde_json::Error| PyValueError::new_err(format!("the schedule is invalid: {error}"));
    let mut all = serde_json::to_value(Schedule::default()).map_err(invalid)?;
    for (name, value) in pins {
        let unknown = || PyValueError::new_err(format!("a schedule has no setting {name:?}"));
        let pin = all.get_mut(name.extract::<String>()?).ok_or_else(unknown)?;
        *pin = value.extract::<bool>().map(Into::into).or_else(|_| value.extract::<i64>().map(Into::into))?;
    }
    serde_json::from_value(all).map_err(invalid)
}
