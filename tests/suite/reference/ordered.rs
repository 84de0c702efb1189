//! Scans by a loop, windows by copying each one, and ranks by a full sort.

use fusefold::DType::{self, *};

use super::elementwise::{common, converted};
use super::reduce::{Over, Product, SUM_ULPS, Sum, fold, widened};
use super::{Array, Cell, epsilon};

/// `f` of each line along `axis`, where the lines of all `arrays` go together. It may change their length.
fn along(arrays: &[&Array], axis: usize, dtype: DType, f: impl Fn(&[&[Cell]]) -> Vec<Cell>) -> Array {
    let (rank, length) = (arrays[0].shape.len(), arrays[0].shape[axis]);
    let order: Vec<usize> = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
    let turned: Vec<Array> = arrays.iter().map(|array| array.transposed(&order)).collect();
    let (mut shape, lines) = (turned[0].shape.clone(), turned[0].cells.len() / length);
    let line = |at: usize| f(&turned.iter().map(|it| &it.cells[at * length..][..length]).collect::<Vec<_>>());
    let cells: Vec<Cell> = (0..lines).flat_map(line).collect();
    shape[rank - 1] = cells.len() / lines;
    let back: Vec<usize> = (0..rank).map(|axis| order.iter().position(|&it| it == axis).unwrap()).collect();
    Array { dtype, weak: false, shape, cells }.transposed(&back)
}

/// The function called `name`, if it gives an array for each line along `axis`, or along the one that it takes by default.
pub fn lined(name: &str, args: &[Array], axis: Option<usize>) -> Option<Array> {
    let (x, last) = (&args[0], axis.unwrap_or(args[0].shape.len().saturating_sub(1)));
    let number = || args[1].cells[0].value as usize;
    Some(match name {
        "cumsum" | "cumprod" | "nancumsum" => {
            let flat = Array { shape: vec![x.cells.len()], ..x.clone() };
            let (x, dtype) = (if axis.is_some() { x } else { &flat }, widened(x.dtype));
            along(&[x], axis.unwrap_or(0), dtype, |lines| {
                let (mut sum, mut product) = (Sum::running(), Product::default());
                let next = |&cell: &Cell| match name {
                    "cumprod" => product.take(cell).result(dtype),
                    "nancumsum" if cell.value.is_nan() => sum.take(Cell { value: 0.0, ..cell }).result(dtype),
                    _ => sum.take(cell).result(dtype),
                };
                lines[0].iter().map(next).collect()
            })
        }
        "linear_scan" => {
            let dtype = common(args);
            let [a, b] = [0, 1].map(|at| converted(&args[at], dtype).broadcast(&args[1].shape));
            along(&[&a, &b], axis.unwrap_or(b.shape.len() - 1), dtype, |it| recurrence(it[0], it[1], dtype))
        }
        "sliding_window_view" => {
            let (mut shape, mut strides) = (x.shape.clone(), x.strides());
            shape[last] -= number() - 1;
            shape.push(number());
            strides.push(strides[last]);
            x.gather(0, &shape, &strides)
        }
        "sort" => along(&[x], last, x.dtype, |lines| sorted(lines[0])),
        "argsort" => along(&[x], last, I64, |lines| positions(lines[0], Direction::Rising)),
        "topk[0]" => along(&[x], last, x.dtype, |lines| sorted(lines[0]).into_iter().rev().take(number()).collect()),
        "topk[1]" => along(&[x], last, I64, |lines| positions(lines[0], Direction::Falling)[..number()].into()),
        _ => return accumulated(name.strip_suffix(".accumulate")?, x, axis.unwrap_or(0)),
    })
}

/// The running form of a function that rises with both its arguments, so that the ends of their ranges bound it.
fn accumulated(name: &str, x: &Array, axis: usize) -> Option<Array> {
    let (f, ulps): (fn(f64, f64) -> f64, f64) = match name {
        "maximum" => (|a, b| if a.is_nan() || a > b { a } else { b }, 0.0),
        "minimum" => (|a, b| if a.is_nan() || a < b { a } else { b }, 0.0),
        "fmax" => (f64::max, 0.0),
        "logaddexp" => (|a, b| if a == b { a + 2f64.ln() } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }, 40.0),
        _ => return None,
    };
    Some(along(&[x], axis, x.dtype, |lines| {
        let (mut so_far, mut is_sure) = (None, true);
        let next = |cell: &Cell| {
            let own = [cell.value, cell.value - cell.slack, cell.value + cell.slack];
            let ends = so_far.map_or(own, |ends: [f64; 3]| [0, 1, 2].map(|at| f(ends[at], own[at])));
            (so_far, is_sure) = (Some(ends), is_sure && cell.slack.is_finite());
            let cell = between(ends, is_sure);
            let own = if cell.value.is_finite() { ulps * epsilon(x.dtype) * (1.0 + cell.value.abs()) } else { 0.0 };
            Cell { slack: cell.slack + own, ..cell }
        };
        lines[0].iter().map(next).collect()
    }))
}

fn between([value, low, high]: [f64; 3], is_sure: bool) -> Cell {
    Cell { value, slack: if is_sure { (high - value).max(value - low).max(0.0) } else { f64::INFINITY } }
}

