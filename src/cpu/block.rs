//! The shape of a block: which points of a stage's space share the lanes of a register.
//!
//! A block is a grid over at most two axes.

use super::kernel::HALO;
use crate::plan::Axis;
use crate::plan::AxisRole;

/// One side of a block: `lanes` neighbouring points along an axis. With no axis, it has one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Side {
    pub axis: Option<usize>,
    pub lanes: usize,
    pub reduced: bool,
    /// Whether the stage scans or selects along it. Its lanes past the end of the axis then matter too.
    pub lined: bool,
}

impl Side {
    pub const NONE: Side = Side { axis: None, lanes: 1, reduced: false, lined: false };

    pub fn stride(self, strides: &[i64]) -> i64 {
        self.axis.map_or(0, |axis| strides[axis])
    }

    pub fn is_kept(self) -> bool {
        self.axis.is_some() && !self.reduced
    }

    /// Whether the last block reaches past the end of a reduced axis.
    pub fn is_ragged(self, axes: &[Axis]) -> bool {
        self.reduced && self.axis.is_some_and(|axis| !axes[axis].extent.is_multiple_of(self.lanes as u64))
    }

    /// How many lanes lie inside the space, for the block at `corner`.
    #[inline]
    pub fn inside(self, axes: &[Axis], corner: &[u64]) -> usize {
        self.axis.map_or(1, |axis| (axes[axis].extent - corner[axis]).min(self.lanes as u64) as usize)
    }
}

/// Lane `row * columns.lanes + column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub rows: Side,
    pub columns: Side,
}

impl Block {
    pub fn lanes(self) -> usize {
        self.rows.lanes * self.columns.lanes
    }

    pub fn is_lined(self) -> bool {
        self.rows.lined || self.columns.lined
    }

    /// How far apart blocks are along an axis.
    pub fn step(self, axis: usize) -> u64 {
        [self.rows, self.columns].iter().find(|side| side.axis == Some(axis)).map_or(1, |side| side.lanes as u64)
    }

    /// The block of results that is left once the reduced lanes are merged.
    pub fn kept(self) -> Block {
        match (self.rows.is_kept(), self.columns.is_kept()) {
            (true, true) => self,
            (true, false) => self.of_rows(),
            (false, true) => Block { rows: Side::NONE, columns: self.columns },
            (false, false) => Block { rows: Side::NONE, columns: Side::NONE },
        }
    }

    /// The block with one lane for each row of this one.
    pub fn of_rows(self) -> Block {
        Block { rows: Side::NONE, columns: self.rows }
    }

    pub fn with_halo(self) -> Block {
        Block { columns: Side { lanes: self.columns.lanes + HALO, ..self.columns }, ..self }
    }

    /// Whether a value that changes along these `axes`, a bit for each, changes from row to row and not along one.
    pub fn is_by_rows(self, axes: u64) -> bool {
        [self.rows, self.columns].map(|side| side.axis.is_some_and(|axis| axes >> axis & 1 == 1)) == [true, false]
    }

    /// Whether neighbouring lanes are merged, and halving does not pair them up. They are then transposed first.
    pub fn transposes(self) -> bool {
        self.rows.is_kept() && self.columns.reduced && !self.columns.lanes.is_power_of_two()
    }

    /// The lanes worth computing at `corner`. Reduced lanes outside the space count, as they carry a state.
    pub fn busy_lanes(self, axes: &[Axis], corner: &[u64]) -> usize {
        match self.rows.axis {
            _ if self.is_lined() => self.lanes(),
            Some(_) if !self.rows.reduced => self.rows.inside(axes, corner) * self.columns.lanes,
            None if !self.columns.reduced => self.columns.inside(axes, corner),
            _ => self.lanes(),
        }
    }

    /// How many blocks there are along the reduced axes, or along the kept ones.
    pub fn count(self, axes: &[Axis], role: AxisRole) -> u64 {
        let along = axes.iter().enumerate().filter(|(_, axis)| axis.role == role);
        along.map(|(at, axis)| axis.extent.div_ceil(self.step(at))).product()
    }

    /// Whether `strides` lead to other elements from one block to the next, along the reduced or the kept axes.
    pub fn moves(self, axes: &[Axis], strides: &[i64], role: AxisRole) -> bool {
        (0..axes.len()).any(|at| axes[at].role == role && strides[at] != 0 && axes[at].extent > self.step(at))
    }

    /// Whether `strides` lead to the same element in every lane.
    pub fn is_uniform(self, strides: &[i64]) -> bool {
        self.rows.stride(strides) == 0 && self.columns.stride(strides) == 0
    }

    /// Whether `strides` lead to consecutive elements in consecutive lanes.
    pub fn is_dense(self, strides: &[i64]) -> bool {
        let rows_abut = self.rows.axis.is_none() || self.rows.stride(strides) == self.columns.lanes as i64;
        self.columns.stride(strides) == 1 && rows_abut
    }
}
