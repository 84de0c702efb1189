//! The spans: which neighbouring points a thread holds, so that every large array moves in whole vectors.

use super::{Chooser, power_below};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Buffer};
use crate::schedule::hardware::{HEAVY_POINT, LIGHT_POINT, MOST_LOADED, SECTOR_BYTES, TINY_AXIS, VECTOR_BYTES};
use crate::schedule::stream::NEAR;
use crate::schedule::traffic::{Flow, memory_order};

/// The most neighbouring bytes for one thread. With more, each load of a subgroup touches too many cache lines.
const BLOCK_BYTES: u64 = 64;

/// On an axis this short, narrow aligned loads cost less than wide ones that are shifted and masked.
const SHORT: u64 = 512;

/// The most views of one array in a stencil that is not wide.
const WIDE_STENCIL: usize = 25;

/// So few points that take so many operations each are better not held in vectors.
const FEW_POINTS: u64 = 2048;
const COSTLY_POINT: u64 = 32;

impl Chooser<'_> {
    /// Gives an axis a span of up to `wanted`, a power of two, unless it has one.
    fn widen(&mut self, axis: usize, wanted: u64) {
        let (room, tile) = (self.room(axis), &mut self.axes[axis]);
        if tile.span == 1 {
            tile.span = power_below(wanted.min(room).min(tile.piece)) as u32;
        }
    }

    pub(super) fn spans(&mut self, buffers: &[Buffer]) {
        let (narrowest, widest) = self.traffic.sizes();
        // A thread that stores more than one vector in a row leaves gaps in every store of its subgroup.
        let stored = self.traffic.major(Flow::Out).map(|to| to.dtype.size() as u64).fold(narrowest, u64::max);
        let default = if self.traffic.pairs { 4 } else { (VECTOR_BYTES / stored).min(SECTOR_BYTES / widest) };
        // Neighbours often have one key, and a thread's own do not wait for one another as lanes do.
        let default = if self.has_tables(LIGHT_POINT + 1..=HEAVY_POINT) { (2 * default).min(8) } else { default };
        let default = if self.scatters_columns() { 1 } else { default };
        let loaded: u64 = self.traffic.major(Flow::In).map(|load| load.dtype.size() as u64).sum();
        let default = default.min(power_below(MOST_LOADED / loaded.max(1)));
        // A caller's buffer that does not end on a vector's boundary is read in the units that do fit it.
        let sizes = self.traffic.major.iter().filter_map(|(access, _)| buffers.get(access.buffer));
        let unit = 1 << sizes.fold(16, |bits, buffer| bits | buffer.bytes).trailing_zeros();
        let default = if unit < 16 { default.min(unit / narrowest).max(1) } else { default };
        // A few costly points are done soonest, and compiled soonest, by a thread for each.
        let default = if self.stage.points() <= FEW_POINTS && self.traffic.cost > COSTLY_POINT { 1 } else { default };
        // A wide stencil's tile is tall, to reduce each of its rows for more results, and so must be narrow.
        let is_wide = self.traffic.most_views > WIDE_STENCIL && self.traffic.stencil.len() == 1;
        let width = self.pins.vector_width.map_or(if is_wide { default.min(2) } else { default }, u64::from);
        let width = if self.traffic.clash { width.min(8) } else { width };
        // Results that all come from the same elements, such as several quantiles, share each load in one thread.
        for axis in self
            .innermost_first(Kept)
            .into_iter()
            .filter(|_| !self.is_map() && !self.traffic.pairs && width > 1)
            .collect::<Vec<_>>()
        {
            let (extent, mut loads) = (self.stage.axes[axis].extent, self.traffic.major(Flow::In));
            let is_shared = loads.all(|load| load.strides[axis] == 0 && load.spread.is_none()) && !self.stage.resident;
            drop(loads);
            if is_shared && extent <= TINY_AXIS.min(self.room(axis)) && extent == self.axes[axis].piece {
                self.axes[axis].span = extent as u32;
            }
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
                if stride <= NEAR as u64 && !result {
                    let span =
                        self.span(axis, stride, width).min((BLOCK_BYTES / access.dtype.size() as u64 / held).max(1));
                    self.widen(axis, span);
                }
                break;
            }
        }
        // A thread's rows, and planes, share the loads of their neighbours. With more than 8, too few threads fit.
        let vectors = self.axes.last().is_some_and(|tile| tile.span > 1);
        let spans = if vectors && self.traffic.stencil.len() > 1 { [2, 4] } else { [if is_wide { 8 } else { 4 }, 2] };
        for (axis, span) in self.traffic.stencil.clone().into_iter().zip(spans) {
            self.widen(axis, span);
        }
        if let Some(axis) = self.traffic.repeating.filter(|_| !self.stage.resident) {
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
        let alignment = |access: &Access| {
            let others = (0..self.axes.len()).filter(|&other| other != axis).map(|other| access.strides[other]);
            let bits = others.fold(access.offset + i64::from(access.strides[axis] < 0), |bits, stride| bits | stride);
            1 << bits.trailing_zeros().min(4)
        };
        accesses.map(alignment).min().filter(|_| self.pins.vector_width.is_none()).unwrap_or(16)
    }
}
