//! Gives the interior of a wrapped view, such as `roll` or `pad`, a stage of its own, in which its gathers are strided.
//!
//! The displacements of such a view are formulas of a point's position, and are linear between a few breaks. So a large
//! stage is cut at each break, until a part is linear throughout or is small. Parts that share rows leave their states
//! for one more stage to merge.

use rustc_hash::FxHashSet;

use super::{Access, Action, Axis, AxisRole, Buffer, Capacity, Fold, Operand, Per, Plan, Role, Sink, Stage};
use crate::graph::Strides;
use crate::ir::{ArrayOp, Node, Op, Scalar, Ty, Val};
use crate::reducer::{Merging, Partial, Reducer};

/// The most parts that the axes of one role are cut into.
const MOST_PARTS: usize = 32;

/// So many elements are whole sectors of memory, or whole vectors.
const ALIGNMENT: u64 = 8;

/// A band is cut off an axis that is at least so many times as long.
const BANDS: i128 = 4;

/// An integer that is `first + point . slopes`, with no wrapping.
#[derive(Clone)]
struct Linear {
    first: i128,
    slopes: Vec<i128>,
}

impl Linear {
    fn plus(&self, other: &Linear, times: i128) -> Linear {
        let slopes = self.slopes.iter().zip(&other.slopes).map(|(own, other)| own + other * times).collect();
        Linear { first: self.first + other.first * times, slopes }
    }

    fn times(&self, factor: i128) -> Option<Linear> {
        let slopes = self.slopes.iter().map(|slope| slope.checked_mul(factor)).collect::<Option<_>>()?;
        Some(Linear { first: self.first.checked_mul(factor)?, slopes })
    }

    fn constant(&self) -> Option<i128> {
        self.slopes.iter().all(|&slope| slope == 0).then_some(self.first)
    }

    /// Its least and greatest values.
    fn range(&self, axes: &[Axis]) -> [i128; 2] {
        let lengths =
            || self.slopes.iter().zip(axes).map(|(slope, axis)| slope.saturating_mul(i128::from(axis.extent) - 1));
        [i128::min, i128::max].map(|end| lengths().fold(self.first, |sum, length| sum.saturating_add(end(length, 0))))
    }

    /// Whether it is under `bound` everywhere, or nowhere. If neither, it gives a break where one axis does most of the moving.
    fn is_under(&self, bound: i128, axes: &[Axis]) -> Result<bool, Option<Break>> {
        let [least, most] = self.range(axes);
        if most < bound || least >= bound {
            return Ok(most < bound);
        }
        let length = |axis: &usize| self.slopes[*axis].saturating_abs() * (i128::from(axes[*axis].extent) - 1);
        let axis = (0..axes.len()).max_by_key(length).expect("it moves");
        let (slope, mut others) = (self.slopes[axis], self.clone());
        others.slopes[axis] = 0;
        let [low, high] = others.range(axes);
        // The other axes spread the crossing over a band, which is cut off one side at a time.
        let crossing = |first: i128| {
            let gap = bound - first;
            if slope > 0 { (gap - 1).div_euclid(slope) + 1 } else { (-gap).div_euclid(-slope) + 1 }
        };
        let at = [low, high].map(crossing).into_iter().find(|at| (1..axes[axis].extent.into()).contains(at));
        let at = at.filter(|_| BANDS * (high - low) <= length(&axis));
        Err(at.map(|at| Break { axis, at: at as u64, is_sharp: low == high }))
    }
}

#[derive(Clone, Copy)]
struct Break {
    axis: usize,
    /// The first position of the second part.
    at: u64,
    /// Whether no other axis has a say. At the end of a padded window's line, the place in the window does too.
    is_sharp: bool,
}

/// What is known of a value in one part.
enum Fact {
    Linear(Linear),
    Truth(bool),
    Nothing(Option<Break>),
}

pub fn separate(plan: &mut Plan, capacity: &Capacity) {
    for stage in std::mem::take(&mut plan.stages) {
        if !stage.loads().any(|load| load.spread.is_some()) {
            plan.stages.push(stage);
            continue;
        }
        for part in parts(stage, AxisRole::Kept, &plan.buffers, capacity) {
            let mut parts = parts(part.clone(), AxisRole::Reduced, &plan.buffers, capacity);
            let merge = (parts.len() > 1).then(|| hand_over(&part, &mut parts, &mut plan.buffers));
            plan.stages.extend(parts.into_iter().chain(merge).map(Stage::compacted));
        }
    }
}

