//! Sizes that only the data knows.
//!
//! Binding stops at the first, and gives a graph that computes it. The caller runs that, waits, and binds again with the
//! answer in the signature. So every graph has fixed shapes, and a repeated call finds all its plans in the cache.

use super::sequence::Form;
use super::value::{Nature, Value};
use super::{Binder, Signature};
use crate::diagnostic::{Checked, Diagnostic, Lack, Mistake, mistake};
use crate::dtype::DType;
use crate::graph::{Graph, Output, OutputValue, Source};
use crate::ir::{Scalar, Ty, Val};
use crate::layout::Shape;
use crate::tree::{Kind, NodeId, Tree};

/// Each takes a wait and a binding of all that comes before it.
const MAX_QUESTIONS: usize = 64;

/// What a program has to know of its data before it can be bound.
pub struct Question {
    /// Its one output is the answer, an `int64`. It updates nothing.
    pub graph: Graph,
    /// The error for a call that cannot wait.
    pub refusal: Diagnostic,
}

/// How a binder treats a question that its signature does not answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    Stop,
    /// The same, but updates go to copies of the inputs, as the question may need their results.
    StopOnCopies,
    /// It has no data, and goes on with this size.
    Guess(u32),
}

impl Question {
    /// The question at which `binder` has stopped with `refusal`, if that is why it has.
    pub(super) fn of(
        mut binder: Binder<'_>,
        tree: &Tree,
        signature: &Signature,
        refusal: Diagnostic,
    ) -> Checked<Question> {
        let Some(val) = binder.question else { return Err(refusal) };
        let sources = &binder.graph.sources;
        let updates_input = |source: &Source| matches!(*source, Source::Write { before, .. } if matches!(sources[before], Source::Input(_)));
        if sources.iter().any(updates_input) {
            let mut again = Binder { asking: Asking::StopOnCopies, ..Binder::new(tree, signature) };
            let refusal = again.run().err().unwrap_or(refusal);
            return Question::of(again, tree, signature, refusal);
        }
        let numbers = binder.host.extract(&binder.parameters.iter().copied().collect::<Vec<_>>());
        let answer =
            Output { name: "size".into(), dtype: DType::I64, shape: Shape::new(), value: OutputValue::New(val) };
        binder.graph.outputs = vec![answer];
        binder.narrow_sorts()?;
        Ok(Question { graph: Graph { numbers, ..binder.graph }, refusal })
    }
}

impl Binder<'_> {
    /// The value of an integer of rank 0. `refusal` says what it is needed for.
    pub(super) fn ask(&mut self, integer: &Value, refusal: impl FnOnce() -> Diagnostic) -> Checked<i128> {
        let val = self.term(integer)?.val;
        if let Some(known) = self.known_scalar(val) {
            return Ok(known.to_int());
        }
        self.asked += 1;
        match self.signature.answers.get(self.asked - 1) {
            Some(&answer) => Ok(self.learn(val, answer)),
            None if let Asking::Guess(size) = self.asking => Ok(size.into()),
            None if self.asked > MAX_QUESTIONS => {
                let error =
                    mistake!(Limit, "a program can take at most {MAX_QUESTIONS} sizes and bounds from its data");
                Err(error.with_hint("work on whole arrays, as `add.reduceat` and `by=` do"))
            }
            None => {
                self.question = Some(self.graph.ir.cast(val, Ty::I64));
                Err(refusal().reworded(|what| format!("{what}, and this call cannot wait for it")))
            }
        }
    }

    /// Takes note that the integer `val` is `answer`, and gives that in its own type.
    pub(super) fn learn(&mut self, val: Val, answer: i64) -> i128 {
        let answer = Scalar::int(self.graph.ir.ty(val), answer.into());
        // What was unknown may follow from this.
        self.constants.retain(|_, known| known.is_some());
        self.constants.insert(val, Some(answer));
        answer.to_int()
    }

    /// An argument that is a count, which the data is asked for if need be.
    pub(super) fn extent_given(&mut self, value: &Value, role: &str) -> Checked<u64> {
        match value.count(role) {
            Err(error) if error.lacks().is_some() => self.with_answer(value, &error)?.ok_or(error)?.count(role),
            count => count,
        }
    }

    /// The value of `node`, with any integer or selection among its operands asked about if that turns out to be needed.
    pub(super) fn evaluate_asking(&mut self, node: NodeId) -> Checked<Value> {
        let (kind, operands) = (&self.tree.nodes[node].kind, &self.tree.nodes[node].args);
        let callee = operands.first().map(|&callee| &self.tree.nodes[callee]);
        let receiver = callee.filter(|callee| matches!(callee.kind, Kind::Method(_))).map(|method| method.args[0]);
        let receiver = receiver.filter(|&receiver| self.values[receiver].is_numeric());
        let mut replaced = Vec::new();
        let outcome = loop {
            let error = match self.evaluate(node) {
                // Binding stops at the first question, or its answer would be taken for another's.
                Err(error) if self.question.is_some() => break Err(error),
                Err(error) if error.lacks().is_some() || error.kind() == Mistake::Shape => error,
                outcome => break outcome,
            };
            let before = replaced.len();
            // What is assigned to must stay the same list or array.
            for &operand in
                operands[usize::from(matches!(kind, Kind::Store | Kind::Update(_)))..].iter().chain(&receiver)
            {
                let value = self.values[operand].clone();
                value.walk(&mut |_| ())?;
                if let Some(known) = self.with_answer(&value, &error)? {
                    self.values[operand] = known;
                    replaced.push((operand, value));
                }
            }
            if replaced.len() == before {
                break Err(error);
            }
        };
        replaced.into_iter().rev().for_each(|(operand, value)| self.values[operand] = value);
        outcome
    }

    /// `value` with what `error` lacks made known, if that is in it. It has been walked, so this may recurse.
    fn with_answer(&mut self, value: &Value, error: &Diagnostic) -> Checked<Option<Value>> {
        match value {
            _ if value.selection().is_some() => match error.lacks() {
                Some(Lack::Lengths) => self.by_rank(value).map(Some),
                // The shapes that do not fit may be those of wholes. If the call cannot wait to see, the error stands.
                None => self.by_rank(value).map(Some).map_err(|_| error.clone()),
                Some(Lack::Integer(_) | Lack::OneMask) => Ok(None),
            },
            Value::Array(array)
                if error.lacks() == Some(Lack::Integer(array.object))
                    && array.layout.shape.is_empty()
                    && self.known(value).is_none() =>
            {
                let dtype = self.objects[array.object].dtype;
                if !super::promotion::is_integer(dtype) {
                    return Err(mistake!(Type, "an integer is needed here, but this is {dtype}"));
                }
                let answer = Value::size(self.ask(value, || error.clone())?);
                if array.nature == Nature::Weak { Ok(Some(answer)) } else { self.cast(&answer, dtype).map(Some) }
            }
            Value::Sequence(sequence) if sequence.form != Form::Zip => {
                let mut items = value.bounds().map_or_else(|| value.items(), Vec::from);
                let mut has_it = false;
                for item in &mut items {
                    if let Some(known) = self.with_answer(item, error)? {
                        (*item, has_it) = (known, true);
                    }
                }
                Ok(has_it.then(|| Value::sequence(sequence.form, items)))
            }
            _ => Ok(None),
        }
    }
}
