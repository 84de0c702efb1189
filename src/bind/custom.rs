//! A user's reducer: its four formulas are each bound as a program over scalars.

use super::args::Args;
use super::promotion::{Type, class, common};
use super::value::{Term, Value};
use super::{Binder, Input, Options, Signature, View};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{InputBuffer, Leaf, Placement};
use crate::ir::{Formula, Scalar, Ty};
use crate::layout::Layout;
use crate::reducer::{Custom, Order, Reducer};
use crate::tree::{Definition, Function, Parameters, Tree};

pub const PARAMETERS: Parameters =
    Parameters { names: &["arrays", "axis", "keepdims", "where", "by", "size"], required: 1, positional: 1 };
pub const SCAN_PARAMETERS: Parameters = Parameters { names: &["arrays", "axis"], ..PARAMETERS };

fn strong(dtypes: &[DType]) -> Vec<Type> {
    dtypes.iter().map(|&dtype| Type { dtype, weak: false }).collect()
}

impl Binder<'_> {
    pub(super) fn custom(&mut self, definition: &Definition, args: &Args) -> Checked<Value> {
        let (space, terms) = self.space(args, &args[0].items())?;
        let (vals, elements): (Vec<_>, Vec<_>) = terms.iter().map(|term| (term.val, term.dtype)).unzip();
        let (reducer, dtype) = self.defined(definition, &elements)?;
        let val = self.fold(&space, reducer, &vals, Ty::of(dtype));
        self.result(args, &space, (val, dtype))
    }

    pub(super) fn custom_scan(&mut self, definition: &Definition, args: &Args) -> Checked<Value> {
        let (mut arrays, axis) = (args[0].items(), args.get("axis").map(|axis| axis.integer("`axis`")).transpose()?);
        if axis.is_none() && arrays.len() > 1 && arrays.iter().all(|array| array.selection().is_none()) {
            arrays = self.call(Function::BroadcastArrays, &arrays.iter().collect::<Vec<_>>())?.items();
        }
        self.scanning(&arrays, axis, |it, line, arrays| {
            let terms = arrays.iter().map(|array| it.term(array)).collect::<Checked<Vec<_>>>()?;
            let (vals, elements): (Vec<_>, Vec<_>) = terms.iter().map(|term| (term.val, term.dtype)).unzip();
            let (reducer, dtype) = it.defined(definition, &elements)?;
            let val = it.scan(line, reducer, &vals);
            Ok(it.computed(Term { val, dtype, shape: line.shape.clone() }))
        })
    }

    /// The reducer for elements of these types, and the type of its result.
    fn defined(&mut self, definition: &Definition, elements: &[DType]) -> Checked<(Reducer, DType)> {
        let lifted = self.result_types(&definition.lift, &strong(elements))?;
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
            order: if definition.commutes { Order::Rounds } else { Order::Matters },
            identity: self.scalar_formula(&definition.identity, &[], &state)?.evaluate(|_| Scalar::bool(false)),
            lift: self.scalar_formula(&definition.lift, elements, &state)?,
            merge: self.scalar_formula(&definition.merge, &state.repeat(2), &state)?,
            finish: self.scalar_formula(&definition.finish, &state, &[dtype])?,
        };
        Ok((Reducer::new(reducer), dtype))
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
