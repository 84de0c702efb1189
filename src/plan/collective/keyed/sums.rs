//! Sums of floats by key, as sums of integers: each term is cut into digits at fixed binary positions.
//!
//! The sure way takes each key's positions from its largest term, in a pass of its own. A long input first tries the same
//! positions for all keys, from a sample. If a term is too large for those, or a key's sum too small beside what its
//! terms lost, a flag lets the sure way run.

use indexmap::IndexMap;

use super::{Keys, all};
use crate::ir::{Format, Ir, Op, Ty, Val};
use crate::plan::task::{Task, TaskId, Tasks, count};
use crate::reducer::Reducer;

const SAMPLE: u64 = 1 << 15;
/// A term may be `2^HEADROOM` times the sample's largest.
const HEADROOM: i128 = 4;
/// The bits from one digit to the next, with the sign. A digit fits a `float32`, and seldom carries out of a 32-bit word.
const WIDTH: i128 = 23;
/// Beyond so many results, most updates go to global memory, where each costs far more than cutting a digit. The first
/// digit of a `float32` then takes at least these bits more, and is enough for most terms.
const LARGE_TABLE: u64 = 1 << 13;
const WIDENING: i128 = 8;

/// Cuts terms into digits, and sums those by key.
struct Digits {
    format: Format,
    /// The biased exponent, as an `I32`, of the unit of the first digit; and how many bits lower that of the last one is.
    unit: Val,
    depth: i128,
    /// What the digits so far have left of each term, and their sum for each key in units of the first.
    rest: Val,
    sums: Vec<Val>,
}

fn power(ir: &mut Ir, format: Format, biased: Val) -> Val {
    let bits = format.power(ir, biased);
    ir.bitcast(bits, format.float)
}

fn exponent(ir: &mut Ir, value: Val) -> Val {
    let format = Format::of(ir.ty(value));
    let magnitude = format.magnitude(ir, value);
    let exponent = format.exponent(ir, magnitude);
    ir.cast(exponent, Ty::U32)
}

impl Digits {
    fn new(ir: &Ir, value: Val, unit: Val) -> Digits {
        Digits { format: Format::of(ir.ty(value)), unit, depth: -WIDTH, rest: value, sums: Vec::new() }
    }

    /// The next digit, `width` bits below the last, as an `I32`.
    fn cut(&mut self, ir: &mut Ir, width: i128) -> Val {
        self.depth += width;
        // Adding this rounds to a multiple of the digit's unit, and leaves the digit in the low bits.
        let (format, biased) = (self.format, ir.with(Op::Add, self.unit, self.format.fraction - self.depth));
        let bits = format.power(ir, biased);
        let bits = ir.with(Op::Or, bits, 1i128 << (format.fraction - 1));
        let rounder = ir.bitcast(bits, format.float);
        // A compiler that regrouped any of these steps would change the digits.
        let mut step = |op, a, b| {
            let value = ir.apply(op, &[a, b]);
            ir.apply(Op::Opaque, &[value])
        };
        let rounded = step(Op::Add, self.rest, rounder);
        let taken = step(Op::Sub, rounded, rounder);
        self.rest = step(Op::Sub, self.rest, taken);
        let rounded = ir.bitcast(rounded, format.bits);
        let [rounded, bits] = [rounded, bits].map(|word| ir.cast(word, Ty::I32));
        ir.sub(rounded, bits)
    }

    /// Sums by key the next digit, and as many bits below it as `widening`.
    fn sum_digit(&mut self, keys: &mut Keys, widening: i128) {
        let ir = &mut keys.tasks.graph.ir;
        let mut digit = self.cut(ir, WIDTH);
        if widening > 0 {
            let (low, ty) = (self.cut(ir, widening), if WIDTH + widening < 32 { Ty::I32 } else { Ty::I64 });
            let [high, low] = [digit, low].map(|part| ir.cast(part, ty));
            let high = ir.with(Op::Shl, high, widening);
            digit = ir.add(high, low);
        }
        let digit = [Ty::I64, Ty::U64].into_iter().fold(digit, |digit, ty| ir.cast(digit, ty));
        let (total, ir) = (keys.fold_words(Op::Add, digit), &mut keys.tasks.graph.ir);
        let total = [Ty::I64, self.format.float].into_iter().fold(total, |total, ty| ir.cast(total, ty));
        let unit = ir.float(self.format.float, 0.5f64.powi(self.depth as i32));
        self.sums.push(ir.mul(total, unit));
    }

    /// Each key's sum, in units of the first digit.
    fn sum(&self, ir: &mut Ir) -> Val {
        self.sums.iter().copied().rev().reduce(|lower, sum| ir.add(sum, lower)).expect("there is a digit")
    }
}

