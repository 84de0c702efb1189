//! Chooses how a stage runs, by a rough count of the cycles that each way would take.
//!
//! Every block is priced, and the cheapest wins. So a long axis is taken by itself and read in place, short rows are
//! taken several at a time, and clashing layouts meet in a square.

use rustc_hash::FxHashMap;

use super::abreast;
use super::block::{Block, Side};
use super::kernel::GROUP;
use super::keyed;
use super::narrow_rows::NarrowRows;
use super::rows::Reduction;
use super::rules::narrow::{Source, narrowed};
use super::transfer::SHORT_ROW;
use crate::ir::{ArrayOp, Ir, Node, Op, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Action, Axis, Fold, Line, Operand, Per, Sink, Stage};
use crate::reducer::{Element, MergeCost, Shortcut, Tile};

/// The cycles that an instruction takes besides its arithmetic, and that a row kernel takes for each row.
const DISPATCH: f64 = 48.0;
const ROW: f64 = 4.0;
/// A function such as `exp` takes about as long as this many operations.
const FUNCTION: usize = 8;
/// A fold by key takes about as long as this many instructions.
const KEYED: usize = 8;
/// The blocks that are folded at once. A reducer's costly work is done once for them all.
const TILE: usize = 8;
/// A merge of more operations than this repays a tile of twice the size.
const COSTLY_MERGE: usize = 12;
/// A reducer that takes more operations than this to lift an element is bound by them, and not by memory.
const COSTLY_LIFT: usize = 16;
/// A formula with more operations than this gains nothing from a tile, and would be copied for each of its blocks.
const LONG_FORMULA: usize = 256;
/// With more accesses than this, row kernels read the same blocks again, which must stay in the cache.
const FEW_STREAMS: usize = 4;
/// How many of the innermost axes, and of the longest, may be a side.
const CANDIDATE_AXES: usize = 4;
/// The most bytes of a block whose rows are copied. They must stay in a near cache until they are used.
const COPIED_BYTES: usize = 8 << 10;
/// The bytes of a register that is scanned. Each level of a scan has instructions of its own, on ever fewer lanes.
const LINED_BYTES: usize = 16 << 10;
/// The most lanes of a block that is widened to a cache line across a long line.
const MOST_LINED: usize = 1 << 17;
/// The bytes of a block in which much of the work has a lane for each row.
const BY_ROWS_BYTES: usize = 16 << 10;
/// The least that a piece costs besides its points, with the time that its reads take to get up to speed.
const PIECE_CYCLES: f64 = 25e3;
/// Work of fewer cycles than this is not worth waking a thread for.
const SMALLEST_SHARED: f64 = 150e3;

/// The most that the tables of all pieces should take, in folds by key.
const TABLES_BYTES: u64 = 48 << 20;

#[derive(Debug)]
pub struct Choice {
    pub block: Block,
    /// Whether row kernels fold the blocks.
    pub by_rows: bool,
    /// The most blocks in a tile, and whether a row is one tile.
    pub slots: usize,
    pub whole: bool,
    /// Whether blocks that are read in place are fetched ahead between instructions.
    pub prefetches: bool,
    /// The most points that are not shared among threads.
    pub piece: f64,
    pub most_cuts: u32,
    pub cycles: f64,
}

/// For each value, a bit for each axis that it changes along. What needs a fold's result or a whole line has them all.
fn movement(stage: &Stage) -> Vec<u64> {
    let mut moves = stage.movement();
    for (at, node) in stage.ir.nodes().enumerate() {
        let is_whole = match node.op {
            Op::Input(number) => matches!(stage.operands[number as usize], Operand::Result { .. }),
            op => matches!(op, Op::Array(ArrayOp::Along(..) | ArrayOp::Pair)),
        };
        moves[at] =
            node.args().iter().fold(if is_whole { u64::MAX } else { moves[at] }, |all, arg| all | moves[arg.index()]);
    }
    moves
}

