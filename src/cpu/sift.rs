//! Finding the few lanes that pass a test. The test is vector code, and only those that pass cost a step of their own.

use bytemuck::Pod;

/// The lanes that are tested at once.
const RUN: usize = 64;

/// Calls `visit` with the place and the value of each of `lanes` that passes `test`, in order.
#[inline(always)]
pub fn sift<T: Pod>(lanes: &[T], test: impl Fn(T) -> bool, mut visit: impl FnMut(usize, T)) {
    let (runs, rest) = lanes.as_chunks::<RUN>();
    for (number, run) in runs.iter().enumerate() {
        sift_run(run, number * RUN, &test, &mut visit);
    }
    sift_run(rest, runs.len() * RUN, &test, &mut visit);
}

/// The same for at most a run, whose first lane has the place `start`.
#[inline(always)]
fn sift_run<T: Pod>(run: &[T], start: usize, test: &impl Fn(T) -> bool, visit: &mut impl FnMut(usize, T)) {
    let ((parts, rest), mut found) = (run.as_chunks::<16>(), 0);
    for (part, lanes) in parts.iter().enumerate() {
        let passes = std::array::from_fn(|lane| u8::from(test(lanes[lane])).wrapping_neg());
        found |= u64::from(top_bits(passes)) << (16 * part);
    }
    for (at, &lane) in rest.iter().enumerate() {
        found |= u64::from(test(lane)) << (16 * parts.len() + at);
    }
    while found != 0 {
        let at = found.trailing_zeros() as usize;
        visit(start + at, run[at]);
        found &= found - 1;
    }
}

#[inline(always)]
fn top_bits(bytes: [u8; 16]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse2::try_new() {
        return sse._mm_movemask_epi8(bytemuck::cast(bytes)) as u16;
    }
    bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u16::from(byte >> 7))
}
