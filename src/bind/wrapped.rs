//! Views that wrap round, repeat or reach past an end: `roll`, `pad`, `repeat` and `tile`.
//!
//! Each is a gather whose index is a formula of the position. Where it can be, the index is linear but for a shift that
//! is chosen by comparisons of the position with sizes. Away from the ends the planner can then make it a plain view.

use super::Binder;
use super::args::Args;
use super::grids::index_type;
use super::rules::formula;
use super::value::Value;
use super::views;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Coordinate, Leaf, Placement, Shift, Source};
use crate::ir::{Op, Ty, Val};
use crate::layout::{Index, Shape, check_shape, resolve_axes, tuple};
use crate::tree::Function;

/// One axis of a new array.
pub struct Line {
    shape: Shape,
    axis: usize,
    position: Val,
    /// It holds twice the extent, of either sign.
    ty: Ty,
}

impl Line {
    pub fn new(binder: &mut Binder, shape: &[u64], axis: usize) -> Line {
        let (source, ty) = (binder.graph.source(Source::Index), Ty::of(index_type(2 * shape[axis])));
        let position = binder.graph.leaf(Leaf::Read(source, Placement::along(axis, shape)), ty);
        Line { shape: shape.into(), axis, position, ty }
    }

    pub fn is_before(&self, binder: &mut Binder, place: u64) -> Val {
        let place = binder.graph.size(self.ty, place);
        binder.graph.ir.lt(self.position, place)
    }

    /// `size - times * position`.
    fn falling(&self, binder: &mut Binder, size: i64, times: i64) -> Val {
        let (size, ir) = (binder.graph.size(self.ty, size), &mut binder.graph.ir);
        let scaled = ir.with(Op::Mul, self.position, times);
        ir.sub(size, scaled)
    }

    /// The array that has, at each position along the line, the element of `value` at `coordinate`.
    fn gathered(&self, binder: &mut Binder, value: &Value, coordinate: Coordinate) -> Checked<Value> {
        let rank = self.shape.len();
        let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
        coordinates[self.axis] = coordinate;
        binder.gathered(value, &coordinates, &self.shape)
    }

    /// The same, where `value` lies along the line from `start`. Before it and after it, the element that is taken is
    /// further on by `size - times * position`, for the two `(size, times)` of `ends`.
    fn extended(&self, binder: &mut Binder, value: &Value, start: u64, ends: [(i64, i64); 2]) -> Checked<Value> {
        let (end, extent) = (start + binder.shape_of(value)?[self.axis], self.shape[self.axis]);
        let (mut shift, mut range) = (binder.graph.ir.int(self.ty, 0), (0, 0));
        for ((size, times), outside, edge) in [(ends[1], end..extent, end), (ends[0], 0..start, start)] {
            if outside.is_empty() {
                continue;
            }
            let (is_before, own) = (self.is_before(binder, edge), self.falling(binder, size, times));
            let (before, after) = if edge == outside.start { (shift, own) } else { (own, shift) };
            shift = binder.graph.ir.select(is_before, before, after);
            for reached in [outside.start, outside.end - 1].map(|at| size - times * at as i64) {
                range = (range.0.min(reached), range.1.max(reached));
            }
        }
        let shift = (end - start < extent).then_some(Shift { value: shift, range });
        let along = Coordinate::along(self.axis, self.shape.len());
        self.gathered(binder, value, Coordinate { start: -(start as i64), shift, ..along })
    }

    /// `value` laid along the line from `start`, with its end elements repeated beyond it.
    pub fn clamped(&self, binder: &mut Binder, value: &Value, start: u64) -> Checked<Value> {
        let end = start + binder.shape_of(value)?[self.axis];
        self.extended(binder, value, start, [(start as i64, 1), (end as i64 - 1, 1)])
    }

    /// The same for any formula of the position.
    fn at(&self, binder: &mut Binder, value: &Value, index: Val) -> Checked<Value> {
        let extent = binder.shape_of(value)?[self.axis];
        self.gathered(binder, value, Coordinate::computed(index, extent, self.shape.len()))
    }

    /// `op` of the position, plus `offset`, and a positive size.
    fn divided(&self, binder: &mut Binder, offset: u64, op: Op, size: u64) -> Val {
        let ty = self.ty.unsigned();
        let (offset, size) = (
            if offset == 0 { binder.graph.ir.int(ty, 0) } else { binder.graph.size(ty, offset) },
            binder.graph.size(ty, size),
        );
        let ir = &mut binder.graph.ir;
        let position = ir.cast(self.position, ty);
        let position = ir.add(position, offset);
        ir.apply(op, &[position, size])
    }
}

