//! Lets a reduction that needs the result of another run in the same pass.
//!
//! A sum is put in the normal form of [`polynomial`](super::polynomial). Each term is then read off the running sums of
//! a [`Moments`] reducer, which terms with the same weight share, by moving those sums to the reference that the
//! formula names.

use indexmap::{IndexMap, IndexSet};

use super::draft::Draft;
use super::infinities::{with_infinite_weights, with_opposite_infinities, with_underflows};
use super::monotonic::{at_the_ends, extremum, is_costly_and_rising};
use super::polynomial::{Factor, Refusal, Term, expand};
use super::{Fold, Operand};
use crate::dtype::DType;
use crate::ir::{Op, Ty, Val};
use crate::reducer::moments::{Anchor, Field, Moments, Powers, Variable};
use crate::reducer::{FloatSum, Norm, Operator, Reducer, pairwise};

/// In units of its largest value, a distance can be as small as the type's precision. A higher power would underflow.
const HIGHEST_SCALED_F32: usize = 5;

/// The terms that share a condition, a weight and an exponential, and so one reducer.
struct Family {
    fold: usize,
    /// The condition, the weight and the rate.
    args: [Val; 3],
    /// Each variable with its anchor, and whether it is scaled.
    variables: IndexMap<(Val, Anchor), bool>,
    results: IndexSet<Field>,
}

#[derive(Default)]
pub struct Algebra {
    families: Vec<Family>,
}

impl Algebra {
    /// Adds a reduction to the first phase of the stage, whatever results it needs, and gives its own.
    pub fn fold(&mut self, draft: &mut Draft, reducer: &Reducer, args: Vec<Val>) -> Result<Val, Refusal> {
        let needs_results = args.iter().any(|&arg| draft.traits(arg).phase > 0);
        match reducer.operator() {
            Some(Op::Add) if !needs_results && reducer.result().is_float() => {
                let (value, scale) = without_scale(draft, args[0]);
                let sum = draft.fold(reducer, vec![value]);
                Ok(scale.map_or(sum, |(op, by)| draft.ir().apply(op, &[sum, by])))
            }
            Some(op @ (Op::Min | Op::Max)) if !needs_results && is_costly_and_rising(draft.ir().node(args[0]).op) => {
                let variable = draft.ir().node(args[0]).args()[0];
                Ok(at_the_ends(draft, op, variable, &[(args[0], variable)]))
            }
            _ if !needs_results => Ok(draft.fold(reducer, args)),
            Some(Op::Add) if reducer.result().is_float() => self.sum(draft, args[0]),
            Some(op @ (Op::Min | Op::Max)) => extremum(draft, op, args[0]),
            _ if *reducer == Reducer::new(Norm(reducer.result())) => self.norm(draft, args[0]),
            _ => Err("needs an earlier result inside a reduction that is not a sum of floats, a norm or an extremum"),
        }
    }

    /// The norm of one factor. Its squares are summed in the factor's unit, so they stay in range as a norm's do.
    fn norm(&mut self, draft: &mut Draft, value: Val) -> Result<Val, Refusal> {
        const REFUSAL: Refusal = "takes the norm of more than a shifted and scaled value";
        let [term] = <[Term; 1]>::try_from(expand(draft, value)?).map_err(|_| REFUSAL)?;
        let term = term.normalised(draft.ir()).unwrap_or(term);
        term.as_factor(draft.ir()).filter(|it| it.addend.is_none() && term.logarithm_of.is_none()).ok_or(REFUSAL)?;
        let square = term.times(draft.ir(), &term)?;
        let square = oriented(draft, square)?;
        let (sum, units) = self.moment(draft, &square, true);
        let ir = draft.ir();
        let (root, unit) = (ir.apply(Op::Sqrt, &[sum]), ir.abs(units[0]));
        Ok(ir.mul(root, unit))
    }

    fn sum(&mut self, draft: &mut Draft, summand: Val) -> Result<Val, Refusal> {
        let terms = expand(draft, summand)?.into_iter().map(|term| {
            let term = term.normalised(draft.ir()).filter(|_| draft.traits(term.coefficient).phase > 0).unwrap_or(term);
            oriented(draft, term)
        });
        let terms: Result<Vec<Term>, _> = terms.collect();
        let sums: Vec<Val> = terms?.iter().map(|term| self.term(draft, term)).collect();
        let ty = draft.ir().ty(summand);
        Ok(if sums.is_empty() { draft.ir().int(ty, 0) } else { pairwise(sums, |a, b| draft.ir().add(a, b)) })
    }

