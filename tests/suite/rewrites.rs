//! Each formula that is rewritten to one pass agrees with the formula as written, on data that breaks careless ones.

use fusefold::DType::{F32, I16, U8};
use fusefold::{Device, Schedule, Spec};

use crate::common::{Case, assert_right, device, on_every_device, share, uniform};
use crate::reference::Array;

const INF: f64 = f64::INFINITY;

/// Formulas over `x`, `y` and weights `w`. `@` stands for the axes.
const CENTRED: [&str; 8] = [
    "var(x@)",
    "mean((x - mean(x@)) ** 2@)",
    "_a = x - mean(x@); _b = y - mean(y@); sum(_a * _b@) / sqrt(sum(_a * _a@) * sum(_b * _b@))",
    "_z = (x - mean(x@)) / std(x@); skew = mean(_z ** 3@); kurt = mean(_z ** 4@)",
    "mu = sum(w * x@) / sum(w@); v = sum(w * (x - mu) ** 2@) / sum(w@)",
    "_a = x - mean(x@); slope = sum(_a * y@) / sum(_a ** 2@)",
    "norm(x - mean(x@)@)",
    "std((x - min(x@)) / (max(x@) - min(x@))@)",
];
const SHIFTED: [&str; 7] = [
    "logsumexp(x@)",
    "_m = max(x@); _m + log(sum(exp(x - _m)@))",
    "sum(softmax(x#) * y@)",
    "_s = x - max(x@); _p = exp(_s) / sum(exp(_s)@); h = log(sum(exp(_s)@)) - sum(_p * _s@)",
    "sum(w * exp(-2 * (x - min(x@)))@)",
    "-sum(w * log_softmax(x#)@)",
    "-sum(w * log(softmax(x / 64#))@)",
];

on_every_device!(
    a_small_integer_keeps_the_fraction_that_it_is_given,
    centred_polynomials,
    shifted_exponentials,
    edges_of_the_algebra
);

/// The shapes, each with the axis that is reduced.
const LAYOUTS: [([usize; 2], usize); 2] = [([2, 3001], 1), ([601, 4], 0)];

/// Changes a row of `x` and of `w`, both in [0, 1) at first.
type Hardship = fn(&mut [f64], &mut [f64]);

const HARDSHIPS: [Hardship; 15] = [
    |_, _| {},
    |x, _| x.iter_mut().for_each(|x| *x += 5000.0),
    |x, _| x.iter_mut().for_each(|x| *x = (*x - 0.5) * 1000.0),
    |x, _| x[0] = 3000.0,
    |x, _| x[x.len() - 1] = -3000.0,
    |x, _| x.iter_mut().enumerate().for_each(|(at, x)| *x += at as f64),
    |x, _| x.iter_mut().enumerate().for_each(|(at, x)| *x -= at as f64 / 16.0),
    |x, _| x.fill(1234.5),
    |x, _| x[..500].fill(-INF),
    |x, _| x.iter_mut().skip(1).for_each(|x| *x = -INF),
    |x, _| x.fill(-INF),
    |x, _| x[77] = INF,
    |x, _| x[x.len() - 2] = f64::NAN,
    // What has no weight must not disturb the rest, however far away it is.
    |x, w| x.iter_mut().zip(w).take(500).for_each(|(x, w)| (*x, *w) = (1e4, 0.0)),
    |_, w| w.fill(0.0),
];

fn case(formula: &str, (shape, axis): ([usize; 2], usize), hardship: Hardship) -> Case {
    let [mut x, y, mut w] = [1, 2, 3].map(|seed| uniform(F32, &shape, (0.0, 1.0), seed));
    // Only the first row is hard, so a fault that leaks between rows shows in the others.
    let places = || (0..shape[axis]).map(|at| if axis == 1 { at } else { at * shape[1] });
    let [mut xs, mut ws] = [&x, &w].map(|array| places().map(|at| array.cells[at].value).collect::<Vec<_>>());
    hardship(&mut xs, &mut ws);
    for (array, row) in [(&mut x, xs), (&mut w, ws)] {
        places().zip(Array::new(F32, &[row.len()], row).cells).for_each(|(at, cell)| array.cells[at] = cell);
    }
    let text = formula.replace('@', "#, keepdims=True").replace('#', &format!(", axis={axis}"));
    let used = |name: &str| text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == name);
    Case::new(&text, [("x", x), ("y", y), ("w", w)].into_iter().filter(|(name, _)| used(name)))
}

