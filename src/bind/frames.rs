//! Variables, and the calls of a program's own functions.

use std::sync::Arc;

use super::args::{Formals, Given};
use super::control::Turn;
use super::value::{Callable, Value};
use super::{Binder, Input};
use crate::diagnostic::{Checked, mistake};
use crate::tree::{NodeId, ProcedureId, Script, Tree, VariableId};

/// A function, as its `def` made it.
struct Closure {
    procedure: ProcedureId,
    defaults: Vec<Value>,
    /// The last turn that had started by then.
    made: Turn,
}

#[derive(Clone, Copy, Default)]
struct Calls {
    /// The turn of the last one.
    last: Turn,
    /// How many are running, of this function and of those defined within it.
    running: usize,
}

pub struct Frames {
    variables: Vec<Option<Value>>,
    closures: Vec<Closure>,
    calls: Vec<Calls>,
    /// The modules that `*` was imported from, in order.
    pub starred: Vec<Arc<str>>,
}

impl Frames {
    pub fn new(tree: &Tree) -> Frames {
        let (variables, procedures) =
            tree.script.as_ref().map_or((0, 0), |it| (it.variables.len(), it.procedures.len()));
        let (variables, calls) = (vec![None; variables], vec![Calls::default(); procedures]);
        Frames { variables, closures: Vec::new(), calls, starred: Vec::new() }
    }

    pub fn assigned(&self, variable: VariableId) -> Option<&Value> {
        self.variables[variable].as_ref()
    }

    pub fn assign(&mut self, variable: VariableId, value: Value) {
        self.variables[variable] = Some(value);
    }
}

/// `procedure`, and then each that it is defined in.
fn lineage(script: &Script, procedure: ProcedureId) -> impl Iterator<Item = ProcedureId> {
    std::iter::successors(Some(procedure), |&inner| script.procedures[inner].owner)
}

impl<'a> Binder<'a> {
    pub(super) fn script(&self) -> &'a Script {
        self.tree.script.as_deref().expect("only a text has variables and functions")
    }

    pub(super) fn variable(&mut self, variable: VariableId) -> Checked<Value> {
        let about = &self.script().variables[variable];
        match (self.frames.assigned(variable), about.input) {
            (Some(value), _) => Ok(value.clone()),
            (None, Some(input)) => self.input(input),
            (None, None) => Err(mistake!(Name, "`{}` is read before it is assigned", about.name)),
        }
    }

    pub(super) fn define(&mut self, procedure: ProcedureId, defaults: Vec<Value>) -> Value {
        self.frames.closures.push(Closure { procedure, defaults, made: self.turns });
        Value::Callable(Callable::Defined(self.frames.closures.len() - 1))
    }

    /// Starts a call, and gives the function and its body.
    pub(super) fn enter(&mut self, closure: usize, given: Vec<Given<'_>>) -> Checked<(ProcedureId, NodeId)> {
        let (script, id) = (self.script(), self.frames.closures[closure].procedure);
        let procedure = &script.procedures[id];
        let names: Vec<&str> = procedure.parameters.iter().map(|&variable| &*script.variables[variable].name).collect();
        let (positional, rest) = (procedure.positional, procedure.rest);
        let formals = Formals { function: &procedure.name, names: &names, positional, rest };
        let values = formals.take(given, |at| procedure.defaults.binary_search(&at).is_err())?;
        self.open(closure)?;
        for (&parameter, value) in procedure.parameters.iter().zip(values) {
            value.into_iter().for_each(|value| self.frames.assign(parameter, value));
        }
        Ok((id, procedure.body))
    }

    /// Starts the call that is the rest of the program, and gives its body. A parameter with no value is an input.
    pub(super) fn start(&mut self, closure: usize) -> Checked<NodeId> {
        let procedure = &self.script().procedures[self.frames.closures[closure].procedure];
        self.open(closure)?;
        for &parameter in &procedure.parameters {
            match self.script().variables[parameter].input {
                Some(input) if self.signature.inputs[input] == Input::Unbound => {}
                Some(_) => self.frames.variables[parameter] = None,
                None => self.frames.assign(parameter, Value::tuple([])),
            }
        }
        Ok(procedure.body)
    }

    /// Readies a function's variables, with no values but its defaults.
    fn open(&mut self, closure: usize) -> Checked<()> {
        let (script, &Closure { procedure: id, made, .. }) = (self.script(), &self.frames.closures[closure]);
        let (procedure, name) = (&script.procedures[id], &script.procedures[id].name);
        if self.frames.calls[id].running > 0 {
            let error = mistake!(Syntax, "recursion is not supported, and `{name}` is called while it is running");
            return Err(error.with_hint("write a `for` loop"));
        }
        if let Some(outer) = lineage(script, id).skip(1).find(|&outer| self.frames.calls[outer].last > made) {
            let outer = &script.procedures[outer].name;
            let error =
                mistake!(Syntax, "`{name}` cannot be used once `{outer}`, which made it, has been called again");
            return Err(error.with_hint(format!("pass it what it takes from `{outer}` as arguments")));
        }
        self.spend(procedure.locals.len() + lineage(script, id).count())?;
        self.start_turn();
        let Frames { variables, closures, calls, .. } = &mut self.frames;
        calls[id].last = self.turn;
        lineage(script, id).for_each(|outer| calls[outer].running += 1);
        procedure.locals.iter().for_each(|&local| variables[local] = None);
        for (&at, default) in procedure.defaults.iter().zip(&closures[closure].defaults) {
            variables[procedure.parameters[at]] = Some(default.clone());
        }
        Ok(())
    }

    /// Ends a call, and goes back to the turn that made it.
    pub(super) fn leave(&mut self, procedure: ProcedureId, outer: Turn) {
        lineage(self.script(), procedure).for_each(|outer| self.frames.calls[outer].running -= 1);
        self.turn = outer;
    }
}
