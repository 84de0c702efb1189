//! Turns each stage into kernels, and covers its space with launches, piece by piece.

use bytesize::ByteSize;
use indexmap::{IndexMap, IndexSet};

use super::setup::{Piece, Setup};
use super::writer::{Bound, Parameter, Written};
use super::{Kernel, Launch, Lowered, passes};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::ir::{Scalar, Ty};
use crate::limits::Limits;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Action, Buffer, BufferId, Flag, Operand, Plan, Role, Sink, Stage};
use crate::schedule::{AxisTile, Schedule, Tiling, choose};

/// The most launches of one call. Only limits far below any device's, or a space of over 10^13 points, need more.
const MOST_LAUNCHES: usize = 1 << 16;

/// The kernels and launches of `plan`, with one schedule for each stage.
pub fn lower(plan: &Plan, schedules: &[Schedule], limits: &Limits) -> Result<Lowered> {
    let lowered = Lowered { buffers: plan.buffers.clone(), ..Lowered::default() };
    let mut lowering =
        Lowering { lowered, limits, partials: None, counters: None, fallbacks: None, faults: None, counted: None };
    for (stage, pins) in plan.stages.iter().zip(schedules) {
        lowering.lowered.modules.push(Vec::new());
        lowering.counted = lowering.counted.filter(|_| stage.flag.is_some());
        let tiling = lowering.stage(stage, pins, "")?;
        lowering.lowered.schedules.push(tiling.settings(stage));
    }
    Ok(lowering.lowered)
}

struct Lowering<'a> {
    lowered: Lowered,
    limits: &'a Limits,
    /// Stages run one after another, so they share these.
    partials: Option<BufferId>,
    counters: Option<BufferId>,
    fallbacks: Option<BufferId>,
    faults: Option<BufferId>,
    /// The flag that a launch has counted last.
    counted: Option<Flag>,
}

/// What a launch covers.
struct Cover<'a> {
    piece: &'a Piece,
    groups: u64,
    first_slot: u64,
    first_band: u64,
}

