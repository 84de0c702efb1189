//! Equal bins over a range that is known. The host has every edge, so it can try a cheap formula on both sides of each,
//! and kernels take the cheapest that is right throughout. Each is monotonic, so no other value needs trying.
//!
//! | the bin | where |
//! |---|---|
//! | `floor((x - first) * scale)` | no rounding crosses an edge, as with a power of two or most integer data |
//! | the number of the nearest edge, less 1 if `x` is under that | a bin is more than a few ulp wide |
//!
//! NumPy computes float32 edges in float64, which many GPUs lack. A sum of two float32 lines gives the same.

use super::bins::Range;
use crate::bind::Binder;
use crate::bind::grids::index_type;
use crate::bind::promotion::is_integer;
use crate::bind::rules::formula;
use crate::bind::value::{Passing, Value};
use crate::diagnostic::Checked;
use crate::dtype::DType;

/// The most bins that the host goes through.
const MOST_TRIED: u64 = 1 << 18;
/// The most edges that two lines may miss, each of which is then a comparison.
const MOST_MISSED: usize = 8;

pub struct Even {
    edges: Vec<f64>,
    lines: Option<Lines>,
}

/// Edge `origin + j` is `(j * steps[0] + starts[0]) + (j * steps[1] + starts[1])`. The first line is exact.
struct Lines {
    origin: usize,
    steps: [f32; 2],
    starts: [f32; 2],
    /// The number and the value of each edge that this misses.
    missed: Vec<(usize, f64)>,
}

impl Lines {
    fn through(exact: &[f64], step: f64) -> Option<Lines> {
        // From the edge nearest zero, so that the small ones are accurate too.
        let origin = (0..exact.len()).min_by(|&a, &b| exact[a].abs().total_cmp(&exact[b].abs()))?;
        let grid = libm::scalbn(1.0, libm::ilogb(exact[0].abs().max(exact[exact.len() - 1].abs())).saturating_sub(21));
        let split = |number: f64| {
            let coarse = (number / grid).round() * grid;
            [coarse as f32, (number - coarse) as f32]
        };
        let (steps, starts) = (split(step), split(exact[origin]));
        let misses = |&(at, &edge): &(usize, &f64)| {
            let j = at as f32 - origin as f32;
            (j * steps[0] + starts[0]) + (j * steps[1] + starts[1]) != edge as f32
        };
        let missed: Vec<_> =
            exact.iter().enumerate().filter(misses).map(|(at, &edge)| (at, edge)).take(MOST_MISSED + 1).collect();
        // Some GPUs flush subnormal numbers.
        let is_normal = steps.iter().chain(&starts).all(|part| part.is_normal() || *part == 0.0);
        (is_normal && missed.len() <= MOST_MISSED).then_some(Lines { origin, steps, starts, missed })
    }

    /// The edges with these float32 numbers.
    fn at(&self, binder: &mut Binder, numbers: &Value) -> Checked<Value> {
        let (j, mut lines) = (formula!(binder, Subtract(numbers, (Value::size(self.origin as u64)))), Vec::new());
        for (step, start) in self.steps.into_iter().zip(self.starts) {
            let distance = formula!(binder, Multiply(j, (parameter(binder, step.into()))));
            let line =
                formula!(binder, Add((binder.rounded(&distance, DType::F32)?), (parameter(binder, start.into()))));
            lines.push(binder.rounded(&line, DType::F32)?);
        }
        let mut edges = formula!(binder, Add((lines[0]), (lines[1])));
        for &(at, edge) in &self.missed {
            edges = formula!(binder, Where(Equal(numbers, (Value::size(at as u64))), (parameter(binder, edge)), edges));
        }
        Ok(edges)
    }
}

/// A number that follows from the count of bins, and so is no constant of a kernel.
fn parameter(binder: &mut Binder, number: f64) -> Value {
    Value::Weak(binder.number(number.into(), Passing::Parameter))
}