pub fn choose(stage: &Stage) -> Choice {
    let work = Profile::of(stage);
    let narrow = work.narrow_rows.map(|lane_bytes| Profile { lane_bytes, ..work.clone() });
    let work = |by_rows: bool| narrow.as_ref().filter(|_| by_rows).unwrap_or(&work);
    let blocks = |by_rows: bool| work(by_rows).candidates(by_rows).into_iter().map(move |it| (it, by_rows));
    let ways = [false, true].into_iter().flat_map(blocks);
    let priced = ways.map(|(block, by_rows)| (block, by_rows, work(by_rows).price(block, by_rows)));
    let point = Block { rows: Side::NONE, columns: Side::NONE };
    let (block, by_rows, cycles) = priced.min_by(|a, b| a.2.total_cmp(&b.2)).unwrap_or((point, false, 1.0));
    let work = work(by_rows);
    let (along, tile) = (block.count(&stage.axes, Reduced), if by_rows { 1 } else { work.tile });
    let whole = along <= if by_rows { 1 } else { 2 * tile as u64 };
    // Each piece costs its start and its merge, and half of the last one is spent waiting. This size balances the two.
    let piece = (2.0 * cycles * work.overhead(block, by_rows).max(PIECE_CYCLES)).sqrt().max(SMALLEST_SHARED);
    let piece = stage.points() as f64 * piece / cycles;
    // Each piece has tables of its own, which its points should repay.
    let table_bytes = keyed::bytes(stage);
    let most_cuts = stage.points().checked_div(table_bytes / 2).map_or(u32::MAX, |worthwhile| {
        // Its points miss the cache in a large table, and then cost far more than it takes to clear and merge a second.
        let worthwhile = worthwhile.max(if cycles > table_bytes as f64 / 2.0 { 2 } else { 1 });
        let affordable = (TABLES_BYTES / table_bytes).clamp(2, 64);
        worthwhile.min(affordable).min((stage.points() as f64 / piece).ceil() as u64).max(1).ilog2()
    });
    Choice {
        cycles,
        most_cuts,
        block,
        by_rows,
        slots: if whole { along as usize } else { tile },
        whole,
        prefetches: !work.streams(by_rows),
        piece,
    }
}

/// What a stage does, in enough detail to price a block.
#[derive(Clone)]
struct Profile<'a> {
    axes: &'a [Axis],
    resident: bool,
    line: Option<Line>,
    /// Whether it folds whole rows by key, which takes several instructions for the rows' keys in each block.
    folds_rows_by_key: bool,
    /// A load that several visits to a row make is here once for each.
    accesses: Vec<&'a Access>,
    /// For each, how many lie near enough to be loaded [`abreast`] of it.
    neighbours: FxHashMap<&'a Access, usize>,
    /// The vectors of products, of which row kernels take one row.
    shared: Vec<&'a Access>,
    /// The instructions for each point.
    per_point: usize,
    /// How many of their operations change along just the axes that have a bit in each key.
    moving: FxHashMap<u64, usize>,
    /// The instructions in one merge of every fold's running state, and of its settled one.
    per_merge: usize,
    per_settled_merge: usize,
    /// If row kernels can do the work of the folds: how many, and the instructions for each point besides.
    row_kernels: Option<(usize, usize)>,
    tile: usize,
    /// The bytes of the widest lane.
    lane_bytes: usize,
    /// The same, where row kernels can take every fold's argument in narrow lanes.
    narrow_rows: Option<usize>,
}

/// The instructions in a merge of two running states of `fold`, and of two settled ones with the copies before it.
fn merges(Fold { reducer, .. }: &Fold) -> (usize, usize) {
    // Most pairs of operations are one instruction.
    let MergeCost { running, settled } = reducer.merge_cost();
    (running / 2 + reducer.fields().len() + 1, settled.div_ceil(2) + reducer.stored_fields().len())
}

/// The instructions that `fold` takes to lift an element, if they are many. A few are priced with its fields.
fn lifting(fold: &Fold, stage: &Stage) -> usize {
    let mut ir = Ir::default();
    let element = |number: usize| {
        let args = fold.args.iter().zip(number * fold.args.len()..).map(|(&arg, at)| ir.input(at, stage.ir.ty(arg)));
        Element { args: args.collect(), valid: ir.bool(true) }
    };
    let pair = Tile { elements: [0, 1].map(element).into(), ascending: true };
    let state = fold.reducer.lift(&mut ir, &pair.elements[0].args);
    let operations = ir.reachable(&state).into_iter().filter(|&value| !ir.node(value).args().is_empty()).count();
    if operations > COSTLY_LIFT {
        return operations / 2;
    }
    // A function may be needed only from a tile's second element on, as the exponential of `logsumexp` is.
    let state = fold.reducer.fold(&mut ir, None, &pair);
    FUNCTION / 2 * ir.reachable(&state).into_iter().filter(|&value| matches!(ir.node(value).op, Op::Math(_))).count()
}

