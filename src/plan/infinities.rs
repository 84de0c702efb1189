//! Gives a term's sum the NaN or the infinity that the formula has as written, where running sums do not show it.

use super::Operand;
use super::draft::Draft;
use super::polynomial::{Factor, Term};
use crate::ir::{Op, Val};
use crate::reducer::{Operator, Reducer, pairwise};

/// The `sum` of a term, or NaN where an infinite constant meets elements that are zero or differ in sign. Times the
/// sum of those elements, it would give an infinity.
pub fn with_opposite_infinities(draft: &mut Draft, term: &Term, sum: Val) -> Val {
    if let Some(exponent) = term.exponent {
        return with_infinite_reference(draft, term, exponent, sum);
    }
    let ir = draft.ir();
    let (anchored, plain): (Vec<&Factor>, Vec<_>) = term.factors.iter().partition(|it| it.reference.is_some());
    let mut signed: Vec<Val> = plain.iter().map(|factor| factor.variable).collect();
    signed.extend(ir.as_constant(term.weight).is_none().then_some(term.weight));
    let mut all = |op, values: Vec<Val>| {
        let each = values.into_iter().map(|value| ir.is_finite(value)).collect();
        pairwise(each, |a, b| ir.apply(op, &[a, b]))
    };
    let scales = term.factors.iter().map(|factor| factor.scale).chain([term.coefficient]).collect();
    let references = anchored.iter().filter_map(|factor| factor.reference).collect();
    // Whether the constants leave elements finite, and the one factor whose sign then varies, unless `signed` does.
    let (finite, factor) = match (&anchored[..], signed.is_empty()) {
        ([only], true) if only.addend.is_none() => (all(Op::And, scales), Some(*only)),
        (_, true) => return sum,
        ([], false) => (all(Op::And, scales), None),
        (_, false) => (all(Op::Or, references), None),
    };
    let variable = factor.map_or_else(|| pairwise(signed, |a, b| ir.mul(a, b)), |factor| factor.variable);
    if finite == ir.bool(true) {
        return sum;
    }
    let ty = ir.ty(sum);
    let [least, greatest] = [Op::Min, Op::Max].map(|op| {
        let end = end(draft, op, term.condition, variable);
        factor.map_or(end, |factor| factor.gap(draft.ir(), end))
    });
    let ir = draft.ir();
    let [zero, nan] = [0.0, f64::NAN].map(|value| ir.float(ty, value));
    let alike = vec![finite, ir.lt(zero, least), ir.lt(greatest, zero)];
    let alike = pairwise(alike, |a, b| ir.or(a, b));
    ir.select(alike, sum, nan)
}

/// The `sum` of a term, or where some weights are infinite, the sum of those elements. Their signs depend on the final
/// references, which running sums do not know; so the pass keeps the range of each variable among them.
pub fn with_infinite_weights(draft: &mut Draft, term: &Term, sum: Val) -> Val {
    let ir = draft.ir();
    let anchored = term.factors.iter().any(|factor| factor.reference.is_some());
    if ir.as_constant(term.weight).is_some() || term.exponent.is_some() || !anchored {
        return sum;
    }
    let (finite, zero) = (ir.is_finite(term.weight), ir.int(ir.ty(sum), 0));
    let infinite = ir.not(finite);
    let among = ir.and(infinite, term.condition);
    let weights = [Op::Min, Op::Max].map(|op| {
        let weight = end(draft, op, term.condition, term.weight);
        let finite = draft.ir().is_finite(weight);
        draft.ir().select(finite, zero, weight)
    });
    let weight = draft.ir().apply(Op::Add, &weights);
    let ends = [Op::Min, Op::Max].map(|op| {
        let first = draft.ir().mul(weight, term.coefficient);
        term.factors.iter().fold(first, |product, factor| {
            let (variable, ir) = (end(draft, op, among, factor.variable), draft.ir());
            let gap = factor.gap(ir, variable);
            let scaled = ir.mul(gap, factor.scale);
            let value = factor.addend.map_or(scaled, |addend| ir.add(scaled, addend));
            ir.mul(product, value)
        })
    });
    let ir = draft.ir();
    let (none, theirs) = (ir.is_finite(weight), ir.apply(Op::Add, &ends));
    ir.select(none, sum, theirs)
}

/// The `sum` of a term, or NaN where the variable in its exponential is the same infinity as its reference. The running
/// maximum shows that only of the greatest value, which is enough where the reference comes from that maximum.
fn with_infinite_reference(draft: &mut Draft, term: &Term, exponent: Factor, sum: Val) -> Val {
    let (stage, ty) = (&draft.stage, draft.stage.ir.ty(sum));
    let maximum = (&Reducer::new(Operator(Op::Max, ty)), &[exponent.variable][..]);
    let is_maximum = |operand: &Operand| match *operand {
        Operand::Result { fold, .. } => (&stage.folds[fold].reducer, &*stage.folds[fold].args) == maximum,
        _ => false,
    };
    let parts = stage.ir.reachable(exponent.reference.as_slice());
    if parts.into_iter().filter_map(|part| draft.operand_of(part)).all(is_maximum) {
        return sum;
    }
    let least = end(draft, Op::Min, term.condition, exponent.variable);
    let ir = draft.ir();
    let gap = exponent.gap(ir, least);
    let spoilt = ir.is_nan(gap);
    ir.select(spoilt, gap, sum)
}

/// The `Op::Min` or the `Op::Max` of `variable`, where `condition` holds.
fn end(draft: &mut Draft, op: Op, condition: Val, variable: Val) -> Val {
    let reducer = Reducer::new(Operator(op, draft.ir().ty(variable)));
    let idle = draft.ir().constant(reducer.identity()[0]);
    let admitted = draft.ir().select(condition, variable, idle);
    draft.fold(&reducer, vec![admitted])
}

/// The `sum` of a term that holds a logarithm, which as written is `-inf` wherever the exponential in it underflows.
pub fn with_underflows(draft: &mut Draft, term: &Term, (coefficient, exponent): (Val, Factor), mut sum: Val) -> Val {
    let ir = draft.ir();
    let ty = ir.ty(sum);
    let [zero, infinity, nan] = [0.0, f64::INFINITY, f64::NAN].map(|value| ir.float(ty, value));
    // Each kind of element, and what one adds if it underflows. Times the exponential itself, that is `0 * inf`.
    let mut kinds = vec![(ir.bool(true), nan)];
    if term.exponent.is_none() {
        let scale = ir.mul(term.coefficient, term.factors[0].scale);
        let up = ir.mul(scale, infinity);
        let (positive, negative) = (ir.lt(zero, term.weight), ir.lt(term.weight, zero));
        kinds = vec![(positive, ir.neg(up)), (negative, up), (ir.eq(term.weight, zero), nan)];
    }
    for (kind, added) in kinds {
        let kind = draft.ir().and(kind, term.condition);
        if kind == draft.ir().bool(false) {
            continue;
        }
        let lowest = end(draft, Op::Min, kind, exponent.variable);
        let ir = draft.ir();
        let least = exponent.exponential(ir, lowest);
        let least = ir.mul(least, coefficient);
        let (underflows, spoilt) = (ir.eq(least, zero), if added == nan { nan } else { ir.add(sum, added) });
        sum = ir.select(underflows, spoilt, sum);
    }
    sum
}
