//! Searches of a sorted table: `searchsorted`, `digitize` and `interp`.
//!
//! Each is Shar's binary search, written out. It has no branches, and its steps follow the logarithm of the length.

use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::formulas::is_nan;
use crate::bind::promotion::promote;
use crate::bind::rules::formula;
use crate::bind::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Coordinate;
use crate::ir::{Ir, Op, Ty, Val};
use crate::layout::{Index, tuple};
use crate::tree::Function;

/// Whether a value goes before the elements that equal it, or after them.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

/// The `F32` that every other is before exactly where it is before the `F64` `wide`: that rounded down for `Left`, and
/// up for `Right`.
fn threshold(ir: &mut Ir, wide: Val, side: Side) -> Val {
    let wide = if side == Side::Left { ir.neg(wide) } else { wide };
    let nearest = ir.cast(wide, Ty::F32);
    let (back, bits) = (ir.cast(nearest, Ty::F64), ir.bitcast(nearest, Ty::I32));
    let (is_below, sign) = (ir.lt(back, wide), ir.with(Op::Shr, bits, 31));
    let step = ir.with(Op::Or, sign, 1);
    let next = ir.add(bits, step);
    let bits = ir.select(is_below, next, bits);
    let up = ir.bitcast(bits, Ty::F32);
    if side == Side::Left { ir.neg(up) } else { up }
}