fn check(target: &str, formulas: &[&str]) {
    let Some(device) = device(target) else { return };
    // With a row split between groups, partial states are merged too.
    let schedules = [Schedule::default(), Schedule::default().local_size(32).groups(12)];
    // The data decides only whether the fallback runs, and the simulator is there for the kernels' control flow.
    let (mut verdicts, step) = (Vec::new(), if target == "simulator" { 12 } else { 1 });
    for formula in share(target, &device, formulas) {
        for (layout, schedule) in LAYOUTS.into_iter().zip(schedules.into_iter().rev()) {
            let run = |&hardship| case(formula, layout, hardship).run(&device, schedule);
            verdicts.extend(HARDSHIPS.iter().step_by(step).map(run));
        }
    }
    assert_right(verdicts);
}

fn centred_polynomials(target: &str) {
    check(target, &CENTRED);
}

fn shifted_exponentials(target: &str) {
    check(target, &SHIFTED);
}

/// The one result of `text` for `x`, weights `w` in [0, 1) and the number `k`.
fn value(device: &Device, text: &str, x: impl Fn(usize) -> f32, k: f64) -> f32 {
    const LENGTH: usize = 70_001;
    let weights: Vec<f32> = (0..LENGTH).map(|at| (at * 7919 % 1009) as f32 / 1009.0).collect();
    let [x, w] = [(0..LENGTH).map(x).collect(), weights].map(|data| device.tensor(data).unwrap());
    let program: fusefold::Program = format!("_unused = (x + w) * k; {text}").parse().unwrap();
    program.bind("x", &x).bind("w", &w).bind("k", k).eval().unwrap().item().unwrap()
}

fn edges_of_the_algebra(target: &str) {
    let Some(device) = device(target) else { return };
    let near = |text: &str, x: fn(usize) -> f32, k: f64, expected: f64| {
        let got = f64::from(value(&device, text, x, k));
        assert!(got == expected || (got - expected).abs() < 1e-4, "{text} with k = {k}: {got}, not {expected}");
    };
    let alternating: fn(usize) -> f32 = |at| (at % 2) as f32;
    // The sign of a scale is known only when the program runs.
    for k in [-2.0, 0.0, 2.0] {
        near("mean(exp(k * (x - max(x))))", alternating, k, (1.0 + f64::exp(-k)) / 2.0);
        near("mean((x - max(x)) * exp(k * (x - max(x))))", alternating, k, -f64::exp(-k) / 2.0);
    }
    for constant in [3.0, 0.1, 7.7, 19.3] {
        let spread = value(&device, "sqrt(mean(w * (x - sum(w * x) / sum(w)) ** 2))", |_| constant, 0.0);
        assert!(spread < 1e-5, "the spread of a constant {constant} is {spread}");
    }
    // Dividing by a result keeps a sum in range.
    near("mean(x / max(x))", |at| (at % 2) as f32 * 1e37, 0.0, 0.5);
    near("mean((x / max(x)) ** 2)", |at| (at % 2) as f32 * 1e-25, 0.0, 0.5);
    near("mean((x - min(x)) / (max(x) - min(x)))", |at| (at % 2) as f32 * 1e37, 0.0, 0.5);
    near("mean((w / sum(x) - 2) ** 2)", |_| f32::INFINITY, 0.0, 4.0);
    near("-sum((w + 1) * log(softmax(x)))", |at| (at % 2) as f32 * 500.0, 0.0, INF);
    // An infinite constant makes NaN of elements that are zero or differ in sign.
    let with_zero: fn(usize) -> f32 = |at| -((at % 2) as f32);
    let mixed: fn(usize) -> f32 = |at| (at % 3) as f32 - 0.5;
    let falling: fn(usize) -> f32 = |at| if at == 5 { f32::NEG_INFINITY } else { 1.0 };
    for (text, x) in [
        ("sum(x * sum(x))", falling),
        ("logsumexp(x - mean(x))", falling),
        ("sum(exp(x - min(x)))", falling),
        ("sum(x / max(x))", with_zero),
        ("sum((x / max(x)) * ((w + 1) / max(w)))", with_zero),
        ("sum((x - min(x)) / min(w))", mixed),
        ("sum(x * (w - 1 / min(w)))", mixed),
    ] {
        assert!(value(&device, text, x, 0.0).is_nan(), "{text}");
    }
    let pole: fn(usize) -> f32 = |at| if at == 1 { 0.0 } else { 1.0 };
    near("sum((w - mean(w)) / x)", pole, 0.0, INF);
    near("sum((w - max(w)) / x)", pole, 0.0, -INF);
    near("mean(((w - max(w)) / x) ** 2)", pole, 0.0, INF);
    near("sum(x + min(x))", falling, 0.0, -INF);
    near("sum((x + min(x)) ** 2)", falling, 0.0, INF);
    near("sum((x + 1) / min(w))", alternating, 0.0, INF);
    near("sum((x + 1) * (w - 1 / min(w)))", alternating, 0.0, -INF);
    let masked: fn(usize) -> f32 = |at| if at < 9000 { f32::MIN } else { 2.0 };
    near("sum(softmax(x) * x)", masked, 0.0, 2.0);
    near("sum(softmax(x) * (log_softmax(x) - log_softmax(x + 1)))", masked, 0.0, 0.0);
    near("mean(x[1:].reshape(7, -1)) + var(x[1:])", alternating, 0.0, 0.75);
}

