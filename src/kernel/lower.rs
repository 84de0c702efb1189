//! Turns each stage into kernels, and covers its space with launches, piece by piece.

use super::setup::{Piece, Setup};
use super::writer::{Bound, Parameter, Written};
use super::{Job, Kernel, Launch, passes};
use crate::error::{Error, Result};
use crate::ir::Ty;
use crate::limits::Limits;
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::plan::{Access, Action, Buffer, BufferId, Flag, Operand, Plan, Role, Stage};
use crate::schedule::{AxisTile, Schedule, Tiling, choose};

/// The most launches of one call. Only limits far below any device's, or a space of over 10^13 points, need more.
const MOST_LAUNCHES: usize = 1 << 16;

/// The kernels and launches of `plan`, with one schedule for each stage.
pub fn lower(plan: &Plan, schedules: &[Schedule], limits: &Limits) -> Result<Job> {
    let job = Job { buffers: plan.buffers.clone(), ..Job::default() };
    let mut lowering =
        Lowering { job, limits, partials: None, counters: None, fallbacks: None, faults: None, counted: None };
    for (stage, pins) in plan.stages.iter().zip(schedules) {
        lowering.job.modules.push(Vec::new());
        lowering.counted = lowering.counted.filter(|_| stage.flag.is_some());
        let tiling = lowering.stage(stage, pins, "")?;
        lowering.job.schedules.push(tiling.settings(stage));
    }
    Ok(lowering.job)
}

struct Lowering<'a> {
    job: Job,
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
        self.job.buffers.push(Buffer::new(role, bytes));
        self.job.buffers.len() - 1
    }

    /// A scratch buffer of at least `bytes`: `buffer`, grown if need be.
    fn grow(&mut self, buffer: Option<BufferId>, role: Role, bytes: u64) -> Option<BufferId> {
        let buffer = buffer.unwrap_or_else(|| self.allocate(role, bytes));
        self.job.buffers[buffer] = Buffer::new(role, bytes.max(self.job.buffers[buffer].bytes));
        Some(buffer)
    }

    fn stage(&mut self, stage: &Stage, pins: &Schedule, suffix: &str) -> Result<Tiling> {
        let tiling = choose(stage, &self.job.buffers, self.limits, pins)?;
        let (kept_pieces, reduced_pieces) = (pieces(stage, &tiling, Kept)?, pieces(stage, &tiling, Reduced)?);
        if self.job.launches.len() + kept_pieces.len() * (reduced_pieces.len() + 1) > MOST_LAUNCHES {
            return Err(too_large(stage));
        }
        let kept_tiles = |piece: &Piece| -> u64 {
            stage.axes(Kept).map(|axis| piece.extent[axis].div_ceil(tiling.axes[axis].size())).product()
        };
        let mut written: Vec<Vec<Access>> =
            stage.sinks.iter().map(|sink| sink.targets().into_iter().cloned().collect()).collect();
        let mut followers = Vec::new();
        for (sink, outflow) in stage.column_folds() {
            let (slots, pitch) = (u64::from(tiling.bands) * kept_pieces.len() as u64, stage.count(Reduced));
            let field = |(_, ty): (usize, Ty)| {
                let buffer = self.allocate(Role::Temporary, slots * pitch * ty.bytes() as u64);
                Access::new(buffer, ty.dtype(), 0, stage.dense(Reduced))
            };
            written[sink] = outflow.reducer.stored_fields().into_iter().map(field).collect();
            followers.push(stage.follower(outflow, &written[sink], (slots, pitch as i64)));
        }
        if stage.flag.is_some() {
            self.fallbacks = self.grow(self.fallbacks, Role::Fallbacks, 4);
        }
        if stage.sinks.iter().any(|sink| matches!(sink.action, Action::Check(_))) {
            self.faults = self.grow(self.faults, Role::Faults, 16);
        }
        let setup = Setup::new(stage, &tiling, self.limits, &self.job.buffers, &written);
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
            self.job.modules.last_mut().expect("the stage has a module").push(kernel);
        }
        for (at, follower) in followers.iter().enumerate() {
            self.stage(
                follower,
                &Schedule { local_size: pins.local_size, ..Schedule::default() },
                &format!("_columns{at}"),
            )?;
        }
        Ok(tiling)
    }

    /// Adds a launch of `written`, which will stand `after` places past the kernels that the module has so far.
    fn launch(&mut self, setup: &Setup, written: &Written, after: usize, cover: &Cover) {
        let (Setup { stage, tiling, .. }, Cover { piece, .. }, buffers) = (setup, cover, &self.job.buffers);
        let range = |region| setup.range(region, piece, buffers);
        let whole = |buffer: Option<BufferId>| buffer.map(|buffer| (buffer, 0..buffers[buffer].bytes));
        let bindings = written.bindings.iter().filter_map(|bound| match *bound {
            Bound::Region(region) => Some((setup.regions[region].buffer, range(region))),
            Bound::Partials => whole(self.partials),
            Bound::Counters => whole(self.counters),
            Bound::Flag => whole(stage.flag.map(|flag| flag.buffer)),
            Bound::Fallbacks => whole(self.fallbacks),
            Bound::Faults => whole(self.faults),
        });
        let (offsets, size) = written.kernel.parameter_layout();
        let (mut parameters, mut numbers) = (vec![0; size], Vec::new());
        for ((parameter, &name), offset) in written.parameters.iter().zip(&written.kernel.parameters).zip(offsets) {
            let value: i128 = match *parameter {
                Parameter::Extent(axis) => piece.extent[axis].into(),
                Parameter::Tiles(axis) => piece.extent[axis].div_ceil(tiling.axes[axis].size()).into(),
                Parameter::Stride(_, stride) => stride.into(),
                Parameter::Offset(route) => {
                    let (route, access) = (&setup.routes[route], &setup.routes[route].access);
                    let unbound = range(route.region).start / access.dtype.size() as u64;
                    (piece.offset(access.offset, &access.strides) - unbound as i64 - route.residue()).into()
                }
                Parameter::Last(region, bytes) => ((range(region).end - range(region).start) / bytes - 1).into(),
                Parameter::Index(operand) => match &stage.operands[operand] {
                    Operand::Index { offset, strides } => piece.offset(*offset, strides).into(),
                    _ => unreachable!("only an index has this parameter"),
                },
                Parameter::Number(root) => {
                    numbers.push((offset, root));
                    continue;
                }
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
        let module = self.job.modules.len() - 1;
        let (kernel, groups) = (self.job.modules[module].len() + after, cover.groups as u32);
        let launch = Launch { module, kernel, groups, bindings: bindings.collect(), parameters, numbers };
        self.job.launches.push(launch);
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
