//! What a call's outputs will be, before it runs.

use std::sync::Arc;

use bytesize::ByteSize;

use super::{Key, Runtime};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Output, OutputValue};
use crate::layout::tuple;

/// The type and shape of an output, from [`Call::output_specs`](crate::Call::output_specs).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputSpec {
    /// Its name in the program.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// Whether it needs no memory of its own: it is an input that the program updates, or has been given a tensor.
    pub in_place: bool,
}

impl Runtime {
    pub fn output_specs(&self, key: &Key) -> Result<Arc<[OutputSpec]>> {
        if let Some(known) = self.shared.output_specs.get(key) {
            return Ok(known);
        }
        let spec = |output: &Output| OutputSpec {
            name: output.name.clone(),
            dtype: output.dtype,
            shape: output.shape.iter().map(|&extent| extent as usize).collect(),
            in_place: matches!(output.value, OutputValue::Updated(_)),
        };
        let specs = self.bind(key)?.outputs.iter().map(spec).collect();
        Ok(self.shared.output_specs.insert(key.clone(), specs))
    }
}

/// `error`, naming the largest new output if memory ran out and that is at least as large as what was asked for. Pasted
/// code often has a huge temporary, which costs nothing until its name makes it an output. A shard's states have no name.
pub(super) fn blame(error: Error, outputs: &[Output]) -> Error {
    let size = |output: &Output| output.shape.iter().fold(output.dtype.size() as u64, |all, &n| all.saturating_mul(n));
    let new = outputs.iter().filter(|output| matches!(output.value, OutputValue::New(_)) && !output.name.is_empty());
    match (error, new.max_by_key(|output| size(output))) {
        (Error::OutOfMemory { bytes, message }, Some(output)) if size(output).saturating_add(16) > bytes => {
            let Output { name, dtype, shape, .. } = output;
            let mut message =
                format!("{message}\nthe output `{name}`, {dtype} {}, takes {}", tuple(shape), ByteSize(size(output)));
            if outputs.len() > 1 {
                message += &format!("\nhint: if it is only a step on the way, call it `_{name}`, which is no output");
            }
            Error::OutOfMemory { bytes, message }
        }
        (error, _) => error,
    }
}
