//! From scalar formulas to bytecode: hoisting, choosing rules, and allocating registers.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::block::Block;
use super::code::{Class, Code, Instruction, Lanes, Site};
use super::effect::Effect;
use super::kernel::{Kernel, Reg};
use super::rows::RowKernel;
use super::rules::narrow::{self, Source};
use super::rules::{Pattern, copying, narrowing, rules_for, widening};
use crate::ir::{ArrayOp, Ir, Op, Ty, Val};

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
    /// No value, but the base of an `ArrayOp::Gather` that stands for this instruction.
    Spread,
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
    /// The block whose leaves have a lane for each row of the pass's own.
    pub of_rows: Option<Block>,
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
type Registers = SmallVec<[Reg; 4]>;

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
    pub fn leaf(&mut self, leaf: Leaf, ty: Ty, level: Level) -> Val {
        let number = self.leaves.insert_full((leaf, level)).0;
        self.ir.input(number, ty)
    }

    /// A register that keeps its value until code sets it.
    pub fn register(&mut self, class: Class) -> Reg {
        self.registers.push(class);
        self.registers.len() - 1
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
        let mut narrowed =
            |value, site: &Site| narrow::narrowed(ir, value, site.access.dtype, |leaf| source(&leaves[leaf].0));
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
            Leaf::Load { site: Site { block, .. }, .. } | Leaf::Ramp { block, .. } if Some(*block) == self.of_rows => {
                Lanes::OfRows
            }
            Leaf::Load { .. } | Leaf::Ramp { .. } | Leaf::Spread => Lanes::All,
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
            // What a rule absorbs must be needed nowhere else, or it would be computed twice.
            let mut absorbed = found.inner;
            absorbed.sort_unstable();
            absorbed.dedup();
            let uses = |user: &&Val, used| self.ir.node(**user).args().iter().any(|&arg| self.same_bits(arg) == used);
            let private =
                |&used: &Val| used == value || users[&used] == absorbed.iter().filter(|user| uses(user, used)).count();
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

    fn class(&self, value: Val) -> Class {
        let size = narrow::lane_bytes(&self.ir, value, |leaf| source(&self.leaves[leaf].0));
        Class { size, lanes: self.traits[&value].1 }
    }

    fn take(&mut self, class: Class) -> Reg {
        self.free.entry(class).or_default().pop().unwrap_or_else(|| {
            let register = self.register(class);
            self.scratch.push(register);
            register
        })
    }

    fn release(&mut self, register: Reg) {
        self.free.entry(self.registers[register]).or_default().push(register);
    }

    /// Where `value` is: in this code's own registers, or in one that an earlier level is to fill.
    fn locate(&mut self, value: Val, local: &FxHashMap<Val, Reg>) -> Reg {
        if let Some(&register) = local.get(&value).or(self.hoisted.get(&value)) {
            return register;
        }
        if let Some((Leaf::Register(register), _)) = self.leaf_of(value) {
            return *register;
        }
        let register = self.register(self.class(value));
        self.hoisted.insert(value, register);
        self.owed.entry(self.traits[&value].0).or_default().push((value, register));
        register
    }

    fn allocate(&mut self, steps: &[Step<'_>], keep: &[(Val, Reg)]) -> Code {
        self.free.clear();
        self.scratch.clone().into_iter().rev().for_each(|register| self.release(register));
        let mut last_use: FxHashMap<Val, usize> = FxHashMap::default();
        for (at, step) in steps.iter().enumerate() {
            last_use.extend(step.operands().iter().map(|&operand| (operand, at)));
        }
        last_use.extend(keep.iter().map(|goal| (self.same_bits(goal.0), usize::MAX)));

        let (mut code, mut local, mut lines) =
            (Code::new(), FxHashMap::default(), FxHashMap::<_, Registers>::default());
        for (at, step) in steps.iter().enumerate() {
            let args: SmallVec<[Reg; 4]> =
                step.operands().iter().map(|&operand| self.locate(operand, &local)).collect();
            match *step {
                // One instruction gives all the results, each of which waits in its register for its own step.
                Step::Compute(value, ..) if let Op::Array(ArrayOp::Along(line, result)) = self.ir.node(value).op => {
                    let outs = lines.entry((line, self.ir.node(value).args()[1])).or_insert_with(|| {
                        let classes: Vec<Class> = self.lines[&line].iter().map(|ty| Class::whole(ty.bytes())).collect();
                        let outs: Registers = classes.into_iter().map(|class| self.take(class)).collect();
                        self.on_all_lanes(args, &mut code, |args| Instruction::Along {
                            line,
                            args,
                            outs: outs.clone(),
                        });
                        outs
                    });
                    local.insert(value, outs[usize::from(result)]);
                }
                Step::Compute(value, kernel, _) => {
                    let out = self.take(self.class(value));
                    self.compute(value, out, kernel, args, &mut code);
                    local.insert(value, out);
                }
                Step::Fold(&RowFold { kernel, out, .. }, _) => {
                    self.on_all_lanes(args, &mut code, |args| Instruction::Fold { out, kernel, args });
                }
                Step::Effect(&Effecting { effect, block, slot, .. }, _) => {
                    self.on_all_lanes(args, &mut code, |args| Instruction::Effect { effect, args, block, slot });
                }
                Step::Store(value, site, slot) => {
                    let unshared = local.contains_key(&value) && last_use[&value] == at;
                    self.store(args[0], unshared, site, slot, &mut code);
                }
            }
            for operand in step.operands().iter().filter(|operand| last_use[operand] == at) {
                local.remove(operand).into_iter().for_each(|register| self.release(register));
            }
        }

        // Each kept value gets a scratch register to itself, and these all change places with their targets at the end.
        let (mut swaps, mut claimed) = (Code::new(), FxHashSet::default());
        for &(value, target) in keep {
            let (value, class) = (self.same_bits(value), self.registers[target]);
            let mut from = self.locate(value, &local);
            if !(local.contains_key(&value) && self.registers[from] == class && claimed.insert(from)) {
                let out = self.take(class);
                code.push(Instruction::Kernel { out, kernel: copying(class.size), args: [from][..].into() });
                from = out;
            }
            swaps.push(Instruction::Swap(from, target));
        }
        code.extend(swaps);
        code
    }

    fn compute(&mut self, value: Val, out: Reg, kernel: Option<Kernel>, args: SmallVec<[Reg; 4]>, code: &mut Code) {
        let node = self.ir.node(value);
        let instruction = match (kernel, node.op, self.leaf_of(value).map(|leaf| leaf.0.clone())) {
            (Some(kernel), ..) => Instruction::Kernel { out, kernel, args },
            (_, Op::Const(bits), _) => Instruction::Constant { out, bits },
            (_, _, Some(Leaf::Number(number))) => Instruction::Number { out, number },
            (_, _, Some(Leaf::Corner { offset, strides, slot })) => Instruction::Corner { out, offset, strides, slot },
            (_, _, Some(Leaf::Ramp { block, strides })) => Instruction::Ramp { out, block, strides },
            (_, _, Some(Leaf::Load { site, slot })) => return self.load((site, slot), value, out, args, code),
            (_, Op::Array(ArrayOp::Gather), _)
                if let Some((Leaf::Load { site, slot }, _)) = self.leaf_of(node.args()[0]) =>
            {
                return self.load((site.clone(), *slot), value, out, args, code);
            }
            (_, Op::Array(ArrayOp::Gather), _) => Instruction::Spread { out, from: args[0] },
            (_, op, _) => unreachable!("there is no rule for {op:?} on {:?}", node.ty),
        };
        code.push(instruction);
    }

    /// Loads `value`, or if `args` has a displacement, gathers it.
    fn load(&mut self, (site, slot): (Site, usize), value: Val, out: Reg, args: Registers, code: &mut Code) {
        let (dtype, site) = (site.access.dtype, site.into());
        let widens = widening(dtype)
            .filter(|_| self.registers[out].size != dtype.size())
            .map(|kernel| (kernel, self.take(Class { size: dtype.size(), ..self.class(value) })));
        let raw = widens.map_or(out, |(_, raw)| raw);
        self.on_all_lanes(args, code, |args| match args.first() {
            Some(&displacement) => Instruction::Gather { out: raw, site, slot, displacement },
            None => Instruction::Load { out: raw, site, slot },
        });
        if let Some((kernel, raw)) = widens {
            code.push(Instruction::Kernel { out, kernel, args: [raw][..].into() });
            self.release(raw);
        }
    }

    /// Adds the instruction that `make` gives for `args`, where a uniform register, which may be short, is spread first.
    fn on_all_lanes(&mut self, mut args: Registers, code: &mut Code, make: impl FnOnce(Registers) -> Instruction) {
        let mut spread = Vec::new();
        for arg in args.iter_mut() {
            let class = self.registers[*arg];
            if class.is_uniform() {
                let whole = self.take(Class::whole(class.size));
                code.push(Instruction::Kernel { out: whole, kernel: copying(class.size), args: [*arg][..].into() });
                spread.push(whole);
                *arg = whole;
            }
        }
        code.push(make(args));
        spread.into_iter().for_each(|register| self.release(register));
    }

    /// `unshared` says that nothing later reads `from`.
    fn store(&mut self, mut from: Reg, mut unshared: bool, site: &Site, slot: usize, code: &mut Code) {
        let (dtype, class) = (site.access.dtype, self.registers[from]);
        if let Some(kernel) =
            narrowing(dtype).filter(|_| class.size != dtype.size()).or(class.is_uniform().then(|| copying(class.size)))
        {
            let out = self.take(Class::whole(dtype.size()));
            code.push(Instruction::Kernel { out, kernel, args: [from][..].into() });
            self.release(out);
            (from, unshared) = (out, true);
        }
        let gives =
            |last: &mut Instruction| unshared && matches!(*last, Instruction::Kernel { out, .. } if out == from);
        let (last, site) = (code.pop_if(gives), site.clone().into());
        code.push(match last {
            Some(Instruction::Kernel { kernel, args, .. }) => {
                Instruction::Emit { spare: from, kernel, args, site, slot }
            }
            _ => Instruction::Store { from, site, slot },
        });
    }
}

fn source(leaf: &Leaf) -> Source {
    match leaf {
        Leaf::Load { site, .. } => Source::Load(site.access.dtype),
        Leaf::Number(_) => Source::Number,
        Leaf::Register(_) | Leaf::Corner { .. } | Leaf::Ramp { .. } | Leaf::Spread => Source::Other,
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
