//! The normal form of a summand that uses results of its own pass.
//!
//! It is a sum of terms, each `constants * weights * exp(rate * distance) * distance * distance ...` where a condition
//! holds. A constant does not change along the row, a weight needs no result, and a distance is that of a variable
//! from a reference. A product of two sums is never multiplied out, as it would nearly always cancel.

use rustc_hash::FxHashMap;

use super::Refusal;
use super::group::Group;
use crate::ir::{Ir, Math, Op, Val};

const OTHER_FUNCTION: Refusal = "passes an earlier result through a function that cannot be moved out of the reduction";
pub const TOO_LARGE: Refusal = "has too many terms, variables or powers to keep as running sums";
const MOST_TERMS: usize = 16;
const MOST_DISTANCES: usize = 8;

/// `variable - reference + shift`.
#[derive(Clone, Copy, PartialEq)]
pub struct Distance {
    pub variable: Val,
    pub reference: Val,
    pub shift: Option<Val>,
    /// Whether the shift is a quotient that the formula as written never rounds.
    pub is_rounded: bool,
}

impl Distance {
    /// Its value where its variable is `value`.
    pub fn at(&self, ir: &mut Ir, value: Val) -> Val {
        let gap = ir.sub(value, self.reference);
        self.shift.map_or(gap, |shift| ir.add(gap, shift))
    }

    /// Rewrites `scale * self + addend` as `scale * (self + addend / scale)`.
    fn shifted(self, ir: &mut Ir, addend: Val, scale: Val) -> Distance {
        let (more, is_unit) =
            (ir.div(addend, scale), ir.as_constant(scale).is_some_and(|it| it.to_float().abs() == 1.0));
        let shift = Some(self.shift.map_or(more, |earlier| ir.add(earlier, more)));
        Distance { shift, is_rounded: self.is_rounded || !is_unit || self.shift.is_some(), ..self }
    }
}

#[derive(Clone)]
pub struct Term {
    pub condition: Val,
    /// Each multiplies or divides. They stay apart, as their own product may leave the range.
    pub constants: Vec<(Op, Val)>,
    pub weights: Vec<Val>,
    /// With its rate.
    pub exponent: Option<(Distance, Val)>,
    pub distances: Vec<Distance>,
}

impl Term {
    fn one(ir: &mut Ir) -> Term {
        Term { condition: ir.bool(true), constants: vec![], weights: vec![], exponent: None, distances: vec![] }
    }

    /// The product of its constants, which are like `like`.
    fn scale(&self, ir: &mut Ir, like: Val) -> Val {
        self.constants.iter().fold(ir.int(ir.ty(like), 1), |product, &(op, by)| ir.apply(op, &[product, by]))
    }

    /// The one distance that its constants multiply, if there is no more to it. A weight is a distance from zero.
    pub fn as_distance(&self, ir: &mut Ir) -> Option<Distance> {
        match (self.condition == ir.bool(true), self.exponent, &self.weights[..], &self.distances[..]) {
            (true, None, [], &[distance]) => Some(distance),
            (true, None, &[variable], []) => {
                Some(Distance { variable, reference: ir.int(ir.ty(variable), 0), shift: None, is_rounded: false })
            }
            _ => None,
        }
    }

    fn times(&self, ir: &mut Ir, other: &Term) -> Result<Term, Refusal> {
        let exponent = match (self.exponent, other.exponent) {
            (Some(a), Some(b)) if a.0 == b.0 => Some((a.0, ir.add(a.1, b.1))),
            (Some(_), Some(_)) => return Err("multiplies exponentials of different things"),
            (a, b) => a.or(b),
        };
        let term = Term {
            condition: ir.and(self.condition, other.condition),
            constants: [&self.constants[..], &other.constants].concat(),
            weights: [&self.weights[..], &other.weights].concat(),
            distances: [&self.distances[..], &other.distances].concat(),
            exponent,
        };
        let parts = term.constants.len().max(term.weights.len());
        if term.distances.len() > MOST_DISTANCES || parts > 4 * MOST_DISTANCES { Err(TOO_LARGE) } else { Ok(term) }
    }
}

type Form = Result<Vec<Term>, Refusal>;

