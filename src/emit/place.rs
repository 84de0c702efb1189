//! Where each pure value is computed, and whether it needs a name.
//!
//! A value goes in the innermost block that holds all its uses, and then out of every loop that its leaves allow. So
//! invariants are hoisted and shared, while the work of one branch stays in it. The time is linear in the values.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::routines::call_of_path;
use super::table::{Divisor, Site, Spelling, Table};
use super::text::slots;
use crate::ir::library::Path;
use crate::ir::{Ir, Op, Val};
use crate::kernel::{Name, Stmt};

/// A value that is neither a leaf nor a constant.
pub struct Placed {
    pub spelling: Spelling,
    /// How many blocks enclose the one that computes it.
    pub depth: usize,
    /// Whether it is used once, and in that block.
    pub single: bool,
    pub guard: Option<Guard>,
}

/// What goes with a value whose spelling is only the usual path of a routine.
pub struct Guard {
    /// The patterns of the test and of the rare path.
    pub test: String,
    pub rare: String,
    /// Its place in [`Positions::batches`].
    pub batch: usize,
    /// Of the leaves that it needs, the one that is declared last.
    pub last_leaf: Option<Name>,
}

/// The most values that share one branch to their rare paths. A branch for each costs a GPU about seven instructions, but
/// all of a batch are in registers at once.
const BATCH: usize = 8;

pub struct Positions<'a> {
    /// The code's own formulas, and the reciprocals that its divisions share.
    pub ir: Cow<'a, Ir>,
    pub values: FxHashMap<Val, Placed>,
    /// Guarded values of one block, none of which needs another.
    pub batches: Vec<Vec<Val>>,
}

/// Places what `body`, which has this many names, computes. `after` are values that are needed outside it.
pub fn place<'a>(ir: &'a Ir, names: usize, body: &[Stmt], after: &[Val], table: &dyn Table) -> Positions<'a> {
    let mut blocks =
        Blocks { tree: Vec::new(), declared: vec![0; names], turns: vec![0; names], turn: 0, uses: Vec::new() };
    blocks.visit(body, None, None);
    blocks.uses.extend(after.iter().map(|&value| (value, 0)));
    let reached = ir.reachable(&blocks.uses.iter().map(|&(value, _)| value).collect::<Vec<_>>());

    let (mut ir, mut order) = (Cow::Borrowed(ir), Vec::with_capacity(reached.len()));
    let mut divisors = divisors(&ir, &reached);
    for value in reached {
        order.push(value);
        if let Some(divisor) = divisors.get_mut(&value).filter(|divisor| divisor.is_worth_a_reciprocal(&ir, value)) {
            divisor.reciprocal = Some(ir.to_mut().apply(Op::Reciprocal, &[value]));
            order.extend(divisor.reciprocal);
        }
    }

    // For each value, the depth of its innermost leaf.
    let mut earliest = vec![0; ir.len()];
    for &value in &order {
        let node = ir.node(value);
        earliest[value.index()] = match node.op {
            Op::Input(name) => blocks.declared[name as usize],
            _ => node.args().iter().map(|arg| earliest[arg.index()]).max().unwrap_or(0),
        };
    }

    // For each value, the innermost block around its uses so far, and their number.
    let mut used: Vec<Option<(usize, u32)>> = vec![None; ir.len()];
    let add_use = |entry: &mut Option<(usize, u32)>, block| {
        *entry = Some(entry.map_or((block, 1), |(other, count)| (blocks.around(block, other), count + 1)));
    };
    blocks.uses.iter().for_each(|&(value, block)| add_use(&mut used[value.index()], block));
    let mut users = vec![0u32; ir.len()];
    order.iter().for_each(|&value| ir.node(value).args().iter().for_each(|arg| users[arg.index()] += 1));
    let (mut placed, mut homes) = (FxHashMap::default(), FxHashMap::default());
    for &value in order.iter().rev().filter(|&&value| ir.node(value).op.arity() > 0) {
        let Some((latest, count)) = used[value.index()] else { continue };
        let home = blocks.hoist(latest, earliest[value.index()]);
        let mut spelling = spell(&ir, value, (&divisors, &users), table);
        let paths = [Path::Usual, Path::Test, Path::Rare].map(|path| call_of_path(&spelling.pattern, path));
        let mut guard = None;
        if let [Some(usual), Some(test), Some(rare)] = paths {
            (spelling.pattern, guard) = (usual, Some(Guard { test, rare, batch: 0, last_leaf: None }));
            homes.insert(value, home);
        }
        let uses = slots(&spelling.pattern).chain(guard.iter().flat_map(|guard| slots(&guard.test)));
        uses.for_each(|slot| add_use(&mut used[spelling.operands[slot].index()], home));
        let (depth, single) = (blocks.tree[home].depth, count == 1 && home == latest);
        placed.insert(value, Placed { spelling, depth, single, guard });
    }
    let batches = if homes.is_empty() { Vec::new() } else { batches(&ir, &order, &blocks, &homes, &mut placed) };
    Positions { ir, values: placed, batches }
}

