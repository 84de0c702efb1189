//! Sums of powers about moving references: what lets a reduction that depends on another share its pass.
//!
//! The state holds `sum(weight * exp2(rate * d0) * d0**p0 * d1**p1 * ...)` for a set of powers, where each `d` is a
//! variable's distance from a reference that follows the data. When two states merge, both move to a common reference:
//! by the binomial rule (Chan; Pébay), and by rescaling for the exponential (online softmax).
//!
//! A mean is weighted by the magnitudes of the weights. By Jensen's inequality, the powers of one variable about such
//! a mean are then within a constant factor of those about any other point. So moving them cannot cancel much.

use super::norm::Unit;
use super::sum::{Compensated, add_up};
use super::{Field, Monoid, Order, State, Tile, choose, extended, pairwise};
use crate::ir::{Format, Ir, Math, Op, Scalar, Ty, Val};

/// A power for each variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Powers([u8; Moments::VARIABLES]);

impl Powers {
    /// Those of the product of these variables.
    pub fn of(variables: impl IntoIterator<Item = usize>) -> Powers {
        let mut powers = Powers::default();
        variables.into_iter().for_each(|variable| powers.0[variable] += 1);
        powers
    }

    fn degree(self) -> usize {
        self.0.iter().map(|&power| usize::from(power)).sum()
    }
}

/// What a variable is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    Mean,
    /// Its maximum. This is the variable in the exponential; only the first can be.
    Peak,
}

/// A result of [`Moments`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Reference(usize),
    /// Every lower power of each variable must be a result too.
    Sum(Powers),
    /// How far the reference of a peak lay under the maximum, before the sums were moved up to that.
    Lag,
    /// The sum of the weights' magnitudes.
    Mass,
    /// Roughly, the sum of a variable's squared distances times the weights' magnitudes.
    Spread(usize),
}

/// Takes a `Bool` that admits the element; a weight, if `weighted`; a rate that is not negative and is the same for
/// all elements, if there is a peak; and the variables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Moments {
    pub ty: Ty,
    pub weighted: bool,
    /// Whether the variables are 8-bit integers, given as `F32`. A tile's sums up to squares are then exact in that.
    pub of_bytes: bool,
    pub variables: Vec<Anchor>,
    pub results: Vec<Statistic>,
    /// In rising order, from all zeros.
    powers: Vec<Powers>,
}

/// The state by name. What the reducer has no use for is a constant here, and no field of the flat state.
#[derive(Clone)]
struct Parts {
    references: Vec<Val>,
    spreads: Vec<Val>,
    rate: Val,
    /// The greatest reference of any tile, which that of a peak follows.
    top: Val,
    /// The furthest that any part's sums were moved up to their `top` before they were merged.
    lag: Val,
    mass: Val,
    sums: Vec<Compensated>,
}

/// The reference for exponentials, of this type: a finite value at or a little under the maximum.
pub(super) struct Peak(pub Ty);

impl Peak {
    pub fn lowest(&self) -> Scalar {
        Scalar::float(self.0, if self.0 == Ty::F32 { f32::MIN.into() } else { f64::MIN })
    }

    /// The nearest finite value. A finite peak keeps `inf - inf` out of rows that are masked with `-inf`.
    pub fn clamp(&self, ir: &mut Ir, value: Val) -> Val {
        let lowest = ir.constant(self.lowest());
        let (value, highest) = (ir.max(value, lowest), ir.neg(lowest));
        ir.min(value, highest)
    }

    /// The reference for two states. Every move rounds the running sums, so on rising data it moves only by a margin.
    pub fn follow(&self, ir: &mut Ir, [a, b]: [Val; 2], rate: Val) -> Val {
        // Even at a rate of zero, it has to leave the value that it has in an empty state.
        let [least, margin] = [1e-30, 0.5].map(|number| ir.float(self.0, number));
        let (rise, steepness) = (ir.sub(b, a), ir.add(rate, least));
        let rise = ir.mul(rise, steepness);
        let moves = ir.lt(margin, rise);
        ir.select(moves, b, a)
    }
}

/// `exp2((value - reference) * rate)`. The maximum contributes about 1, so flushing subnormal terms is harmless.
pub(super) fn weigh(ir: &mut Ir, value: Val, reference: Val, rate: Val) -> Val {
    let distance = ir.sub(value, reference);
    exp2_of_product(ir, distance, rate)
}

