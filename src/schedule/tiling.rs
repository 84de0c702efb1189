//! A schedule worked out in full for one stage: the tile that a group takes, and the pieces that fit one launch.

use super::Schedule;
use super::hardware::{
    FEWEST_PRIVATE_TABLES, FLOAT64_SLOWDOWN, PRIVATE_TABLE_BYTES, WATCHED_OPERATIONS, WORKSPACE_BYTES,
};
use super::traffic::Traffic;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::Strides;
use crate::limits::Limits;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Buffer, Stage};

/// How a group covers one axis. Lane `l` holds the points `(item * lanes + l) * span + 0..span`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisTile {
    pub span: u32,
    /// A power of two.
    pub lanes: u32,
    pub items: u32,
    /// The most of the axis in one launch.
    pub piece: u64,
    /// How far before the start of the axis its first tile may begin: see [`Skew`].
    pub slack: u32,
}

/// Starts each row's tiles along the last axis up to a span early, where `offset + point . strides` is a multiple of the
/// span. An array that lies so then moves in aligned vectors, whatever the length of its rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skew {
    pub offset: i64,
    pub strides: Strides,
}

impl Skew {
    /// The offset and the strides that decide how `access` is aligned in such tiles.
    pub fn relative(&self, access: &Access) -> Access {
        let along = access.strides[access.strides.len() - 1];
        let mut strides: Strides = access
            .strides
            .iter()
            .zip(&self.strides)
            .map(|(own, by)| own.wrapping_sub(by.wrapping_mul(along)))
            .collect();
        strides[self.strides.len() - 1] = along;
        Access { offset: access.offset.wrapping_sub(self.offset.wrapping_mul(along)), strides, ..access.clone() }
    }
}

impl AxisTile {
    /// Where a thread's points lie, counted from its first.
    pub fn places(&self) -> impl Iterator<Item = u32> + use<> {
        let AxisTile { span, lanes, items, .. } = *self;
        (0..items).flat_map(move |item| (0..span).map(move |at| item * lanes * span + at))
    }

    pub fn size(&self) -> u64 {
        u64::from(self.span) * u64::from(self.lanes) * u64::from(self.items)
    }

    /// The tiles in a whole piece.
    pub fn tiles(&self) -> u64 {
        self.tiles_in(self.piece)
    }

    pub fn tiles_in(&self, extent: u64) -> u64 {
        (extent + u64::from(self.slack)).div_ceil(self.size())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The last axis takes the lowest bits of a thread's number.
    pub axes: Vec<AxisTile>,
    pub skew: Option<Skew>,
    /// The groups that hold one resident row between them.
    pub cluster: u32,
    /// The groups that share the reduced tiles of a piece, for each kept tile.
    pub splits: u32,
    /// With column folds, the groups that share the kept tiles of a piece, for each reduced tile. Otherwise 0.
    pub bands: u32,
    pub one_launch: bool,
    /// As `Limits::early_launch`.
    pub early_launch: bool,
    /// The groups that go through the same points, each for a section of the entries of the tables.
    pub sections: u32,
    /// The most groups that are launched, if each is to do the work of several in turn.
    pub launched: Option<u32>,
    /// How many groups should fit a multiprocessor's registers, or 0 to leave that to the compiler.
    pub occupancy: u32,
    /// How many kept tiles ahead lies the one that a group asks the cache for, or 0 if it asks for none.
    pub prefetch: u32,
    /// Whether a thread loads its next reduced tile before it folds one. It is so only in a stage that stores no points.
    pub loads_ahead: bool,
}

impl Tiling {
    pub fn local_size(&self) -> u32 {
        self.axes.iter().map(|tile| tile.lanes).product::<u32>() / self.cluster
    }

    /// The product of `measure` over the reduced axes, or over the kept ones.
    pub fn product(&self, stage: &Stage, role: AxisRole, measure: impl Fn(&AxisTile) -> u64) -> u64 {
        let tiles = self.axes.iter().zip(&stage.axes).filter(|(_, axis)| axis.role == role);
        tiles.fold(1, |product, (tile, _)| product.saturating_mul(measure(tile)))
    }

    /// Into how many launches the axes with one role are cut.
    pub fn pieces(&self, stage: &Stage, role: AxisRole) -> u64 {
        stage
            .axes(role)
            .fold(1, |pieces: u64, axis| pieces.saturating_mul(stage.axes[axis].extent.div_ceil(self.axes[axis].piece)))
    }

