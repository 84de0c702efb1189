//! Keeps WGSL's compilers from rearranging the arithmetic of floats.
//!
//! An operand that one could merge into its user goes through `opaque`, which no compiler sees into, at the cost of an
//! instruction. So only the patterns that they are known to rewrite are hidden. The tests of `rounding` look for others.

use std::ops::Range;

use super::table::Site;
use crate::ir::{Ir, Op, Scalar, Val};

/// How many operations deep a compiler is taken to look.
const DEPTH: usize = 4;

pub struct Guards<'a> {
    pub site: &'a Site<'a>,
    /// Whether the compiler may regroup any sum. Otherwise it does so only where that saves an operation.
    pub regroups: bool,
}

impl Guards<'_> {
    /// `pattern`, with these of its `operands` hidden if they are to be, and else rounded if they are products.
    ///
    /// Any compiler may fuse a product into a sum, or take its factors into another product: `(x * k) * (y * k)` then
    /// overflows as `x * y`. One that regroups no sums is stopped at no cost.
    pub fn around(&self, pattern: &str, operands: Range<usize>, is_hidden: impl Fn(usize) -> bool) -> String {
        let Site { ir, args, .. } = *self.site;
        through(pattern, |at| match at {
            _ if !operands.contains(&at) => None,
            _ if is_hidden(at) => Some("opaque"),
            _ => is_product(ir, args[at]).then_some(if self.regroups { "opaque" } else { "rounded" }),
        })
    }

    /// A choice passes on a product that its user would fuse, or a zero that it would drop.
    pub fn choice(&self, pattern: &str) -> String {
        self.around(pattern, 1..3, |at| is_zero(self.site.ir, self.site.args[at])).replace("$T", "$R")
    }

    /// `y - x` has the other zero than `-(x - y)`. A product that is chosen has been rounded by a sum.
    pub fn negation(&self) -> String {
        let Site { ir, args, .. } = *self.site;
        let ends_in_sum = |&it: &Val| is_sum(ir, it) || it != args[0] && is_product(ir, it);
        hiding(self.site.operator(), |at| at == 0 && choices(ir, args[0]).iter().any(ends_in_sum))
    }

    /// A sum, difference or product.
    pub fn arithmetic(&self) -> String {
        let (&Site { ir, op, args, .. }, pattern) = (self.site, self.site.operator());
        let (adds, choices) = (op != Op::Mul, [0, 1].map(|at| choices(ir, args[at])));
        let terms = [terms(ir, args[0], 1.0), terms(ir, args[1], if op == Op::Sub { -1.0 } else { 1.0 })];
        // Like terms with one coefficient, as in a sum of distances from a mean, take no fewer operations together.
        let are_like = |a: &Term, b: &Term| a.0 == b.0 && !is_finite(ir, a.0) && (!adds || a.1 != b.1);
        let have_like_terms = terms[0].iter().any(|a| terms[1].iter().any(|b| are_like(a, b)));
        let have_constants = terms.iter().all(|terms| terms.iter().any(|term| adds_constant(ir, term.0)));
        let negated = [0, 1].map(|at| ir.node(args[at]).op == Op::Neg);
        let is_hidden = |at: usize| {
            let is_merged = if adds {
                // `(x + y) + (z - x)`, `x + 3 * x`, `x * y + 0` and `(x + 1) + (y + 2)`. In `x * y - z * w`, the sums
                // that round the products would cancel.
                (have_like_terms || have_constants) && terms[at].len() > 1
                    || (have_like_terms || is_zero(ir, args[1 - at])) && is_product(ir, args[at])
                    || op == Op::Sub && at == 1 && (negated[1] || choices[1].iter().any(|&it| is_product(ir, it)))
            } else {
                // `(x + 1) * x`.
                have_like_terms && choices[at].iter().any(|&it| adds_constant(ir, it))
            };
            // A chosen zero is hidden already.
            let mut choices = choices[at].iter().filter(|&&it| choices[at].len() == 1 || !is_zero(ir, it));
            is_merged || choices.any(|&operand| self.would_be_rearranged(operand, unsigned(ir, args[1 - at])))
        };
        // `x - x` is not zero for an infinity or NaN, and where it is, `0 * y` may not be.
        // Two hidden operands may be one value to the compiler, however they are written.
        let subtracts = op == Op::Sub || negated.contains(&true);
        let may_cancel = unsigned(ir, args[0]) == unsigned(ir, args[1])
            || may_be_same(ir, args[0], args[1]) && (subtracts || have_like_terms || self.regroups)
            || subtracts && is_hidden(0) && is_hidden(1);
        if adds && may_cancel {
            return self.around(&pattern.replace("$a", "distinct_$T($a)"), 1..2, is_hidden);
        }
        self.around(pattern, 0..2, is_hidden)
    }

    /// Whether a compiler could merge `operand` into the site's sum, difference or product of it and `other`.
    fn would_be_rearranged(&self, operand: Val, other: Val) -> bool {
        let Site { ir, op, .. } = *self.site;
        let (inner, adds) = (ir.node(operand), op != Op::Mul);
        match inner.op {
            // `x * 0` and `x + 0`; and `where(c, x, -1) + 1`, which would choose a zero.
            Op::Const(_) => is_zero(ir, operand) || may_be_constant(ir, other),
            // `(t - x) - (t - y)`: a difference shows how its operands were rounded.
            Op::Add | Op::Sub if op == Op::Sub => true,
            // `(x - y) * where(c, -1, 1)` would be `y - x`, which has the other zero.
            Op::Add | Op::Sub
                if !adds && choices(ir, other).into_iter().all(|it| constant(ir, it).map(f64::abs) == Some(1.0)) =>
            {
                true
            }
            // `(a - b) + (c - d)` would lose its digits as `(a + c) - (b + d)`.
            Op::Add | Op::Sub | Op::Fma if self.regroups && adds => true,
            // `(x + 1) * 2` and `(x + y) - x`.
            Op::Add | Op::Sub => {
                adds_constant(ir, operand) && may_be_constant(ir, other)
                    || adds && inner.args().iter().any(|&arg| may_be_same(ir, arg, other))
            }
            _ => false,
        }
    }
}

