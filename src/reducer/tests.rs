//! The monoid laws, and what each reducer declares, for every reducer but a user's own.

use super::masked::Masked;
use super::moments::{Anchor, Moments, Powers, Statistic};
use super::*;
use crate::bind::{ComplexProduct, ComplexRecurrence};

/// A reducer's arguments for a value at a place.
type Arguments = fn(f64, usize) -> Vec<Scalar>;

/// Each reducer, with a way to draw its arguments from a number and its place.
fn reducers() -> Vec<(Reducer, Arguments)> {
    fn single(value: f64) -> Scalar {
        Scalar::float(Ty::F32, value)
    }
    let float: fn(f64, usize) -> Vec<Scalar> = |value, _| vec![single(value)];
    let integer: fn(f64, usize) -> Vec<Scalar> = |value, _| vec![Scalar::float(Ty::I32, value * 9.0)];
    let placed: fn(f64, usize) -> Vec<Scalar> =
        |value, at| vec![single(value.round()), Scalar::int(Ty::U32, at as i128)];
    let masked: fn(f64, usize) -> Vec<Scalar> = |value, at| vec![Scalar::bool(at % 3 > 0), single(value + 100.0)];
    let weighed: fn(f64, usize) -> Vec<Scalar> = |value, at| {
        [vec![Scalar::bool(true)], [(at % 4) as f64, 1.5, value, value * value].map(single).into()].concat()
    };
    let sums = [vec![], vec![1], vec![1, 1]].map(|variables| Statistic::Sum(Powers::of(variables)));
    let mut moments = Moments::new(Ty::F32, vec![Anchor::Peak, Anchor::Mean], sums.into());
    moments.weighted = true;
    let mut all = vec![
        (Reducer::new(FloatSum::of(Ty::F32, 9)), float),
        (Reducer::new(FloatSum::of(Ty::F32, 1 << 30)), float),
        (Reducer::new(FloatSum::running(Ty::F32)), float),
        (Reducer::new(ExactSum(Ty::F32)), float),
        (Reducer::new(Product(Ty::F32)), float),
        (Reducer::new(UnscaledProduct(Ty::F32)), float),
        (Reducer::new(Norm(Ty::F32)), float),
        (Reducer::new(LogSumExp(Ty::F32)), float),
        (Reducer::new(SmallSum(Ty::I64)), integer),
        (Reducer::new(Variance::new(Ty::F32)), masked),
        (Reducer::new(Centred(moments)), weighed),
    ];
    all.extend(
        [Op::Add, Op::Mul, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor]
            .map(|op| (Reducer::new(Operator(op, Ty::I32)), integer)),
    );
    all.extend([Op::Min, Op::Max].map(|op| (Reducer::new(ArgExtremum { op, value: Ty::F32, index: Ty::U32 }), placed)));
    let step: Arguments = |value, at| vec![single(if at == 7 { 0.0 } else { value / 3.0 }), single(value.sin())];
    let pair: Arguments = |value, _| vec![single(value.cos()), single(1.1 * value.sin())];
    let pairs: Arguments = |value, _| [value.cos() / 1.1, value.sin(), value, 0.5].map(single).into();
    let sized: Arguments = |value, _| vec![Scalar::int(Ty::U32, 99), single(value)];
    let (norm, variance) = (Reducer::new(Norm(Ty::F32)), Reducer::new(Variance::new(Ty::F32)));
    let doubly: Arguments = |value, at| vec![Scalar::bool(at != 1), Scalar::bool(true), single(value + 100.0)];
    all.extend([
        (recurrence(|_, gain| gain), step),
        (recurrence(|ir, _| ir.float(Ty::F32, -0.5)), |value, _| vec![single(-0.5), single(value)]),
        (Reducer::new(Backwards(recurrence(|_, gain| gain))), step),
        (Reducer::new(ComplexProduct(Ty::F32)), pair),
        (Reducer::new(ComplexRecurrence(Ty::F32)), pairs),
        (Reducer::new(Masked(variance.clone())), doubly),
        (norm.ragged(), sized),
        (Reducer::new(Selected(variance, 0)), masked),
        (Reducer::new(Partial(Reducer::new(Operator(Op::Max, Ty::F32)))), float),
        (Reducer::new(Merging(Reducer::new(Operator(Op::Max, Ty::F32)))), float),
    ]);
    all
}

/// The recurrence whose gain is this formula of an unknown.
fn recurrence(formula: fn(&mut Ir, Val) -> Val) -> Reducer {
    let mut ir = Ir::default();
    let unknown = ir.input(0, Ty::F32);
    let gain = formula(&mut ir, unknown);
    Reducer::new(Recurrence::of(&ir, gain))
}

/// The weighted variance from some moments, which does not depend on where their references ended up.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Centred(Moments);

impl Monoid for Centred {
    halves::same_state!();

