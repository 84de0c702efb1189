//! NumPy's own reductions by key: `bincount`, the histograms, `reduceat` and `unique`.

mod bins;
mod even;
mod segments;
mod unique;

use self::bins::{Binned, EdgeType};
use super::Binder;
use super::args::Args;
use super::grids::index_type;
use super::promotion::is_narrow;
use super::rules::formula;
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::Op;
use crate::layout::tuple;
use crate::tree::Function;

impl Binder<'_> {
    /// The call's `weights`, which must have the shape of `model`.
    fn weights_like(&mut self, args: &Args, model: &Value) -> Checked<Option<Value>> {
        let Some(weights) = args.get("weights").map(|weights| self.as_type(weights, None)).transpose()? else {
            return Ok(None);
        };
        let (own, wanted) = (self.extents(&weights)?, self.extents(model)?);
        let is_one_selected = weights.selection().is_some() != model.selection().is_some();
        if own != wanted && !(is_one_selected && own.len() == wanted.len()) {
            let (own, wanted) = (tuple(&own), tuple(&wanted));
            return Err(mistake!(Shape, "the weights have shape {own}, but what `{}` counts has {wanted}", args.name));
        }
        Ok(Some(weights))
    }

    pub(super) fn bincount(&mut self, args: &Args) -> Checked<Value> {
        let keys = self.integers_given(&args[0], "the keys of `bincount`")?;
        if self.rank(&keys)? != 1 {
            let error = mistake!(Shape, "`bincount` takes a vector, not shape {}", tuple(&self.extents(&keys)?));
            return Err(error.with_hint("write `x.ravel()`"));
        }
        let weights = self.weights_like(args, &keys)?;
        let (space, terms) = self.space(args, &[keys].into_iter().chain(weights).collect::<Vec<_>>())?;
        let size = args.get("minlength").map(|size| self.extent_given(size, "`minlength`")).transpose()?;
        let space = self.keyed(space, &terms[0], size.filter(|&size| size > 0), "minlength")?;
        let Some(weights) = terms.get(1) else {
            let one = self.graph.ir.bool(true);
            let counts = self.small_sum(&space, one, DType::Bool, DType::I64);
            return self.result(args, &space, (counts, DType::I64));
        };
        let (from, dtype) = (weights.dtype, self.settled(DType::F64, [weights.dtype]));
        let sums = if from == DType::Bool || (is_narrow(from) && !from.is_float()) {
            self.small_sum(&space, weights.val, from, dtype)
        } else {
            let terms = self.convert(weights.val, from, dtype);
            self.repeat(&space, Op::Add, terms)
        };
        self.result(args, &space, (sums, dtype))
    }

    /// The number of points in each cell of a grid, or the sum of their `weights` as a `dtype`.
    fn cells(&mut self, axes: &[Binned], weights: Option<Value>, dtype: DType) -> Checked<Value> {
        let size = axes.iter().fold(1, |size: u64, axis| size.saturating_mul(axis.count));
        let (mut key, mut inside) = (self.cast(&axes[0].bin, index_type(size))?, axes[0].inside.clone());
        for axis in &axes[1..] {
            key = formula!(
                self,
                Add(Multiply(key, (Value::size(axis.count))), (self.cast(&axis.bin, index_type(size))?))
            );
            inside = formula!(self, LogicalAnd(inside, (axis.inside)));
        }
        let terms = weights.unwrap_or_else(|| self.constant(true));
        let keywords = [("by", key), ("size", Value::size(size)), ("where", inside), ("dtype", Value::dtype(dtype))];
        let given = [(None, terms)].into_iter().chain(keywords.map(|(name, value)| (Some(name), value)));
        let totals = self.call_with(Function::Sum, given.collect())?;
        let totals = axes.iter().try_fold(totals, |totals, axis| self.if_valid(axis, &totals))?;
        Ok(formula!(self, Reshape(totals, (Value::sizes(axes.iter().map(|axis| axis.count))))))
    }

    fn binned_as_asked(&mut self, args: &Args) -> Checked<Binned> {
        if args.get("weights").is_some() && matches!(args.get("bins"), Some(Value::String(_))) {
            return Err(mistake!(Type, "the number of bins cannot be estimated for weighted data"));
        }
        let bins = args.get("bins").cloned().unwrap_or(Value::int(10));
        self.binned(&args[0], &bins, args.get("range"), EdgeType::OfData)
    }

    pub(super) fn histogram_bin_edges(&mut self, args: &Args) -> Checked<Value> {
        self.binned_as_asked(args).and_then(|binned| self.if_valid(&binned, &binned.edges))
    }

    pub(super) fn histogram(&mut self, args: &Args) -> Checked<Value> {
        let (binned, weights) = (self.binned_as_asked(args)?, self.weights_like(args, &args[0])?);
        let dtype = weights.as_ref().map_or(Ok(DType::I64), |weights| self.own_type(weights))?;
        let mut counts = self.cells(std::slice::from_ref(&binned), weights, dtype)?;
        if self.flag(args, "density")? == Some(true) {
            let float = self.settled(DType::F64, [self.own_type(&binned.edges)?]);
            let widths = formula!(self, Astype(Diff((binned.edges)), (Value::dtype(float))));
            counts = formula!(self, Divide(Divide(counts, widths), Sum(counts)));
        }
        Ok(Value::tuple([counts, self.if_valid(&binned, &binned.edges)?]))
    }

    /// The counts of points with these coordinates, and then the edges along each axis.
    fn grid_counts(&mut self, args: &Args, coordinates: &[Value], bins: &[Value]) -> Checked<(Value, Vec<Value>)> {
        let ranges =
            args.get("range").map_or(Ok(vec![Value::NONE; coordinates.len()]), |ranges| self.iterate(ranges))?;
        if bins.len() != coordinates.len() || ranges.len() != coordinates.len() || coordinates.is_empty() {
            return Err(mistake!(
                Shape,
                "`bins` and `range` need an item for each of the {} coordinates",
                coordinates.len()
            ));
        }
        let (common, mut axes) = (self.common_type(coordinates)?, Vec::new());
        for ((values, bins), range) in coordinates.iter().zip(bins).zip(&ranges) {
            let (own, first) = (self.extents(values)?, self.extents(&coordinates[0])?);
            if own.len() != 1 || own != first {
                let (first, own) = (tuple(&first), tuple(&own));
                return Err(mistake!(
                    Shape,
                    "`{}` takes vectors of one length, not shapes {first} and {own}",
                    args.name
                ));
            }
            let values = self.as_type(values, Some(common))?;
            axes.push(self.binned(&values, bins, Some(range).filter(|range| !range.is_none()), EdgeType::OfRange)?);
        }
        let weights = self.weights_like(args, &coordinates[0])?;
        let own = weights.as_ref().map(|weights| self.own_type(weights)).transpose()?;
        let mut counts = self.cells(&axes, weights, self.settled(DType::F64, own))?;
        if self.flag(args, "density")? == Some(true) {
            let total = formula!(self, Sum(counts));
            for (at, axis) in axes.iter().enumerate() {
                let widths = formula!(self, Diff((axis.edges)));
                counts =
                    formula!(self, Divide(counts, (self.view(&widths, |layout| layout.regrouped(&[at], axes.len()))?)));
            }
            counts = formula!(self, Divide(counts, total));
        }
        Ok((counts, axes.iter().map(|axis| self.if_valid(axis, &axis.edges)).collect::<Checked<_>>()?))
    }

    /// The `bins` of a call, for each of so many axes if it is one number.
    fn bins_of_axes(&mut self, args: &Args, rank: usize) -> Checked<Vec<Value>> {
        match args.get("bins").cloned().unwrap_or(Value::int(10)) {
            one if one.is_numeric() && self.rank(&one)? == 0 => Ok(vec![one; rank]),
            edges if args.name == "histogram2d" && self.length(&edges)? > 2 => Ok(vec![edges; rank]),
            each => self.iterate(&each),
        }
    }

    pub(super) fn histogram2d(&mut self, args: &Args) -> Checked<Value> {
        let bins = self.bins_of_axes(args, 2)?;
        let (counts, edges) = self.grid_counts(args, &[args[0].clone(), args[1].clone()], &bins)?;
        Ok(Value::tuple([counts].into_iter().chain(edges)))
    }

    /// An array has a point in each row, but a list has a coordinate in each item.
    pub(super) fn histogramdd(&mut self, args: &Args) -> Checked<Value> {
        let sample = &args[0];
        let is_vector = self.rank(sample.items().first().unwrap_or(sample))? == usize::from(sample.is_numeric());
        let coordinates = match sample.is_numeric() {
            _ if is_vector => vec![sample.clone()],
            true => self.call(Function::Transpose, &[sample]).and_then(|columns| self.iterate(&columns))?,
            false => sample.items(),
        };
        let bins = self.bins_of_axes(args, coordinates.len())?;
        let (counts, edges) = self.grid_counts(args, &coordinates, &bins)?;
        Ok(Value::tuple([counts, self.list(edges)]))
    }
}