/// `stage`, cut along the axes of one role.
fn parts(stage: Stage, role: AxisRole, buffers: &[Buffer], capacity: &Capacity) -> Vec<Stage> {
    let is_plain = stage.line().is_none()
        && stage.sinks.iter().all(|sink| matches!(sink.action, Action::Store(_) | Action::Check(_)));
    let buffers_bound =
        stage.loads().chain(stage.targets()).map(|it| (it.buffer, it.dtype)).collect::<FxHashSet<_>>().len();
    let has_room = buffers_bound + state_types(&stage).len() + 2 <= capacity.bindings;
    let may_cut = is_plain && (role == AxisRole::Kept || !stage.resident && has_room);
    let (mut waiting, mut parts) = (vec![stage], Vec::new());
    while let Some(mut stage) = waiting.pop() {
        let is_worth_it =
            may_cut && stage.points() >= capacity.launch_points && waiting.len() + parts.len() + 2 <= MOST_PARTS;
        // Where the arithmetic of addresses hides behind the loads, a band is not worth stages of its own.
        let mut breaks = stage.linearise(buffers, !capacity.computes_freely).into_iter();
        match breaks.find(|it| is_worth_it && stage.axes[it.axis].role == role) {
            Some(Break { axis, at, .. }) => {
                stage.note("the interior of a wrapped view is read as a plain one, and its borders apart");
                let extent = stage.axes[axis].extent;
                // Along a row, the shorter part takes as much more as leaves the longer one aligned.
                let is_row = extent >= 8 * ALIGNMENT && stage.loads().any(|load| load.strides[axis] == 1);
                let unit = if is_row && at.min(extent - at) < ALIGNMENT * 2 { ALIGNMENT } else { 1 };
                let at = if at < extent / 2 { at.next_multiple_of(unit) } else { at / unit * unit };
                waiting.extend([at..extent, 0..at].map(|range| stage.narrowed(axis, range)));
            }
            None => parts.push(stage),
        }
    }
    parts
}

fn state_types(stage: &Stage) -> indexmap::IndexSet<Ty> {
    stage.folds.iter().flat_map(|fold| fold.reducer.stored_fields()).map(|(_, ty)| ty).collect()
}

/// Has `parts` of the rows of `whole` store their states, and gives the stage that merges those and feeds the rows' sinks.
fn hand_over(whole: &Stage, parts: &mut [Stage], buffers: &mut Vec<Buffer>) -> Stage {
    let (types, first, slots, rows) =
        (state_types(whole), buffers.len(), parts.len() as u64, whole.count(AxisRole::Kept));
    buffers.extend(types.iter().map(|_| Buffer { role: Role::Temporary, bytes: 0 }));
    let slot_axis = whole.axes(AxisRole::Reduced).next().expect("it was cut along one");
    let mut merge = whole.axes(AxisRole::Reduced).fold(whole.clone(), |stage, axis| stage.narrowed(axis, 0..1));
    merge.axes[slot_axis].extent = slots;
    merge.sinks.retain(|sink| sink.per == Per::Row);
    parts.iter_mut().for_each(|part| part.sinks.retain(|sink| sink.per == Per::Point));
    for (number, Fold { reducer, .. }) in whole.folds.iter().enumerate() {
        let mut args = reducer.identity(&mut merge.ir);
        for (field, ty) in reducer.stored_fields() {
            let (buffer, size) = (first + types.get_index_of(&ty).expect("it has all types"), ty.dtype().size() as u64);
            let to =
                Access::new(buffer, ty.dtype(), (buffers[buffer].bytes / size) as i64, whole.dense(AxisRole::Kept));
            buffers[buffer].bytes += (slots * rows * size).next_multiple_of(16);
            for (part, slot) in parts.iter_mut().zip(0..) {
                let value = part.operand(Operand::Result { fold: number, field }, ty);
                part.sinks.push(Sink::store(
                    value,
                    Access { offset: to.offset + slot * rows as i64, ..to.clone() },
                    Per::Row,
                ));
            }
            let mut all = to;
            all.strides[slot_axis] = rows as i64;
            args[field] = merge.operand(Operand::Load(all), ty);
        }
        parts.iter_mut().for_each(|part| part.folds[number].reducer = Reducer::new(Partial(reducer.clone())));
        merge.folds[number] = Fold { reducer: Reducer::new(Merging(reducer.clone())), args, phase: 0 };
    }
    merge
}

