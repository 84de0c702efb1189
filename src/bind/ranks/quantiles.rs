//! Medians and quantiles: one or two ranks of each row, blended as NumPy blends them.

use super::position::{Between, METHODS, in_fixed_point};
use super::{Coding, Nans, Rows};
use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::promotion::{Type, common};
use crate::bind::reductions::Over;
use crate::bind::value::{Passing, Term, Value, Weak};
use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::graph::{Collective, Fault, Ranked};
use crate::ir::{Format, Ir, Op, Ty, Val};
use crate::layout::{Index, check_shape, tuple};
use crate::tree::Function;

/// The elements that a statistic is taken among.
struct Sample {
    rows: Rows,
    coding: Coding,
    /// How many each row has: a number, or an array if the data decides.
    count: Value,
    /// Whether NaN is a row's result, where it may be.
    is_spoilt: Option<Val>,
}

fn out_of_range(args: &Args, whole: f64, q: impl std::fmt::Display) -> Diagnostic {
    let error = mistake!(Value, "the `q` of `{}` must be from 0 to {whole}, but is {q}", args.name);
    if whole == 1.0 { error.with_hint("`percentile` takes a `q` from 0 to 100") } else { error }
}

/// Each number in some nested lists, within `depth` more lists.
fn nested(numbers: &Value, depth: usize) -> Value {
    match numbers.listing() {
        Some(_) => Value::tuple(numbers.items().iter().map(|item| nested(item, depth))),
        None => (0..depth).fold(numbers.clone(), |inner, _| Value::tuple([inner])),
    }
}

fn has_arrays(value: &Value) -> Checked<bool> {
    let mut found = false;
    value.walk(&mut |inner| found |= matches!(inner, Value::Array(_))).map(|_| found)
}