impl Even {
    /// The edges, if the host can know them as kernels will.
    pub fn of(binder: &Binder, range: &Range) -> Option<Even> {
        let known = |end: &Value| binder.known(end).filter(|_| matches!(end, Value::Weak(_)));
        let (first, last) = known(&range.first).zip(known(&range.last)).filter(|_| range.count <= MOST_TRIED)?;
        let step = (last - first) / range.count as f64;
        let exact: Vec<f64> = (0..range.count).map(|at| at as f64 * step + first).chain([last]).collect();
        let lines = (range.held == DType::F32).then(|| Lines::through(&exact, step)).flatten();
        let is_wide = range.computed == DType::F64 && matches!(range.held, DType::F32 | DType::F64);
        let edges = exact.into_iter().map(|edge| if range.held == DType::F32 { f64::from(edge as f32) } else { edge });
        (lines.is_some() || is_wide).then(|| Even { edges: edges.collect(), lines })
    }

    pub fn rises(&self) -> bool {
        self.edges.is_sorted_by(|a, b| a < b)
    }

    pub fn edges(&self, binder: &mut Binder, range: &Range) -> Checked<Value> {
        let Some(lines) = &self.lines else { return binder.even_edges(range) };
        let numbers = binder.positions(range.count + 1, index_type(range.count + 1), 1)?;
        binder.cast(&numbers, DType::F32).and_then(|numbers| lines.at(binder, &numbers))
    }

    /// The bin of each of `values` that is in one, unless no cheap formula gives it.
    pub fn bin(&self, binder: &mut Binder, range: &Range, values: &Value, edges: &Value) -> Checked<Option<Value>> {
        let (working, is_whole) = (binder.working(values, range.held)?, is_integer(binder.own_type(values)?));
        let round = |number: f64| if working == DType::F32 { f64::from(number as f32) } else { number };
        // The least value that the data can have at or above an edge, and the greatest under it.
        let around = |&edge: &f64| match (round(edge), working) {
            _ if is_whole && edge.abs() < 2f64.powi(24) => [edge.ceil(), edge.ceil() - 1.0],
            (near, DType::F32) => {
                let above = if near < edge { (near as f32).next_up() } else { near as f32 };
                [above.into(), above.next_down().into()]
            }
            _ => [edge, edge.next_down()],
        };
        let (count, ends) = (range.count as usize, self.edges[0]..=self.edges[range.count as usize]);
        let is_right = |bin: &dyn Fn(f64) -> Option<usize>| {
            let mut tried = self.edges.iter().flat_map(around).chain([round(*ends.end())]).filter(|x| ends.contains(x));
            tried.all(|x| bin(x) == Some(self.edges[1..count].partition_point(|&edge| edge <= x)))
        };
        let (first, scale) = (round(self.edges[0]), round(count as f64 / (ends.end() - ends.start())));
        let place = |x: f64| round(round(x - first) * scale);
        let nearest = |x: f64| (place(x).round_ties_even() as usize).min(count - 1);

        let (x, last) = (binder.cast(values, working)?, Value::size(range.count - 1));
        let distance = formula!(binder, Subtract(x, (parameter(binder, first))));
        let places = formula!(binder, Multiply((binder.rounded(&distance, working)?), (parameter(binder, scale))));
        let bin = if is_right(&|x| Some((place(x) as usize).min(count - 1))) {
            binder.cast(&places, DType::U32)?
        } else if is_right(&|x| nearest(x).checked_sub(usize::from(x < self.edges[nearest(x)]))) {
            let numbers = formula!(binder, Minimum(Rint(places), last));
            let is_under = match &self.lines {
                Some(lines) => formula!(binder, Less(x, (lines.at(binder, &numbers)?))),
                None => binder.is_under_edge(range, &x, edges, &numbers)?,
            };
            formula!(binder, Subtract((binder.cast(&numbers, DType::U32)?), is_under))
        } else {
            return Ok(None);
        };
        Ok(Some(formula!(binder, Minimum(bin, last))))
    }
}