fn exp2_of_product(ir: &mut Ir, a: Val, b: Val) -> Val {
    let exponent = ir.mul(a, b);
    ir.apply(Op::Math(Math::Exp2Flush), &[exponent])
}

fn plus(ir: &mut Ir, value: Val, more: Option<Val>) -> Val {
    more.map_or(value, |more| ir.add(value, more))
}

impl Moments {
    pub const VARIABLES: usize = 6;

    pub fn new(ty: Ty, variables: Vec<Anchor>, results: Vec<Statistic>) -> Moments {
        let sums =
            results.iter().filter_map(|result| if let Statistic::Sum(powers) = result { Some(*powers) } else { None });
        let mut powers: Vec<Powers> = sums.collect();
        powers.sort_unstable();
        Moments { ty, weighted: false, of_bytes: false, variables, results, powers }
    }

    /// The most variables in one of the products.
    pub fn degree(&self) -> usize {
        self.powers.iter().map(|powers| powers.degree()).max().unwrap_or(0)
    }

    fn has(&self, anchor: Anchor) -> bool {
        self.variables.contains(&anchor)
    }

    /// Whether every admitted element has weight 1.
    fn is_plain(&self) -> bool {
        !self.weighted && !self.has(Anchor::Peak)
    }

    /// Where the sum is that a variable's spread equals, as no weight is negative.
    fn spread_as_sum(&self, variable: usize) -> Option<usize> {
        self.powers.iter().position(|&powers| !self.weighted && powers == Powers::of([variable; 2]))
    }

    fn keeps_spread(&self, variable: usize) -> bool {
        self.results.contains(&Statistic::Spread(variable)) && self.spread_as_sum(variable).is_none()
    }