fn source(operand: &Operand) -> Source {
    match operand {
        Operand::Load(access) => Source::Load(access.dtype),
        Operand::Number(_) | Operand::Size(_) => Source::Number,
        Operand::Index { .. } | Operand::Result { .. } => Source::Other,
    }
}

/// The bytes of the widest element, if the stage is a map that is computed in lanes as narrow as that.
fn narrow_bytes(stage: &Stage) -> Option<usize> {
    let widest = stage.loads().chain(stage.targets()).map(|access| access.dtype.size()).max();
    let mut ir = widest.filter(|&bytes| bytes < 4 && stage.folds.is_empty()).map(|_| stage.ir.clone())?;
    let source = |leaf: usize| source(&stage.operands[leaf]);
    let is_narrow = |sink: &Sink| matches!(&sink.action, Action::Store(to) if narrowed(&mut ir, sink.values[0], to.dtype, source) != sink.values[0]);
    stage.sinks.iter().all(is_narrow).then_some(widest?)
}

/// The bytes of the widest lane, if row kernels are all the work at a point and take only narrow ones.
fn narrow_rows(stage: &Stage, reductions: &[Reduction]) -> Option<usize> {
    let has_narrow = stage.loads().any(|access| access.dtype.size() < 4);
    let mut ir = (has_narrow && stage.sinks(Per::Point).next().is_none()).then(|| stage.ir.clone())?;
    let mut narrow =
        |it: &Reduction| NarrowRows::of(&mut ir, it.op, it.operands[0], |leaf| source(&stage.operands[leaf]));
    reductions.iter().try_fold(None, |widest, it| Some(widest.max(Some(narrow(it)?.dtype.size()))))?
}

