//! NumPy's broadcasting, promotion and elementwise functions.

use fusefold::DType::{self, *};

use super::{Array, Cell, is_signed, wrap};

fn kind(dtype: DType) -> u8 {
    u8::from(dtype != Bool) + u8::from(dtype.is_float())
}

/// The smallest float type that holds `dtype`.
pub fn float_for(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { [F16, F32, F64, F64][dtype.size().ilog2() as usize] }
}

fn promote(a: DType, b: DType) -> DType {
    let holds = |wide: DType, narrow: DType| match narrow {
        _ if wide == narrow => true,
        Bool => true,
        _ if narrow.is_float() => wide.is_float() && wide.size() > narrow.size(),
        _ if wide.is_float() => wide.size() >= float_for(narrow).size(),
        _ => wide.size() > narrow.size() && (is_signed(wide) || !is_signed(narrow)),
    };
    DType::REAL.into_iter().find(|&wide| holds(wide, a) && holds(wide, b)).unwrap()
}

fn common(args: &[Array]) -> DType {
    let among = |weak| args.iter().filter(|arg| arg.weak == weak).map(|arg| arg.dtype).reduce(promote);
    match (among(false), among(true)) {
        (Some(strong), Some(weak)) if kind(weak) > kind(strong) => weak,
        (strong, weak) => strong.or(weak).unwrap(),
    }
}

/// `array` as an operand of an operation in `dtype`.
pub fn converted(array: &Array, dtype: DType) -> Array {
    let convert = |&cell: &Cell| match dtype {
        F16 | BF16 | F32 if f64::from(cell.value as f32) != cell.value => cell.rounded(dtype, 0.5),
        _ => cell,
    };
    Array { dtype, cells: array.cells.iter().map(convert).collect(), ..array.clone() }
}

/// `f` of exact operands, with as much slack as moving each operand within its own can cause.
fn spread(f: &dyn Fn(&[f64]) -> f64, cells: &[Cell], continuous: bool) -> Cell {
    let values: Vec<_> = cells.iter().map(|cell| cell.value).collect();
    let value = f(&values);
    if cells.iter().any(|cell| cell.slack == f64::INFINITY) {
        return Cell { value, slack: f64::INFINITY };
    }
    let mut slack = 0f64;
    for corner in 0..1 << cells.len() {
        let end = |(at, cell): (usize, &Cell)| match cell.slack {
            0.0 => cell.value,
            slack => cell.value + if corner >> at & 1 == 0 { -slack } else { slack },
        };
        let moved = f(&cells.iter().enumerate().map(end).collect::<Vec<_>>());
        if !Cell::exact(value).allows(moved) {
            let distance = (moved - value).abs();
            slack = slack.max(if continuous && !distance.is_nan() { distance } else { f64::INFINITY });
        }
    }
    Cell { value, slack }
}

fn map(args: &[Array], dtype: DType, f: impl Fn(&[Cell]) -> Cell) -> Array {
    let rank = args.iter().map(|arg| arg.shape.len()).max().unwrap();
    let extent = |back: usize| args.iter().filter_map(|arg| arg.shape.iter().rev().nth(back)).find(|&&n| n != 1);
    let shape: Vec<_> = (0..rank).rev().map(|back| extent(back).copied().unwrap_or(1)).collect();
    let wide: Vec<_> = args.iter().map(|arg| arg.broadcast(&shape)).collect();
    let cells = (0..wide[0].cells.len()).map(|at| f(&wide.iter().map(|arg| arg.cells[at]).collect::<Vec<_>>()));
    Array { dtype, weak: args.iter().all(|arg| arg.weak), shape, cells: cells.collect() }
}

pub fn cast(array: &Array, dtype: DType) -> Array {
    if dtype.is_float() {
        return converted(array, dtype).stored();
    }
    let whole = |x: &[f64]| if dtype == Bool { f64::from(x[0] != 0.0) } else { x[0].trunc() };
    let cast = |cells: &[Cell]| match spread(&whole, cells, false) {
        // NumPy leaves a float that does not fit undefined.
        cell if array.dtype.is_float() && wrap(cell.value, dtype) != cell.value => {
            Cell { slack: f64::INFINITY, ..cell }
        }
        cell => cell.rounded(dtype, 0.0),
    };
    map(std::slice::from_ref(array), dtype, cast).stored()
}

fn remainder(a: f64, b: f64) -> f64 {
    if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b }
}

fn or_nan(x: &[f64], value: f64) -> f64 {
    if x.iter().any(|x| x.is_nan()) { f64::NAN } else { value }
}

#[derive(PartialEq)]
enum Class {
    /// Keeps its operands' type, with this many ulps of error.
    Same(f64),
    /// Computes in floats, likewise.
    Float(f64),
    /// Keeps its operands' type, and jumps.
    Step,
    Test,
}

