//! Another framework's arrays, known by their addresses: in the host's memory, or in a CUDA device's.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::api::host::{byte_span, fitting};
use crate::api::{Device, HostArray, Tensor};
use crate::driver::host::Host;
use crate::driver::{Handle, Memory};
use crate::dsl::Spec;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::runtime::Lease;

/// Another framework's array, as DLPack or NumPy describes it: what [`Device::tensors_from_foreign`] takes.
#[derive(Clone)]
pub struct ForeignArray {
    /// Where `spec` counts from.
    address: u64,
    spec: Spec,
    writable: bool,
    owner: Option<Handle>,
}

impl ForeignArray {
    /// The array whose element `[0, 0, ...]` is at `address`. The strides count elements, and may be negative.
    pub fn new(address: u64, dtype: DType, shape: &[usize], strides: &[isize]) -> ForeignArray {
        let backwards = shape.iter().zip(strides).filter(|&(_, &stride)| stride < 0 && !shape.contains(&0));
        let reach = backwards.map(|(extent, stride)| (extent - 1).saturating_mul(stride.unsigned_abs()));
        let offset = reach.fold(0, usize::saturating_add);
        // An array that would start below address 0 is refused as a null pointer.
        let address = address.saturating_sub(offset.saturating_mul(dtype.size()) as u64);
        ForeignArray::from_spec(address, Spec::strided(dtype, shape, strides, offset))
    }

    pub(super) fn from_spec(address: u64, spec: Spec) -> ForeignArray {
        ForeignArray { address, spec, writable: true, owner: None }
    }

    /// Has a call that would write to it refused.
    #[must_use]
    pub fn read_only(self) -> ForeignArray {
        ForeignArray { writable: false, ..self }
    }

    /// What keeps the memory alive. It is held while the tensor or a view of it lives, while work that uses it is
    /// unfinished, and while a graph that has captured such work exists. If that outlasts the tensor, it is dropped in a
    /// later evaluation, read, [`wait`](Device::wait) or [`trim`](Device::trim) on any stream of the device.
    ///
    /// On CUDA it costs an event for each call. Memory from an allocator that frees in the order of the stream needs none.
    #[must_use]
    pub fn owner(self, owner: Arc<dyn Any + Send + Sync>) -> ForeignArray {
        ForeignArray { owner: Some(owner), ..self }
    }

    /// This array, which is in the host's memory, as one that a GPU uploads or streams.
    ///
    /// # Safety
    ///
    /// Every byte from its lowest element to its highest must be readable, and must not change, for `'a`.
    pub unsafe fn host_array<'a>(&self) -> Result<HostArray<'a>> {
        let bytes = self.described()?.2;
        let start = std::ptr::with_exposed_provenance(bytes.start.max(1) as usize);
        let bytes = unsafe { std::slice::from_raw_parts(start, (bytes.end - bytes.start) as usize) };
        Ok(HostArray::from_bytes(bytes, self.spec.clone()))
    }

    /// Its type, its layout and the addresses that it covers.
    fn described(&self) -> Result<(DType, &Layout, Range<u64>)> {
        let (dtype, layout) = fitting(&self.spec, (u64::MAX - 32).saturating_sub(self.address))?;
        let bytes = byte_span(dtype, layout).end;
        if self.address == 0 && bytes > 0 {
            return Err(Error::Data("the array's address is null".into()));
        }
        Ok((dtype, layout, self.address..self.address + bytes))
    }
}

impl Device {
    /// Tensors that view another framework's arrays, on the CPU or on CUDA. Making them calls no driver.
    ///
    /// Arrays of one type that overlap become views of one buffer, so a call may write to one and read another.
    ///
    /// # Safety
    ///
    /// Every byte from each array's lowest element to its highest must be memory of this device: on CUDA, of its
    /// context. It must stay so until the work of every call that uses a tensor or a view of it is done, which an
    /// [owner](ForeignArray::owner) can see to. No other thread or stream may write an element at the same time as that
    /// work, or use one that the work writes.
    pub unsafe fn tensors_from_foreign(&self, arrays: &[ForeignArray]) -> Result<Vec<Tensor>> {
        let mut sorted = SmallVec::<[_; 4]>::new();
        for (at, array) in arrays.iter().enumerate() {
            let (dtype, layout, bytes) = array.described()?;
            // Only arrays of one class can share a buffer.
            sorted.push(((dtype, array.writable, bytes.start % dtype.size() as u64), bytes, layout, at));
        }
        sorted.sort_unstable_by_key(|(class, bytes, ..)| (*class, bytes.start));
        let (mut tensors, mut rest) = (Vec::with_capacity(arrays.len()), &sorted[..]);
        tensors.resize(arrays.len(), None);
        while let Some(&(class @ (dtype, writable, _), Range { start, mut end }, ..)) = rest.first() {
            let mut count = 1;
            while let Some((_, bytes, ..)) = rest.get(count).filter(|next| next.0 == class && next.1.start < end) {
                (end, count) = (end.max(bytes.end), count + 1);
            }
            let group = rest.split_off(..count).unwrap_or_default();
            let owners: Vec<Handle> = group.iter().filter_map(|member| arrays[member.3].owner.clone()).collect();
            let owner = (!owners.is_empty()).then(|| Arc::new(owners) as Handle);
            let mut memory = unsafe { self.memory_at(start..end, dtype, owner) }?;
            memory.writable = writable;
            let first = super::first_element(&memory, dtype)?;
            let lease = Arc::new(Lease::foreign(memory));
            for &(_, ref bytes, layout, at) in group {
                let offset = layout.offset.wrapping_add(first + ((bytes.start - start) / dtype.size() as u64) as i64);
                tensors[at] = Some(Tensor::new(self, lease.clone(), dtype, Layout { offset, ..layout.clone() }));
            }
        }
        Ok(tensors.into_iter().map(|tensor| tensor.expect("each array is in a group")).collect())
    }

