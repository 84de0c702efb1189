//! Fetching the next tile's elements into the cache while this one is computed.
//!
//! The processor's own guesses stop while instructions work on registers alone, and a burst of requests stalls it. So
//! loads queue the lines that they will want next, and every instruction requests an equal share.

use std::collections::VecDeque;

pub const CACHE_LINE: usize = 64;
/// How far ahead of its loads a long instruction asks for memory by itself.
pub const AHEAD_BYTES: usize = 4096;

#[derive(Default)]
pub struct Prefetcher {
    /// The address and the number of lines of each run.
    runs: VecDeque<(usize, usize)>,
    /// The lines that were queued since the share was set, and those that still wait.
    queued: usize,
    waiting: usize,
    share: usize,
}

impl Prefetcher {
    /// Queues `bytes` at `address`, which need not be valid.
    #[inline]
    pub fn queue(&mut self, address: usize, bytes: usize) {
        let lines = bytes.div_ceil(CACHE_LINE);
        self.runs.push_back((address, lines));
        (self.queued, self.waiting) = (self.queued + lines, self.waiting + lines);
    }

    /// Sets the share from what a piece of code with this many instructions has just queued.
    #[inline]
    pub fn pace(&mut self, instructions: usize) {
        if self.queued > 0 {
            self.share = self.queued.max(self.waiting).div_ceil(instructions);
            self.queued = 0;
        }
    }

    /// Requests one instruction's share.
    #[inline(always)]
    pub fn step(&mut self) {
        let mut left = self.share.min(self.waiting);
        self.waiting -= left;
        while left > 0
            && let Some((address, lines)) = self.runs.front_mut()
        {
            let now = left.min(*lines);
            (0..now).for_each(|line| request(address.wrapping_add(line * CACHE_LINE)));
            (*address, *lines, left) = (address.wrapping_add(now * CACHE_LINE), *lines - now, left - now);
            if *lines == 0 {
                self.runs.pop_front();
            }
        }
    }
}

/// Requests `count` elements from `start`, which need not be valid; or their first lines, after which the processor
/// follows by itself.
#[inline(always)]
pub fn request_run<T>(start: *const T, count: usize) {
    let bytes = (start.addr() % CACHE_LINE + count * size_of::<T>()).min(8 * CACHE_LINE);
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        request(start.addr().wrapping_add(line * CACHE_LINE));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn request(address: usize) {
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(address));
    }
}

/// Stable Rust has no safe prefetch for other processors.
#[cfg(not(target_arch = "x86_64"))]
pub fn request(_: usize) {}
