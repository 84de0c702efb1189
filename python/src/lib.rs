//! `fusefold._core`: all that a repeated call goes through. Tracing, which happens once, is in the package's Python.

mod arrays;
mod device;
mod errors;
mod function;
mod guards;
mod job;
mod package;
mod recorder;
mod reports;
mod results;
mod settings;
mod tensor;

use pyo3::prelude::*;

#[pymodule(name = "_core")]
mod extension {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::arrays::{adapter::unpack, describe};
    #[pymodule_export]
    use crate::device::{Device, devices, own_stream, precede};
    #[pymodule_export]
    use crate::function::{Dispatcher, evaluate};
    #[pymodule_export]
    use crate::recorder::{Formulas, Recorder, entries};
    #[pymodule_export]
    use crate::tensor::{Handle, tensor};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let filter = env_logger::Env::new().filter_or("FUSEFOLD_LOG", "fusefold=warn");
        let _already_set = env_logger::try_init_from_env(filter);
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("MODULES", fusefold::trace::MODULES)?;
        module.add("DTYPES", fusefold::DType::ALL.map(fusefold::DType::name))
    }
}
