//! `unique` of integers, as a counting sort: each is counted by its distance from the least.

use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::promotion::{is_integer, range};
use crate::bind::rules::formula;
use crate::bind::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::tree::Function;

/// The counts may outnumber the elements by this much, or else be this many, so that memory follows the input.
const MOST_COUNTS_PER_ELEMENT: u64 = 4;
const FEW_COUNTS: u64 = 1 << 22;

impl Binder<'_> {
    /// The least of some integers as an `int64`, and the number of counts that they need, which the data is asked for.
    fn span_of(&mut self, integers: &Value) -> Checked<(Value, Value)> {
        let (bounds, elements) = (range(self.own_type(integers)?), self.extents(integers)?[0]);
        let mut end = |function, initial| {
            self.call_with(function, vec![(None, integers.clone()), (Some("initial"), Value::int(initial))])
        };
        let (least, greatest) = (end(Function::Min, *bounds.end())?, end(Function::Max, *bounds.start())?);
        let greatest = formula!(self, Maximum(greatest, least));
        let gap = formula!(self, Subtract((self.cast(&greatest, DType::U64)?), (self.cast(&least, DType::U64)?)));
        let most = elements.saturating_mul(MOST_COUNTS_PER_ELEMENT).max(FEW_COUNTS);
        let gap = formula!(self, Minimum(gap, (Value::size(most))));
        let gap = self.ask(&gap, || mistake!(Shape, "only the data knows the length of what `unique` gives"))?;
        if gap == most.into() {
            let error = mistake!(Limit, "`unique` counts at most {most} neighbouring integers, and these span more");
            return Err(error.with_hint("it does not sort; number the values from 0, with few gaps"));
        }
        Ok((self.cast(&least, DType::I64)?, Value::size(gap + 1)))
    }

    pub(in crate::bind) fn unique(&mut self, args: &Args) -> Checked<Value> {
        let dtype = self.own_type(&args[0])?;
        if !is_integer(dtype) && dtype != DType::Bool {
            let error = mistake!(Type, "`unique` takes integers or bools, as {dtype} would need a full sort");
            return Err(error.with_hint("cast whole numbers, as in `y.astype(int32)`"));
        }
        let mut asked = [false; 3];
        for (asked, name) in asked.iter_mut().zip(["return_index", "return_inverse", "return_counts"]) {
            *asked = self.flag(args, name)? == Some(true);
        }
        let integers = formula!(self, Ravel((self.integers_given(&args[0], "the elements of `unique`")?)));
        let (least, size) = self.span_of(&integers)?;
        let keys = formula!(self, Subtract((self.cast(&integers, DType::I64)?), least));
        let counts = formula!(self, Bincount(keys, (Value::NONE), size));
        let present = self.call(Function::Flatnonzero, &[&counts]).and_then(|present| self.by_rank(&present))?;
        let values = formula!(self, Add(present, least));
        let mut results = vec![self.cast(&values, dtype)?];
        if asked[0] {
            let positions = formula!(self, Arange((Value::size(self.shape_of(&keys)?[0]))));
            let given = vec![(None, positions), (Some("by"), keys.clone()), (Some("size"), size)];
            results.push(formula!(self, Take((self.call_with(Function::Min, given)?), present)));
        }
        if asked[1] {
            let ranks = formula!(self, Take(Subtract(Cumsum(Greater(counts, 0)), 1), keys));
            results.push(formula!(self, Reshape(ranks, (Value::sizes(self.shape_of(&args[0])?)))));
        }
        if asked[2] {
            results.push(formula!(self, Take(counts, present)));
        }
        Ok(if results.len() == 1 { results.remove(0) } else { Value::tuple(results) })
    }
}
