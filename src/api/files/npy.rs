//! NumPy's file of one array.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::Entry;
use super::bytes::Piece;
use crate::api::{HostArray, Tensor};
use crate::dsl::Spec;
use crate::dtype::DType;
use crate::threads;

/// The bytes that one thread swaps at a time.
const SWAPPED_BYTES: usize = 1 << 20;

/// NumPy's letter for the kind of a type, and its size.
fn code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => 'i',
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => 'u',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        DType::C64 | DType::C128 => 'c',
        DType::BF16 => return None,
    };
    Some(format!("{kind}{}", dtype.size()))
}

/// The header, and where the elements start.
fn header(mut file: impl Read) -> Result<(NpyHeader, usize)> {
    // The magic string, the version, and the length of the rest: 2 bytes in version 1, and else 4.
    let mut bytes = Vec::new();
    file.by_ref().take(12).read_to_end(&mut bytes)?;
    let (start, len) = match *bytes {
        [0x93, _, _, _, _, _, 1, _, a, b, _, _] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [0x93, _, _, _, _, _, _, _, a, b, c, d] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => (0, 0),
    };
    file.take((start as u64 + u64::from(len)).saturating_sub(12)).read_to_end(&mut bytes)?;
    // Python 2 wrote a long integer as `2L`.
    for at in start + 1..bytes.len() {
        if bytes[at] == b'L' && bytes[at - 1].is_ascii_digit() {
            bytes[at] = b' ';
        }
    }
    Ok((NpyHeader::from_reader(&*bytes).context("it is not in NumPy's .npy format")?, bytes.len()))
}

fn describe(header: &NpyHeader) -> Result<Entry> {
    let (dtype, stored_as) = match header.dtype() {
        npyz::DType::Plain(stored) => (
            super::dtype_named(Some(format!("{}{}", stored.type_char(), stored.size_field())), code),
            stored.to_string(),
        ),
        structured => (None, structured.descr()),
    };
    let shape = header.shape().iter().map(|&extent| usize::try_from(extent)).collect::<Result<_, _>>()?;
    Ok(Entry { key: None, dtype, stored_as, shape })
}

pub fn entry(file: impl Read) -> Result<Entry> {
    describe(&header(file)?.0)
}

pub fn read(file: &Piece) -> Result<HostArray<'static>> {
    let (header, start) = header(file.as_ref())?;
    let Entry { dtype, stored_as, shape, .. } = describe(&header)?;
    let dtype = dtype.with_context(|| format!("its type, {stored_as}, is not bool, an integer, a float or complex"))?;
    let mut bytes = file.elements(start, dtype, &shape)?;
    if dtype.size() > 1
        && matches!(header.dtype(), npyz::DType::Plain(it) if it.endianness() != Endianness::of_machine())
    {
        bytes = swapped(bytes.as_ref(), dtype.part().size())?;
    }
    let inner = |axis: usize| if header.order() == Order::Fortran { &shape[..axis] } else { &shape[axis + 1..] };
    let stride = |axis| inner(axis).iter().fold(1, |all: usize, &extent| all.wrapping_mul(extent)) as isize;
    Ok(HostArray::shared(bytes, Spec::strided(dtype, &shape, Vec::from_iter((0..shape.len()).map(stride)), 0)))
}

fn swapped(bytes: &[u8], size: usize) -> Result<Piece> {
    Piece::filled(bytes.len() as u64, |copy| {
        threads::map(copy.chunks_mut(SWAPPED_BYTES).zip(bytes.chunks(SWAPPED_BYTES)), |(to, from)| {
            to.copy_from_slice(from);
            to.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        });
        Ok(())
    })
}

pub fn write(writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let code = code(tensor.dtype())
        .context("NumPy's formats cannot hold bfloat16; use .safetensors, or cast the output with float32(...)")?;
    let order = if tensor.dtype().size() == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(format!("{order}{code}").parse()?));
    super::write::elements(&mut options.shape(&shape).writer(writer).write_header_only()?, tensor)
}
