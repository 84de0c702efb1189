//! How a row kernel reads a row as vectors, and combines them as a tree.

use bytemuck::{Pod, bytes_of_mut, cast, cast_slice, pod_read_unaligned};
use pulp::Simd;

use crate::cpu::prefetch::{CACHE_LINE, request};
use crate::reducer::Shortcut;

/// The vectors that are combined at a time. Combining all of a row as a tree keeps a float sum accurate.
pub const TREE: usize = 8;
pub const LEVELS: usize = (Shortcut::LONGEST / TREE).ilog2() as usize + 1;
/// A processor with narrower vectors than 64 bytes does better by itself on several long runs side by side than with
/// memory asked for ahead, so there a row of this many bytes is read as two halves.
pub const HALVED_BYTES: usize = 16 << 10;

/// The [`RowKernel`](super::RowKernel) whose lane of type `$out` is `$body`, given a [`Row`] of `$lane`s and its number.
macro_rules! row_kernel {
    (|$simd:ident, $row:ident: $lane:ty, $at:ident| -> $out:ty $body:block) => {{
        struct Work<'a, 'b>(&'a mut Call<'b>, Rows);
        impl WithSimd for Work<'_, '_> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, $simd: S) {
                let Work(call, Rows { count, columns, pitch }) = self;
                let [a, b] = [&call.registers[call.args[0]], &call.registers[call.args[call.args.len() - 1]]];
                let operands = [a.bytes(), b.bytes()];
                let (len, pitch) = (columns * size_of::<$lane>(), pitch * size_of::<$lane>());
                let reading = match size_of::<S::u32s>() < CACHE_LINE && len >= HALVED_BYTES {
                    true => Reading::InHalves,
                    false => Reading::Ahead([a, b].map(|register| register.view.map_or(0, |_| AHEAD_BYTES))),
                };
                for ($at, out) in cast_slice_mut::<u8, $out>(call.out)[..count].iter_mut().enumerate() {
                    let $row = Row { operands, start: $at * pitch, len, reading };
                    *out = $body;
                }
            }
        }
        (|arch, call, rows| arch.dispatch(Work(call, rows))) as RowKernel
    }};
}

/// The state of all the vectors of a row, from its first `$count` operands, with `$idle` in the lanes past its end.
macro_rules! fold {
    ($simd:ident, $row:ident, $count:literal, $idle:expr, |$operands:pat_param| $term:expr, |$a:ident, $b:ident| $both:expr) => {{
        macro_rules! term {
            ($vectors:expr) => {{
                let $operands: [_; $count] = $vectors;
                $term
            }};
        }
        macro_rules! both {
            ($first:expr, $second:expr) => {{
                let ($a, $b) = ($first, $second);
                $both
            }};
        }
        let idle = $idle;
        let width = size_of_val(&idle);
        let trees = $row.len / (TREE * width);
        let mut total = term!($row.last($simd, idle));
        // Asking for so little ahead would cost more than the processor's own guess loses.
        let rest = $row.len % (TREE * width);
        let bytes = $row.bytes::<$count>($row.len - rest, rest);
        for at in 0..rest / width {
            total = both!(total, term!(vectors(bytes, at)));
        }
        if trees > 0 {
            // Where bit `k` of the count so far is set, entry `k` holds `2^k` trees. So all of them make one tree too.
            let mut waiting = [total; LEVELS];
            let fours = $row.fours::<_, $count>(idle, 2 * trees);
            let (step, gap) = if matches!($row.reading, Reading::InHalves) { (1, trees) } else { (2, 1) };
            for at in 0..trees {
                macro_rules! four {
                    ($at:expr) => {{
                        let [a, b, c, d] = $row.four(fours, $at);
                        both!(both!(term!(a), term!(b)), both!(term!(c), term!(d)))
                    }};
                }
                let (mut tree, level) = (both!(four!(at * step), four!(at * step + gap)), at.trailing_ones() as usize);
                for &earlier in &waiting[..level] {
                    tree = both!(earlier, tree);
                }
                waiting[level] = tree;
            }
            for level in (0..=trees.ilog2() as usize).filter(|level| trees >> level & 1 == 1) {
                total = both!(total, waiting[level]);
            }
        }
        total
    }};
}