    /// How many partial states each row's result is merged from.
    pub fn slots(&self, stage: &Stage) -> u64 {
        if stage.folds.is_empty() { 1 } else { self.pieces(stage, Reduced).saturating_mul(self.splits.into()) }
    }

    /// The groups of a launch over this many kept tiles.
    pub fn groups(&self, kept_tiles: u64) -> u64 {
        (if self.bands > 0 { self.bands.into() } else { kept_tiles })
            .saturating_mul(u64::from(self.splits) * u64::from(self.cluster * self.sections))
    }

    /// The settings that give this tiling, as near as they can say.
    pub fn settings(&self, stage: &Stage) -> Schedule {
        let groups = self.groups(self.product(stage, Kept, AxisTile::tiles));
        Schedule {
            vector_width: Some(
                self.axes.iter().map(|tile| tile.span).filter(|span| span.is_power_of_two()).max().unwrap_or(1),
            ),
            local_size: Some(self.local_size()),
            groups: Some(groups as u32),
            items: Some(self.axes.iter().map(|tile| tile.items).product::<u32>().next_power_of_two().min(32)),
            lanes: Some(self.axes.last().map_or(1, |tile| tile.lanes).min(self.local_size())),
            one_launch: Some(self.one_launch || self.slots(stage) == 1),
        }
    }

    /// Chooses the splits for about `groups` groups, and halves pieces until a launch is within the limits.
    pub(super) fn spread(&mut self, stage: &Stage, limits: &Limits, groups: u64, traffic: &Traffic) -> Result<()> {
        // Merges and library functions have loops of their own.
        let points: u64 = self.axes.iter().map(|tile| u64::from(tile.span * tile.items)).product();
        let meetings = stage.keyed_folds().count() as u64 * points * u64::from(self.local_size());
        let iterations =
            (u64::from(limits.iterations) / if traffic.private_table_bytes > 0 { 32 + meetings } else { 32 }).max(1);
        let most_splits = PRIVATE_TABLE_BYTES.min(limits.binding_bytes / 2).checked_div(traffic.private_table_bytes);
        let fitting = (limits.reach(DType::U8) / 2).checked_div(traffic.private_table_bytes).unwrap_or(1);
        let most_splits = most_splits.map_or(u64::MAX, |most| most.max(FEWEST_PRIVATE_TABLES.min(fitting)).max(1));
        let state_bytes = traffic.state_bytes;
        let most_groups = u64::from(limits.groups / self.cluster / self.sections).min(1 << 30);
        loop {
            let [kept, reduced] = [Kept, Reduced].map(|role| self.product(stage, role, AxisTile::tiles));
            let slot_bytes = self.product(stage, Kept, |tile| tile.tiles() * tile.size()).saturating_mul(state_bytes);
            let room = WORKSPACE_BYTES.min(limits.binding_bytes);
            self.splits = 1;
            let affordable = room / self.slots(stage).saturating_mul(slot_bytes).max(1);
            let wanted = (groups.min(most_groups) / kept).min(affordable).min(most_splits).clamp(1, reduced);
            let splits = reduced.div_ceil(reduced.div_ceil(wanted).min(iterations));
            self.splits = splits.min(u32::MAX.into()) as u32;
            let (slots, launched) = (self.slots(stage), kept.saturating_mul(splits));
            let workspace = if slots > 1 { slots.saturating_mul(slot_bytes) } else { 0 };
            let cut_kept = kept > 1 && (launched > most_groups || workspace > room);
            if !cut_kept && launched <= most_groups && reduced < 1 << 31 && splits <= most_splits {
                let chain = slots / self.product(stage, Reduced, |tile| tile.lanes.into());
                if workspace > limits.binding_bytes.min(1 << 32) || chain > u64::from(limits.iterations / 2) {
                    return Err(too_large(stage));
                }
                self.one_launch &= splits > 1 && slots == splits;
                return Ok(());
            }
            self.halve(stage, if cut_kept { Kept } else { Reduced });
        }
    }

