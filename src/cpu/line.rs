//! Operations along blocks of one axis, which lie whole in a register.
//!
//! A scan is Blelloch's: neighbours are merged in pairs up to each block's total, and what came before each pair is
//! handed back down. Every step is a reducer's own vector code on half the lanes of the step below.

use std::mem::take;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::code::{Line, Merger};
use super::kernel::{Reg, sized};
use super::machine::Machine;
use super::transfer::{deal, fill, interleave};
use crate::plan::Reach;

impl Machine<'_> {
    /// `unit` is how many lanes apart the neighbours along the axis are.
    pub fn along(&mut self, line: &Line, unit: usize, args: &[Reg], outs: &[Reg]) {
        match line {
            Line::Scan { merger, reach, levels } => self.scan(merger, (*reach, levels), unit, args, outs),
            &Line::Rank { block } => self.write(outs[0], self.pass.block.lanes(), |machine, size, out| {
                let (words, lanes) = (machine.registers[args[0]].bytes(), machine.pass.block.lanes());
                let rank = |lane| machine.registers[args[1]].lane(lane) as usize;
                sized!(size, Word => select::<Word>(cast_slice(words), rank, [block, unit], &mut cast_slice_mut(out)[..lanes]), 4 u32, 8 u64);
            }),
        }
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

/// Sets each lane of `out` to the word of its block that has the block's rank.
fn select<T: Pod + Ord>(words: &[T], rank: impl Fn(usize) -> usize, [block, unit]: [usize; 2], out: &mut [T]) {
    let mut line = Vec::new();
    for (out, start) in out.chunks_mut(block * unit).zip((0..).step_by(block * unit)) {
        let words = &words[start..][..out.len()];
        if unit == 1 {
            out.copy_from_slice(words);
            let word = *out.select_nth_unstable(rank(start).min(block - 1)).1;
            out.fill(word);
            continue;
        }
        for column in 0..unit {
            line.clear();
            line.extend(words[column..].iter().step_by(unit));
            out[column] = *line.select_nth_unstable(rank(start + column).min(block - 1)).1;
        }
        (1..block).for_each(|row| out.copy_within(..unit, row * unit));
    }
}
