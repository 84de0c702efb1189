//! The normal form of a summand that uses results of its own stage.
//!
//! It is a sum of terms, each `coefficient * weight * exp(factor) * factor * factor ...` where a condition holds. A
//! coefficient is constant along the summed axes, a weight needs no result, and a factor is a distance from a reference.
//! No form is made that would be less accurate than the formula: a product of two sums is never multiplied out.

use rustc_hash::FxHashMap;

use super::draft::Draft;
use crate::ir::{Ir, Math, Op, Val};

/// Why a formula has no normal form, in words that complete "the formula ...".
pub type Refusal = &'static str;

const OTHER_FUNCTION: Refusal = "passes an earlier result through a function that cannot be moved out of the reduction";
const TOO_LARGE: Refusal = "has too many terms or too high a power to keep as running sums";

const MOST_TERMS: usize = 16;
const MOST_FACTORS: usize = 8;

/// `scale * (variable - reference + shift) + addend`. With no reference, `scale * variable`.
#[derive(Clone, Copy, PartialEq)]
pub struct Factor {
    pub variable: Val,
    pub reference: Option<Val>,
    pub shift: Option<Val>,
    pub scale: Val,
    /// What cannot be a shift, as the scale may turn out to be zero.
    pub addend: Option<Val>,
}

impl Factor {
    fn new(variable: Val, reference: Option<Val>, scale: Val) -> Factor {
        Factor { variable, reference, shift: None, scale, addend: None }
    }

    /// Its value, but for its scale, where its variable is `value`.
    pub fn gap(&self, ir: &mut Ir, value: Val) -> Val {
        let gap = self.reference.map_or(value, |reference| ir.sub(value, reference));
        self.shift.map_or(gap, |shift| ir.add(gap, shift))
    }

    /// Its exponential, where its variable is `value`.
    pub fn exponential(&self, ir: &mut Ir, value: Val) -> Val {
        let gap = self.gap(ir, value);
        let power = ir.mul(gap, self.scale);
        ir.apply(Op::Math(Math::Exp), &[power])
    }
}

#[derive(Clone)]
pub struct Term {
    pub condition: Val,
    pub coefficient: Val,
    pub weight: Val,
    pub exponent: Option<Factor>,
    pub factors: Vec<Factor>,
    /// An exponential whose logarithm became a factor. As written, that is `-inf` where the exponential underflows.
    pub logarithm_of: Option<(Val, Factor)>,
}

fn is_one(ir: &Ir, value: Val) -> bool {
    ir.as_constant(value).is_some_and(|constant| constant.to_float() == 1.0)
}

impl Term {
    fn one(ir: &mut Ir, like: Val) -> Term {
        let (condition, one) = (ir.bool(true), ir.int(ir.ty(like), 1));
        Term { condition, coefficient: one, weight: one, exponent: None, factors: vec![], logarithm_of: None }
    }

    /// The factor that is all of this term.
    pub fn as_factor(&self, ir: &Ir) -> Option<Factor> {
        let plain = [self.condition, self.coefficient, self.weight].iter().all(|&part| is_one(ir, part));
        (plain && self.exponent.is_none() && self.factors.len() == 1).then(|| self.factors[0])
    }

    fn is_constant(&self, ir: &Ir) -> bool {
        is_one(ir, self.condition) && is_one(ir, self.weight) && self.exponent.is_none() && self.factors.is_empty()
    }

    /// Makes `coefficient * weight` a factor. People divide by a result to keep a product in range, and only a factor
    /// keeps that range.
    pub fn normalised(&self, ir: &mut Ir) -> Option<Term> {
        let scaled = ir.as_constant(self.coefficient).is_none() && !is_one(ir, self.weight);
        let factor = Factor::new(self.weight, None, self.coefficient);
        let term = Term { condition: self.condition, factors: vec![factor], ..Term::one(ir, self.weight) };
        (scaled && self.exponent.is_none() && self.factors.is_empty()).then_some(term)
    }

