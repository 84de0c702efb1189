//! Runs a tree: which node comes next, through branches, loops and calls.
//!
//! Control follows only what is known before the data is, so loops are unrolled and calls inlined, and the graph has
//! neither. What is left to do is an explicit stack, as nothing may recurse over a formula.

use super::sequence::check_length;
use super::value::{Callable, Value};
use super::{Binder, Fence};
use crate::diagnostic::{Checked, mistake};
use crate::ir::Val;
use crate::tree::{Choice, Function, Kind, NodeId, ProcedureId};

/// A number for each turn of a loop and each call. A node that two others share is evaluated once in each.
pub type Turn = usize;

#[derive(Clone, Copy)]
enum Step {
    Visit,
    /// The node's operands are ready.
    Finish,
    /// The condition at this place among an `if`'s operands is ready.
    Branch(usize),
    /// A choice's condition is ready.
    Choose,
    /// The chosen operand is ready.
    Take(NodeId),
    /// The first operand of a choice that the data decides is ready. This is the branch around it.
    Otherwise(Option<Val>),
    /// Both are.
    Merge(Option<Fence>, Option<Val>),
    /// A loop has run this many turns.
    Loop {
        done: u64,
        outer: Turn,
    },
    /// A `while`'s condition is ready.
    Test,
    /// A call's body has run.
    Leave {
        procedure: ProcedureId,
        outer: Turn,
    },
}

type Stack = Vec<(NodeId, Step)>;