impl Lowering<'_> {
    fn allocate(&mut self, role: Role, bytes: u64) -> BufferId {
        self.lowered.buffers.push(Buffer::new(role, bytes));
        self.lowered.buffers.len() - 1
    }

    /// A scratch buffer of at least `bytes`: `buffer`, grown if need be.
    fn grow(&mut self, buffer: Option<BufferId>, role: Role, bytes: u64) -> Option<BufferId> {
        let buffer = buffer.unwrap_or_else(|| self.allocate(role, bytes));
        self.lowered.buffers[buffer] = Buffer::new(role, bytes.max(self.lowered.buffers[buffer].bytes));
        Some(buffer)
    }

    fn stage(&mut self, stage: &Stage, pins: &Schedule, suffix: &str) -> Result<Tiling> {
        let tiling = choose(stage, &self.lowered.buffers, self.limits, pins)?;
        let (kept_pieces, reduced_pieces) = (pieces(stage, &tiling, Kept)?, pieces(stage, &tiling, Reduced)?);
        if self.lowered.launches.len() + kept_pieces.len() * (reduced_pieces.len() + 1) > MOST_LAUNCHES {
            return Err(too_large(stage));
        }
        let kept_tiles = |piece: &Piece| -> u64 {
            stage.axes(Kept).map(|axis| tiling.axes[axis].tiles_in(piece.extent[axis])).product()
        };
        let stored = |sink: &Sink| if let Action::Store(to) = &sink.action { vec![to.clone()] } else { Vec::new() };
        let mut written: Vec<Vec<Access>> = stage.sinks.iter().map(stored).collect();
        let mut followers = Vec::new();
        for (sink, outflow) in stage.column_folds() {
            let (slots, pitch) = (u64::from(tiling.bands) * kept_pieces.len() as u64, stage.count(Reduced));
            let field = |(_, ty): (usize, Ty)| {
                let buffer = self.allocate(Role::Temporary, slots * pitch * ty.bytes() as u64);
                Access::new(buffer, ty.dtype(), 0, stage.dense(Reduced))
            };
            written[sink] = outflow.reducer.stored_fields().into_iter().map(field).collect();
            followers.push(stage.column_follower(outflow, &written[sink], slots));
        }
        let inherited = Schedule { local_size: pins.local_size, ..Schedule::default() };
        let private_tables = self.clear_tables(stage, (&tiling, &inherited), &mut followers)?;
        if stage.flag.is_some() {
            self.fallbacks = self.grow(self.fallbacks, Role::Fallbacks, 4);
        }
        if stage.sinks.iter().any(|sink| matches!(sink.action, Action::Check(_))) {
            self.faults = self.grow(self.faults, Role::Faults, 16);
        }
        let setup =
            Setup { private_tables, ..Setup::new(stage, &tiling, self.limits, &self.lowered.buffers, &written) };
        let slots = tiling.slots(stage);
        if slots > 1 {
            let bytes: u64 = stage.folds.iter().map(|fold| fold.reducer.stored_bytes()).sum();
            let points = tiling.product(stage, Kept, |tile| tile.tiles() * tile.size());
            self.partials = self.grow(self.partials, Role::Temporary, slots * points * bytes);
        }
        if tiling.one_launch {
            self.counters = self.grow(self.counters, Role::Counters, 4 * tiling.product(stage, Kept, AxisTile::tiles));
        }
        let prod = passes::prod(&setup, &format!("prod{suffix}"));
        let reduce = (slots > 1 && !tiling.one_launch).then(|| passes::reduce(&setup, &format!("reduce{suffix}")));

        for (kept, first_band) in kept_pieces.iter().zip((0..).step_by(tiling.bands.max(1) as usize)) {
            let tiles = kept_tiles(kept);
            for (reduced, first_slot) in reduced_pieces.iter().zip((0..).step_by(tiling.splits as usize)) {
                let pick = |kept: &[u64], reduced: &[u64]| -> Vec<u64> {
                    (0..kept.len()).map(|at| if stage.axes[at].is_reduced() { reduced[at] } else { kept[at] }).collect()
                };
                let piece =
                    Piece { start: pick(&kept.start, &reduced.start), extent: pick(&kept.extent, &reduced.extent) };
                self.launch(
                    &setup,
                    &prod,
                    0,
                    &Cover { piece: &piece, groups: tiling.groups(tiles), first_slot, first_band },
                );
            }
            if let Some(reduce) = &reduce {
                self.launch(&setup, reduce, 1, &Cover { piece: kept, groups: tiles, first_slot: 0, first_band });
            }
        }
        for Written { kernel, .. } in std::iter::once(prod).chain(reduce) {
            check(&kernel, stage, self.limits)?;
            self.lowered.modules.last_mut().expect("the stage has a module").push(kernel);
        }
        for (at, follower) in followers.iter().enumerate() {
            self.stage(follower, &inherited, &format!("_merge{at}"))?;
        }
        Ok(tiling)
    }

    /// Adds the launches that empty a stage's tables and lists. For the folds whose groups have tables of their own, it
    /// adds `followers`, and gives where those tables are.
    fn clear_tables(
        &mut self,
        stage: &Stage,
        (tiling, pins): (&Tiling, &Schedule),
        followers: &mut Vec<Stage>,
    ) -> Result<IndexMap<usize, Vec<Access>>> {
        let (mut private, mut shared, mut clears) = (IndexMap::new(), IndexSet::new(), Vec::new());
        let zero = Scalar::int(Ty::U32, 0);
        for (number, sink) in stage.sinks.iter().enumerate() {
            match &sink.action {
                Action::FoldByKey(..) if sink.is_scatter() => {}
                Action::FoldByKey(table, _) if table.reducer.word_operation().is_some() => {
                    shared.extend(sink.targets().iter().map(|to| to.buffer))
                }
                Action::FoldByKey(table, _) => {
                    let (buffer, slots) = (self.allocate(Role::Temporary, 0), u64::from(tiling.splits));
                    let (fields, bytes, follower) = stage.private_tables(table, buffer, slots);
                    self.grow(Some(buffer), Role::Temporary, bytes);
                    // One by one, as a kernel may not bind a buffer twice to write it.
                    for (field, (at, _)) in fields.iter().zip(table.reducer.stored_fields()) {
                        clears.push(stage.filling(
                            &[slots * table.entries()],
                            [(field.clone(), table.reducer.fields()[at].identity)],
                        ));
                    }
                    followers.push(follower);
                    private.insert(number, fields);
                }
                Action::Append(shelving, to) => {
                    let tops = Access::new(
                        to.buffer,
                        to.dtype,
                        0,
                        [((shelving.depth + 1) * shelving.shelves) as i64, 1][..].into(),
                    );
                    clears.push(stage.filling(&[shelving.rows, shelving.shelves], [(tops, zero)]));
                }
                Action::Store(_) | Action::Fold(_) | Action::Check(_) => {}
            }
        }
        for buffer in shared {
            clears.push(stage.filling(
                &[self.lowered.buffers[buffer].bytes / 4],
                [(Access::new(buffer, DType::U32, 0, [1][..].into()), zero)],
            ));
        }
        for (at, clear) in clears.iter().enumerate() {
            let (bytes, most) = (
                clear.targets().map(|to| self.lowered.buffers[to.buffer].bytes).sum::<u64>(),
                self.limits.reach(DType::U32),
            );
            if bytes > most {
                let (stage, bytes, most) = (stage.describe(), ByteSize(bytes), ByteSize(most));
                return Err(Error::Unsupported(format!(
                    "{stage} needs a table of {bytes}, and the device can bind {most}"
                )));
            }
            self.stage(clear, pins, &format!("_clear{at}"))?;
        }
        Ok(private)
    }

    /// Adds a launch of `written`, which will stand `after` places past the kernels that the module has so far.
    fn launch(&mut self, setup: &Setup, written: &Written, after: usize, cover: &Cover) {
        let (Setup { stage, tiling, .. }, Cover { piece, .. }, buffers) = (setup, cover, &self.lowered.buffers);
        let range = |region| setup.range(region, piece, buffers);
        let whole = |buffer: Option<BufferId>| buffer.map(|buffer| (buffer, 0..buffers[buffer].bytes));
        let bindings = written.bindings.iter().filter_map(|bound| match *bound {
            Bound::Region(region) => Some((setup.regions[region].buffer, range(region))),
            Bound::Partials => whole(self.partials),
            Bound::Counters => whole(self.counters),
            Bound::Flag => whole(stage.flag.map(|flag| flag.buffer)),
            Bound::Fallbacks => whole(self.fallbacks),
            Bound::Faults => whole(self.faults),
            Bound::Table(buffer) | Bound::Private(buffer) => whole(Some(buffer)),
        });
        let (offsets, size) = written.kernel.parameter_layout();
        let (mut parameters, mut numbers) = (vec![0; size], Vec::new());
        for ((parameter, &name), offset) in written.parameters.iter().zip(&written.kernel.parameters).zip(offsets) {
            let value: i128 = match *parameter {
                Parameter::Extent(axis) => piece.extent[axis].into(),
                Parameter::Tiles(axis) => tiling.axes[axis].tiles_in(piece.extent[axis]).into(),
                Parameter::Stride(_, stride) => stride.into(),
                Parameter::Offset(route) => {
                    let (route, access) = (&setup.routes[route], &setup.routes[route].access);
                    let unbound = range(route.region).start / access.dtype.size() as u64;
                    (piece.offset(access.offset, &access.strides) - unbound as i64 - route.residue).into()
                }
                Parameter::Skew => tiling.skew.as_ref().map_or(0, |it| piece.offset(it.offset, &it.strides)).into(),
                Parameter::Last(region, bytes) => ((range(region).end - range(region).start) / bytes - 1).into(),
                Parameter::Index(operand) => match &stage.operands[operand] {
                    Operand::Index { offset, strides } => piece.offset(*offset, strides).into(),
                    _ => unreachable!("only an index has this parameter"),
                },
                Parameter::Number(root) => {
                    numbers.push((offset, root));
                    continue;
                }
                Parameter::Groups => cover.groups.into(),
                Parameter::Splits => tiling.splits.into(),
                Parameter::Slots => tiling.slots(stage).into(),
                Parameter::FirstSlot => cover.first_slot.into(),
                Parameter::Bands => tiling.bands.into(),
                Parameter::FirstBand => cover.first_band.into(),
                Parameter::FirstUnderFlag => (std::mem::replace(&mut self.counted, stage.flag) != stage.flag).into(),
                Parameter::Size(size) => size.bits.into(),
            };
            let ty: Ty = written.kernel.names[name].ty;
            parameters[offset..][..ty.bytes()].copy_from_slice(&value.to_le_bytes()[..ty.bytes()]);
        }
        let module = self.lowered.modules.len() - 1;
        let launched = tiling.launched.filter(|_| written.parameters.contains(&Parameter::Groups)).unwrap_or(u32::MAX);
        let (kernel, groups) = (self.lowered.modules[module].len() + after, launched.min(cover.groups as u32));
        let launch = Launch { module, kernel, groups, bindings: bindings.collect(), parameters, numbers };
        self.lowered.launches.push(launch);
    }
}