/// Batches the guarded values, which are computed in these `homes`, and completes their guards.
fn batches(
    ir: &Ir,
    order: &[Val],
    blocks: &Blocks,
    homes: &FxHashMap<Val, usize>,
    placed: &mut FxHashMap<Val, Placed>,
) -> Vec<Vec<Val>> {
    // For each value, the longest chain of guarded values that ends in it. Two with equal chains are independent.
    let (mut chains, mut last_leaves) = (vec![0u32; ir.len()], vec![None; ir.len()]);
    let (mut batches, mut filling) = (Vec::<Vec<Val>>::new(), FxHashMap::default());
    for &value in order {
        let (node, at) = (ir.node(value), value.index());
        let own = if let Op::Input(name) = node.op { Some(name as Name) } else { None };
        let leaves = node.args().iter().filter_map(|arg| last_leaves[arg.index()]).chain(own);
        last_leaves[at] = leaves.max_by_key(|&name: &Name| blocks.turns[name]);
        chains[at] = node.args().iter().map(|arg| chains[arg.index()]).max().unwrap_or(0);
        let Some(guard) = placed.get_mut(&value).and_then(|placed| placed.guard.as_mut()) else { continue };
        chains[at] += 1;
        let batch = filling.entry((homes[&value], chains[at], node.op)).or_insert(batches.len());
        if batches.get(*batch).is_none_or(|batch| batch.len() == BATCH) {
            *batch = batches.len();
            batches.push(Vec::new());
        }
        batches[*batch].push(value);
        (guard.batch, guard.last_leaf) = (*batch, last_leaves[at]);
    }
    batches
}

fn divisors(ir: &Ir, values: &[Val]) -> FxHashMap<Val, Divisor> {
    let mut divisors = FxHashMap::<Val, Divisor>::default();
    for node in values.iter().map(|&value| ir.node(value)) {
        if let (Op::Div | Op::FloorDiv | Op::Mod, &[dividend, divisor]) = (node.op, node.args()) {
            let first = Divisor { first_dividend: dividend, is_shared: false, reciprocal: None };
            let divisor = divisors.entry(divisor).or_insert(first);
            divisor.is_shared |= divisor.first_dividend != dividend;
        }
    }
    divisors
}

fn spell(ir: &Ir, value: Val, (divisors, users): (&FxHashMap<Val, Divisor>, &[u32]), table: &dyn Table) -> Spelling {
    let node = ir.node(value);
    let last = node.args()[node.args().len() - 1];
    let divisor = divisors.get(&last).copied();
    table.operation(&Site { ir, op: node.op, args: node.args(), from: ir.ty(last), to: node.ty, divisor, users })
}

struct Block {
    parent: usize,
    depth: usize,
    is_loop: bool,
}

struct Blocks {
    /// Parents come before their children.
    tree: Vec<Block>,
    /// The depth of the block that declares each name.
    declared: Vec<usize>,
    /// For each name, how many had been declared with it; and how many have been so far.
    turns: Vec<usize>,
    turn: usize,
    /// Each value that a statement takes, and the statement's block.
    uses: Vec<(Val, usize)>,
}

impl Blocks {
    fn visit(&mut self, body: &[Stmt], parent: Option<usize>, counter: Option<Name>) {
        let (block, depth) = (self.tree.len(), parent.map_or(0, |parent| self.tree[parent].depth + 1));
        self.tree.push(Block { parent: parent.unwrap_or(0), depth, is_loop: counter.is_some() });
        counter.into_iter().for_each(|name| self.declare(name, depth));
        for stmt in body {
            self.uses.extend(operands(stmt).into_iter().map(|value| (value, block)));
            match stmt {
                Stmt::Load { words, .. } => words.iter().for_each(|&name| self.declare(name, depth)),
                Stmt::Let(name, _)
                | Stmt::Read { name, .. }
                | Stmt::Shuffle { name, .. }
                | Stmt::SharedLoad { name, .. }
                | Stmt::Atomic { old: Some(name), .. } => self.declare(*name, depth),
                Stmt::For { counter, body, .. } => self.visit(body, Some(block), Some(*counter)),
                Stmt::If { then, otherwise, .. } => {
                    self.visit(then, Some(block), None);
                    self.visit(otherwise, Some(block), None);
                }
                _ => {}
            }
        }
    }

    fn declare(&mut self, name: Name, depth: usize) {
        self.turn += 1;
        (self.declared[name], self.turns[name]) = (depth, self.turn);
    }

    /// The innermost block that holds both.
    fn around(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            (a, b) = (self.tree[a.max(b)].parent, a.min(b));
        }
        a
    }

    /// The block just outside the outermost loop around `block` that is deeper than `depth`, or `block` itself.
    fn hoist(&self, mut block: usize, depth: usize) -> usize {
        let mut home = block;
        while self.tree[block].depth > depth {
            let Block { parent, is_loop, .. } = self.tree[block];
            home = if is_loop { parent } else { home };
            block = parent;
        }
        home
    }
}

/// The values that a statement takes, apart from those of its blocks.
fn operands(stmt: &Stmt) -> SmallVec<[Val; 5]> {
    match *stmt {
        Stmt::Comment(_) | Stmt::Read { .. } | Stmt::Barrier | Stmt::ClusterBarrier | Stmt::Fence => smallvec![],
        Stmt::Let(_, value) | Stmt::Var(_, value) | Stmt::If { condition: value, .. } => smallvec![value],
        Stmt::Assign(ref pairs) => pairs.iter().map(|&(_, value)| value).collect(),
        Stmt::Load { index, .. } | Stmt::Prefetch { index, .. } => smallvec![index],
        Stmt::Store { index, ref words, .. } => words.iter().copied().chain([index]).collect(),
        Stmt::StorePart { index, bits: value, .. }
        | Stmt::SharedStore { index, value, .. }
        | Stmt::Atomic { index, value, .. } => smallvec![index, value],
        Stmt::Shuffle { value, mask, .. } => smallvec![value, mask],
        Stmt::SharedLoad { index, peer, .. } => peer.into_iter().chain([index]).collect(),
        Stmt::For { start, end, step, .. } => smallvec![start, end, step],
    }
}
