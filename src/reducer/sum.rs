//! Sums that stay accurate at any length: a tile is added as a tree, and tiles into a compensated accumulator.

use super::{Field, Meaning, Monoid, Order, Shortcut, State, Tile, extended, pairwise};
use crate::ir::{Ir, Op, Scalar, Ty, Val};

/// A running float sum, and the part of it that rounding dropped. That part is a constant zero once settled.
#[derive(Clone, Copy)]
pub(super) struct Compensated(pub Val, pub Val);

/// `op` of two floats, which a compiler may not regroup with what follows.
pub(super) fn opaque(ir: &mut Ir, op: Op, a: Val, b: Val) -> Val {
    let value = ir.apply(op, &[a, b]);
    ir.apply(Op::Opaque, &[value])
}

impl Compensated {
    pub fn is_settled(self, ir: &Ir) -> bool {
        ir.as_constant(self.1).is_some()
    }

    /// Kahan's step. The dropped part is forgotten beside an infinity, where it would be NaN.
    pub fn add(self, ir: &mut Ir, term: Val) -> Compensated {
        if self.is_settled(ir) {
            return Compensated(ir.add(self.0, term), self.1);
        }
        let term = opaque(ir, Op::Add, term, self.1);
        Compensated(opaque(ir, Op::Add, self.0, term), ir.apply(Op::AddError, &[self.0, term]))
    }

    pub fn scale(self, ir: &mut Ir, factor: Val) -> Compensated {
        Compensated(ir.mul(self.0, factor), if self.is_settled(ir) { self.1 } else { ir.mul(self.1, factor) })
    }

    pub fn value(self, ir: &mut Ir) -> Val {
        if self.is_settled(ir) { self.0 } else { ir.add(self.0, self.1) }
    }

    pub fn settle(self, ir: &mut Ir) -> Compensated {
        Compensated(self.value(ir), ir.int(ir.ty(self.0), 0))
    }
}

/// The sum of some floats. Products go in by multiply-add, in chains short enough to be as accurate as a tree.
pub(super) fn add_up(ir: &mut Ir, terms: &[Val]) -> Val {
    let products = terms.iter().all(|&term| ir.node(term).op == Op::Mul);
    let chain = |chain: &[Val]| {
        chain[1..].iter().fold(chain[0], |sum, &term| {
            let product = ir.node(term);
            ir.fma(product.args()[0], product.args()[1], sum)
        })
    };
    let sums = if products { terms.chunks(4).map(chain).collect() } else { terms.to_vec() };
    pairwise(sums, |a, b| ir.add(a, b))
}

/// Fewer terms with the same sum, but for the sign of a zero, if each is zero where a test fails. They are added in short
/// chains whose steps are skipped there, which takes a GPU one instruction and not two.
fn chain_masked(ir: &mut Ir, terms: Vec<Val>) -> Vec<Val> {
    fn unmasked(ir: &mut Ir, term: Val) -> Option<(Val, Val)> {
        let node = ir.node(term);
        let &[counts, value, idle] = node.args() else { return None };
        (node.op == Op::Select && ir.as_constant(idle)?.to_float() == 0.0).then_some(())?;
        Some(unmasked(ir, value).map_or((counts, value), |(also, value)| (ir.and(counts, also), value)))
    }
    let Some(parts) = terms.iter().map(|&term| unmasked(ir, term)).collect::<Option<Vec<_>>>() else { return terms };
    let chain = |(terms, parts): (&[Val], &[(Val, Val)])| {
        parts[1..].iter().fold(terms[0], |sum, &(counts, value)| {
            let more = ir.add(sum, value);
            ir.select(counts, more, sum)
        })
    };
    terms.chunks(4).zip(parts.chunks(4)).map(chain).collect()
}

/// The sum of `F32` or `F64` values, to within 16 roundings of the sum of their magnitudes: 1e-6 in `F32`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct FloatSum {
    ty: Ty,
    trees: Trees,
    /// Whether negative zeros add up to one. So they do in NumPy's `cumsum`, but its `sum` starts from a positive zero.
    keeps_sign: bool,
}

/// How the trees across lanes, groups and shards add.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Trees {
    /// Each level rounds.
    Rounded,
    /// Each level keeps what it drops, by Knuth's TwoSum.
    Compensated,
}

