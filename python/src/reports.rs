//! What can be done with a call: run it, stream it, or have a report of it.

use std::fmt::Display;
use std::time::Duration;

use fusefold::{Device, Dialect, Spec, Target, TuneOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::device;
use crate::errors::Raise;
use crate::job::{Input, Job, Value};
use crate::package::{self, Import};
use crate::results::Delivered;

pub enum Action {
    Run,
    /// On these devices, or else on the call's own.
    Stream(Vec<Device>),
    Explain,
    Emit(Dialect),
    Tune(TuneOptions),
}

impl Action {
    /// `detail` is the devices of `stream`, the dialect of `emit`, or the seconds of `tune`.
    pub fn named(name: &str, detail: &Bound<'_, PyAny>) -> PyResult<Action> {
        let invalid = |error: &dyn Display| PyValueError::new_err(format!("`{name}` cannot take {detail:?}: {error}"));
        Ok(match name {
            "stream" => Action::Stream(detail.try_iter()?.map(|it| device::given(&it?)).collect::<PyResult<_>>()?),
            "emit" => {
                Action::Emit(serde_json::from_value(detail.extract::<String>()?.into()).map_err(|it| invalid(&it))?)
            }
            "tune" => {
                let budget = detail.extract::<Option<f64>>()?.map(Duration::try_from_secs_f64).transpose();
                Action::Tune(TuneOptions { budget: budget.map_err(|it| invalid(&it))?, ..TuneOptions::default() })
            }
            _ => Action::Explain,
        })
    }

    pub fn on<'py>(
        &self,
        job: Job<'_, 'py>,
        finish: impl FnOnce(Delivered<'py>) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = job.py;
        match self {
            Action::Run => finish(job.run()?),
            Action::Stream(devices) => finish(job.stream(devices)?),
            Action::Explain => {
                let call = job.hosted(&job.site()?).raise()?;
                report(py, &py.detach(|| call.explain()).raise()?)
            }
            Action::Tune(options) => {
                let site = job.site()?;
                let (call, device) = (job.resident(&site).raise()?.0, &site.device);
                report(py, &py.detach(|| device.tune_with(&call, options)).raise()?)
            }
            &Action::Emit(dialect) => {
                let spec = |input: &Input<'_, '_>| match &input.value {
                    Value::Array(array) => Spec::new(array.dtype, &array.shape),
                    Value::Number(number) => Spec::number(*number),
                };
                let specs: Vec<_> = job.inputs.iter().map(|input| (input.name, spec(input))).collect();
                let (program, settings) = (&job.program.program, &job.settings);
                let target = Target::from(dialect).float32(settings.float32).reproducible(settings.reproducible);
                report(py, &py.detach(|| program.emit(target, specs, settings.schedule)).raise()?)
            }
        }
    }
}

fn report<'py>(py: Python<'py>, value: &(impl Display + serde::Serialize)) -> PyResult<Bound<'py, PyAny>> {
    static REPORT: Import = Import::new("fusefold._results", "Report");
    package::call(REPORT.get(py)?, (value.to_string(), package::plain(py, value)?))
}
