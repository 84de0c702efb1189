//! The reductions of one pass while they are being rewritten, each as a formula of reductions that need no result.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Refusal;
use super::family::Family;
use super::monotonic::is_costly_and_rising;
use crate::dtype::DType;
use crate::graph::Leaf;
use crate::ir::{Ir, Op, Val};
use crate::plan::steps::Siblings;
use crate::plan::task::{Job, TaskId, Tasks};
use crate::reducer::{Meaning, Reducer, Steps};

/// What a value depends on.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// Whether it changes along a row.
    pub varies: bool,
    /// Whether it needs a result of this pass.
    pub late: bool,
}

#[derive(Default)]
pub struct Rewritten {
    /// Each member's formula, and what was done to it.
    pub formulas: IndexMap<TaskId, (Val, Option<&'static str>)>,
    /// The members whose formulas are only guesses, and whether a row fails the check of any.
    pub doubtful: IndexSet<TaskId>,
    pub doubt: Option<Val>,
    /// The members that are left for a later pass: why, or nothing if they only wait for another such.
    pub refused: IndexMap<TaskId, Option<Refusal>>,
}

pub struct Group<'a> {
    pub siblings: Siblings<'a>,
    pub families: Vec<Family>,
    /// The reductions of this pass: the members that stay as they are, and every task from number `first_new`.
    unchanged: FxHashSet<TaskId>,
    first_new: TaskId,
    traits: FxHashMap<Val, Traits>,
    /// For the member at hand: the conditions under which its formula may be wrong, and what was done to it.
    doubts: Vec<Val>,
    pub note: Option<&'static str>,
}

impl<'a> Group<'a> {
    pub fn new(tasks: &'a mut Tasks, member: TaskId) -> Group<'a> {
        Group {
            first_new: tasks.list.len(),
            siblings: Siblings::new(tasks, member),
            families: Vec::new(),
            unchanged: FxHashSet::default(),
            traits: FxHashMap::default(),
            doubts: Vec::new(),
            note: None,
        }
    }

    /// Rewrites `members`, which are in order. It only adds tasks, so what it gives can be dropped.
    pub fn take(mut self, members: &[TaskId]) -> Rewritten {
        let mut rewritten = Rewritten::default();
        for &id in members {
            let (task, needs) = (self.tasks().list[id].clone(), self.tasks().needs(id));
            let Job::Reduce(reducer) = &task.job else { continue };
            if needs.iter().any(|need| rewritten.refused.contains_key(need)) {
                rewritten.refused.insert(id, None);
                continue;
            }
            let args =
                self.siblings.tasks.substitute(&task.values, |_, source, _| Some(rewritten.formulas.get(&source)?.0));
            let (formula, doubts) = (self.formula(id, reducer, &args), std::mem::take(&mut self.doubts));
            match (formula, self.note.take()) {
                (Ok(formula), note) => _ = rewritten.formulas.insert(id, (formula, note)),
                (Err(why), _) => {
                    rewritten.refused.insert(id, Some(why));
                    continue;
                }
            }
            if !doubts.is_empty() || needs.iter().any(|need| rewritten.doubtful.contains(need)) {
                rewritten.doubtful.insert(id);
                rewritten.doubt = rewritten.doubt.into_iter().chain(doubts).reduce(|a, b| self.ir().or(a, b));
            }
        }
        std::mem::take(&mut self.families).into_iter().for_each(|family| family.close(&mut self));
        rewritten
    }

    fn formula(&mut self, id: TaskId, reducer: &Reducer, args: &[Val]) -> Result<Val, Refusal> {
        let (late, float) =
            (args.iter().any(|&arg| self.traits(arg).late), self.ir().ty(args[args.len() - 1]).is_float());
        let first = self.ir().node(args[0]);
        match (reducer.meaning(), late) {
            (Meaning::SquaredDeviations, _) => self.squared_deviations(args[0], args[1]),
            (Meaning::Repeats(Op::Add), true) if float => self.sum(args[0]),
            (Meaning::Repeats(op @ (Op::Min | Op::Max)), true) => self.extremum(op, args[0]),
            (Meaning::EuclideanNorm, true) => self.norm(args[0]),
            (_, true) => {
                Err("needs an earlier result inside a reduction that is not a sum of floats, a norm or an extremum")
            }
            (Meaning::Repeats(Op::Add), _) if let Some((value, op, by)) = self.scaled_narrow(args[0]) => {
                let sum = self.siblings.repeat(Op::Add, value);
                Ok(self.ir().apply(op, &[sum, by]))
            }
            (Meaning::Repeats(op @ (Op::Min | Op::Max)), _) if is_costly_and_rising(first.op) => {
                Ok(self.at_the_ends(op, first.args()[0], &[(args[0], first.args()[0])]))
            }
            _ => {
                self.unchanged.insert(id);
                Ok(self.siblings.know(id))
            }
        }
    }

    pub fn tasks(&self) -> &Tasks {
        self.siblings.tasks
    }

    pub fn ir(&mut self) -> &mut Ir {
        self.siblings.ir()
    }

    /// Has a row fall back to the formula as written unless `condition` holds.
    pub fn require(&mut self, condition: Val) {
        let doubt = self.ir().not(condition);
        if doubt != self.ir().bool(false) {
            self.doubts.push(doubt);
        }
    }

    pub fn traits(&mut self, value: Val) -> Traits {
        if !self.traits.contains_key(&value) {
            for value in self.ir().reachable(&[value]) {
                let (space, node) = (&self.siblings.space, self.tasks().graph.ir.node(value));
                let own =
                    self.tasks().leaf_of(value).and_then(Leaf::read).map_or(Traits::default(), |(source, read)| {
                        Traits {
                            varies: read
                                .strides(space.shape.len())
                                .iter()
                                .zip(&space.reduced)
                                .any(|(&by, &is)| is && by != 0),
                            late: source >= self.first_new || self.unchanged.contains(&source),
                        }
                    });
                let both = |a: Traits, b: Traits| Traits { varies: a.varies || b.varies, late: a.late || b.late };
                let traits = node.args().iter().map(|arg| self.traits[arg]).fold(own, both);
                self.traits.insert(value, traits);
            }
        }
        self.traits[&value]
    }

    /// The read that a value is, or is a cast of, with its type in memory.
    pub fn loaded(&self, value: Val) -> Option<(Val, DType)> {
        let node = self.tasks().graph.ir.node(value);
        let read = if node.op == Op::Cast { node.args()[0] } else { value };
        let source = &self.tasks().list[self.tasks().leaf_of(read)?.read()?.0];
        (source.job != Job::Index).then_some((read, source.dtype))
    }

    /// A float as a narrow element, an operation and a constant. No sum of such elements or of their squares leaves
    /// the range, so the constant can be applied once, afterwards.
    pub fn scaled_narrow(&self, value: Val) -> Option<(Val, Op, Val)> {
        let (ir, node) = (&self.tasks().graph.ir, self.tasks().graph.ir.node(value));
        let (Op::Mul | Op::Div, true, &[inner, by]) = (node.op, node.ty.is_float(), node.args()) else { return None };
        let (dtype, scale) = (self.loaded(inner)?.1, ir.as_constant(by)?.to_float().abs());
        (dtype.size() <= 2 && dtype != DType::BF16 && (1e-9..1e9).contains(&scale)).then_some((inner, node.op, by))
    }
}