    /// The sum of one term.
    fn term(&mut self, draft: &mut Draft, term: &Term) -> Val {
        let ty = draft.ir().ty(term.weight);
        let zero = draft.ir().int(ty, 0);
        let sum = if term.exponent.is_none() && term.factors.is_empty() {
            draft.note("factors that are constant along the axis are taken out of a sum");
            let weight = draft.ir().select(term.condition, term.weight, zero);
            draft.fold(&Reducer::new(FloatSum(ty)), vec![weight])
        } else {
            let scaled = needs_scaling(draft, term);
            let (sum, units) = self.moment(draft, term, scaled);
            let ir = draft.ir();
            let unit = pairwise([vec![ir.int(ty, 1)], units].concat(), |a, b| ir.mul(a, b));
            ir.mul(sum, unit)
        };
        let mut sum = draft.ir().mul(sum, term.coefficient);
        sum = with_infinite_weights(draft, term, sum);
        sum = with_opposite_infinities(draft, term, sum);
        if let Some(logarithm) = term.logarithm_of {
            sum = with_underflows(draft, term, logarithm, sum);
        }
        // With no element admitted, the formula never meets a reference or a coefficient that is NaN.
        if draft.ir().as_constant(term.condition).is_none() {
            let any = draft.fold(&Reducer::new(Operator(Op::Or, Ty::Bool)), vec![term.condition]);
            sum = draft.ir().select(any, sum, zero);
        }
        sum
    }

    /// The sum of a term but for its coefficient, from the running sums of its family; and the units that it is in.
    fn moment(&mut self, draft: &mut Draft, term: &Term, scaled: bool) -> (Val, Vec<Val>) {
        draft.note(match term.exponent {
            Some(_) => "exponentials are summed relative to a running maximum, and rescaled when it moves",
            None => "powers are summed about a running mean, and moved by the binomial rule",
        });
        let ty = draft.ir().ty(term.weight);
        let family = self.family(draft, term);
        let places: Vec<usize> = term.factors.iter().map(|factor| family.variable(key(term, factor), scaled)).collect();
        let one = draft.ir().int(ty, 1);
        // In its unit, each factor is `slope * distance + gap`, where the running sums are of that distance.
        let (mut units, mut slopes, mut gaps, mut origin) = (Vec::new(), Vec::new(), Vec::new(), one);
        for (factor, &place) in term.factors.iter().zip(&places) {
            let [reference, unit] = [Field::Reference(place), Field::Unit(place)].map(|it| family.result(draft, it));
            let ir = draft.ir();
            let (gap, scale) = (factor.gap(ir, reference), ir.mul(factor.scale, unit));
            let (unit_left, slope, gap) = match factor.addend {
                Some(addend) => (one, scale, ir.fma(gap, factor.scale, addend)),
                None => (scale, one, ir.div(gap, unit)),
            };
            let in_units = ir.div(reference, unit);
            origin = ir.mul(in_units, slope);
            units.push(unit_left);
            slopes.push(slope);
            gaps.push(gap);
        }
        // Entry `subset` is the sum of the product of those factors. Each round moves one factor to its reference.
        let powers = |subset: usize| {
            let chosen = places.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 1);
            chosen.fold(Powers::default(), |mut powers, (_, &place)| {
                powers[place] += 1;
                powers
            })
        };
        let mut sums: Vec<Val> =
            (0..1 << places.len()).map(|subset| family.result(draft, Field::Sum(powers(subset)))).collect();
        let (weights, mut highest) = (sums[0], sums[sums.len() - 1]);
        let firsts: Vec<Val> = (0..places.len()).map(|at| sums[1 << at]).collect();
        let peak = term.exponent.map(|_| family.result(draft, Field::Reference(0)));
        family.commit(draft);

