//! The spans: which neighbouring points a thread holds, so that every large array moves in whole vectors.

use super::{Chooser, power_below};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Buffer};
use crate::schedule::hardware::{
    HEAVY_POINT, LIGHT_POINT, MOST_LOADED, SCAN_BLOCK, SECTOR_BYTES, SHARED_RESULTS, TINY_AXIS, VECTOR_BYTES,
};
use crate::schedule::stream::NEAR;
use crate::schedule::traffic::{Flow, memory_order};

/// The most neighbouring bytes for one thread. With more, each load of a subgroup touches too many cache lines.
const BLOCK_BYTES: u64 = 64;

/// On an axis this short, narrow aligned loads cost less than wide ones that are shifted and masked.
pub(super) const SHORT: u64 = 512;

/// A group has lanes for eight columns this long.
const LONGEST_COLUMN: u64 = 1024;

/// The most views of one array in a stencil that is not wide.
const WIDE_STENCIL: usize = 25;

/// So few points that take so many operations each are better not held in vectors.
const FEW_POINTS: u64 = 2048;
const COSTLY_POINT: u64 = 32;

/// The widest span along `axis`, up to 16, that is aligned in an access that is contiguous there.
pub(super) fn alignment(access: &Access, axis: usize) -> u64 {
    let others = (0..access.strides.len()).filter(|&other| other != axis).map(|other| access.strides[other]);
    let bits = others.fold(access.offset + i64::from(access.strides[axis] < 0), |bits, stride| bits | stride);
    1 << bits.trailing_zeros().min(4)
}

