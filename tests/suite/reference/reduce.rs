//! NumPy's reductions. The compound ones are their textbook formulas.

use fusefold::DType::{self, *};

use super::elementwise::{apply, converted};
use super::{Array, Cell, epsilon, is_signed};

/// A sum may err by this many ulps of the sum of magnitudes: 1e-6 in float32.
pub const SUM_ULPS: f64 = 8.4;

pub struct Over {
    /// In rising order.
    pub axes: Vec<usize>,
    pub keepdims: bool,
}

/// The reduction called `name`, if there is one.
pub fn reduce(name: &str, x: &Array, over: &Over, ddof: f64) -> Option<Array> {
    let float = if x.dtype.is_float() { x.dtype } else { F64 };
    let wide = widened(x.dtype);
    let kept = Over { axes: over.axes.clone(), keepdims: true };
    let count = over.axes.iter().map(|&axis| x.shape[axis] as f64).product::<f64>();
    let op = |name: &str, args: &[&Array]| apply(name, &args.iter().map(|&arg| arg.clone()).collect::<Vec<_>>());
    let of = |name: &str, x: &Array, over: &Over| reduce(name, x, over, ddof);
    let divided = |total: Array, by: f64| op("/", &[&total, &Array::number(F64, by)]);
    let shifted = || op("-", &[x, &of("max", x, &kept)?]);
    let present = || op("==", &[&op("isnan", &[x])?, &Array::number(I64, 0.0)]);
    match name {
        "sum" => Some(fold(x, over, wide, |row| sum(row, wide))),
        "prod" => Some(fold(x, over, wide, |row| product(row, wide))),
        "max" | "min" => Some(fold(x, over, x.dtype, |row| extremum(row, name == "max").1)),
        "argmax" | "argmin" => Some(fold(x, over, I64, |row| place(row, name == "argmax"))),
        "count_nonzero" => of("sum", &op("!=", &[x, &Array::number(I64, 0.0)])?, over),
        "any" => op(">", &[&of("count_nonzero", x, over)?, &Array::number(I64, 0.0)]),
        "all" => op("==", &[&of("count_nonzero", x, over)?, &Array::number(I64, count)]),
        "mean" => divided(of("sum", &converted(x, float), over)?, count),
        "var" => {
            let x = converted(x, float);
            let centre = of("mean", &x, &kept)?;
            // An error in the mean moves every deviation alike, so it reaches the variance only squared.
            let exact =
                Array { cells: centre.cells.iter().map(|cell| Cell::exact(cell.value)).collect(), ..centre.clone() };
            let mut variance = divided(of("sqnorm", &op("-", &[&x, &exact])?, over)?, (count - ddof).max(0.0))?;
            variance
                .cells
                .iter_mut()
                .zip(&centre.cells)
                .for_each(|(cell, mean)| cell.slack += 2.0 * mean.slack.powi(2));
            Some(variance)
        }
        "std" => op("sqrt", &[&of("var", x, over)?]),
        "sqnorm" => of("sum", &op("square", &[x])?, over),
        "norm" => op("sqrt", &[&of("sqnorm", &converted(x, float), over)?]),
        "rms" => op("sqrt", &[&of("mean", &op("square", &[x])?, over)?]),
        "nansum" => of("sum", &op("where", &[&present()?, x, &Array::number(I64, 0.0)])?, over),
        "nanmean" => op("/", &[&of("nansum", x, over)?, &converted(&of("sum", &present()?, over)?, float)]),
        "logsumexp" => {
            let top = of("max", x, over)?;
            let spelt = op("+", &[&top, &op("log", &[&of("sum", &op("exp", &[&shifted()?])?, over)?])?])?;
            op("where", &[&op("isfinite", &[&top])?, &spelt, &top])
        }
        "softmax" => {
            let powers = op("exp", &[&shifted()?])?;
            op("/", &[&powers, &of("sum", &powers, &kept)?])
        }
        "log_softmax" => {
            // SciPy shifts only by a finite maximum.
            let top = of("max", x, &kept)?;
            let shifted = op("-", &[x, &op("where", &[&op("isfinite", &[&top])?, &top, &Array::number(I64, 0.0)])?])?;
            op("-", &[&shifted, &op("log", &[&of("sum", &op("exp", &[&shifted])?, &kept)?])?])
        }
        _ => None,
    }
}

