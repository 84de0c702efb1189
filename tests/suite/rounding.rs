//! Random formulas of exactly rounded operations, against the host's arithmetic to the last bit.
//!
//! A compiler that fuses a product into a sum, regroups or cancels terms, or loses a NaN shows here on ordinary data.
//! A comparison with a tolerance sees that only where something overflows.

use fastrand::Rng;
use fusefold::{DType, Device, HostArray, Program, Spec};

use crate::common::{decode, device, encode, on_every_device, seeds};
use crate::reference::Array;

on_every_device!(each_operation_rounds_by_itself, forms_that_compilers_have_rewritten);

const INPUTS: [&str; 4] = ["x", "y", "z", "w"];
const LENGTH: usize = 512;
const FORMULAS: usize = 12;
const UNJUDGED: f64 = f64::MIN_POSITIVE / 2.0;

/// A formula, and its value at each element. That is `None` after a subnormal, which a device may flush.
#[derive(Clone)]
struct Term {
    text: String,
    values: Vec<Option<f64>>,
}

struct Author {
    rng: Rng,
    dtype: DType,
    /// One operand in so many is a number. Most rewrites need one.
    numbers: u8,
    inputs: Vec<Term>,
    /// The parts of the formula so far, since compilers look for what repeats.
    parts: Vec<Term>,
    tests: Vec<Term>,
    /// The sides of the latest test. A compiler may take a choice between them for an extremum.
    compared: Option<[Term; 2]>,
}

impl Author {
    fn new(mut rng: Rng, dtype: DType) -> Author {
        let largest = if dtype == DType::F32 { f32::MAX.into() } else { f64::MAX };
        let odd = [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.7 * largest, -3.0 * largest.sqrt()];
        let mut input = |name: &str| {
            let mut draw = |at| match rng.usize(..24) {
                kind if at < LENGTH / 2 && kind < odd.len() => odd[kind],
                _ => rng.f64() * 4.0 - 2.0,
            };
            Term { text: name.into(), values: (0..LENGTH).map(|at| rounded(draw(at), dtype)).collect() }
        };
        let (inputs, numbers) = (INPUTS.map(&mut input).into(), rng.choice([2, 5]).unwrap());
        Author { rng, dtype, numbers, inputs, parts: Vec::new(), tests: Vec::new(), compared: None }
    }

    /// `pattern` with its `@`s filled in. `float64` has over twice the digits of `float32`, so rounding twice is harmless.
    fn apply<const N: usize>(&self, pattern: &str, args: [Term; N], op: impl Fn([f64; N]) -> f64) -> Term {
        let value = |at: usize| {
            let operands: Vec<f64> = args.iter().map(|arg| arg.values[at]).collect::<Option<_>>()?;
            rounded(op(operands.try_into().unwrap()), self.dtype)
        };
        let text = args.iter().fold(pattern.to_owned(), |text, arg| text.replacen('@', &arg.text, 1));
        Term { text, values: (0..LENGTH).map(value).collect() }
    }

    fn operand(&mut self, depth: u32) -> Term {
        if self.rng.u8(..self.numbers) > 0 { self.term(depth) } else { self.number() }
    }

    fn number(&mut self) -> Term {
        let number = self.rng.choice([0.0, 0.0, -0.0, 1.0, -1.0, 2.0, 0.1, -3.7, 1e30, f64::INFINITY]).unwrap();
        Term { text: format!("{}({number:?})", self.dtype), values: vec![rounded(number, self.dtype); LENGTH] }
    }

    fn test(&mut self, depth: u32) -> Term {
        if !self.tests.is_empty() && self.rng.u8(..3) > 0 {
            return self.rng.choice(&self.tests).unwrap().clone();
        }
        let sides = [self.term(depth.min(1)), self.operand(0)];
        self.compared = Some(sides.clone());
        let test = match self.rng.u8(..6) {
            0 => self.apply("(@ != @)", sides, |[a, b]| f64::from(a != b)),
            1 => self.apply("(@ >= @)", sides, |[a, b]| f64::from(a >= b)),
            2 => self.apply("(@ > @)", sides, |[a, b]| f64::from(a > b)),
            3 => self.apply("(~(@ > @))", sides, |[a, b]| 1.0 - f64::from(a > b)),
            _ => self.apply("(@ < @)", sides, |[a, b]| f64::from(a < b)),
        };
        self.tests.push(test.clone());
        test
    }

