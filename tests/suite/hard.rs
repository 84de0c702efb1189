//! Rewritten programs against the same as written, on data built to hurt.
//!
//! Each reduction of a random program is checked by itself. Its summand is evaluated here, element by element, from the
//! program's own earlier results: in float32 as a device would, and in float64 to see how much that rounds.

use std::ops::Div;
use std::rc::Rc;

use fastrand::Rng;
use fusefold::{Device, Program, Schedule};

use crate::common::{device, on_every_device, seeds};

on_every_device!(rewrites_agree_with_formulas_as_written, ordinary_data_passes_the_check, long_sums_and_products);

const INF: f32 = f32::INFINITY;
/// Too long for a row to be visited again instead.
const LENGTH: usize = 2600;
/// Seeds where moving a running reference leaves more noise than the formula as written has.
const NOISY: [u64; 9] = [28_914, 29_004, 209_236, 212_071, 308_422, 318_819, 405_764, 603_650, 933_415];
/// Seeds where NVIDIA's Vulkan would regroup the factors of a product, in a formula and in a division; or fuse a product
/// into a difference of two `where`s.
const REGROUPED: [u64; 5] = [1_200_610, 1_200_039, 1_200_651, 2_700_104, 2_950_139];
const INPUTS: [&str; 3] = ["x", "y", "w"];

#[derive(Clone)]
enum Formula {
    Input(usize),
    Earlier(usize),
    Number(f32),
    Call(&'static str, Rc<[Formula]>),
}

use Formula::{Earlier, Input, Number};

fn call<const N: usize>(name: &'static str, args: [Formula; N]) -> Formula {
    Formula::Call(name, args.into())
}

/// How each operation rounds, by what factor an exponential is out, and how a quotient is taken.
type Rounding = (fn(f64) -> f64, f64, fn(f64, f64) -> f64);

impl Formula {
    fn text(&self) -> String {
        match self {
            Input(at) => INPUTS[*at].into(),
            Earlier(at) => format!("r{at}"),
            Number(value) => format!("{:?}", f64::from(*value)),
            Formula::Call("where", args) => format!("where(w > 0, {}, 0)", args[0].text()),
            Formula::Call(name, args) if args.len() == 1 => format!("{name}({})", args[0].text()),
            Formula::Call(name, args) => format!("({} {name} {})", args[0].text(), args[1].text()),
        }
    }

    fn value(&self, inputs: [f32; 3], earlier: &[f64], rounding: Rounding) -> f64 {
        let round = rounding.0;
        let (name, args) = match self {
            Input(at) => return round(inputs[*at].into()),
            Earlier(at) => return round(earlier[*at]),
            Number(value) => return f64::from(*value),
            Formula::Call(name, args) => (*name, args),
        };
        let arg = |at: usize| args[at].value(inputs, earlier, rounding);
        round(match name {
            "+" => arg(0) + arg(1),
            "-" => arg(0) - arg(1),
            "*" => arg(0) * arg(1),
            "/" => rounding.2(arg(0), arg(1)),
            "square" => arg(0).powi(2),
            "sqrt" => arg(0).sqrt(),
            "abs" => arg(0).abs(),
            "exp" => arg(0).exp() * rounding.1,
            "log" => arg(0).ln(),
            "where" if inputs[2] > 0.0 => arg(0),
            _ => 0.0,
        })
    }
}

/// The reductions so far, and random choices of more.
struct Author {
    rng: Rng,
    reductions: Vec<(&'static str, Formula)>,
}

impl Author {
    fn reduce(&mut self, name: &'static str, of: Formula) -> Formula {
        self.reductions.push((name, of));
        Earlier(self.reductions.len() - 1)
    }

    fn mean(&mut self, of: Formula) -> Formula {
        call("/", [self.reduce("sum", of), Number(LENGTH as f32)])
    }

