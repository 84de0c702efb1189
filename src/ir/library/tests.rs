//! Every routine of floats against its definition, on the host's arithmetic and on the worst that a GPU may have.

use std::marker::PhantomData;

use super::number::primitives;
use super::table::{self, visit_all};
use super::*;
use crate::ir::accuracy::{error, is_defined, least_normal, show, tolerance};
use crate::ir::{Math, eval, samples};

trait Host: Arithmetic<Flag = bool, Float: Float, Word: Into<u64>> {}

impl<A: Arithmetic<Flag = bool, Float: Float, Word: Into<u64>>> Host for A {}

trait Float: Copy {
    fn flushed(self) -> Self;

    /// An ulp off either way, unless it is a power of two, a zero or not finite; or a subnormal, whose ulp is far
    /// coarser than a quick quotient's relative error.
    fn nudged(self) -> Self;
}

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Float for $float {
            fn flushed(self) -> Self {
                if self.is_subnormal() { <$float>::copysign(0.0, self) } else { self }
            }

            fn nudged(self) -> Self {
                match self.to_bits() & ((1 << (<$float>::MANTISSA_DIGITS - 1)) - 1) {
                    fraction if fraction == 0 || self.is_subnormal() => self,
                    fraction if fraction.count_ones() % 2 == 0 => self.next_up(),
                    _ => self.next_down(),
                }
            }
        }
    )+};
}
floats!(f32, f64);

/// How an arithmetic differs from the host's.
trait Habit: Copy + 'static {
    const MODE: Mode;

    fn after<F: Float>(op: Op, result: F) -> F;
}

/// Is pinned, and flushes every subnormal result.
#[derive(Clone, Copy)]
struct Flushing;

impl Habit for Flushing {
    const MODE: Mode = Mode::Pinned;

    fn after<F: Float>(op: Op, result: F) -> F {
        if matches!(op, Op::Add | Op::Sub | Op::Mul) { result.flushed() } else { result }
    }
}

/// Has the quick division of a GPU.
#[derive(Clone, Copy)]
struct Rough;

impl Habit for Rough {
    const MODE: Mode = Mode::Fused;

    fn after<F: Float>(op: Op, result: F) -> F {
        if op == Op::QuickDiv { result.nudged() } else { result }
    }
}

#[derive(Clone, Copy)]
struct With<A, H>(PhantomData<(A, H)>);

macro_rules! delegate {
    ($($name:ident($($arg:ident: $kind:ident),+) -> $out:ident, $op:expr => $host:expr;)+) => {
        $(fn $name($($arg: Self::$kind),+) -> Self::$out {
            delegate!(@ $out $op, A::$name($($arg),+))
        })+
    };
    (@ Float $op:expr, $result:expr) => { H::after($op, $result) };
    (@ $other:ident $op:expr, $result:expr) => { $result };
}

impl<A: Host, H: Habit> Arithmetic for With<A, H> {
    type Float = A::Float;
    type Word = A::Word;
    type Signed = A::Signed;
    type Flag = bool;

    const FORMAT: Format = A::FORMAT;

    fn mode() -> Mode {
        H::MODE
    }

    fn float(value: f64) -> A::Float {
        A::float(value)
    }

    fn word(value: u64) -> A::Word {
        A::word(value)
    }

    primitives!(delegate);
}

type Compute = fn([u64; 3]) -> u64;

/// A routine of floats at one width, on each arithmetic.
struct Forms {
    op: Op,
    ty: Ty,
    host: Compute,
    rough: Compute,
    pinned: Compute,
    flushing: Compute,
}

fn forms<R: Routine, A: Host, Pinned: Host>(op: Op) -> Forms {
    Forms {
        op,
        ty: A::FORMAT.float,
        host: compute::<R, A>,
        rough: compute::<R, With<A, Rough>>,
        pinned: compute::<R, Pinned>,
        flushing: compute::<R, With<Pinned, Flushing>>,
    }
}

impl Visitor for Vec<Forms> {
    fn visit<R: Routine>(&mut self) {
        if let (Some(op), Kind::Float) = (R::ROW.op, R::ROW.takes) {
            self.extend([forms::<R, Single, PinnedSingle>(op), forms::<R, Double, PinnedDouble>(op)]);
        }
    }
}

fn routines() -> Vec<Forms> {
    let mut all = Vec::new();
    visit_all(&mut all);
    all
}

