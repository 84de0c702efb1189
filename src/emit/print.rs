//! The one printer: it walks a kernel's statements, and writes each value just before its block first needs it.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::frame::{Frame, UsedBinding, UsedShared};
use super::names::Names;
use super::place::{Placed, Positions, place};
use super::routines::Body;
use super::table::Mutability::{self, Constant};
use super::table::{Action, Table, Words};
use super::text::{comment, fill, slots, words};
use crate::error::{Error, Result};
use crate::ir::{Ir, Op, Scalar, Ty, Val};
use crate::kernel::{Declared, Kernel, Memory, Name, Stmt};

/// The length past which an expression's operands get names. It also bounds how deeply expressions nest.
const LONGEST_EXPRESSION: usize = 80;
const INDENT: &str = "    ";

/// The frame of `kernel` with its body written.
pub fn kernel<'a>(kernel: &'a Kernel, table: &dyn Table) -> Result<Frame<'a>> {
    let mut names = Names::new(table.prelude());
    let mut frame = Frame::new(kernel, table, &mut names);
    let placement = place(&kernel.ir, kernel.names.len(), &kernel.body, &[], table);
    let mut printer = Printer {
        buffers: &frame.buffers,
        shared: &frame.shared,
        ..Printer::new(table, &placement, &kernel.names, names)
    };
    printer.leaves[Kernel::LANE].clone_from(&frame.lane);
    printer.leaves[Kernel::GROUP].clone_from(&frame.group);
    for (&name, field) in kernel.parameters.iter().zip(&frame.parameters) {
        printer.leaves[name] = format!("p.{}", field.name);
    }
    frame.body = printer.block(&kernel.body)?;
    Ok(frame)
}

/// The names of a helper's operands, and the lines between its braces.
pub fn helper(body: &Body, table: &dyn Table) -> (Vec<String>, String) {
    let placement = place(&body.trace.ir, body.declared.len(), &body.statements, &[body.result], table);
    let mut names = Names::new(table.prelude());
    let operands: Vec<String> =
        body.declared[..body.operands].iter().map(|operand| names.claim(&operand.hint)).collect();
    let (hints, open) = (body.trace.hints.clone(), vec![String::new()]);
    let mut printer = Printer { hints, open, ..Printer::new(table, &placement, &body.declared, names) };
    printer.leaves[..operands.len()].clone_from_slice(&operands);
    body.statements.iter().for_each(|stmt| printer.statement(stmt).expect("every dialect has variables and loops"));
    printer.run("return $a", &[body.result]);
    (operands, printer.open.remove(0))
}

/// How a value that has been computed is written.
struct Printed {
    text: String,
    named: bool,
}

struct Printer<'a> {
    table: &'a dyn Table,
    ir: &'a Ir,
    placed: &'a FxHashMap<Val, Placed>,
    batches: &'a [Vec<Val>],
    declared: &'a [Declared],
    buffers: &'a [UsedBinding],
    shared: &'a [UsedShared],
    /// The values that are to be named, whether or not they need it.
    hints: FxHashMap<Val, &'static str>,
    names: Names<'a>,
    /// How each of the kernel's names is written, once it is declared.
    leaves: Vec<String>,
    written: FxHashMap<Val, Printed>,
    /// The text so far of each open block, outermost first. A block joins its parent only when it closes, so what is
    /// hoisted out of it lands before it.
    open: Vec<String>,
}

