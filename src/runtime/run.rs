//! Runs an executable. Every call takes this path, so it allocates little and locks briefly.

use smallvec::SmallVec;

use super::build::Code;
use super::status::Use;
use super::{Executable, Given, Lease, Module, Purpose, Runtime, outputs};
use crate::cpu;
use crate::driver::host::Host;
use crate::driver::{Dispatch, Memory};
use crate::error::{Error, Result};
use crate::ir::{Scalar, Ty};
use crate::kernel::Launch;
use crate::plan::Role;

/// Takes a call's dispatches instead of the device's queue.
pub type Recorder<'a> = &'a mut dyn FnMut(&[Dispatch<'_>], &[&Memory]) -> Result<()>;

/// One of an executable's buffers, during a call.
enum Slot<'a> {
    Given(Given<'a>),
    Taken(Lease),
}

impl Slot<'_> {
    fn get(&self) -> Given<'_> {
        match self {
            Slot::Given(given) => *given,
            Slot::Taken(lease) => Given::Device(lease),
        }
    }

    fn lease(&self) -> Option<&Lease> {
        if let Given::Device(lease) = self.get() { Some(lease) } else { None }
    }
}

impl Runtime {
    /// Enqueues a call, and gives the memory of each new output. `given` holds the first of the executable's buffers,
    /// the inputs at least, and the rest come from the pool.
    pub fn run(
        &self,
        executable: &Executable,
        given: &[Given<'_>],
        numbers: &[f64],
        recorder: Option<Recorder<'_>>,
    ) -> Result<SmallVec<[Option<Lease>; 4]>> {
        executable.written.iter().try_for_each(|&buffer| check_writable(given, buffer))?;
        let queue = self.queue()?;
        let take =
            |purpose, bytes| self.take(queue, purpose, bytes).map_err(|it| outputs::blame(it, &executable.outputs));
        let mut slots = SmallVec::<[Slot<'_>; 12]>::new();
        for (at, buffer) in executable.buffers.iter().enumerate() {
            slots.push(match (given.get(at), buffer.role) {
                (Some(Given::Host(bytes)), _) if self.driver.gpu().is_some() => Slot::Taken(self.upload(bytes)?),
                (Some(&given), _) => Slot::Given(given),
                (None, Role::Temporary) => Slot::Taken(take(Purpose::Scratch, buffer.bytes)?),
                (None, Role::Counters | Role::Faults) => Slot::Taken(take(Purpose::Counters, buffer.bytes)?),
                (None, Role::Fallbacks) => match self.fallback_word(queue)? {
                    Some(word) => Slot::Given(Given::Device(word)),
                    None => Slot::Taken(take(Purpose::Scratch, buffer.bytes)?),
                },
                (None, Role::Input(_) | Role::Output(_)) => Slot::Taken(take(Purpose::Tensor, buffer.bytes)?),
            });
        }
        let numbers = executable.numbers.evaluate(|input| Scalar::float(Ty::F64, numbers[input]));
        match &executable.code {
            Code::Cpu(program) => self.count_fallbacks(interpret(program, executable, &slots, &numbers)?),
            Code::Gpu { modules, launches } => {
                let recorded = recorder.is_some();
                let outcome = self.launch(modules, launches, &slots, &numbers, recorder);
                for (slot, buffer) in slots.iter().zip(&executable.buffers) {
                    let Some(lease) = slot.lease() else { continue };
                    // A call that was cut short may leave counters set. One that was recorded or captured is yet to use
                    // its tensors, perhaps after they are dropped.
                    let unfinished = outcome.is_err() && matches!(buffer.role, Role::Counters | Role::Faults);
                    let is_tensor = matches!(buffer.role, Role::Input(_) | Role::Output(_));
                    let captured = queue.capture.is_some() && lease.queue() != Some(queue);
                    if unfinished || (recorded && is_tensor) || captured {
                        lease.escape();
                    }
                }
                self.driver.release();
                outcome?;
                self.follow_faults(executable, &mut slots, recorded || queue.capture.is_some())?;
            }
        }
        let mut outputs: SmallVec<_> = executable.outputs.iter().map(|_| None).collect();
        for (slot, buffer) in slots.into_iter().zip(&executable.buffers) {
            if let (Slot::Taken(lease), Role::Output(output)) = (slot, buffer.role) {
                outputs[output] = Some(lease);
            }
        }
        Ok(outputs)
    }

    /// Has a later read or wait report what the call may find. It runs `later` if it was recorded or captured.
    fn follow_faults(&self, executable: &Executable, slots: &mut [Slot<'_>], later: bool) -> Result<()> {
        let record = executable.buffers.iter().position(|buffer| buffer.role == Role::Faults);
        let record = record.and_then(|at| match std::mem::replace(&mut slots[at], Slot::Given(Given::Host(&[]))) {
            Slot::Taken(record) => Some((record, &executable.faults)),
            Slot::Given(_) => None,
        });
        let memory =
            slots.iter().zip(&executable.buffers).enumerate().filter_map(|(at, (slot, buffer))| match buffer.role {
                Role::Input(_) if executable.written.contains(&at) => Some((slot.lease()?, Use::Updated)),
                Role::Input(_) => Some((slot.lease()?, Use::Read)),
                Role::Output(_) => Some((slot.lease()?, Use::Made)),
                Role::Temporary | Role::Counters | Role::Fallbacks | Role::Faults => None,
            });
        self.cast_doubt(record, memory, later)
    }

    fn launch(
        &self,
        modules: &[Module],
        launches: &[(u64, Launch)],
        slots: &[Slot<'_>],
        numbers: &[Scalar],
        recorder: Option<Recorder<'_>>,
    ) -> Result<()> {
        let memory: SmallVec<[&Memory; 12]> = slots.iter().filter_map(Slot::lease).map(|lease| &**lease).collect();
        let mut blocks = SmallVec::<[u8; 512]>::new();
        for (_, launch) in launches {
            let start = blocks.len();
            blocks.extend_from_slice(&launch.parameters);
            launch.fill(&mut blocks[start..], numbers);
        }
        let (mut dispatches, mut rest) = (SmallVec::<[Dispatch<'_>; 4]>::new(), &*blocks);
        for &(id, Launch { module, kernel, groups, ref bindings, ref parameters, .. }) in launches {
            let parameters = rest.split_off(..parameters.len()).unwrap_or_default();
            dispatches.push(Dispatch { id, kernel: &modules[module][kernel], groups, bindings, parameters });
        }
        match recorder {
            Some(record) => record(&dispatches, &memory),
            None => self.driver.gpu().map_or(Ok(()), |gpu| gpu.launch(&dispatches, &memory)),
        }
    }
}

fn check_writable(given: &[Given<'_>], buffer: usize) -> Result<()> {
    let refuse = |why: &str| Err(Error::Data(format!("the program writes to {why}")));
    let Given::Device(lease) = given[buffer] else {
        return refuse("a borrowed host array, which is read-only: make a tensor of it first");
    };
    let overlaps = |(at, other): (usize, &Given<'_>)| matches!(other, Given::Device(other) if at != buffer && other.overlaps(lease));
    if !lease.writable {
        refuse("a read-only buffer")
    } else if given.iter().enumerate().any(overlaps) {
        refuse(
            "memory that another of its tensors covers with a different type or range: make both views of one tensor",
        )
    } else {
        Ok(())
    }
}

/// Gives the number of flags that were raised.
fn interpret(program: &cpu::Program, executable: &Executable, slots: &[Slot<'_>], numbers: &[Scalar]) -> Result<u64> {
    enum Held<'a, R, W> {
        Borrowed(&'a [u8]),
        Reading(R),
        Writing(W),
    }
    let hold = |at: usize| match (slots[at].get(), executable.buffers[at].role) {
        (Given::Host(bytes), _) => Held::Borrowed(bytes),
        (Given::Device(lease), Role::Input(_)) if !executable.written.contains(&at) => {
            Held::Reading(Host::reading(lease))
        }
        (Given::Device(lease), _) => Held::Writing(Host::writing(lease)),
    };
    // Every call locks its buffers in the same order, so no two wait for each other.
    let mut order: SmallVec<[usize; 12]> = (0..slots.len()).collect();
    order.sort_unstable_by_key(|&at| slots[at].lease().map(|lease| lease.origin));
    let mut held: SmallVec<[_; 12]> = order.into_iter().map(|at| (at, hold(at))).collect();
    held.sort_unstable_by_key(|&(at, _)| at);
    let mut memory = SmallVec::<[cpu::Memory<'_>; 12]>::new();
    for ((_, held), buffer) in held.iter_mut().zip(&executable.buffers) {
        let bytes = buffer.bytes as usize;
        memory.push(match held {
            Held::Borrowed(all) => cpu::Memory::Read(all),
            Held::Reading(all) => cpu::Memory::Read(&all.get()[..bytes.min(all.get().len())]),
            Held::Writing(all) => {
                let all = all.get_mut()?;
                let bytes = bytes.min(all.len());
                cpu::Memory::Write(&mut all[..bytes])
            }
        });
    }
    program.run(&mut memory, numbers).map_err(|(fault, bits)| executable.faults[fault as usize].with(bits).into())
}
