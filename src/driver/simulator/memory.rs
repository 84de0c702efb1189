//! Global and shared memory during a launch, with the history of each element that may be written.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::Offence;
use super::order::{Access, Address, History, Order, Race, Thread, Visibility};
use crate::driver::Memory;
use crate::driver::host::Host;
use crate::kernel::{Binding, Kernel, SharedArray};

struct Buffer<'a> {
    bytes: &'a mut [u8],
    /// What the launch may write, which has a history for every `grain` bytes.
    writable: Range<usize>,
    grain: usize,
    histories: Vec<History>,
}

pub struct Global<'a> {
    buffers: Vec<Buffer<'a>>,
    /// Each with its buffer, and its bytes there.
    bindings: Vec<(&'a Binding, usize, Range<usize>)>,
    /// The elements that one thread wrote while others loaded them, and that thread; and the first such race.
    contested: FxHashMap<Address, Thread>,
    suspicion: Option<Offence>,
    /// Those elements again, once they are all known.
    spoilt: FxHashMap<Address, Thread>,
}

impl Global<'_> {
    /// Gives `launch` its memory.
    ///
    /// An update in place loads aligned vectors, which may hold elements that another thread is storing. That is harmless
    /// only if it drops them. So the launch runs again with rubbish for what such loads give, and must store the same.
    pub fn checked(
        kernel: &Kernel,
        ranges: &[(usize, Range<u64>)],
        memory: &[&Memory],
        launch: impl Fn(&mut Global<'_>) -> Result<(), Offence>,
    ) -> Result<(), Offence> {
        let (mut locked, mut bindings) = (IndexMap::new(), Vec::new());
        for (binding, (at, range)) in kernel.bindings.iter().zip(ranges) {
            let entry = locked.entry(memory[*at].origin);
            bindings.push((binding, entry.index(), range.start as usize..range.end as usize));
            entry.or_insert_with(|| Host::writing(memory[*at]));
        }
        let mut buffers = Vec::new();
        for (at, bytes) in locked.values_mut().enumerate() {
            let written = || bindings.iter().filter(|(binding, buffer, _)| *buffer == at && binding.writable);
            let writable = written().map(|it| it.2.clone()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let grain = written().map(|it| it.0.dtype.size()).fold(4, usize::min);
            let (bytes, writable) = (bytes.get_mut().map_err(|error| error.to_string())?, writable.unwrap_or(0..0));
            buffers.push(Buffer { bytes, writable, grain, histories: Vec::new() });
        }
        let (contested, spoilt) = Default::default();
        let mut global = Global { buffers, bindings, contested, suspicion: None, spoilt };
        let before = global.written();
        global.restore(&before);
        launch(&mut global)?;
        let Some(race) = global.suspicion.take() else { return Ok(()) };
        let after = global.written();
        global.restore(&before);
        global.spoilt = std::mem::take(&mut global.contested);
        if launch(&mut global).is_ok() && global.written() == after { Ok(()) } else { Err(race) }
    }

    fn written(&self) -> Vec<Vec<u8>> {
        self.buffers.iter().map(|buffer| buffer.bytes[buffer.writable.clone()].to_vec()).collect()
    }

    /// Puts back what was `written`, with no history.
    fn restore(&mut self, written: &[Vec<u8>]) {
        for (buffer, bytes) in self.buffers.iter_mut().zip(written) {
            buffer.bytes[buffer.writable.clone()].copy_from_slice(bytes);
            buffer.histories = [History::default()].repeat(bytes.len() / buffer.grain);
        }
    }

    /// Notes an access to piece number `index` of a binding, where a piece has `size` bytes, and gives its address.
    pub fn touch(
        &mut self,
        order: &mut Order,
        (thread, access): (Thread, Access),
        binding: usize,
        (index, size): (u64, usize),
    ) -> Result<Address, Offence> {
        let (binding, number, Range { start, end }) = self.bindings[binding];
        let (first, buffer) = (start + index as usize * size, &mut self.buffers[number]);
        if first + size > end || !binding.writable && !matches!(access, Access::Read) {
            let (who, name, len) = (order.name(thread), &binding.hint, (end - start) / size);
            let kind = if binding.writable { "" } else { "read-only " };
            return Err(format!("out of bounds: {access:?} by {who} of {kind}`{name}[{index}]`, which has {len}"));
        }
        if !binding.writable {
            return Ok((number, first));
        }
        let visibility = if binding.coherent { Visibility::Coherent } else { Visibility::Cached };
        for at in (first..first + size).step_by(buffer.grain) {
            let history = &mut buffer.histories[(at - buffer.writable.start) / buffer.grain];
            let Some(race) = order.record(history, access, thread, visibility) else { continue };
            let describe = || order.describe(&race, &format!("byte {} of `{}`", at - start, binding.hint));
            match race {
                Race([(Access::Read, _), (Access::Write, writer)] | [(Access::Write, writer), (Access::Read, _)])
                    if !binding.coherent =>
                {
                    self.suspicion.get_or_insert_with(describe);
                    self.contested.extend((at..at + buffer.grain).map(|byte| ((number, byte), writer)));
                }
                _ => return Err(describe()),
            }
        }
        if binding.coherent && access == Access::Atomic {
            order.synchronise(thread, (number, first));
        }
        Ok((number, first))
    }

    /// The word of `size` bytes, as `thread` finds it.
    pub fn get(&self, (buffer, first): Address, size: usize, thread: Thread) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.buffers[buffer].bytes[first..first + size]);
        if !self.spoilt.is_empty() {
            let is_spoilt = |at: &usize| self.spoilt.get(&(buffer, first + at)).is_some_and(|&writer| writer != thread);
            (0..size).filter(is_spoilt).for_each(|at| bytes[at] = !bytes[at]);
        }
        u64::from_le_bytes(bytes)
    }

    pub fn set(&mut self, (buffer, first): Address, size: usize, bits: u64) {
        self.buffers[buffer].bytes[first..first + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}

/// The shared memory of one group.
pub struct Shared<'a> {
    declared: &'a [SharedArray],
    arrays: Vec<Vec<(u64, History)>>,
}

impl<'a> Shared<'a> {
    pub fn new(declared: &'a [SharedArray]) -> Shared<'a> {
        Shared { declared, arrays: declared.iter().map(|it| [Default::default()].repeat(it.len as usize)).collect() }
    }

    /// Notes an access to an element, and gives its bits.
    pub fn touch(
        &mut self,
        order: &Order,
        (thread, access): (Thread, Access),
        array: usize,
        index: u64,
    ) -> Result<&mut u64, Offence> {
        let SharedArray { hint, len, .. } = &self.declared[array];
        let place = || format!("shared `{hint}[{index}]`");
        let deed = || format!("{access:?} by {} of {}", order.name(thread), place());
        let Some((bits, history)) = self.arrays[array].get_mut(index as usize) else {
            return Err(format!("out of bounds: {}, which has {len}", deed()));
        };
        match order.record(history, access, thread, Visibility::Shared) {
            Some(race) => Err(order.describe(&race, &place())),
            None if !history.is_written() => Err(format!("never written: {}", deed())),
            None => Ok(bits),
        }
    }

    /// Ends the group of thread `owner`, whose memory goes with it.
    pub fn free(self, order: &Order, owner: Thread) -> Result<(), Offence> {
        let is_busy = |array: &Vec<(u64, History)>| !array.iter().all(|it| order.is_left_alone(&it.1, owner));
        self.arrays.iter().position(is_busy).map_or(Ok(()), |array| {
            Err(format!("a race on shared `{}`: its group may end while another reads it", self.declared[array].hint))
        })
    }
}
