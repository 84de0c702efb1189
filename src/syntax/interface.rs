//! A text's inputs and outputs, as far as they show without running it.
//!
//! An input is a name that may be read before it is assigned. This is definite assignment, with a loop taken to run.
//! A function's reads count where it is first named.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::Builder;
use super::{Built, scopes};
use crate::tree::{Function, Kind, Literal, Node, NodeId, Origins, ProcedureId, Script, Tree, VariableId, returned};

/// What a value may be.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// This variable's input, or a view of it.
    Input(VariableId),
    /// A module, or something in one.
    Library,
    Computed,
}

struct Survey<'a> {
    nodes: &'a [Node],
    unlisted: &'a FxHashSet<NodeId>,
    script: Script,
    /// For each procedure that is yet to be named, its reads of the top level's variables.
    outer_reads: Vec<Vec<NodeId>>,
    /// The procedures that each variable has been given since it was last read.
    defined: FxHashMap<VariableId, Vec<ProcedureId>>,
    /// The origin of each node so far, and of what each variable holds.
    origins: Vec<Option<Origin>>,
    held: Vec<Origin>,
    /// The variables that are sure to have a value by now.
    certain: IndexSet<VariableId>,
    inputs: IndexSet<Arc<str>>,
    /// The variables that are assigned or updated, each with the last node to do so.
    changed: IndexMap<VariableId, NodeId>,
    last_return: Option<NodeId>,
}

/// The tree of a whole text, whose statements are `body`.
pub fn finish(mut builder: Builder<'_>, mut body: NodeId, text: &str) -> Built<Tree> {
    let last = last_statements(&builder.nodes, body);
    let main = match last[..] {
        [last] => main(&builder.nodes, last),
        _ => None,
    };
    if let Some((define, _)) = main {
        let start = builder.push(Kind::Start, [define], builder.spans[define].clone())?;
        body = builder.block([body, start], 0..text.len())?;
    }
    let (script, outer_reads) = scopes::resolve(&mut builder, body)?;
    for statement in last {
        let node = &builder.nodes[statement];
        if node.kind == Kind::Discard && !callee(&builder.nodes, &script, node.args[0]).is_some_and(Function::updates) {
            builder.nodes[statement].kind = Kind::Result;
        }
    }

    let mut survey = Survey {
        nodes: &builder.nodes,
        unlisted: &builder.unlisted,
        outer_reads,
        defined: FxHashMap::default(),
        origins: vec![None; builder.nodes.len()],
        held: (0..script.variables.len()).map(Origin::Input).collect(),
        script,
        certain: IndexSet::new(),
        inputs: IndexSet::new(),
        changed: IndexMap::new(),
        last_return: None,
    };
    survey.statement(body);
    match main {
        Some((_, procedure)) => survey.start(procedure),
        None => survey.script.assigned = survey.listed().collect(),
    }
    let outputs = match survey.last_return {
        Some(node) => returned(survey.nodes, &survey.script, node),
        None => {
            survey.listed().map(|(variable, node)| (survey.script.variables[variable].name.clone(), node)).collect()
        }
    };
    let outputs = outputs.into_iter().map(|(name, node)| (Some(name), node)).collect();
    let (inputs, script) = (survey.inputs.into_iter().map(Some).collect(), survey.script);
    Ok(Tree::new(builder.nodes, inputs, outputs, Origins::Text(text.into(), builder.spans)).with_script(script))
}

/// The statements that may run last.
fn last_statements(nodes: &[Node], body: NodeId) -> Vec<NodeId> {
    let (mut found, mut waiting) = (Vec::new(), vec![body]);
    while let Some(next) = waiting.pop() {
        let Node { kind, args } = &nodes[next];
        let is_empty = |&&statement: &&NodeId| nodes[statement].kind == Kind::Block && nodes[statement].args.is_empty();
        match kind {
            Kind::Block if !args.is_empty() => waiting.extend(args.iter().rfind(|statement| !is_empty(statement))),
            Kind::If => waiting.extend(args.chunks(2).filter_map(|arm| arm.last())),
            _ => found.push(next),
        }
    }
    found
}

/// The function that `statement` defines, if it does.
fn main(nodes: &[Node], statement: NodeId) -> Option<(NodeId, ProcedureId)> {
    let Node { kind: Kind::Assign(_), args } = &nodes[statement] else { return None };
    if let Kind::Define(procedure) = nodes[args[0]].kind { Some((args[0], procedure)) } else { None }
}

/// The function that a call seems to be of, by its name.
fn callee(nodes: &[Node], script: &Script, call: NodeId) -> Option<Function> {
    let callee = match nodes[call].kind {
        Kind::Call(function) => return Some(function),
        Kind::Invoke => &nodes[nodes[call].args[0]].kind,
        ref other => other,
    };
    match callee {
        &Kind::Callee(variable) => Function::named(&script.variables[variable].name),
        Kind::Method(name) => Function::within(&["ndarray.", "ufunc.", ""], name),
        Kind::Attribute(name) => Function::within(&["."], name),
        _ => None,
    }
}