impl FloatSum {
    /// A tree over this many values is shallow enough to round at every level.
    const MOST_ROUNDED: u64 = 1 << 14;

    /// The sum of `count` values.
    pub fn of(ty: Ty, count: u64) -> FloatSum {
        let trees = if count <= Self::MOST_ROUNDED { Trees::Rounded } else { Trees::Compensated };
        FloatSum { ty, trees, keeps_sign: false }
    }

    /// The sum for a scan.
    pub fn running(ty: Ty) -> FloatSum {
        FloatSum { ty, trees: Trees::Rounded, keeps_sign: true }
    }

    fn zero(&self) -> f64 {
        if self.keeps_sign { -0.0 } else { 0.0 }
    }

    /// A state's two parts. Where the sign is kept, a compensation of zero is made negative, which changes no sum.
    fn parts(&self, ir: &mut Ir, state: &[Val]) -> Compensated {
        let sum = Compensated(state[0], state[1]);
        if !self.keeps_sign || sum.is_settled(ir) {
            return sum;
        }
        let zero = ir.int(self.ty, 0);
        let opposite = ir.sub(zero, sum.1);
        Compensated(sum.0, ir.neg(opposite))
    }
}

impl Monoid for FloatSum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("sum", Scalar::float(self.ty, self.zero())), Field::zero("compensation", self.ty)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let (a, b) = (self.parts(ir, a), self.parts(ir, b));
        if self.trees == Trees::Rounded {
            let term = b.value(ir);
            let sum = a.add(ir, term);
            return vec![sum.0, sum.1];
        }
        let sum = opaque(ir, Op::Add, a.0, b.0);
        let of_b = opaque(ir, Op::Sub, sum, a.0);
        let of_a = opaque(ir, Op::Sub, sum, of_b);
        let lost = vec![opaque(ir, Op::Sub, a.0, of_a), opaque(ir, Op::Sub, b.0, of_b), a.1, b.1];
        vec![sum, pairwise(lost, |a, b| ir.add(a, b))]
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        if self.trees == Trees::Rounded && (self.keeps_sign || ir.is_never_negative_zero(state[0])) {
            return vec![state[0]];
        }
        // Beside an infinity, what was dropped is NaN. Where nothing was, adding it clears the sign of a zero.
        let (zero, dropped) = (ir.int(self.ty, 0), state[1]);
        let dropped = ir.finite_or(dropped, zero);
        vec![ir.add(state[0], dropped)]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let mut terms = tile.values_or(ir, self.zero());
        if !self.keeps_sign && ir.is_for_kernel {
            terms = chain_masked(ir, terms);
        }
        let own = add_up(ir, &terms);
        let sum = state.map_or(Compensated(own, ir.int(self.ty, 0)), |state| self.parts(ir, state).add(ir, own));
        vec![sum.0, sum.1]
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let sum = self.parts(ir, state);
        let sum = if self.trees == Trees::Rounded { sum.settle(ir) } else { sum };
        vec![sum.0, sum.1]
    }

    fn meaning(&self) -> Meaning {
        Meaning::Repeats(Op::Add)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(Op::Add))
    }
}

/// The sum, in this wider type, of `I32` values that fit 16 bits. A tile is added in 32 bits, which is far cheaper.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SmallSum(pub Ty);

impl SmallSum {
    /// The sum of `count` values from `least` to `most`, in the narrowest type that holds it.
    pub fn of(count: u64, (least, most): (i128, i128)) -> SmallSum {
        let [least, most] = [least, most].map(|end| end * i128::from(count));
        SmallSum(match (i32::try_from(least).and(i32::try_from(most)), u32::try_from(least).and(u32::try_from(most))) {
            (Ok(_), _) => Ty::I32,
            (_, Ok(_)) => Ty::U32,
            _ => Ty::I64,
        })
    }
}

impl Monoid for SmallSum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn order(&self) -> Order {
        Order::Free
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::zero("sum", self.0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        vec![ir.add(a[0], b[0])]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let terms = tile.values_or(ir, 0.0);
        let sum = pairwise(terms, |a, b| ir.add(a, b));
        let own = vec![ir.cast(sum, self.0)];
        extended(self, ir, state, own)
    }

    fn meaning(&self) -> Meaning {
        Meaning::Repeats(Op::Add)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(Op::Add))
    }
}
