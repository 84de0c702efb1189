//! Operations along blocks of one axis, which lie whole in a register.
//!
//! A scan is Blelloch's: neighbours are merged in pairs up to each block's total, and what came before each pair is
//! handed back down. Every step is a reducer's own vector code on half the lanes of the step below.

use std::mem::take;

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Arch;

use super::code::{Line, Merger};
use super::kernel::{Reg, sized, vectorized};
use super::levels::{Level, Step};
use super::machine::Machine;
use super::select::{COUNTED, MOST_COUNTED, Sorter, Word, count_places, select};
use super::transfer::{Patch, deal, fill, gather, interleave};
use crate::plan::Reach;

impl Machine<'_> {
    /// `unit` is how many lanes apart the neighbours along the axis are.
    pub fn along(&mut self, line: &Line, unit: usize, args: &[Reg], outs: &[Reg]) {
        match line {
            Line::Scan { merger, reach, levels } => self.scan(merger, (*reach, levels), unit, args, outs),
            &Line::Plain { level, reach, block, identity, spare } => self.with_room(outs[0], spare, |machine, size, room, out| {
                let scan = Plain { arch: machine.arch, level, reach, block, unit, size };
                scan.run(&machine.registers[args[0]].bytes()[..out.len()], identity, room, out);
            }),
            &Line::Place { block, count } => self.write(outs[0], self.pass.block.lanes(), |machine, _, out| {
                let (words, out) =
                    (&machine.registers[args[0]], &mut cast_slice_mut(out)[..machine.pass.block.lanes()]);
                sized!(words.size, T => vectorized(
                    machine.arch,
                    #[inline(always)]
                    || place::<T>(cast_slice(words.bytes()), count, [block, unit], out),
                ), 4 u32, 8 u64);
            }),
            &Line::Rank { block, spare } => self.with_room(outs[0], spare, |machine, size, [a, b], out| {
                let (words, rank) = (machine.registers[args[0]].bytes(), |lane| machine.registers[args[1]].lane(lane) as usize);
                sized!(size, T => vectorized(
                    machine.arch,
                    #[inline(always)]
                    || ranked::<T>(cast_slice(words), rank, [block, unit], [cast_slice_mut(a), cast_slice_mut(b)], cast_slice_mut(out)),
                ), 4 u32, 8 u64);
            }),
        }
    }

    /// As [`Machine::write`] for just the block's lanes, with the memory of two `spare` registers.
    fn with_room(&mut self, out: Reg, spare: [Reg; 2], set: impl FnOnce(&Self, usize, [&mut [u8]; 2], &mut [u8])) {
        let ([a, b], lanes) = (spare.map(|register| take(&mut self.registers[register].own)), self.pass.block.lanes());
        self.write(out, lanes, |machine, size, out| set(machine, size, [&mut *a, &mut *b], &mut out[..lanes * size]));
        (self.registers[spare[0]].own, self.registers[spare[1]].own) = (a, b);
    }

    /// `levels` has, for each step up, registers that keep the half that the way down needs.
    fn scan(
        &mut self,
        merger: &Merger,
        (reach, levels): (Reach, &[Vec<Reg>]),
        unit: usize,
        args: &[Reg],
        outs: &[Reg],
    ) {
        let (Merger { first, second, merged, identity, code }, mut lanes) = (merger, self.pass.block.lanes());
        let (near, far) = if reach == Reach::After { (second, first) } else { (first, second) };
        let swap = |machine: &mut Self, a: &[Reg], b: &[Reg]| a.iter().zip(b).for_each(|(&a, &b)| machine.swap(a, b));
        for (level, kept) in levels.iter().enumerate() {
            lanes /= 2;
            for ((&both, &even), &odd) in if level == 0 { args } else { merged }.iter().zip(first).zip(second) {
                let odd_lanes = take(&mut self.registers[odd].own);
                self.write(even, lanes, |machine, size, even| {
                    deal(
                        machine.arch,
                        size * unit,
                        &machine.registers[both].bytes()[..2 * lanes * size],
                        even,
                        odd_lanes,
                    );
                });
                (self.registers[odd].own, self.registers[odd].view) = (odd_lanes, None);
            }
            self.execute(code, lanes);
            swap(self, near, kept);
        }
        if reach == Reach::Whole {
            swap(self, merged, outs);
        } else {
            outs.iter()
                .zip(identity)
                .for_each(|(&out, &bits)| self.write(out, lanes, |it, size, out| fill(it.arch, size, bits, out)));
        }
        for kept in levels.iter().rev() {
            swap(self, outs, near);
            let [even, odd] = match reach {
                Reach::Whole => [near, near],
                Reach::Before => [near, merged],
                Reach::After => [merged, near],
            };
            if reach != Reach::Whole {
                swap(self, kept, far);
                self.execute(code, lanes);
            }
            lanes *= 2;
            for ((&out, &even), &odd) in outs.iter().zip(even).zip(odd) {
                self.write(out, lanes, |machine, size, out| {
                    let halves = [even, odd].map(|half| machine.registers[half].bytes());
                    interleave(machine.arch, size * unit, halves, &mut out[..lanes * size]);
                });
            }
        }
    }
}