impl<'a> Printer<'a> {
    fn new(table: &'a dyn Table, placement: &'a Positions, declared: &'a [Declared], names: Names<'a>) -> Printer<'a> {
        Printer {
            table,
            ir: &placement.ir,
            placed: &placement.values,
            batches: &placement.batches,
            declared,
            buffers: &[],
            shared: &[],
            hints: FxHashMap::default(),
            names,
            leaves: vec![String::new(); declared.len()],
            written: FxHashMap::default(),
            open: Vec::new(),
        }
    }

    fn block(&mut self, body: &[Stmt]) -> Result<String> {
        self.open.push(String::new());
        body.iter().try_for_each(|stmt| self.statement(stmt))?;
        Ok(self.open.pop().unwrap_or_default())
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<()> {
        let (table, buffers, shared) = (self.table, self.buffers, self.shared);
        match *stmt {
            Stmt::Comment(ref sentence) => self.comment(sentence),
            Stmt::Let(name, value) => self.name_value(name, value),
            Stmt::Var(name, value) => {
                let value = self.value(value);
                self.declare(name, Mutability::Variable, &value);
            }
            Stmt::Read { name, var } => self.leaves[name] = self.leaves[var].clone(),
            Stmt::Assign(ref pairs) => self.assign(pairs),
            Stmt::Load { ref words, binding, index } => self.load(words, binding, index),
            Stmt::Prefetch { binding, index } => self.run(&self.action(Action::Prefetch(&buffers[binding]))?, &[index]),
            Stmt::Store { binding, index, ref words } => {
                let operands: Vec<Val> = [index].into_iter().chain(words.iter().copied()).collect();
                self.run(&table.store(&buffers[binding], words.len()), &operands);
            }
            Stmt::StorePart { binding, index, bits } => {
                self.run(&self.action(Action::StorePart(&buffers[binding]))?, &[index, bits]);
            }
            Stmt::Shuffle { name, value, mask } => {
                let shuffled = self.apply(&self.action(Action::Shuffle(self.ir.ty(value)))?, &[value, mask]);
                self.declare(name, Constant, &shuffled);
            }
            Stmt::SharedStore { array, index, value } => {
                self.run(&self.action(Action::SharedStore(&shared[array]))?, &[index, value]);
            }
            Stmt::SharedLoad { name, array, index, peer } => {
                let mut element = self.apply(&self.action(Action::SharedLoad(&shared[array]))?, &[index]);
                if let Some(peer) = peer {
                    element = fill(&self.action(Action::PeerLoad)?, &[element, self.value(peer)]);
                }
                self.declare(name, Constant, &element);
            }
            Stmt::Barrier => {
                let buffers = buffers.iter().any(|buffer| buffer.coherent);
                self.run(&self.action(Action::Barrier { buffers })?, &[]);
            }
            Stmt::ClusterBarrier => self.run(&self.action(Action::ClusterBarrier)?, &[]),
            Stmt::Fence => self.run(&self.action(Action::Fence)?, &[]),
            Stmt::Atomic { old, op, memory, index, value } => {
                let words = match memory {
                    Memory::Binding(binding) => Words::Bound(&buffers[binding]),
                    Memory::Shared(array) => Words::Shared(&shared[array]),
                };
                let update = self.apply(&self.action(Action::Atomic(op, words))?, &[index, value]);
                match old {
                    Some(old) => self.declare(old, Constant, &update),
                    None => self.line(&(fill(&self.action(Action::Discard)?, &[update]) + ";")),
                }
            }
            Stmt::For { counter, start, end, step, rolled, ref body } => {
                let header = self.loop_header(counter, start, end, step);
                let body = self.block(body)?;
                table.action(Action::KeepRolled).filter(|_| rolled).iter().for_each(|pragma| self.line(pragma));
                self.nest(&header, &body);
                self.line("}");
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                let header = format!("if ({})", self.value(condition));
                let (then, otherwise) = (self.block(then)?, self.block(otherwise)?);
                self.nest(&header, &then);
                if !otherwise.is_empty() {
                    self.nest("} else", &otherwise);
                }
                self.line("}");
            }
        }
        Ok(())
    }

    fn action(&self, action: Action) -> Result<String> {
        let lacking =
            || Error::Unsupported(format!("the limits allow a {action:?}, which this dialect cannot express"));
        self.table.action(action).ok_or_else(lacking)
    }

    fn comment(&mut self, sentence: &str) {
        let depth = self.depth();
        let after_code = self.open[depth].lines().next_back().is_some_and(|line| !line.trim_start().starts_with("//"));
        if after_code {
            self.open[depth].push('\n');
        }
        comment(sentence).iter().for_each(|line| self.line(line));
    }

    /// Where it can, the value takes the name itself, for its other uses too.
    fn name_value(&mut self, name: Name, value: Val) {
        let depth = self.depth();
        let here = self.placed.get(&value).is_some_and(|placed| placed.depth == depth && placed.guard.is_none());
        if here && !self.written.contains_key(&value) {
            let text = self.expression(value);
            self.declare(name, Constant, &text);
            self.written.insert(value, Printed { text: self.leaves[name].clone(), named: true });
        } else {
            let text = self.value(value);
            self.declare(name, Constant, &text);
        }
    }

    fn assign(&mut self, pairs: &[(Name, Val)]) {
        let mut assigned: FxHashSet<String> = FxHashSet::default();
        let mut lines = Vec::new();
        for &(var, value) in pairs {
            let mut text = self.value(value);
            if text == self.leaves[var] {
                continue;
            }
            if words(&text).any(|word| assigned.contains(word)) {
                text = self.temporary(self.depth(), value, &text);
            }
            lines.push(format!("{} = {text};", self.leaves[var]));
            assigned.insert(self.leaves[var].clone());
        }
        lines.iter().for_each(|line| self.line(line));
    }

    fn load(&mut self, words: &[Name], binding: usize, index: Val) {
        let (table, buffer) = (self.table, &self.buffers[binding]);
        let loaded = self.apply(&table.load(buffer, words.len()), &[index]);
        let vector = self.names.claim(&self.declared[words[0]].hint);
        self.line(&(table.declare(Constant, &table.type_name(buffer.word, words.len()), &vector, &loaded) + ";"));
        for (at, &word) in words.iter().enumerate() {
            self.leaves[word] = if words.len() == 1 { vector.clone() } else { table.word(buffer.word, &vector, at) };
        }
    }

    fn loop_header(&mut self, counter: Name, start: Val, end: Val, step: Val) -> String {
        let (start, end) = (self.value(start), self.named(end));
        let name = self.names.claim(&self.declared[counter].hint);
        let is_one = self.ir.as_constant(step) == Some(Scalar::int(Ty::U32, 1));
        let step = if is_one { "++".into() } else { format!(" += {}", self.named(step)) };
        let first = self.table.declare(Mutability::Variable, &self.table.type_name(Ty::U32, 1), &name, &start);
        self.leaves[counter].clone_from(&name);
        format!("for ({first}; {name} < {end}; {name}{step})")
    }

    /// Writes each line of `pattern` as a statement.
    fn run(&mut self, pattern: &str, operands: &[Val]) {
        self.apply(pattern, operands).lines().for_each(|line| self.line(&format!("{line};")));
    }

    /// A statement's `pattern`, filled in. An operand that it repeats gets a name.
    fn apply(&mut self, pattern: &str, operands: &[Val]) -> String {
        for (at, &operand) in operands.iter().enumerate() {
            self.compute(operand);
            if slots(pattern).filter(|&slot| slot == at).count() > 1 {
                self.give_name(operand);
            }
        }
        self.fit(pattern, operands)
    }

    /// `pattern` filled in with operands that have been computed, the longest of which get names until it is short.
    fn fit(&mut self, pattern: &str, operands: &[Val]) -> String {
        let mut inline: SmallVec<[Val; 4]> = operands.into();
        inline.retain(|operand| self.written.get(operand).is_some_and(|written| !written.named));
        inline.sort_by_key(|operand| Reverse(self.written[operand].text.len()));
        let mut inline = inline.into_iter();
        loop {
            let text = fill(pattern, &operands.iter().map(|&operand| self.text(operand)).collect::<Vec<_>>());
            match inline.next() {
                Some(operand) if text.len() > LONGEST_EXPRESSION => self.give_name(operand),
                _ => return text,
            }
        }
    }

    fn value(&mut self, value: Val) -> String {
        self.compute(value);
        self.text(value)
    }

    fn named(&mut self, value: Val) -> String {
        self.compute(value);
        self.give_name(value);
        self.text(value)
    }

    fn text(&self, value: Val) -> String {
        let node = self.ir.node(value);
        match node.op {
            Op::Const(bits) => self.table.literal(Scalar { ty: node.ty, bits }),
            Op::Input(name) => self.leaves[name as usize].clone(),
            // Only an operand that its pattern leaves out, such as a constant count, has not been computed.
            _ => self.written.get(&value).map(|written| written.text.clone()).unwrap_or_default(),
        }
    }

    /// Computes `root` and all that it needs, depth first, which keeps few values alive.
    fn compute(&mut self, root: Val) {
        let mut stack = vec![root];
        while let Some(&value) = stack.last() {
            if !self.is_due(value) {
                stack.pop();
                continue;
            }
            let Placed { single, guard, .. } = &self.placed[&value];
            let batch: SmallVec<[Val; 8]> = match guard {
                Some(guard) => {
                    self.batches[guard.batch].iter().copied().filter(|&it| it == value || self.can_join(it)).collect()
                }
                None => smallvec![value],
            };
            let mut operands = batch.iter().flat_map(|it| &self.placed[it].spelling.operands);
            if let Some(&operand) = operands.find(|&&operand| self.is_due(operand)) {
                stack.push(operand);
                continue;
            }
            if guard.is_some() {
                self.guarded(&batch);
                continue;
            }
            let text = self.expression(value);
            self.written.insert(value, Printed { text, named: false });
            if !single || self.hints.contains_key(&value) {
                self.give_name(value);
            }
        }
    }

    /// Whether a guarded value can be computed now, before it is needed.
    fn can_join(&self, value: Val) -> bool {
        let last_leaf = self.placed[&value].guard.as_ref().and_then(|guard| guard.last_leaf);
        self.is_due(value) && last_leaf.is_none_or(|leaf| !self.leaves[leaf].is_empty())
    }

    /// Computes each value by its usual path, and then again, behind one branch, those that need their rare one.
    fn guarded(&mut self, batch: &[Val]) {
        let (table, depth) = (self.table, self.placed[&batch[0]].depth);
        let variable =
            |ty, name: &str, text: &str| table.declare(Mutability::Variable, &table.type_name(ty, 1), name, text) + ";";
        let (mut tests, mut mends) = (Vec::new(), Vec::new());
        for &value in batch {
            let Placed { spelling, guard: Some(guard), .. } = &self.placed[&value] else {
                unreachable!("it is guarded")
            };
            let [usual, test, rare] =
                [&spelling.pattern, &guard.test, &guard.rare].map(|it| self.fit(it, &spelling.operands));
            let name = self.names.claim("");
            self.line_at(depth, &variable(self.ir.ty(value), &name, &usual));
            mends.push(format!("if ({test}) {{ {name} = {rare}; }}"));
            tests.push(test);
            self.written.insert(value, Printed { text: name, named: true });
        }
        if let [mend] = &mends[..] {
            return self.line_at(depth, mend);
        }
        let any = self.names.claim("any_rare");
        let mut lines = vec![variable(Ty::Bool, &any, &tests[0])];
        lines.extend(tests[1..].iter().map(|test| format!("{any} |= {test};")));
        lines.push(format!("if ({any}) {{"));
        lines.extend(mends.iter().map(|mend| format!("{INDENT}{mend}")).chain(["}".into()]));
        lines.iter().for_each(|line| self.line_at(depth, line));
    }

    fn is_due(&self, value: Val) -> bool {
        self.placed.contains_key(&value) && !self.written.contains_key(&value)
    }

    fn expression(&mut self, value: Val) -> String {
        let spelling = &self.placed[&value].spelling;
        spelling.operands.iter().for_each(|&operand| self.compute(operand));
        // C evaluates only the chosen side of `?:`, so a call there would become a branch.
        if spelling.pattern.contains('?') {
            for &side in &spelling.operands[1..] {
                if self.text(side).contains('(') {
                    self.give_name(side);
                }
            }
        }
        self.fit(&spelling.pattern, &spelling.operands)
    }

    fn give_name(&mut self, value: Val) {
        if let Some(Printed { text, named: false }) = self.written.get(&value) {
            let text = self.temporary(self.placed[&value].depth, value, &text.clone());
            self.written.insert(value, Printed { text, named: true });
        }
    }

    fn temporary(&mut self, depth: usize, value: Val, text: &str) -> String {
        let name = self.names.claim(self.hints.get(&value).unwrap_or(&""));
        self.line_at(
            depth,
            &(self.table.declare(Constant, &self.table.type_name(self.ir.ty(value), 1), &name, text) + ";"),
        );
        name
    }

    fn declare(&mut self, name: Name, mutability: Mutability, value: &str) {
        let declared = &self.declared[name];
        self.leaves[name] = self.names.claim(&declared.hint);
        let ty = self.table.type_name(declared.ty, 1);
        self.line(&(self.table.declare(mutability, &ty, &self.leaves[name], value) + ";"));
    }

    fn nest(&mut self, header: &str, body: &str) {
        self.line(&format!("{header} {{"));
        let depth = self.depth();
        self.open[depth].push_str(body);
    }

    fn depth(&self) -> usize {
        self.open.len() - 1
    }

    fn line(&mut self, line: &str) {
        self.line_at(self.depth(), line);
    }

    fn line_at(&mut self, depth: usize, line: &str) {
        self.open[depth].extend(std::iter::repeat_n(INDENT, depth + 1).chain([line, "\n"]));
    }
}