impl Group<'_> {
    /// The terms of `summand`.
    pub fn expand(&mut self, summand: Val) -> Form {
        let mut forms: FxHashMap<Val, Form> = FxHashMap::default();
        for value in self.ir().reachable(&[summand]) {
            let (traits, one) = (self.traits(value), Term::one(self.ir()));
            let form = match (traits.varies, traits.late) {
                _ if !self.ir().ty(value).is_float() => Err(OTHER_FUNCTION),
                (false, _) => Ok(vec![Term { constants: vec![(Op::Mul, value)], ..one }]),
                (true, false) => Ok(vec![Term { weights: vec![value], ..one }]),
                (true, true) => self.combine(value, &|arg| forms[&arg].clone()),
            };
            forms.insert(
                value,
                form.and_then(|terms| if terms.len() > MOST_TERMS { Err(TOO_LARGE) } else { Ok(terms) }),
            );
        }
        forms.remove(&summand).expect("a root is reachable")
    }

    /// The terms of a node that both varies and needs a result, from those of its operands.
    fn combine(&mut self, value: Val, form: &dyn Fn(Val) -> Form) -> Form {
        let node = self.ir().node(value);
        let (args, one) = (node.args(), Term::one(self.ir()));
        let traits: Vec<_> = args.iter().map(|&arg| self.traits(arg)).collect();
        let ir = self.ir();
        let minus_one = Term { constants: vec![(Op::Mul, ir.int(node.ty, -1))], ..one.clone() };
        let times = |ir: &mut Ir, terms: Vec<Term>, by: &Term| terms.iter().map(|term| term.times(ir, by)).collect();
        let single = |arg| <[Term; 1]>::try_from(form(arg)?).map(|[term]| term).map_err(|_| OTHER_FUNCTION);
        match node.op {
            Op::Neg => times(ir, form(args[0])?, &minus_one),
            Op::Add | Op::Sub => {
                let second = times(ir, form(args[1])?, if node.op == Op::Sub { &minus_one } else { &one });
                let terms: [Vec<Term>; 2] = [form(args[0])?, second?];
                let (moving, constant) = if traits[0].varies { (0, 1) } else { (1, 0) };
                let (false, [term]) = (traits[constant].varies, &terms[moving][..]) else { return Ok(terms.concat()) };
                let Some(mut distance) = term.as_distance(ir) else { return Ok(terms.concat()) };
                if traits[moving].late {
                    let (addend, scale) = (terms[constant][0].scale(ir, value), term.scale(ir, value));
                    distance = distance.shifted(ir, addend, scale);
                } else {
                    distance.reference = if node.op == Op::Sub { args[constant] } else { ir.neg(args[constant]) };
                }
                Ok(vec![Term { constants: term.constants.clone(), distances: vec![distance], ..one }])
            }
            Op::Mul => match (form(args[0])?, form(args[1])?) {
                (terms, by) | (by, terms) if by.len() == 1 => times(ir, terms, &by[0]),
                _ => Err("multiplies two sums, which would cancel if multiplied out"),
            },
            Op::Div if !traits[1].varies => {
                times(ir, form(args[0])?, &Term { constants: vec![(Op::Div, args[1])], ..one })
            }
            Op::Div if !traits[1].late => {
                let weights = vec![reciprocal(ir, args[1])];
                times(ir, form(args[0])?, &Term { weights, ..one })
            }
            Op::Select if !traits[0].late => {
                let mut terms = Vec::new();
                for (condition, arg) in [(args[0], args[1]), (ir.not(args[0]), args[2])] {
                    if ir.as_constant(arg).is_none_or(|constant| constant.to_float() != 0.0) {
                        terms.extend::<Vec<Term>>(times(ir, form(arg)?, &Term { condition, ..one.clone() })?);
                    }
                }
                Ok(terms)
            }
            Op::Math(base @ (Math::Exp | Math::Exp2)) => {
                let term = single(args[0])?;
                let distance = term.as_distance(ir).filter(|_| term.weights.is_empty());
                let distance = distance.ok_or("takes the exponential of more than a shifted value")?;
                let to_natural = ir.float(node.ty, if base == Math::Exp { 1.0 } else { std::f64::consts::LN_2 });
                let scale = term.scale(ir, value);
                Ok(vec![Term { exponent: Some((distance, ir.mul(scale, to_natural))), ..one }])
            }
            Op::Math(base @ (Math::Log | Math::Log2)) => {
                let term = single(args[0])?;
                let alone = term.condition == one.condition && term.weights.is_empty() && term.distances.is_empty();
                let (distance, rate) = term.exponent.filter(|_| alone).ok_or(OTHER_FUNCTION)?;
                let scale = term.scale(ir, value);
                let logarithm = ir.apply(Op::Math(Math::Log), &[scale]);
                let to_base = ir.float(node.ty, if base == Math::Log { 1.0 } else { std::f64::consts::LOG2_E });
                let (distances, constants) =
                    (vec![distance.shifted(ir, logarithm, rate)], vec![(Op::Mul, ir.mul(rate, to_base))]);
                Ok(vec![Term { distances, constants, ..one }])
            }
            _ => {
                let floats = args.iter().filter(|&&arg| ir.ty(arg).is_float());
                Err(floats.into_iter().find_map(|&arg| form(arg).err()).unwrap_or(OTHER_FUNCTION))
            }
        }
    }
}

pub fn reciprocal(ir: &mut Ir, value: Val) -> Val {
    let one = ir.int(ir.ty(value), 1);
    ir.div(one, value)
}