/// So many digits that 2^42 losses below the last are still under an ulp of the largest term, or in `float64` 2^36.
fn digits(ty: Ty) -> i128 {
    if ty == Ty::F32 { 3 } else { 4 }
}

/// Replaces every sum of floats by key.
pub fn in_digits(tasks: &mut Tasks) {
    // Sums by the same keys share their passes, so they share a flag too, unless one needs another.
    let (mut groups, mut depths) = (IndexMap::<_, Vec<TaskId>>::new(), vec![0; tasks.list.len()]);
    let is_sum = |(id, reducer, _): (TaskId, Reducer, _)| {
        (reducer.operator() == Some(Op::Add) && tasks.list[id].dtype.is_float()).then_some(id)
    };
    let sums: Vec<TaskId> = all(tasks).into_iter().filter_map(is_sum).collect();
    for id in if sums.is_empty() { Vec::new() } else { tasks.live() } {
        depths[id] = tasks.needs(id).into_iter().map(|need| depths[need]).max().unwrap_or(0);
        if let Some(task) = sums.contains(&id).then(|| &tasks.list[id]) {
            groups
                .entry((depths[id], task.values[1], task.shape.clone(), task.result(), task.flag))
                .or_default()
                .push(id);
            depths[id] += 1;
        }
    }
    for group in groups.into_values() {
        let sums: Vec<Task> = group.iter().map(|&id| tasks.list[id].clone()).collect();
        let guesses = !tasks.graph.reproducible && count(&sums[0].shape) >= tasks.capacity.launch_points;
        let values = if guesses {
            guessed(tasks, &sums)
        } else {
            sums.iter().map(|sum| sure(&mut Keys::of(tasks, sum), sum.values[0])).collect()
        };
        group.into_iter().zip(values).for_each(|(id, value)| tasks.list[id] = tasks.list[id].replaced_by(value));
    }
}

fn sure(keys: &mut Keys, value: Val) -> Val {
    let (ty, ir) = (keys.tasks.graph.ir.ty(value), &mut keys.tasks.graph.ir);
    // A bit for each infinity, and both for a NaN, as that is what they add up to.
    let [up, down, nan] = [1, 2, 3].map(|bits| ir.int(Ty::U32, bits));
    let (is_negative, is_nan, is_finite) = (ir.with(Op::Lt, value, 0), ir.is_nan(value), ir.is_finite(value));
    let infinity = ir.select(is_negative, down, up);
    let (special, is_special, own) = (ir.select(is_nan, nan, infinity), ir.not(is_finite), exponent(ir, value));
    let (top, special) = (keys.fold_words(Op::Max, own), keys.seldom(is_special).fold_words(Op::Or, special));

    let (format, ir) = (Format::of(ty), &mut keys.tasks.graph.ir);
    let (top, twice_bias) = (ir.cast(top, Ty::I32), ir.int(Ty::I32, 2 * format.bias));
    let top = ir.with(Op::Max, top, WIDTH - 1);
    let unit = ir.with(Op::Sub, top, WIDTH - 2);
    let inverse = ir.sub(twice_bias, unit);
    let [unit, inverse] = [unit, inverse].map(|biased| power(ir, format, biased));
    let (scaled, one) = (ir.mul(value, inverse), ir.int(Ty::I32, format.bias));
    let mut cut = Digits::new(ir, scaled, one);
    (0..digits(ty)).for_each(|_| cut.sum_digit(keys, 0));

    let ir = &mut keys.tasks.graph.ir;
    let sum = cut.sum(ir);
    let sum = ir.mul(sum, unit);
    let cases = [(up, format.infinity()), (down, format.infinity() | format.sign_bit()), (nan, format.nan())];
    let cases = cases.map(|(case, bits)| (ir.eq(special, case), bits));
    format.unless(ir, sum, &cases)
}

/// Sums by the same keys, from a guess at their scales and the sure way under a flag.
fn guessed(tasks: &mut Tasks, sums: &[Task]) -> Vec<Val> {
    let (guesses, failures): (Vec<Val>, Vec<Val>) =
        sums.iter().map(|sum| guess(&mut Keys::of(tasks, sum), sum.values[0])).unzip();
    let fails = failures.into_iter().reduce(|a, b| tasks.graph.ir.or(a, b)).expect("there is a sum");
    let checked = Keys::of(tasks, &sums[0]).results().noting("each key's sum is checked against what its terms lost");
    let ((flag, is_raised), is_large) = (tasks.flag(&checked, fails), count(&checked.shape) > LARGE_TABLE);
    let either = |(sum, guess): (&Task, Val)| {
        let mut keys = Keys::of(tasks, &Task { flag: Some(flag), ..sum.clone() });
        keys.space.note = "each key's sum in a scale of its own, where one scale for all has failed";
        let (sure, results) = (sure(&mut keys, sum.values[0]), keys.results());
        let sure = tasks.fill(&results, sure);
        // The check's pass reads the tables, which take several times the bytes of their sum.
        let guess = if is_large { tasks.fill(&checked, guess) } else { guess };
        tasks.graph.ir.select(is_raised, sure, guess)
    };
    sums.iter().zip(guesses).map(either).collect()
}

