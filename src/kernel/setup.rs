//! What the kernels of a stage and their launches must agree on: which memory is bound, and what is known of alignment.

use std::ops::Range;

use indexmap::IndexMap;

use super::memory::Point;
use super::tally::{Tally, tallies};
use crate::dtype::DType;
use crate::graph::{Spread, Strides};
use crate::ir::{Op, Ty};
use crate::limits::Limits;
use crate::plan::AxisRole::{self};
use crate::plan::{Access, Aperture, Buffer, BufferId, Role, Stage};
use crate::reducer::Reducer;
use crate::schedule::stream::{NEAR, View, streams};
use crate::schedule::{AxisTile, Schedule, Tiling, capacity};

/// The part of a buffer that one binding shows: all of it, unless it is too large for that.
pub struct Region {
    pub hint: String,
    pub buffer: BufferId,
    pub dtype: DType,
    pub written: bool,
    /// The widest vector, in bytes, that can reach the last element used without passing the buffer's end.
    pub widest: u64,
    /// The accesses inside it, where the binding has to move from piece to piece.
    moving: Vec<Access>,
}

/// How a kernel finds the elements of a stream or a store.
pub struct Route {
    pub access: Access,
    pub region: usize,
    /// The operands that it loads; none for a store.
    pub members: Vec<View>,
    /// For each axis, whether the stride is a constant of the kernel.
    pub near: Vec<bool>,
    /// A power of two that divides all that a thread adds to the offset at run time.
    pub granule: i64,
    /// The part of the offset that is a constant of the kernel.
    pub residue: i64,
}

pub struct Setup<'a> {
    pub stage: &'a Stage,
    pub tiling: &'a Tiling,
    pub limits: &'a Limits,
    pub regions: Vec<Region>,
    /// The streams, and then what the sinks store.
    pub routes: Vec<Route>,
    /// The routes of each sink.
    pub sinks: Vec<Range<usize>>,
    pub tallies: Vec<Tally<'a>>,
    /// For each fold by key that atomics cannot do, the first of its groups' tables: an array for each stored field.
    pub private_tables: IndexMap<usize, Vec<Access>>,
    /// The sum of `U32`s.
    pub counting: Reducer,
}

/// The part of the space that one launch covers.
pub struct Piece {
    pub start: Vec<u64>,
    pub extent: Vec<u64>,
}

impl Piece {
    pub fn offset(&self, offset: i64, strides: &Strides) -> i64 {
        self.start.iter().zip(strides).fold(offset, |sum, (&at, by)| sum.wrapping_add(by.wrapping_mul(at as i64)))
    }

    /// The bytes from the lowest element of `access` to the highest, in a buffer of `room`.
    fn bytes(&self, access: &Access, room: u64) -> Range<u64> {
        let (first, size) = (self.offset(access.offset, &access.strides), access.dtype.size() as u64);
        let lengths = || self.extent.iter().zip(&access.strides).map(|(&extent, by)| (extent as i64 - 1) * by);
        let (back, on): (i64, i64) = (lengths().filter(|&it| it < 0).sum(), lengths().filter(|&it| it > 0).sum());
        let Spread { low, high, .. } = access.spread.unwrap_or_default();
        let place = |element: i64| element.clamp(0, (room / size).clamp(1, i64::MAX as u64) as i64 - 1) as u64 * size;
        place(first + back + low)..place(first + on + high) + size
    }
}

impl<'a> Setup<'a> {
    /// `written` has what each sink stores: its targets, or the fields of its partial states.
    pub fn new(
        stage: &'a Stage,
        tiling: &'a Tiling,
        limits: &'a Limits,
        buffers: &[Buffer],
        written: &[Vec<Access>],
    ) -> Self {
        let whole =
            Piece { start: vec![0; stage.axes.len()], extent: stage.axes.iter().map(|axis| axis.extent).collect() };
        let loads =
            streams(stage, limits.reach(DType::U8) / 16).into_iter().map(|stream| (stream.base, stream.members));
        let stores = written.iter().flatten().map(|to| (to.clone(), Vec::new()));
        let mut regions: IndexMap<(BufferId, DType, Option<Aperture>), Region> = IndexMap::new();
        let (mut routes, capacity) = (Vec::new(), capacity(limits, &Schedule::default()));
        for (access, members) in loads.chain(stores) {
            let (buffer, dtype, count) = (access.buffer, access.dtype, regions.len());
            let aperture =
                capacity.aperture(buffers[buffer].bytes, dtype, (access.offset, access.spread), &access.strides);
            let (moves, entry) = (aperture.is_some(), regions.entry((buffer, dtype, aperture)));
            let at = entry.index();
            let stem = match buffers[buffer].role {
                Role::Input(_) => "in",
                Role::Output(_) => "out",
                Role::Temporary | Role::Counters | Role::Fallbacks | Role::Faults => "temp",
            };
            let hint = format!("{stem}{count}");
            let region =
                entry.or_insert(Region { hint, buffer, dtype, written: false, widest: 16, moving: Vec::new() });
            region.written |= members.is_empty();
            let views = members.iter().filter_map(|member| stage.operands[member.operand].load());
            for view in views.chain([&access]) {
                while region.widest > 4
                    && whole.bytes(view, buffers[buffer].bytes).end.next_multiple_of(region.widest)
                        > buffers[buffer].bytes
                {
                    region.widest /= 2;
                }
                region.moving.extend(moves.then(|| view.clone()));
            }
            routes.push(Route::new(access, members, at, stage, tiling));
        }
        let mut next = routes.len() - written.iter().flatten().count();
        let own = |written: &Vec<Access>| {
            next += written.len();
            next - written.len()..next
        };
        let sinks = written.iter().map(own).collect();
        let (regions, counting) = (regions.into_values().collect(), Reducer::repeating(Op::Add, Ty::U32, 0));
        let (tallies, private_tables) = (tallies(stage, tiling, limits), IndexMap::new());
        Setup { stage, tiling, limits, regions, routes, sinks, tallies, private_tables, counting }
    }