impl Profile<'_> {
    fn of(stage: &Stage) -> Profile<'_> {
        let visits = stage.visits();
        let values: Vec<Val> = visits.iter().flat_map(|roots| stage.ir.reachable(roots)).collect();
        let nodes: Vec<Node> = values.iter().map(|&value| stage.ir.node(value)).collect();
        let operand = |node: &Node| if let Op::Input(at) = node.op { Some(&stage.operands[at as usize]) } else { None };
        let loads = nodes
            .iter()
            .filter_map(|node| if let Operand::Load(access) = operand(node)? { Some(access) } else { None });
        let price = |node: &Node| {
            if matches!(node.op, Op::Math(_) | Op::Pow | Op::Array(ArrayOp::Along(..))) {
                FUNCTION
            } else {
                node.op.arity().min(1)
            }
        };
        let operations: usize = nodes.iter().map(price).sum();
        let (movement, mut moving) = (movement(stage), FxHashMap::default());
        for (value, node) in values.iter().zip(&nodes) {
            *moving.entry(movement[value.index()]).or_default() += price(node);
        }
        let fields: usize = stage.folds.iter().map(|fold| fold.reducer.fields().len()).sum();
        let (per_merge, per_settled_merge) = stage.folds.iter().map(merges).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        let reductions: Option<Vec<_>> = stage.folds.iter().map(|fold| Reduction::of(stage, fold)).collect();
        let shared = reductions.iter().flatten().filter_map(|it| stage.operands[it.shared?].load()).collect();
        let narrow_rows = reductions.as_ref().and_then(|all| narrow_rows(stage, all));
        let row_kernels = reductions.filter(|all| !all.is_empty()).map(|all| {
            let widened = loads.clone().filter(|access| access.dtype.size() < 4 && narrow_rows.is_none()).count();
            let products = all.iter().filter(|it| it.operands.len() > 1 || it.shared.is_some()).count();
            let positions = all.iter().filter(|it| it.index.is_some()).count();
            (all.len() + positions, (operations + 2 * widened).saturating_sub(products).div_ceil(2))
        });
        let accesses: Vec<&Access> = loads.chain(stage.targets().filter(|to| to.spread.is_none())).collect();
        Profile {
            axes: &stage.axes,
            resident: stage.resident,
            line: stage.line(),
            folds_rows_by_key: stage.axes.len() > 1 && stage.keyed_folds().next().is_some(),
            neighbours: abreast::neighbours(&accesses),
            accesses,
            shared,
            per_point: operations.div_ceil(2)
                + fields.div_ceil(3)
                + stage.folds.iter().map(|fold| lifting(fold, stage)).sum::<usize>()
                + KEYED * stage.keyed_folds().count(),
            moving,
            per_merge,
            per_settled_merge,
            row_kernels,
            tile: if nodes.len() > LONG_FORMULA || stage.line().is_some() {
                1
            } else {
                TILE << usize::from(per_merge > COSTLY_MERGE)
            },
            lane_bytes: narrow_bytes(stage).or(nodes.iter().map(|node| node.ty.bytes()).max()).unwrap_or(4),
            narrow_rows,
        }
    }

    /// Whether memory alone bounds the stage. Row kernels then fetch ahead by themselves; and other instructions each
    /// read several long runs side by side, which the processor fetches ahead better than we can.
    fn streams(&self, by_rows: bool) -> bool {
        match by_rows {
            _ if self.is_strided() => false,
            true => matches!(self.row_kernels, Some((_, 0))),
            false => !self.widens() && self.per_point + self.per_merge / self.tile <= 1 + self.accesses.len(),
        }
    }

    fn is_strided(&self) -> bool {
        self.accesses.iter().any(|access| {
            access.strides.iter().all(|stride| stride.abs() != 1) && access.strides.iter().any(|&stride| stride != 0)
        })
    }

    fn widens(&self) -> bool {
        let is_map = !self.axes.iter().any(Axis::is_reduced);
        self.accesses
            .iter()
            .any(|access| access.dtype.size() < self.lane_bytes && (is_map || !self.is_of_results(access)))
    }

    /// Whether `access` stays the same along a row.
    fn is_of_results(&self, access: &Access) -> bool {
        self.axes.iter().zip(&access.strides).all(|(axis, &by)| !axis.is_reduced() || by == 0)
    }

    /// Enough to hide dispatch, while the registers in use at a time stay in the nearest caches. Row kernels have no
    /// tile of blocks to hold, and more to dispatch for each.
    fn register_bytes(&self, by_rows: bool) -> usize {
        let kernels = self.row_kernels.map_or(0, |(kernels, _)| kernels);
        let loads = self.accesses.iter().filter(|access| !self.is_of_results(access)).count();
        match self.lane_bytes {
            _ if self.tile == 1 => 4 << 10,
            _ if by_rows && self.streams(true) && self.accesses.len() <= FEW_STREAMS => {
                (4 * Shortcut::LONGEST) << usize::from(!self.shared.is_empty())
            }
            _ if by_rows && !self.resident && self.accesses.len() > 2 && kernels <= 4 * loads => 8 << 10,
            _ if by_rows || self.streams(false) => 16 << 10,
            _ if self.folds_rows_by_key => 32 << 10,
            // With no folds there is no tile, but strided elements take more of the cache than their lanes do.
            _ if self.per_merge == 0 => (8 << 10) >> usize::from(self.is_strided()),
            4 if !self.widens() => 8 << 10,
            _ => 4 << 10,
        }
    }

    fn candidates(&self, by_rows: bool) -> Vec<Block> {
        if by_rows && self.row_kernels.is_none() {
            return Vec::new();
        }
        let most = self.register_bytes(by_rows) / self.lane_bytes;
        let mut axes: Vec<usize> = (0..self.axes.len()).rev().collect();
        axes[CANDIDATE_AXES.min(self.axes.len())..].sort_by_key(|&axis| std::cmp::Reverse(self.axes[axis].extent));
        axes.truncate(2 * CANDIDATE_AXES);
        let is_lined = |axis: usize| self.line.is_some_and(|line| line.axis == axis);
        let side = |axis: usize, lanes| Side {
            axis: Some(axis),
            lanes,
            reduced: self.axes[axis].is_reduced(),
            lined: is_lined(axis),
        };
        let mut blocks = Vec::new();
        if let Some(Line { axis, block, .. }) = self.line {
            // A side holds whole blocks of the line, however long they are. Down an outer axis, a cache line goes across.
            let (block, most) = (block as usize, most.max(LINED_BYTES / self.lane_bytes));
            let lengths = |most: usize| {
                (0..).map(move |doubled| block << doubled).take_while(move |&lanes| lanes == block || lanes <= most)
            };
            for lanes in lengths(most.min(self.axes[axis].extent.next_power_of_two() as usize)) {
                blocks.push(Block { rows: Side::NONE, columns: side(axis, lanes) });
                for &other in axes.iter().filter(|&&other| other != axis) {
                    let across = |most: usize| side(other, (self.axes[other].extent.min(most as u64) as usize).max(1));
                    blocks.push(Block { rows: across(most / lanes), columns: side(axis, lanes) });
                    blocks.push(Block {
                        rows: side(axis, lanes),
                        columns: across((most / lanes).max(16.min(MOST_LINED / lanes))),
                    });
                }
            }
            blocks.retain(|block| {
                !by_rows || block.columns.reduced && !block.rows.reduced && block.columns.lanes <= Shortcut::LONGEST
            });
            return blocks;
        }
        for &inner in &axes {
            let extent = self.axes[inner].extent.min(most as u64) as usize;
            let round = |width: &usize| width.is_multiple_of(width.next_power_of_two() / 32);
            let widths =
                [2, 4, 8, 16, 32].into_iter().chain((1..=most / GROUP).map(|groups| groups * GROUP).filter(round));
            for width in widths.filter(|&width| width <= extent.next_power_of_two()).chain([extent]) {
                let columns = side(inner, width);
                blocks.push(Block { rows: Side::NONE, columns });
                for &outer in axes.iter().filter(|&&outer| outer != inner) {
                    // The work that is done once for each row needs many of them.
                    let is_by_rows = 3 * self.of_rows(Block { rows: side(outer, 2), columns })
                        > self.moving.values().sum::<usize>() / 2;
                    let most = if is_by_rows { most.max(BY_ROWS_BYTES / self.lane_bytes) } else { most };
                    let tallest = self.axes[outer].extent.min((most / width) as u64) as usize;
                    let heights = (0..4).flat_map(|halved| [tallest >> halved, 1 << tallest.ilog2() >> halved]);
                    blocks.extend(
                        heights.filter(|&height| height > 1).map(|height| Block { rows: side(outer, height), columns }),
                    );
                }
            }
        }
        blocks.retain(|&block| self.allows(block, by_rows));
        blocks
    }

    fn allows(&self, block: Block, by_rows: bool) -> bool {
        let copied = |access: &&Access| !block.is_dense(&access.strides) && block.columns.stride(&access.strides) != 0;
        let small = block.rows.axis.is_none() || block.lanes() * self.lane_bytes <= COPIED_BYTES;
        // Along a long row lanes cost little to merge, and a tile leaves time to fetch the next while elements widen.
        let long = self.widens() && block.count(self.axes, Reduced) > TILE as u64;
        (small || !self.blocked(by_rows).any(|access| copied(&access)))
            && (!by_rows
                || block.columns.reduced && !block.rows.reduced && !long && block.columns.lanes <= Shortcut::LONGEST)
    }

    /// The accesses to pay for by the block. In a product with a vector, row kernels take only one row or column of others.
    fn blocked(&self, by_rows: bool) -> impl Iterator<Item = &Access> {
        let is_product = by_rows && !self.shared.is_empty();
        self.accesses
            .iter()
            .copied()
            .filter(move |access| !(is_product && (self.shared.contains(access) || self.is_of_results(access))))
    }

    /// The cycles to start on a block of results, and to merge its lanes.
    fn overhead(&self, block: Block, by_rows: bool) -> f64 {
        let levels = f64::from((block.lanes() / block.kept().lanes()).next_power_of_two().ilog2());
        let merging = levels * (DISPATCH + self.vectors(1)) + levels.min(1.0) * self.vectors(block.lanes());
        let transposing = if block.transposes() { block.lanes() as f64 } else { 0.0 };
        4.0 * DISPATCH + if by_rows { 0.0 } else { (merging + transposing) * self.per_settled_merge as f64 }
    }

    /// The instructions that have a lane for each row of `block`.
    fn of_rows(&self, block: Block) -> usize {
        self.moving.iter().filter(|(axes, _)| block.is_by_rows(**axes)).map(|it| it.1).sum::<usize>() / 2
    }

    /// How many times cheaper `access` is for being loaded [`abreast`] of others, from its own block and the next ones.
    fn discount(&self, block: Block, access: &Access, by_rows: bool) -> f64 {
        let reach = abreast::reach(block, access);
        if reach == 1 {
            return 1.0;
        }
        let near = self.neighbours[access];
        let follows =
            |&(axis, &by): &(&Axis, &i64)| axis.is_reduced() && by == near as i64 && !by_rows && self.tile > 1;
        let loads = near
            * self.axes.iter().zip(&access.strides).next_back().filter(follows).map_or(1, |it| it.0.extent as usize);
        if loads < abreast::FEWEST { 1.0 } else { (loads / loads.div_ceil(reach)) as f64 / 2.0 }
    }

    fn vectors(&self, lanes: usize) -> f64 {
        (lanes.next_multiple_of(GROUP) * self.lane_bytes / 32) as f64
    }

    fn price(&self, block: Block, by_rows: bool) -> f64 {
        let instruction = DISPATCH + self.vectors(block.lanes());
        let (kept, along) = (block.count(self.axes, Kept) as f64, block.count(self.axes, Reduced) as f64);
        let of_rows = self.of_rows(block);
        let saved = |instructions: usize| {
            of_rows.min(instructions) as f64 * (self.vectors(block.lanes()) - self.vectors(block.rows.lanes))
        };
        let folding = if let Some((kernels, others)) = self.row_kernels.filter(|_| by_rows) {
            let each = DISPATCH + block.rows.lanes as f64 * ROW + self.vectors(block.lanes()) / 2.0;
            let merge = if along > 1.0 { self.per_merge } else { self.per_settled_merge } / 2;
            along * (others as f64 * instruction - saved(others) + kernels as f64 * each + merge as f64 * DISPATCH)
        } else {
            let ragged = [block.rows, block.columns].into_iter().filter(|side| side.is_ragged(self.axes));
            let steps = ragged.filter_map(|side| Some(self.axes[side.axis?].extent.div_ceil(side.lanes as u64)));
            let (edges, tile) = (steps.map(|steps| along / steps as f64).sum::<f64>(), self.tile as f64);
            let tiles = if along <= 2.0 * tile { edges / 4.0 } else { 1.0 + along / tile + edges };
            (along * self.per_point as f64 + tiles * self.per_merge as f64) * instruction
                - along * saved(self.per_point)
        };
        let transfers = self.blocked(by_rows).map(|access| {
            let times = if block.moves(self.axes, &access.strides, Reduced) { along } else { 1.0 };
            times * transfer_price(block, access) / self.discount(block, access, by_rows)
        });
        let one_row = Block { rows: Side::NONE, ..block };
        let copied = self.shared.iter().filter(|access| by_rows && along > 1.0 && !one_row.is_dense(&access.strides));
        let transfers = transfers.chain(copied.map(|access| along * transfer_price(one_row, access)));
        kept * (folding + self.overhead(block, by_rows) + transfers.sum::<f64>())
    }
}

