//! What a GPU's kernels report, and the host learns only when it next reads or waits: faults, and fallbacks that ran.
//!
//! A call that may fault gets a record of its own, and its outputs are in doubt until that has been read. So are the
//! outputs of any call that reads those. A read takes the records along, and so costs no further wait.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use smallvec::SmallVec;

use super::{Lease, Purpose, Queue, Runtime, lock};
use crate::diagnostic::Diagnostic;
use crate::driver::Read;
use crate::error::Result;
use crate::graph::Fault;

/// After so many calls whose records nobody has read, a queue waits and reads them.
const MOST_UNREAD: usize = 128;

/// Whether one call found a fault.
pub struct Verdict {
    faults: Arc<[Fault]>,
    state: Mutex<State>,
    is_reported: AtomicBool,
}

#[derive(Clone)]
enum State {
    Unread(Arc<Lease>),
    /// The call was recorded or captured. It may run at any time, so its record is read again each time.
    Standing(Arc<Lease>),
    Passed,
    Failed(Diagnostic),
}

/// A reason that some memory may hold the results of a faulty call.
#[derive(Clone)]
pub struct Doubt {
    verdict: Arc<Verdict>,
    /// The caller's own array has a life after the call, so it gives the error only once.
    is_once: bool,
}

pub type Doubts = SmallVec<[Doubt; 1]>;

/// The verdicts of a queue that a wait has yet to report, oldest first.
pub type Ledger = Mutex<VecDeque<Arc<Verdict>>>;

/// How many times a flag has let a fallback run.
#[derive(Default)]
pub struct Fallbacks {
    pub on_host: AtomicU64,
    word: OnceLock<Lease>,
    last_read: AtomicU64,
}

impl Verdict {
    fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// Takes in the words of its record, and gives its fault.
    fn settle(&self, [_, number, low, high]: [u32; 4]) -> Option<Diagnostic> {
        let fault = number.checked_sub(1).and_then(|number| self.faults.get(number as usize));
        let fault = fault.map(|fault| fault.with(u64::from(high) << 32 | u64::from(low)));
        let mut state = lock(&self.state);
        if let State::Unread(record) = &*state {
            fault.iter().for_each(|_| record.escape());
            *state = fault.clone().map_or(State::Passed, State::Failed);
        }
        fault
    }

    fn is_done(&self) -> bool {
        self.is_reported.load(Ordering::Relaxed) || matches!(*lock(&self.state), State::Passed)
    }
}

impl Drop for Verdict {
    /// A record that was never read may not be zero.
    fn drop(&mut self) {
        if let State::Unread(record) | State::Standing(record) = self.state() {
            record.escape();
        }
    }
}

impl Doubt {
    fn stands(&self) -> bool {
        !if self.is_once { self.verdict.is_done() } else { matches!(self.verdict.state(), State::Passed) }
    }

    /// Whether it tells nothing beside `earlier`: an iteration must not gather a doubt for each of its steps.
    fn repeats(&self, earlier: &Doubt) -> bool {
        Arc::ptr_eq(&self.verdict, &earlier.verdict)
            || matches!(earlier.verdict.state(), State::Failed(_)) && (!earlier.is_once || self.is_once)
            || Arc::ptr_eq(&self.verdict.faults, &earlier.verdict.faults)
                && [self, earlier].iter().all(|doubt| matches!(doubt.verdict.state(), State::Standing(_)))
    }
}

/// How a call came to use some memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Updated,
    Made,
}

impl Runtime {
    /// Casts doubt on what a call has written: that of its own `record`, and that of all it has read. The call runs
    /// `later` if it was recorded or captured.
    pub(super) fn cast_doubt<'a>(
        &self,
        record: Option<(Lease, &Arc<[Fault]>)>,
        memory: impl Iterator<Item = (&'a Lease, Use)> + Clone,
        later: bool,
    ) -> Result<()> {
        let own = record.map(|(record, faults)| {
            let state = if later { State::Standing } else { State::Unread }(Arc::new(record));
            Arc::new(Verdict { faults: faults.clone(), state: Mutex::new(state), is_reported: AtomicBool::new(false) })
        });
        let mut doubts = Doubts::new();
        let given =
            memory.clone().filter(|&(_, how)| how != Use::Made).flat_map(|(lease, _)| lock(&lease.doubts).clone());
        for doubt in given.filter(Doubt::stands).chain(own.clone().map(|verdict| Doubt { verdict, is_once: false })) {
            if !doubts.iter().any(|earlier| doubt.repeats(earlier)) {
                doubts.push(doubt);
            }
        }
        for (lease, how) in memory.filter(|&(_, how)| how != Use::Read && !doubts.is_empty()) {
            *lock(&lease.doubts) =
                doubts.iter().map(|it| Doubt { is_once: how == Use::Updated, ..it.clone() }).collect();
        }

        let Some(own) = own.filter(|_| !later) else { return Ok(()) };
        let mut ledger = lock(&self.ledger);
        while ledger.pop_front_if(|verdict| verdict.is_done()).is_some() {}
        ledger.push_back(own);
        if ledger.len() >= MOST_UNREAD {
            let verdicts = Vec::from(std::mem::take(&mut *ledger));
            drop(ledger);
            let failed = self.settle(&verdicts, Vec::new())?;
            lock(&self.ledger).extend(failed.map(|(verdict, _)| verdict));
        }
        Ok(())
    }

