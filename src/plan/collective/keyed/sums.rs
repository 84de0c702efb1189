//! Sums of floats by key, as sums of integers: each term is scaled by a power of two and cut into digits.
//!
//! The sure way takes each key's scale from its largest term, in a pass of its own. A long input first tries one scale
//! for all keys, from a sample. If a term is too large for that, or a key's sum too small beside what its terms lost, a
//! flag lets the sure way run.

use indexmap::IndexMap;

use super::{Keys, all};
use crate::graph::Leaf;
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};
use crate::plan::task::{Task, TaskId, Tasks, count};

/// From so many points, a pass costs more than the launches of a guess.
const LONG_INPUT: u64 = 1 << 22;
const SAMPLE: u64 = 1 << 15;
/// A term may be `2^HEADROOM` times the sample's largest.
const HEADROOM: i128 = 4;

/// How the terms of a row are cut.
#[derive(Clone, Copy)]
struct Digits {
    format: Format,
    /// No digit is over `2^bits` in magnitude, so it fits an `I32`, and a row's total an `I64`.
    bits: i128,
    count: usize,
}

impl Digits {
    fn new(ty: Ty, row: u64) -> Digits {
        let (format, length) = (Format::of(ty), i128::from(row.next_power_of_two().ilog2()).max(32));
        // A whole row of losses below the last digit is still under half an ulp of the largest term.
        Digits {
            format,
            bits: 62 - length,
            count: ((format.fraction + length) as usize).div_ceil(63 - length as usize),
        }
    }

    fn power(self, ir: &mut Ir, biased: Val) -> Val {
        let bits = self.format.power(ir, biased);
        ir.bitcast(bits, self.format.float)
    }

    /// For terms with no biased exponent above `top`, the value of 1 in the first digit, and its inverse.
    fn unit(self, ir: &mut Ir, top: Val) -> [Val; 2] {
        let top = ir.with(Op::Max, top, self.bits);
        let (unit, twice_bias) = (ir.with(Op::Sub, top, self.bits - 1), ir.int(Ty::I32, 2 * self.format.bias));
        let inverse = ir.sub(twice_bias, unit);
        [unit, inverse].map(|biased| self.power(ir, biased))
    }

    /// Each key's sum of `scaled`, and at each point whether the digits left something out.
    fn sum(self, keys: &mut Keys, scaled: Val) -> (Val, Val) {
        let (ty, mut rest, mut totals) = (self.format.float, scaled, Vec::new());
        let base = keys.tasks.graph.ir.float(ty, 2f64.powi(self.bits as i32 + 1));
        for _ in 0..self.count {
            let ir = &mut keys.tasks.graph.ir;
            rest = if totals.is_empty() { rest } else { ir.mul(rest, base) };
            let whole = ir.apply(Op::Round, &[rest]);
            let digit = [Ty::I32, Ty::I64, Ty::U64].into_iter().fold(whole, |digit, ty| ir.cast(digit, ty));
            rest = ir.sub(rest, whole);
            totals.push(keys.fold_words(Op::Add, digit));
        }
        let ir = &mut keys.tasks.graph.ir;
        let totals: Vec<Val> =
            totals.into_iter().map(|total| [Ty::I64, ty].into_iter().fold(total, |it, ty| ir.cast(it, ty))).collect();
        let carry = |lower: Val, total: Val| {
            let lower = ir.div(lower, base);
            ir.add(total, lower)
        };
        (totals.into_iter().rev().reduce(carry).expect("there is a digit"), ir.with(Op::Ne, rest, 0))
    }

    fn exponent(self, ir: &mut Ir, value: Val) -> Val {
        let magnitude = self.format.magnitude(ir, value);
        let exponent = self.format.exponent(ir, magnitude);
        ir.cast(exponent, Ty::U32)
    }
}

