//! The sinks that do not store a value for each point. Each piece of a pass keeps what they take, and the pieces are
//! put together in order afterwards.

use super::kernel::Register;
use super::rows::Rows;

/// What a sink does with the lanes of its registers.
#[derive(Clone, Copy)]
pub enum Effect {
    Check(u32),
}

/// A check that failed: the number of its fault, and the bits of its value.
pub type Failure = (u32, u64);

/// What the effects of one piece have come to.
#[derive(Default)]
pub struct Outcome {
    pub failure: Option<Failure>,
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        self.failure.is_none()
    }

    /// Notes the first of the `inside` lanes whose condition is false.
    pub fn check(&mut self, fault: u32, [holds, value]: [&Register; 2], inside: Rows) {
        let holds: &[u32] = bytemuck::cast_slice(holds.bytes());
        let fails = |lanes: std::ops::Range<usize>| {
            // Unlike a search, this is vectorised.
            let any = holds[lanes.clone()].iter().fold(false, |any, &holds| any | (holds == 0));
            any.then(|| lanes.into_iter().find(|&lane| holds[lane] == 0))?
        };
        self.failure = self.failure.or_else(|| Some((fault, value.lane(inside.runs().find_map(fails)?))));
    }
}