    fn distance(&mut self, variable: usize) -> Formula {
        let reference = match self.rng.u8(..6) {
            0 => self.reduce("min", Input(variable)),
            1 => self.reduce("max", Input(variable)),
            2 | 3 => self.mean(Input(variable)),
            _ => call("/", [self.reduce("sum", call("*", [Input(2), Input(variable)])), self.reduce("sum", Input(2))]),
        };
        call("-", [Input(variable), reference])
    }

    fn scaled(&mut self, variable: usize) -> Formula {
        let distance = self.distance(variable);
        let scaled = match self.rng.u8(..8) {
            0 => call("/", [distance.clone(), call("sqrt", [self.mean(call("square", [distance]))])]),
            1 => call(
                "/",
                [distance, call("-", [self.reduce("max", Input(variable)), self.reduce("min", Input(variable))])],
            ),
            2 => call("*", [distance, Number([1e-12, -3.0, 1e15][self.rng.usize(..3)])]),
            3 => call("/", [distance, Input(2)]),
            _ => return distance,
        };
        if self.rng.u8(..4) == 0 { call("-", [scaled, Number(1.0)]) } else { scaled }
    }

    fn exponential(&mut self) -> Formula {
        let (distance, rate) = (self.distance(0), [1.0, 1.0, -1.0, 0.01, -30.0][self.rng.usize(..5)]);
        let power = call("exp", [call("*", [distance, Number(rate)])]);
        if self.rng.bool() { call("/", [power.clone(), self.reduce("sum", power)]) } else { power }
    }

    fn term(&mut self) -> Formula {
        let (x, y) = (self.scaled(0), self.rng.usize(..2));
        let mut term = match self.rng.u8(..8) {
            0 => x,
            1 => call("square", [x]),
            2 => call("*", [call("square", [x.clone()]), x]),
            3 => call("square", [call("square", [x])]),
            4 => call("*", [x, self.scaled(y)]),
            5 => call("*", [x, Input(1)]),
            6 => call("log", [self.exponential()]),
            _ => Input(1),
        };
        for _ in 0..self.rng.u8(1..3) {
            term = match self.rng.u8(..7) {
                0 => call("*", [Input(2), term]),
                1 => call("*", [call("/", [Input(2), self.reduce("sum", Input(2))]), term]),
                2 => call("where", [term]),
                3 => call("*", [self.exponential(), term]),
                _ => term,
            };
        }
        term
    }