    /// This term plus a constant, if that is one factor.
    fn plus(&self, ir: &mut Ir, addend: Val) -> Option<Term> {
        let mut term = self.normalised(ir).unwrap_or_else(|| self.clone());
        let mut factor = term.as_factor(ir)?;
        let add_to = |ir: &mut Ir, earlier: Option<Val>, more| Some(earlier.map_or(more, |it| ir.add(it, more)));
        factor.reference = factor.reference.or_else(|| Some(ir.int(ir.ty(addend), 0)));
        if ir.as_constant(factor.scale).is_some_and(|scale| scale.to_float().is_normal()) {
            let shift = ir.div(addend, factor.scale);
            factor.shift = add_to(ir, factor.shift, shift);
        } else {
            factor.addend = add_to(ir, factor.addend, addend);
        }
        term.factors = vec![factor];
        Some(term)
    }

    pub fn times(&self, ir: &mut Ir, other: &Term) -> Result<Term, Refusal> {
        for (term, constant) in [(self, other), (other, self)] {
            if let (Some(factor), true) = (term.as_factor(ir), constant.is_constant(ir)) {
                let scale = ir.mul(factor.scale, constant.coefficient);
                let addend = factor.addend.map(|addend| ir.mul(addend, constant.coefficient));
                return Ok(Term { factors: vec![Factor { scale, addend, ..factor }], ..term.clone() });
            }
        }
        let unanchored =
            |term: &Term| term.factors.iter().any(|factor| factor.reference.is_none()).then(|| term.clone());
        let [a, b] = match [self, other].map(|term| term.normalised(ir).or_else(|| unanchored(term))) {
            [Some(a), Some(b)] => [a, b],
            _ => [self.clone(), other.clone()],
        };
        let exponent = match (a.exponent, b.exponent) {
            (Some(a), Some(b)) if a == Factor { scale: a.scale, ..b } => {
                Some(Factor { scale: ir.add(a.scale, b.scale), ..a })
            }
            (Some(_), Some(_)) => return Err("multiplies exponentials of different things"),
            (a, b) => a.or(b),
        };
        let factors = [a.factors, b.factors].concat();
        if factors.len() > MOST_FACTORS || (a.logarithm_of.is_some() && b.logarithm_of.is_some()) {
            return Err(TOO_LARGE);
        }
        Ok(Term {
            condition: ir.and(a.condition, b.condition),
            coefficient: ir.mul(a.coefficient, b.coefficient),
            weight: ir.mul(a.weight, b.weight),
            exponent,
            factors,
            logarithm_of: a.logarithm_of.or(b.logarithm_of),
        })
    }
}

/// The terms of `summand`.
pub fn expand(draft: &mut Draft, summand: Val) -> Result<Vec<Term>, Refusal> {
    let mut forms: FxHashMap<Val, Result<Vec<Term>, Refusal>> = FxHashMap::default();
    for value in draft.ir().reachable(&[summand]) {
        let (traits, ty) = (draft.traits(value), draft.ir().ty(value));
        let form = match (traits.varies, traits.phase) {
            _ if !ty.is_float() => Err(OTHER_FUNCTION),
            (false, _) => Ok(vec![Term { coefficient: value, ..Term::one(draft.ir(), value) }]),
            (true, 0) => Ok(vec![Term { weight: value, ..Term::one(draft.ir(), value) }]),
            (true, _) => combine(draft, value, &|arg| forms[&arg].clone()),
        };
        forms.insert(value, form.and_then(|terms| if terms.len() > MOST_TERMS { Err(TOO_LARGE) } else { Ok(terms) }));
    }
    forms.remove(&summand).expect("a root is reachable")
}

