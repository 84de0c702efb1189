//! A sum that needs results, as running sums moved to the references that the formula names; and the check of that.
//!
//! A row passes if the formula as written stays finite, nothing that was kept or scaled left the range, and no more
//! than a few bits cancelled. The powers of one distance need no check for cancelling: see [`Moments`].

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::Refusal;
use super::bounds::Interval;
use super::family::{FamilyId, Kinship};
use super::group::Group;
use super::polynomial::{Distance, TOO_LARGE, Term};
use crate::graph::Leaf;
use crate::ir::{Format, Ir, Math, Op, Ty, Val};
use crate::reducer::moments::{Anchor, Moments, Statistic};
use crate::reducer::{Order, Steps, Variance, pairwise};

/// By at most this factor may what was added up exceed the result.
const MOST_CANCELLED: f64 = 8.0;
/// For a covariance: by at most these factors may its last move exceed it, and its magnitude if every variable has spikes.
const MOST_MOVED: f64 = 64.0;
const MOST_BESIDE_SPIKES: f64 = 256.0;
/// A variable has spikes if it spans more than this many deviations.
const WIDEST_RANGE: f64 = 32.0;
/// A sum that is two to this power above the least normal number outweighs all that a billion terms lost to underflow.
const UNDERFLOW_MARGIN: i32 = 50;
/// Under a peak this far above the formula's reference, the weight may lie where exponentials have lost digits.
const HIGHEST_PEAK: f64 = 16.0;

/// The sum of one term, but for its constants.
struct Moved {
    sum: Val,
    /// About the sum of the magnitudes of all that went into it, which its rounding errors are in proportion to. There
    /// is none where that is known to be much as in the formula as written.
    magnitude: Option<Val>,
    /// Whether it may cancel as a covariance does: about references that are means, and so are rounded themselves.
    is_centred: Val,
}

/// Whether a term is alone, or is one of several that may cancel.
#[derive(Clone, Copy, PartialEq)]
enum Company {
    Alone,
    Several,
}

/// Whether `|small| * factor <= |large|`.
fn is_within(ir: &mut Ir, small: Val, factor: f64, large: Val) -> Val {
    let (small, large, factor) = (ir.abs(small), ir.abs(large), ir.float(ir.ty(small), factor));
    let scaled = ir.mul(small, factor);
    ir.le(scaled, large)
}

/// The least normal number, times two to this power.
fn tiny(ty: Ty, power: i32) -> f64 {
    2f64.powi(1 - Format::of(ty).bias as i32 + power)
}

/// Moves sums by the binomial rule. Entry `subset` is the sum of the product of those distances.
fn moved(ir: &mut Ir, sums: Vec<Val>, gaps: &[Val]) -> Val {
    gaps.iter().fold(sums, |sums, &gap| sums.chunks(2).map(|pair| ir.fma(gap, pair[0], pair[1])).collect())[0]
}