impl Binder<'_> {
    /// The axis of `value`, once it has this extent.
    fn line(&mut self, value: &Value, axis: usize, extent: u64) -> Checked<Line> {
        let mut shape = self.shape_of(value)?;
        shape[axis] = extent;
        check_shape(&shape).map(|()| Line::new(self, &shape, axis))
    }

    fn rolled(&mut self, value: &Value, axis: usize, shift: &Value) -> Checked<Value> {
        let extent = self.shape_of(value)?[axis];
        if extent == 0 {
            return self.copy(value);
        }
        if self.known(shift).is_none() {
            let shift = formula!(
                self,
                Remainder(
                    (self.integers_given(shift, "the shifts of `roll`").and_then(|it| self.cast(&it, DType::I64))?),
                    (Value::size(extent))
                )
            );
            let indices = formula!(self, Subtract(Arange((Value::size(extent))), shift));
            return Ok(formula!(self, Take(value, indices, (Value::size(axis as u64)))));
        }
        let (line, shift) = (self.line(value, axis, extent)?, shift.integer("a shift")?.rem_euclid(extent as i64));
        // The longer of the two parts is the one that is not shifted.
        let is_forward = shift <= extent as i64 / 2;
        let (wraps, zero) = (line.is_before(self, shift as u64), self.graph.ir.int(line.ty, 0));
        let turn = if is_forward { extent as i64 } else { -(extent as i64) };
        let whole_turn = self.graph.size(line.ty, turn);
        let value_of_shift = if is_forward {
            self.graph.ir.select(wraps, whole_turn, zero)
        } else {
            self.graph.ir.select(wraps, zero, whole_turn)
        };
        let start = if is_forward { -shift } else { extent as i64 - shift };
        let shift = (shift != 0).then_some(Shift { value: value_of_shift, range: (turn.min(0), turn.max(0)) });
        line.gathered(self, value, Coordinate { start, shift, ..Coordinate::along(axis, line.shape.len()) })
    }

    pub(super) fn roll(&mut self, args: &Args) -> Checked<Value> {
        let shape = self.shape_of(&args[0])?;
        let (mut rolled, axes) = match args.get("axis") {
            Some(axes) => (self.copy(&args[0])?, axes.integers("an axis")?),
            None => (formula!(self, Flatten((args[0]))), vec![0]),
        };
        let shifts = if self.rank(&args[1])? == 0 { vec![args[1].clone()] } else { self.iterate(&args[1])? };
        if shifts.len() != axes.len() && shifts.len() != 1 && axes.len() != 1 {
            return Err(mistake!(Shape, "`roll` is given {} shifts for {} axes", shifts.len(), axes.len()));
        }
        let turns = if shifts.len() == 1 { axes.len() } else { shifts.len() };
        for (shift, &axis) in shifts.iter().cycle().zip(axes.iter().cycle()).take(turns) {
            rolled = self.rolled(&rolled, resolve_axes(&[axis], self.rank(&rolled)?)?[0], shift)?;
        }
        Ok(formula!(self, Reshape(rolled, (Value::sizes(shape)))))
    }

    /// `fftshift`, and in the other `direction` its inverse.
    pub(super) fn half_turn(&mut self, args: &Args, direction: i64) -> Checked<Value> {
        let shape = self.shape_of(&args[0])?;
        let axes = args.get("axes").map(|axes| resolve_axes(&axes.integers("an axis")?, shape.len())).transpose()?;
        let start = self.copy(&args[0])?;
        let turn =
            |value: Value, axis: usize| self.rolled(&value, axis, &Value::size(shape[axis] as i64 / 2 * direction));
        axes.unwrap_or_else(|| (0..shape.len()).collect()).into_iter().try_fold(start, turn)
    }

    /// `value` over and over along `axis`, up to this extent.
    fn cycled_along(&mut self, value: &Value, axis: usize, extent: u64) -> Checked<Value> {
        let (own, line) = (self.shape_of(value)?[axis], self.line(value, axis, extent)?);
        if extent <= own {
            return self.along(value, &[axis], Index::from(..extent as i64));
        }
        if extent <= 2 * own {
            return line.extended(self, value, 0, [(-(own as i64), 0); 2]);
        }
        let index = line.divided(self, 0, Op::Mod, own.max(1));
        line.at(self, value, index)
    }

    pub(super) fn tile(&mut self, args: &Args) -> Checked<Value> {
        let times = views::shape(&args[1])?;
        let mut tiled = self.padded(&args[0], times.len())?;
        let shape = self.shape_of(&tiled)?;
        for (axis, &times) in (0..shape.len()).rev().zip(times.iter().rev()) {
            tiled = self.cycled_along(&tiled, axis, shape[axis].saturating_mul(times))?;
        }
        self.copy(&tiled)
    }

    pub(super) fn resize(&mut self, args: &Args) -> Checked<Value> {
        let (flat, shape) = (formula!(self, Flatten((args[0]))), views::shape(&args[1])?);
        let flat = self.cycled_along(&flat, 0, shape.iter().product())?;
        Ok(formula!(self, Reshape(flat, (Value::sizes(shape)))))
    }

    pub(super) fn repeat_each(&mut self, args: &Args) -> Checked<Value> {
        let (array, axis) = self.along_or_flat(&args[0], args)?;
        let (extent, counts) = (self.shape_of(&array)?[axis], self.integers_given(&args[1], "`repeats`")?);
        match self.shape_of(&counts)?[..] {
            [] | [1] => {
                let times = if self.rank(&counts)? == 0 { counts } else { self.only_element(&counts)? };
                let times = self.extent_given(&times, "`repeats`")?;
                let line = self.line(&array, axis, extent.saturating_mul(times))?;
                let index = line.divided(self, 0, Op::Div, times.max(1));
                line.at(self, &array, index)
            }
            [length] if length == extent => {
                let is_valid = formula!(self, GreaterEqual(counts, 0));
                let counts = self.require(&is_valid, &counts, &|| {
                    mistake!(Value, "a count of repeats cannot be negative, but is {}", crate::graph::Fault::VALUE)
                })?;
                let total =
                    formula!(self, Sum((if args[1].listing().is_some() { args[1].clone() } else { counts.clone() })));
                let total = self.extent_given(&total, "the length of what `repeat` gives")?;
                let (ends, places) =
                    (self.running_sum(&counts, index_type(total))?, self.positions(total, index_type(total), 1)?);
                let owners = self.search(&ends, &places, super::indexing::Side::Right)?;
                self.advanced(
                    &array,
                    &super::indexing::at_axis(axis, super::indexing::Item::Integers(owners)),
                    super::indexing::Outside::Clip,
                )
            }
            ref shape => {
                Err(mistake!(Shape, "`repeats` of shape {} does not fit an axis of extent {extent}", tuple(shape)))
            }
        }
    }

    /// An argument of `pad` that has a value for each end of each axis, or fewer that broadcast to those.
    fn pairs(&mut self, value: &Value, rank: usize, role: &str) -> Checked<Vec<[Value; 2]>> {
        let shape = self.shape_of(value)?;
        let rows = match shape[..] {
            [] | [1 | 2] => vec![value.clone()],
            [rows, 1 | 2] if rows == 1 || rows == rank as u64 => self.iterate(value)?,
            _ => return Err(mistake!(Shape, "{role} of shape {} is no pair for each of {rank} axes", tuple(&shape))),
        };
        let mut pairs = Vec::new();
        for row in rows.iter().cycle().take(rank) {
            let ends = if shape.is_empty() { vec![row.clone()] } else { self.iterate(row)? };
            pairs.push([ends[0].clone(), ends[ends.len() - 1].clone()]);
        }
        Ok(pairs)
    }

    pub(super) fn pad(&mut self, args: &Args) -> Checked<Value> {
        const MODES: [&str; 11] = [
            "constant",
            "edge",
            "reflect",
            "symmetric",
            "wrap",
            "linear_ramp",
            "maximum",
            "minimum",
            "mean",
            "median",
            "empty",
        ];
        let (mut padded, shape, mode) = (self.copy(&args[0])?, self.shape_of(&args[0])?, args.option("mode", &MODES)?);
        let option = match mode {
            "constant" => "constant_values",
            "linear_ramp" => "end_values",
            "reflect" | "symmetric" => "reflect_type",
            "edge" | "wrap" | "empty" => "",
            _ => "stat_length",
        };
        let is_stray = |name: &&str| *name != option && args.get(name).is_some();
        if let Some(stray) = ["constant_values", "end_values", "stat_length", "reflect_type"].into_iter().find(is_stray)
        {
            return Err(mistake!(Type, "`pad` does not take `{stray}` in the mode '{mode}'"));
        }
        let widths = self.pairs(&args[1], shape.len(), "`pad_width`")?;
        let options = args
            .get(option)
            .filter(|_| option != "reflect_type")
            .map(|given| self.pairs(given, shape.len(), &format!("`{option}`")))
            .transpose()?;
        for (axis, widths) in widths.iter().enumerate() {
            let widths = [self.extent_given(&widths[0], "a width")?, self.extent_given(&widths[1], "a width")?];
            let line = self.line(&padded, axis, shape[axis].saturating_add(widths[0]).saturating_add(widths[1]))?;
            if shape[axis] == 0 && widths != [0, 0] && !matches!(mode, "constant" | "empty") {
                return Err(mistake!(Shape, "axis {axis} is empty, so it can be padded only with a constant"));
            }
            padded = match mode {
                _ if widths == [0, 0] => padded,
                "edge" => line.clamped(self, &padded, widths[0])?,
                "reflect" | "symmetric" | "wrap" => self.periodic(&padded, &line, widths, mode, args)?,
                _ => {
                    let option = |end: usize| options.as_ref().map(|options| &options[axis][end]);
                    let before = self.border(&padded, (axis, 1), widths[0], mode, option(0))?;
                    let after = self.border(&padded, (axis, -1), widths[1], mode, option(1))?;
                    self.joined(&[before, padded, after], axis)?
                }
            };
        }
        Ok(padded)
    }

    /// `value` continued along `line` by copies of itself, which are mirrored unless the mode is 'wrap'.
    fn periodic(&mut self, value: &Value, line: &Line, widths: [u64; 2], mode: &str, args: &Args) -> Checked<Value> {
        let (start, own) = (widths[0] as i64, self.shape_of(value)?[line.axis] as i64);
        // A mirror stands on the end element, or in 'symmetric' half a place beyond it.
        let gap = i64::from(mode == "symmetric");
        let (reach, period) = if mode == "wrap" { (own, own) } else { (own - 1 + gap, 2 * (own - 1 + gap)) };
        let is_near = widths.iter().all(|&width| width as i64 <= reach);
        let continued = if is_near {
            let ends = if mode == "wrap" {
                [(own, 0), (-own, 0)]
            } else {
                [(2 * start - gap, 2), (2 * (start + own - 1) + gap, 2)]
            };
            line.extended(self, value, widths[0], ends)?
        } else {
            let mut index =
                line.divided(self, (-start).rem_euclid(period.max(1)) as u64, Op::Mod, period.max(1) as u64);
            if mode != "wrap" {
                let turn = self.graph.size(self.graph.ir.ty(index), period - gap);
                let mirrored = self.graph.ir.sub(turn, index);
                index = self.graph.ir.min(index, mirrored);
            }
            line.at(self, value, index)?
        };
        if args.option("reflect_type", &["even", "odd"])? == "even" || own == 1 {
            return Ok(continued);
        }
        if !is_near {
            return Err(mistake!(
                Shape,
                "an odd reflection reaches at most {reach} elements past an axis of extent {own}"
            ));
        }
        let (is_before, is_not_after) = (line.is_before(self, widths[0]), line.is_before(self, (start + own) as u64));
        let [is_before, is_not_after] = [is_before, is_not_after].map(|val| self.truths(Some(val), &line.shape));
        let turned = formula!(self, Subtract(Multiply(2, (line.clamped(self, value, widths[0])?)), continued));
        Ok(formula!(self, Where(is_before, turned, Where(is_not_after, continued, turned))))
    }

    /// What is put beyond the end of `value` from which the step `inward` leads along `axis`.
    fn border(
        &mut self,
        value: &Value,
        (axis, inward): (usize, i64),
        width: u64,
        mode: &str,
        option: Option<&Value>,
    ) -> Checked<Value> {
        let (mut shape, dtype) = (self.shape_of(value)?, self.own_type(value)?);
        let (from_end, given) =
            (self.along(value, &[axis], Index::ALL.step(inward))?, option.cloned().unwrap_or(Value::int(0)));
        let filling = match mode {
            "constant" | "empty" => given,
            "linear_ramp" => {
                let edge = self.along(&from_end, &[axis], Index::At(0))?;
                let ramp = formula!(
                    self,
                    Linspace(
                        given,
                        edge,
                        (Value::size(width)),
                        false,
                        false,
                        (Value::dtype(dtype)),
                        (Value::size(axis as u64))
                    )
                );
                self.along(&ramp, &[axis], Index::ALL.step(inward))?
            }
            _ => {
                let length = option.map_or(Ok(shape[axis]), |length| length.count("`stat_length`"))?;
                let near = if length < shape[axis] {
                    self.along(&from_end, &[axis], Index::from(..length as i64))?
                } else {
                    value.clone()
                };
                let name = mode.trim_end_matches("imum");
                let statistic = Function::named(name).ok_or_else(|| super::hints::unknown_function(name))?;
                let given =
                    vec![(None, near), (Some("axis"), Value::size(axis as u64)), (Some("keepdims"), Value::int(1))];
                let statistic = self.call_with(statistic, given)?;
                if super::promotion::is_integer(dtype) { formula!(self, Round(statistic)) } else { statistic }
            }
        };
        shape[axis] = width;
        let filling = self.cast(&filling, dtype)?;
        self.broadcast_to(&filling, &shape)
    }
}
