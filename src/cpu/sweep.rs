//! One thread's work on a region: folding its rows, merging lanes, and finishing.

use std::mem::take;

use super::code::{Field, Phase, Sweep};
use super::kernel::GROUP;
use super::machine::Machine;
use super::region::Region;
use super::transfer::{Patch, deal, fill, gather};
use crate::plan::AxisRole::{Kept, Reduced};

/// The settled states of one block of results: for each field, its lanes.
pub type States = Vec<Vec<u8>>;

impl Machine<'_> {
    /// Does all the work of a region that holds whole rows.
    pub fn complete(&mut self, region: &Region) {
        let (pass, mut corner) = (self.pass, region.start.clone());
        loop {
            for phase in &pass.phases {
                self.fold(phase, region, &mut corner);
                self.finish(phase, &corner);
            }
            if let Some((before, each)) = &pass.revisit {
                let lanes = pass.block.busy_lanes(&pass.axes, &corner);
                self.set_corner(0, &corner);
                self.execute(before, lanes);
                self.execute(each, lanes);
                while region.advance(&mut corner, Reduced) {
                    self.set_corner(0, &corner);
                    self.execute(each, lanes);
                }
            }
            self.epilogue(&corner);
            if !region.advance(&mut corner, Kept) {
                return;
            }
        }
    }

    /// Does all the work of a space with one row, if the `first` block decides it, and says whether it did.
    pub fn complete_early(&mut self, first: &Region) -> bool {
        let (phase, mut corner) = (&self.pass.phases[0], first.start.clone());
        self.fold(phase, first, &mut corner);
        let is_decided = self.is_decided(phase);
        if is_decided {
            self.finish(phase, &corner);
            self.epilogue(&corner);
        }
        is_decided
    }

    /// Whether the latest block has left the rest of its row with nothing to change.
    pub fn is_decided(&self, phase: &Phase) -> bool {
        let deciding = phase.sweep.deciding();
        !deciding.is_empty() && deciding.iter().all(|&(result, bits)| self.registers[result].lane(0) == u64::from(bits))
    }

    /// The states of each block of results, from the parts of rows in `region`.
    pub fn fold_parts(&mut self, region: &Region) -> Vec<States> {
        let (phase, mut corner) = (&self.pass.phases[0], region.start.clone());
        let mut states = Vec::new();
        loop {
            self.fold(phase, region, &mut corner);
            states.push(self.save());
            if !region.advance(&mut corner, Kept) {
                return states;
            }
        }
    }

    pub fn merge_parts(&mut self, first: &States, second: &States) -> States {
        self.restore(first, |field| field.settled);
        self.restore(second, |field| field.other);
        self.execute(&self.pass.phases[0].merge, self.pass.block.kept().lanes());
        self.save()
    }

    pub fn finish_parts(&mut self, region: &Region, states: &[States]) {
        let mut corner = region.start.clone();
        for states in states {
            self.restore(states, |field| field.settled);
            self.finish(&self.pass.phases[0], &corner);
            self.epilogue(&corner);
            region.advance(&mut corner, Kept);
        }
    }

    fn save(&self) -> States {
        let lanes = self.pass.block.kept().lanes().next_multiple_of(GROUP);
        let registers = self.pass.phases[0].fields.iter().map(|field| &self.registers[field.settled]);
        registers.map(|register| register.bytes().iter().take(lanes * register.size).copied().collect()).collect()
    }

    fn restore(&mut self, states: &States, register: fn(&Field) -> usize) {
        for (field, saved) in self.pass.phases[0].fields.iter().zip(states) {
            self.write(register(field), self.pass.block.lanes(), |_, _, out| out[..saved.len()].copy_from_slice(saved));
        }
    }

    /// Leaves the settled states of the rows that start at `corner` in the first lanes.
    fn fold(&mut self, phase: &Phase, region: &Region, corner: &mut [u64]) {
        let (axes, block) = (&self.pass.axes, self.pass.block);
        let lanes = block.busy_lanes(axes, corner);
        self.set_corner(0, corner);
        self.execute(&phase.before, lanes);
        match &phase.sweep {
            Sweep::Whole(code) => {
                for slot in 0..self.pass.slots {
                    self.set_corner(slot, corner);
                    region.advance(corner, Reduced);
                }
                self.execute(code, lanes);
            }
            Sweep::Rows { start, reduce, fold, settle, .. } => {
                let results = block.rows.inside(axes, corner);
                self.execute(start, results);
                let mut more = true;
                while more {
                    self.set_corner(0, corner);
                    let idle =
                        if block.is_lined() { 0 } else { block.columns.lanes - block.columns.inside(axes, corner) };
                    self.execute(reduce, lanes - idle);
                    self.execute(fold, results);
                    more = !self.is_decided(phase) && region.advance(corner, Reduced);
                }
                region.rewind(corner);
                return self.execute(settle, results);
            }
            Sweep::Tiles { start, inner, edge, settle } => {
                self.execute(start, lanes);
                let (mut waiting, mut more) = (0, true);
                while more {
                    let sides = [block.rows, block.columns];
                    if sides.iter().any(|side| side.reduced && side.inside(axes, corner) < side.lanes) {
                        // The edge borrows the first slot from the blocks that wait to fill a tile.
                        self.set_corner(waiting, corner);
                        self.swap_corners(0, waiting);
                        self.execute(edge, lanes);
                        self.swap_corners(0, waiting);
                    } else {
                        self.set_corner(waiting, corner);
                        waiting += 1;
                    }
                    more = region.advance(corner, Reduced);
                    while waiting == self.pass.slots || waiting > 0 && !more {
                        let size = waiting.ilog2() as usize;
                        self.execute(&inner[size], lanes);
                        waiting -= 1 << size;
                        (0..waiting).for_each(|slot| self.swap_corners(slot, slot + (1 << size)));
                    }
                }
                self.execute(settle, lanes);
            }
        }
        if block.transposes() {
            self.transpose(phase, lanes);
            self.merge_halves(phase);
        } else if block.rows.is_kept() && block.columns.reduced {
            self.merge_neighbours(phase, lanes);
        } else if block.rows.reduced || block.columns.reduced {
            self.merge_halves(phase);
        }
    }

    /// Exchanges the rows and the columns of the settled states.
    fn transpose(&mut self, phase: &Phase, lanes: usize) {
        let (rows, pitch) = (self.pass.block.columns.lanes, self.pass.block.rows.lanes);
        let patch = Patch { start: 0, rows, columns: lanes / rows, row_stride: 1, column_stride: rows as isize, pitch };
        for field in &phase.fields {
            self.write(field.spare, rows * pitch, |machine, size, out| {
                gather(machine.arch, size, machine.registers[field.settled].bytes(), patch, out);
            });
            self.swap(field.settled, field.spare);
        }
    }

    /// Merges each row of lanes, a power of two, into one lane.
    fn merge_neighbours(&mut self, phase: &Phase, mut lanes: usize) {
        for _ in 0..self.pass.block.columns.lanes.ilog2() {
            for field in &phase.fields {
                let odd = take(&mut self.registers[field.other].own);
                self.write(field.spare, lanes / 2, |machine, size, even| {
                    deal(machine.arch, size, machine.registers[field.settled].bytes(), even, odd);
                });
                (self.registers[field.other].own, self.registers[field.other].view) = (odd, None);
                self.swap(field.settled, field.spare);
            }
            lanes /= 2;
            self.execute(&phase.merge, lanes);
        }
    }

    /// Merges the later half of the lanes into the earlier, until only the kept ones are left.
    fn merge_halves(&mut self, phase: &Phase) {
        let (kept, mut lanes) = (self.pass.block.kept().lanes(), self.pass.block.lanes());
        while lanes > kept {
            let half = (lanes / kept).div_ceil(2) * kept;
            for field in &phase.fields {
                self.write(field.other, half, |machine, size, out| {
                    let later = &machine.registers[field.settled].bytes()[half * size..lanes * size];
                    out[..later.len()].copy_from_slice(later);
                    if lanes < 2 * half {
                        fill(machine.arch, size, field.identity, &mut out[later.len()..]);
                    }
                });
            }
            lanes = half;
            self.execute(&phase.merge, lanes);
        }
    }

    fn finish(&mut self, phase: &Phase, corner: &[u64]) {
        let block = self.pass.block;
        self.execute(&phase.finish, block.kept().busy_lanes(&self.pass.axes, corner));
        for &(result, spread) in &phase.spread {
            let (pitch, column_stride) = (block.columns.lanes, isize::from(block.columns.is_kept()));
            let row_stride =
                isize::from(block.rows.is_kept()) * if block.columns.is_kept() { pitch as isize } else { 1 };
            let [rows, columns] = [block.rows, block.columns].map(|side| side.inside(&self.pass.axes, corner));
            let all = self.registers[spread].own.len() / self.registers[spread].size;
            let (rows, columns) = if self.pass.registers[spread].is_uniform() { (1, all) } else { (rows, columns) };
            let patch = Patch { start: 0, rows, columns, row_stride, column_stride, pitch };
            self.write(spread, block.lanes(), |machine, size, out| {
                gather(machine.arch, size, machine.registers[result].bytes(), patch, out);
            });
        }
    }

    fn epilogue(&mut self, corner: &[u64]) {
        self.set_corner(0, corner);
        self.execute(&self.pass.epilogue, self.pass.block.kept().busy_lanes(&self.pass.axes, corner));
    }
}