pub fn fold(x: &Array, over: &Over, dtype: DType, f: impl Fn(&[Cell]) -> Cell) -> Array {
    let kept: Vec<_> = (0..x.shape.len()).filter(|axis| !over.axes.contains(axis)).collect();
    let rows = x.transposed(&[kept.as_slice(), &over.axes].concat());
    let size = |axes: &[usize]| axes.iter().map(|&axis| x.shape[axis]).product::<usize>();
    let len = size(&over.axes);
    let cells = (0..size(&kept)).map(|row| f(&rows.cells[row * len..][..len])).collect();
    let extent = |axis| if kept.contains(&axis) { Some(x.shape[axis]) } else { over.keepdims.then_some(1) };
    Array { dtype, weak: false, shape: (0..x.shape.len()).filter_map(extent).collect(), cells }
}

/// The type of a sum or a product.
pub fn widened(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        _ if dtype == Bool || is_signed(dtype) => I64,
        _ => U64,
    }
}

/// Neumaier's compensated sum.
#[derive(Default)]
pub struct Sum {
    total: f64,
    lost: f64,
    magnitude: f64,
    inherited: f64,
}

impl Sum {
    /// One that keeps the sign of negative zeros, as `cumsum` does.
    pub fn running() -> Sum {
        Sum { total: -0.0, ..Sum::default() }
    }

    pub fn take(&mut self, Cell { value, slack }: Cell) -> &mut Sum {
        let total = self.total + value;
        self.lost +=
            if self.total.abs() < value.abs() { value - total + self.total } else { self.total - total + value };
        (self.total, self.magnitude, self.inherited) = (total, self.magnitude + value.abs(), self.inherited + slack);
        self
    }

    pub fn result(&self, dtype: DType) -> Cell {
        let own = match dtype.is_float() {
            _ if !self.magnitude.is_finite() => 0.0,
            // Whether a partial sum overflows depends on the order.
            true if self.magnitude > 1e38 => f64::INFINITY,
            true => Cell::exact(self.magnitude).rounded(dtype, SUM_ULPS).slack,
            false => Cell::exact(self.magnitude).rounded(I64, 0.0).slack,
        };
        let value = if self.total.is_finite() && self.lost != 0.0 { self.total + self.lost } else { self.total };
        Cell { value, slack: self.inherited + own }.rounded(dtype, 0.0)
    }
}

pub struct Product {
    value: f64,
    upper: f64,
    /// How many powers of two a partial product may lie from 1.
    range: f64,
    count: f64,
}

impl Default for Product {
    fn default() -> Product {
        Product { value: 1.0, upper: 1.0, range: 0.0, count: 0.0 }
    }
}

impl Product {
    pub fn take(&mut self, Cell { value, slack }: Cell) -> &mut Product {
        self.range += if value == 0.0 { 0.0 } else { value.abs().log2().abs() };
        (self.value, self.upper, self.count) =
            (self.value * value, self.upper * (value.abs() + slack), self.count + 1.0);
        self
    }

    pub fn result(&self, dtype: DType) -> Cell {
        let Product { value, upper, range, count } = *self;
        let own = if dtype.is_float() { count * epsilon(dtype) * upper } else { 0.0 };
        // Whether a partial product overflows or underflows depends on the order.
        let slack = if range < 120.0 && upper.is_finite() { upper - value.abs() + own } else { f64::INFINITY };
        Cell { value, slack }.rounded(dtype, 0.0)
    }
}

fn sum(row: &[Cell], dtype: DType) -> Cell {
    row.iter().copied().fold(&mut Sum::default(), Sum::take).result(dtype)
}

fn product(row: &[Cell], dtype: DType) -> Cell {
    row.iter().copied().fold(&mut Product::default(), Product::take).result(dtype)
}

/// The first NaN, or else the first of the largest or smallest.
fn extremum(row: &[Cell], largest: bool) -> (usize, Cell) {
    let beats = |a: f64, b: f64| !b.is_nan() && (a.is_nan() || if largest { a > b } else { a < b });
    let best = (0..row.len()).reduce(|best, at| if beats(row[at].value, row[best].value) { at } else { best }).unwrap();
    let slack = rivals(row, best).map(|cell| cell.slack).fold(row[best].slack, f64::max);
    (best, Cell { slack, ..row[best] })
}

/// The other elements that rounding could put level with the one at `best`.
fn rivals(row: &[Cell], best: usize) -> impl Iterator<Item = &Cell> {
    let near = move |cell: &Cell| {
        let slack = cell.slack + row[best].slack;
        slack == f64::INFINITY || slack > 0.0 && (cell.value - row[best].value).abs() <= slack
    };
    row[..best].iter().chain(&row[best + 1..]).filter(move |cell| near(cell))
}

fn place(row: &[Cell], largest: bool) -> Cell {
    let (best, _) = extremum(row, largest);
    Cell { value: best as f64, slack: if rivals(row, best).next().is_some() { f64::INFINITY } else { 0.0 } }
}