    fn term(&mut self, depth: u32) -> Term {
        let is_reused = !self.parts.is_empty() && self.rng.u8(..10) == 0;
        if is_reused || depth == 0 || self.rng.u8(..10) == 0 {
            return self.rng.choice(if is_reused { &self.parts } else { &self.inputs }).unwrap().clone();
        }
        // Products lie low in the tree, and sums above them, where they could be fused.
        let kind = if depth == 1 && self.rng.bool() { 4 } else { self.rng.u8(..14) };
        let (first, mut pair) = (self.term(depth - 1), None);
        if kind < 11 {
            let mut both = [first.clone(), self.operand(depth - 1)];
            self.rng.shuffle(&mut both);
            pair = Some(both);
        }
        let unless_nan = |op: fn(f64, f64) -> f64| {
            move |[a, b]: [f64; 2]| match () {
                _ if a.is_nan() || b.is_nan() => f64::NAN,
                // Either zero may be the result, so this is made a value that is not judged.
                _ if a == b && a.to_bits() != b.to_bits() => UNJUDGED,
                _ => op(a, b),
            }
        };
        let term = match (kind, pair) {
            (0 | 1, Some(pair)) => self.apply("(@ + @)", pair, |[a, b]| a + b),
            (2 | 3, Some(pair)) => self.apply("(@ - @)", pair, |[a, b]| a - b),
            (4 | 5, Some(pair)) => self.apply("(@ * @)", pair, |[a, b]| a * b),
            (6, Some(pair)) => self.apply("maximum(@, @)", pair, unless_nan(f64::max)),
            (7, Some(pair)) => self.apply("minimum(@, @)", pair, unless_nan(f64::min)),
            (_, Some([a, b])) => {
                let test = self.test(depth - 1);
                let mut arms = match (self.rng.u8(..8), self.compared.take()) {
                    (0, _) => [self.number(), self.number()],
                    (1, Some(sides)) => sides,
                    _ => [a, b],
                };
                self.rng.shuffle(&mut arms);
                let [a, b] = arms;
                self.apply("where(@, @, @)", [test, a, b], |[test, a, b]| if test == 1.0 { a } else { b })
            }
            (11, None) => self.apply("(-@)", [first], |[a]| -a),
            (12, None) => self.apply("abs(@)", [first], |[a]| a.abs()),
            (_, None) => {
                let test = self.test(depth - 1);
                self.apply("(@ * @)", [test, first], |[test, a]| test * a)
            }
        };
        self.parts.push(term.clone());
        term
    }

    fn formula(&mut self) -> Term {
        (self.parts, self.tests) = (Vec::new(), Vec::new());
        let depth = self.rng.u32(1..=3);
        let pair = [self.term(depth), self.term(depth)];
        match self.rng.u8(..3) {
            0 => self.apply("@ + @", pair, |[a, b]| a + b),
            1 => self.apply("@ - @", pair, |[a, b]| a - b),
            _ => self.apply("@ * @", pair, |[a, b]| a * b),
        }
    }
}

fn rounded(value: f64, dtype: DType) -> Option<f64> {
    let is_single = dtype == DType::F32;
    let is_subnormal =
        if is_single { (value as f32).is_subnormal() || value == UNJUDGED } else { value.is_subnormal() };
    (!is_subnormal).then(|| if is_single { f64::from(value as f32) } else { value })
}