/// The terms of a node that both varies and needs a result, from those of its operands.
fn combine(
    draft: &mut Draft,
    value: Val,
    form: &dyn Fn(Val) -> Result<Vec<Term>, Refusal>,
) -> Result<Vec<Term>, Refusal> {
    let node = draft.ir().node(value);
    let (args, one) = (node.args(), Term::one(draft.ir(), value));
    let traits: Vec<_> = args.iter().map(|&arg| draft.traits(arg)).collect();
    let ir = draft.ir();
    let minus_one = Term { coefficient: ir.int(node.ty, -1), ..one.clone() };
    let scaled = |ir: &mut Ir, terms: Vec<Term>, by: &Term| terms.iter().map(|term| term.times(ir, by)).collect();
    let single = |arg| match <[Term; 1]>::try_from(form(arg)?) {
        Ok([term]) => Ok(term),
        Err(_) => Err(OTHER_FUNCTION),
    };
    match node.op {
        Op::Neg => scaled(ir, form(args[0])?, &minus_one),
        Op::Add | Op::Sub => {
            let (moving, constant) = if traits[0].varies { (0, 1) } else { (1, 0) };
            let sign = |at| if node.op == Op::Sub && at == 1 { &minus_one } else { &one };
            let [a, b]: [Result<Vec<Term>, Refusal>; 2] = [0, 1].map(|at| scaled(ir, form(args[at])?, sign(at)));
            let terms = [a?, b?];
            if !traits[constant].varies {
                let (scale, addend) = (sign(moving).coefficient, terms[constant][0].coefficient);
                if traits[moving].phase == 0 {
                    let reference = if node.op == Op::Sub { args[constant] } else { ir.neg(args[constant]) };
                    let factor = Factor::new(args[moving], Some(reference), scale);
                    return Ok(vec![Term { factors: vec![factor], ..one }]);
                }
                if let [term] = &terms[moving][..]
                    && let Some(term) = term.plus(ir, addend)
                {
                    return Ok(vec![term]);
                }
            }
            Ok(terms.concat())
        }
        Op::Mul => match (form(args[0])?, form(args[1])?) {
            (terms, by) | (by, terms) if by.len() == 1 => scaled(ir, terms, &by[0]),
            _ => Err("multiplies two sums, which would cancel if multiplied out"),
        },
        Op::Div if !traits[1].varies || traits[1].phase == 0 => {
            let inverse = ir.div(one.weight, args[1]);
            let by =
                if traits[1].varies { Term { weight: inverse, ..one } } else { Term { coefficient: inverse, ..one } };
            scaled(ir, form(args[0])?, &by)
        }
        Op::Select if traits[0].phase == 0 => {
            let mut terms = Vec::new();
            for (condition, arg) in [(args[0], args[1]), (ir.not(args[0]), args[2])] {
                if ir.as_constant(arg).is_none_or(|constant| constant.to_float() != 0.0) {
                    terms.extend(
                        form(arg)?
                            .into_iter()
                            .map(|term| Term { condition: ir.and(term.condition, condition), ..term }),
                    );
                }
            }
            Ok(terms)
        }
        Op::Math(base @ (Math::Exp | Math::Exp2)) => {
            let term = single(args[0])?;
            let shifted = |factor: &Factor| factor.reference.is_some() && factor.addend.is_none();
            let factor = term.as_factor(ir).filter(|factor| shifted(factor) && term.logarithm_of.is_none());
            let factor = factor.ok_or("takes the exponential of more than a shifted value")?;
            let to_natural = ir.float(node.ty, if base == Math::Exp { 1.0 } else { std::f64::consts::LN_2 });
            Ok(vec![Term { exponent: Some(Factor { scale: ir.mul(factor.scale, to_natural), ..factor }), ..one }])
        }
        Op::Math(base @ (Math::Log | Math::Log2)) => {
            let term = single(args[0])?;
            let exponent = term.exponent.filter(|_| Term { exponent: None, ..term.clone() }.is_constant(ir));
            let exponent = exponent.ok_or(OTHER_FUNCTION)?;
            let logarithm = ir.apply(Op::Math(Math::Log), &[term.coefficient]);
            let shift = ir.div(logarithm, exponent.scale);
            let shift = Some(exponent.shift.map_or(shift, |earlier| ir.add(earlier, shift)));
            let to_base = ir.float(node.ty, if base == Math::Log { 1.0 } else { std::f64::consts::LOG2_E });
            let factor = Factor { shift, scale: ir.mul(exponent.scale, to_base), ..exponent };
            Ok(vec![Term { factors: vec![factor], logarithm_of: Some((term.coefficient, exponent)), ..one }])
        }
        _ => Err(args
            .iter()
            .filter(|&&arg| ir.ty(arg).is_float())
            .find_map(|&arg| form(arg).err())
            .unwrap_or(OTHER_FUNCTION)),
    }
}