    pub(super) unsafe fn memory_at(&self, bytes: Range<u64>, dtype: DType, owner: Option<Handle>) -> Result<Memory> {
        #[cfg(feature = "cuda")]
        if self.limits().is_some() {
            self.driver::<crate::driver::cuda::Cuda>("CUDA or CPU")?;
            return Ok(crate::driver::cuda::borrow(bytes.start, bytes.end - bytes.start, owner));
        }
        self.driver::<Host>("CUDA or CPU")?;
        if !bytes.is_empty() && !bytes.start.is_multiple_of(dtype.part().size() as u64) {
            return Err(super::misaligned(dtype.part()));
        }
        Ok(unsafe { Host::borrow(bytes, owner) })
    }

    /// Copies of the CPU's tensors on this device. They keep their strides, and those that share memory still do.
    pub fn tensors_from_cpu(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut copies: Vec<Tensor> = Vec::new();
        for tensor @ Tensor(array) in tensors {
            tensor.device().driver::<Host>("CPU")?;
            let earlier = tensors.iter().zip(&copies).find(|(other, _)| Arc::ptr_eq(&other.0.lease, &array.lease));
            let lease = match earlier {
                Some((_, copy)) => copy.0.lease.clone(),
                None => Arc::new(self.runtime().upload(Host::reading(&array.lease).get())?),
            };
            copies.push(Tensor::new(self, lease, array.dtype, array.layout.clone()));
        }
        Ok(copies)
    }
}

impl Tensor {
    /// The address of its first element, on the CPU. It is good for reading and writing while the tensor lives and no
    /// call uses it.
    pub fn host_ptr(&self) -> Result<*mut u8> {
        self.device().driver::<Host>("CPU")?;
        let mut bytes = Host::writing(&self.0.lease);
        Ok(bytes.get_mut()?.as_mut_ptr().wrapping_add(self.byte_offset() as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    #[test]
    fn negative_strides_reach_below_the_first_element() {
        let own = |address, shape: &[usize], strides: &[isize]| {
            ForeignArray::new(address, DType::F32, shape, strides).described().map(|(.., bytes)| bytes)
        };
        assert_eq!(own(4100, &[3, 2], &[-10, 1]).unwrap(), 4020..4108);
        assert_eq!(own(4100, &[3, 2], &[-2, -1]).unwrap(), 4080..4104);
        assert!(own(0, &[0, 2], &[-2, -1]).unwrap().is_empty());
        assert!(
            [own(8, &[4], &[-1]), own(4096, &[usize::MAX], &[isize::MIN]), own(4096, &[2], &[])]
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn arrays_that_overlap_see_each_others_updates() {
        let mut u = [1, 10, 100, 1000i32];
        let address = u.as_mut_ptr().expose_provenance() as u64;
        let arrays = [(4, 1), (8, -1)].map(|(at, step)| ForeignArray::new(address + at, DType::I32, &[3], &[step]));
        // SAFETY: both lie within `u`, which is left alone until the calls are done.
        let borrowed = unsafe { Device::cpu().tensors_from_foreign(&arrays) }.unwrap();
        let program: Program = "a += b; sum(b)".parse().unwrap();
        for tensors in [Device::cpu().tensors_from_cpu(&borrowed).unwrap(), borrowed] {
            let total = program.bind("a", &tensors[0]).bind("b", &tensors[1]).eval().unwrap().item::<i64>();
            assert_eq!(total.unwrap(), 221);
        }
        assert_eq!(u, [1, 110, 110, 1001]);
    }
}