    fn named<'a>(&self, parts: &'a mut Parts) -> Vec<(&'static str, &'a mut Val)> {
        let name = |anchor: &Anchor| if *anchor == Anchor::Peak { "peak" } else { "mean" };
        let mut fields: Vec<_> = self.variables.iter().map(name).zip(&mut parts.references).collect();
        let spreads = parts.spreads.iter_mut().enumerate().filter(|&(at, _)| self.keeps_spread(at));
        fields.extend(spreads.map(|(_, spread)| ("spread", spread)));
        fields.extend(self.has(Anchor::Peak).then_some(("rate", &mut parts.rate)));
        fields.extend(self.has(Anchor::Peak).then_some(("top", &mut parts.top)));
        fields.extend(self.results.contains(&Statistic::Lag).then_some(("lag", &mut parts.lag)));
        let needs_mass = self.has(Anchor::Mean) || self.results.contains(&Statistic::Mass);
        fields.extend((self.weighted && needs_mass).then_some(("mass", &mut parts.mass)));
        for (Compensated(sum, dropped), powers) in parts.sums.iter_mut().zip(&self.powers) {
            let names = [if self.is_plain() { "count" } else { "weights" }, "distances", "squares", "cubes", "powers"];
            fields.extend([(names[powers.degree().min(4)], sum), ("compensation", dropped)]);
        }
        fields
    }

    fn empty(&self, ir: &mut Ir) -> Parts {
        let (zero, lowest) = (ir.int(self.ty, 0), ir.constant(Peak(self.ty).lowest()));
        Parts {
            references: self
                .variables
                .iter()
                .map(|&anchor| if anchor == Anchor::Peak { lowest } else { zero })
                .collect(),
            spreads: vec![zero; self.variables.len()],
            rate: zero,
            top: lowest,
            lag: zero,
            mass: zero,
            sums: vec![Compensated(zero, zero); self.powers.len()],
        }
    }

    fn flat(&self, mut parts: Parts) -> State {
        self.named(&mut parts).into_iter().map(|(_, field)| *field).collect()
    }

    fn parts(&self, ir: &mut Ir, state: &[Val]) -> Parts {
        let mut parts = self.empty(ir);
        self.named(&mut parts).into_iter().zip(state).for_each(|((_, field), &value)| *field = value);
        if !self.weighted {
            parts.mass = parts.sums[0].0;
        }
        parts
    }

    /// The references of a settled state, and its sums in the order of their powers.
    pub(super) fn split(&self, ir: &mut Ir, state: &[Val]) -> (Vec<Val>, Vec<Val>) {
        let Parts { references, sums, .. } = self.parts(ir, state);
        (references, sums.into_iter().map(|sum| sum.0).collect())
    }

    /// The opposite of [`Moments::split`], where there are no weights.
    pub(super) fn joined(&self, ir: &mut Ir, references: Vec<Val>, sums: &[Val]) -> State {
        let mut parts = Parts { references, ..self.empty(ir) };
        parts.sums.iter_mut().zip(sums).for_each(|(own, &sum)| own.0 = sum);
        self.flat(parts)
    }

    fn place(&self, powers: Powers) -> usize {
        self.powers.iter().position(|&known| known == powers).expect("lower powers are kept too")
    }

    /// The tile's own state, about its own references.
    fn of_tile(&self, ir: &mut Ir, tile: &Tile) -> Parts {
        let (mut own, [zero, one]) = (self.empty(ir), [0, 1].map(|number| ir.int(self.ty, number)));
        let admitted: Vec<Val> = tile.elements.iter().map(|element| ir.and(element.valid, element.args[0])).collect();
        let column = |ir: &mut Ir, arg: Option<usize>, idle: Val| -> Vec<Val> {
            let value = |at: usize| arg.map_or(one, |arg| tile.elements[at].args[arg]);
            admitted.iter().enumerate().map(|(at, &is)| ir.select(is, value(at), idle)).collect()
        };
        let mut weights = column(ir, self.weighted.then_some(1), zero);
        let mut counted = admitted.clone();
        if self.weighted {
            counted = weights.iter().map(|&weight| ir.apply(Op::Ne, &[weight, zero])).collect();
        }
        let (first, mut distances) = (tile.elements[0].args.len() - self.variables.len(), Vec::new());
        for (at, &anchor) in self.variables.iter().enumerate() {
            let values = column(ir, Some(first + at), zero);
            own.references[at] = match anchor {
                Anchor::Mean if self.of_bytes => zero,
                Anchor::Mean => self.mean(ir, &values, &weights, &counted),
                Anchor::Peak => {
                    let masked = ir.float(self.ty, f64::NEG_INFINITY);
                    let peak = pairwise(column(ir, Some(first), masked), |a, b| ir.max(a, b));
                    Peak(self.ty).clamp(ir, peak)
                }
            };
            let distance = |(&value, &is): (&Val, &Val)| {
                let distance = ir.sub(value, own.references[at]);
                ir.select(is, distance, zero)
            };
            let distance: Vec<Val> = values.iter().zip(&admitted).map(distance).collect();
            if anchor == Anchor::Peak {
                (own.rate, own.top) = (tile.elements[0].args[first - 1], own.references[at]);
                for (weight, &distance) in weights.iter_mut().zip(&distance) {
                    let factor = exp2_of_product(ir, distance, own.rate);
                    *weight = ir.mul(factor, *weight);
                }
            }
            distances.push(distance);
        }
        let total = |ir: &mut Ir, weights: &[Val], powers: Powers| {
            let term = |(at, &weight): (usize, &Val)| {
                // Where the weight only says whether an element is admitted, a distance of zero already leaves it out.
                let start = if self.is_plain() && powers.degree() > 0 { one } else { weight };
                let factors = distances.iter().zip(powers.0).flat_map(|(d, power)| vec![d[at]; power.into()]);
                let factors = std::iter::once(start).chain(factors).filter(|&factor| factor != one);
                pairwise(factors.chain([one]).collect(), |a, b| ir.mul(a, b))
            };
            let terms: Vec<Val> = weights.iter().enumerate().map(term).collect();
            add_up(ir, &terms)
        };
        own.sums.iter_mut().zip(&self.powers).for_each(|(sum, &powers)| sum.0 = total(ir, &weights, powers));
        let masses = self.masses(ir, &weights);
        own.mass = total(ir, &masses, Powers::default());
        for at in (0..self.variables.len()).filter(|&at| self.keeps_spread(at)) {
            own.spreads[at] = total(ir, &masses, Powers::of([at; 2]));
        }
        if self.of_bytes { self.centred(ir, own) } else { own }
    }

    /// Exact sums about zero, moved to the whole numbers nearest the means. They stay exact.
    fn centred(&self, ir: &mut Ir, about_zero: Parts) -> Parts {
        let (mut own, zero) = (about_zero.clone(), ir.int(self.ty, 0));
        for at in 0..self.variables.len() {
            let mean = ir.div(own.sums[self.place(Powers::of([at]))].0, own.mass);
            let mean = ir.apply(Op::Round, &[mean]);
            own.references[at] = ir.finite_or(mean, zero);
        }
        for (at, gain) in self.gains(ir, &about_zero, &own).into_iter().enumerate() {
            own.sums[at].0 = plus(ir, own.sums[at].0, gain);
        }
        own
    }

    fn masses(&self, ir: &mut Ir, weights: &[Val]) -> Vec<Val> {
        weights.iter().map(|&weight| if self.weighted { ir.abs(weight) } else { weight }).collect()
    }

    /// Any finite value near the weighted mean will do, as the first power keeps what is left. Where the `counted`
    /// elements are all equal it is their very value, so that their distances are zero and not rounding errors.
    fn mean(&self, ir: &mut Ir, values: &[Val], weights: &[Val], counted: &[Val]) -> Val {
        let zero = ir.int(self.ty, 0);
        let first = values.iter().zip(counted).rev().fold(zero, |later, (&value, &is)| ir.select(is, value, later));
        let first = ir.finite_or(first, zero);
        if values.len() == 1 {
            return first;
        }
        let masses = self.masses(ir, weights);
        let moment = |(&value, &mass): (&Val, &Val)| if self.is_plain() { value } else { ir.mul(value, mass) };
        let moments: Vec<Val> = values.iter().zip(&masses).map(moment).collect();
        let (moment, mass) = (add_up(ir, &moments), add_up(ir, &masses));
        let mean = ir.div(moment, mass);
        let (gap, ulps) =
            (ir.sub(mean, first), ir.float(self.ty, 8.0 / 2f64.powi(Format::of(self.ty).fraction as i32)));
        let noise = ir.mul(first, ulps);
        let [gap, noise] = [gap, noise].map(|value| ir.abs(value));
        let (apart, finite) = (ir.lt(noise, gap), ir.is_finite(mean));
        let usable = ir.and(apart, finite);
        ir.select(usable, mean, first)
    }

    /// The reference for the elements of both, given their masses.
    fn between(&self, ir: &mut Ir, [a, b]: [Val; 2], [mass_a, mass_b]: [Val; 2]) -> Val {
        // Stepping from the heavier side keeps its digits, and keeps a constant exactly.
        let b_heavier = ir.lt(mass_a, mass_b);
        let (near, far) = (ir.select(b_heavier, b, a), ir.select(b_heavier, a, b));
        let (light, total) = (ir.select(b_heavier, mass_a, mass_b), ir.add(mass_a, mass_b));
        let inverse = Unit(self.ty).rough_inverse(ir, total);
        let (gap, share) = (ir.sub(far, near), ir.mul(light, inverse));
        let mean = ir.fma(gap, share, near);
        ir.finite_or(mean, near)
    }

    /// How far the reference of a variable in `parts` is above that in `to`.
    fn gap(&self, ir: &mut Ir, variable: usize, parts: &Parts, to: &Parts) -> Val {
        let gap = ir.sub(parts.references[variable], to.references[variable]);
        if self.variables[variable] == Anchor::Peak { Peak(self.ty).clamp(ir, gap) } else { gap }
    }

    /// Rescales `parts` to the peak of `to`.
    fn rescale(&self, ir: &mut Ir, parts: &mut Parts, to: &Parts) {
        let gap = self.gap(ir, 0, parts, to);
        let factor = exp2_of_product(ir, gap, to.rate);
        parts.spreads.iter_mut().chain([&mut parts.mass]).for_each(|sum| *sum = ir.mul(*sum, factor));
        parts.sums.iter_mut().for_each(|sum| *sum = sum.scale(ir, factor));
    }

    /// What each sum of `parts` gains as its references move to those of `to`.
    fn gains(&self, ir: &mut Ir, parts: &Parts, to: &Parts) -> Vec<Option<Val>> {
        let mut gains: Vec<Option<Val>> = vec![None; self.powers.len()];
        for at in 0..self.variables.len() {
            let gap = self.gap(ir, at, parts, to);
            let sums: Vec<Val> = parts.sums.iter().zip(&gains).map(|(sum, &gain)| plus(ir, sum.0, gain)).collect();
            for (gain, powers) in gains.iter_mut().zip(&self.powers).filter(|(_, powers)| powers.0[at] > 0) {
                let (top, mut lower, mut binomial, mut horner) = (i32::from(powers.0[at]), *powers, 1, None);
                for power in 0..top {
                    lower.0[at] = power as u8;
                    let coefficient = ir.int(self.ty, binomial);
                    let term = ir.mul(sums[self.place(lower)], coefficient);
                    horner = Some(horner.map_or(term, |so_far| ir.fma(so_far, gap, term)));
                    binomial = binomial * (top - power) / (power + 1);
                }
                let own = ir.mul(horner.expect("the power is positive"), gap);
                *gain = Some(plus(ir, own, *gain));
            }
        }
        gains
    }
}

