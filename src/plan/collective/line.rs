//! Operations along a block of one axis, as nodes of a formula. Such a node holds only in views that keep its blocks.

use super::Space;
use crate::graph::{Leaf, Placement};
use crate::ir::{ArrayOp, Op, Ty, Val};
use crate::plan::task::{Tasks, distinct};
use crate::plan::{Along, LineOp, Reach};

/// Down an outer axis, a tile is also about so many points wide, and a block is no shorter than this.
const TILE_WIDTH: u64 = 64;
const SHORTEST_BLOCK: u64 = 64;

/// The lengths of the blocks that suit some values.
pub struct Blocks {
    /// For an axis that is one block.
    pub longest: u64,
    /// For an axis that is several.
    pub usual: u64,
}

impl Tasks {
    /// The `results` of `op` on `operands`, along blocks of a space's reduced axis.
    pub(super) fn along(&mut self, line: &Space, along: Along, operands: &[Val], results: &[Ty]) -> Vec<Val> {
        let number = self.along.insert_full(along).0 as u32;
        let args = [self.position(line, line.axis(), Ty::U32), self.graph.ir.list(operands)];
        let result = |(&ty, result)| self.graph.ir.make(Op::Array(ArrayOp::Along(number, result)), ty, &args);
        results.iter().zip(0..).map(result).collect()
    }

    /// Whether a point lies before the end of the reduced axis, which the last block may reach past.
    pub(super) fn is_inside(&mut self, line: &Space) -> Val {
        let position = self.position(line, line.axis(), line.counting());
        self.with_size(Op::Lt, position, line.row())
    }

    /// Whether `value` may be [`Tasks::is_inside`], or an operation on that. It then cannot be stored, as no memory holds
    /// the points past the end.
    pub fn masks_padding(&self, value: Val) -> bool {
        let is_test = |&value: &Val| {
            let node = self.graph.ir.node(value);
            let leaves = || [0, 1].map(|arg| self.leaf_of(node.args()[arg]));
            node.op == Op::Lt
                && matches!(leaves(), [Some(Leaf::Read(source, _)), Some(Leaf::Size(_))] if !self.list[*source].is_in_memory())
        };
        !self.along.is_empty() && (is_test(&value) || self.graph.ir.node(value).args().iter().any(is_test))
    }

    /// The operations along an axis in `values`, each with the placement of its positions.
    fn lines(&self, values: &[Val]) -> Vec<(&Along, &Placement)> {
        let line = |value: Val| {
            let node = self.graph.ir.node(value);
            let Op::Array(ArrayOp::Along(number, _)) = node.op else { return None };
            Some((&self.along[number as usize], self.leaf_of(node.args()[0]).and_then(Leaf::read)?.1))
        };
        if self.along.is_empty() {
            Vec::new()
        } else {
            self.graph.ir.reachable(values).into_iter().filter_map(line).collect()
        }
    }

    /// The length of the blocks of the operations in `values`, if they agree on it.
    pub(super) fn common_block(&self, values: &[Val]) -> Option<u64> {
        let lines = self.lines(values);
        lines.first().map(|line| line.0.block).filter(|&block| lines.iter().all(|line| line.0.block == block))
    }

    /// The axis that operations in `values` go along, in a space with this many axes.
    pub fn line_axis(&self, values: &[Val], rank: usize) -> Option<usize> {
        self.lines(values).first()?.1.strides(rank).iter().position(|&stride| stride == 1)
    }

    /// `values`, stored if they go along another axis than the reduced one.
    pub(super) fn along_only(&mut self, line: &Space, values: &[Val]) -> Vec<Val> {
        let is_other = self.line_axis(values, line.shape.len()).is_some_and(|axis| axis != line.axis());
        if is_other { self.stored(line, values) } else { values.to_vec() }
    }

    /// `values` with each read `moved` from one shape to another, unless that would break a block.
    pub(super) fn try_view(
        &mut self,
        values: &[Val],
        shapes: [&[u64]; 2],
        moved: impl Fn(&Placement) -> Placement,
    ) -> Option<Vec<Val>> {
        let holds = |&(along, old): &(&Along, &Placement)| {
            let (new, block) = (moved(old), along.block as i64);
            let end = |position: &Placement, shape: &[u64]| {
                let axis = position.strides(shape.len()).iter().position(|&stride| stride == 1)?;
                Some(position.offset + shape[axis] as i64)
            };
            let (strides, Some(last)) = (new.strides(shapes[1].len()), end(&new, shapes[1])) else { return false };
            // What looks only backwards needs no more of a block than the view has.
            let is_whole = matches!(along.op, LineOp::Scan(_, Reach::Before))
                || last % block == 0
                || Some(last) == end(old, shapes[0]) && new.moving_axes().count_ones() == 1;
            is_whole && new.offset % block == 0 && strides.iter().filter(|&&stride| stride % block != 0).count() == 1
        };
        self.lines(values).iter().all(holds).then(|| self.graph.remap(values, moved))
    }

    /// As [`Tasks::try_view`], through memory if need be.
    pub(super) fn view(
        &mut self,
        values: &[Val],
        from: &Space,
        to: &[u64],
        moved: impl Fn(&Placement) -> Placement,
    ) -> Vec<Val> {
        self.try_view(values, [&from.shape, to], &moved).unwrap_or_else(|| {
            let stored = self.stored(from, values);
            self.graph.remap(&stored, moved)
        })
    }

    /// The read of `values` that has the most elements.
    pub(super) fn leading_read(&self, space: &Space, values: &[Val]) -> Placement {
        let leaves = self.graph.ir.inputs(values);
        let size =
            |&(source, read): &(usize, &Placement)| (self.list[source].is_in_memory(), distinct(read, &space.shape));
        self.reads(&leaves).max_by_key(size).map_or_else(|| Placement::contiguous(&space.shape), |read| read.1.clone())
    }

    /// The most points of a row that one launch can read, where an array of `values` is too large to bind whole.
    pub(in crate::plan) fn longest_bound(&self, space: &Space, values: &[Val]) -> u64 {
        let longest = |(source, read): (usize, &Placement)| {
            let (dtype, strides) = (self.list[source].dtype, read.strides(space.shape.len()));
            let pitch = space.reduced_axes().map(|axis| strides[axis].unsigned_abs()).max()? * dtype.size() as u64;
            (self.capacity.reach(dtype) / 4)
                .checked_div(pitch)
                .filter(|_| self.bytes(source) > self.capacity.reach(dtype))
        };
        self.reads(&self.graph.ir.inputs(values)).filter_map(longest).min().unwrap_or(u64::MAX)
    }

    /// The blocks for `values` along the reduced axis, where each point has a state of `bytes`.
    pub(super) fn blocks(&self, line: &Space, values: &[Val], bytes: u64) -> Blocks {
        let strides = self.leading_read(line, values).strides(line.shape.len());
        let is_inner = |&axis: &usize| (1..strides[line.axis()].abs()).contains(&strides[axis].abs());
        let width =
            (0..strides.len()).filter(is_inner).fold(1, |width, axis| (width * line.shape[axis]).min(TILE_WIDTH));
        let power_below = |length: u64| 1 << length.max(2).ilog2();
        let on_chip = (self.capacity.line_bytes / bytes.max(4)).min(self.longest_bound(line, values));
        let longest = power_below((on_chip / width).max(SHORTEST_BLOCK).min(on_chip));
        Blocks { longest, usual: power_below((self.capacity.scan_block / width).max(SHORTEST_BLOCK)).min(longest) }
    }
}
