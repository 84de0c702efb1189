//! From scalar formulas to bytecode: hoisting, and choosing rules.

mod allocate;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::block::Block;
use super::code::{Class, Code, Lanes, Site};
use super::effect::Effect;
use super::kernel::{Kernel, Reg};
use super::narrow_rows::NarrowRows;
use super::rows::RowKernel;
use super::rules::narrow::{self, Source};
use super::rules::{Pattern, rules_for};
use crate::ir::{Ir, Node, Op, Ty, Val};

/// How often a value changes. It is computed in the code of its level, and kept in a register for the levels after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    Setup,
    /// Once for each row, when this many phases are done.
    Row(usize),
    Always,
}

/// What an `Op::Input` stands for. See the instruction of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    Register(Reg),
    Number(usize),
    Corner {
        offset: i64,
        strides: Vec<i64>,
        slot: usize,
    },
    Ramp {
        block: Block,
        strides: [i64; 2],
    },
    Load {
        site: Site,
        slot: usize,
    },
    /// These are no values, but the bases of the `ArrayOp::Gather`s that stand for their instructions.
    Spread,
    Shift(usize),
}

/// What a piece of code is for.
#[derive(Default)]
pub struct Goals {
    /// Values to leave in registers. The code sees the registers' old values throughout.
    pub keep: Vec<(Val, Reg)>,
    /// For each slot, the values to store. All of a slot's loads come first.
    pub stores: Vec<Vec<(Val, Site)>>,
    pub folds: Vec<RowFold>,
    pub effects: Vec<Effecting>,
}

/// An effect, and the values that it takes from the lanes of a block.
pub struct Effecting {
    pub effect: Effect,
    pub operands: Vec<Val>,
    pub block: Block,
    pub slot: usize,
}

/// The reduction of each row of some values into a register, which later ones may name as a leaf.
pub struct RowFold {
    pub kernel: RowKernel,
    pub operands: Vec<Val>,
    pub out: Reg,
}

#[derive(Default)]
pub struct Assembler {
    pub ir: Ir,
    pub registers: Vec<Class>,
    /// The types of the results of each operation along an axis.
    pub lines: FxHashMap<u32, Vec<Ty>>,
    /// The blocks of the leaves that have other lanes than the pass's own block has.
    blocks: FxHashMap<Block, Lanes>,
    leaves: IndexSet<(Leaf, Level), FxBuildHasher>,
    /// Each value's level, and which lanes it needs.
    traits: FxHashMap<Val, (Level, Lanes)>,
    hoisted: FxHashMap<Val, Reg>,
    /// What the code of each level owes to later ones.
    owed: FxHashMap<Level, Vec<(Val, Reg)>>,
    /// The registers that hold nothing from one piece of code to the next, and those of them that are free now.
    scratch: Vec<Reg>,
    free: FxHashMap<Class, Vec<Reg>>,
}

type Operands = SmallVec<[Val; 8]>;

