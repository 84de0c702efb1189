//! Holds the owners of borrowed memory until the launches that use it are done.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::context::Context;
use crate::driver::{Handle, Memory};
use crate::threads::lock;

/// The handle of memory that someone else frees, once this is dropped.
pub struct Owner(#[expect(dead_code, reason = "it is only held")] pub Handle);

type Held = SmallVec<[Handle; 4]>;

struct Event(sys::CUevent);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

#[derive(Default)]
struct State {
    /// For each stream, in its order: an event after a call, and that call's owners.
    pending: FxHashMap<usize, VecDeque<(Event, Held)>>,
    spare: Vec<Event>,
}

pub struct Owners {
    state: Mutex<State>,
    /// Whether any is pending, so that a call with none takes no lock.
    any: AtomicBool,
    context: Arc<Context>,
}

impl Owners {
    pub fn new(context: Arc<Context>) -> Owners {
        Owners { state: Mutex::default(), any: AtomicBool::new(false), context }
    }

    /// Holds the owners of `memory` until the work now on `stream` is done. The context must be current, and the stream
    /// alive and not capturing.
    pub unsafe fn hold(&self, stream: sys::CUstream, memory: &[&Memory]) -> Result<(), DriverError> {
        let held: Held = memory.iter().map(|memory| &memory.handle).filter(|it| it.is::<Owner>()).cloned().collect();
        if held.is_empty() {
            return Ok(());
        }
        let mut state = lock(&self.state);
        let make = || result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map(Event);
        let event = state.spare.pop().map_or_else(make, Ok)?;
        let recorded = unsafe { result::event::record(event.0, stream) };
        state.pending.entry(stream.addr()).or_default().push_back((event, held));
        self.any.store(true, Ordering::Relaxed);
        recorded
    }

    /// The owners whose work is done. Dropping one may run any code, so that is left to a caller that holds no lock.
    pub fn take_finished(&self) -> Vec<Held> {
        let mut finished = Vec::new();
        if self.any.load(Ordering::Relaxed) {
            self.context.clean_up(|| {
                let State { pending, spare } = &mut *lock(&self.state);
                // SAFETY: the event is alive. Any other answer, an error too, means that the work will not go on.
                let is_done = |event: &Event| unsafe { sys::cuEventQuery(event.0) } != CUresult::CUDA_ERROR_NOT_READY;
                pending.retain(|_, calls| {
                    while let Some((event, held)) = calls.pop_front_if(|(event, _)| is_done(event)) {
                        spare.push(event);
                        finished.push(held);
                    }
                    !calls.is_empty()
                });
                self.any.store(!pending.is_empty(), Ordering::Relaxed);
            });
        }
        finished
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        let State { pending, spare } = &*lock(&self.state);
        self.context.clean_up(|| {
            for Event(event) in pending.values().flatten().map(|(event, _)| event).chain(spare) {
                // SAFETY: the event is ours, and is not used again.
                let _ = unsafe { result::event::synchronize(*event).and(result::event::destroy(*event)) };
            }
        });
    }
}
