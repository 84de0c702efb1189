//! Dense arrays that the command makes or looks into.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fusefold::{DType, Device, HostArray, Number, Spec};
use memmap2::{MmapMut, MmapOptions};

pub type Array = HostArray<'static>;

/// `len` bytes that `fill` writes. They are aligned for any type.
pub fn filled(len: usize, fill: impl FnOnce(&mut [u8])) -> Result<MmapMut> {
    let too_large = || format!("cannot allocate {}", ByteSize(len as u64));
    // The system may grant more than it has, and kill the process once that is filled.
    ensure!(Device::cpu().memory_bytes().is_none_or(|memory| len as u64 <= memory), too_large());
    let mut map = MmapMut::map_anon(len).with_context(too_large)?;
    // Page faults cost more than the filling does. It is only advice, so a refusal does not matter.
    #[cfg(target_os = "linux")]
    map.advise(memmap2::Advice::HugePage).ok();
    fill(&mut map);
    Ok(map)
}

/// Zeros that take no memory.
pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Array> {
    let len = byte_len(dtype, shape)?;
    let map = MmapOptions::new().len(len).no_reserve_swap().map_anon();
    Ok(Array::shared(map.with_context(|| format!("{} is too large", ByteSize(len as u64)))?, Spec::new(dtype, shape)))
}

/// The bytes that a dense array takes.
pub fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    (shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent)))
        .with_context(|| format!("an array of shape {shape:?} is too large"))
}

/// A dense array's elements, in the order of its memory. A complex one counts as its two parts.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    pub dtype: DType,
    pub bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    pub fn of(array: &'a Array) -> Self {
        let (dtype, size) = (array.spec().dtype(), array.spec().shape().iter().product::<usize>());
        Elements { dtype: dtype.part(), bytes: &array.bytes()[..size * dtype.size()] }
    }

    pub fn len(self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn get(self, index: usize) -> Number {
        Number::from_bytes(self.dtype, &self.bytes[index * self.dtype.size()..])
    }
}