impl Group<'_> {
    /// The sum of the squared deviations of `value`, where `condition` holds. A shift makes no difference to it.
    pub fn squared_deviations(&mut self, condition: Val, mut value: Val) -> Result<Val, Refusal> {
        const REFUSAL: Refusal = "takes the variance of more than a shifted and scaled value";
        let (ty, mut constants, mut bounds) = (self.ir().ty(value), Vec::new(), None);
        if self.traits(condition).late {
            return Err(REFUSAL);
        } else if self.traits(value).late {
            let [term] = <[Term; 1]>::try_from(self.expand(value)?).map_err(|_| REFUSAL)?;
            let (variable, zero) = (term.as_distance(self.ir()).ok_or(REFUSAL)?.variable, self.ir().int(ty, 0));
            let counted = self.ir().select(condition, value, zero);
            (bounds, value, constants) = (Some(self.bounds(counted)[&counted]), variable, term.constants);
        } else if let Some((narrow, op, by)) = self.scaled_narrow(value) {
            (value, constants) = (narrow, vec![(op, by)]);
        }
        self.note = Some("powers are summed about a running mean, and moved by the binomial rule");
        let (family, places) =
            self.family(Kinship { ty, condition, weight: None, peak: None }, &[(value, Anchor::Mean)]);
        let sums = [0, 1, 2].map(|power| self.power_sum(family, places.repeat(power)));
        let (squares, constants) = (Variance::from_sums(self.ir(), sums), constants.repeat(2));
        let Some(bounds) = bounds else {
            return Ok(constants.iter().fold(squares, |value, &(op, by)| self.ir().apply(op, &[value, by])));
        };
        let (mut checks, one) = (bounds.map(|end| self.ir().is_finite(end)).to_vec(), self.ir().int(ty, 1));
        checks.push(is_within(self.ir(), one, tiny(ty, UNDERFLOW_MARGIN), squares));
        let result = self.scaled(squares, &constants, &mut checks);
        checks.into_iter().for_each(|check| self.require(check));
        Ok(result)
    }

    pub fn sum(&mut self, summand: Val) -> Result<Val, Refusal> {
        let (terms, ty) = (self.expand(summand)?, self.ir().ty(summand));
        let company = if terms.len() > 1 { Company::Several } else { Company::Alone };
        terms.iter().try_for_each(|term| self.admit(term, company))?;
        match &terms[..] {
            [] => return Ok(self.ir().int(ty, 0)),
            [term] if self.is_online_softmax(term) => return Ok(self.term(term, ty, company, &mut Vec::new()).0),
            _ => {}
        }
        let (bounds, mut checks) = (self.bounds(summand), Vec::new());
        let (mut sums, mut magnitudes, mut is_centred) = (Vec::new(), Vec::new(), self.ir().bool(false));
        for term in &terms {
            let (sum, moved, magnitude) = self.term(term, ty, company, &mut checks);
            let exposure = self.exposure(term, ty, &bounds);
            checks.push(is_within(self.ir(), exposure, tiny(ty, UNDERFLOW_MARGIN), moved.sum));
            sums.push(sum);
            magnitudes.extend(magnitude);
            is_centred = moved.is_centred;
        }
        let ir = self.ir();
        let total = pairwise(sums, |a, b| ir.add(a, b));
        checks.push(ir.is_finite(total));
        if let Some(magnitude) = magnitudes.into_iter().reduce(|a, b| ir.add(a, b)) {
            // Even a covariance has to stand out from the rounding errors, or it may be a true zero.
            let noise = 2f64.powi(-(Format::of(ty).fraction as i32) - 3);
            let [ample, audible] = [MOST_CANCELLED.recip(), noise].map(|share| is_within(ir, magnitude, share, total));
            checks.push(ir.select(is_centred, audible, ample));
        }
        let passes = pairwise(checks, |a, b| ir.and(a, b));
        let ([low, high], zero) = (bounds[&summand], ir.int(ty, 0));
        let [vanishes, finite] = [ir.eq(low, zero), ir.is_finite(low)];
        let [vanishes, finite] =
            [(vanishes, ir.eq(high, zero)), (finite, ir.is_finite(high))].map(|(a, b)| ir.and(a, b));
        let sound = ir.and(passes, finite);
        let (right, total) = (ir.or(vanishes, sound), ir.select(vanishes, zero, total));
        self.require(right);
        Ok(total)
    }

    /// A sum of squares is rightly zero where they all underflow, but a norm is zero only where its elements are.
    pub fn norm(&mut self, value: Val) -> Result<Val, Refusal> {
        let square = self.ir().mul(value, value);
        let (sum, ends) = (self.sum(square)?, self.bounds(value)[&value]);
        let ir = self.ir();
        let [low, high] = ends.map(|end| ir.with(Op::Eq, end, 0));
        let (vanishes, is_some) = (ir.and(low, high), ir.with(Op::Ne, sum, 0));
        let right = ir.or(vanishes, is_some);
        self.require(right);
        Ok(self.ir().apply(Op::Sqrt, &[sum]))
    }

    /// Refuses a term that the running sums, or their check, cannot take.
    fn admit(&mut self, term: &Term, company: Company) -> Result<(), Refusal> {
        let variables: IndexSet<Val> = term.distances.iter().map(|distance| distance.variable).collect();
        if term.exponent.is_some_and(|(_, rate)| self.traits(rate).late) {
            Err("scales an exponent by an earlier result")
        } else if company == Company::Several && term.distances.len() > 2 {
            Err("adds up high powers, which could cancel unseen")
        } else if variables.len() >= Moments::VARIABLES {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }

    /// Whether a term is `exp(k * (x - max(x)))` for a constant `k > 0`, or the mirror of that. Its sum is at least 1
    /// and has no term above 1, and it is NaN where the maximum is not finite, as the running sum is too.
    fn is_online_softmax(&self, term: &Term) -> bool {
        let proved = || {
            let (tasks, (distance, rate)) = (self.tasks(), term.exponent?);
            let (source, _) = tasks.leaf_of(distance.reference)?.read()?;
            let rate = tasks.graph.ir.as_constant(rate).filter(|rate| (1e-6..1e6).contains(&rate.to_float().abs()))?;
            let (reference, end) = (&tasks.list[source], if rate.to_float() > 0.0 { Op::Max } else { Op::Min });
            let is_end = reference.reducer()?.operator() == Some(end) && reference.values == [distance.variable];
            let same_row =
                (&reference.shape, &reference.reduced) == (&self.siblings.space.shape, &self.siblings.space.reduced);
            Some(is_end && same_row && distance.shift.is_none() && tasks.graph.ir.as_constant(term.condition).is_some())
        };
        term.constants.is_empty() && term.weights.is_empty() && term.distances.is_empty() && proved() == Some(true)
    }

    /// At most how many times larger than a product that underflowed an element of the term's running sum can be.
    fn exposure(&mut self, term: &Term, ty: Ty, bounds: &FxHashMap<Val, Interval>) -> Val {
        let ir = self.ir();
        let weights = term.weights.iter().map(|weight| bounds[weight]);
        let ends: Vec<Interval> =
            term.distances.iter().map(|it| bounds[&it.variable].map(|end| it.at(ir, end))).collect();
        // Under its own exponential, a long distance comes with a weight that the formula as written loses too.
        let ends = ends.into_iter().filter(|_| !term.weights.is_empty() || term.exponent.is_none());
        weights.chain(ends).fold(ir.int(ty, 1), |product, ends| {
            let [low, high] = ends.map(|end| ir.abs(end));
            let largest = ir.max(low, high);
            let factor = ir.with(Op::Max, largest, 1);
            ir.mul(product, factor)
        })
    }

    /// `value` with each of `constants` applied, and `checks` that no step leaves the range.
    fn scaled(&mut self, value: Val, constants: &[(Op, Val)], checks: &mut Vec<Val>) -> Val {
        let ir = self.ir();
        let least = ir.float(ir.ty(value), tiny(ir.ty(value), 0));
        constants.iter().fold(value, |value, &(op, by)| {
            let value = ir.apply(op, &[value, by]);
            checks.extend([ir.is_finite(value), is_within(ir, least, 1.0, value)]);
            value
        })
    }

    /// The sum of a term, that sum before its constants are applied, and its magnitude after.
    fn term(&mut self, term: &Term, ty: Ty, company: Company, checks: &mut Vec<Val>) -> (Val, Moved, Option<Val>) {
        let (ir, mut weights, mut constants) = (self.ir(), term.weights.clone(), term.constants.clone());
        weights.sort_unstable();
        let weight = weights.into_iter().reduce(|a, b| ir.mul(a, b));
        let mut kinship = Kinship { ty, condition: term.condition, weight, peak: None };
        let moved = match term.exponent {
            None if term.distances.is_empty() => self.weights(kinship, company),
            None => self.moments(term, kinship, company, checks).0,
            Some((distance, rate)) => {
                // The reducer follows a maximum, so the variable takes the sign of the rate.
                let [plus, minus, log2_e] = [1.0, -1.0, std::f64::consts::LOG2_E].map(|number| ir.float(ty, number));
                let (falls, steepness) = (ir.with(Op::Lt, rate, 0), ir.abs(rate));
                let sign = ir.select(falls, minus, plus);
                kinship.peak = Some((ir.mul(distance.variable, sign), ir.mul(steepness, log2_e)));
                let (moved, family) = self.moments(term, kinship, company, checks);
                let (peak, ir) = (self.statistic(family, Statistic::Reference(0)), self.ir());
                let peak = ir.mul(peak, sign);
                let gap = distance.at(ir, peak);
                let (power, highest) = (ir.mul(gap, rate), ir.float(ty, HIGHEST_PEAK));
                checks.extend(weight.map(|_| ir.le(power, highest)));
                constants.insert(0, (Op::Mul, ir.apply(Op::Math(Math::Exp), &[power])));
                moved
            }
        };
        let magnitude = moved.magnitude.map(|magnitude| self.scaled(magnitude, &constants, &mut Vec::new()));
        (self.scaled(moved.sum, &constants, checks), moved, magnitude.map(|magnitude| self.ir().abs(magnitude)))
    }

    /// The sum of a term that has only weights.
    fn weights(&mut self, Kinship { ty, condition, weight, .. }: Kinship, company: Company) -> Moved {
        self.note = Some("factors that are constant along the axis are taken out of a sum");
        let ir = self.ir();
        let [zero, one] = [0, 1].map(|number| ir.int(ty, number));
        let (admitted, is_centred) = (ir.select(condition, weight.unwrap_or(one), zero), ir.bool(false));
        let magnitude = ir.abs(admitted);
        let magnitude = (company == Company::Several).then(|| self.siblings.repeat(Op::Add, magnitude));
        Moved { sum: self.siblings.repeat(Op::Add, admitted), magnitude, is_centred }
    }

    /// The sum of a term from the running sums of its family, relative to their peak.
    fn moments(&mut self, term: &Term, kinship: Kinship, company: Company, checks: &mut Vec<Val>) -> (Moved, FamilyId) {
        self.note = Some(match term.exponent {
            Some(_) => "exponentials are summed relative to a running maximum, and rescaled when it moves",
            None => "powers are summed about a running mean, and moved by the binomial rule",
        });
        // The distances in an entropy are those in its exponent, which have one sign. They need no mean of their own.
        let is_exponent = |it: &Distance| {
            let same = |(own, _): (Distance, Val)| (own.variable, own.reference) == (it.variable, it.reference);
            term.exponent.is_some_and(same) && kinship.peak.is_some_and(|(variable, _)| variable == it.variable)
        };
        let from_peak =
            kinship.weight.is_none() && !term.distances.is_empty() && term.distances.iter().all(is_exponent);
        let anchor = if from_peak { Anchor::Peak } else { Anchor::Mean };
        let variables: Vec<_> = term.distances.iter().map(|distance| (distance.variable, anchor)).collect();
        let (family, places) = self.family(kinship, &variables);
        let chosen =
            |subset: usize| places.iter().enumerate().filter(move |(at, _)| subset >> at & 1 == 1).map(|it| *it.1);
        let sums: Vec<Val> = (0..1 << places.len()).map(|subset| self.power_sum(family, chosen(subset))).collect();
        let gap = |(distance, &place): (&Distance, &usize)| {
            let reference = self.statistic(family, Statistic::Reference(place));
            distance.at(self.ir(), reference)
        };
        let gaps: Vec<Val> = term.distances.iter().zip(&places).map(gap).collect();
        let (sum, is_centred) = (moved(self.ir(), sums.clone(), &gaps), self.ir().bool(false));
        // Distances from two references can each vanish where the other is large.
        let one_exact = term.distances.iter().all(|it| *it == term.distances[0] && !it.is_rounded);
        let mut result = Moved { sum, magnitude: None, is_centred };
        if !from_peak && (kinship.weight.is_some() || kinship.peak.is_some()) {
            places.iter().zip(&gaps).for_each(|(&place, &gap)| checks.extend(self.stands_apart(family, place, gap)));
        }
        if from_peak {
            // The peak may lag the maximum, so some sums may have been moved down by as much before these were.
            let (lag, ir) = (self.statistic(family, Statistic::Lag), self.ir());
            let [sums, gaps] = [sums, gaps].map(|all| all.into_iter().map(|value| ir.abs(value)).collect::<Vec<_>>());
            let moves: Vec<Val> = gaps.into_iter().map(|gap| ir.max(gap, lag)).collect();
            result.magnitude = Some(moved(ir, sums, &moves));
        } else if company == Company::Several || !one_exact {
            let (magnitude, is_centred) = self.by_spreads(term, family, &places, &gaps, sum);
            result.magnitude = Some(magnitude);
            result.is_centred = if company == Company::Alone { is_centred } else { result.is_centred };
        }
        (result, family)
    }

    /// Checks that a variable's weight lies further from the formula's reference than its running mean may be off. If
    /// not, moving that mean leaves noise that drowns the light elements, even where it ends right on the reference.
    fn stands_apart(&mut self, family: FamilyId, place: usize, gap: Val) -> [Val; 3] {
        let sums = [0, 1, 1, 2].map(|power| self.power_sum(family, [place].repeat(power)));
        let [mean, mass] = [Statistic::Reference(place), Statistic::Mass].map(|it| self.statistic(family, it));
        let ir = self.ir();
        let squares = moved(ir, sums.into(), &[gap; 2]);
        let (squares, ulps) = (ir.abs(squares), 2f64.powi(2 - Format::of(ir.ty(mean)).fraction as i32));
        let mean_square = ir.div(squares, mass);
        let distance = ir.apply(Op::Sqrt, &[mean_square]);
        // The running mean moves by a rough inverse of the mass, which near the top of the range has no normal value.
        let headroom = ir.with(Op::Mul, mass, 4);
        [ir.is_finite(distance), is_within(ir, mean, ulps, distance), ir.is_finite(headroom)]
    }

    /// The magnitude of a term from how far its variables spread, as in the Cauchy-Schwarz inequality; and whether it
    /// is centred, so that the products as written would cancel about as much.
    fn by_spreads(&mut self, term: &Term, family: FamilyId, places: &[usize], gaps: &[Val], sum: Val) -> (Val, Val) {
        let (mass, mut last_move) = (self.statistic(family, Statistic::Mass), self.power_sum(family, []));
        let (mut magnitude, mut conditions, mut is_even) = (mass, Vec::new(), self.ir().bool(false));
        for ((distance, &place), &gap) in term.distances.iter().zip(places).zip(gaps) {
            let (spread, rounded) =
                (self.statistic(family, Statistic::Spread(place)), self.is_rounded(distance.reference));
            let ([low, high], ir) = (self.range(distance.variable, term.condition), self.ir());
            let variance = ir.div(spread, mass);
            let (deviation, width) = (ir.apply(Op::Sqrt, &[variance]), ir.sub(high, low));
            let offsets = [Some(gap), distance.shift.filter(|_| distance.is_rounded)].into_iter().flatten();
            let reach = offsets.fold(deviation, |reach, offset| {
                let offset = ir.abs(offset);
                ir.add(reach, offset)
            });
            conditions.extend([is_within(ir, reach, 0.5, deviation), ir.bool(rounded)]);
            let has_no_spike = is_within(ir, width, WIDEST_RANGE.recip(), deviation);
            (magnitude, last_move, is_even) =
                (ir.mul(magnitude, reach), ir.mul(last_move, gap), ir.or(is_even, has_no_spike));
        }
        // Where no element is far out in every variable at once, the products as written are small and accurate. Yet
        // spikes that share a tile multiply each other here, and so do the gaps.
        let ir = self.ir();
        let outweighs_spikes = is_within(ir, magnitude, MOST_BESIDE_SPIKES.recip(), sum);
        conditions.extend([ir.or(is_even, outweighs_spikes), is_within(ir, last_move, MOST_MOVED.recip(), sum)]);
        (magnitude, pairwise(conditions, |a, b| ir.and(a, b)))
    }

    /// Whether a value comes from a reduction that rounds.
    fn is_rounded(&self, value: Val) -> bool {
        let (tasks, leaves) = (self.tasks(), self.tasks().graph.ir.inputs(&[value]));
        let mut sources = leaves.iter().filter_map(|&leaf| Leaf::read(&tasks.graph.leaves[leaf]));
        sources.any(|(source, _)| tasks.list[source].reducer().is_some_and(|reducer| reducer.order() != Order::Free))
    }
}