impl Survey<'_> {
    /// Blocks nest to a stated depth, so this may recurse.
    fn statement(&mut self, statement: NodeId) {
        let Node { kind, args } = &self.nodes[statement];
        match kind {
            Kind::Block | Kind::For | Kind::While => args.iter().for_each(|&inner| self.statement(inner)),
            Kind::If => {
                let mut by_all: Option<IndexSet<VariableId>> = None;
                for arm in args.chunks(2) {
                    let (&body, condition) = arm.split_last().unwrap_or((&statement, &[]));
                    condition.iter().for_each(|&condition| self.expression(condition));
                    let before = self.certain.len();
                    self.statement(body);
                    let by_this = self.certain.split_off(before);
                    if !self.leaves(body) {
                        by_all.get_or_insert_with(|| by_this.clone()).retain(|variable| by_this.contains(variable));
                    }
                }
                self.certain.extend(by_all.into_iter().flatten());
            }
            _ => self.expression(statement),
        }
    }

    /// Whether what follows `body` cannot be reached through it.
    fn leaves(&self, mut body: NodeId) -> bool {
        while let (Kind::Block, Some(&last)) = (&self.nodes[body].kind, self.nodes[body].args.last()) {
            body = last;
        }
        matches!(self.nodes[body].kind, Kind::Return | Kind::Break | Kind::Continue | Kind::Invalid(_))
    }

    fn expression(&mut self, root: NodeId) {
        let mut path = vec![(root, 0)];
        while let Some((node, visited)) = path.pop() {
            match self.nodes[node].args.get(visited) {
                _ if self.origins[node].is_some() => {}
                Some(&arg) => path.extend([(node, visited + 1), (arg, 0)]),
                None => self.origins[node] = Some(self.visit(node)),
            }
        }
    }

    fn origin(&self, node: NodeId) -> Origin {
        self.origins[node].unwrap_or(Origin::Computed)
    }

    fn visit(&mut self, at: NodeId) -> Origin {
        let Node { kind, args } = &self.nodes[at];
        if !matches!(kind, Kind::Assign(_)) {
            // A function that is not given a name is called or passed on at once.
            args.iter().for_each(|&arg| self.read(arg));
        }
        let updated = match kind {
            &Kind::Variable(variable) => {
                self.read(at);
                return self.held[variable];
            }
            Kind::Callee(_) => {
                self.read(at);
                return Origin::Library;
            }
            Kind::Module(_) => return Origin::Library,
            &Kind::Assign(variable) => {
                if let Kind::Define(procedure) = self.nodes[args[0]].kind {
                    self.defined.entry(variable).or_default().push(procedure);
                }
                if !self.unlisted.contains(&at) && self.script.variables[variable].owner.is_none() {
                    self.changed.insert(variable, at);
                }
                self.certain.insert(variable);
                self.held[variable] = self.origin(args[0]);
                return Origin::Computed;
            }
            Kind::Return | Kind::Result if self.nodes[args[0]].kind != Kind::Literal(Literal::None) => {
                self.last_return = Some(at);
                return Origin::Computed;
            }
            Kind::Method(_) => return self.origin(args[0]),
            Kind::Attribute(_) if self.origin(args[0]) == Origin::Library => return Origin::Library,
            Kind::Update(_) | Kind::Store => self.origin(args[0]),
            Kind::Keyword(name) if name == "out" => self.origin(args[0]),
            _ => {
                let first = args.iter().map(|&arg| self.origin(arg)).find(|&origin| origin != Origin::Library);
                match (callee(self.nodes, &self.script, at), first) {
                    (Some(function), Some(first)) if function.is_view() => return first,
                    (Some(function), Some(first)) if function.updates() => first,
                    _ => return Origin::Computed,
                }
            }
        };
        if let Origin::Input(variable) = updated {
            self.changed.insert(variable, at);
        }
        updated
    }

    /// Notes the read of a variable or of a function, and the reads within every function that this leads to.
    fn read(&mut self, node: NodeId) {
        let mut waiting = vec![node];
        while let Some(next) = waiting.pop() {
            let kind = &self.nodes[next].kind;
            let procedures = match *kind {
                Kind::Define(procedure) => vec![procedure],
                Kind::Variable(variable) | Kind::Callee(variable) => self.defined.remove(&variable).unwrap_or_default(),
                _ => continue,
            };
            procedures.into_iter().for_each(|procedure| waiting.append(&mut self.outer_reads[procedure]));
            if let Kind::Variable(variable) = *kind
                && self.script.variables[variable].owner.is_none()
                && !self.certain.contains(&variable)
            {
                self.take_as_input(variable);
            }
        }
    }

    fn take_as_input(&mut self, variable: VariableId) {
        let variable = &mut self.script.variables[variable];
        variable.input = Some(self.inputs.insert_full(variable.name.clone()).0);
    }

    /// The function that the program runs: its parameters are inputs, and only what it does makes outputs.
    fn start(&mut self, main: ProcedureId) {
        let procedure = self.script.procedures[main].clone();
        for (at, &parameter) in procedure.parameters.iter().enumerate() {
            if Some(at) != procedure.rest {
                self.take_as_input(parameter);
            }
        }
        self.changed.clear();
        self.statement(procedure.body);
        self.changed.sort_by_key(|&variable, _| self.script.variables[variable].input);
    }

    /// The changed variables that are outputs where nothing is returned.
    fn listed(&self) -> impl Iterator<Item = (VariableId, NodeId)> {
        let changed = self.changed.iter().map(|(&variable, &node)| (variable, node));
        changed.filter(|&(variable, _)| !self.script.variables[variable].name.starts_with('_'))
    }
}