fn passes(text: &str, shape: &[usize]) -> usize {
    let program: fusefold::Program = text.parse().unwrap();
    let device = Device::cpu();
    let inputs: Vec<_> =
        program.inputs().into_iter().map(|name| (name, device.zeros(Spec::f32(shape)).unwrap())).collect();
    inputs.iter().fold(program.call(), |call, (name, tensor)| call.bind(name, tensor)).explain().unwrap().passes
}

#[test]
fn each_formula_takes_one_pass_over_rows_too_long_to_keep() {
    for formula in CENTRED.iter().chain(&SHIFTED) {
        assert_eq!(passes(&formula.replace(['@', '#'], ""), &[1 << 24]), 1, "{formula}");
        let along = formula.replace('@', "#, keepdims=True").replace('#', ", axis=1");
        assert_eq!(passes(&along, &[2, 1 << 23]), 1, "{along}");
    }
}

#[test]
fn an_array_and_its_flat_view_share_a_pass() {
    assert_eq!(passes("var(x.ravel()) + mean(x)", &[1 << 12, 1 << 12]), 1);
}

#[test]
fn a_long_chain_of_extrema_takes_one_pass() {
    assert_eq!(passes(&format!("_y = x\n{}max(_y)", "_y = _y + max(_y)\n".repeat(40)), &[100]), 1);
}

#[test]
fn what_no_algebra_merges_takes_two_passes() {
    assert_eq!(passes("mean(abs(x - mean(x)))", &[1 << 24]), 2);
    assert_eq!(passes("sum((x - mean(x, axis=0)) ** 2, axis=1)", &[1 << 12, 1 << 12]), 2);
}

#[test]
fn reductions_of_nearly_the_same_extents_share_a_pass() {
    const SIDE: usize = 2050;
    let x: Vec<i32> = (0..SIDE * SIDE).map(|at| (at * at % 7) as i32).collect();
    let text = "total = sum(x); down = sum(x[1:] * x[:-1]); across = max(x[:, 2:] - x[:, :-2])";
    let tensor = Device::cpu().tensor(&x).unwrap().reshape([SIDE, SIDE]).unwrap();
    let call = text.parse::<fusefold::Program>().unwrap().bind("x", &tensor);
    assert_eq!(call.explain().unwrap().passes, 1);

    let outputs = call.eval().unwrap();
    let total: i32 = x.iter().sum();
    let down: i32 = x.iter().zip(&x[SIDE..]).map(|(a, b)| a * b).sum();
    let across = x.chunks(SIDE).flat_map(|row| row.windows(3).map(|three| three[2] - three[0])).max();
    assert_eq!(outputs.get("total").unwrap().item::<i64>().unwrap(), i64::from(total));
    assert_eq!(outputs.get("down").unwrap().item::<i64>().unwrap(), i64::from(down));
    assert_eq!(outputs.get("across").unwrap().item::<i32>().ok(), across);
}

/// A conversion by adding a large constant would lose it, as NVIDIA's Vulkan regroups such differences.
fn a_small_integer_keeps_the_fraction_that_it_is_given(target: &str) {
    let Some(device) = device(target) else { return };
    let text = "_d = p - std(q, axis=(1, 2), keepdims=True); where(_d >= r, q, _d - q)";
    let run = |dtype| {
        let (p, r) = (uniform(dtype, &[7, 5, 8], (0.0, 19.0), 1), uniform(dtype, &[7, 5, 1], (0.0, 19.0), 2));
        let inputs = [("p", p), ("r", r), ("q", uniform(F32, &[7, 5, 8], (0.0, 1.0), 3))];
        Case::new(text, inputs).run(&device, Schedule::default())
    };
    assert_right([I16, U8].map(run));
}
