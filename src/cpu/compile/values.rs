//! A stage's formulas in the assembler's terms: leaves that say where their elements lie, and in which lanes.

use rustc_hash::FxHashMap;

use super::Compiler;
use crate::cpu::assemble::{Leaf, Level};
use crate::cpu::block::Block;
use crate::cpu::code::{Class, Lanes, Site};
use crate::cpu::prefetch::CACHE_LINE;
use crate::cpu::transfer::SHORT_ROW;
use crate::ir::{ArrayOp, Op, Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Operand};

/// An array of up to this many bytes is likely to be in the second-level cache.
const CACHED_BYTES: u64 = 1 << 19;

/// Values of the stage for the block in `slot`; or with none, for the block of results.
pub(super) struct Made {
    pub block: Block,
    slot: Option<usize>,
    values: FxHashMap<Val, Form>,
}

#[derive(Clone, Copy)]
enum Form {
    /// The lanes that it needs, and itself in those. A leaf is made for each user, in the lanes of that one.
    Computed(Lanes, Val),
    /// At a point, a formula of results and numbers alone, which is known once this phase ends.
    OfResults(usize),
}

impl Made {
    pub fn lanes(&self, value: Val) -> Lanes {
        if let Form::Computed(lanes, _) = self.values[&value] { lanes } else { Lanes::All }
    }
}