        let ir = draft.ir();
        for (&gap, &slope) in gaps.iter().zip(&slopes) {
            let moved = |pair: &[Val]| {
                let own = ir.mul(pair[1], slope);
                ir.fma(gap, pair[0], own)
            };
            sums = sums.chunks(2).map(moved).collect();
            highest = ir.mul(highest, slope);
        }
        let mut sum = sums[0];
        if matches!(term.factors[..], [a, b] if a == b) {
            // Rounding must not leave a sum of squares below zero, where its root is NaN. Weights may be negative, so
            // with them that holds only of what is less than the rounding of the reference itself.
            let zero = ir.int(ty, 0);
            let mut clamped = ir.max(sum, zero);
            if ir.as_constant(term.weight).is_none() {
                let epsilon = ir.float(ty, if ty == Ty::F32 { f32::EPSILON.into() } else { f64::EPSILON });
                let step = ir.mul(origin, epsilon);
                let noise = pairwise(vec![weights, step, step], |a, b| ir.mul(a, b));
                let deficit = ir.neg(sum);
                let rounding = ir.lt(deficit, noise);
                clamped = ir.select(rounding, clamped, sum);
            }
            sum = clamped;
        }
        // Infinite data keeps its sum; an infinite reference makes every factor infinite; and opposite infinities are NaN.
        let (nan, mut all_finite, mut beyond) = (ir.float(ty, f64::NAN), ir.bool(true), weights);
        for ((&gap, &slope), first) in gaps.iter().zip(&slopes).zip(firsts) {
            let (finite, own) = (ir.is_finite(gap), ir.mul(first, slope));
            let both = ir.fma(gap, weights, own);
            let opposite = ir.is_nan(both);
            let spoilt = ir.or(finite, opposite);
            let factor = ir.select(spoilt, nan, gap);
            (all_finite, beyond) = (ir.and(all_finite, finite), ir.mul(beyond, factor));
        }
        let finite_data = ir.is_finite(highest);
        let near = ir.select(finite_data, sum, highest);
        sum = ir.select(all_finite, near, beyond);
        if let (Some(peak), Some(exponent)) = (peak, &term.exponent) {
            let rescale = exponent.exponential(ir, peak);
            sum = ir.mul(sum, rescale);
        }
        (sum, units)
    }

    /// The family that has room for `term`.
    fn family(&mut self, draft: &mut Draft, term: &Term) -> &mut Family {
        let ir = draft.ir();
        let log2_e = ir.float(ir.ty(term.weight), std::f64::consts::LOG2_E);
        let args =
            [term.condition, term.weight, term.exponent.map_or(log2_e, |exponent| ir.mul(exponent.scale, log2_e))];
        let peak = term.exponent.map(|exponent| (exponent.variable, Anchor::Peak));
        let found = self.families.iter().position(|family| {
            let own_peak = family.variables.keys().copied().find(|key| key.1 == Anchor::Peak);
            let keys: IndexSet<_> =
                family.variables.keys().copied().chain(term.factors.iter().map(|it| key(term, it))).collect();
            family.args == args && own_peak == peak && keys.len() <= Moments::VARIABLES
        });
        let at = found.unwrap_or_else(|| {
            let (fold, variables) = (draft.stage.folds.len(), peak.map(|peak| (peak, false)).into_iter().collect());
            let family = Family { fold, args, variables, results: IndexSet::new() };
            let empty = family.as_fold(draft);
            draft.stage.folds.push(empty);
            self.families.push(family);
            self.families.len() - 1
        });
        &mut self.families[at]
    }
}

impl Family {
    fn variable(&mut self, key: (Val, Anchor), scaled: bool) -> usize {
        let entry = self.variables.entry(key);
        let place = entry.index();
        // In the exponential, a distance that matters is small whatever the size of the data.
        *entry.or_default() |= scaled && key.1 != Anchor::Peak;
        place
    }

    fn result(&mut self, draft: &mut Draft, field: Field) -> Val {
        let ty = draft.ir().ty(self.args[1]);
        draft.operand(Operand::Result { fold: self.fold, field: self.results.insert_full(field).0 }, ty)
    }

    /// Brings the stage's fold up to date.
    fn commit(&self, draft: &mut Draft) {
        draft.stage.folds[self.fold] = self.as_fold(draft);
    }

    fn as_fold(&self, draft: &Draft) -> Fold {
        let (ty, weighted) = (draft.stage.ir.ty(self.args[1]), draft.stage.ir.as_constant(self.args[1]).is_none());
        let sums =
            self.results.iter().filter_map(|field| if let Field::Sum(powers) = field { Some(*powers) } else { None });
        let mut powers: Vec<Powers> = sums.collect();
        powers.sort_unstable();
        let variables = self.variables.iter().map(|(&(_, anchor), &scaled)| Variable { anchor, scaled }).collect();
        let bytes = self
            .variables
            .iter()
            .all(|(key, scaled)| !scaled && loaded_as(draft, key.0).is_some_and(|it| it.size() == 1));
        let exact_tiles = bytes && powers.iter().all(|powers| powers.iter().sum::<u8>() <= 2);
        let reducer =
            Moments { ty, weighted, exact_tiles, variables, powers, results: self.results.iter().copied().collect() };
        let args = self.args.iter().copied().chain(self.variables.keys().map(|key| key.0)).collect();
        Fold { reducer: Reducer::new(reducer), args, phase: 0 }
    }
}

/// The variable of a factor, and what it is measured from while the pass runs.
fn key(term: &Term, factor: &Factor) -> (Val, Anchor) {
    let anchor = match factor.reference {
        None => Anchor::Zero,
        Some(_) if term.exponent.is_some_and(|exponent| exponent.variable == factor.variable) => Anchor::Peak,
        Some(_) => Anchor::Mean,
    };
    (factor.variable, anchor)
}