/// A scan whose levels are loops, of lanes that have `size` bytes.
struct Plain {
    arch: Arch,
    level: Level,
    reach: Reach,
    block: usize,
    unit: usize,
    size: usize,
}

impl Plain {
    /// Each of the spare registers holds the levels above the elements, one after another.
    fn run(&self, elements: &[u8], identity: u64, [totals, outside]: [&mut [u8]; 2], out: &mut [u8]) {
        let (&Plain { arch, level, reach, block, unit, size }, bytes) = (self, elements.len());
        let (top, start) = (block.ilog2(), |level: u32| bytes - ((2 * bytes) >> level));
        for above in 1..=top {
            let (below, own) = totals.split_at_mut(start(above));
            let parts = if above == 1 { elements } else { &below[start(above - 1)..] };
            level(arch, unit, Step::Up { parts, totals: &mut own[..bytes >> above] });
        }
        if reach == Reach::Whole {
            return repeat(arch, &totals[start(top)..][..bytes >> top], [size, unit, block], out);
        }
        fill(arch, size, identity, &mut outside[start(top)..][..bytes >> top]);
        for above in (1..=top).rev() {
            let (below, own) = outside.split_at_mut(start(above));
            let (parts, of_parts) = match above {
                1 => (elements, &mut *out),
                _ => (&totals[start(above - 1)..start(above)], &mut below[start(above - 1)..]),
            };
            level(arch, unit, Step::Down { reach, parts, of_pairs: &own[..bytes >> above], of_parts });
        }
    }
}

/// Fills each block of `out` with its own `unit` lanes of `values`.
fn repeat(arch: Arch, values: &[u8], [size, unit, block]: [usize; 3], out: &mut [u8]) {
    if unit == 1 {
        let rows = values.len() / size;
        let patch = Patch { start: 0, rows, columns: block, row_stride: 1, column_stride: 0, pitch: block };
        return gather(arch, size, values, patch, out);
    }
    for (out, values) in out.chunks_mut(block * unit * size).zip(values.chunks(unit * size)) {
        out.chunks_mut(unit * size).for_each(|row| row.copy_from_slice(values));
    }
}

/// The block of `words` that starts at a lane, in `copy` if its words are not neighbours.
#[inline(always)]
fn block_at<'a, T: Copy>(words: &'a [T], start: usize, [block, unit]: [usize; 2], copy: &'a mut Vec<T>) -> &'a [T] {
    if unit == 1 {
        return &words[start..][..block];
    }
    copy.clear();
    copy.extend((0..block).map(|at| words[start + at * unit]));
    copy
}

/// Sets each lane of `out` to the word of its block that has the block's rank.
#[inline(always)]
fn ranked<T: Word>(
    words: &[T],
    rank: impl Fn(usize) -> usize,
    [block, unit]: [usize; 2],
    [a, b]: [&mut [T]; 2],
    out: &mut [T],
) {
    let mut copy = Vec::new();
    for (out, start) in out.chunks_mut(block * unit).zip((0..).step_by(block * unit)) {
        for (out, start) in out[..unit].iter_mut().zip(start..) {
            *out = select(block_at(words, start, [block, unit], &mut copy), rank(start).min(block - 1), [a, b]);
        }
        (0..block.ilog2()).for_each(|doubled| out.copy_within(..unit << doubled, unit << doubled));
    }
}

/// Sets each lane of `out` to its word's place in a stable sort of its block, or past `count` to any number from that on.
#[inline(always)]
fn place<T: Word>(words: &[T], count: usize, [block, unit]: [usize; 2], out: &mut [u32]) {
    let (mut sorter, mut copy) = (Sorter::default(), Vec::new());
    out.fill(count as u32);
    for start in (0..out.len()).step_by(block * unit).flat_map(|start| start..start + unit) {
        let words = block_at(words, start, [block, unit], &mut copy);
        if !(COUNTED..=MOST_COUNTED).contains(&block) {
            sorter.least(words, count).zip(0..).for_each(|(at, place)| out[start + at * unit] = place);
        } else if unit == 1 {
            count_places(words, &mut out[start..][..block]);
        } else {
            let mut places = [0; MOST_COUNTED];
            count_places(words, &mut places);
            (0..block).for_each(|at| out[start + at * unit] = places[at]);
        }
    }
}