    fn name(&self) -> &'static str {
        "centred"
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        self.0.fold(ir, state, tile)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let sums = self.0.finish(ir, state);
        let [mean, square] = [1, 2].map(|power| ir.div(sums[power], sums[0]));
        let excess = ir.mul(mean, mean);
        vec![ir.sub(square, excess)]
    }
}

/// Evaluates formulas over some elements. Their arguments are leaves, so that no state passes for a settled one.
struct Bench {
    ir: Ir,
    leaves: Vec<Scalar>,
    elements: Vec<Vec<Val>>,
}

impl Bench {
    fn results(&mut self, reducer: &Reducer, state: &[Val]) -> Vec<Scalar> {
        let settled = reducer.settle(&mut self.ir, state);
        let results = reducer.finish(&mut self.ir, &settled);
        self.evaluate(&results)
    }

    fn evaluate(&self, values: &[Val]) -> Vec<Scalar> {
        self.ir.extract(values).evaluate(|leaf| self.leaves[leaf])
    }
}

/// Does each step at once, with the arguments of the first element standing for those of each.
impl Steps for Bench {
    fn ir(&mut self) -> &mut Ir {
        &mut self.ir
    }

    fn repeat(&mut self, op: Op, value: Val) -> Val {
        let (formula, arity) = (self.ir.extract(&[value]), self.elements[0].len());
        let at = |element: usize| formula.evaluate(|leaf| self.leaves[element * arity + leaf])[0];
        let total = (0..self.elements.len()).map(at).reduce(|a, b| crate::ir::eval(op, a.ty, &[a, b]));
        self.ir.constant(total.unwrap())
    }

    fn count(&mut self, condition: Val, ty: Ty) -> Val {
        let each = self.ir.cast(condition, ty);
        self.repeat(Op::Add, each)
    }
}

#[test]
fn every_grouping_and_order_gives_the_same_results() {
    let mut rng = fastrand::Rng::with_seed(3);
    for (reducer, draw) in reducers().into_iter().flat_map(|it| vec![it; 20]) {
        let mut bench = Bench { ir: Ir::default(), leaves: Vec::new(), elements: Vec::new() };
        for at in 0..rng.usize(3..24) {
            let args = draw(rng.f64() * 6.0 - 3.0, at);
            bench
                .elements
                .push(args.iter().zip(bench.leaves.len()..).map(|(arg, leaf)| bench.ir.input(leaf, arg.ty)).collect());
            bench.leaves.extend(args);
        }
        let (ir, valid) = (&mut bench.ir, Scalar::bool(true));
        let lifted: Vec<State> = bench.elements.iter().map(|args| reducer.lift(ir, args)).collect();
        let (identity, mut shuffled) = (reducer.identity(ir), lifted.clone());
        if reducer.order() != Order::Matters {
            rng.shuffle(&mut shuffled);
        }
        let elements =
            bench.elements.iter().map(|args| Element { args: args.clone(), valid: ir.constant(valid) }).collect();
        let mut tile = Tile { elements, ascending: true };
        tile.elements.push(Element { valid: ir.bool(false), ..tile.elements[0].clone() });
        let ways = [
            ("from the left", lifted.iter().fold(identity.clone(), |a, b| reducer.merge(ir, &a, b))),
            ("from the right", lifted.iter().rfold(identity.clone(), |b, a| reducer.merge(ir, a, &b))),
            ("as a tree", pairwise(lifted, |a, b| reducer.merge(ir, &a, &b))),
            ("shuffled", pairwise(shuffled, |a, b| reducer.merge(ir, &a, &b))),
            ("as a tile", reducer.fold(ir, None, &tile)),
            ("as a tile after none", reducer.fold(ir, Some(&identity), &tile)),
        ];
        let mut outcomes: Vec<_> = ways.iter().map(|(way, state)| (*way, bench.results(&reducer, state))).collect();
        let first = bench.elements[0].clone();
        outcomes.extend(reducer.in_steps(&mut bench, &first).map(|results| ("in steps", bench.evaluate(&results))));
        for (way, results) in &outcomes {
            for (got, expected) in results.iter().zip(&outcomes[0].1) {
                let near = (got.to_float() - expected.to_float()).abs() <= 2e-5 * expected.to_float().abs().max(1.0);
                assert!(
                    got == expected || reducer.order() != Order::Free && near,
                    "{reducer:?} {way}: {got:?}, not {expected:?}"
                );
            }
        }
    }
}

#[test]
fn reducers_are_equal_only_if_they_are_the_same() {
    let (these, those) = (reducers(), reducers());
    for (at, (this, _)) in these.iter().enumerate() {
        assert_eq!(those.iter().filter(|(that, _)| that == this).count(), 1, "{this:?}");
        assert_eq!(*this, those[at].0);
    }
}