    /// Reads the records of `verdicts` beside `reads`, and gives the first that has a fault.
    fn settle(&self, verdicts: &[Arc<Verdict>], reads: Vec<Read<'_>>) -> Result<Option<(Arc<Verdict>, Diagnostic)>> {
        let mut records: Vec<(State, [u32; 4])> = verdicts.iter().map(|verdict| (verdict.state(), [0; 4])).collect();
        let unread = records.iter_mut().filter_map(|(state, words)| match state {
            State::Unread(from) | State::Standing(from) => {
                Some(Read { from, offset: 0, data: bytemuck::bytes_of_mut(words) })
            }
            State::Passed | State::Failed(_) => None,
        });
        let shortened = reads.into_iter().map(|Read { from, offset, data }| Read { from, offset, data });
        self.driver.read(&mut shortened.chain(unread).collect::<Vec<_>>())?;
        let fault = |(verdict, (state, words)): (&Arc<Verdict>, (State, _))| match state {
            State::Failed(fault) => Some((verdict.clone(), fault)),
            _ => Some((verdict.clone(), verdict.settle(words)?)),
        };
        Ok(verdicts.iter().zip(records).filter_map(fault).reduce(|first, _| first))
    }

    fn report(&self, verdicts: &[Arc<Verdict>], reads: Vec<Read<'_>>) -> Result<()> {
        let Some((verdict, fault)) = self.settle(verdicts, reads)? else { return Ok(()) };
        verdict.is_reported.store(true, Ordering::Relaxed);
        Err(fault.into())
    }

    /// Waits, and copies from each lease at its offset. It fails if a call that led to one of them found a fault.
    pub fn read<'a>(&self, reads: impl IntoIterator<Item = (&'a Lease, u64, &'a mut [u8])>) -> Result<()> {
        let (mut verdicts, mut copies) = (Vec::new(), Vec::new());
        for (from, offset, data) in reads {
            let mut doubts = lock(&from.doubts);
            doubts.retain(|doubt| doubt.stands());
            verdicts.extend(doubts.iter().map(|doubt| doubt.verdict.clone()));
            copies.extend((!data.is_empty()).then_some(Read { from, offset, data }));
        }
        if verdicts.is_empty() && copies.is_empty() { Ok(()) } else { self.report(&verdicts, copies) }
    }

    /// Waits for the queue. It fails if a call found a fault that has not been reported.
    pub fn wait(&self) -> Result<()> {
        let mut verdicts = Vec::from(std::mem::take(&mut *lock(&self.ledger)));
        verdicts.retain(|verdict| !verdict.is_done());
        let outcome = if verdicts.is_empty() { Ok(()) } else { self.report(&verdicts, Vec::new()) };
        outcome.and_then(|()| self.driver.wait())
    }

    /// The word in which kernels count fallbacks, once there is one. A captured call cannot make it.
    pub(super) fn fallback_word(&self, queue: Queue) -> Result<Option<&Lease>> {
        let word = &self.shared.fallbacks.word;
        if word.get().is_none() && queue.capture.is_none() {
            let new = self.take(queue, Purpose::Counters, 4)?;
            new.escape();
            _ = word.set(new);
        }
        Ok(word.get())
    }

    pub fn count_fallbacks(&self, count: u64) {
        self.shared.fallbacks.on_host.fetch_add(count, Ordering::Relaxed);
    }

    pub(super) fn fallbacks(&self) -> u64 {
        let (Fallbacks { on_host, word, last_read }, mut data) = (&self.shared.fallbacks, [0; 4]);
        if word.get().is_some_and(|from| self.driver.read(&mut [Read { from, offset: 0, data: &mut data }]).is_ok()) {
            last_read.store(u32::from_le_bytes(data).into(), Ordering::Relaxed);
        }
        on_host.load(Ordering::Relaxed) + last_read.load(Ordering::Relaxed)
    }
}