/// Each term is rounded once for every gain that it meets, and the terms are then a sum.
fn recurrence(gains: &[Cell], offsets: &[Cell], dtype: DType) -> Vec<Cell> {
    let (mut y, mut magnitude) = (Cell::exact(0.0), 0.0);
    let next = |(at, (a, b)): (usize, (&Cell, &Cell))| {
        let a = if at == 0 { Cell::exact(1.0) } else { *a };
        let (value, gain) = (a.value * y.value + b.value, a.value.abs());
        let is_sure = [a, *b, y].iter().all(|cell| cell.slack.is_finite());
        if !dtype.is_float() || !value.is_finite() || !is_sure {
            let is_sure = is_sure && (dtype.is_float() || a.slack + b.slack + y.slack == 0.0);
            y = Cell { value, slack: if is_sure { 0.0 } else { f64::INFINITY } }.rounded(dtype, 0.0);
            return y;
        }
        let slack = (gain + a.slack) * y.slack + (a.slack + epsilon(dtype) * gain) * magnitude + b.slack;
        (y, magnitude) = (Cell { value, slack }, gain * magnitude + b.value.abs());
        let own = Cell::exact(magnitude).rounded(dtype, SUM_ULPS);
        y.slack = if magnitude < 1e30 { slack } else { f64::INFINITY };
        Cell { value, slack: y.slack + own.slack }
    };
    gains.iter().zip(offsets).enumerate().map(next).collect()
}

/// NaN is above every number.
fn compare(a: &f64, b: &f64) -> std::cmp::Ordering {
    a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// A rank rises with every element, so the same rank of their lowest and of their highest values bounds it.
fn sorted(line: &[Cell]) -> Vec<Cell> {
    let is_sure = line.iter().all(|cell| cell.slack.is_finite());
    let by = |sign: f64| {
        let mut values: Vec<f64> = line.iter().map(|cell| cell.value + sign * cell.slack.min(f64::MAX)).collect();
        values.sort_unstable_by(compare);
        values
    };
    if line.iter().all(|cell| cell.slack == 0.0) {
        return by(0.0).into_iter().map(Cell::exact).collect();
    }
    let ends = [0.0, -1.0, 1.0].map(by);
    (0..line.len()).map(|at| between(ends.each_ref().map(|end| end[at]), is_sure)).collect()
}

enum Direction {
    Rising,
    Falling,
}

/// Ties go by the lowest position. A position is unsure where rounding could change its place.
fn positions(line: &[Cell], direction: Direction) -> Vec<Cell> {
    let mut order: Vec<usize> = (0..line.len()).collect();
    order.sort_by(|&a, &b| match direction {
        Direction::Rising => compare(&line[a].value, &line[b].value),
        Direction::Falling => compare(&line[b].value, &line[a].value),
    });
    let most = line.iter().map(|cell| cell.slack).fold(0.0, f64::max);
    let place = |rank: usize| {
        let neighbours = [rank.wrapping_sub(1), rank + 1].into_iter().filter_map(|other| order.get(other));
        let mut gaps = neighbours.map(|&other| (line[other].value - line[order[rank]].value).abs());
        let is_unsure = most == f64::INFINITY || most > 0.0 && gaps.any(|gap| gap <= 2.0 * most);
        Cell { value: order[rank] as f64, slack: if is_unsure { f64::INFINITY } else { 0.0 } }
    };
    (0..line.len()).map(place).collect()
}

/// The median or the quantiles called `name`, if it is one of those.
pub fn ranked(name: &str, args: &[Array], over: &Over, method: &str) -> Option<Array> {
    let (x, kind) = (&args[0], name.strip_prefix("nan").unwrap_or(name));
    let (shares, whole) = match kind {
        "median" => (Array::number(F64, 0.5), 1.0),
        "quantile" => (args[1].clone(), 1.0),
        "percentile" => (args[1].clone(), 100.0),
        _ => return None,
    };
    let dtype = match method {
        "lower" | "higher" | "nearest" => x.dtype,
        _ => common(&[x.clone(), shares.clone()]),
    };
    let of_row = |row: &[Cell], share: f64| {
        let row = sorted(row);
        let count = row.partition_point(|cell| !cell.value.is_nan());
        if count == 0 || count < row.len() && kind == name {
            return Cell { value: f64::NAN, ..row[row.len() - 1] };
        }
        let place = share / whole * (count - 1) as f64;
        let [low, next, high] =
            [place.floor(), place.floor() + 1.0, place.ceil()].map(|at| row[(count - 1).min(at as usize)]);
        let sum = Cell { value: low.value + high.value, slack: low.slack + high.slack }.rounded(dtype, 0.0);
        let (next, weight) = match method {
            // NumPy adds the two in the middle before it halves them, and that may overflow.
            _ if kind == "median" && place.fract() != 0.0 && !(sum.value + sum.slack).is_finite() => return sum,
            _ if kind == "median" => return blend(low, high, (low.value + high.value) / 2.0, dtype),
            "lower" => return low,
            "higher" => return high,
            "nearest" => return row[place.round_ties_even() as usize],
            "midpoint" => (next, if place.fract() == 0.0 { 0.0 } else { 0.5 }),
            _ => (next, place.fract()),
        };
        let gap = next.value - low.value;
        blend(low, next, if weight < 0.5 { low.value + gap * weight } else { next.value - gap * (1.0 - weight) }, dtype)
    };
    let each: Vec<Array> = shares.cells.iter().map(|q| fold(x, over, dtype, |row| of_row(row, q.value))).collect();
    let shape = [&shares.shape[..], &each[0].shape].concat();
    Some(Array { dtype, weak: false, shape, cells: each.into_iter().flat_map(|array| array.cells).collect() })
}

/// A `value` between two elements, which takes a few roundings unless they are equal.
fn blend(low: Cell, high: Cell, value: f64, dtype: DType) -> Cell {
    let size = if low.value == high.value || !value.is_finite() { 0.0 } else { low.value.abs().max(high.value.abs()) };
    Cell { value, slack: low.slack.max(high.slack) + Cell::exact(size).rounded(dtype, 2.0).slack }
}