impl Chooser<'_> {
    /// Gives an axis a span of up to `wanted`, a power of two, unless it has one.
    fn widen(&mut self, axis: usize, wanted: u64) {
        let (room, tile) = (self.room(axis), &mut self.axes[axis]);
        if tile.span == 1 {
            tile.span = power_below(wanted.min(room).min(tile.piece)) as u32;
        }
    }

    /// The neighbours that a thread should hold along a contiguous axis: a vector, unless something else matters more.
    fn width(&self, buffers: &[Buffer]) -> u64 {
        let ((narrowest, widest), traffic) = (self.traffic.sizes(), &self.traffic);
        // A thread that stores more than one vector in a row leaves gaps in every store of its subgroup.
        let stored = traffic.major(Flow::Out).map(|to| to.dtype.size() as u64).fold(narrowest, u64::max);
        let vector = if traffic.pairs { 4 } else { (VECTOR_BYTES / stored).min(SECTOR_BYTES / widest) };
        // Neighbours often have one key, and a thread's own do not wait for one another as lanes do.
        // With gathers there are no registers for more of them.
        let has_room = self.has_tables(LIGHT_POINT + 1..=HEAVY_POINT) && traffic.gathers == 0;
        let wanted = if has_room { (2 * vector).min(8) } else { vector };

        let loaded: u64 = traffic.major(Flow::In).map(|load| load.dtype.size() as u64).sum();
        let sizes = traffic.major.iter().filter_map(|(access, _)| buffers.get(access.buffer));
        let unit: u64 = 1 << sizes.fold(16, |bits, buffer| bits | buffer.bytes).trailing_zeros();
        let down_columns = traffic.line.filter(|line| {
            line.axis + 1 < self.axes.len()
                && self.stage.axes.last().is_some_and(|it| it.extent > TINY_AXIS || line.scans)
        });
        let bounds = [
            Some(MOST_LOADED / loaded.max(1)),
            self.scatters_columns().then_some(1),
            // A thread's registers go first to its points along the line, while its group has lanes to fill sectors.
            down_columns.and_then(|line| match line.block {
                ..=SCAN_BLOCK if line.scans => Some(VECTOR_BYTES / line.bytes),
                ..=LONGEST_COLUMN => Some(1),
                _ => line.scans.then_some(VECTOR_BYTES / line.bytes),
            }),
            // A caller's buffer that does not end on a vector's boundary is read in the units that do fit it.
            (unit < VECTOR_BYTES).then_some(unit / narrowest),
            // A few costly points are done soonest, and compiled soonest, by a thread for each.
            (self.stage.points() <= FEW_POINTS && traffic.cost > COSTLY_POINT).then_some(1),
            self.is_wide_stencil().then_some(2),
        ];
        let default = power_below(bounds.into_iter().flatten().fold(wanted, u64::min));
        let width = self.pins.vector_width.map_or(default, u64::from);
        if traffic.clash { width.min(8) } else { width }
    }

    /// Its tile is tall, to reduce each of its rows for more results, and so must be narrow.
    fn is_wide_stencil(&self) -> bool {
        self.traffic.most_views > WIDE_STENCIL && self.traffic.stencil.len() == 1
    }

    /// Results that all come from the same elements, such as several quantiles, share each load in one thread.
    fn share_loads(&mut self, width: u64) {
        for axis in self.innermost_first(Kept) {
            let extent = self.stage.axes[axis].extent;
            if self.traffic.major(Flow::In).any(|load| load.strides[axis] != 0 || load.spread.is_some()) {
                continue;
            }
            if extent <= SHARED_RESULTS.min(self.room(axis)) && extent == self.axes[axis].piece {
                self.axes[axis].span = extent as u32;
            } else if extent > TINY_AXIS {
                self.widen(axis, width);
            }
        }
    }

    pub(super) fn spans(&mut self, buffers: &[Buffer]) {
        let width = self.width(buffers);
        let width = self.skew(width).unwrap_or(width);
        if let Some(last) = self.axes.len().checked_sub(1).filter(|_| self.skew.is_some()) {
            self.widen(last, width);
            self.axes[last].slack = self.axes[last].span - 1;
        }
        if width > 1 && !self.is_map() && !self.traffic.pairs && !self.stage.resident {
            self.share_loads(width);
        }
        for (access, flow) in self.traffic.major.clone() {
            let mut held = 1;
            for axis in memory_order(&access) {
                let (stride, tile) = (access.strides[axis].unsigned_abs(), self.axes[axis]);
                let small = tile.piece <= TINY_AXIS.max(width - 1).min(self.room(axis));
                let fills_vector = tile.piece.is_power_of_two() && tile.piece <= width;
                let uncut = tile.piece == self.stage.axes[axis].extent;
                if small
                    && uncut
                    && width > 1
                    && stride <= NEAR as u64
                    && (fills_vector || self.aligned_span(axis, Flow::Out) == 16)
                {
                    self.axes[axis].span = tile.piece as u32;
                }
                if u64::from(self.axes[axis].span) == tile.piece {
                    held *= tile.piece;
                    continue;
                }
                // Results are too few to matter beside the rows that they come from.
                let result = flow == Flow::Out
                    && self.innermost_first(Reduced).iter().any(|&reduced| access.strides[reduced] == 0);
                // A thread that holds part of a block has no room for that of several rows.
                let is_outer = self.traffic.line.is_some_and(|line| axis < line.axis);
                if stride <= NEAR as u64 && !result && !is_outer {
                    let span =
                        self.span(axis, stride, width).min((BLOCK_BYTES / access.dtype.size() as u64 / held).max(1));
                    self.widen(axis, span);
                }
                break;
            }
        }
        // A thread's rows, and planes, share the loads of their neighbours. With more than 8, too few threads fit.
        let vectors = self.axes.last().is_some_and(|tile| tile.span > 1);
        let spans = if vectors && self.traffic.stencil.len() > 1 {
            [2, 4]
        } else {
            [if self.is_wide_stencil() { 8 } else { 4 }, 2]
        };
        // But gathers share nothing, and wait long.
        let shares = self.traffic.gathers == 0;
        for (axis, span) in self.traffic.stencil.clone().into_iter().zip(spans).filter(|_| shares) {
            self.widen(axis, span);
        }
        if let Some(axis) = self.traffic.repeating.filter(|_| !self.stage.resident && self.traffic.line.is_none()) {
            self.widen(axis, 8);
        }
        self.traffic.sliding.into_iter().for_each(|axis| self.widen(axis, 2 * width));
        if self.traffic.pairs {
            self.innermost_first(Reduced).first().into_iter().for_each(|&axis| self.widen(axis, width));
        }
    }

    /// The span for an axis along which a large array moves by a small stride.
    fn span(&self, axis: usize, stride: u64, width: u64) -> u64 {
        let ((narrowest, widest), stored) = (self.traffic.sizes(), self.aligned_span(axis, Flow::Out));
        if self.traffic.clash {
            // Lanes lie along the last axis. Along the other, a thread uses whole sectors by itself if it has room.
            let aligned_stores = self.stores() && self.aligned_span(self.axes.len() - 1, Flow::Out) >= width;
            let sector = axis + 1 < self.axes.len() && !aligned_stores && self.pins.vector_width.is_none();
            return if sector { (SECTOR_BYTES / widest).min(8) } else { width }.min(stored);
        }
        let aligned = self.aligned_span(axis, Flow::In);
        let short = self.axes[axis].piece <= SHORT && aligned * narrowest >= 4 && self.traffic.stencil.is_empty();
        let loaded = if short { aligned } else { 16 };
        // The fewest steps that end on a vector's boundary.
        (width >> stride.trailing_zeros().min(4)).min(stored).min(loaded)
    }

    /// The widest span along `axis` that is aligned for all the large stores, or loads, that are contiguous there: 16 if
    /// there is none. A store cannot be shifted into place, so narrow ones from neighbouring lanes are then the fastest.
    fn aligned_span(&self, axis: usize, flow: Flow) -> u64 {
        let accesses = self.traffic.major(flow).filter(|access| access.strides[axis].abs() == 1);
        let each = accesses.map(|access| alignment(access, axis));
        each.min().filter(|_| self.pins.vector_width.is_none()).unwrap_or(16)
    }
}
