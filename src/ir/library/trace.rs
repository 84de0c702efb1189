//! An arithmetic that records what a routine does, as a formula that a dialect can print.

use std::cell::RefCell;
use std::marker::PhantomData;

use rustc_hash::FxHashMap;

use super::number::{Arithmetic, Mode, Word, primitives};
use super::{Routine, Row};
use crate::ir::{Format, Ir, Math, Op, Ty, Val};

/// One of the functions that a routine is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Usual,
    /// Whether the operands need the rare path.
    Test,
    Rare,
}

/// A routine as formulas. Its first leaves are its operands.
#[derive(Default)]
pub struct Trace {
    pub ir: Ir,
    /// A name for each leaf, and its type.
    pub leaves: Vec<(&'static str, Ty)>,
    /// Names for some values.
    pub hints: FxHashMap<Val, &'static str>,
    /// These run in order, before the result is computed.
    pub loops: Vec<Loop>,
}

pub struct Loop {
    pub times: u32,
    pub fields: Vec<Field>,
}

/// A value that a loop carries.
pub struct Field {
    pub first: Val,
    /// The leaf that holds it at the start of a step.
    pub current: usize,
    pub next: Val,
    /// The leaf that holds it after the loop.
    pub last: usize,
}

/// The most steps that are written out, and not as a loop.
const LONGEST_UNROLLED: u32 = 8;

thread_local! {
    /// A number is no more than a `Val`, so that routines can copy it and make one from a literal. This is where it lives.
    static RECORDING: RefCell<(Trace, Mode)> = RefCell::new((Trace::default(), Mode::Fused));
}

fn with_trace<T>(work: impl FnOnce(&mut Trace) -> T) -> T {
    RECORDING.with_borrow_mut(|(trace, _)| work(trace))
}

// Routines inline all that they call, so what they call here must stay out of line to keep the build short.
#[inline(never)]
fn node(op: Op, ty: Ty, args: &[Val]) -> Val {
    with_trace(|trace| trace.ir.make(op, ty, args))
}

#[inline(never)]
fn leaf(name: &'static str, ty: Ty) -> (usize, Val) {
    with_trace(|trace| {
        trace.leaves.push((name, ty));
        (trace.leaves.len() - 1, trace.ir.input(trace.leaves.len() - 1, ty))
    })
}

#[inline(never)]
fn name(value: Val, name: &'static str) {
    with_trace(|trace| _ = trace.hints.entry(value).or_insert(name));
}

/// One path of `R` at the width of `A`, and its result.
pub(super) fn trace<R: Routine, A: Arithmetic>(mode: Mode, path: Path) -> (Trace, Val) {
    let (Row { op, operands, takes, gives, .. }, format) = (R::ROW, A::FORMAT);
    RECORDING.set((Trace::default(), mode));
    let leaves: Vec<Val> = operands.iter().map(|name| leaf(name, takes.ty(format)).1).collect();
    let args = [0, 1, 2].map(|at| Word::<Traced<A>>(node(Op::Bitcast, format.bits, &[leaves[at % leaves.len()]])));
    let result = match (mode, op, path) {
        // The other pinned routines are made of these two.
        (Mode::Pinned, Some(Op::Div), _) => with_trace(|trace| format.divide(&mut trace.ir, leaves[0], leaves[1])),
        (Mode::Pinned, Some(Op::Sqrt), _) => with_trace(|trace| format.root(&mut trace.ir, leaves[0])),
        (.., Path::Usual) => node(Op::Bitcast, gives.ty(format), &[R::usual(args).0]),
        (.., Path::Test) => R::is_rare(args).expect("only a routine with a rare path has a test").0,
        (.., Path::Rare) if const { R::HAS_RARE_PATH } => node(Op::Bitcast, gives.ty(format), &[R::rare(args).0]),
        (.., Path::Rare) => unreachable!("it has no rare path"),
    };
    (with_trace(std::mem::take), result)
}

/// Has the width of `A`.
#[derive(Clone, Copy)]
struct Traced<A>(PhantomData<A>);

macro_rules! record {
    ($($name:ident($($arg:ident: $kind:ident),+) -> $out:ident, $op:expr => $host:expr;)+) => {
        $(#[inline(never)]
        fn $name($($arg: Val),+) -> Val {
            node($op, record!(@type $out), &[$($arg),+])
        })+
    };
    (@type Float) => { A::FORMAT.float };
    (@type Word) => { A::FORMAT.bits };
    (@type Signed) => { A::FORMAT.signed };
    (@type Flag) => { Ty::Bool };
}

impl<A: Arithmetic> Arithmetic for Traced<A> {
    type Float = Val;
    type Word = Val;
    type Signed = Val;
    type Flag = Val;

    const FORMAT: Format = A::FORMAT;
    const CLAMPS_QUICKLY: bool = false;

    #[inline(never)]
    fn mode() -> Mode {
        RECORDING.with_borrow(|(_, mode)| *mode)
    }

    #[inline(never)]
    fn float(value: f64) -> Val {
        with_trace(|trace| trace.ir.float(A::FORMAT.float, value))
    }

    #[inline(never)]
    fn word(value: u64) -> Val {
        with_trace(|trace| trace.ir.int(A::FORMAT.bits, value))
    }

    fn name_float(value: Val, hint: &'static str) {
        name(value, hint);
    }

    fn name_word(value: Val, hint: &'static str) {
        name(value, hint);
    }

    fn repeat<const N: usize>(
        times: u32,
        names: [&'static str; N],
        state: [Word<Self>; N],
        step: impl Fn([Word<Self>; N]) -> [Word<Self>; N],
    ) -> [Word<Self>; N] {
        // Some drivers count every turn of every loop against one limit.
        if times <= LONGEST_UNROLLED {
            return (0..times).fold(state, |state, _| {
                let next = step(state);
                std::array::from_fn(|at| next[at].named(names[at]))
            });
        }
        let [current, last] = [(); 2].map(|()| names.map(|name| leaf(name, A::FORMAT.bits)));
        let next = step(current.map(|leaf| Word(leaf.1)));
        let field =
            |at: usize| Field { first: state[at].0, current: current[at].0, next: next[at].0, last: last[at].0 };
        with_trace(|trace| trace.loops.push(Loop { times, fields: (0..N).map(field).collect() }));
        last.map(|leaf| Word(leaf.1))
    }

    primitives!(record);
}
