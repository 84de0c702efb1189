//! Products of vectors and matrices: which axes each pairs up, and the statistics that are such products.

use super::Binder;
use super::args::Args;
use super::contraction::Label;
use super::promotion::promote;
use super::rules::formula;
use super::shapes::Plane;
use super::value::Value;
use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::layout::{Index, MAX_RANK, broadcast, resolve_axes, tuple};
use crate::tree::Function;

fn mismatch(name: &str, a: &[u64], b: &[u64], why: &str) -> Diagnostic {
    mistake!(Shape, "`{name}` does not take shapes {} and {}: {why}", tuple(a), tuple(b))
}

fn check_summed(name: &str, (a, in_a): (&[u64], usize), (b, in_b): (&[u64], usize)) -> Checked<()> {
    let why = || format!("the axes that it sums over have extents {} and {}", a[in_a], b[in_b]);
    if a[in_a] == b[in_b] { Ok(()) } else { Err(mismatch(name, a, b, &why())) }
}

/// The covariances of so many observations take one pass: they are summed about the mean of one in every step, and then
/// moved to the true mean. That cancels by a factor of the step at the very worst, and for most data not at all.
const LONG_TABLE: u64 = 1 << 16;
const SAMPLE_STEP: i64 = 61;

impl Binder<'_> {
    /// Sums over each axis of `a` in `in_a` with that of `b` in `in_b`. The other axes of `a` and then of `b` are kept.
    fn paired(&mut self, name: &str, (a, in_a): (&Value, &[i64]), (b, in_b): (&Value, &[i64])) -> Checked<Value> {
        let (shape_a, shape_b) = (self.extents(a)?, self.extents(b)?);
        let (in_a, in_b) = (resolve_axes(in_a, shape_a.len())?, resolve_axes(in_b, shape_b.len())?);
        if in_a.len() != in_b.len() {
            return Err(mistake!(Shape, "`{name}` needs as many axes of one array as of the other"));
        }
        let of_a: Vec<Label> = (0..shape_a.len()).collect();
        let mut of_b: Vec<Label> = (MAX_RANK..MAX_RANK + shape_b.len()).collect();
        for (&in_a, &in_b) in in_a.iter().zip(&in_b) {
            check_summed(name, (&shape_a, in_a), (&shape_b, in_b))?;
            of_b[in_b] = in_a;
        }
        let output: Vec<Label> = of_a.iter().chain(&of_b).copied().filter(|label| !in_a.contains(label)).collect();
        self.contract(&[(a.clone(), of_a), (b.clone(), of_b)], &output, None)
    }

    /// Sums over the last axis of the first argument and `axis` of the second, or multiplies if either is a scalar.
    fn last_with(&mut self, args: &Args, axis: i64) -> Checked<Value> {
        let summed = usize::from(self.rank(&args[0])? > 0 && self.rank(&args[1])? > 0);
        self.paired(args.name, (&args[0], &[-1][..summed]), (&args[1], &[axis][..summed]))
    }

    pub(super) fn dot(&mut self, args: &Args) -> Checked<Value> {
        self.last_with(args, if self.rank(&args[1])? > 1 { -2 } else { -1 })
    }

    pub(super) fn inner(&mut self, args: &Args) -> Checked<Value> {
        self.last_with(args, -1)
    }

    pub(super) fn outer(&mut self, args: &Args) -> Checked<Value> {
        let (a, b) = (formula!(self, Ravel((args[0]))), formula!(self, Ravel((args[1]))));
        self.paired(args.name, (&a, &[]), (&b, &[]))
    }

    /// The conjugate. As for NumPy's method, that of a real array is the array itself.
    pub(super) fn conjugated(&mut self, value: &Value) -> Checked<Value> {
        Ok(if self.type_of(value)?.dtype.is_complex() { formula!(self, Conj(value)) } else { value.clone() })
    }

    pub(super) fn vdot(&mut self, args: &Args) -> Checked<Value> {
        let (mut a, mut b) = (self.conjugated(&args[0])?, args[1].clone());
        // Arrays of one shape need no flattening, which may be a copy.
        if self.extents(&a)? != self.extents(&b)? {
            (a, b) = (formula!(self, Ravel(a)), formula!(self, Ravel(b)));
        }
        let all: Vec<i64> = (0..self.rank(&a)? as i64).collect();
        self.paired(args.name, (&a, &all), (&b, &all))
    }

    pub(super) fn tensordot(&mut self, args: &Args) -> Checked<Value> {
        let (in_a, in_b) = match &args.get("axes").map_or(vec![Value::int(2)], Value::items)[..] {
            [in_a, in_b] => (in_a.integers("an axis")?, in_b.integers("an axis")?),
            [count] => {
                let count = count.count("`axes`")?.min(MAX_RANK as u64 + 1) as i64;
                ((-count..0).collect(), (0..count).collect())
            }
            _ => return Err(mistake!(Type, "the `axes` of `tensordot` are a count, or the axes of each array")),
        };
        self.paired(args.name, (&args[0], &in_a), (&args[1], &in_b))
    }

    /// A product over stacks, which broadcast. Each array's last `core` axes are a vector or a matrix.
    fn stacked_product(
        &mut self,
        name: &str,
        (a, core_a): (&Value, usize),
        (b, core_b): (&Value, usize),
    ) -> Checked<Value> {
        const ROW: Label = MAX_RANK;
        const SUMMED: Label = MAX_RANK + 1;
        const COLUMN: Label = MAX_RANK + 2;
        let (shape_a, shape_b) = (self.extents(a)?, self.extents(b)?);
        let (Some(stack_a), Some(stack_b)) = (shape_a.len().checked_sub(core_a), shape_b.len().checked_sub(core_b))
        else {
            return Err(
                mismatch(name, &shape_a, &shape_b, "one has too few axes").with_hint("a scalar is multiplied by `*`")
            );
        };
        check_summed(name, (&shape_a, shape_a.len() - 1), (&shape_b, stack_b))?;
        let stack = broadcast(&shape_a[..stack_a], &shape_b[..stack_b])
            .map_err(|_| mismatch(name, &shape_a, &shape_b, "their leading axes do not broadcast together"))?;
        let labels =
            |stack: usize, core: &[Label]| (MAX_RANK - stack..MAX_RANK).chain(core.to_vec()).collect::<Vec<_>>();
        let (of_a, of_b) = (&[ROW, SUMMED][2 - core_a..], &[SUMMED, COLUMN][..core_b]);
        let output = labels(stack.len(), &[&of_a[..core_a - 1], &of_b[1..]].concat());
        self.contract(&[(a.clone(), labels(stack_a, of_a)), (b.clone(), labels(stack_b, of_b))], &output, None)
    }

    pub(super) fn matmul(&mut self, args: &Args) -> Checked<Value> {
        let (core_a, core_b) = (self.rank(&args[0])?.clamp(1, 2), self.rank(&args[1])?.clamp(1, 2));
        self.stacked_product(args.name, (&args[0], core_a), (&args[1], core_b))
    }

    pub(super) fn matvec(&mut self, args: &Args) -> Checked<Value> {
        self.stacked_product(args.name, (&args[0], 2), (&args[1], 1))
    }

    pub(super) fn vecmat(&mut self, args: &Args) -> Checked<Value> {
        let vectors = self.conjugated(&args[0])?;
        self.stacked_product(args.name, (&vectors, 1), (&args[1], 2))
    }

    pub(super) fn vecdot(&mut self, args: &Args) -> Checked<Value> {
        let (axis, a) = (args.integer_or("axis", -1)?, self.conjugated(&args[0])?);
        let (a, b) = (self.moved(&a, &[axis], &[-1])?, self.moved(&args[1], &[axis], &[-1])?);
        self.stacked_product(args.name, (&a, 1), (&b, 1))
    }

    pub(super) fn kron(&mut self, args: &Args) -> Checked<Value> {
        let rank = self.rank(&args[0])?.max(self.rank(&args[1])?);
        let (a, b) = (self.padded(&args[0], rank)?, self.padded(&args[1], rank)?);
        let shape: Vec<u64> =
            self.extents(&a)?.iter().zip(self.extents(&b)?).map(|(a, b)| a.saturating_mul(b)).collect();
        let factors = [(a, (0..2 * rank).step_by(2).collect()), (b, (1..2 * rank).step_by(2).collect())];
        let blocks = self.contract(&factors, &(0..2 * rank).collect::<Vec<_>>(), None)?;
        Ok(formula!(self, Reshape(blocks, (Value::sizes(shape)))))
    }

    pub(super) fn trace(&mut self, args: &Args, plane: Plane) -> Checked<Value> {
        Ok(formula!(self, Sum((self.diagonal(args, plane)?), (Value::int(-1)), (args.or_none("dtype")))))
    }

    pub(super) fn cross(&mut self, args: &Args) -> Checked<Value> {
        let axis = |name| args.integer_or(if args.get("axis").is_some() { "axis" } else { name }, -1);
        let dtype = self.common_type(&[args[0].clone(), args[1].clone()])?;
        let mut components = Vec::new();
        for (vectors, name) in [(&args[0], "axisa"), (&args[1], "axisb")] {
            let vectors = self.as_type(vectors, Some(dtype))?;
            let vectors = self.moved(&vectors, &[axis(name)?], &[0])?;
            match self.length(&vectors)? {
                2 | 3 => components.push(self.iterate(&vectors)?),
                length => return Err(mistake!(Shape, "`cross` takes vectors of length 2 or 3, not {length}")),
            }
        }
        let mut result = Vec::new();
        // A vector of length 2 lacks its last component, and the terms that have it.
        for (p, q) in [(1, 2), (2, 0), (0, 1)] {
            let pair = |p: usize, q: usize| components[0].get(p).zip(components[1].get(q));
            result.extend(match (pair(p, q), pair(q, p)) {
                (Some((a, b)), Some((c, d))) => Some(formula!(self, Subtract(Multiply(a, b), Multiply(c, d)))),
                (Some((a, b)), None) => Some(formula!(self, Multiply(a, b))),
                (None, Some((c, d))) => Some(formula!(self, Negative(Multiply(c, d)))),
                (None, None) => None,
            });
        }
        if result.len() == 1 {
            return Ok(result.remove(0));
        }
        let result = self.stacked(result)?;
        let result = self.moved(&result, &[0], &[axis("axisc")?])?;
        self.copy(&result)
    }

    /// The arguments of `cov` as one matrix, with a row for each variable.
    fn variables(&mut self, args: &Args) -> Checked<Value> {
        let arrays =
            [&args[0]].into_iter().chain(args.get("y")).map(|it| self.data(it)).collect::<Checked<Vec<_>>>()?;
        let own = self.common_type(&arrays)?;
        let dtype = args.dtype()?.unwrap_or(self.settled(promote(own, DType::F64), [own]));
        let mut tables = Vec::new();
        for array in &arrays {
            let shape = self.extents(array)?;
            if shape.len() > 2 {
                return Err(mistake!(Shape, "`{}` takes vectors and matrices, not shape {}", args.name, tuple(&shape)));
            }
            let table = self.as_type(array, Some(dtype))?;
            let table = self.padded(&table, 2)?;
            // NumPy leaves a second matrix of one row as it is.
            let is_row = shape.len() < 2 || (shape[0] == 1 && !tables.is_empty());
            let is_turned = self.flag(args, "rowvar")? == Some(false) && !is_row;
            tables.push(if is_turned { formula!(self, Transpose(table)) } else { table });
        }
        let [first, second] = &tables[..] else { return Ok(tables.remove(0)) };
        let (a, b) = (self.extents(first)?, self.extents(second)?);
        if a[1] != b[1] {
            return Err(mismatch(args.name, &a, &b, "they differ in their number of observations"));
        }
        if a != b || first.selection().is_some() || second.selection().is_some() {
            return self.joined(&tables, 0);
        }
        Ok(formula!(self, Reshape((self.stacked(tables)?), (Value::sizes([2 * a[0], a[1]])))))
    }

    pub(super) fn cov(&mut self, args: &Args) -> Checked<Value> {
        let table = self.variables(args)?;
        let (count, float) = (self.extents(&table)?[1], self.settled(DType::F64, [self.own_type(&table)?]));
        let mut given = [None, None];
        for (name, weights) in ["fweights", "aweights"].into_iter().zip(&mut given) {
            *weights = args.get(name).map(|weights| self.as_type(weights, Some(float))).transpose()?;
            if let Some(shape) = weights.as_ref().map(|it| self.extents(it)).transpose()?.filter(|it| it[..] != [count])
            {
                return Err(mistake!(
                    Shape,
                    "`{name}` has shape {}, but there are {count} observations",
                    tuple(&shape)
                ));
            }
        }
        let weights = match &given {
            [Some(frequencies), Some(importances)] => Some(formula!(self, Multiply(frequencies, importances))),
            [one, other] => one.clone().or(other.clone()),
        };
        let ddof = Value::int(args.integer_or("ddof", (self.flag(args, "bias")? != Some(true)).into())?.into());
        let is_sampled = weights.is_none() && count >= LONG_TABLE;
        let sample = self.sliced(&table, &[Index::ALL, Index::ALL.step(if is_sampled { SAMPLE_STEP } else { 1 })])?;
        let mean = formula!(self, Average(sample, 1, (weights.clone().unwrap_or(Value::NONE))));
        let centred = formula!(self, Subtract(table, (self.sliced(&mean, &[Index::ALL, Index::NewAxis])?)));
        let (weighted, freedom) = match (&weights, &given[1]) {
            (None, _) => (centred.clone(), formula!(self, Subtract(Size(table, 1), ddof))),
            (Some(weights), importances) => {
                let total = formula!(self, Sum(weights));
                let lost = match importances {
                    Some(it) => formula!(self, Divide(Multiply(ddof, Sum(Multiply(weights, it))), total)),
                    None => ddof,
                };
                (formula!(self, Multiply(centred, weights)), formula!(self, Subtract(total, lost)))
            }
        };
        let mut sums = formula!(self, Inner(centred, (self.conjugated(&weighted)?)));
        if is_sampled {
            let drift = formula!(self, Sum(centred, 1));
            let excess = formula!(self, Divide(Outer(drift, (self.conjugated(&drift)?)), Size(table, 1)));
            // The last term is NaN beside an infinity, as the sums about the true mean are.
            sums = formula!(self, Add(Subtract(sums, excess), Subtract(excess, excess)));
        }
        Ok(formula!(self, Squeeze(Divide(sums, Maximum(freedom, 0)))))
    }

    pub(super) fn corrcoef(&mut self, args: &Args) -> Checked<Value> {
        let covariances = self.cov(args)?;
        if self.rank(&covariances)? == 0 {
            return Ok(formula!(self, Divide(covariances, covariances)));
        }
        let deviations = formula!(self, Sqrt(Real(Diagonal(covariances))));
        let scaled = formula!(self, Divide(Divide(covariances, ExpandDims(deviations, 1)), deviations));
        self.each_part(&scaled, |it, part| it.call(Function::Clip, &[part, &Value::int(-1), &Value::int(1)]))
    }
}
