//! A user's reducer: its four formulas are each bound as a program over scalars.

use super::args::Args;
use super::promotion::{Type, class, common};
use super::value::Value;
use super::{Binder, Input, Options, Signature, View};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{InputBuffer, Leaf, Placement};
use crate::ir::{Formula, Scalar, Ty};
use crate::layout::Layout;
use crate::reducer::{Custom, Reducer};
use crate::tree::{Definition, Parameters, Tree};

pub const PARAMETERS: Parameters =
    Parameters { names: &["arrays", "axis", "keepdims", "where", "by", "size"], required: 1, positional: 1 };

fn strong(dtypes: &[DType]) -> Vec<Type> {
    dtypes.iter().map(|&dtype| Type { dtype, weak: false }).collect()
}

impl Binder<'_> {
    pub(super) fn custom(&mut self, definition: &Definition, args: &Args) -> Checked<Value> {
        let (space, terms) = self.space(args, &args[0].items())?;
        let (vals, elements): (Vec<_>, Vec<_>) = terms.iter().map(|term| (term.val, term.dtype)).unzip();

        let lifted = self.result_types(&definition.lift, &strong(&elements))?;
        let merged = self.result_types(&definition.merge, &lifted.repeat(2))?;
        let field = |(&lifted, &merged): (&Type, &Type)| match lifted.weak {
            true => self.settled(common(&[lifted, merged]), (!merged.weak).then_some(merged.dtype)),
            false => lifted.dtype,
        };
        let state: Vec<DType> = lifted.iter().zip(&merged).map(field).collect();
        if state.is_empty() {
            return Err(mistake!(Type, "a reducer's state needs at least one field"));
        }
        let result = self.result_types(&definition.finish, &strong(&state))?[0];
        let dtype = if result.weak { self.settled(result.dtype, []) } else { result.dtype };

        let reducer = Custom {
            identity: self.scalar_formula(&definition.identity, &[], &state)?.evaluate(|_| Scalar::bool(false)),
            lift: self.scalar_formula(&definition.lift, &elements, &state)?,
            merge: self.scalar_formula(&definition.merge, &state.repeat(2), &state)?,
            finish: self.scalar_formula(&definition.finish, &state, &[dtype])?,
        };
        let val = self.fold(&space, Reducer::new(reducer), &vals, Ty::of(dtype));
        self.result(args, &space, (val, dtype))
    }

    /// A call in which input `i` is a number, or else the one element of buffer `i`.
    fn scalar_signature(&self, inputs: &[Type]) -> Signature {
        let input = |(buffer, ty): (usize, &Type)| match (ty.weak, ty.dtype) {
            (false, dtype) => Input::Array(View { buffer, dtype, layout: Layout::default() }),
            (true, DType::Bool) => Input::Bool(true),
            (true, DType::F64) => Input::Float,
            (true, _) => Input::Int(1),
        };
        Signature {
            inputs: inputs.iter().enumerate().map(input).collect(),
            buffers: inputs.iter().map(|ty| InputBuffer { dtype: ty.dtype, bytes: 8 }).collect(),
            options: Options { lacks_float64: false, ..self.signature.options },
            ..Signature::default()
        }
    }

    fn result_types(&self, tree: &Tree, inputs: &[Type]) -> Checked<Vec<Type>> {
        let signature = self.scalar_signature(inputs);
        let mut binder = Binder::new(tree, &signature);
        binder.run()?;
        tree.outputs.iter().map(|&(_, node)| binder.type_of(&binder.values[node])).collect()
    }

    /// The formula whose leaf `i` is input `i`, and whose roots have the types `results`.
    fn scalar_formula(&mut self, tree: &Tree, inputs: &[DType], results: &[DType]) -> Checked<Formula> {
        let signature = self.scalar_signature(&strong(inputs));
        let mut binder = Binder::new(tree, &signature);
        // A reducer's formulas also run on states that no data has reached, so they report no faults.
        binder.branch = Some(binder.graph.ir.bool(false));
        for (source, &dtype) in inputs.iter().enumerate() {
            binder.graph.leaf(Leaf::Read(source, Placement::default()), Ty::of(dtype));
        }
        binder.run()?;
        let root = |(field, (&(_, node), &dtype)): (usize, (&(_, usize), &DType))| {
            binder.located(node, |binder| {
                let value = binder.values[node].clone();
                let own = binder.type_of(&value)?;
                if !own.weak && class(own.dtype) > class(dtype) {
                    let error =
                        mistake!(Type, "field {field} of the reducer's state is {dtype}, but this is {}", own.dtype);
                    return Err(error.with_hint("cast it, here or in `lift`"));
                }
                let term = binder.term_as(&value, dtype)?;
                if !term.shape.is_empty() || binder.graph.leaves.len() > inputs.len() {
                    return Err(mistake!(Type, "a reducer's formulas must be elementwise"));
                }
                Ok(term.val)
            })
        };
        let roots = tree.outputs.iter().zip(results).enumerate().map(root).collect::<Checked<Vec<_>>>()?;
        self.uses_float64 |= binder.uses_float64;
        Ok(binder.graph.ir.extract(&roots))
    }
}
