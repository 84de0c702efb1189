//! From a stage to a pass: the formulas for each piece of its code, written by the reducers themselves.

mod by_rows;
mod sinks;
mod values;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::assemble::{Assembler, Goals, Leaf, Level};
use super::block::Block;
use super::code::{Class, Code, Field, Lanes, Line, Merger, Pass, Phase, Sweep};
use super::hold::holding;
use super::kernel::Reg;
use super::keyed::{Table, Way, loop_for, outflows};
use super::levels::level_for;
use super::price::Choice;
use super::region::{Corner, Region};
use super::rows::is_dot;
use super::shifts::shifts;
use super::transfer::SHORT_ROW;
use crate::ir::{ArrayOp, Ir, Op, Scalar, Ty, Val};
use crate::plan::AxisRole::Reduced;
use crate::plan::{Access, Action, Along, Buffer, Fold, LineOp, Operand, Per, Shelving, Sink, Stage};
use crate::reducer::{Element, Reducer, State, Tile};

/// A pass, and the stages that go before and after it for the sake of its folds by key.
pub struct Compiled {
    pub before: Vec<Stage>,
    pub pass: Pass,
    pub after: Vec<Stage>,
}

/// It adds the memory of the folds by key to `buffers`.
pub fn compile(stage: &Stage, choice: Choice, buffers: &mut Vec<Buffer>) -> Compiled {
    let Choice { block, by_rows, slots, whole, prefetches, piece, most_cuts, .. } = choice;
    log::debug!("{:?}: {choice:?}", stage.axes);
    let (stage, held) = holding(stage, block);
    let stage = &*stage;
    let along = block.columns.axis.filter(|_| block.rows.axis.is_none() && !block.is_lined());
    let mut compiler = Compiler {
        stage,
        block,
        slots,
        whole,
        by_rows,
        prefetches,
        shifts: along.map(|axis| shifts(stage, axis)).unwrap_or_default(),
        assembler: Assembler::of(block),
        results: Vec::new(),
        spread: IndexMap::new(),
    };
    compiler.results.resize(stage.folds.len(), Vec::new());
    let lines = compiler.lines();
    let (mut tables, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for outflow in outflows(stage) {
        let way = loop_for(stage, outflow).map_or_else(|| Way::Pairs(compiler.merger(&outflow.reducer)), Way::Loop);
        let (table, emptying, finishing) = Table::new(stage, outflow, way, 1 << most_cuts, buffers);
        tables.push(table);
        before.push(emptying);
        after.extend(finishing);
    }
    // The rest of the setup may scan, and so needs the mergers' constants.
    let mut setup = compiler.assembler.hoisted_to(Level::Setup);

    // With no folds a row is one point, and every sink is in the epilogue.
    let (everywhere, once): (Vec<&Sink>, Vec<&Sink>) =
        stage.sinks.iter().partition(|sink| sink.per == Per::Point && !stage.folds.is_empty());
    let (in_last_phase, folds) =
        (if stage.resident { held.iter().collect() } else { everywhere.clone() }, stage.phases());
    let phase = |(own, number): (&Vec<usize>, usize)| {
        compiler.phase(own, if number == folds.len() { &in_last_phase } else { &[] })
    };
    let mut phases: Vec<Phase> = folds.iter().zip(1..).map(phase).collect();
    let revisit = (stage.resident && !everywhere.is_empty()).then(|| compiler.sinking(&everywhere, Some(0)));
    let epilogue = compiler.sinking(&once, None);

    phases.iter_mut().enumerate().for_each(|(number, phase)| compiler.hand_on(number, phase));

    let mut assembler = compiler.assembler;
    let revisit = revisit.map(|code| (assembler.hoisted_to(Level::Row(phases.len())), code));
    for (number, phase) in phases.iter_mut().enumerate().rev() {
        phase.before = assembler.hoisted_to(Level::Row(number));
    }
    setup.extend(assembler.hoisted_to(Level::Setup));
    let pass = Pass {
        axes: stage.axes.clone(),
        block,
        piece,
        registers: assembler.registers,
        setup,
        phases,
        revisit,
        epilogue,
        stores: stage
            .sinks
            .iter()
            .filter_map(|sink| if let Action::Store(to) = &sink.action { Some((to.clone(), sink.per)) } else { None })
            .collect(),
        slots,
        most_cuts,
        lines,
        tables,
        lists: lists(stage),
    };
    Compiled { before, pass, after }
}

/// The different lists that `stage` appends to.
fn lists(stage: &Stage) -> Vec<(Shelving, Access)> {
    let list = |sink: &Sink| {
        if let Action::Append(shelving, to) = &sink.action { Some((*shelving, to.clone())) } else { None }
    };
    stage.sinks.iter().filter_map(list).collect::<IndexSet<_>>().into_iter().collect()
}

struct Compiler<'a> {
    stage: &'a Stage,
    block: Block,
    slots: usize,
    /// Whether a row is one tile.
    whole: bool,
    /// Whether row kernels fold the blocks.
    by_rows: bool,
    prefetches: bool,
    /// The values that are read from another's halo.
    shifts: FxHashMap<Val, (Val, usize)>,
    assembler: Assembler,
    /// For each fold, the registers of its results.
    results: Vec<Vec<Reg>>,
    /// The formulas of results that points use, each with the last phase that it needs, and the register where it
    /// fills a block.
    spread: IndexMap<Val, (usize, Reg)>,
}