impl Monoid for Moments {
    fn name(&self) -> &'static str {
        if self.has(Anchor::Peak) { "exp_sums" } else { "moments" }
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        let mut ir = Ir::default();
        let mut empty = self.empty(&mut ir);
        self.named(&mut empty)
            .into_iter()
            .filter_map(|(name, value)| Some(Field::new(name, ir.as_constant(*value)?)))
            .collect()
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let (mut a, mut b) = (self.parts(ir, a), self.parts(ir, b));
        let mut both = a.clone();
        if self.has(Anchor::Peak) {
            let b_empty = ir.with(Op::Eq, b.rate, 0);
            both.rate = ir.select(b_empty, a.rate, b.rate);
            both.references[0] = Peak(self.ty).follow(ir, [a.references[0], b.references[0]], both.rate);
            both.top = ir.max(a.top, b.top);
            both.lag = if ir.as_constant(b.lag).is_some() { a.lag } else { ir.max(a.lag, b.lag) };
            self.rescale(ir, &mut a, &both);
            self.rescale(ir, &mut b, &both);
        }
        both.mass = ir.add(a.mass, b.mass);
        for at in (0..self.variables.len()).filter(|&at| self.variables[at] == Anchor::Mean) {
            both.references[at] = self.between(ir, [a.references[at], b.references[at]], [a.mass, b.mass]);
            let [a, b] = [&a, &b].map(|parts| {
                let gap = self.gap(ir, at, parts, &both);
                let moment = ir.mul(parts.mass, gap);
                ir.fma(moment, gap, parts.spreads[at])
            });
            both.spreads[at] = ir.add(a, b);
        }
        let (gains_a, gains_b) = (self.gains(ir, &a, &both), self.gains(ir, &b, &both));
        for (at, sum) in both.sums.iter_mut().enumerate() {
            let term = b.sums[at].value(ir);
            let term = plus(ir, term, gains_b[at]);
            let term = plus(ir, term, gains_a[at]);
            *sum = a.sums[at].add(ir, term);
        }
        self.flat(both)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let state = self.canonical(ir, state);
        let parts = self.parts(ir, &state);
        let result = |statistic: &Statistic| match *statistic {
            Statistic::Reference(at) => parts.references[at],
            Statistic::Sum(powers) => parts.sums[self.place(powers)].0,
            Statistic::Lag => parts.lag,
            Statistic::Mass => parts.mass,
            Statistic::Spread(at) => self.spread_as_sum(at).map_or(parts.spreads[at], |sum| parts.sums[sum].0),
        };
        self.results.iter().map(result).collect()
    }

    /// How far a peak lags depends on the order, so it catches up.
    fn canonical(&self, ir: &mut Ir, state: &[Val]) -> State {
        if !self.has(Anchor::Peak) {
            return state.to_vec();
        }
        let old = self.parts(ir, state);
        let (mut scaled, mut new) = (old.clone(), old.clone());
        new.references[0] = old.top;
        self.rescale(ir, &mut scaled, &new);
        for (at, gain) in self.gains(ir, &scaled, &new).into_iter().enumerate() {
            new.sums[at].0 = plus(ir, scaled.sums[at].0, gain);
        }
        (new.mass, new.spreads) = (scaled.mass, scaled.spreads);
        let lag = ir.sub(old.top, old.references[0]);
        new.lag = ir.max(old.lag, lag);
        let lags = ir.lt(old.references[0], old.top);
        choose(ir, lags, &self.flat(new), state)
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let narrow = Moments { ty: if self.of_bytes { Ty::F32 } else { self.ty }, ..self.clone() };
        let own = self.flat(narrow.of_tile(ir, tile)).into_iter().map(|field| ir.cast(field, self.ty)).collect();
        extended(self, ir, state, own)
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let mut parts = self.parts(ir, state);
        parts.sums.iter_mut().for_each(|sum| *sum = sum.settle(ir));
        self.flat(parts)
    }
}