/// Whether the term's powers could leave the range that the formula, by scaling each factor first, stays in.
fn needs_scaling(draft: &mut Draft, term: &Term) -> bool {
    let ir = &draft.stage.ir;
    let modest = |value| ir.as_constant(value).is_some_and(|scale| scale.to_float().abs() == 1.0);
    let rescaled = term.factors.iter().any(|factor| !modest(factor.scale));
    let by_result = term.factors.iter().any(|factor| draft.traits(factor.scale).phase > 0);
    rescaled
        && (term.factors.len() > 1 || by_result)
        && !term.factors.iter().all(|factor| is_bounded(draft, factor.variable))
}

/// The type in memory of a value that is a load, or a cast of one.
fn loaded_as(draft: &Draft, value: Val) -> Option<DType> {
    let node = draft.stage.ir.node(value);
    Some(draft.operand_of(if node.op == Op::Cast { node.args()[0] } else { value })?.load()?.dtype)
}

/// Whether a float comes from so narrow a type that no sum of its powers overflows.
fn is_bounded(draft: &Draft, value: Val) -> bool {
    loaded_as(draft, value).is_some_and(|dtype| dtype.size() <= 2 && dtype != DType::BF16)
}

/// `value` without a constant that multiplies or divides it, where it is safe to apply that once to a sum instead.
fn without_scale(draft: &Draft, value: Val) -> (Val, Option<(Op, Val)>) {
    let node = draft.stage.ir.node(value);
    let modest = |by| draft.stage.ir.as_constant(by).is_some_and(|by| (1e-9..1e9).contains(&by.to_float().abs()));
    match *node.args() {
        [inner, by] if matches!(node.op, Op::Mul | Op::Div) && modest(by) && is_bounded(draft, inner) => {
            (inner, Some((node.op, by)))
        }
        _ => (value, None),
    }
}

/// The same term with its variables as the reducer wants them, or why the reducer cannot take it.
fn oriented(draft: &mut Draft, mut term: Term) -> Result<Term, Refusal> {
    if let Some((_, of)) = term.logarithm_of {
        let ir = draft.ir();
        let alone = term.exponent.is_none()
            && term.factors.len() == 1
            && ir.as_constant(of.scale).is_some_and(|scale| scale.to_float() > 0.0);
        if !alone && (term.exponent != Some(of) || ir.as_constant(term.condition).is_none()) {
            return Err("takes the logarithm of an exponential, which is infinite where that underflows");
        }
    }
    // The reducer follows the maximum, so the variable in the exponential takes the sign of its scale.
    let mut turned = None;
    if let Some(exponent) = term.exponent {
        if draft.traits(exponent.scale).phase > 0 {
            return Err("scales an exponent by an earlier result");
        }
        let ir = draft.ir();
        let [plus, minus] = [1, -1].map(|sign| ir.int(ir.ty(exponent.scale), sign));
        let falls = ir.with(Op::Lt, exponent.scale, 0);
        let sign = ir.select(falls, minus, plus);
        let variable = if sign == minus { ir.neg(exponent.variable) } else { ir.mul(exponent.variable, sign) };
        turned = (sign != plus).then_some((variable, Op::Mul, sign));
    }
    let peak = term.exponent.map(|exponent| exponent.variable);
    let logarithm = term.logarithm_of.as_mut().map(|(_, factor)| factor);
    for factor in term.factors.iter_mut().chain(&mut term.exponent).chain(logarithm) {
        // The variable becomes `op(variable, by)` undone, and the rest of the factor makes up for it.
        let (variable, op, by) = match (without_scale(draft, factor.variable), turned) {
            (_, Some(turned)) if peak == Some(factor.variable) => turned,
            ((variable, Some((op, by))), _) if peak != Some(factor.variable) => (variable, op, by),
            _ => continue,
        };
        let (ir, undo) = (draft.ir(), if op == Op::Mul { Op::Div } else { Op::Mul });
        let [reference, shift] = [factor.reference, factor.shift].map(|part| Some(ir.apply(undo, &[part?, by])));
        *factor = Factor { variable, reference, shift, scale: ir.apply(op, &[factor.scale, by]), ..*factor };
    }
    let variables: IndexSet<_> = term.factors.iter().chain(&term.exponent).map(|factor| key(&term, factor)).collect();
    let too_high = term.factors.len() > HIGHEST_SCALED_F32 && draft.ir().ty(term.weight) == Ty::F32;
    if variables.len() > Moments::VARIABLES || (too_high && needs_scaling(draft, &term)) {
        return Err("has too many variables or too high a power to keep as running sums");
    }
    Ok(term)
}