pub(super) use {fold, row_kernel};

/// `len` bytes from `start` of some operands.
pub struct Row<'a, const OPERANDS: usize> {
    pub operands: [&'a [u8]; OPERANDS],
    pub start: usize,
    pub len: usize,
    pub reading: Reading<OPERANDS>,
}

#[derive(Clone, Copy)]
pub enum Reading<const OPERANDS: usize> {
    /// Fetching, for each operand, so many bytes further on.
    Ahead([usize; OPERANDS]),
    InHalves,
    /// The operands are runs enough for the processor to follow.
    Plainly,
}

impl<'a, const OPERANDS: usize> Row<'a, OPERANDS> {
    /// `len` bytes at `at` of the first operands.
    #[inline(always)]
    pub fn bytes<const N: usize>(&self, at: usize, len: usize) -> [&'a [u8]; N] {
        // These are plain loops, as a closure is shared by every set of instructions, and may not be inlined.
        let mut all = [&[][..]; N];
        for (bytes, operand) in all.iter_mut().zip(&self.operands) {
            *bytes = &operand[self.start + at..][..len];
        }
        all
    }

    /// The first `count` runs of four vectors of the first operands. As they have one length, one check serves them all.
    #[inline(always)]
    pub fn fours<V: Pod, const N: usize>(&self, _like: V, count: usize) -> [&'a [[V; 4]]; N] {
        let (bytes, mut all) = (self.bytes::<N>(0, count * size_of::<[V; 4]>()), [&[][..]; N]);
        for operand in 0..N {
            all[operand] = &cast_slice(bytes[operand])[..count];
        }
        all
    }

    /// Each vector of run number `at`, from each operand.
    #[inline(always)]
    pub fn four<V: Pod, const N: usize>(&self, fours: [&[[V; 4]]; N], at: usize) -> [[V; N]; 4] {
        let mut all = [[V::zeroed(); N]; 4];
        for operand in 0..N {
            for vector in 0..4 {
                all[vector][operand] = fours[operand][at][vector];
            }
        }
        if let Reading::Ahead(ahead) = self.reading {
            for operand in 0..N {
                for line in 0..size_of::<[V; 4]>().div_ceil(CACHE_LINE) {
                    request(fours[operand][at].as_ptr().addr() + ahead[operand] + line * CACHE_LINE);
                }
            }
        }
        all
    }

    /// What is left of the first operands after their whole vectors, and then lanes of `idle`.
    #[inline(always)]
    pub fn last<S: Simd, V: Pod, const N: usize>(&self, simd: S, idle: V) -> [V; N] {
        const MASKS: [[u8; CACHE_LINE]; 2] = [[u8::MAX; CACHE_LINE], [0; CACHE_LINE]];
        let (left, mut last) = (self.len % size_of::<V>(), [idle; N]);
        if left == 0 {
            return last;
        }
        for (last, bytes) in last.iter_mut().zip(&self.operands) {
            // A register nearly always goes on past the row, and masking that is far quicker than a copy.
            let bytes = &bytes[self.start + self.len - left..];
            let vector = match bytes.get(..size_of::<V>()) {
                Some(whole) => pod_read_unaligned(whole),
                None => padded(bytes, idle),
            };
            let inside = pod_read_unaligned(&MASKS.as_flattened()[CACHE_LINE - left..][..size_of::<V>()]);
            let change = simd.and_u32s(inside, simd.xor_u32s(cast(vector), cast(idle)));
            *last = cast(simd.xor_u32s(cast(idle), change));
        }
        last
    }
}

/// Vector number `at` of each operand.
#[inline(always)]
pub fn vectors<V: Pod, const N: usize>(operands: [&[u8]; N], at: usize) -> [V; N] {
    let mut all = [V::zeroed(); N];
    for operand in 0..N {
        all[operand] = pod_read_unaligned(&operands[operand][at * size_of::<V>()..][..size_of::<V>()]);
    }
    all
}

/// `vector` with its first bytes replaced.
#[cold]
pub fn padded<V: Pod>(bytes: &[u8], mut vector: V) -> V {
    bytes_of_mut(&mut vector)[..bytes.len()].copy_from_slice(bytes);
    vector
}
