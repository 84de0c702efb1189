//! One call as the runtime sees it: the structure that decides its plan, apart from the data that does not.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Lease, Runtime};
use crate::bind::{Input, Options, Signature, View};
use crate::dtype::DType;
use crate::graph::InputBuffer;
use crate::layout::Layout;
use crate::limits::Limits;
use crate::schedule::Schedule;
use crate::tree::{Number, Tree};

/// Calls with equal keys run the same executable.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub tree: Arc<Tree>,
    pub signature: Signature,
    pub pins: Schedule,
    /// Tighter limits than the device's own.
    pub limits: Option<Arc<Limits>>,
}

/// The memory of one of `Signature::buffers`.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    Device(&'a Lease),
    /// Read in place on the CPU, and uploaded elsewhere.
    Host(&'a [u8]),
}

impl Given<'_> {
    fn is(self, other: Given<'_>) -> bool {
        match (self, other) {
            (Given::Device(a), Given::Device(b)) => (a.origin, &a.own, a.writable) == (b.origin, &b.own, b.writable),
            (Given::Host(a), Given::Host(b)) => std::ptr::eq(a, b),
            _ => false,
        }
    }
}

pub struct Request<'a> {
    pub key: Key,
    pub given: SmallVec<[Given<'a>; 8]>,
    /// The value of each input that is a number.
    pub numbers: SmallVec<[f64; 8]>,
    on_gpu: bool,
}

impl<'a> Request<'a> {
    /// A request with no inputs yet. They are added in the tree's order.
    pub fn new(tree: Arc<Tree>, options: Options, pins: Schedule, limits: Option<Arc<Limits>>, on: &Runtime) -> Self {
        let on_gpu = on.driver.gpu().is_some();
        let signature = Signature { inputs: Vec::with_capacity(tree.inputs.len()), options, ..Signature::default() };
        Request { key: Key { tree, signature, pins, limits }, given: SmallVec::new(), numbers: SmallVec::new(), on_gpu }
    }

    pub fn input(&mut self, input: Input) {
        self.key.signature.inputs.push(input);
        self.numbers.push(0.0);
    }

    pub fn number(&mut self, number: Number) {
        self.key.signature.inputs.push(number.into());
        self.numbers.push(number.to_f64());
    }

    /// An array in `memory`. Arrays in the same memory share a buffer, so that the planner sees them overlap.
    pub fn view(&mut self, memory: Given<'a>, dtype: DType, layout: &Layout) -> View {
        let buffers = &mut self.key.signature.buffers;
        let known =
            self.given.iter().zip(&*buffers).position(|(given, about)| given.is(memory) && about.dtype == dtype);
        let buffer = known.unwrap_or_else(|| {
            let bytes = match memory {
                Given::Device(lease) => lease.bytes,
                Given::Host(bytes) if self.on_gpu => bytes.len().max(1).next_multiple_of(16) as u64,
                Given::Host(bytes) => bytes.len() as u64,
            };
            buffers.push(InputBuffer { dtype, bytes });
            self.given.push(memory);
            buffers.len() - 1
        });
        View { buffer, dtype, layout: layout.clone() }
    }
}
