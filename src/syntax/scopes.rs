//! Python's scopes: a name that a function assigns is its own, and any other belongs to the text around it.

use indexmap::IndexSet;

use super::builder::Builder;
use super::{Built, MAX_NESTING, Refusal};
use crate::diagnostic::mistake;
use crate::tree::{Kind, NodeId, ProcedureId, Script, Variable, VariableId};

/// Numbers the variables under `body`, in place of their names. Beside the script, it gives for each procedure of
/// the top level the nodes within it that read a variable of the top level.
pub fn resolve(builder: &mut Builder<'_>, body: NodeId) -> Built<(Script, Vec<Vec<NodeId>>)> {
    let mut procedures = std::mem::take(&mut builder.procedures);
    let mut variables: IndexSet<(Option<ProcedureId>, VariableId)> = IndexSet::new();
    let (mut mentions, mut seen) = (Vec::new(), vec![false; builder.nodes.len()]);
    let mut waiting = vec![(body, None, 0)];
    while let Some((at, owner, depth)) = waiting.pop() {
        if std::mem::replace(&mut seen[at], true) {
            continue;
        }
        let node = &mut builder.nodes[at];
        waiting.extend(node.args.iter().map(|&arg| (arg, owner, depth)));
        match &mut node.kind {
            Kind::Assign(name) => *name = variables.insert_full((owner, *name)).0,
            Kind::Variable(_) | Kind::Callee(_) => mentions.push((at, owner)),
            Kind::Define(_) if depth == MAX_NESTING => {
                let error = mistake!(Limit, "functions nest more than {MAX_NESTING} deep");
                return Err(Refusal(error, builder.spans[at].clone()));
            }
            &mut Kind::Define(inner) => {
                let procedure = &mut procedures[inner];
                procedure.owner = owner;
                procedure.parameters.iter_mut().for_each(|name| *name = variables.insert_full((Some(inner), *name)).0);
                waiting.push((procedure.body, Some(inner), depth + 1));
            }
            _ => {}
        }
    }

    let mut outer_reads = vec![Vec::new(); procedures.len()];
    for (at, owner) in mentions {
        let (Kind::Variable(name) | Kind::Callee(name)) = &mut builder.nodes[at].kind else { continue };
        let owners = || std::iter::successors(owner, |&inner| procedures[inner].owner);
        let local = owners().find_map(|owner| variables.get_index_of(&(Some(owner), *name)));
        *name = local.unwrap_or_else(|| variables.insert_full((None, *name)).0);
        if let (None, Some(outermost)) = (variables[*name].0, owners().last()) {
            outer_reads[outermost].push(at);
        }
    }
    for (variable, &(owner, _)) in variables.iter().enumerate() {
        owner.into_iter().for_each(|owner| procedures[owner].locals.push(variable));
    }
    let variable = |&(owner, name): &(_, VariableId)| Variable { name: builder.names[name].into(), owner, input: None };
    let variables = variables.iter().map(variable).collect();
    Ok((Script { body, variables, procedures, assigned: Vec::new() }, outer_reads))
}