impl Binder<'_> {
    pub(in crate::bind) fn vector(&mut self, value: &Value, role: &str) -> Checked<(Value, u64)> {
        match self.shape_of(value)?[..] {
            [length] => Ok((self.as_type(value, None)?, length)),
            ref shape => Err(mistake!(Shape, "{role} must be a vector, not of shape {}", tuple(shape))),
        }
    }

    /// `table` and `values` in one type, in which they are ordered as in their common one. It is float32 where the
    /// values are, as many GPUs are slow at float64.
    pub(in crate::bind) fn comparable(&mut self, table: &Value, values: &Value, side: Side) -> Checked<[Term; 2]> {
        let (own, common) = (self.own_type(values)?, self.common_type(&[table.clone(), values.clone()])?);
        let is_narrowed = common == DType::F64 && promote(own, DType::F32) == DType::F32;
        let values = self.cast(values, own)?;
        let (table, dtype) = (self.cast(table, self.own_type(table)?)?, promote(common, DType::U8));
        let table = self.term_as(&table, dtype)?;
        if !is_narrowed {
            return Ok([table, self.term_as(&values, dtype)?]);
        }
        let val = threshold(&mut self.graph.ir, table.val, side);
        Ok([Term { val, dtype: DType::F32, ..table }, self.term_as(&values, DType::F32)?])
    }

    /// For each of `values`, how many elements of the sorted vector `table` are before it. NaN is after all else.
    pub(in crate::bind) fn search(&mut self, table: &Value, values: &Value, side: Side) -> Checked<Value> {
        self.within(values, |it, values| {
            let [table, values] = it.comparable(table, values, side)?;
            let (length, shape) = (table.shape[0], &values.shape);
            let dtype = crate::bind::grids::index_type(length);
            let (ty, steps) = (Ty::of(dtype), length.checked_ilog2().map_or(0, |bits| bits + 1));
            let table = it.table(&table, shape.iter().product::<u64>().saturating_mul(steps.into()));
            let mut count = it.graph.ir.int(ty, 0);
            for step in (0..steps).rev() {
                let probe = it.graph.ir.with(Op::Add, count, (1u64 << step) - 1);
                let element = it.elements_at(&table, &[Coordinate::computed(probe, length, shape.len())], shape);
                // The first step leaves one less than a power of two, from either end, so no later one can overshoot.
                let stride = if step + 1 == steps {
                    it.graph.size(ty, length + 1 - (1 << step))
                } else {
                    it.graph.ir.int(ty, 1u64 << step)
                };
                let ir = &mut it.graph.ir;
                let (low, high) = if side == Side::Left { (values.val, element) } else { (element, values.val) };
                let (is_ordered, is_last, further) = (ir.le(low, high), is_nan(ir, high), ir.add(count, stride));
                let is_ordered = ir.or(is_ordered, is_last);
                count = if side == Side::Left {
                    ir.select(is_ordered, count, further)
                } else {
                    ir.select(is_ordered, further, count)
                };
            }
            // This changes nothing, but shows an index made from it to be in range.
            let (most, ir) = (it.graph.size(ty, length), &mut it.graph.ir);
            let count = ir.min(count, most);
            let count = ir.with(Op::Max, count, 0);
            Ok(it.computed(Term { val: count, dtype, shape: shape.clone() }))
        })
    }

    pub(in crate::bind) fn searchsorted(&mut self, args: &Args) -> Checked<Value> {
        let (mut table, length) = self.vector(&args[0], "what `searchsorted` searches")?;
        if let Some(sorter) = args.get("sorter") {
            if self.shape_of(sorter)?[..] != [length] {
                return Err(mistake!(Shape, "`sorter` must have an index for each of the {length} elements"));
            }
            table = formula!(self, Take(table, sorter));
        }
        let side = if args.option("side", &["left", "right"])? == "left" { Side::Left } else { Side::Right };
        let count = self.search(&table, &args[1], side)?;
        self.cast(&count, DType::I64)
    }

    /// Whether `relation` holds between each element of a vector and the next.
    pub(in crate::bind) fn steps(&mut self, vector: &Value, relation: Function) -> Checked<Value> {
        let (earlier, later) = (self.sliced(vector, &[Index::from(..-1)])?, self.sliced(vector, &[Index::from(1..)])?);
        self.call(relation, &[&earlier, &later])
    }

    pub(in crate::bind) fn any_step(&mut self, vector: &Value, relation: Function) -> Checked<Value> {
        Ok(formula!(self, Any((self.steps(vector, relation)?))))
    }

    pub(in crate::bind) fn digitize(&mut self, args: &Args) -> Checked<Value> {
        let (bins, length) = self.vector(&args[1], "`bins`")?;
        let (rises, falls) = (self.any_step(&bins, Function::Less)?, self.any_step(&bins, Function::Greater)?);
        let is_monotonic = formula!(self, LogicalNot(LogicalAnd(rises, falls)));
        // NumPy takes bins that do not rise to fall, if they are NaN too.
        let falls = formula!(self, LogicalAnd(LogicalNot(rises), (self.any_step(&bins, Function::NotEqual)?)));
        let rising = formula!(self, Where(falls, Flip(bins), bins));
        let rising = self.require(&is_monotonic, &rising, &|| {
            mistake!(Value, "the `bins` of `digitize` must rise or fall monotonically")
        })?;
        let side = if self.flag(args, "right")? == Some(true) { Side::Left } else { Side::Right };
        let count = self.search(&rising, &args[0], side)?;
        let count = formula!(self, Where(falls, Subtract((Value::size(length)), count), count));
        self.cast(&count, DType::I64)
    }

    pub(in crate::bind) fn interp(&mut self, args: &Args) -> Checked<Value> {
        let ((knots, length), (heights, count)) = (self.vector(&args[1], "`xp`")?, self.vector(&args[2], "`fp`")?);
        if length != count || length == 0 {
            return Err(mistake!(Shape, "`xp` and `fp` need one length, and not 0, but have {length} and {count}"));
        }
        let from = [self.own_type(&args[0])?, self.own_type(&knots)?, self.own_type(&heights)?];
        if from[..2].iter().any(|dtype| dtype.is_complex()) {
            return Err(mistake!(Type, "only the `fp` of `interp` can be complex"));
        }
        let float = self.settled(DType::F64, from);
        let (x, knots) = (self.cast(&args[0], float)?, self.cast(&knots, float)?);
        let dtype = if from[2].is_complex() { promote(float, DType::C64) } else { float };
        let heights = self.cast(&heights, dtype)?;
        let mut end = |name: &str, at: i64| {
            let own = formula!(self, Subscript(heights, (Value::size(at))));
            self.cast(args.get(name).unwrap_or(&own), dtype)
        };
        let ends = [end("left", 0)?, end("right", -1)?];
        let searched = if from[0].size() < float.size() { args[0].clone() } else { x.clone() };
        let before = self.search(&knots, &searched, Side::Right)?;
        let mut parts = Vec::new();
        for (at, heights) in heights.reals().iter().enumerate() {
            parts.push(self.interpolated(
                (&x, &before),
                [&knots, heights],
                ends.each_ref().map(|end| &end.reals()[at]),
            )?);
        }
        let [re, im] = &parts[..] else { return Ok(parts.remove(0)) };
        let im = formula!(self, Where(IsNan(x), false, im));
        Ok(self.pair([re.clone(), im]))
    }

    /// The broken line through these knots, at each `x`, which has so many of them `before` it.
    fn interpolated(
        &mut self,
        (x, before): (&Value, &Value),
        [knots, heights]: [&Value; 2],
        [left, right]: [&Value; 2],
    ) -> Checked<Value> {
        let (last, end) = (self.shape_of(knots)?[0] - 1, formula!(self, Subscript(knots, (Value::int(-1)))));
        let mut inside = formula!(self, Subscript(heights, (Value::int(-1))));
        if last > 0 {
            let piece = formula!(self, Clip(Subtract(before, 1), 0, (Value::size(last - 1))));
            let slope = formula!(self, Take(Divide(Diff(heights), Diff(knots)), piece));
            let (x0, y0) = (formula!(self, Take(knots, piece)), formula!(self, Take(heights, piece)));
            let (x1, y1) = (formula!(self, Take(knots, Add(piece, 1))), formula!(self, Take(heights, Add(piece, 1))));
            // As in NumPy, an infinite height is tried from the other end too, and a flat piece stays flat.
            let (forward, backward) = (
                formula!(self, Add(Multiply(slope, Subtract(x, x0)), y0)),
                formula!(self, Add(Multiply(slope, Subtract(x, x1)), y1)),
            );
            let backward = formula!(self, Where(LogicalAnd(IsNan(backward), Equal(y0, y1)), y0, backward));
            let line = formula!(self, Where(Equal(x, x0), y0, Where(IsNan(forward), backward, forward)));
            inside = formula!(self, Where(IsNan(x), x, Where(Equal(x, end), inside, line)));
        }
        Ok(formula!(self, Where(Greater(x, end), right, Where(Equal(before, 0), left, inside))))
    }
}
