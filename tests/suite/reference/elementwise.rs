//! NumPy's broadcasting, promotion and elementwise functions.

use std::f64::consts::PI;

use fusefold::DType::{self, *};

use super::{Array, Cell, epsilon, is_signed, wrap};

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

pub fn common(args: &[Array]) -> DType {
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

fn floor_divide(x: &[f64]) -> f64 {
    let quotient = if x[1] == 0.0 { x[0] / x[1] } else { ((x[0] - remainder(x[0], x[1])) / x[1]).round() };
    // The remainder of a small dividend by an infinite divisor of the other sign is infinite too.
    if x[0].is_finite() && remainder(x[0], x[1]).is_infinite() { -1.0 } else { quotient }
}

fn times_logarithm(x: &[f64], logarithm: fn(f64) -> f64) -> f64 {
    or_nan(x, if x[0] == 0.0 { 0.0 } else { x[0] * logarithm(x[1]) })
}

fn softplus(x: f64) -> f64 {
    or_nan(&[x], x.max(0.0) + (-x.abs()).exp().ln_1p())
}

fn relative_entropy(x: &[f64]) -> f64 {
    let infinite = x[0] < 0.0 || x[1] < 0.0 || x[0] > 0.0 && x[1] == 0.0;
    let log = if (0.5..2.0).contains(&(x[0] / x[1])) { ((x[0] - x[1]) / x[1]).ln_1p() } else { (x[0] / x[1]).ln() };
    or_nan(
        x,
        if infinite {
            f64::INFINITY
        } else if x[0] == 0.0 {
            0.0
        } else {
            x[0] * log
        },
    )
}

/// The operator that means the same as a function.
fn symbol(name: &str) -> &str {
    let names = "add subtract multiply divide pow floor_divide remainder bitwise_and bitwise_or bitwise_xor less \
                 less_equal greater greater_equal equal not_equal";
    let symbols = "+ - * / ** // % & | ^ < <= > >= == !=";
    names.split(' ').zip(symbols.split(' ')).find(|pair| pair.0 == name).map_or(name, |pair| pair.1)
}

#[derive(PartialEq)]
enum Class {
    /// Keeps its operands' type, with this many ulps of error.
    Same(f64),
    /// Computes in floats, likewise.
    Float(f64),
    /// As `Float`, but gives float64 for all but float32 and bfloat16, as SciPy's special functions do.
    Special(f64),
    /// As `Float`, but gives no float16.
    Entropy(f64),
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
    let (name, mut dtype) = (symbol(name), common(args));
    let whole = !dtype.is_float();
    if name == "nan_to_num" {
        let largest = [(F16, 65504.0), (BF16, half::bf16::MAX.into()), (F32, f32::MAX.into())];
        let largest = largest.iter().find(|it| it.0 == dtype).map_or(f64::MAX, |it| it.1);
        let replace = |cell: Cell| match cell.value {
            x if x.is_finite() => cell,
            x => Cell::exact(if x.is_nan() { 0.0 } else { largest.copysign(x) }),
        };
        return Some(map(args, dtype, |cells| replace(cells[0])));
    }
    let (class, f): (Class, fn(&[f64]) -> f64) =
        match name {
            "+" => (Same(0.5), |x| x[0] + x[1]),
            "-" => (Same(0.5), |x| x[0] - x[1]),
            "*" => (Same(0.5), |x| x[0] * x[1]),
            "/" => (Float(4.0), |x| x[0] / x[1]),
            "**" => (Same(8.0), |x| x[0].powf(x[1])),
            "//" if !whole => (Step, floor_divide),
            "%" if !whole => (Step, |x| remainder(x[0], x[1])),
            "fmod" if !whole => (Step, |x| x[0] % x[1]),
            "//" => (Step, |x| if x[1] == 0.0 { 0.0 } else { floor_divide(x) }),
            "%" => (Step, |x| if x[1] == 0.0 { 0.0 } else { remainder(x[0], x[1]) }),
            "fmod" => (Step, |x| if x[1] == 0.0 { 0.0 } else { x[0] % x[1] }),
            "left_shift" => (Step, |x| if x[1] < 0.0 { 0.0 } else { x[0] * x[1].exp2() }),
            "right_shift" => (Step, |x| (x[0] / if x[1] < 0.0 { 1e30 } else { x[1].exp2() }).floor()),
            "&" => (Step, |x| (x[0] as i128 & x[1] as i128) as f64),
            "|" => (Step, |x| (x[0] as i128 | x[1] as i128) as f64),
            "^" => (Step, |x| (x[0] as i128 ^ x[1] as i128) as f64),
            "invert" if dtype == Bool => (Step, |x| 1.0 - x[0]),
            "invert" => (Step, |x| -1.0 - x[0]),
            "negative" => (Same(0.0), |x| -x[0]),
            "positive" => (Same(0.0), |x| x[0]),
            "fabs" => (Float(0.0), |x| x[0].abs()),
            "copysign" => (Float(0.0), |x| x[0].copysign(x[1])),
            "abs" => (Same(0.0), |x| x[0].abs()),
            "square" => (Same(0.5), |x| x[0] * x[0]),
            "minimum" => (Same(0.0), |x| or_nan(x, x[0].min(x[1]))),
            "maximum" => (Same(0.0), |x| or_nan(x, x[0].max(x[1]))),
            "fmin" => (Same(0.0), |x| x[0].min(x[1])),
            "fmax" => (Same(0.0), |x| x[0].max(x[1])),
            "clip" => (Same(0.0), |x| or_nan(x, x[0].max(x[1]).min(x[2]))),
            "floor" => (Step, |x| x[0].floor()),
            "ceil" => (Step, |x| x[0].ceil()),
            "trunc" => (Step, |x| x[0].trunc()),
            "rint" => (Float(0.0), |x| x[0].round_ties_even()),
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
            "cbrt" => (Float(6.0), |x| x[0].cbrt()),
            "exp2" => (Float(4.0), |x| x[0].exp2()),
            "log2" => (Float(6.0), |x| x[0].log2()),
            "log10" => (Float(6.0), |x| x[0].log10()),
            "logaddexp" => (Float(8.0), |x| or_nan(x, x[0].max(x[1]) + (-(x[0] - x[1]).abs().max(0.0)).exp().ln_1p())),
            "tan" => (Float(6.0), |x| x[0].tan()),
            "arcsin" => (Float(6.0), |x| x[0].asin()),
            "arccos" => (Float(6.0), |x| x[0].acos()),
            "arctan2" => (Float(6.0), |x| x[0].atan2(x[1])),
            "sinh" => (Float(6.0), |x| x[0].sinh()),
            "cosh" => (Float(6.0), |x| x[0].cosh()),
            "arcsinh" => (Float(6.0), |x| libm::asinh(x[0])),
            "arccosh" => (Float(6.0), |x| if x[0] < 1.0 { f64::NAN } else { libm::acosh(x[0]) }),
            "arctanh" => (Float(6.0), |x| libm::atanh(x[0])),
            "degrees" => (Float(1.0), |x| x[0].to_degrees()),
            "radians" => (Float(1.0), |x| x[0].to_radians()),
            "sinc" => (Float(6.0), |x| if x[0] == 0.0 { 1.0 } else { (PI * x[0]).sin() / (PI * x[0]) }),
            "erf" => (Special(6.0), |x| libm::erf(x[0])),
            "erfc" => (Special(8.0), |x| libm::erfc(x[0])),
            "gammaln" => (Special(8.0), |x| if x[0].is_finite() { libm::lgamma(x[0]) } else { x[0] }),
            "expit" => (Special(6.0), |x| 1.0 / (1.0 + (-x[0]).exp())),
            "softplus" => (Float(8.0), |x| softplus(x[0])),
            "log_expit" => (Special(8.0), |x| -softplus(-x[0])),
            "ndtr" => (Special(8.0), |x| libm::erfc(-x[0] / 2f64.sqrt()) / 2.0),
            "logit" => (Special(6.0), |x| {
                if x[0] < 0.25 { (x[0] / (1.0 - x[0])).ln() } else { 2.0 * libm::atanh(2.0 * x[0] - 1.0) }
            }),
            "xlogy" => (Special(6.0), |x| times_logarithm(x, f64::ln)),
            "xlog1py" => (Special(6.0), |x| times_logarithm(x, f64::ln_1p)),
            "entr" => (Entropy(6.0), |x| -relative_entropy(&[x[0], 1.0])),
            "rel_entr" => (Entropy(6.0), relative_entropy),
            "signbit" => (Test, |x| f64::from(x[0].is_sign_negative())),
            "isinf" => (Test, |x| f64::from(x[0].is_infinite())),
            "logical_and" => (Test, |x| f64::from(x[0] != 0.0 && x[1] != 0.0)),
            "logical_or" => (Test, |x| f64::from(x[0] != 0.0 || x[1] != 0.0)),
            "logical_xor" => (Test, |x| f64::from((x[0] != 0.0) != (x[1] != 0.0))),
            "logical_not" => (Test, |x| f64::from(x[0] == 0.0)),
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
    if whole && matches!(class, Float(_) | Entropy(_)) {
        dtype = if ["/", "sinc"].contains(&name) {
            F64
        } else {
            args.iter().map(|arg| float_for(arg.dtype)).reduce(promote)?
        };
    }
    dtype = match (&class, dtype) {
        (Special(_), BF16 | F32) => dtype,
        (Special(_), _) => F64,
        (Entropy(_), F16) => F32,
        _ => dtype,
    };
    let operands: Vec<_> = args.iter().map(|arg| converted(arg, dtype)).collect();
    let result = if class == Test { Bool } else { dtype };
    Some(map(&operands, result, |cells| {
        let mut cell = spread(&f, cells, !matches!(class, Step | Test));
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
        // These are sums that may cancel, so their error is that of a term.
        let term = match name {
            "logaddexp" => cells[0].value.max(cells[1].value),
            "gammaln" if cells[0].value < 0.0 => libm::lgamma(1.0 - cells[0].value).abs() + 2.0,
            "sinc" => 0.25,
            _ => 0.0,
        };
        let of_term = if term.is_finite() { 8.0 * epsilon(dtype) * term.abs() } else { 0.0 };
        cell.slack = if unsure { f64::INFINITY } else { cell.slack + of_term };
        match class {
            _ if name == "exp" || name == "exp2" => cell.rounded(result, 4.0 + 2.0 * cells[0].value.abs().min(800.0)),
            // Its argument is scaled first, and the tail magnifies that rounding.
            Special(ulps) if name == "ndtr" => cell.rounded(result, ulps + cells[0].value.clamp(-40.0, 0.0).powi(2)),
            Same(ulps) | Float(ulps) | Special(ulps) | Entropy(ulps) => cell.rounded(result, ulps),
            Step | Test => cell.rounded(result, 0.0),
        }
    }))
}
