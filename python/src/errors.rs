//! fusefold's errors as Python's usual exceptions.

use fusefold::{Error, Mistake};
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(fusefold._errors, UnsupportedError);

pub fn with_message(error: &Error, message: String) -> PyErr {
    match error {
        Error::Program(diagnostic) => match diagnostic.kind() {
            Mistake::Name => UnsupportedError::new_err(message),
            Mistake::Type => PyTypeError::new_err(message),
            Mistake::Index => PyIndexError::new_err(message),
            _ => PyValueError::new_err(message),
        },
        Error::Data(_) | Error::Schedule(_) => PyValueError::new_err(message),
        Error::Unsupported(_) => UnsupportedError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::File(_) => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for fusefold::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| with_message(&error, error.to_string()))
    }
}