/// The largest biased exponent in a sample of the finite terms that have a key, as an `I32`.
fn sampled_top(Keys { tasks, space, key, size, .. }: &mut Keys, value: Val) -> Val {
    let key = tasks.graph.ir.cast(*key, tasks.graph.ir.ty(*key).unsigned());
    let (is_known, ir) = (tasks.with_size(Op::Lt, key, *size), &mut tasks.graph.ir);
    let (is_finite, own, zero) = (ir.is_finite(value), exponent(ir, value), ir.int(Ty::U32, 0));
    let counts = ir.and(is_known, is_finite);
    let own = ir.select(counts, own, zero);
    let whole = space.reshaped(&space.shape, &(0..space.shape.len()).collect::<Vec<_>>());
    let (exponents, sample) = tasks.sample(&whole.noting("a sample gives the scale of a sum by key"), &[own], SAMPLE);
    let top = tasks.repeat(&sample, Op::Max, exponents[0]);
    tasks.graph.ir.cast(top, Ty::I32)
}

/// Each key's sum in one scale, and whether it cannot be trusted.
fn guess(keys: &mut Keys, value: Val) -> (Val, Val) {
    let (top, is_large) =
        (sampled_top(keys, value), count(&keys.results().shape) > LARGE_TABLE && keys.space.row() <= 1 << 32);
    // One atomic may take all the bits that a row's sum leaves of 63. Steps of 4 keep the kernels few.
    let spare = 63 - WIDTH - i128::from(keys.space.row().next_power_of_two().ilog2().next_multiple_of(4));
    let widening = if keys.tasks.capacity.wide_atomics { spare.min(WIDTH) } else { WIDENING };
    let (ty, ir) = (keys.tasks.graph.ir.ty(value), &mut keys.tasks.graph.ir);
    let (format, unit) = (Format::of(ty), ir.with(Op::Add, top, HEADROOM - (WIDTH - 2)));
    // The unit and every digit's rounder must be normal numbers.
    let unit = ir.with(Op::Max, unit, (WIDTH * (digits(ty) - 1) - format.fraction).max(0) + 1);
    let unit = ir.with(Op::Min, unit, 2 * format.bias - format.fraction - 1);
    let mut cut = Digits::new(ir, value, unit);
    match is_large && ty == Ty::F32 {
        true => cut.sum_digit(keys, widening),
        false => (1..digits(ty)).for_each(|_| cut.sum_digit(keys, 0)),
    }

    // Few terms have more to them than those digits.
    let ir = &mut keys.tasks.graph.ir;
    let (largest, magnitude) = (ir.with(Op::Add, unit, WIDTH - 1), ir.abs(value));
    let largest = power(ir, format, largest);
    let (fits, is_done) = (ir.lt(magnitude, largest), ir.with(Op::Eq, cut.rest, 0));
    let is_usual = ir.and(fits, is_done);
    let is_unusual = ir.not(is_usual);
    let mut few = keys.seldom(is_unusual);
    cut.sum_digit(&mut few, 0);
    // Each term that loses something counts 1, and one that does not fit more than any row could lose.
    let ir = &mut few.tasks.graph.ir;
    let (loses, too_large) = (ir.with(Op::Ne, cut.rest, 0), ir.int(Ty::U64, 1u64 << 32));
    let loses = ir.cast(loses, Ty::U64);
    let doubt = ir.select(fits, loses, too_large);
    let (doubt, ir) = (few.fold_words(Op::Add, doubt), &mut keys.tasks.graph.ir);

    // A loss is at most half of the last digit's unit, and all of them together must be under an ulp of the sum.
    let (sum, losses, each) =
        (cut.sum(ir), ir.cast(doubt, ty), ir.float(ty, 2f64.powi((format.fraction - cut.depth) as i32)));
    let (least, magnitude) = (ir.mul(losses, each), ir.abs(sum));
    let (is_too_small, is_too_large, unit) =
        (ir.lt(magnitude, least), ir.le(too_large, doubt), power(ir, format, unit));
    (ir.mul(sum, unit), ir.or(is_too_small, is_too_large))
}