/// The function or operator called `name`, if it is elementwise.
pub fn apply(name: &str, args: &[Array]) -> Option<Array> {
    use Class::*;
    if name == "where" {
        let dtype = common(&args[1..]);
        let operands = [args[0].clone(), converted(&args[1], dtype), converted(&args[2], dtype)];
        return Some(map(&operands, dtype, |cells| {
            let chosen = cells[if cells[0].value != 0.0 { 1 } else { 2 }];
            if cells[0].slack > 0.0 { Cell { slack: f64::INFINITY, ..chosen } } else { chosen }
        }));
    }
    let mut dtype = common(args);
    let whole = !dtype.is_float();
    let (class, f): (Class, fn(&[f64]) -> f64) = match name {
        "+" => (Same(0.5), |x| x[0] + x[1]),
        "-" => (Same(0.5), |x| x[0] - x[1]),
        "*" => (Same(0.5), |x| x[0] * x[1]),
        "/" => (Float(4.0), |x| x[0] / x[1]),
        "**" => (Same(8.0), |x| x[0].powf(x[1])),
        "//" | "%" if !whole => return None,
        "//" => (Step, |x| if x[1] == 0.0 { 0.0 } else { (x[0] - remainder(x[0], x[1])) / x[1] }),
        "%" => (Step, |x| if x[1] == 0.0 { 0.0 } else { remainder(x[0], x[1]) }),
        "&" => (Step, |x| (x[0] as i128 & x[1] as i128) as f64),
        "|" => (Step, |x| (x[0] as i128 | x[1] as i128) as f64),
        "^" => (Step, |x| (x[0] as i128 ^ x[1] as i128) as f64),
        "invert" if dtype == Bool => (Step, |x| 1.0 - x[0]),
        "invert" => (Step, |x| -1.0 - x[0]),
        "negative" => (Same(0.0), |x| -x[0]),
        "abs" => (Same(0.0), |x| x[0].abs()),
        "square" => (Same(0.5), |x| x[0] * x[0]),
        "minimum" => (Same(0.0), |x| or_nan(x, x[0].min(x[1]))),
        "maximum" => (Same(0.0), |x| or_nan(x, x[0].max(x[1]))),
        "clip" => (Same(0.0), |x| or_nan(x, x[0].max(x[1]).min(x[2]))),
        "floor" => (Step, |x| x[0].floor()),
        "round" => (Step, |x| x[0].round_ties_even()),
        "sign" => (Step, |x| if x[0] == 0.0 { 0.0 } else { x[0].signum() }),
        "sqrt" => (Float(4.0), |x| x[0].sqrt()),
        "exp" => (Float(4.0), |x| x[0].exp()),
        "expm1" => (Float(6.0), |x| x[0].exp_m1()),
        "log" => (Float(6.0), |x| x[0].ln()),
        "log1p" => (Float(6.0), |x| x[0].ln_1p()),
        "sin" => (Float(6.0), |x| x[0].sin()),
        "cos" => (Float(6.0), |x| x[0].cos()),
        "tanh" => (Float(6.0), |x| x[0].tanh()),
        "arctan" => (Float(6.0), |x| x[0].atan()),
        "hypot" => (Float(6.0), |x| x[0].hypot(x[1])),
        "<" => (Test, |x| f64::from(x[0] < x[1])),
        "<=" => (Test, |x| f64::from(x[0] <= x[1])),
        ">" => (Test, |x| f64::from(x[0] > x[1])),
        ">=" => (Test, |x| f64::from(x[0] >= x[1])),
        "==" => (Test, |x| f64::from(x[0] == x[1])),
        "!=" => (Test, |x| f64::from(x[0] != x[1])),
        "isnan" => (Test, |x| f64::from(x[0].is_nan())),
        "isfinite" => (Test, |x| f64::from(x[0].is_finite())),
        _ => return None,
    };
    if whole && matches!(class, Float(_)) {
        dtype = if name == "/" { F64 } else { args.iter().map(|arg| float_for(arg.dtype)).reduce(promote)? };
    }
    let operands: Vec<_> = args.iter().map(|arg| converted(arg, dtype)).collect();
    let result = if class == Test { Bool } else { dtype };
    Some(map(&operands, result, |cells| {
        let mut cell = spread(&f, cells, matches!(class, Same(_) | Float(_)));
        // The ends of an operand's range say nothing of a pole, a turning point or an equality inside it.
        let unsure = match name {
            "/" => cells[1].slack > 0.0 && cells[1].slack >= cells[1].value.abs() / 2.0,
            "sin" | "cos" => cells[0].slack > 0.1,
            "==" | "!=" => {
                (f64::MIN_POSITIVE..).contains(&(cells[0].slack + cells[1].slack))
                    && (cells[0].value - cells[1].value).abs() <= cells[0].slack + cells[1].slack
            }
            _ => false,
        };
        cell.slack = if unsure { f64::INFINITY } else { cell.slack };
        match class {
            _ if name == "exp" => cell.rounded(result, 4.0 + 2.0 * cells[0].value.abs().min(800.0)),
            Same(ulps) | Float(ulps) => cell.rounded(result, ulps),
            Step | Test => cell.rounded(result, 0.0),
        }
    }))
}