/// One fold's registers, as values.
struct Folding<'a> {
    fold: &'a Fold,
    running: Vec<(Val, Reg)>,
    /// For each field of the settled state, its registers, unless it is a constant.
    fields: Vec<Option<Field>>,
    settled: State,
    other: State,
}

/// One of a fold's two states.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    Running,
    Settled,
}

impl Folding<'_> {
    fn running(&self) -> State {
        self.running.iter().map(|field| field.0).collect()
    }

    /// Each field of `state` with its register, in the running state or the settled one.
    fn targets(&self, state: State, which: Which) -> Vec<(Val, Reg)> {
        let register = |at: usize| {
            if which == Which::Settled { self.fields[at].map(|field| field.settled) } else { Some(self.running[at].1) }
        };
        state.into_iter().enumerate().filter_map(|(at, value)| Some((value, register(at)?))).collect()
    }
}

impl<'a> Compiler<'a> {
    /// A new register with a value in each lane.
    fn variable(&mut self, ty: Ty) -> (Val, Reg) {
        self.variable_in(Lanes::All, ty)
    }

    /// A new register for the states or the results of folds. Row kernels leave one for each row.
    fn state(&mut self, ty: Ty) -> (Val, Reg) {
        self.variable_in(if self.by_rows { Lanes::OfRows } else { Lanes::All }, ty)
    }

    fn variable_in(&mut self, lanes: Lanes, ty: Ty) -> (Val, Reg) {
        let register = self.assembler.register(Class { size: ty.bytes(), lanes });
        (self.assembler.leaf(Leaf::Register(register), ty, Level::Always), register)
    }

    fn merger(&mut self, reducer: &Reducer) -> Merger {
        let (stored, fields) = (reducer.stored_fields(), reducer.fields());
        let [first, second, merged] =
            [(); 3].map(|()| stored.iter().map(|&(_, ty)| self.variable(ty)).collect::<Vec<_>>());
        let ir = &mut self.assembler.ir;
        let [a, b] = [&first, &second].map(|variables| {
            let mut variables = variables.iter();
            reducer.restored(ir, |_, _, _| variables.next().expect("each stored field has one").0)
        });
        let both = reducer.merge(ir, &a, &b);
        let keep = stored.iter().zip(&merged).map(|(&(at, _), &(_, register))| (both[at], register)).collect();
        let code = self.assembler.assemble_apart(&Goals { keep, ..Goals::default() });
        let [first, second, merged] =
            [first, second, merged].map(|all| all.into_iter().map(|(_, register)| register).collect());
        Merger {
            first,
            second,
            merged,
            identity: stored.iter().map(|&(at, _)| fields[at].identity.bits).collect(),
            code,
        }
    }

    /// The stage's operations along an axis, by their numbers.
    fn lines(&mut self) -> FxHashMap<u32, Line> {
        let (stage, mut lines) = (self.stage, FxHashMap::default());
        for node in stage.ir.nodes() {
            let Op::Array(ArrayOp::Along(number, _)) = node.op else { continue };
            let Along { op, block } = &stage.along[number as usize];
            lines.entry(number).or_insert_with(|| match op {
                LineOp::Scan(reducer, reach) => {
                    let types: Vec<Ty> = reducer.stored_fields().into_iter().map(|(_, ty)| ty).collect();
                    self.assembler.lines.insert(number, types.clone());
                    // The loops would be short across a few columns.
                    let is_narrow = self.block.rows.lined && self.block.columns.lanes < SHORT_ROW;
                    if let Some(level) = level_for(reducer).filter(|_| !is_narrow) {
                        let identity = reducer.fields()[reducer.stored_fields()[0].0].identity.bits;
                        let spare = [(); 2].map(|()| self.variable(types[0]).1);
                        return Line::Plain { level, reach: *reach, block: *block as usize, identity, spare };
                    }
                    let levels =
                        (0..block.ilog2()).map(|_| types.iter().map(|&ty| self.variable(ty).1).collect()).collect();
                    Line::Scan { merger: self.merger(reducer), reach: *reach, levels }
                }
                &LineOp::Place { count } => {
                    self.assembler.lines.insert(number, vec![node.ty]);
                    Line::Place { block: *block as usize, count: count as usize }
                }
                LineOp::Rank { .. } => {
                    self.assembler.lines.insert(number, vec![node.ty]);
                    Line::Rank { block: *block as usize, spare: [(); 2].map(|()| self.variable(node.ty).1) }
                }
            });
        }
        lines
    }