/// The pieces along the axes of one kind, each at the first point of the other axes.
fn pieces(stage: &Stage, tiling: &Tiling, role: AxisRole) -> Result<Vec<Piece>> {
    let mut pieces = vec![Piece { start: vec![0; stage.axes.len()], extent: vec![1; stage.axes.len()] }];
    for (at, (axis, tile)) in stage.axes.iter().zip(&tiling.axes).enumerate().filter(|(_, (axis, _))| axis.role == role)
    {
        if axis.extent.div_ceil(tile.piece).saturating_mul(pieces.len() as u64) > MOST_LAUNCHES as u64 {
            return Err(too_large(stage));
        }
        let cut = |piece: &Piece, start: u64| {
            let (mut starts, mut extents) = (piece.start.clone(), piece.extent.clone());
            (starts[at], extents[at]) = (start, tile.piece.min(axis.extent - start));
            Piece { start: starts, extent: extents }
        };
        let starts = (0..axis.extent).step_by(tile.piece as usize);
        pieces = pieces.iter().flat_map(|piece| starts.clone().map(move |start| cut(piece, start))).collect();
    }
    Ok(pieces)
}

fn too_large(stage: &Stage) -> Error {
    Error::Unsupported(format!("{} would take more than {MOST_LAUNCHES} launches on this device", stage.describe()))
}

/// Refuses a kernel that the planner's estimates let through and the device would not.
fn check(kernel: &Kernel, stage: &Stage, limits: &Limits) -> Result<()> {
    let shared: usize = kernel.shared.iter().map(|array| array.len as usize * array.ty.bytes()).sum();
    let needs = [
        ("bindings", kernel.bindings.len(), limits.bindings),
        ("bytes of parameters", kernel.parameter_layout().1, limits.parameter_bytes),
        ("bytes of shared memory", shared, limits.shared_bytes),
    ];
    match needs.into_iter().find(|&(_, needed, most)| needed > most as usize) {
        Some((what, needed, most)) => {
            Err(Error::Unsupported(format!("{} needs {needed} {what}, and the device has {most}", stage.describe())))
        }
        None => Ok(()),
    }
}
