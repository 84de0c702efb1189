//! Submits calls that follow one another closely as one compute pass. Between two passes an H200 stands idle for 20 us.
//!
//! A call is held back only while earlier ones have not been waited for, and only if nobody else has the queue. Any
//! other use of the queue submits what is held, and so does a timer.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::link::Link;
use super::pipeline::Step;
use crate::error::{Error, Result};
use crate::threads::lock;

/// About how long a call is held at most.
const PATIENCE: Duration = Duration::from_micros(200);

#[derive(Clone, Default)]
pub struct Batch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The link is here only with work for it, so that the timer's thread is never the one to close a device.
    held: Option<(Link, Vec<Step>)>,
    /// Whether a call has been submitted since the last wait.
    is_busy: bool,
    is_stopped: bool,
    timer: Option<Sender<()>>,
    /// What went wrong with a batch, until a caller is told.
    failure: Option<Error>,
}

impl State {
    /// The lock is held throughout, so that no later work overtakes. Nobody else has callbacks on this queue.
    fn submit(&mut self) {
        let Some((link, steps)) = self.held.take() else { return };
        let outcome = link.submit_now(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            steps.iter().for_each(|step| step.dispatch(&mut pass));
        });
        self.failure = self.failure.take().or(outcome.err());
    }
}

fn start_timer(state: Weak<Mutex<State>>) -> Option<Sender<()>> {
    let (sender, receiver) = mpsc::channel();
    let run = move || {
        for () in receiver {
            std::thread::sleep(PATIENCE);
            state.upgrade().inspect(|state| lock(state).submit());
        }
    };
    std::thread::Builder::new().name("fusefold-batch".into()).spawn(run).ok().map(|_| sender)
}

impl Batch {
    /// Holds a call's steps, and says whether it did. If not, they are to be submitted at once.
    pub fn hold(&self, link: &Link, steps: &[Step]) -> bool {
        let state = &mut *lock(&self.0);
        if state.held.is_none() {
            if !std::mem::replace(&mut state.is_busy, true) || state.is_stopped {
                return false;
            }
            state.timer = state.timer.take().or_else(|| start_timer(Arc::downgrade(&self.0)));
            if state.timer.as_ref().is_none_or(|timer| timer.send(()).is_err()) {
                return false;
            }
        }
        state.held.get_or_insert_with(|| (link.clone(), Vec::new())).1.extend_from_slice(steps);
        true
    }

    /// Submits what is held.
    pub fn flush(&self) -> Result<()> {
        let mut state = lock(&self.0);
        state.submit();
        state.failure.take().map_or(Ok(()), Err)
    }

    /// The same before a wait, after which the device has nothing to do and needs its next call at once.
    pub fn finish(&self) -> Result<()> {
        lock(&self.0).is_busy = false;
        self.flush()
    }

    /// Holds nothing from now on.
    pub fn stop(&self) {
        let mut state = lock(&self.0);
        state.is_stopped = true;
        state.submit();
    }
}
