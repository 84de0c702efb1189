//! The safetensors format of model checkpoints.

use std::io::Write;

use anyhow::{Context, Result};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use super::Entry;
use super::bytes::Piece;
use crate::api::{HostArray, Tensor};
use crate::dsl::Spec;
use crate::dtype::DType;

fn stored(dtype: DType) -> Option<Dtype> {
    Some(match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::U8 => Dtype::U8,
        DType::I16 => Dtype::I16,
        DType::U16 => Dtype::U16,
        DType::I32 => Dtype::I32,
        DType::U32 => Dtype::U32,
        DType::I64 => Dtype::I64,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::C64 => Dtype::C64,
        DType::C128 => return None,
    })
}

pub struct Reader {
    /// What follows the header.
    data: Piece,
    metadata: Metadata,
    pub keys: Vec<String>,
}

impl Reader {
    pub fn new(file: Piece) -> Result<Reader> {
        let (header, metadata) =
            SafeTensors::read_metadata(file.as_ref()).context("it is truncated, or not in the safetensors format")?;
        let data = file.slice(size_of::<u64>() + header, metadata.data_len())?;
        Ok(Reader { data, keys: metadata.offset_keys(), metadata })
    }

    fn info(&self, place: usize) -> &TensorInfo {
        self.metadata.info(&self.keys[place]).expect("the keys come from the metadata")
    }

    pub fn entry(&self, place: usize) -> Entry {
        let TensorInfo { dtype, shape, .. } = self.info(place);
        Entry {
            key: None,
            dtype: super::dtype_named(Some(*dtype), stored),
            stored_as: dtype.to_string(),
            shape: shape.clone(),
        }
    }

    /// The array at this place in `keys`.
    pub fn array(&self, place: usize) -> Result<HostArray<'static>> {
        let Entry { dtype, stored_as, shape, .. } = self.entry(place);
        let dtype = dtype.with_context(|| format!("its type, {stored_as}, is not supported"))?;
        Ok(HostArray::shared(
            self.data.elements(self.info(place).data_offsets.0, dtype, &shape)?,
            Spec::new(dtype, shape),
        ))
    }
}

/// The crate's own writers need every array in the host's memory at once, or a path.
pub fn write(writer: &mut impl Write, tensors: &[(&str, &Tensor)]) -> Result<()> {
    // The widest types come first, after a header padded to 8 bytes, so that every array is aligned.
    let (mut tensors, mut end) = (tensors.to_vec(), 0);
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let info = |&(name, tensor): &(&str, &Tensor)| {
        let start = end;
        end += tensor.size() * tensor.dtype().size();
        let dtype =
            stored(tensor.dtype()).context("safetensors cannot hold complex128; use .npz, or complex64(...)")?;
        Ok((name.into(), TensorInfo { dtype, shape: tensor.shape().into(), data_offsets: (start, end) }))
    };
    let mut header = serde_json::to_vec(&Metadata::new(None, tensors.iter().map(info).collect::<Result<_>>()?)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| super::write::elements(writer, tensor))
}