/// A binary `pattern`, with the operands that have these numbers hidden from the compiler.
pub fn hiding(pattern: &str, is_hidden: impl Fn(usize) -> bool) -> String {
    through(pattern, |at| (at < 2 && is_hidden(at)).then_some("opaque"))
}

/// A `pattern`, with each operand passed through its helper, if it has one.
fn through(pattern: &str, helper: impl Fn(usize) -> Option<&'static str>) -> String {
    let guarded = ["$a", "$b", "$c"].into_iter().enumerate().filter_map(|(at, slot)| Some((helper(at)?, slot)));
    guarded.fold(pattern.into(), |text, (helper, slot)| text.replace(slot, &format!("{helper}_$T({slot})")))
}

/// What `value` may be, but for its sign. A compiler can move arithmetic into the arms of a choice, or settle its test.
fn choices(ir: &Ir, value: Val) -> Vec<Val> {
    let passed_on = |value: Val| match ir.node(unsigned(ir, value)) {
        node if node.op == Op::Select => node.args()[1..].to_vec(),
        node if node.op == Op::Abs => vec![node.args()[0]],
        _ => vec![value],
    };
    let values = (0..DEPTH).fold(vec![value], |values, _| values.into_iter().flat_map(passed_on).collect());
    values.into_iter().map(|value| unsigned(ir, value)).collect()
}

/// A value and its coefficient.
type Term = (Val, f64);

/// `value`, and the sums, choices and multiples that it is made of, down to their operands.
fn terms(ir: &Ir, value: Val, coefficient: f64) -> Vec<Term> {
    let parts = |&(value, times): &Term| {
        let node = ir.node(value);
        match (node.op, node.args()) {
            (Op::Add, &[a, b]) | (Op::Select, &[_, a, b]) => vec![(a, times), (b, times)],
            (Op::Sub, &[a, b]) => vec![(a, times), (b, -times)],
            (Op::Neg, &[a]) => vec![(a, -times)],
            (Op::Mul, &[a, b]) if let Some(factor) = constant(ir, b) => vec![(a, times * factor)],
            _ => Vec::new(),
        }
    };
    let next = |level: &Vec<Term>| Some(level.iter().flat_map(parts).collect());
    std::iter::successors(Some(vec![(value, coefficient)]), next).take(DEPTH + 1).flatten().collect()
}

fn constant(ir: &Ir, value: Val) -> Option<f64> {
    ir.as_constant(value).map(|constant| constant.to_float())
}

/// A compiler may take a subnormal constant for zero too.
pub fn is_zero(ir: &Ir, value: Val) -> bool {
    ir.as_constant(value).is_some_and(Scalar::may_flush)
}

fn is_finite(ir: &Ir, value: Val) -> bool {
    constant(ir, value).is_some_and(f64::is_finite)
}

fn is_sum(ir: &Ir, value: Val) -> bool {
    matches!(ir.node(value).op, Op::Add | Op::Sub)
}

fn is_product(ir: &Ir, value: Val) -> bool {
    ir.node(unsigned(ir, value)).op == Op::Mul
}

/// A chosen zero does not count, as it is hidden.
fn may_be_constant(ir: &Ir, value: Val) -> bool {
    is_zero(ir, value) || choices(ir, value).into_iter().any(|it| constant(ir, it).is_some() && !is_zero(ir, it))
}

/// Whether both may be one value that is no plain number, but for its sign.
fn may_be_same(ir: &Ir, a: Val, b: Val) -> bool {
    let of_b = choices(ir, b);
    choices(ir, a).into_iter().any(|it| of_b.contains(&it) && !is_finite(ir, it))
}

fn adds_constant(ir: &Ir, value: Val) -> bool {
    is_sum(ir, value) && ir.node(value).args().iter().any(|&arg| may_be_constant(ir, arg))
}

/// `value` without its negation.
fn unsigned(ir: &Ir, value: Val) -> Val {
    if ir.node(value).op == Op::Neg { ir.node(value).args()[0] } else { value }
}
