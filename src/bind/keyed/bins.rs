//! The edges of a histogram along one axis, and the bin of each element.
//!
//! A bin holds what is at or above its lower edge and under the next, and the last holds its upper edge too. The edges
//! are NumPy's to the bit, and every way of finding a bin agrees with comparing against them.

use std::f64::consts::PI;

use super::even::Even;
use crate::bind::grids::index_type;
use crate::bind::indexing::Side;
use crate::bind::promotion::{is_integer, promote};
use crate::bind::rules::formula;
use crate::bind::value::Value;
use crate::bind::{Binder, hints};
use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::graph::Collective;
use crate::ir::{Op, Ty};
use crate::layout::Index;
use crate::tree::Function;

/// Up to so many bins, a quotient in float32 is less than one bin off.
const MOST_GUESSED: u64 = 1 << 21;

/// Which type equal bins have their edges in.
#[derive(Clone, Copy, PartialEq)]
pub enum EdgeType {
    /// That of the data, as in `histogram`.
    OfData,
    /// That of the range alone, as in `histogramdd`.
    OfRange,
}

pub struct Binned {
    pub count: u64,
    pub edges: Value,
    /// For each element, whether it is in any bin, and if so in which.
    pub inside: Value,
    pub bin: Value,
    /// What must hold of the edges. The results are checked, so that no element pays for it.
    demands: Vec<(Value, Diagnostic)>,
}

/// The ends of equal bins, and the types that NumPy computes their edges in and then holds them in.
pub struct Range {
    pub first: Value,
    pub last: Value,
    pub count: u64,
    pub computed: DType,
    pub held: DType,
}