impl Binder<'_> {
    /// The rows are not empty.
    fn sample(&mut self, over: &Over, nans: Nans) -> Sample {
        let (space, coding) = (&over.space, self.coding(over.val, over.from));
        let (own, top) = (coding.word(&mut self.graph.ir, over.val), coding.top(&mut self.graph.ir));
        // NaN is above every number as it is.
        let word = space.taken.map_or(own, |taken| self.graph.ir.select(taken, own, top));
        let rows = Rows { space: space.clone(), word, bits: coding.bits() };
        let counts = over.counts.or_else(|| space.taken.map(|_| self.graph.ir.bool(true)));
        let count = counts.map(|counts| self.small_sum(space, counts, DType::Bool, DType::I64));
        let mut is_spoilt = count.map(|count| self.graph.ir.with(Op::Eq, count, 0));
        if nans == Nans::Spread && over.from.is_float() {
            let highest = if space.taken.is_none() && space.count() <= Collective::LONGEST_SORTED {
                // The network that sorts a short row has its last word at hand.
                let last = self.graph.size(Ty::U32, space.count() - 1);
                self.word_at(&rows, last, Ranked::AtRank)
            } else {
                self.repeat(space, Op::Max, own)
            };
            let ir = &mut self.graph.ir;
            let infinity = ir.float(ir.ty(over.val), f64::INFINITY);
            let infinity = coding.word(ir, infinity);
            let has_nan = ir.lt(infinity, highest);
            is_spoilt = Some(is_spoilt.map_or(has_nan, |is_empty| ir.or(is_empty, has_nan)));
        }
        let counted = |val| self.computed(Term { val, dtype: DType::I64, shape: space.kept() });
        Sample { rows, coding, count: count.map_or(Value::size(space.count()), counted), is_spoilt }
    }

    /// The element at `rank` of each row, or after it.
    fn element_at(&mut self, sample: &Sample, rank: &Value, which: Ranked) -> Checked<Val> {
        let counting = if sample.rows.space.count() < 1 << 31 { DType::U32 } else { DType::U64 };
        let rank = match *rank {
            Value::Weak(Weak::Int { value, .. }) => self.graph.size(Ty::of(counting), value),
            _ => self.term_as(rank, counting)?.val,
        };
        let word = self.word_at(&sample.rows, rank, which);
        Ok(sample.coding.value(&mut self.graph.ir, word))
    }

    fn unless_spoilt(&mut self, sample: &Sample, val: Val) -> Val {
        let Some(is_spoilt) = sample.is_spoilt.filter(|_| self.graph.ir.ty(val).is_float()) else { return val };
        let nan = self.graph.ir.float(self.graph.ir.ty(val), f64::NAN);
        self.graph.ir.select(is_spoilt, nan, val)
    }

    /// Several formulas of operands of type `dtype`. The host computes those of numbers, and of lists of numbers.
    fn mapped<const N: usize>(
        &mut self,
        operands: &[Value],
        dtype: DType,
        formulas: &impl Fn(&mut Ir, &[Val]) -> [Val; N],
    ) -> Checked<[Value; N]> {
        if has_arrays(&Value::tuple(operands.to_vec()))? {
            let vals = operands.iter().map(|it| Ok(self.term_as(it, dtype)?.val)).collect::<Checked<Vec<_>>>()?;
            let (shape, results) = (self.broadcast_shape(operands)?, formulas(&mut self.graph.ir, &vals));
            let term = |it: &Self, val| Term { val, dtype: it.graph.ir.ty(val).dtype(), shape: shape.clone() };
            return Ok(results.map(|val| self.computed(term(self, val))));
        }
        let number = |operand: &Value| if let Value::Weak(weak) = *operand { Some(weak) } else { None };
        if let Some(numbers) = operands.iter().map(number).collect::<Option<Vec<_>>>() {
            let vals = numbers.iter().map(|&weak| self.on_host(weak, dtype)).collect::<Checked<Vec<_>>>()?;
            let passing = numbers.iter().map(|weak| weak.passing()).fold(Passing::Constant, Passing::max);
            return Ok(formulas(&mut self.host, &vals).map(|val| Value::Weak(self.weak(val, passing))));
        }
        let lists: Vec<Vec<Value>> = operands.iter().map(Value::items).collect();
        let of_items = |at: usize| {
            let items: Vec<Value> = lists.iter().map(|list| list[at % list.len()].clone()).collect();
            self.mapped(&items, dtype, formulas)
        };
        let results = (0..lists[0].len()).map(of_items).collect::<Checked<Vec<_>>>()?;
        Ok(std::array::from_fn(|which| Value::tuple(results.iter().map(|item| item[which].clone()))))
    }

    pub(in crate::bind) fn median(&mut self, args: &Args, nans: Nans) -> Checked<Value> {
        self.reduce(args, nans == Nans::Skip, |it, over| {
            if over.space.count() == 0 {
                return it.mean(over);
            }
            let (sample, dtype) = (it.sample(over, nans), it.floats(over)?.1);
            let [rank, is_odd] = it.mapped(std::slice::from_ref(&sample.count), DType::I64, &|ir, count| {
                let (some, parity) = (ir.with(Op::Max, count[0], 1), ir.with(Op::And, count[0], 1));
                let last = ir.with(Op::Sub, some, 1);
                [ir.with(Op::Shr, last, 1), ir.cast(parity, Ty::Bool)]
            })?;
            let low = it.element_at(&sample, &rank, Ranked::AtRank)?;
            let mut middle = it.convert(low, over.from, dtype);
            if it.known(&is_odd) != Some(1.0) {
                let high = it.element_at(&sample, &rank, Ranked::AfterRank)?;
                let (high, is_odd) = (it.convert(high, over.from, dtype), it.term(&is_odd)?.val);
                let ir = &mut it.graph.ir;
                let sum = ir.add(middle, high);
                let mean = ir.with(Op::Div, sum, 2);
                middle = ir.select(is_odd, middle, mean);
            }
            // NumPy takes a mean, which is never a negative zero.
            let middle = it.graph.ir.with(Op::Add, middle, 0);
            Ok((it.unless_spoilt(&sample, middle), dtype))
        })
    }

    /// `quantile` and its kin, whose `q` goes up to `whole`.
    pub(in crate::bind) fn quantile(&mut self, args: &Args, whole: f64, nans: Nans) -> Checked<Value> {
        if args.get("weights").is_some() {
            let error = mistake!(Type, "`{}` does not take `weights`", args.name);
            return Err(error.with_hint("for coarse ones, use the `cumsum` of a weighted `histogram`"));
        }
        let name = args.option("method", &METHODS.map(|method| method.0))?;
        let mut method = METHODS.into_iter().find(|method| method.0 == name).unwrap_or(METHODS[0]).1;
        let (over, of_q, q_shape) =
            (self.over(args, nans == Nans::Skip)?, self.type_of(&args[1])?, self.shape_of(&args[1])?);
        // Whole numbers give NumPy whole positions, and it then keeps the elements' type.
        if name == "linear" && whole == 1.0 && !of_q.dtype.is_float() {
            method = method.taking(Between::Lower);
        }
        let (space, rank) = (over.space.repeated(&q_shape), over.space.shape.len());
        check_shape(&space.shape)?;
        let q = match &args[1] {
            q if q_shape.is_empty() => q.clone(),
            q if !q_shape.contains(&0) && !has_arrays(q)? => nested(q, rank),
            q => self.sliced(q, &[vec![Index::Ellipsis], vec![Index::NewAxis; rank]].concat())?,
        };
        let float = if has_arrays(&q)? { Ty::of(self.float_type_of(&[&q])?) } else { Ty::F64 };
        let [high, low, is_valid] = self.mapped(std::slice::from_ref(&q), float.dtype(), &|ir, q| {
            let (zero, whole) = (ir.int(float, 0), ir.float(float, whole));
            let (is_enough, is_within) = (ir.le(zero, q[0]), ir.le(q[0], whole));
            let (is_valid, share) = (ir.and(is_enough, is_within), ir.div(q[0], whole));
            let share = ir.select(is_valid, share, zero);
            let [high, low] = in_fixed_point(ir, share);
            [high, low, is_valid]
        })?;
        let checked = self.checked_quantiles(args, whole, &q, &is_valid)?;

        if nans == Nans::Skip && over.space.shape.contains(&0) {
            return self.reduced_as_asked(Function::NanMean, &args[0], args);
        }
        if over.space.count() == 0 {
            let (name, shape) = (args.name, tuple(&over.space.shape));
            return Err(mistake!(Shape, "`{name}` has no answer over an empty axis, and the shape is {shape}"));
        }
        let mut sample = self.sample(&over, nans);
        sample.rows.space = space.clone();
        let digits = Format::of(float).fraction as u32 + 1;
        let [rank, has_next, weight] =
            self.mapped(&[high, low, sample.count.clone()], DType::I64, &|ir, x| method.locate(ir, x, digits))?;
        let (mut val, mut dtype) = (self.element_at(&sample, &rank, Ranked::AtRank)?, over.from);
        if method.interpolates() {
            if over.from == DType::Bool {
                let error = mistake!(Type, "`{}` cannot interpolate between bools", args.name);
                return Err(error.with_hint("cast to a number, or give `method='lower'`"));
            }
            let of_q = Type { dtype: if of_q.dtype.is_float() { of_q.dtype } else { DType::F64 }, ..of_q };
            let strong = [over.from].into_iter().chain((!of_q.weak).then_some(self.own_type(&args[1])?));
            dtype = self.settled(common(&[Type { dtype: over.from, weak: false }, of_q]), strong);
            let (next, has_next) = (self.element_at(&sample, &rank, Ranked::AfterRank)?, self.term(&has_next)?.val);
            let next = self.graph.ir.select(has_next, next, val);
            val = self.blended([val, next], &weight, dtype)?;
        }
        val = self.unless_spoilt(&sample, val);
        if nans == Nans::Spread || !dtype.is_float() {
            val = self.unless_none_taken(&over, val);
        }
        let val = checked.map_or(val, |checked| self.after_checks(checked, val));
        self.result(args, &space, (val, dtype))
    }

    /// Refuses a known `q` that is out of range. If some are not known, it gives them under a check.
    fn checked_quantiles(&mut self, args: &Args, whole: f64, q: &Value, is_valid: &Value) -> Checked<Option<Val>> {
        let mut numbers = Vec::new();
        q.walk(&mut |inner| numbers.extend(inner.is_numeric().then(|| self.known(inner))))?;
        let wrong = numbers.iter().flatten().find(|q| !(0.0..=whole).contains(*q));
        match wrong {
            Some(wrong) if self.branch.is_none() => return Err(out_of_range(args, whole, wrong)),
            None if !numbers.contains(&None) => return Ok(None),
            _ => {}
        }
        let is_wide = self.type_of(q)?.dtype != DType::F32 && !self.signature.options.lacks_float64;
        let shown = self.term_as(q, if is_wide { DType::F64 } else { DType::F32 })?.val;
        let holds = self.term(is_valid)?.val;
        Ok(Some(self.check(holds, None, shown, || out_of_range(args, whole, Fault::VALUE))))
    }

    /// NumPy's `_lerp`, which starts from the nearer end. A gap between integers does not wrap.
    fn blended(&mut self, [low, high]: [Val; 2], weight: &Value, dtype: DType) -> Checked<Val> {
        let ty = Ty::of(dtype);
        let (weight, ir) = (self.term_as(weight, ty.dtype())?.val, &mut self.graph.ir);
        let (gap, unit) = (ir.sub(high, low), ir.float(ty, 2f64.powi(-64)));
        let gap = if ir.ty(gap).is_float() { gap } else { ir.cast(gap, ir.ty(gap).unsigned()) };
        let (is_back, share) = (ir.with(Op::Lt, weight, 0), ir.mul(weight, unit));
        let start = ir.select(is_back, high, low);
        let [start, gap] = [start, gap].map(|value| ir.cast(value, ty));
        let step = ir.mul(gap, share);
        Ok(ir.add(start, step))
    }
}