impl Stage {
    fn operand(&mut self, operand: Operand, ty: Ty) -> Val {
        let number = self.operands.iter().position(|other| *other == operand).unwrap_or(self.operands.len());
        self.operands.extend((number == self.operands.len()).then_some(operand));
        self.ir.input(number, ty)
    }

    fn narrowed(&self, axis: usize, range: std::ops::Range<u64>) -> Stage {
        let mut stage = self.clone();
        stage.axes[axis].extent = range.end - range.start;
        stage.move_operands(|offset, strides| {
            *offset = offset.wrapping_add(strides[axis].wrapping_mul(range.start as i64))
        });
        stage
    }

    /// Decides the comparisons of positions that it can, and makes a strided read of each gather whose displacement is
    /// then linear. It gives the breaks that would settle more displacements.
    fn linearise(&mut self, buffers: &[Buffer], in_bands: bool) -> Vec<Break> {
        let roots: Vec<Val> = self.roots().copied().collect();
        // For each value: what is known, what stands for it, and unless it needs data, a break in its formula.
        let (mut known, mut breaks) =
            (rustc_hash::FxHashMap::<Val, (Fact, Val, Result<Option<Break>, ()>)>::default(), Vec::new());
        // The points that fill up the last block of a line count too, and tell themselves apart by their positions.
        let mut axes = self.axes.to_vec();
        if let Some(line) = self.line() {
            axes[line.axis].extent = axes[line.axis].extent.next_multiple_of(line.block);
        }
        for value in self.ir.reachable(&roots) {
            let node = self.ir.node(value);
            let (args, made): (Vec<&Fact>, Vec<Val>) =
                node.args().iter().map(|arg| (&known[arg].0, known[arg].1)).unzip();
            let own = self.know(node, &args, &axes);
            let needs_data = self.operand_of(value).is_some() && matches!(own, Fact::Nothing(_));
            let mut first_break = node
                .args()
                .iter()
                .try_fold(None, |first, arg| Ok(first.or(known[arg].2?)))
                .and_then(|it| if needs_data { Err(()) } else { Ok(it) });
            let made = match (&own, node.op, &args[..]) {
                (&Fact::Truth(truth), ..) => self.ir.bool(truth),
                (_, Op::Array(ArrayOp::Gather), [_, Fact::Linear(by)])
                    if let Some(read) = self.strided(node, by, buffers) =>
                {
                    read
                }
                (_, Op::Array(ArrayOp::Gather), _) => {
                    breaks.extend(known[&node.args()[1]].2.ok().flatten());
                    self.ir.remake(value, &made)
                }
                _ => self.ir.remake(value, &made),
            };
            first_break = match own {
                Fact::Nothing(own) => first_break.map(|earlier| earlier.or(own.filter(|it| it.is_sharp || in_bands))),
                Fact::Linear(_) | Fact::Truth(_) => Ok(None),
            };
            known.insert(value, (own, made, first_break));
        }
        self.roots_mut().for_each(|root| *root = known[root].1);
        let passes = self.ir.bool(true);
        self.sinks.retain(|sink| !matches!(sink.action, Action::Check(_)) || sink.values[0] != passes);
        breaks
    }