    fn program(seed: u64) -> Vec<(&'static str, Formula)> {
        let mut author = Author { rng: Rng::with_seed(seed), reductions: Vec::new() };
        let (name, of) = match author.rng.u8(..10) {
            0 => ("max", call("abs", [author.scaled(0)])),
            1 => (["min", "var", "norm"][author.rng.usize(..3)], author.scaled(0)),
            2 => ("sum", call(["+", "-"][author.rng.usize(..2)], [author.term(), author.term()])),
            _ => ("sum", author.term()),
        };
        author.reduce(name, of);
        author.reductions
    }
}

fn normal(rng: &mut Rng) -> f32 {
    (0..4).map(|_| rng.f32() - 0.5).sum::<f32>() * 1.7
}

fn hard_values(rng: &mut Rng) -> Vec<f32> {
    let scale = [1.0, 1.0, 1.0, 40.0, 1e-10, 1e9, 1e-30, 1e30][rng.usize(..8)];
    let (offset, kind, period) = ([0.0, 0.0, 3.0, 1e4, -3e6][rng.usize(..5)], rng.u8(..9), rng.usize(2..70));
    let value = |at: usize| match kind {
        0 => at as f32 / 100.0,
        1 => 0.1,
        2 => at.is_multiple_of(period) as u8 as f32 * normal(rng),
        3 => (at % period) as f32 - (period - 1) as f32 / 2.0,
        4 => normal(rng).powi(3).exp(),
        5 => (at < LENGTH / 2) as u8 as f32 * rng.f32(),
        _ => normal(rng),
    };
    let mut values: Vec<f32> = (0..LENGTH).map(value).map(|value| (value + offset) * scale).collect();
    let start = [0, rng.usize(..LENGTH)][rng.usize(..2)];
    let spoilt = start..LENGTH.min(start + [1, 1, 300][rng.usize(..3)]);
    if let Some(&planted) = [-9999.0 * scale, 1e4 * scale, 0.0, f32::MIN, -INF, INF, f32::NAN].get(rng.usize(..20)) {
        values[spoilt].fill(planted);
    }
    values
}

fn hard_weights(rng: &mut Rng, x: &[f32]) -> Vec<f32> {
    let (scale, kind) = ([1.0, 1.0, 1.0, 2e-27, 2e30][rng.usize(..5)], rng.u8(..10));
    let (centre, chosen) = (rng.usize(..LENGTH), x[rng.usize(..LENGTH)]);
    let weight = |at: usize| match kind {
        0 | 1 => rng.bool() as u8 as f32,
        2 => (at < centre) as u8 as f32,
        3 => (-((at as f32 - centre as f32) / 9.0).powi(2)).exp(),
        4 => 10f32.powf(rng.f32() * 16.0 - 8.0),
        5 => (x[at] <= chosen) as u8 as f32,
        6 => (at == centre) as u8 as f32,
        7 => normal(rng),
        _ => rng.f32() + 0.01,
    };
    (0..LENGTH).map(weight).map(|weight| weight * scale).collect()
}

fn single(value: f64) -> f64 {
    (value as f32).into()
}

/// Some devices flush subnormals.
fn flushed(value: f64) -> f64 {
    if single(value).abs() < f32::MIN_POSITIVE.into() { 0.0 * value } else { single(value) }
}

/// A quotient as WGSL takes it, by a reciprocal in two parts. In a tiny one, the low part's share is flushed.
fn in_two_parts(a: f64, b: f64) -> f64 {
    let high = f64::from_bits(b.recip().to_bits() >> 29 << 29);
    if flushed(a / b - a * high) == 0.0 { a * high } else { a / b }
}

/// Why `got` is not the reduction `name` of a formula, if it is not.
fn fault(name: &str, of: &Formula, data: &[Vec<f32>; 3], earlier: &[f64], got: f64, may_flush: bool) -> Option<String> {
    let elements = |earlier: &[f64], rounding: Rounding| -> Vec<f64> {
        (0..LENGTH).map(|at| of.value(data.each_ref().map(|input| input[at]), earlier, rounding)).collect()
    };
    let exact = elements(earlier, (|value| value, 1.0, f64::div));
    let roundings: [Rounding; 3] = [(single, 1.0, f64::div), (flushed, 1.0, f64::div), (flushed, 1.0, in_two_parts)];
    let written: Vec<_> = roundings[..2 + usize::from(may_flush)].iter().map(|&it| elements(earlier, it)).collect();
    // The logarithm of an exponential near 1 shows an ulp of that in full.
    let rough =
        if of.text().contains("log") { &elements(earlier, (|value| value, 1.0 + 1.2e-7, f64::div)) } else { &exact };
    // Where the formula rounds much, or feels the rounding of an earlier sum much, so may the rewrite. The sums
    // move each way in turn, or a weighted mean would stay where it is.
    let nudged: Vec<f64> = earlier.iter().zip([1e-6, -1e-6].iter().cycle()).map(|(sum, by)| sum * (1.0 + by)).collect();
    let nudged = elements(&nudged, (|value| value, 1.0, f64::div));
    let nudged = if of.text().contains("y - ") && of.text().contains("x - ") { &nudged } else { &exact };
    let errors: Vec<f64> = (0..LENGTH)
        .map(|at| {
            written.iter().chain([nudged, rough]).map(|it| (it[at] - exact[at]).abs()).filter(|it| it.is_finite()).sum()
        })
        .collect();
    let tolerance = if of.text().contains("exp") { 5e-5 } else { 8e-6 };
    let allows = |terms: &Vec<f64>| {
        let (largest, error) =
            (terms.iter().fold(0f64, |most, it| most.max(it.abs())), errors.iter().copied().fold(0.0, f64::max));
        let (total, magnitude): (f64, f64) = (terms.iter().sum(), terms.iter().map(|term| term.abs()).sum());
        let squares = |about: f64| terms.iter().map(|term| (term - about).powi(2)).sum::<f64>();
        let (expected, slack) = match name {
            _ if terms.iter().any(|term| term.is_nan()) => (f64::NAN, 0.0),
            "min" => (terms.iter().copied().fold(f64::INFINITY, f64::min), tolerance * largest + 4.0 * error),
            "max" => (terms.iter().copied().fold(f64::NEG_INFINITY, f64::max), tolerance * largest + 4.0 * error),
            "norm" => (squares(0.0).sqrt(), tolerance * squares(0.0).sqrt() + 200.0 * error + 1e-36),
            "var" if largest.is_finite() && squares(0.0) > 1e38 => return true,
            "var" => {
                // Even `float64` loses a tiny distance beside an offset, where a rewrite keeps it.
                let (variance, error) =
                    (squares(total / LENGTH as f64) / LENGTH as f64, error + f64::EPSILON * largest);
                (variance, tolerance * variance + 8.0 * error * (variance.sqrt() + error) + 1e-37)
            }
            // Whether a partial sum overflows depends on the order.
            _ if terms.iter().filter(|term| term.is_finite()).map(|term| term.abs()).sum::<f64>() > 1e38 => {
                return true;
            }
            _ => (
                total,
                tolerance * magnitude + 4.0 * errors.iter().sum::<f64>() + if magnitude > 0.0 { 2e-38 } else { 0.0 },
            ),
        };
        got == single(expected)
            || got.is_nan() && expected.is_nan()
            || expected.is_finite() && (got - expected).abs() <= slack
    };
    // A sum may take its products in unrounded, as BLAS does. One that is out of range is then no infinity of its own.
    let overflows_unrounded = || {
        let Formula::Call("*", factors) = of else { return false };
        let factor = |of: &Formula, at: usize| {
            of.value(data.each_ref().map(|input| input[at]), earlier, (single, 1.0, f64::div))
        };
        let products = (0..LENGTH).map(|at| (factor(&factors[0], at) * factor(&factors[1], at)).abs());
        let magnitude: f64 = products.sum();
        name == "sum" && got.is_infinite() && magnitude.is_finite() && magnitude > 1e38
    };
    (!written.iter().any(allows) && !overflows_unrounded())
        .then(|| format!("{got:e}, where the terms add to {:e}", written[0].iter().sum::<f64>()))
}

fn rewrites_agree_with_formulas_as_written(target: &str) {
    let Some(device) = device(target) else { return };
    let (seeds, trials) = if target == "cpu" { (seeds(0..60), 3) } else { (seeds(100..103), 12) };
    let (mut wrong, mut rewritten, may_flush) = (Vec::new(), 0, matches!(target, "wgpu" | "webgpu"));
    let known: &[u64] = match target {
        "cpu" => &NOISY,
        "wgpu" if seeds.start == 100 => &REGROUPED,
        _ => &[],
    };
    for seed in seeds.clone().chain(known.iter().copied()) {
        let (reductions, mut rng) = (Author::program(seed), Rng::with_seed(!seed));
        let line = |(at, (name, of)): (usize, &(&str, Formula))| {
            format!("r{at} = {name}({}, axis=1, keepdims=True)\n", of.text())
        };
        let text: String = reductions.iter().enumerate().map(line).collect();
        let (program, pins): (Program, _) = (text.parse().unwrap(), Schedule::default());
        let pins = if rng.bool() { pins.local_size(32).groups(6) } else { pins };
        for trial in 0..trials {
            // The second row is easy, so that a fault which leaks between rows shows there.
            let x = hard_values(&mut rng);
            let hard = [x.clone(), hard_values(&mut rng), hard_weights(&mut rng, &x)];
            let easy = [(); 3].map(|()| (0..LENGTH).map(|_| rng.f32() + 0.1).collect::<Vec<_>>());
            let bind = |call: fusefold::Call<'static>, at: usize| {
                call.bind(
                    INPUTS[at],
                    device.tensor([&hard[at][..], &easy[at]].concat()).unwrap().reshape([2, LENGTH]).unwrap(),
                )
            };
            let call = (0..3).fold(program.call().on(&device).schedule(pins), bind);
            rewritten +=
                u64::from(trial == 0 && call.explain().unwrap().to_string().contains("the formula as written"));
            let outputs: Vec<Vec<f32>> =
                call.eval().unwrap().iter().map(|(_, tensor)| tensor.to_vec().unwrap()).collect();
            for (row, data) in [&hard, &easy].into_iter().enumerate() {
                let results: Vec<f64> = outputs.iter().map(|output| output[row].into()).collect();
                // WGSL may take a subnormal for zero even in a comparison.
                let seen = data.each_ref().map(|input| input.iter().map(|&it| flushed(it.into()) as f32).collect());
                for (at, (name, of)) in reductions.iter().enumerate() {
                    let fault_on = |data| fault(name, of, data, &results, results[at], may_flush);
                    let found = fault_on(data).filter(|_| !may_flush || fault_on(&seen).is_some());
                    wrong.extend(
                        found.map(|why| format!("seed {seed}, trial {trial}, row {row}: r{at} is {why}, in\n{text}")),
                    );
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong[..wrong.len().min(20)].join("\n"));
    assert!(3 * rewritten >= seeds.end - seeds.start, "only {rewritten} programs were rewritten with a check");
}

fn value(device: &Device, text: &str, x: Vec<f32>) -> f64 {
    let mut rng = Rng::with_seed(1);
    let y: Vec<f32> = x.iter().map(|_| normal(&mut rng) + 3.0).collect();
    let w: Vec<f32> = x.iter().map(|_| rng.bool() as u8 as f32).collect();
    let program: Program = text.parse().unwrap();
    program.bind("x", &x).bind("y", &y).bind("w", &w).on(device).eval().unwrap().item::<f32>().unwrap().into()
}

fn ordinary_data_passes_the_check(target: &str) {
    let Some(device) = device(target) else { return };
    let mut rng = Rng::with_seed(2);
    let offset: Vec<f32> = (0..70_001).map(|_| 1e5 + normal(&mut rng)).collect();
    let logits: Vec<f32> = (0..70_001).map(|at| if at % 700 < 300 { -INF } else { 9.0 * normal(&mut rng) }).collect();
    let kurtosis =
        "_m = sum(w * x) / sum(w); _s = sqrt(sum(w * (x - _m) ** 2) / sum(w)); sum(w * ((x - _m) / _s) ** 4)";
    let (before, skew) = (device.counters().fallbacks, "mean(((x - mean(x)) / std(x)) ** 3)");
    for (text, x) in [
        (kurtosis, &offset),
        (skew, &offset),
        ("sum((x - mean(x)) * (y - mean(y)))", &offset),
        ("sum(w * (x - sum(w * x) / sum(w)) * (y - mean(y)))", &offset),
        ("sum(w * log_softmax(x))", &offset),
        ("-sum(softmax(x) * log_softmax(x))", &offset),
        ("sum(softmax(x) * y)", &logits),
    ] {
        assert!(value(&device, text, x.clone()).is_finite());
        assert_eq!(device.counters().fallbacks, before, "{text}");
    }
    assert!(value(&device, skew, logits).is_nan());
    assert_eq!(device.counters().fallbacks, before + 1);
}

fn long_sums_and_products(target: &str) {
    let Some(device) = device(target) else { return };
    // At every level of any tree, a small term meets the large one and is lost unless the tree compensates.
    let mut x = vec![0f32; 1 << 22];
    (0..22).for_each(|bit| x[1 << bit] = 2f32.powi(-24));
    x[0] = 1.0;
    assert!((value(&device, "sum(x)", x) - 1.0 - 22.0 * 2f64.powi(-24)).abs() < 1e-6);

    let mut rng = Rng::with_seed(3);
    let near_one: Vec<f32> = (0..100_001).map(|_| 1.0 + 1e-4 * normal(&mut rng)).collect();
    let product: f64 = near_one.iter().map(|&factor| f64::from(factor)).product();
    assert!((value(&device, "prod(x)", near_one) / product - 1.0).abs() < 1e-6);
    assert_eq!(value(&device, "prod(x)", [2.0, 0.5].repeat(50_000)), 1.0);
    assert_eq!(value(&device, "prod(x)", (0..1000).map(|at| at as f32).collect()), 0.0);
    assert_eq!(value(&device, "prod(x)", [[2f32.powi(100); 500], [-(2f32.powi(-100)); 500]].concat()), 1.0);
    assert_eq!(value(&device, "prod(x)", vec![-1e30; 999]), f64::NEG_INFINITY);
    assert!(value(&device, "prod(x)", [[INF; 500], [0.0; 500]].concat()).is_nan());

    for length in [2, 999, 70_001] {
        let x: Vec<f32> = (0..length).map(|at| if at == 1 { 0.0 } else { -30.0 }).collect();
        let rest = (length - 1) as f64 * (-30f64).exp();
        assert!((value(&device, "logsumexp(x)", x.clone()) / rest.ln_1p() - 1.0).abs() < 1e-5);
        assert!((value(&device, "log_softmax(x)[1]", x) / rest.ln_1p() + 1.0).abs() < 1e-5);
        assert_eq!(value(&device, "var(x)", vec![1.234_567e30; length]), 0.0);
    }
}

#[test]
fn a_norm_about_an_earlier_result_does_not_underflow_with_its_squares() {
    let x: Vec<f32> = (0..1 << 20).map(|at| [1e-30, 3e-30][at % 2]).collect();
    for (reference, expected) in [("mean(x)", 1024e-30), ("min(x)", 1024e-30 * 2f64.sqrt())] {
        let program: Program = format!("norm(x - {reference})").parse().unwrap();
        let norm = f64::from(program.bind("x", &x).eval().unwrap()[0].to_vec::<f32>().unwrap()[0]);
        assert!((norm / expected - 1.0).abs() < 1e-5, "{norm} about {reference}");
    }
}

#[test]
fn a_long_norm_is_scaled_only_where_its_squares_leave_the_range() {
    let device = Device::open("cpu").unwrap();
    for size in [1.0, -1e-9, 1e15, 1e-21, 1e-30, 1e17, -1e30, 0.0, INF] {
        let (norm, expected) = (value(&device, "norm(x)", vec![size; 1 << 20]), 1024.0 * f64::from(size.abs()));
        assert!(norm == expected || (norm / expected - 1.0).abs() < 1e-6, "{norm} for {size}");
    }
    let plan = "norm(x)".parse::<Program>().unwrap().bind("x", vec![1f32; 1 << 20]).explain().unwrap();
    assert!(plan.passes == 1 && plan.stages.iter().any(|stage| stage.fallback), "{plan}");
}

/// Each line has its runs of one factor, and then ones. Powers of two make the right products plain to see.
#[test]
fn a_running_product_is_scaled_only_where_it_strays_far() {
    const LENGTH: usize = 30_011;
    let (device, program) = (Device::open("cpu").unwrap(), "cumprod(x)".parse::<Program>().unwrap());
    let lines: [(&[(i32, usize)], u64); 5] = [
        (&[(1, 399), (-1, 798), (1, 400)], 0),
        (&[(100, 12), (-100, 12)], 1),
        (&[(-100, 12), (0, 20_000), (100, 12)], 1),
        (&[(-120, 4), (120, 9), (-120, 5)], 1),
        (&[(0, 9000), (-1, 1070), (1, 1073)], 1),
    ];
    for (runs, fallbacks) in lines {
        let powers = runs.iter().flat_map(|&(power, count)| vec![power; count]).chain([0; LENGTH]).take(LENGTH);
        let (x, before): (Vec<f32>, _) =
            (powers.clone().map(|it| 2f32.powi(it)).collect(), device.counters().fallbacks);
        let products = program.bind("x", &x).on(&device).eval().unwrap()[0].to_vec::<f32>().unwrap();
        let mut total = 0;
        for (at, power) in powers.enumerate() {
            total += power;
            assert_eq!(products[at], 2f64.powi(total.clamp(-200, 200)) as f32, "at {at} of {runs:?}");
        }
        assert_eq!(device.counters().fallbacks - before, fallbacks, "{runs:?}");
    }
    for (middle, last) in [(0.0, -0.0), (-INF, INF), (f32::NAN, f32::NAN)] {
        let before = device.counters().fallbacks;
        let products =
            program.bind("x", vec![3.0, middle, -2.0]).on(&device).eval().unwrap()[0].to_vec::<f32>().unwrap();
        assert_eq!(format!("{products:?}"), format!("{:?}", [3.0, middle, last]));
        assert_eq!(device.counters().fallbacks - before, u64::from(middle != 0.0));
    }
}

#[test]
fn a_running_product_of_float64_keeps_its_range_and_its_digits() {
    let (device, program) = (Device::open("cpu").unwrap(), "cumprod(x)".parse::<Program>().unwrap());
    let run = |x: &Vec<f64>| {
        let before = device.counters().fallbacks;
        let products = program.bind("x", x).on(&device).eval().unwrap()[0].to_vec::<f64>().unwrap();
        (products, device.counters().fallbacks - before)
    };
    let two = |power| 2f64.powi(power);
    for (x, expected, fallbacks) in [
        (vec![3.0, 0.0, -2.0], vec![3.0, 0.0, -0.0], 0),
        (vec![two(-140), two(300), 3.0], vec![two(-140), two(160), 3.0 * two(160)], 0),
        (vec![two(-140), two(-1000), two(1000)], vec![two(-140), 0.0, two(-140)], 1),
        (vec![two(300), two(900), two(-1000)], vec![two(300), f64::INFINITY, two(200)], 1),
        (vec![0.0, 1.0, two(900), two(900)], vec![0.0; 4], 0),
        (vec![2.0, f64::INFINITY, 0.0], vec![2.0, f64::INFINITY, f64::NAN], 1),
    ] {
        assert_eq!(format!("{:?}", run(&x)), format!("{:?}", (expected, fallbacks)), "{x:?}");
    }
    // A plain product of such factors rounds the same way throughout.
    let excess = 3.0 * two(-30);
    let (products, fallbacks) = run(&vec![1.0 + excess; 300_007]);
    assert_eq!(fallbacks, 0);
    for (product, count) in products.into_iter().zip(1..) {
        let growth = (f64::from(count) * excess.ln_1p()).exp_m1();
        assert!((product - 1.0 - growth).abs() <= f64::EPSILON, "{product} after {count}");
    }
}

#[test]
fn a_product_of_distances_from_both_ends_of_two_values_is_zero() {
    let x: Vec<f32> = (0..1_000_003).map(|at| [0.1, 7.3, 7.3][at % 3]).collect();
    assert_eq!(value(&Device::cpu(), "sum((x - min(x)) * (x - max(x)))", x), 0.0);
}

#[test]
fn a_covariance_of_spikes_that_just_miss_each_other_keeps_its_digits() {
    const COUNT: usize = 1_000_000;
    let cpu = Device::cpu();
    let program: Program = "sum((x - mean(x)) * (y - mean(y)))".parse().unwrap();
    let spike = |at: usize, height: f32| {
        cpu.tensor((0..COUNT).map(|other| if other == at { height } else { 0.0 }).collect::<Vec<_>>()).unwrap()
    };
    // Which elements share a tile depends on the processor's vectors.
    for lag in (0..14).map(|power| 1 << power) {
        let call = program.bind("x", spike(70_001, 3.7)).bind("y", spike(70_001 + lag, 1.3));
        let got: f32 = call.eval().unwrap().item().unwrap();
        assert!((f64::from(got) / (-3.7 * 1.3 / COUNT as f64) - 1.0).abs() < 1e-5, "{got} at a lag of {lag}");
    }
}
