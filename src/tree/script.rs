//! What a text has beyond its formulas: variables, functions of its own, and names for what it returns.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Kind, Node, NodeId};

/// A place in [`Script::variables`].
pub type VariableId = usize;
/// A place in [`Script::procedures`].
pub type ProcedureId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Script {
    /// The statements of the top level.
    pub body: NodeId,
    pub variables: Vec<Variable>,
    pub procedures: Vec<Procedure>,
    /// The outputs where nothing is returned, each with the last node to change it.
    pub assigned: Vec<(VariableId, NodeId)>,
}

/// No function runs within itself, so each variable has one value at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    pub name: Arc<str>,
    /// The function that it is local to.
    pub owner: Option<ProcedureId>,
    /// The input that it is until it is assigned.
    pub input: Option<usize>,
}

/// A function that the program defines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Procedure {
    pub name: Arc<str>,
    pub body: NodeId,
    /// The function that it is defined in.
    pub owner: Option<ProcedureId>,
    pub parameters: Vec<VariableId>,
    /// How many of the first parameters may be given by position.
    pub positional: usize,
    /// The parameter that takes further positional arguments.
    pub rest: Option<usize>,
    /// The parameters that have defaults, which are the operands of its [`Kind::Define`].
    pub defaults: Vec<usize>,
    /// Its variables, the parameters among them.
    pub locals: Vec<VariableId>,
}

/// The values that a `return` lists, and their names. A variable gives its own, and any other value is `result`.
pub fn returned(nodes: &[Node], script: &Script, statement: NodeId) -> Vec<(Arc<str>, NodeId)> {
    let whole = &nodes[statement].args;
    let Node { kind, args } = &nodes[whole[0]];
    let is_listed = *kind == Kind::Tuple && args.iter().all(|&item| nodes[item].kind != Kind::Starred);
    if nodes[statement].kind == Kind::Result && !is_listed {
        return vec![("result".into(), whole[0])];
    }
    let mut taken = FxHashSet::default();
    let own_name = |&item: &NodeId| match nodes[item].kind {
        Kind::Variable(variable) if taken.insert(variable) => (Some(script.variables[variable].name.clone()), item),
        _ => (None, item),
    };
    let items: Vec<_> = if is_listed { args } else { whole }.iter().map(own_name).collect();
    let names: FxHashSet<_> = items.iter().filter_map(|item| item.0.clone()).collect();
    let alone = (items.len() == names.len() + 1).then(|| "result".to_owned());
    let results = alone.into_iter().chain((0..).map(|at| format!("result_{at}")));
    let mut free = results.map(Arc::from).filter(|name| !names.contains(name));
    items.into_iter().filter_map(|(name, item)| Some((name.or_else(|| free.next())?, item))).collect()
}