    /// What follows for a node from what is known of its operands.
    fn know(&self, node: Node, args: &[&Fact], axes: &[Axis]) -> Fact {
        let still = |first| Linear { first, slopes: vec![0; axes.len()] };
        let is_integer = !node.ty.is_float() && node.ty != Ty::Bool;
        let choice =
            |decided: Result<bool, _>, [under, over]: [Linear; 2]| decided.map(|it| if it { under } else { over });
        let linear = match (node.op, args) {
            (Op::Const(bits), _) if node.ty == Ty::Bool => return Fact::Truth(bits != 0),
            (Op::Const(bits), _) if is_integer => Ok(still(Scalar { ty: node.ty, bits }.to_int())),
            (Op::Input(operand), _) if is_integer => match &self.operands[operand as usize] {
                Operand::Size(size) => Ok(still(size.to_int())),
                Operand::Index { offset, strides } => {
                    Ok(Linear { first: (*offset).into(), slopes: strides.iter().map(|&by| by.into()).collect() })
                }
                Operand::Load(_) | Operand::Number(_) | Operand::Result { .. } => Err(None),
            },
            (Op::Lt | Op::Le, [Fact::Linear(a), Fact::Linear(b)]) => {
                return a
                    .plus(b, -1)
                    .is_under((node.op == Op::Le).into(), axes)
                    .map_or_else(Fact::Nothing, Fact::Truth);
            }
            (Op::Not, [Fact::Truth(a)]) => return Fact::Truth(!a),
            (Op::And | Op::Or, [Fact::Truth(a), Fact::Truth(b)]) => {
                return Fact::Truth(if node.op == Op::And { a & b } else { a | b });
            }
            (Op::Select, [Fact::Truth(true), Fact::Linear(a), _] | [Fact::Truth(false), _, Fact::Linear(a)]) => {
                Ok(a.clone())
            }
            (Op::Cast, [Fact::Linear(a)]) if is_integer => Ok(a.clone()),
            (Op::Neg, [Fact::Linear(a)]) => a.times(-1).ok_or(None),
            (Op::Abs, [Fact::Linear(a)]) => choice(a.is_under(0, axes), [still(0).plus(a, -1), a.clone()]),
            (op, [Fact::Linear(a), Fact::Linear(b)]) => match (op, a.constant(), b.constant()) {
                (Op::Add, ..) => Ok(a.plus(b, 1)),
                (Op::Sub, ..) => Ok(a.plus(b, -1)),
                (Op::Mul, Some(factor), _) => b.times(factor).ok_or(None),
                (Op::Mul, _, Some(factor)) => a.times(factor).ok_or(None),
                (Op::Min, ..) => choice(a.plus(b, -1).is_under(0, axes), [a.clone(), b.clone()]),
                (Op::Max, ..) => choice(a.plus(b, -1).is_under(0, axes), [b.clone(), a.clone()]),
                (Op::Mod, _, Some(period @ 1..)) => {
                    let [least, most] = a.range(axes).map(|end| end.div_euclid(period));
                    let wraps = a.is_under((least + 1) * period, axes).map_err(|at| at.filter(|_| most - least <= 2));
                    wraps.map(|_| a.plus(b, -least))
                }
                _ => Err(None),
            },
            _ => Err(None),
        };
        let fits = |linear: &Linear| linear.range(axes).iter().all(|&end| Scalar::int(node.ty, end).to_int() == end);
        linear
            .map_or_else(Fact::Nothing, |linear| if fits(&linear) { Fact::Linear(linear) } else { Fact::Nothing(None) })
    }

    /// A gather whose displacement is linear as a plain read, unless that could leave its bounds.
    fn strided(&mut self, gather: Node, by: &Linear, buffers: &[Buffer]) -> Option<Val> {
        let base = self.operand_of(gather.args()[0])?.load()?.clone();
        let place =
            Linear { first: base.offset.into(), slopes: base.strides.iter().map(|&stride| stride.into()).collect() }
                .plus(by, 1);
        let ([low, high], [first, last], spread) = (by.range(&self.axes), place.range(&self.axes), base.spread?);
        let elements = buffers[base.buffer].bytes / base.dtype.size() as u64;
        (low >= spread.low.into() && high <= spread.high.into() && first >= 0 && last < elements.into())
            .then_some(())?;
        let strides: Strides = place
            .slopes
            .iter()
            .zip(&self.axes)
            .map(|(&slope, axis)| if axis.extent > 1 { slope as i64 } else { 0 })
            .collect();
        Some(self.operand(Operand::Load(Access::new(base.buffer, base.dtype, place.first as i64, strides)), gather.ty))
    }
}
