//! The end of a program: which values are its outputs, under what names, and where they go.

use std::sync::Arc;

use indexmap::IndexMap;

use super::elementwise::not_data;
use super::names::OPEN_MODULES;
use super::sequence::Form;
use super::value::Value;
use super::{Binder, Input};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Output, OutputValue, Source};
use crate::ir::Val;
use crate::layout::{Shape, tuple};
use crate::tree::{NodeId, Script, no_output, returned};

/// Each output by its name, with the node to blame for it.
type Results = IndexMap<Arc<str>, (Value, NodeId)>;

impl Binder<'_> {
    pub(super) fn finish(&mut self) -> Checked<()> {
        let results = match self.tree.script.as_deref() {
            Some(script) => self.results(script)?,
            None => {
                let named = |(at, &(_, node)): (usize, &(_, NodeId))| {
                    (self.tree.output_name(at).into(), (self.values[node].clone(), node))
                };
                self.tree.outputs.iter().enumerate().map(named).collect()
            }
        };
        let mut elements = Vec::new();
        for (name, (value, node)) in &results {
            let (dtype, shape, vals) = self.located(*node, |binder| binder.elements(value))?;
            let value = match (self.updated_input(value), &vals[..]) {
                (Some(input), _) => OutputValue::Updated(input),
                (None, &[real, imaginary]) => OutputValue::Interleaved(real, imaginary),
                (None, _) => OutputValue::New(vals[0]),
            };
            self.graph.outputs.push(Output { name: name.to_string(), dtype, shape, value });
            elements.push(vals);
        }
        for (at, &(expected, ref view)) in self.signature.destinations.iter().enumerate() {
            let name = self.tree.output_name(expected);
            let Some(output) = results.get_index_of(&*name) else {
                return Err(mistake!(Shape, "with these inputs, the program has no output `{name}`"));
            };
            let Output { dtype, shape, .. } = &self.graph.outputs[output];
            if (*dtype, shape) != (view.dtype, &view.layout.shape) {
                let has = format!("{dtype} with shape {}", tuple(shape));
                let wanted = format!("{} with shape {}", view.dtype, tuple(&view.layout.shape));
                return Err(mistake!(Shape, "the output `{name}` is {has}, but its destination is {wanted}"));
            }
            self.objects[view.buffer].frozen = None;
            for (part, &val) in Value::of(view, None).reals().iter().zip(&elements[output]) {
                let part = self.array(part)?;
                self.write(&part, val)?;
            }
            self.graph.outputs[output].value = OutputValue::Updated(self.signature.inputs.len() + at);
        }
        for buffer in 0..self.signature.buffers.len() {
            let last = self.flush(buffer);
            self.graph.writes.extend((self.graph.sources[last] != Source::Input(buffer)).then_some(last));
        }
        self.graph.numbers = self.host.extract(&self.parameters.iter().copied().collect::<Vec<_>>());
        Ok(())
    }

    /// An output's type and shape, and the formula of each of its parts.
    fn elements(&mut self, value: &Value) -> Checked<(DType, Shape, Vec<Val>)> {
        if value.form() == Some(Form::Tuple) {
            return Err(mistake!(Type, "an output cannot be a tuple").with_hint("take each item with `nth`"));
        }
        let mut value = self.data(value)?;
        if value.selection().is_some() && self.is_counted(&value)? {
            value = self.by_rank(&value)?;
        }
        if value.selection().is_some() {
            let error = mistake!(Shape, "a selection by a mask cannot be an output, as its length depends on the data");
            return Err(error.with_hint(
                "reduce it, or keep the shape with `where(mask, x, 0)`; a name that starts with `_` is no output",
            ));
        }
        let vals = value.reals().iter().map(|part| Ok(self.term(part)?.val)).collect::<Checked<_>>()?;
        Ok((self.own_type(&value)?, self.shape_of(&value)?, vals))
    }

    /// What a text has returned. If nothing, what it has assigned and the inputs that it has updated.
    fn results(&mut self, script: &Script) -> Checked<Results> {
        let (nodes, mut results) = (&self.tree.nodes, Results::new());
        if let Some(ending) = self.ending.filter(|&ending| !self.values[nodes[ending].args[0]].is_none()) {
            for (name, node) in returned(nodes, script, ending) {
                self.located(node, |binder| binder.add_result(&mut results, &name, binder.values[node].clone(), node))?;
            }
        } else {
            for &(variable, node) in &script.assigned {
                let about = &script.variables[variable];
                let is_given = about.input.is_some_and(|input| self.signature.inputs[input] != Input::Unbound);
                if is_given || self.frames.assigned(variable).is_some() {
                    self.located(node, |binder| {
                        let value = binder.variable(variable)?;
                        binder.add_result(&mut results, &about.name, value, node)
                    })?;
                }
            }
            for input in self.updated_inputs.clone() {
                let name = self.tree.inputs[input].clone().unwrap_or_default();
                if !name.starts_with('_') && !results.contains_key(&name) {
                    results.insert(name, (self.input(input)?, script.body));
                }
            }
        }
        if results.is_empty() { Err(no_output()) } else { Ok(results) }
    }

    /// Adds the arrays of a tuple as `name_0` and so on, and nothing for what is not data, such as a type or a string.
    fn add_result(&mut self, results: &mut Results, name: &str, value: Value, node: NodeId) -> Checked<()> {
        let mut holds_arrays = false;
        let is_array =
            |inner: &Value| matches!(inner.whole().leading(), Value::Array(array) if !array.layout.shape.is_empty());
        self.spend(value.walk(&mut |inner| holds_arrays |= is_array(inner))?)?;
        let is_one_array = !holds_arrays && value.form() != Some(Form::Tuple) && self.shape_of(&value).is_ok();
        match &value {
            _ if value.is_numeric() || is_one_array => {
                let mut name = name.to_owned();
                while results.contains_key(&*name) {
                    name.push('_');
                }
                results.insert(name.into(), (value, node));
            }
            _ if value.listing().is_some() => {
                for (at, item) in value.items().into_iter().enumerate() {
                    self.add_result(results, &format!("{name}_{at}"), item, node)?;
                }
            }
            Value::Path(path) if !OPEN_MODULES.contains(&&**path) => return Err(not_data(&value)),
            _ => {}
        }
        Ok(())
    }

    /// The input that `value` is, if the program has written to its buffer.
    fn updated_input(&self, value: &Value) -> Option<usize> {
        let Value::Array(array) = value.leading() else { return None };
        let is_it = |input: &Input| {
            let Input::Array(view) = input else { return false };
            let input = Value::of(view, None);
            input.reals().len() == value.reals().len() && matches!(input.leading(), Value::Array(it) if array.is(it))
        };
        self.objects[array.object].is_updated().then(|| self.signature.inputs.iter().position(is_it))?
    }
}