fn each_operation_rounds_by_itself(target: &str) {
    let Some(device) = device(target) else { return };
    let float64 = device.limits().is_none_or(|limits| limits.float64);
    let mut wrong = Vec::new();
    for seed in seeds(0..if target == "cpu" { 60 } else { 6 }) {
        let dtype = if float64 && seed % 4 == 3 { DType::F64 } else { DType::F32 };
        let mut author = Author::new(Rng::with_seed(seed), dtype);
        let formulas: Vec<Term> = (0..FORMULAS).map(|_| author.formula()).collect();
        let text: String = formulas.iter().enumerate().map(|(at, term)| format!("r{at} = {}\n", term.text)).collect();
        let mut call = text.parse::<Program>().unwrap().call().on(&device);
        for input in &author.inputs {
            let array = Array::new(dtype, &[LENGTH], input.values.iter().map(|value| value.unwrap()));
            let bytes = encode(&array);
            call = call.bind(
                &input.text,
                device.tensor(HostArray::from_bytes(&bytes, Spec::new(dtype, &array.shape))).unwrap(),
            );
        }
        for (term, (_, output)) in formulas.iter().zip(call.eval().unwrap().iter()) {
            let got = decode(output).unwrap();
            let differs = |&at: &usize| {
                term.values[at]
                    .is_some_and(|it| it.to_bits() != got[at].to_bits() && !(it.is_nan() && got[at].is_nan()))
            };
            wrong.extend((0..LENGTH).find(differs).map(|at| {
                let inputs: Vec<f64> = author.inputs.iter().filter_map(|input| input.values[at]).collect();
                let (text, got, expected) = (&term.text, got[at], term.values[at].unwrap());
                format!("seed {seed}: {text} is {got:e}, not {expected:e}, at the {dtype} {inputs:?}")
            }));
        }
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}

/// Each is compared with the CPU, on every pair of these values.
fn forms_that_compilers_have_rewritten(target: &str) {
    let Some(device) = device(target) else { return };
    const VALUES: [f32; 9] = [0.0, -0.0, 1.0, -1.1, 0.3, 2.4e38, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let (x, y) = (VALUES.repeat(VALUES.len()), VALUES.map(|value| [value; VALUES.len()]).concat());
    let run = |text: &str, device: &Device| {
        let call = text.parse::<Program>().unwrap().bind("x", &x).bind("y", &y).on(device);
        call.eval().unwrap().iter().map(|(_, output)| format!("{:?}", decode(output).unwrap())).collect::<Vec<_>>()
    };
    for text in [
        "return abs(x) >= 0, y * y > -1, -abs(x) <= y * y, x * x + abs(y) >= 0, maximum(x, 0) >= 0, abs(x) + 1 >= 1",
        "return where(x < y, float32(-1), float32(-0.0)), -float32(x > 0), where(x < 0, float32(-1), float32(0))",
        "return x * y - -x, x + 0.1 * x, (x + y) + (3 - x), -(x - y), (x + 1) * x",
        "return 0.1 + where(x < y, 0, 0.1 + x), -3.7 * where(x < y, 2, y * y), (x - y) * where(x < 0, -1, float32(1))",
        "return where(x < 0, x, 0), where(x >= 0, 0, x), where(~(y > 0), -0.0, y), abs(where(x < y, -0.0, float32(9)))",
        "return where(x < y, where(x < y, -1, y), -0.0), -where(x < y, x * y, -1 * y) * (-y * (x * x) * -1)",
        "return (x + (y - 3 * x)) + where(y * y != -3.7, x, y), (where(y > 0, y, 2) + x) * where(y > 0, 0.1, float32(7))",
        "return y * y - 2 * y, -(x * y) * (x * y - y * 0.1), (where(y * y < 0, x * y, -1) + 1) + x",
        "return abs(-abs(y)) + -abs(y), (x + 1) - (x - -1)",
    ] {
        assert_eq!(run(text, &device), run(text, &Device::cpu()), "{text}");
    }
    let is_number: Vec<f64> = x.iter().map(|value| f64::from(!value.is_nan())).collect();
    assert_eq!(run("abs(x) >= 0", &device), [format!("{is_number:?}")]);
}