    fn folding(&mut self, fold: &'a Fold) -> Folding<'a> {
        let identity: Vec<Scalar> = fold.reducer.fields().into_iter().map(|field| field.identity).collect();
        let running = identity.iter().map(|field| self.state(field.ty)).collect();
        let mut folding = Folding { fold, running, fields: Vec::new(), settled: Vec::new(), other: Vec::new() };
        let settled = fold.reducer.settle(&mut self.assembler.ir, &folding.running());
        for (value, Scalar { ty, bits: identity }) in settled.into_iter().zip(identity) {
            let varies = self.assembler.ir.as_constant(value).is_none();
            let registers = varies.then(|| [(); 3].map(|()| self.state(ty)));
            folding.settled.push(registers.map_or(value, |registers| registers[0].0));
            folding.other.push(registers.map_or(value, |registers| registers[1].0));
            folding.fields.push(registers.map(|[a, b, c]| Field { settled: a.1, other: b.1, spare: c.1, identity }));
        }
        folding
    }

    /// The code that sets every fold's running state, or its settled one, to `next(ir, folding)`.
    fn update(&mut self, foldings: &[Folding], which: Which, next: impl Fn(&mut Ir, &Folding) -> State) -> Code {
        let mut keep = Vec::new();
        for folding in foldings {
            keep.extend(folding.targets(next(&mut self.assembler.ir, folding), which));
        }
        self.assembler.assemble(&Goals { keep, ..Goals::default() })
    }

    fn phase(&mut self, folds: &[usize], sinks: &[&Sink]) -> Phase {
        let folds = folds.iter().map(|&number| (number, &self.stage.folds[number]));
        let foldings: Vec<Folding> = folds.clone().map(|(_, fold)| self.folding(fold)).collect();
        let sweep = self.sweep(&foldings, sinks);
        let merge = self.update(&foldings, Which::Settled, |ir, it| it.fold.reducer.merge(ir, &it.settled, &it.other));
        let mut keep = Vec::new();
        for ((number, fold), folding) in folds.zip(&foldings) {
            for result in fold.reducer.finish(&mut self.assembler.ir, &folding.settled) {
                let (result, register) = (self.needed(fold, result), self.state(self.assembler.ir.ty(result)).1);
                self.results[number].push(register);
                keep.push((result, register));
            }
        }
        let finish = self.assembler.assemble(&Goals { keep, ..Goals::default() });
        let fields = foldings.iter().flat_map(|folding| folding.fields.iter().flatten().copied()).collect();
        Phase { before: Code::new(), sweep, fields, merge, finish, spread: Vec::new() }
    }

    /// A fold's `result`, without the zero that a sum adds to clear a negative one where it can have none.
    fn needed(&self, fold: &Fold, result: Val) -> Val {
        let (ir, node) = (&self.assembler.ir, self.assembler.ir.node(result));
        let adds_zero = node.op == Op::Add && ir.as_constant(node.args()[1]).is_some_and(|it| it.bits == 0);
        let is_sum = adds_zero && fold.reducer.operator() == Some(Op::Add);
        if is_sum && (self.by_rows && is_dot(self.stage, fold) || self.stage.ir.is_never_negative_zero(fold.args[0])) {
            node.args()[0]
        } else {
            result
        }
    }

    /// Has a phase compute the formulas of results that later visits use, once for each row.
    fn hand_on(&mut self, number: usize, phase: &mut Phase) {
        let own = self.spread.iter().filter(|(_, spread)| spread.0 == number);
        let (formulas, spread): (Vec<Val>, Vec<Reg>) = own.map(|(&formula, spread)| (formula, spread.1)).unzip();
        let mut keep = Vec::new();
        for ((value, spread), formula) in self.values(&formulas, None).into_iter().zip(spread).zip(formulas) {
            let result = match self.stage.operand_of(formula) {
                Some(&Operand::Result { fold, field }) => self.results[fold][field],
                _ => {
                    let register = self.state(self.stage.ir.ty(formula)).1;
                    keep.push((value, register));
                    register
                }
            };
            phase.spread.push((result, spread));
        }
        phase.finish.extend(self.assembler.assemble(&Goals { keep, ..Goals::default() }));
    }

    fn sweep(&mut self, foldings: &[Folding], sinks: &[&Sink]) -> Sweep {
        if self.by_rows {
            return self.rows(foldings, sinks);
        }
        let always = self.assembler.ir.bool(true);
        if self.whole {
            let (region, mut valid) = (Region::whole(&self.stage.axes, self.block), Vec::new());
            let mut corner: Corner = region.start.clone();
            for _ in 0..self.slots {
                valid.push(self.validity(Some(&corner)));
                region.advance(&mut corner, Reduced);
            }
            return Sweep::Whole(self.tile(foldings, sinks, &valid));
        }
        let edge = self.validity(None);
        Sweep::Tiles {
            start: self.update(foldings, Which::Running, |ir, it| it.fold.reducer.identity(ir)),
            inner: (0..=self.slots.ilog2()).map(|k| self.tile(foldings, sinks, &vec![always; 1 << k])).collect(),
            edge: self.tile(foldings, sinks, &[edge]),
            settle: self.update(foldings, Which::Settled, |ir, it| it.fold.reducer.settle(ir, &it.running())),
        }
    }

    /// Which lanes lie inside the reduced axes, for the block at a known corner or else for that in slot 0.
    fn validity(&mut self, corner: Option<&[u64]>) -> Val {
        let (axes, block) = (&self.stage.axes, self.block);
        let mut valid = self.assembler.ir.bool(true);
        for (side, strides) in [(block.rows, [1, 0]), (block.columns, [0, 1])] {
            let Some(axis) = side.axis.filter(|_| side.is_ragged(axes)) else { continue };
            let inside = match corner.map(|corner| side.inside(axes, corner)) {
                Some(inside) if inside == side.lanes => continue,
                Some(inside) => self.assembler.ir.int(Ty::I32, inside as u64),
                None => {
                    let strides = (0..axes.len()).map(|at| -i64::from(at == axis)).collect();
                    let rest = Leaf::Corner { offset: axes[axis].extent as i64, strides, slot: 0 };
                    let rest = self.assembler.leaf(rest, Ty::I64, Level::Always);
                    let inside = self.assembler.ir.with(Op::Min, rest, side.lanes as u64);
                    self.assembler.ir.cast(inside, Ty::I32)
                }
            };
            let lane = self.assembler.leaf(Leaf::Ramp { block, strides }, Ty::I32, Level::Setup);
            let within = self.assembler.ir.lt(lane, inside);
            valid = self.assembler.ir.and(valid, within);
        }
        valid
    }

    /// The code that folds, and stores from, as many blocks as `valid` has masks.
    fn tile(&mut self, foldings: &[Folding], sinks: &[&Sink], valid: &[Val]) -> Code {
        let mut goals = Goals::default();
        for folding in foldings {
            let element = |(slot, &valid)| Element { args: self.values(&folding.fold.args, Some(slot)), valid };
            let elements = valid.iter().enumerate().map(element).collect();
            let tile = Tile { elements, ascending: self.ascends(folding.fold) };
            let running = (!self.whole).then(|| folding.running());
            let state = folding.fold.reducer.fold(&mut self.assembler.ir, running.as_deref(), &tile);
            goals.keep.extend(folding.targets(state, if self.whole { Which::Settled } else { Which::Running }));
        }
        (0..valid.len()).for_each(|slot| self.sink(sinks, Some(slot), &mut goals));
        self.assembler.assemble(&goals)
    }

    /// Whether every index that `fold` uses grows from each block of a row to the next.
    fn ascends(&self, fold: &Fold) -> bool {
        self.stage.ir.inputs(&fold.args).into_iter().all(|number| {
            let Operand::Index { strides, .. } = &self.stage.operands[number] else { return true };
            let mut span = 0;
            self.stage.axes.iter().enumerate().rev().all(|(at, axis)| {
                let (step, inner) = (self.block.step(at), span);
                let (steps, stride) = (axis.extent.div_ceil(step), i128::from(strides[at]) * i128::from(step));
                span += if axis.is_reduced() { stride * i128::from(steps - 1) } else { 0 };
                !axis.is_reduced() || steps == 1 || stride > inner
            })
        })
    }
}