/// The cycles to bring in one block of `access`.
fn transfer_price(block: Block, access: &Access) -> f64 {
    let (lanes, size) = (block.lanes() as f64, access.dtype.size() as f64);
    let (row_stride, column_stride) =
        (block.rows.stride(&access.strides).abs(), block.columns.stride(&access.strides).abs());
    // Rows that follow each other evenly are copied as one.
    let is_even = column_stride > 1 && row_stride == column_stride * block.columns.lanes as i64;
    let (rows, columns) = if is_even { (1.0, block.lanes()) } else { (block.rows.lanes as f64, block.columns.lanes) };
    let copying = match column_stride {
        _ if access.spread.is_some() && (column_stride != 1 || block.columns.lanes < SHORT_ROW) => 2.0 * lanes,
        _ if block.is_uniform(&access.strides) => return DISPATCH,
        _ if block.is_dense(&access.strides) => 0.0,
        1 => DISPATCH + rows * if block.columns.lanes <= 64 { 7.0 } else { 24.0 } + lanes * size / 20.0,
        0 => rows * 4.0 + lanes * size / 24.0,
        2..=8 if columns >= SHORT_ROW => rows * 20.0 + lanes * size * column_stride as f64 / 24.0,
        _ => 2.0 * lanes,
    };
    // A cache line is paid for whole, however little of it the block uses.
    let (near, far) = ((column_stride, block.columns.lanes), (row_stride, block.rows.lanes));
    let (near, far) = if far.0 != 0 && (far.0 < near.0 || near.0 == 0) { (far, near) } else { (near, far) };
    let run = (near.1 as f64 * (near.0 as f64 * size).min(64.0) / 64.0).max(1.0);
    let runs = if far.0 == 0 { 1.0 } else { (far.1 as f64 * (far.0 as f64 * size / 64.0 / run).min(1.0)).max(1.0) };
    DISPATCH / 2.0 + copying + 2.0 * run * runs
}
