//! The interpreter: one thread's registers, and what each instruction does.

use std::cell::Cell;
use std::mem::take;

use bytemuck::cast_slice_mut;
use pulp::Arch;
use smallvec::SmallVec;

use super::Memory;
use super::block::Block;
use super::code::{Class, Instruction, Lanes, Pass, Site};
use super::effect::{Effect, Outcome};
use super::indexed::{gather_at, gather_rows_at};
use super::kernel::{Call, GROUP, HALO, Kernel, Reg, Register, UNIFORM, sized, vectorized};
use super::prefetch::{CACHE_LINE, Prefetcher};
use super::region::place;
use super::rows::Rows;
use super::transfer::{Patch, copy, fill, gather, scatter};
use crate::ir::Scalar;

/// The part of a buffer that one thread may use.
pub struct Window<'a> {
    pub memory: Memory<'a>,
    /// The bytes of the buffer that come before it.
    pub skipped: usize,
}

impl Window<'_> {
    pub fn borrow(&mut self) -> Window<'_> {
        Window { memory: self.memory.borrow(), skipped: self.skipped }
    }
}

pub struct Machine<'a> {
    pub pass: &'a Pass,
    pub arch: Arch,
    pub registers: Vec<Register<'a>>,
    /// The corner of each slot's block, one after another.
    corners: Vec<u64>,
    pub windows: SmallVec<[Window<'a>; 8]>,
    numbers: &'a [Scalar],
    prefetcher: Prefetcher,
    pub outcome: Outcome,
}