/// The largest error of each routine: on the host, with a rough division, and pinned.
fn check(count: usize) {
    let (samples, mut faults) = ([Ty::F32, Ty::F64].map(|ty| samples::triples(ty, count)), Vec::new());
    for Forms { op, ty, host, rough, pinned, flushing } in routines() {
        let mut worst = [0f64; 3];
        let mut wrong = Vec::new();
        for &args in samples[usize::from(ty == Ty::F64)].iter().filter(|&&args| is_defined(op, args)) {
            // These are defined by their rounding.
            let wide =
                if matches!(op, Op::AddError | Op::FloorDiv | Op::Mod | Op::Div | Op::Sqrt) { ty } else { Ty::F64 };
            let [a, b, _] = args.map(Scalar::to_float);
            let expected =
                if op == Op::Pow { a.powf(b) } else { eval(op, wide, &args.map(|arg| arg.cast(wide))).to_float() };
            let can_pin = is_defined(op.pinned().unwrap(), args);
            let [host, rough, pinned, flushing] =
                [host, rough, pinned, flushing].map(|it| Scalar { ty, bits: it(args.map(|arg| arg.bits)) });
            for (at, found) in [host, rough, pinned].into_iter().enumerate().take(2 + usize::from(can_pin)) {
                let flushes = at == 2 || op == Op::Math(Math::Exp2Flush);
                let is_flushed = found.bits == 0 || op == Op::Math(Math::Logaddexp);
                let is_close = (found.to_float() - expected).abs() <= least_normal(ty) * 1.000_001;
                let error = if flushes && is_flushed && is_close { 0.0 } else { error(op, args, found, expected) };
                worst[at] = worst[at].max(error);
                // Only a device's own exponential has an error that grows with its operand.
                let limit =
                    if matches!(op, Op::Math(Math::Exp | Math::Exp2)) { 3.0 } else { tolerance(op, args, expected) };
                wrong.extend((error > limit).then_some((error, at, args, found, expected)));
            }
            let same = pinned == flushing || pinned.to_float().is_nan() && flushing.to_float().is_nan();
            wrong.extend((can_pin && !same && op != Op::AddError).then_some((
                f64::INFINITY,
                3,
                args,
                flushing,
                pinned.to_float(),
            )));
        }
        println!("{:12} {ty:?} {worst:.2?}", op.name());
        if let Some((error, at, [a, b, _], found, expected)) = wrong.iter().copied().max_by(|a, b| a.0.total_cmp(&b.0))
        {
            let ([a, b, found], form) = ([a, b, found].map(show), ["host", "rough", "pinned", "flushing"][at]);
            let count = wrong.len();
            faults.push(format!(
                "{form} {op:?} of {ty:?} {a}, {b} is {found}, not {expected:?}: {error:.1} ulp ({count} wrong)"
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn routines_keep_their_bounds() {
    check(2000);
}

/// `cargo test --release --lib routines_keep_their_bounds_at_length -- --ignored --nocapture` prints the largest errors.
#[test]
#[ignore = "it takes minutes"]
fn routines_keep_their_bounds_at_length() {
    check(1_000_000);
}

#[test]
fn results_that_a_float_holds_are_exact() {
    let mut cases: Vec<(Op, [f64; 2], f64)> = Vec::new();
    for (base, exponent) in (2..200).flat_map(|base| (1..54).map(move |exponent| (f64::from(base), exponent))) {
        let power = (0..exponent).fold(1.0, |power, _| power * base);
        if power < 2f64.powi(53) {
            cases.extend([
                (Op::Pow, [base, exponent.into()], power),
                (Op::Pow, [base * base, f64::from(exponent) / 2.0], power),
            ]);
            cases.extend((exponent == 3).then_some((Op::Math(Math::Cbrt), [-power, 0.0], -base)));
            cases.extend((base == 10.0).then_some((Op::Math(Math::Log10), [power, 0.0], exponent.into())));
            cases.extend((base == 2.0).then_some((Op::Math(Math::Log2), [power, 0.0], exponent.into())));
            cases.extend((base == 2.0).then_some((Op::Math(Math::Exp2), [exponent.into(), 0.0], power)));
            cases.extend((exponent == 1).then_some((Op::Hypot, [3.0 * base, 4.0 * base], 5.0 * base)));
        }
    }
    cases.extend([Math::Exp, Math::Cos, Math::Cosh, Math::Erfc].map(|function| (Op::Math(function), [0.0; 2], 1.0)));
    cases.extend([Math::Erf, Math::Tanh, Math::Expit].map(|function| (Op::Math(function), [50.0; 2], 1.0)));
    cases.extend([(Op::Math(Math::Expit), [0.0; 2], 0.5), (Op::Math(Math::ModestPow), [1.0, 1.7], 1.0)]);
    for Forms { op, ty, host, rough, pinned, .. } in routines() {
        let fits = |x: f64| Scalar::float(ty, x).to_float() == x;
        for &(_, [a, b], expected) in cases.iter().filter(|case| case.0 == op && fits(case.1[0]) && fits(case.2)) {
            let found =
                [host, rough, pinned].map(|it| Scalar { ty, bits: it([a, b, b].map(|x| Scalar::float(ty, x).bits)) });
            assert_eq!(found.map(Scalar::to_float), [expected; 3], "{op:?} of {ty:?} {a}, {b}");
        }
    }
}

#[test]
fn a_logarithm_needs_only_a_rough_log2() {
    for args in samples::triples(Ty::F32, 20_000) {
        // NVIDIA's is within 2^-22 between a half and 2, and within 2 ulp elsewhere.
        let (x, op) = (args[0].to_float(), Op::Math(Math::Log));
        let rough = (x.log2() + if (0.5..2.0).contains(&x) { 2e-7 } else { 0.0 }) as f32;
        let bits =
            compute::<table::LogFromLog2, With<Single, Rough>>([args[0].bits, rough.nudged().to_bits().into(), 0]);
        assert!(error(op, args, Scalar { ty: Ty::F32, bits }, x.ln()) <= 4.0, "{x:e}");
    }
}

#[test]
fn halves_round_as_the_half_crate_does() {
    for bits in 0..=u16::MAX {
        let near =
            [0, 0xfff, 0x1000, 0x1001].map(|extra| half::f16::from_bits(bits).to_f32().to_bits().wrapping_add(extra));
        let ties = [0x7fff, 0x8000, 0x8001].map(|low| u32::from(bits) << 16 | low);
        for value in near.into_iter().chain(ties).map(f32::from_bits).filter(|value| !value.is_nan()) {
            let args = [value.to_bits().into(); 3];
            assert_eq!(
                compute::<table::Float16Bits, Single>(args),
                u64::from(half::f16::from_f32(value).to_bits()),
                "{value:e}"
            );
            assert_eq!(
                compute::<table::Bfloat16Bits, Single>(args),
                u64::from(half::bf16::from_f32(value).to_bits()),
                "{value:e}"
            );
        }
    }
}