impl Binder<'_> {
    /// Evaluates `root` and what it needs.
    pub(super) fn run_from(&mut self, root: NodeId) -> Checked<()> {
        let mut stack = vec![(root, Step::Visit)];
        while let Some((node, step)) = stack.pop() {
            let blamed = match step {
                Step::Branch(at) => self.tree.nodes[node].args[at],
                Step::Test => self.tree.nodes[node].args[0],
                _ => node,
            };
            self.located(blamed, |binder| binder.step(node, step, &mut stack)).map_err(|error| {
                // Whichever node happened to reach a limit on the whole, the cause is the loop around it.
                let outermost = stack.iter().find(|(_, step)| matches!(step, Step::Loop { .. }));
                match outermost {
                    Some(&(node, _)) if self.limit_passed().is_some() => self.tree.locate(node, error),
                    _ => error,
                }
            })?;
        }
        Ok(())
    }

    fn step(&mut self, node: NodeId, step: Step, stack: &mut Stack) -> Checked<()> {
        let (kind, args) = (&self.tree.nodes[node].kind, &self.tree.nodes[node].args);
        let mut then = |step: Step, needed: &[NodeId]| {
            stack.push((node, step));
            stack.extend(needed.iter().rev().map(|&arg| (arg, Step::Visit)));
        };
        match step {
            Step::Visit if self.evaluated[node] == self.turn => {}
            Step::Visit => {
                self.evaluated[node] = self.turn;
                self.spend(args.len())?;
                match kind {
                    Kind::If => then(Step::Branch(0), &args[..1]),
                    Kind::Choose(_) => then(Step::Choose, &args[..1]),
                    Kind::For => then(Step::Loop { done: 0, outer: self.turn }, &args[..1]),
                    Kind::While => then(Step::Loop { done: 0, outer: self.turn }, &[]),
                    _ => then(Step::Finish, args),
                }
            }
            Step::Branch(at) if self.known_truth(args[at], "if")? => stack.push((args[at + 1], Step::Visit)),
            Step::Branch(at) if at + 3 == args.len() => stack.push((args[at + 2], Step::Visit)),
            Step::Branch(at) => then(Step::Branch(at + 2), &args[at + 2..at + 3]),
            Step::Choose => {
                let choice = if let &Kind::Choose(choice) = kind { choice } else { Choice::Conditional };
                match self.condition(args[0], choice)? {
                    Some(holds) => {
                        let chosen = args[if holds { 1 } else { 2 }];
                        then(Step::Take(chosen), &[chosen]);
                    }
                    None => {
                        let fence = Fence { objects: self.objects.len(), steps: self.steps };
                        then(Step::Merge(self.fence.replace(fence), self.branch), &args[2..]);
                        then(Step::Otherwise(self.branch), &args[1..2]);
                        self.enter_branch(self.branch, &self.values[args[0]].clone(), true)?;
                    }
                }
            }
            Step::Take(chosen) => self.values[node] = self.values[chosen].clone(),
            Step::Otherwise(outer) => self.enter_branch(outer, &self.values[args[0]].clone(), false)?,
            Step::Merge(outer, branch) => {
                self.branch = branch;
                let [condition, a, b] = [0, 1, 2].map(|at| self.values[args[at]].clone());
                self.values[node] = self.either(&condition, &a, &b)?;
                self.fence = outer;
            }
            Step::Loop { done, outer } if *kind == Kind::While => {
                check_length(done).map_err(|error| error.with_hint("the condition never becomes false"))?;
                self.start_turn();
                stack.extend([
                    (node, Step::Loop { done: done + 1, outer }),
                    (node, Step::Test),
                    (args[0], Step::Visit),
                ]);
            }
            Step::Loop { done, outer } => {
                let items = self.values[args[0]].clone();
                let length = self.length(&items)?;
                check_length(length)?;
                self.turn = outer;
                if done < length {
                    self.start_turn();
                    self.values[args[1]] = self.call(Function::Subscript, &[&items, &Value::size(done)])?;
                    self.evaluated[args[1]] = self.turn;
                    then(Step::Loop { done: done + 1, outer }, &args[2..]);
                }
            }
            Step::Test if self.known_truth(args[0], "while")? => stack.push((args[1], Step::Visit)),
            Step::Test => drop(self.leave_turn(stack)?),
            Step::Leave { procedure, outer } => {
                self.values[node] = Value::NONE;
                self.leave(procedure, outer);
            }
            Step::Finish => self.finish_node(node, stack)?,
        }
        Ok(())
    }

    fn finish_node(&mut self, node: NodeId, stack: &mut Stack) -> Checked<()> {
        let (kind, args) = (&self.tree.nodes[node].kind, &self.tree.nodes[node].args);
        match (kind, args.first().map(|&first| &self.values[first])) {
            (Kind::Break, _) => drop(self.leave_turn(stack)?),
            (Kind::Continue, _) => {
                let next = self.leave_turn(stack)?;
                stack.push(next);
            }
            (Kind::Return | Kind::Result, _) => {
                while let Some((call, step)) = stack.pop() {
                    if let Step::Leave { procedure, outer } = step {
                        self.values[call] = self.values[args[0]].clone();
                        self.leave(procedure, outer);
                        return Ok(());
                    }
                }
                self.ending = Some(node);
            }
            (Kind::Invoke, Some(&Value::Callable(Callable::Defined(closure)))) => {
                let (given, outer) = (self.given(&args[1..])?, self.turn);
                let (procedure, body) = self.enter(closure, given)?;
                stack.extend([(node, Step::Leave { procedure, outer }), (body, Step::Visit)]);
            }
            (Kind::Start, Some(&Value::Callable(Callable::Defined(closure)))) => {
                stack.push((self.start(closure)?, Step::Visit));
            }
            _ => self.values[node] = self.evaluate_asking(node)?,
        }
        Ok(())
    }

    pub(super) fn start_turn(&mut self) {
        self.turns += 1;
        self.turn = self.turns;
    }

    /// Drops what is left of the innermost loop's turn, and gives the step that would start the next.
    fn leave_turn(&mut self, stack: &mut Stack) -> Checked<(NodeId, Step)> {
        loop {
            match stack.pop() {
                Some(next @ (_, Step::Loop { outer, .. })) => {
                    self.turn = outer;
                    return Ok(next);
                }
                None | Some((_, Step::Leave { .. })) => return Err(mistake!(Syntax, "this is not inside a loop")),
                Some(_) => {}
            }
        }
    }

    /// The truth of a choice's condition, unless the data decides it.
    fn condition(&mut self, node: NodeId, choice: Choice) -> Checked<Option<bool>> {
        let (what, hint) = match choice {
            Choice::Conditional => ("a condition", "write `where(condition, a, b)`, or reduce it with `any` or `all`"),
            Choice::And => ("`and`", "write `&`, with each comparison in parentheses: `(x > 0) & (x < 1)`"),
            Choice::Or => ("`or`", "write `|`, with each comparison in parentheses: `(x < 0) | (x > 1)`"),
            Choice::Chain => (
                "a chained comparison",
                "`&` and `|` bind tighter than comparisons, so put each in parentheses: `(0 < x) & (x < 1)`",
            ),
        };
        self.truth_of(&self.values[node].clone(), what).map_err(|error| error.with_hint(hint))
    }

    fn known_truth(&mut self, node: NodeId, statement: &str) -> Checked<bool> {
        self.condition(node, Choice::Conditional)?.ok_or_else(|| {
            let cause = if let Value::Weak(_) = self.values[node] { "a float input" } else { "an array's elements" };
            let error = mistake!(Type, "`{statement}` needs a known condition, but this one depends on {cause}");
            error.with_hint("write `a if condition else b` or `where(condition, a, b)`, which the device decides")
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::bind::Options;
    use crate::dsl::{Program, Spec};

    /// The size of the graph of a loop with stencils, updates, reductions, calls and ever longer formulas.
    fn size(turns: u32) -> usize {
        let text = format!(
            "def unit(v): return v / sqrt(sum(v * v))\n\
             for step in range({turns}):
                 u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
                 k = k / k.sum(1, keepdims=True)
                 k = k / k.sum(0, keepdims=True)
                 q = k @ p
                 alpha = (r @ r) / (p @ q)
                 x = x + alpha * p
                 r = r - alpha * q if step % 2 else unit(r)
                 p = r + (r[0] + step) * p
                 edge = zeros(8, float32); edge[1:] = p[:-1]
                 x = where(x > edge, x, edge[::-1])\n\
             return u, x"
        );
        let specs = [("u", &[8, 8][..]), ("k", &[8, 8]), ("p", &[8]), ("r", &[8]), ("x", &[8])];
        let specs = specs.map(|(name, shape)| (name, Spec::f32(shape)));
        let (graph, ..) = text.parse::<Program>().unwrap().graph(specs, Options::default()).unwrap();
        graph.ir.len() + graph.sources.len()
    }

    #[test]
    fn a_long_loop_makes_a_graph_of_its_own_length() {
        assert!(size(1000) < 5 * size(250));
    }
}