/// Replaces every sum of floats by key.
pub fn in_digits(tasks: &mut Tasks) {
    // Sums by the same keys share their passes, so they share a flag too, unless one needs another.
    let (mut groups, mut depths) = (IndexMap::<_, Vec<TaskId>>::new(), vec![0; tasks.list.len()]);
    let is_sum = |(id, reducer, _): (TaskId, crate::reducer::Reducer, _)| {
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
        let guesses = !tasks.graph.reproducible && sums[0].flag.is_none() && count(&sums[0].shape) >= LONG_INPUT;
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
    let digits = Digits::new(ty, keys.space.row());
    // A bit for each infinity, and both for a NaN, as that is what they add up to.
    let [zero, up, down, nan] = [0, 1, 2, 3].map(|bits| ir.int(Ty::U32, bits));
    let (is_negative, is_nan, is_finite) = (ir.with(Op::Lt, value, 0), ir.is_nan(value), ir.is_finite(value));
    let infinity = ir.select(is_negative, down, up);
    let special = ir.select(is_nan, nan, infinity);
    let (special, exponent) = (ir.select(is_finite, zero, special), digits.exponent(ir, value));
    let (top, special) = (keys.fold_words(Op::Max, exponent), keys.fold_words(Op::Or, special));

    let ir = &mut keys.tasks.graph.ir;
    let top = ir.cast(top, Ty::I32);
    let [unit, inverse] = digits.unit(ir, top);
    let scaled = ir.mul(value, inverse);
    let (sum, ir) = (digits.sum(keys, scaled).0, &mut keys.tasks.graph.ir);
    let (sum, format) = (ir.mul(sum, unit), digits.format);
    let cases = [(up, format.infinity()), (down, format.infinity() | format.sign_bit()), (nan, format.nan())];
    let cases = cases.map(|(case, bits)| (ir.eq(special, case), bits));
    format.unless(ir, sum, &cases)
}

/// Sums by the same keys, from a guess at their scales and the sure way under a flag.
fn guessed(tasks: &mut Tasks, sums: &[Task]) -> Vec<Val> {
    let (guesses, failures): (Vec<Val>, Vec<Val>) =
        sums.iter().map(|sum| guess(&mut Keys::of(tasks, sum), sum.values[0])).unzip();
    let fails = failures.into_iter().reduce(|a, b| tasks.graph.ir.or(a, b)).expect("there is a sum");
    let results = Keys::of(tasks, &sums[0]).results().noting("each key's sum is checked against what its terms lost");
    let (flag, is_raised) = tasks.flag(&results, fails);
    let either = |(sum, guess): (&Task, Val)| {
        let mut keys = Keys::of(tasks, &Task { flag: Some(flag), ..sum.clone() });
        keys.space.note = "each key's sum in a scale of its own, where one scale for all has failed";
        let (sure, results) = (sure(&mut keys, sum.values[0]), keys.results());
        let sure = tasks.fill(&results, sure);
        tasks.graph.ir.select(is_raised, sure, guess)
    };
    sums.iter().zip(guesses).map(either).collect()
}

/// Each key's sum in one scale, and whether it cannot be trusted.
fn guess(keys: &mut Keys, value: Val) -> (Val, Val) {
    let (ty, tasks, space) = (keys.tasks.graph.ir.ty(value), &mut *keys.tasks, &keys.space);
    let (digits, key) =
        (Digits::new(ty, space.row()), tasks.graph.ir.cast(keys.key, tasks.graph.ir.ty(keys.key).unsigned()));
    let (is_known, ir) = (tasks.with_size(Op::Lt, key, keys.size), &mut tasks.graph.ir);
    let (is_finite, exponent, zero) = (ir.is_finite(value), digits.exponent(ir, value), ir.int(Ty::U32, 0));
    let counts = ir.and(is_known, is_finite);
    let exponent = ir.select(counts, exponent, zero);
    let whole = space
        .reshaped(&space.shape, &(0..space.shape.len()).collect::<Vec<_>>())
        .noting("a sample gives the scale of a sum by key");
    let (exponents, sample) = tasks.sample(&whole, &[exponent], SAMPLE);
    let (top, ir) = (tasks.repeat(&sample, Op::Max, exponents[0]), &mut tasks.graph.ir);
    let top = ir.cast(top, Ty::I32);
    let top = ir.with(Op::Add, top, HEADROOM);
    let [unit, inverse] = digits.unit(ir, top);
    let scaled = ir.mul(value, inverse);

    let ((sum, has_rest), ir) = (digits.sum(keys, scaled), &mut keys.tasks.graph.ir);
    let (is_zero, was_not) = (ir.with(Op::Eq, scaled, 0), ir.with(Op::Ne, value, 0));
    let (vanished, magnitude) = (ir.and(is_zero, was_not), ir.abs(scaled));
    let (loses, fits) = (ir.or(has_rest, vanished), ir.with(Op::Le, magnitude, 1 << digits.bits));
    let (loses, too_large) = (ir.cast(loses, Ty::U32), ir.int(Ty::U32, 2));
    let doubt = ir.select(fits, loses, too_large);
    let doubt = keys.fold_words(Op::Max, doubt);

    // Were every term of the row to lose half of the last digit, that would be under an ulp of a sum this large.
    let below = (digits.bits + 1) * (digits.count as i128 - 1);
    let least = Scalar::float(ty, keys.space.row() as f64 * 2f64.powi((digits.format.fraction - below) as i32));
    let (least, ir) = (keys.tasks.graph.leaf(Leaf::Size(least), ty), &mut keys.tasks.graph.ir);
    let magnitude = ir.abs(sum);
    let is_large = ir.le(least, magnitude);
    let allowed = ir.cast(is_large, Ty::U32);
    (ir.mul(sum, unit), ir.lt(allowed, doubt))
}
