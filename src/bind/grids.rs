//! Arrays that are formulas of their own positions: ranges of numbers, grids, and the diagonals of matrices.

use super::Binder;
use super::args::Args;
use super::promotion::{is_integer, range};
use super::rules::formula;
use super::value::{Term, Value, Weak};
use super::views;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Placement;
use crate::ir::Ty;
use crate::layout::{Shape, check_shape, tuple};
use crate::tree::Function;

/// Whether each of a grid's coordinates has the whole shape, or only its own axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Grid {
    Dense,
    Sparse,
}

impl Binder<'_> {
    pub(super) fn arange(&mut self, args: &Args) -> Checked<Value> {
        let (zero, one) = (Value::int(0), Value::int(1));
        let (start, stop) = args.get("stop").map_or((&zero, &args[0]), |stop| (&args[0], stop));
        let bounds = [start, stop, args.get("step").unwrap_or(&one)];
        let [Some(from), Some(to), Some(step)] = bounds.map(|bound| self.known(bound)) else {
            let unknown = bounds.iter().filter(|bound| self.type_of(bound).is_ok_and(|ty| is_integer(ty.dtype)));
            unknown.map(|bound| bound.integer("a bound of `arange`")).collect::<Checked<Vec<_>>>()?;
            let error = mistake!(Type, "the arguments of `arange` must be literals, integers or sizes");
            return Err(error.with_hint("write `start + step * arange(count)`"));
        };
        if step == 0.0 || ((to - from) / step).is_nan() {
            return Err(mistake!(Shape, "`arange` cannot count from {from} to {to} in steps of {step}"));
        }
        let (asked, wanted) = (args.dtype()?, args.dtype()?.map(DType::part));
        let exact = |bound: &Value| match *bound {
            Value::Weak(Weak::Int { value, .. }) => Some(value),
            _ => bound.integer("a bound").ok().map(i128::from),
        };
        let (count, working, natural) = match bounds.map(exact) {
            [Some(from), Some(to), Some(step)] => {
                let count = (to.saturating_sub(from).saturating_mul(step.signum()).max(0) as u128)
                    .div_ceil(step.unsigned_abs());
                let is_short = [from, to, step].iter().all(|bound| range(DType::I32).contains(bound));
                (count.try_into().unwrap_or(u64::MAX), if is_short { DType::I32 } else { DType::I64 }, DType::I64)
            }
            _ => {
                let float = wanted.filter(|dtype| dtype.is_float()).unwrap_or(self.settled(DType::F64, []));
                (((to - from) / step).ceil() as u64, float, float)
            }
        };
        let shape = Shape::from_slice(&[count]);
        check_shape(&shape)?;
        let (start, step) = (self.term_as(start, working)?.val, self.term_as(bounds[2], working)?.val);
        let index = self.index(Placement::contiguous(&shape), count);
        let ir = &mut self.graph.ir;
        let index = ir.cast(index, Ty::of(working));
        let distance = ir.mul(index, step);
        let (val, dtype) = (ir.add(distance, start), wanted.unwrap_or(natural));
        let val = self.convert(val, working, dtype);
        let numbers = self.computed(Term { val, dtype, shape });
        self.as_type(&numbers, asked)
    }

    /// The numbers below `count`, as `dtype`, along the first of `rank` axes.
    pub(super) fn positions(&mut self, count: u64, dtype: DType, rank: usize) -> Checked<Value> {
        let numbers = formula!(self, Arange(0, (Value::size(count)), 1, (Value::dtype(dtype))));
        self.view(&numbers, |layout| layout.regrouped(&[0], rank))
    }

    /// Evenly spaced numbers along a new first axis, and their step.
    fn spaced(&mut self, args: &Args) -> Checked<(Value, Value)> {
        let (start, stop) = (self.data(&args[0])?, self.data(&args[1])?);
        let count = args.get("num").map_or(Ok(50), |count| count.count("`num`"))?;
        let has_end = self.flag(args, "endpoint")? != Some(false);
        let dtype = self.float_type_of(&[&start, &stop])?;
        let [start, stop] =
            [start, stop].map(|end| if let Value::Weak(_) = end.leading() { Ok(end) } else { self.cast(&end, dtype) });
        let (start, stop) = (start?, stop?);
        let length = formula!(self, Subtract(stop, start));
        let (rank, gaps) = (self.rank(&length)? + 1, count.saturating_sub(has_end.into()));
        let step = formula!(self, Divide(length, (Value::size(gaps.max(1)))));
        let mut numbers = formula!(self, Add(Multiply((self.positions(count, dtype.part(), rank)?), step), start));
        if has_end && gaps > 0 {
            let places = self.positions(count, index_type(count), rank)?;
            numbers = formula!(self, Where(Equal(places, (Value::size(gaps))), stop, numbers));
        }
        Ok((numbers, if gaps == 0 { self.constant(f64::NAN) } else { step }))
    }

    /// `numbers` with the `axis` and the `dtype` that the call asks for.
    fn placed(&mut self, args: &Args, numbers: &Value) -> Checked<Value> {
        let moved = self.moved(numbers, &[0], &[args.integer_or("axis", 0)?])?;
        Ok(formula!(self, Asarray(moved, (args.or_none("dtype")))))
    }

    pub(super) fn linspace(&mut self, args: &Args) -> Checked<Value> {
        let (mut numbers, step) = self.spaced(args)?;
        if args.dtype()?.is_some_and(is_integer) {
            numbers = formula!(self, Floor(numbers));
        }
        let numbers = self.placed(args, &numbers)?;
        Ok(if self.flag(args, "retstep")? == Some(true) { Value::tuple([numbers, step]) } else { numbers })
    }

    pub(super) fn logspace(&mut self, args: &Args) -> Checked<Value> {
        let base = self.number_or(args, "base", 10.0);
        if self.rank(&base)? > 0 {
            return Err(mistake!(Shape, "the `base` of `logspace` must be one number"));
        }
        let powers = formula!(self, Power(base, (self.spaced(args)?.0)));
        self.placed(args, &powers)
    }

    /// Each of some vectors along an axis of its own.
    fn crossed(&mut self, vectors: &[Value], places: &[usize], grid: Grid) -> Checked<Vec<Value>> {
        let rank = vectors.len();
        let place = |(vector, &at)| self.view(vector, |layout| layout.regrouped(&[at], rank));
        let lines = vectors.iter().zip(places).map(place).collect::<Checked<Vec<_>>>()?;
        if grid == Grid::Sparse {
            return Ok(lines);
        }
        let shape = self.broadcast_shape(&lines)?;
        lines.iter().map(|line| self.broadcast_to(line, &shape)).collect()
    }

    fn grid_asked(&self, args: &Args) -> Checked<Grid> {
        Ok(if self.flag(args, "sparse")? == Some(true) { Grid::Sparse } else { Grid::Dense })
    }

    pub(super) fn meshgrid(&mut self, args: &Args) -> Checked<Value> {
        let flat = |array| self.call(Function::Reshape, &[array, &Value::int(-1)]);
        let vectors = args.rest().iter().map(flat).collect::<Checked<Vec<_>>>()?;
        let mut places: Vec<usize> = (0..vectors.len()).collect();
        if args.option("indexing", &["xy", "ij"])? == "xy" && places.len() > 1 {
            places.swap(0, 1);
        }
        let views = self.crossed(&vectors, &places, self.grid_asked(args)?)?;
        if self.flag(args, "copy")? == Some(false) {
            return Ok(Value::tuple(views));
        }
        views.iter().map(|view| self.copy(view)).collect::<Checked<Vec<_>>>().map(Value::tuple)
    }

    /// The coordinates that these vectors span: one array if it is dense, and else a tuple.
    fn coordinates(&mut self, vectors: &[Value], dtype: DType, grid: Grid) -> Checked<Value> {
        let vectors = vectors.iter().map(|vector| self.cast(vector, dtype)).collect::<Checked<Vec<_>>>()?;
        let lines = self.crossed(&vectors, &(0..vectors.len()).collect::<Vec<_>>(), grid)?;
        if grid == Grid::Dense { self.stacked(lines) } else { Ok(Value::tuple(lines)) }
    }

    pub(super) fn indices(&mut self, args: &Args) -> Checked<Value> {
        let range = |&extent| self.positions(extent, DType::I64, 1);
        let vectors = views::shape(&args[0])?.iter().map(range).collect::<Checked<Vec<_>>>()?;
        self.coordinates(&vectors, args.dtype()?.unwrap_or(DType::I64), self.grid_asked(args)?)
    }

    /// `mgrid[...]` and `ogrid[...]`.
    pub(super) fn grid(&mut self, args: &Args, grid: Grid) -> Checked<Value> {
        let mut vectors = Vec::new();
        for slice in args[0].items() {
            let Some([start, stop, step]) = slice.bounds().filter(|[_, stop, _]| !stop.is_none()) else {
                return Err(mistake!(Type, "`{}` takes slices with ends, as in `{0}[:3, 1:5]`", args.name));
            };
            let start = if start.is_none() { Value::int(0) } else { start };
            // An imaginary step is a count of points, the last of which is `stop`.
            vectors.push(match step {
                Value::Complex(_) => formula!(self, Linspace(start, stop, Int(Abs(step)))),
                _ => formula!(self, Arange(start, stop, step)),
            });
        }
        if args[0].listing().is_none() {
            return Ok(vectors.remove(0));
        }
        self.coordinates(&vectors, self.common_type(&vectors)?, grid)
    }

    /// Whether `relation` holds between `row + offset` and `column`, at each place of a matrix.
    pub(super) fn diagonal_mask(
        &mut self,
        [rows, columns]: [u64; 2],
        offset: i64,
        relation: Function,
    ) -> Checked<Value> {
        check_shape(&[rows, columns])?;
        let (offset, dtype) = (offset.clamp(-(rows as i64) - 1, columns as i64 + 1), index_type(rows + columns + 1));
        let (row, column) = (self.positions(rows, dtype, 2)?, self.positions(columns, dtype, 1)?);
        let shifted = formula!(self, Add(row, (if offset == 0 { Value::int(0) } else { Value::size(offset) })));
        self.call(relation, &[&shifted, &column])
    }

    /// `eye`, `identity` and `tri`.
    pub(super) fn band(&mut self, args: &Args, relation: Function) -> Checked<Value> {
        let rows = args[0].count("an extent")?;
        let columns = args.get("M").map_or(Ok(rows), |columns| columns.count("an extent"))?;
        let mask = self.diagonal_mask([rows, columns], args.integer_or("k", 0)?, relation)?;
        self.cast(&mask, args.dtype()?.unwrap_or(self.settled(DType::F64, [])))
    }

    /// `value` where `mask` is true, and zeros of its type elsewhere.
    fn masked(&mut self, mask: &Value, value: &Value) -> Checked<Value> {
        Ok(formula!(self, Where(mask, value, false)))
    }

    /// `triu` and `tril`. A vector is each row of a square.
    pub(super) fn triangle(&mut self, args: &Args, relation: Function) -> Checked<Value> {
        let extents = match self.shape_of(&args[0])?[..] {
            [] => return Err(mistake!(Shape, "`{}` does not take a scalar", args.name)),
            [length] => [length; 2],
            [.., rows, columns] => [rows, columns],
        };
        let mask = self.diagonal_mask(extents, args.integer_or("k", 0)?, relation)?;
        self.masked(&mask, &args[0])
    }

    pub(super) fn diag(&mut self, args: &Args) -> Checked<Value> {
        let offset = args.integer_or("k", 0)?;
        let length = match self.shape_of(&args[0])?[..] {
            [length] => length,
            [_, _] => return self.view(&args[0], |layout| layout.diagonal(offset, [0, 1])),
            ref shape => return Err(mistake!(Shape, "`diag` takes a vector or a matrix, not shape {}", tuple(shape))),
        };
        if offset == 0 {
            let mask = self.diagonal_mask([length; 2], 0, Function::Equal)?;
            return self.masked(&mask, &args[0]);
        }
        let (side, dtype) = (length.saturating_add(offset.unsigned_abs()), Value::dtype(self.own_type(&args[0])?));
        let matrix = formula!(self, Zeros((Value::sizes([side; 2])), dtype));
        formula!(self, Copyto(Diagonal(matrix, (Value::size(offset))), (args[0])));
        Ok(matrix)
    }

    pub(super) fn fill_diagonal(&mut self, args: &Args) -> Checked<Value> {
        let (array, shape) = (&args[0], self.shape_of(&args[0])?);
        if shape.len() < 2 || (shape.len() > 2 && shape.iter().any(|&extent| extent != shape[0])) {
            return Err(mistake!(Shape, "`fill_diagonal` takes a matrix or a cube, not shape {}", tuple(&shape)));
        }
        let values = if self.rank(&args[1])? > 0 { formula!(self, Ravel((args[1]))) } else { args[1].clone() };
        // A matrix that has no memory yet stays a formula, so that `min` of pairwise distances stores none of them.
        if let [rows, columns] = shape[..]
            && (rows == columns || self.rank(&values)? == 0)
            && self.is_formula(array)
        {
            let (mask, dtype) = (self.diagonal_mask([rows, columns], 0, Function::Equal)?, self.own_type(array)?);
            let values = self.cast(&values, dtype)?;
            return Ok(formula!(self, Copyto(array, Where(mask, values, array))));
        }
        let diagonal = self.view(array, |layout| layout.regrouped(&vec![0; shape.len()], 1))?;
        Ok(formula!(self, Copyto(diagonal, values)))
    }
}

/// A signed type that holds positions up to `count`. A GPU is far quicker in 32 bits.
pub fn index_type(count: u64) -> DType {
    if count <= i32::MAX as u64 { DType::I32 } else { DType::I64 }
}