    /// The same for a stage with column folds, where each group takes one reduced tile and a band of the kept ones.
    pub(super) fn band(&mut self, stage: &Stage, limits: &Limits, groups: u64, traffic: &Traffic) -> Result<()> {
        let (most_groups, room) = (u64::from(limits.groups).min(1 << 30), WORKSPACE_BYTES.min(limits.binding_bytes));
        // Each tile of a band has the loops of its merges.
        let iterations = u64::from(limits.iterations / 256).max(1);
        self.one_launch = false;
        loop {
            let [kept, reduced] = [Kept, Reduced].map(|role| self.product(stage, role, AxisTile::tiles));
            let slot_bytes =
                stage.count(Reduced).saturating_mul(traffic.column_bytes).saturating_mul(self.pieces(stage, Kept));
            let wanted = (groups.min(most_groups) / reduced).min(room / slot_bytes);
            // Groups run for the whole launch, so each multiprocessor should get as many as the others: a power of
            // two, as four fit at once.
            let round = (2 * u64::from(limits.compute_units)).div_ceil(reduced);
            let even = if wanted > round { round << (wanted / round).ilog2() } else { wanted };
            let bands = even.clamp(kept.div_ceil(iterations), kept);
            (self.bands, self.splits) = (bands.min(most_groups) as u32, reduced.min(most_groups) as u32);
            let rows = self.product(stage, Kept, |tile| tile.tiles() * tile.size());
            let workspace =
                if self.slots(stage) > 1 { self.slots(stage).saturating_mul(rows * traffic.state_bytes) } else { 0 };
            if reduced > most_groups {
                self.halve(stage, Reduced);
            } else if kept > 1 && (bands * reduced > most_groups || workspace > room) {
                self.halve(stage, Kept);
            } else if workspace.max(slot_bytes.saturating_mul(bands)) > limits.reach(DType::U32) {
                return Err(too_large(stage));
            } else {
                return Ok(());
            }
        }
    }

    /// Halves the piece that has the most tiles, among the axes with one role.
    fn halve(&mut self, stage: &Stage, role: AxisRole) {
        let axis = stage.axes(role).max_by_key(|&axis| self.axes[axis].tiles()).expect("some axis has several tiles");
        let tile = &mut self.axes[axis];
        tile.piece = tile.tiles().div_ceil(2) * tile.size() - u64::from(tile.slack);
    }
}

fn too_large(stage: &Stage) -> Error {
    Error::Unsupported(format!("{} is too large for this device", stage.describe()))
}

impl Limits {
    /// The most bytes of `dtype` in one binding, which kernels index with 32 bits.
    pub(crate) fn reach(&self, dtype: DType) -> u64 {
        super::capacity(self, &Schedule::default()).reach(dtype)
    }
}

/// For each axis, the most of it that one launch can take with every access inside a binding, and before a watchdog
/// might kill it.
pub(super) fn pieces(stage: &Stage, traffic: &Traffic, buffers: &[Buffer], limits: &Limits) -> Vec<u64> {
    let mut pieces: Vec<u64> = stage.axes.iter().map(|axis| axis.extent.min(1 << 30)).collect();
    let may_cut = |pieces: &[u64], axis: usize| {
        let is_one_block = traffic.line.is_some_and(|line| line.axis == axis && pieces[axis] <= line.block);
        !(is_one_block || stage.resident && stage.axes[axis].is_reduced())
    };
    let too_large =
        |access: &&Access| buffers.get(access.buffer).is_some_and(|it| it.bytes > limits.reach(access.dtype));
    for access in stage.loads().chain(stage.targets()).filter(too_large) {
        // Half, as other views of the array share the binding.
        let room = limits.reach(access.dtype) / 2 / access.dtype.size() as u64;
        loop {
            let lengths: Vec<u64> =
                pieces.iter().zip(&access.strides).map(|(piece, by)| (piece - 1) * by.unsigned_abs()).collect();
            match (0..pieces.len())
                .filter(|&axis| lengths[axis] > 0 && may_cut(&pieces, axis))
                .max_by_key(|&axis| lengths[axis])
            {
                Some(axis) if lengths.iter().sum::<u64>() >= room => {
                    pieces[axis] = pieces[axis].next_power_of_two() / 2
                }
                _ => break,
            }
        }
    }
    let cost = traffic.cost.max(1) * if traffic.has_float64 { FLOAT64_SLOWDOWN } else { 1 };
    let most = WATCHED_OPERATIONS.saturating_mul(traffic.sparseness);
    while limits.watchdog && pieces.iter().fold(cost, |all, &piece| all.saturating_mul(piece)) > most {
        let longest = (0..pieces.len()).filter(|&axis| may_cut(&pieces, axis)).max_by_key(|&axis| pieces[axis]);
        let Some(axis) = longest.filter(|&axis| pieces[axis] > 1) else { break };
        pieces[axis] = pieces[axis].next_power_of_two() / 2;
    }
    pieces
}