/// A thread keeps its registers' memory for the next call, up to this many bytes. Most of a large one is never touched.
const KEPT_BYTES: usize = 64 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Machine<'_> {
    /// Calls `work` with a machine that has run the pass's setup, at `corner`.
    pub fn with<T>(
        pass: &Pass,
        windows: &mut [Window<'_>],
        numbers: &[Scalar],
        corner: &[u64],
        work: impl FnOnce(&mut Machine<'_>) -> T,
    ) -> T {
        let lanes = pass.block.lanes().next_multiple_of(GROUP);
        let bytes = |class: &Class| match class.lanes {
            Lanes::Uniform => class.size * lanes.min(UNIFORM),
            Lanes::OfRows => class.size * pass.block.rows.lanes.next_multiple_of(GROUP),
            Lanes::WithHalo => class.size * (lanes + HALO),
            Lanes::All => class.size * lanes,
        };
        let mut scratch = SCRATCH.take();
        let needed = CACHE_LINE + pass.registers.iter().map(bytes).sum::<usize>();
        if scratch.len() < needed {
            // Unlike growing the old memory, this touches no page. Registers of results use only their first lanes.
            scratch = vec![0; needed];
        }
        let misalignment = scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let mut rest = &mut scratch[misalignment..];
        let register = |class: &Class| {
            let own;
            (own, rest) = take(&mut rest).split_at_mut(bytes(class));
            Register { own, view: None, size: class.size }
        };
        let mut machine = Machine {
            pass,
            arch: Arch::new(),
            registers: pass.registers.iter().map(register).collect(),
            corners: corner.repeat(pass.slots),
            windows: windows.iter_mut().map(Window::borrow).collect(),
            numbers,
            prefetcher: Prefetcher::default(),
            outcome: Outcome::default(),
        };
        machine.execute(&pass.setup, lanes);
        let result = work(&mut machine);
        drop(machine);
        if scratch.len() <= KEPT_BYTES {
            SCRATCH.set(scratch);
        }
        result
    }
}

impl<'a> Machine<'a> {
    #[inline]
    pub fn set_corner(&mut self, slot: usize, corner: &[u64]) {
        self.corners[slot * corner.len()..].iter_mut().zip(corner).for_each(|(to, from)| *to = *from);
    }

    pub fn swap_corners(&mut self, a: usize, b: usize) {
        let rank = self.pass.axes.len();
        (0..rank).for_each(|axis| self.corners.swap(a * rank + axis, b * rank + axis));
    }

    #[inline]
    fn corner(&self, slot: usize) -> &[u64] {
        &self.corners[slot * self.pass.axes.len()..][..self.pass.axes.len()]
    }

    /// Gives `set` the first `lanes` lanes of a register, and up to a group more, to write.
    #[inline(always)]
    pub fn write(&mut self, out: Reg, lanes: usize, set: impl FnOnce(&Self, usize, &mut [u8])) {
        let register = &mut self.registers[out];
        let (own, size) = (take(&mut register.own), register.size);
        let bytes = own.len().min(lanes.next_multiple_of(GROUP) * size);
        register.view = None;
        set(self, size, &mut own[..bytes]);
        self.registers[out].own = own;
    }

    /// Runs `code` for at least the first `lanes` lanes.
    pub fn execute(&mut self, code: &[Instruction], lanes: usize) {
        for instruction in code {
            self.prefetcher.step();
            match *instruction {
                Instruction::Kernel { out, kernel, ref args } => self.compute(out, kernel, args, lanes),
                Instruction::Load { out, ref site, slot } => self.load(out, site, slot, lanes),
                Instruction::Abreast(ref loads) => self.load_abreast(loads),
                Instruction::Store { from, ref site, slot } => self.store(from, site, self.patch(site, slot)),
                Instruction::Emit { spare, kernel, ref args, ref site, slot } => {
                    let (patch, size) = (self.patch(site, slot).flattened(), site.access.dtype.size());
                    if (patch.rows, patch.column_stride, patch.columns % GROUP) == (1, 1, 0) {
                        let memory = self.windows[site.access.buffer].memory.writable();
                        let out = &mut memory[patch.start as usize * size..][..patch.columns * size];
                        kernel(self.arch, &mut Call { out, registers: &self.registers, args });
                    } else {
                        self.compute(spare, kernel, args, lanes);
                        self.store(spare, site, patch);
                    }
                }
                Instruction::Fold { out, kernel, ref args } => {
                    let rows = self.inside(self.pass.block, 0);
                    self.write(out, rows.count, |machine, _, out| {
                        kernel(machine.arch, &mut Call { out, registers: &machine.registers, args }, rows);
                    });
                }
                Instruction::Along { line, ref args, ref outs } => {
                    let Block { rows, columns } = self.pass.block;
                    self.along(&self.pass.lines[&line], if rows.lined { columns.lanes } else { 1 }, args, outs);
                }
                Instruction::Spread { out, from } => self.spread(out, from, lanes),
                Instruction::Shift { out, from, distance } => self.write(out, lanes, |machine, size, out| {
                    let from = &machine.registers[from].bytes()[distance * size..][..out.len()];
                    vectorized(machine.arch, #[inline(always)] || copy(from, out));
                }),
                Instruction::Swap(a, b) => self.swap(a, b),
                Instruction::Constant { out, bits } => self.fill(out, bits),
                Instruction::Number { out, number } => self.fill(out, self.numbers[number].bits),
                Instruction::Corner { out, offset, ref strides, slot } => {
                    self.fill(out, place(offset, strides, self.corner(slot)) as u64);
                }
                Instruction::Ramp { out, block, strides } => self.write(out, block.lanes(), |_, size, out| {
                    sized!(size, Word => for (row, lanes) in cast_slice_mut(out).chunks_mut(block.columns.lanes).enumerate() {
                        for (column, lane) in lanes.iter_mut().enumerate() {
                            *lane = place(0, &strides, &[row as u64, column as u64]) as Word;
                        }
                    }, 4 u32, 8 u64)
                }),
                Instruction::Gather { out, ref site, slot, displacement } => self.gather(out, site, slot, displacement, lanes),
                Instruction::Effect { effect, ref args, block, slot } => self.effect(effect, args, self.inside(block, slot)),
            }
        }
        self.prefetcher.pace(code.len());
    }

    #[inline(always)]
    fn compute(&mut self, out: Reg, kernel: Kernel, args: &[Reg], lanes: usize) {
        self.write(out, if self.has_halo(out) { lanes + HALO } else { lanes }, |machine, _, out| {
            kernel(machine.arch, &mut Call { out, registers: &machine.registers, args });
        });
    }

    #[inline(always)]
    fn has_halo(&self, register: Reg) -> bool {
        self.pass.registers[register].lanes == Lanes::WithHalo
    }

    /// Field by field, as they were just written: a processor stalls on a wider load of them.
    #[inline(always)]
    pub fn swap(&mut self, a: Reg, b: Reg) {
        if let Ok([a, b]) = self.registers.get_disjoint_mut([a, b]) {
            std::mem::swap(&mut a.own, &mut b.own);
            (a.view, b.view) = (b.view, a.view);
        }
    }

    fn store(&mut self, from: Reg, site: &Site, patch: Patch) {
        let memory = self.windows[site.access.buffer].memory.writable();
        scatter(self.arch, site.access.dtype.size(), self.registers[from].bytes(), patch, memory);
    }

    /// The lanes of the block in `slot` that lie inside the space.
    #[inline]
    fn inside(&self, block: Block, slot: usize) -> Rows {
        let (Block { rows, columns }, axes, corner) = (block, &self.pass.axes, self.corner(slot));
        Rows { count: rows.inside(axes, corner), columns: columns.inside(axes, corner), pitch: columns.lanes }
    }

    fn effect(&mut self, effect: Effect, args: &[Reg], inside: Rows) {
        let (outcome, register) = (&mut self.outcome, |at: usize| &self.registers[args[at]]);
        match effect {
            Effect::Check(fault) => vectorized(
                self.arch,
                #[inline(always)]
                || outcome.check(fault, [0, 1].map(register), inside),
            ),
            Effect::Append(lists) => vectorized(
                self.arch,
                #[inline(always)]
                || outcome.append(lists, [0, 1, 2].map(register), inside),
            ),
            Effect::FoldByKey(table, keys) => self.fold_by_key(table, keys, args, inside),
        }
    }

    fn gather(&mut self, out: Reg, site: &Site, slot: usize, displacement: Reg, lanes: usize) {
        // It may be hoisted, to serve blocks with more lanes inside the space than this one.
        let (columns, patch) = (site.block.columns.lanes, self.patch(site, slot));
        let patch =
            Patch { rows: lanes.div_ceil(columns).min(site.block.rows.lanes), columns: columns.min(lanes), ..patch };
        self.write(out, lanes, |machine, size, out| {
            let memory = machine.windows[site.access.buffer].memory.bytes();
            let is_of_rows =
                site.block.rows.axis.is_some() && machine.pass.registers[displacement].lanes == Lanes::OfRows;
            let gather = if is_of_rows { gather_rows_at } else { gather_at };
            gather(machine.arch, size, memory, patch, &machine.registers[displacement], out);
        });
    }

    fn spread(&mut self, out: Reg, from: Reg, lanes: usize) {
        let columns = self.pass.block.columns.lanes;
        let rows = lanes.div_ceil(columns).min(self.pass.block.rows.lanes);
        let patch = Patch { start: 0, rows, columns, row_stride: 1, column_stride: 0, pitch: columns };
        self.write(out, rows * columns, |machine, size, out| {
            gather(machine.arch, size, machine.registers[from].bytes(), patch, out);
        });
    }

    fn fill(&mut self, out: Reg, bits: u64) {
        self.write(out, UNIFORM, |machine, size, out| fill(machine.arch, size, bits, out));
    }

    /// The element of the window where the block in `slot` starts.
    #[inline(always)]
    fn start(&self, site: &Site, slot: usize) -> isize {
        let skipped = self.windows[site.access.buffer].skipped >> site.access.dtype.size().trailing_zeros();
        place(site.access.offset, &site.access.strides, self.corner(slot)) as isize - skipped as isize
    }

    /// The elements of the block in `slot` that lie inside the space.
    pub(super) fn patch(&self, site: &Site, slot: usize) -> Patch {
        let Rows { count: rows, columns, pitch } = self.inside(site.block, slot);
        let row_stride = site.block.rows.stride(&site.access.strides) as isize;
        let column_stride = site.block.columns.stride(&site.access.strides) as isize;
        Patch { start: self.start(site, slot), rows, columns, row_stride, column_stride, pitch }
    }

    #[inline(always)]
    fn load(&mut self, out: Reg, site: &Site, slot: usize, lanes: usize) {
        let (window, size) = (&self.windows[site.access.buffer], site.access.dtype.size());
        let lanes = if self.has_halo(out) { lanes + HALO } else { lanes };
        if let (Memory::Read(memory), true) = (&window.memory, site.block.is_dense(&site.access.strides)) {
            let memory: &'a [u8] = memory;
            // Even for a smaller block: a kernel takes an operand that is shorter than its result to be uniform.
            let bytes = self.registers[out].own.len().min(lanes.next_multiple_of(GROUP) * size);
            if let Some(view) = memory[self.start(site, slot) as usize * size..].get(..bytes) {
                if site.ahead != 0 {
                    self.prefetcher.queue(view.as_ptr().addr().wrapping_add_signed(site.ahead), bytes);
                }
                return self.registers[out].view = Some(view);
            }
        }
        if site.block.is_uniform(&site.access.strides) {
            let element = &window.memory.bytes()[self.start(site, slot) as usize * size..];
            return self.fill(
                out,
                sized!(size, Word => bytemuck::pod_read_unaligned::<Word>(&element[..size_of::<Word>()]) as u64),
            );
        }
        self.copy_in(out, site, slot);
    }

    pub(super) fn fetch_ahead(&mut self, site: &Site, patch: Patch) {
        let (size, flat) = (site.access.dtype.size(), patch.flattened());
        // The processor follows short rows that lie close together by itself.
        let apart = flat.rows == 1 || flat.row_stride.unsigned_abs() * size >= 16 * CACHE_LINE;
        let bytes = flat.columns * size * flat.column_stride.max(0) as usize;
        if site.ahead != 0 && (CACHE_LINE..=flat.columns * CACHE_LINE).contains(&bytes) && apart {
            let next = self.windows[site.access.buffer].memory.bytes().as_ptr().addr().wrapping_add_signed(site.ahead);
            for row in 0..flat.rows {
                self.prefetcher.queue(next.wrapping_add(flat.row_start(row) as usize * size), bytes);
            }
        }
    }

    pub(super) fn copy_in(&mut self, out: Reg, site: &Site, slot: usize) {
        let (mut patch, size) = (self.patch(site, slot), site.access.dtype.size());
        self.fetch_ahead(site, patch);
        // A load may be hoisted, to serve blocks with more lanes inside the space than this one.
        if self.has_halo(out) {
            // The halo may reach past the end of the axis.
            let left = self.windows[site.access.buffer].memory.bytes().len() / size - patch.start as usize;
            patch.columns = site.block.columns.lanes.min(left);
        } else if patch.row_stride == 0 {
            patch.rows = site.block.rows.lanes;
        } else if patch.column_stride == 0 {
            patch.columns = site.block.columns.lanes;
        }
        self.write(out, site.block.lanes(), |machine, size, out| {
            gather(machine.arch, size, machine.windows[site.access.buffer].memory.bytes(), patch, out);
        });
    }
}