impl Binder<'_> {
    /// `result`, which is a fault unless the edges are valid.
    pub(super) fn if_valid(&mut self, binned: &Binned, result: &Value) -> Checked<Value> {
        binned
            .demands
            .iter()
            .try_fold(result.clone(), |result, (holds, fault)| self.require(holds, &result, &|| fault.clone()))
    }

    pub(super) fn binned(
        &mut self,
        values: &Value,
        bins: &Value,
        range: Option<&Value>,
        edge_type: EdgeType,
    ) -> Checked<Binned> {
        let values = self.as_type(values, None)?;
        let own = self.own_type(&values)?;
        if own.is_complex() {
            return Err(mistake!(Type, "a histogram needs an order, and complex numbers have none"));
        }
        let values = self.cast(&values, if own == DType::Bool { DType::U8 } else { own })?;
        if !matches!(bins, Value::String(_)) && self.rank(bins)? > 0 {
            let (edges, length) = self.vector(bins, "`bins`")?;
            if length < 2 {
                return Err(mistake!(Shape, "`bins` needs at least two edges, but has {length}"));
            }
            let rises = formula!(self, All((self.steps(&edges, Function::LessEqual)?)));
            let demands = vec![(rises, mistake!(Value, "the edges in `bins` must increase, and none can be NaN"))];
            let (inside, bin) = (self.between_ends(&values, &edges)?, self.searched_bin(&values, &edges)?);
            return Ok(Binned { count: length - 1, edges, inside, bin, demands });
        }
        let mut demands = Vec::new();
        let [first, last] = self.outer_edges(&values, range, &mut demands)?;
        let count = match bins {
            Value::String(rule) if edge_type == EdgeType::OfData => {
                self.estimated_count(&values, rule, [&first, &last], range.is_some())?
            }
            _ => self.extent_given(bins, "the number of bins")?,
        };
        if !(1..=Collective::MOST_KEYED).contains(&count) {
            return Err(mistake!(Limit, "the number of bins must be from 1 to 2^30, but is {count}"));
        }
        let computed = self.float_type_of(&[&first, &last])?;
        let held =
            if edge_type == EdgeType::OfData { self.float_type_of(&[&first, &last, &values])? } else { computed };
        let is_guessed =
            count <= MOST_GUESSED && (range.is_none() || Ty::of(held) == Ty::of(self.working(&values, held)?));
        let range = Range { first, last, count, computed, held };
        let too_many = mistake!(Value, "the range is too narrow for {count} bins of {held}, so some edges are equal");
        if let Some(even) = Even::of(self, &range) {
            if edge_type == EdgeType::OfData && !even.rises() {
                return Err(too_many);
            }
            let edges = even.edges(self, &range)?;
            let (inside, bin) = (self.between_ends(&values, &edges)?, even.bin(self, &range, &values, &edges)?);
            let bin = bin.map_or_else(|| self.searched_bin(&values, &edges), Ok)?;
            return Ok(Binned { count, edges, inside, bin, demands });
        }
        let edges = self.even_edges(&range)?;
        demands.push((formula!(self, LogicalNot((self.any_step(&edges, Function::GreaterEqual)?))), too_many));
        let bin =
            if is_guessed { self.guessed_bin(&range, &values, &edges)? } else { self.searched_bin(&values, &edges)? };
        Ok(Binned { count, inside: self.between_ends(&values, &edges)?, edges, bin, demands })
    }

    /// The range that is given, or else that of the data. An empty one is widened by a half each way.
    fn outer_edges(
        &mut self,
        values: &Value,
        range: Option<&Value>,
        demands: &mut Vec<(Value, Diagnostic)>,
    ) -> Checked<[Value; 2]> {
        let ends = match range {
            Some(range) => self.iterate(range)?,
            None if self.extents(values)?.contains(&0) => vec![Value::int(0), Value::int(1)],
            None => {
                let (outer, has_some) = (self.branch, formula!(self, Greater(Size(values), 0)));
                self.enter_branch(outer, &has_some, true)?;
                let ends = [Function::Min, Function::Max].map(|extremum| self.call(extremum, &[values]));
                self.branch = outer;
                let [low, high] = ends;
                vec![formula!(self, Where(has_some, (low?), 0)), formula!(self, Where(has_some, (high?), 1))]
            }
        };
        let [first, last] = &ends[..] else {
            return Err(mistake!(Shape, "`range` must be two numbers, not {}", ends.len()));
        };
        if self.rank(first)? + self.rank(last)? > 0 {
            return Err(mistake!(Shape, "each end of `range` must be one number"));
        }
        let (first, last) = (self.as_floats(first)?, self.as_floats(last)?);
        let whose = if range.is_some() { "the `range` of the bins" } else { "the range of the data" };
        let is_finite = formula!(self, LogicalAnd(IsFinite(first), IsFinite(last)));
        let fault = mistake!(Value, "{whose} is not finite");
        demands.push((is_finite, if range.is_some() { fault } else { fault.with_hint("give a `range`") }));
        if range.is_some() {
            let is_ordered = formula!(self, LessEqual(first, last));
            demands.push((is_ordered, mistake!(Value, "the `range` of the bins ends below its start")));
        }
        for (holds, fault) in demands.iter() {
            self.require(holds, &first, &|| fault.clone())?;
        }
        let is_empty = formula!(self, Equal(first, last));
        let widened = [(first, -0.5), (last, 0.5)].map(|(end, by)| {
            let (is_weak, moved) =
                (self.type_of(&end)?.weak, formula!(self, Where(is_empty, Add(end, (self.constant(by))), end)));
            if is_weak { Ok(self.weakened(moved)) } else { self.cast(&moved, self.own_type(&end)?) }
        });
        let [first, last] = widened;
        Ok([first?, last?])
    }

    /// The number of bins by one of NumPy's rules, which the data is asked for.
    fn estimated_count(
        &mut self,
        values: &Value,
        rule: &str,
        [first, last]: [&Value; 2],
        is_cut: bool,
    ) -> Checked<u64> {
        if self.extents(values)?.contains(&0) {
            return Ok(1);
        }
        let is_whole = is_integer(self.own_type(values)?);
        let mut x = self.as_floats(values)?;
        if is_cut {
            x = formula!(self, Subscript(x, LogicalAnd(GreaterEqual(x, first), LessEqual(x, last))));
        }
        let (outer, count) = (self.branch, formula!(self, Size(x)));
        self.enter_branch(outer, &count, true)?;
        let width = self.estimated_width(&x, &count, rule);
        self.branch = outer;
        let width = width?;
        let least = if is_whole { formula!(self, Maximum(width, 1)) } else { width.clone() };
        let bins =
            formula!(self, Where(LogicalAnd(count, Greater(width, 0)), Ceil(Divide(Subtract(last, first), least)), 1));
        let bins = formula!(self, Maximum((self.cast(&bins, DType::I64)?), 1));
        self.extent_given(&bins, "the number of bins")
    }

    fn estimated_width(&mut self, x: &Value, count: &Value, rule: &str) -> Checked<Value> {
        let float = self.settled(DType::F64, [self.own_type(x)?]);
        let (spread, third) = (formula!(self, Ptp(x)), self.constant(1.0 / 3.0));
        Ok(match rule {
            "sqrt" => formula!(self, Divide(spread, Sqrt((self.cast(count, float)?)))),
            "sturges" => formula!(self, Divide(spread, Add(Log2((self.cast(count, float)?)), 1))),
            "rice" => formula!(self, Divide(spread, Multiply(2, Power(count, third)))),
            "scott" => formula!(self, Multiply(Power(Divide((self.constant(24.0 * PI.sqrt())), count), third), Std(x))),
            "fd" => {
                let percentile = Function::named("percentile").ok_or_else(|| hints::unknown_function("percentile"))?;
                let quartiles = self.call(percentile, &[x, &Value::tuple([75, 25].map(Value::int))])?;
                let between = formula!(self, Subtract(Subscript(quartiles, 0), Subscript(quartiles, 1)));
                formula!(self, Multiply(Multiply(2, between), Power(count, Negative(third))))
            }
            "auto" => {
                let [fd, sqrt, sturges] = ["fd", "sqrt", "sturges"].map(|rule| self.estimated_width(x, count, rule));
                formula!(self, Minimum(Maximum((fd?), Divide((sqrt?), 2)), (sturges?)))
            }
            _ => {
                return Err(mistake!(
                    Type,
                    "the rule for `bins` must be 'auto', 'fd', 'scott', 'rice', 'sturges' or 'sqrt'"
                ));
            }
        })
    }

    /// The type in which `values` are compared with edges of type `held`.
    pub(super) fn working(&self, values: &Value, held: DType) -> Checked<DType> {
        let is_single = Ty::of(held) == Ty::F32 || promote(self.own_type(values)?, DType::F32) == DType::F32;
        Ok(if is_single { DType::F32 } else { DType::F64 })
    }

    /// A float as a `dtype`, hidden from a compiler that would fuse its rounding with the next.
    pub(super) fn rounded(&mut self, value: &Value, dtype: DType) -> Checked<Value> {
        let value = self.cast(value, dtype)?;
        self.combine(&[(&value, dtype)], |ir, x| ir.apply(Op::Opaque, x))
    }

    /// The edges with these numbers, which are not the last, in the operations of `linspace`.
    pub(super) fn edge_at(&mut self, range: &Range, numbers: &Value) -> Checked<Value> {
        let mut step = formula!(self, Subtract((range.last), (range.first)));
        if step.nature().is_some() {
            step = self.cast(&step, range.computed)?;
        }
        let step = formula!(self, Astype(Divide(step, (Value::size(range.count))), (Value::dtype(range.computed))));
        let distance = formula!(self, Multiply((self.cast(numbers, range.computed)?), step));
        let edges = formula!(self, Add((self.rounded(&distance, range.computed)?), (range.first)));
        self.cast(&edges, range.computed).and_then(|edges| self.cast(&edges, range.held))
    }

    pub(super) fn even_edges(&mut self, range: &Range) -> Checked<Value> {
        let numbers = self.positions(range.count + 1, index_type(range.count + 1), 1)?;
        let (edges, last) = (self.edge_at(range, &numbers)?, self.cast(&range.last, range.held)?);
        Ok(formula!(self, Where(Equal(numbers, (Value::size(range.count))), last, edges)))
    }

    fn between_ends(&mut self, values: &Value, edges: &Value) -> Checked<Value> {
        self.within(values, |it, values| {
            let mut inside = it.constant(true);
            for (end, side, relation) in
                [(0, Side::Right, Function::LessEqual), (-1, Side::Left, Function::GreaterEqual)]
            {
                let end = it.sliced(edges, &[Index::At(end)])?;
                let [end, values] = it.comparable(&end, values, side)?.map(|term| it.computed(term));
                inside = formula!(it, LogicalAnd(inside, (it.call(relation, &[&end, &values])?)));
            }
            Ok(inside)
        })
    }

    fn searched_bin(&mut self, values: &Value, edges: &Value) -> Checked<Value> {
        let inner = self.sliced(edges, &crate::s![1..-1])?;
        self.search(&inner, values, Side::Right)
    }

    /// For each of `values` in its working type, whether it is under the edge with its number, which is not the last.
    pub(super) fn is_under_edge(
        &mut self,
        range: &Range,
        values: &Value,
        edges: &Value,
        numbers: &Value,
    ) -> Checked<Value> {
        let working = self.own_type(values)?;
        let edge = if (range.computed, range.held) == (working, working) {
            self.edge_at(range, numbers)?
        } else {
            let [thresholds, _] = self.comparable(edges, &values.whole(), Side::Right)?;
            let thresholds = self.table(&thresholds, self.extents(values)?.iter().product());
            formula!(
                self,
                Take(
                    (self.computed(thresholds)),
                    (self.cast(numbers, DType::U32)?),
                    (Value::NONE),
                    (Value::NONE),
                    (Value::String("clip".into()))
                )
            )
        };
        Ok(formula!(self, Less(values, edge)))
    }

    /// NumPy's way: a quotient, corrected against the edge on each side.
    fn guessed_bin(&mut self, range: &Range, values: &Value, edges: &Value) -> Checked<Value> {
        let (working, last) = (self.working(values, range.held)?, Value::size(range.count - 1));
        let length = formula!(self, Subtract((range.last), (range.first)));
        let (x, first, length) =
            (self.cast(values, working)?, self.cast(&range.first, working)?, self.cast(&length, working)?);
        let guess = formula!(self, Multiply(Divide(Subtract(x, first), length), (Value::size(range.count))));
        let guess = formula!(self, Minimum((self.cast(&guess, DType::U32)?), last));
        let next = formula!(self, Minimum(Add(guess, 1), last));
        let (is_lower, is_not_higher) =
            (self.is_under_edge(range, &x, edges, &guess)?, self.is_under_edge(range, &x, edges, &next)?);
        Ok(formula!(self, Minimum(Where(is_not_higher, Subtract(guess, is_lower), next), last)))
    }
}