enum Step<'a> {
    Compute(Val, Option<Kernel>, Operands),
    Store(Val, &'a Site, usize),
    Fold(&'a RowFold, Operands),
    Effect(&'a Effecting, Operands),
}

/// The values that one piece of code computes, and how many others use each. A goal counts as two.
type Users = FxHashMap<Val, usize>;

/// How a value is computed, and the loads and stores that this takes, with those of the values that only it uses.
struct Choice {
    kernel: Option<Kernel>,
    operands: Operands,
    cost: usize,
}

type Choices = FxHashMap<Val, Choice>;

/// What storing a result and dispatching its instruction cost, in loads.
const RESULT_COST: usize = 3;

impl Assembler {
    pub fn of(block: Block) -> Assembler {
        let other = match block.rows.axis {
            Some(_) => (block.of_rows(), Lanes::OfRows),
            None => (block.with_halo(), Lanes::WithHalo),
        };
        Assembler { blocks: FxHashMap::from_iter([other]), ..Assembler::default() }
    }

    pub fn leaf(&mut self, leaf: Leaf, ty: Ty, level: Level) -> Val {
        let number = self.leaves.insert_full((leaf, level)).0;
        self.ir.input(number, ty)
    }

    /// A register that keeps its value until code sets it.
    pub fn register(&mut self, class: Class) -> Reg {
        self.registers.push(class);
        self.registers.len() - 1
    }

    /// How row kernels repeat `op` over `value` in narrow lanes, if they can.
    pub fn narrow_rows(&mut self, op: Op, value: Val) -> Option<NarrowRows> {
        NarrowRows::of(&mut self.ir, op, value, |leaf| source(&self.leaves[leaf].0))
    }

    /// The code of `level`. All code of later levels must be assembled first.
    pub fn hoisted_to(&mut self, level: Level) -> Code {
        let keep = self.owed.remove(&level).unwrap_or_default();
        self.assemble_at(level, &Goals { keep, ..Goals::default() })
    }

    pub fn assemble(&mut self, goals: &Goals) -> Code {
        self.assemble_at(Level::Always, goals)
    }

    /// Code that can run in the middle of other code, as they share no scratch register.
    pub fn assemble_apart(&mut self, goals: &Goals) -> Code {
        let scratch = std::mem::take(&mut self.scratch);
        let code = self.assemble(goals);
        self.scratch = scratch;
        code
    }

    fn assemble_at(&mut self, level: Level, goals: &Goals) -> Code {
        let mut roots: Vec<Val> = goals.keep.iter().map(|goal| goal.0).collect();
        let (ir, leaves) = (&mut self.ir, &self.leaves);
        let mut narrowed = |value, site: &Site| {
            let value = narrow::narrowed(ir, value, site.access.dtype, |leaf| source(&leaves[leaf].0));
            // A store rounds or wraps by itself.
            if ir.node(value).op == Op::Narrow(site.access.dtype) { ir.node(value).args()[0] } else { value }
        };
        let stores: Vec<Vec<(Val, &Site)>> = goals
            .stores
            .iter()
            .map(|slot| slot.iter().map(|(value, site)| (narrowed(*value, site), site)).collect())
            .collect();
        roots.extend(stores.iter().flatten().map(|goal| goal.0));
        roots.extend(goals.folds.iter().flat_map(|fold| &fold.operands));
        roots.extend(goals.effects.iter().flat_map(|effect| &effect.operands));
        let users = self.survey(level, &roots);
        let (mut steps, mut choices) = (Vec::new(), Choices::default());
        for value in self.ir.reachable(&roots).into_iter().filter(|value| users.contains_key(value)) {
            choices.insert(value, self.cheapest(value, &users, &choices));
        }
        goals.keep.iter().for_each(|goal| self.select(goal.0, &mut choices, &mut steps));
        let mut computed = |operands: &[Val], steps: &mut Vec<_>| -> Operands {
            operands.iter().for_each(|&operand| self.select(operand, &mut choices, steps));
            operands.iter().map(|&operand| self.same_bits(operand)).collect()
        };
        for fold in &goals.folds {
            let operands = computed(&fold.operands, &mut steps);
            steps.push(Step::Fold(fold, operands));
        }
        for effect in &goals.effects {
            let operands = computed(&effect.operands, &mut steps);
            steps.push(Step::Effect(effect, operands));
        }
        for (slot, stores) in stores.iter().enumerate() {
            stores.iter().for_each(|goal| self.select(goal.0, &mut choices, &mut steps));
            steps.extend(stores.iter().map(|(value, site)| Step::Store(self.same_bits(*value), site, slot)));
        }
        self.allocate(&steps, &goals.keep)
    }

    /// The value under any operations that leave its bits as they are.
    fn same_bits(&self, mut value: Val) -> Val {
        loop {
            let node = self.ir.node(value);
            let whole = |ty: Ty| !ty.is_float() && ty.bytes() == node.ty.bytes();
            match node.op {
                Op::Opaque | Op::Bitcast => {}
                Op::Cast if node.ty != Ty::Bool && whole(node.ty) && whole(self.ir.ty(node.args()[0])) => {}
                _ => return value,
            }
            value = node.args()[0];
        }
    }

    fn leaf_of(&self, value: Val) -> Option<&(Leaf, Level)> {
        if let Op::Input(number) = self.ir.node(value).op { Some(&self.leaves[number as usize]) } else { None }
    }

    fn lanes_of(&self, leaf: &Leaf) -> Lanes {
        match leaf {
            Leaf::Register(register) => self.registers[*register].lanes,
            Leaf::Number(_) | Leaf::Corner { .. } => Lanes::Uniform,
            Leaf::Load { site, .. } if site.access.spread.is_none() && site.block.is_uniform(&site.access.strides) => {
                Lanes::Uniform
            }
            Leaf::Load { site: Site { block, .. }, .. } | Leaf::Ramp { block, .. } => {
                self.blocks.get(block).copied().unwrap_or(Lanes::All)
            }
            Leaf::Spread | Leaf::Shift(_) => Lanes::All,
        }
    }

    fn survey(&mut self, level: Level, roots: &[Val]) -> Users {
        let mut users = Users::default();
        for value in self.ir.reachable(roots) {
            let node = self.ir.node(value);
            let traits = match self.leaf_of(value) {
                Some((leaf, level)) => (*level, self.lanes_of(leaf)),
                None => node
                    .args()
                    .iter()
                    .map(|arg| self.traits[arg])
                    .fold((Level::Setup, Lanes::Uniform), |a, b| (a.0.max(b.0), a.1.max(b.1))),
            };
            self.traits.insert(value, traits);
            let held = matches!(self.leaf_of(value), Some((Leaf::Register(_), _)));
            if traits.0 == level && !held && self.same_bits(value) == value {
                users.insert(value, 0);
                let mut args: Operands = node.args().iter().map(|&arg| self.same_bits(arg)).collect();
                args.dedup();
                args.into_iter().for_each(|arg| _ = users.entry(arg).and_modify(|count| *count += 1));
            }
        }
        roots.iter().for_each(|&root| _ = users.entry(self.same_bits(root)).and_modify(|count| *count += 2));
        users
    }

    /// Adds the steps for `root`, depth first, which keeps few registers busy.
    fn select(&self, root: Val, choices: &mut Choices, steps: &mut Vec<Step<'_>>) {
        let mut stack = vec![(self.same_bits(root), None)];
        while let Some((value, chosen)) = stack.pop() {
            if let Some((kernel, operands)) = chosen {
                steps.push(Step::Compute(value, kernel, operands));
            } else if let Some(Choice { kernel, operands, .. }) = choices.remove(&value) {
                stack.push((value, Some((kernel, operands.clone()))));
                stack.extend(operands.iter().rev().map(|&operand| (operand, None)));
            }
        }
    }

    /// The best rule for `value`, given the choices for all that it depends on.
    fn cheapest(&self, value: Val, users: &Users, choices: &Choices) -> Choice {
        let node = self.ir.node(value);
        let choice = |kernel, operands: Operands| {
            let own = operands.iter().filter(|&operand| users.get(operand) == Some(&1));
            let cost = RESULT_COST + operands.len() + own.map(|operand| choices[operand].cost).sum::<usize>();
            Choice { kernel, operands, cost }
        };
        let matched = rules_for(node.op, node.ty).iter().filter_map(|rule| {
            let mut found = Match {
                types: rule.operands,
                operands: smallvec::smallvec![None; rule.operands.len()],
                inner: SmallVec::new(),
            };
            self.matches(&rule.pattern, value, users, &mut found).then_some(())?;
            // What a rule absorbs must be needed nowhere else, or be trivial, as it would be computed twice.
            let mut absorbed = found.inner;
            absorbed.sort_unstable();
            absorbed.dedup();
            let uses = |user: &&Val, used| self.ir.node(**user).args().iter().any(|&arg| self.same_bits(arg) == used);
            let private = |&used: &Val| {
                used == value
                    || is_trivial(self.ir.node(used))
                    || users[&used] == absorbed.iter().filter(|user| uses(user, used)).count()
            };
            absorbed
                .iter()
                .all(private)
                .then(|| choice(Some(rule.kernel), found.operands.into_iter().flatten().collect()))
        });
        let best = matched.min_by_key(|choice| choice.cost);
        // The first operand of an array's operation only says where it works.
        let args = if let Op::Array(_) = node.op { self.ir.items(node.args()[1]) } else { node.args().into() };
        best.unwrap_or_else(|| choice(None, args.into_iter().map(|arg| self.same_bits(arg)).collect()))
    }

    /// It recurses over the pattern, which is a few levels deep.
    fn matches(&self, pattern: &Pattern, value: Val, users: &Users, found: &mut Match) -> bool {
        let (ty, value) = (self.ir.ty(value), self.same_bits(value));
        let (op, patterns) = match pattern {
            Pattern::Operand(at) => {
                return found.types[*at] == ty && *found.operands[*at].get_or_insert(value) == value;
            }
            Pattern::Node(op, patterns) => (*op, patterns),
        };
        let node = self.ir.node(value);
        if node.op != op || node.ty != ty || !users.contains_key(&value) {
            return false;
        }
        found.inner.push(value);
        let before = found.clone();
        let mut args: SmallVec<[Val; 3]> = node.args().into();
        for _ in 0..if op.commutes() { 2 } else { 1 } {
            if patterns.iter().zip(&args).all(|(pattern, &arg)| self.matches(pattern, arg, users, found)) {
                return true;
            }
            args.reverse();
            found.clone_from(&before);
        }
        false
    }
}

/// Whether a node takes less time than a load of it would.
fn is_trivial(node: Node) -> bool {
    matches!(node.op, Op::Abs | Op::Lt) || node.op == Op::Sub && !node.ty.is_float()
}

fn source(leaf: &Leaf) -> Source {
    match leaf {
        Leaf::Load { site, .. } => Source::Load(site.access.dtype),
        Leaf::Number(_) => Source::Number,
        Leaf::Register(_) | Leaf::Corner { .. } | Leaf::Ramp { .. } | Leaf::Spread | Leaf::Shift(_) => Source::Other,
    }
}

impl Step<'_> {
    fn operands(&self) -> &[Val] {
        match self {
            Step::Compute(_, _, operands) | Step::Fold(_, operands) | Step::Effect(_, operands) => operands,
            Step::Store(value, ..) => std::slice::from_ref(value),
        }
    }
}

/// A pattern, matched so far.
#[derive(Clone)]
struct Match {
    types: &'static [Ty],
    operands: SmallVec<[Option<Val>; 8]>,
    /// The nodes that it covers.
    inner: Operands,
}