impl Compiler<'_> {
    /// The stage's `values` for the block in `slot`; or with none, for the block of results.
    pub(super) fn values(&mut self, values: &[Val], slot: Option<usize>) -> Vec<Val> {
        let made = self.make(values, slot);
        values.iter().map(|&value| self.in_lanes(&made, value, Lanes::All)).collect()
    }

    /// A formula that changes only from row to row is computed in a lane for each, and then spread along them.
    pub(super) fn make(&mut self, values: &[Val], slot: Option<usize>) -> Made {
        let (stage, block) = (self.stage, slot.map_or(self.block.kept(), |_| self.block));
        let mut made = Made { block, slot, values: FxHashMap::default() };
        // The values that are made of results and numbers alone, each with the last phase that it needs.
        let mut phases = FxHashMap::<Val, Option<usize>>::default();
        for value in stage.ir.reachable(values) {
            let (node, operand) = (stage.ir.node(value), stage.operand_of(value));
            let phase = match operand {
                _ if slot.is_none() || !stage.resident || matches!(node.op, Op::Array(_)) => None,
                Some(&Operand::Result { fold, .. }) => Some(Some(stage.folds[fold].phase)),
                Some(Operand::Load(_) | Operand::Index { .. }) => None,
                _ => node.args().iter().try_fold(None, |last, arg| Some(last.max(*phases.get(arg)?))),
            };
            phases.extend(phase.map(|phase| (value, phase)));
            if let Some(Some(phase)) = phase {
                made.values.insert(value, Form::OfResults(phase));
                continue;
            }
            let of_args = node.args().iter().map(|&arg| made.lanes(arg)).max().unwrap_or(Lanes::Uniform);
            let lanes = match (node.op, operand.and_then(Operand::strides)) {
                (_, Some(strides)) if block.columns.stride(strides) != 0 => Lanes::All,
                (_, Some(strides)) if block.rows.stride(strides) != 0 => Lanes::OfRows,
                (Op::Array(ArrayOp::Gather), _) if of_args == Lanes::OfRows => Lanes::OfRows,
                (Op::Array(_), _) => Lanes::All,
                _ if matches!(operand, Some(Operand::Result { .. })) => Lanes::All,
                _ => of_args,
            };
            if let Some(&(first, distance)) = self.shifts.get(&value).filter(|_| block == self.block) {
                let first = self.with_halo(first, slot);
                made.values.insert(value, Form::Computed(Lanes::All, self.moved(Leaf::Shift(distance), first)));
                continue;
            }
            let gathers_rows = node.op == Op::Array(ArrayOp::Gather)
                && block.columns.lanes >= SHORT_ROW
                && made.lanes(node.args()[1]) == Lanes::OfRows;
            let lanes_of = |at: usize| if gathers_rows && at == 1 { Lanes::OfRows } else { lanes };
            let args: Vec<Val> =
                node.args().iter().enumerate().map(|(at, &arg)| self.in_lanes(&made, arg, lanes_of(at))).collect();
            let new = if operand.is_some() { value } else { self.assembler.ir.make(node.op, node.ty, &args) };
            made.values.insert(value, Form::Computed(lanes, new));
        }
        made
    }

    /// One of the values that were `made`, for a user that has these `lanes`.
    pub(super) fn in_lanes(&mut self, made: &Made, value: Val, lanes: Lanes) -> Val {
        let (node, block) =
            (self.stage.ir.node(value), if lanes == Lanes::OfRows { made.block.of_rows() } else { made.block });
        match (made.values[&value], node.op) {
            (Form::OfResults(phase), _) => {
                let lanes = if block.kept().lanes() == 1 { Lanes::Uniform } else { Lanes::All };
                let register = || (phase, self.assembler.register(Class { size: node.ty.bytes(), lanes }));
                let (_, register) = *self.spread.entry(value).or_insert_with(register);
                self.assembler.leaf(Leaf::Register(register), node.ty, Level::Row(phase + 1))
            }
            (_, Op::Input(number)) => self.operand(number as usize, node.ty, made.slot, block),
            (Form::Computed(Lanes::OfRows, own), _) if lanes == Lanes::All => self.moved(Leaf::Spread, own),
            (Form::Computed(_, own), _) => own,
        }
    }

    /// `value` in all the lanes of a block, by the instruction that `how` stands for.
    fn moved(&mut self, how: Leaf, value: Val) -> Val {
        let ty = self.assembler.ir.ty(value);
        let how = self.assembler.leaf(how, ty, Level::Setup);
        self.assembler.ir.make(Op::Array(ArrayOp::Gather), ty, &[how, value])
    }

    /// A value of the stage for the block in `slot` and its halo.
    fn with_halo(&mut self, value: Val, slot: Option<usize>) -> Val {
        let (formula, mut operands) = (self.stage.ir.extract(&[value]), FxHashMap::default());
        for node in &formula.nodes {
            if let Op::Input(number) = node.op {
                let operand = self.operand(number as usize, node.ty, slot, self.block.with_halo());
                operands.insert((number as usize, node.ty), operand);
            }
        }
        self.assembler.ir.inline(&formula, |_, number, ty| operands[&(number, ty)])[0]
    }

    /// The bytes from a block of `access` to its counterpart in the next tile, where it is too large to be in cache.
    fn ahead(&self, access: &Access) -> isize {
        let (axes, block) = (&self.stage.axes, self.block);
        let along_row = !self.whole && block.moves(axes, &access.strides, Reduced);
        let next =
            (0..axes.len()).rev().find(|&at| axes[at].is_reduced() == along_row && axes[at].extent > block.step(at));
        let blocks = if along_row { self.slots } else { 2 } as i64;
        let elements = next.map_or(0, |axis| access.strides[axis].wrapping_mul(blocks * block.step(axis) as i64));
        // Of the loads that share cache lines, such as the parts of complex numbers, the first fetches for all.
        let is_just_before = |other: &Access| {
            let gap = access.offset.wrapping_sub(other.offset).wrapping_mul(access.dtype.size() as i64);
            (other.buffer, &other.strides) == (access.buffer, &access.strides) && (1..CACHE_LINE as i64).contains(&gap)
        };
        if (self.prefetches || !block.is_dense(&access.strides))
            && self.stage.footprint(access) > CACHED_BYTES
            && !self.stage.loads().any(is_just_before)
        {
            elements.wrapping_mul(access.dtype.size() as i64) as isize
        } else {
            0
        }
    }

    pub(super) fn operand(&mut self, number: usize, ty: Ty, slot: Option<usize>, block: Block) -> Val {
        let (axes, whole_block) = (&self.stage.axes, self.block);
        // What does not move along a row is the same for every slot.
        let timing = |strides: &[i64]| match (
            whole_block.moves(axes, strides, Reduced),
            whole_block.moves(axes, strides, Kept),
            slot,
        ) {
            (false, false, _) => (Level::Setup, 0),
            (false, true, Some(_)) => (Level::Row(0), 0),
            _ => (Level::Always, slot.unwrap_or(0)),
        };
        match &self.stage.operands[number] {
            Operand::Number(number) => self.assembler.leaf(Leaf::Number(*number), ty, Level::Setup),
            Operand::Size(size) => self.assembler.ir.constant(*size),
            Operand::Load(access) => {
                let (level, slot) = timing(&access.strides);
                self.assembler.leaf(
                    Leaf::Load { site: Site { access: access.clone(), block, ahead: self.ahead(access) }, slot },
                    ty,
                    level,
                )
            }
            Operand::Index { offset, strides } => {
                let (level, slot) = timing(strides);
                let corner =
                    self.assembler.leaf(Leaf::Corner { offset: *offset, strides: strides.to_vec(), slot }, ty, level);
                if block.is_uniform(strides) {
                    return corner;
                }
                let strides = [block.rows, block.columns].map(|side| side.stride(strides));
                let ramp = self.assembler.leaf(Leaf::Ramp { block, strides }, ty, Level::Setup);
                self.assembler.ir.add(corner, ramp)
            }
            &Operand::Result { fold, field } => {
                debug_assert!(slot.is_none(), "points take results only once those are spread");
                self.assembler.leaf(Leaf::Register(self.results[fold][field]), ty, Level::Always)
            }
        }
    }
}