    /// The bytes of a region's buffer that are bound for `piece`.
    pub fn range(&self, region: usize, piece: &Piece, buffers: &[Buffer]) -> Range<u64> {
        let Region { buffer, widest, moving, .. } = &self.regions[region];
        let used = moving
            .iter()
            .map(|access| piece.bytes(access, buffers[*buffer].bytes))
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let alignment = u64::from(self.limits.binding_alignment);
        match used {
            Some(used) => used.start / alignment * alignment..used.end.next_multiple_of(*widest),
            None => 0..buffers[*buffer].bytes / widest * widest,
        }
    }

    /// Whether the tiles can reach past the end of an axis; with `tile` as the span, whether a span can straddle it.
    pub fn overhangs(&self, axis: usize, tile: u64) -> bool {
        let (piece, extent) = (self.tiling.axes[axis].piece, self.stage.axes[axis].extent);
        self.is_skewed(axis) || piece % tile != 0 || extent % piece % tile != 0
    }

    /// Whether one tile covers an axis, and the whole item that has a thread's point `at` lies within it.
    pub fn is_always_inside(&self, axis: usize, at: i64) -> bool {
        let (tile, extent) = (self.tiling.axes[axis], self.stage.axes[axis].extent);
        let item = i64::from(tile.span * tile.lanes);
        let first = at.div_euclid(item) * item;
        self.is_single(axis) && tile.piece >= extent && first >= tile.slack.into() && (first + item) as u64 <= extent
    }

    /// Whether the tiles can begin before the start of an axis. The coordinates there wrap, and so are past its end.
    pub fn is_skewed(&self, axis: usize) -> bool {
        self.tiling.axes[axis].slack > 0
    }

    /// Whether one tile covers the axis.
    pub fn is_single(&self, axis: usize) -> bool {
        self.tiling.axes[axis].tiles() == 1
    }

    /// The bits of a thread's number, within its cluster, that go along an axis.
    pub fn axis_bits(&self, axis: usize) -> u32 {
        let inner: u32 = self.tiling.axes[axis + 1..].iter().map(|tile| tile.lanes).product();
        (self.tiling.axes[axis].lanes - 1) * inner
    }

    /// The bits of a lane that go along the axes of one kind.
    pub fn lane_bits(&self, role: AxisRole) -> u32 {
        self.stage.axes(role).fold(0, |bits, axis| bits | self.axis_bits(axis)) & (self.tiling.local_size() - 1)
    }

    /// A thread's points along the axes of one kind, counted from its first, in row-major order.
    pub fn points(&self, role: AxisRole) -> Vec<Point> {
        self.stage.axes(role).fold(vec![Point::from_elem(0, self.stage.axes.len())], |points, axis| {
            let moved = |point: Point| {
                self.tiling.axes[axis].places().map(move |at| {
                    let mut point = point.clone();
                    point[axis] = at.into();
                    point
                })
            };
            points.into_iter().flat_map(moved).collect()
        })
    }
}

impl Route {
    fn new(access: Access, members: Vec<View>, region: usize, stage: &Stage, tiling: &Tiling) -> Route {
        let is_near = |(stride, tile): (&i64, &AxisTile)| stride.abs() <= if tile.span > 1 { NEAR } else { 1 };
        let near: Vec<bool> = access.strides.iter().zip(&tiling.axes).map(is_near).collect();
        let relative = tiling.skew.as_ref().map_or_else(|| access.clone(), |skew| skew.relative(&access));
        let step = |axis: usize| {
            let (tile, stride) = (tiling.axes[axis], relative.strides[axis]);
            // A skew makes up only for the row of a thread's first point.
            let further = match (tile.span, tile.items) {
                (1, 1) => 0,
                (1, _) => access.strides[axis].wrapping_mul(tile.lanes.into()),
                _ => access.strides[axis],
            };
            match near[axis] {
                true if tile.slack > 0 => stride * i64::from(tile.span),
                true if tile.piece < stage.axes[axis].extent => stride * (i64::from(tile.span) | tile.piece as i64),
                true if tile.lanes == 1 && tile.size() >= stage.axes[axis].extent => 0,
                true => stride * i64::from(tile.span),
                false if tile.slack > 0 => stride,
                false => stride | further,
            }
        };
        let bits = (0..near.len())
            .fold(access.spread.unwrap_or_default().bits | (16 / access.dtype.size() as i64), |bits, axis| {
                bits | step(axis)
            });
        let granule = 1 << bits.trailing_zeros();
        Route { granule, residue: relative.offset.rem_euclid(granule), access, members, region, near }
    }
}
