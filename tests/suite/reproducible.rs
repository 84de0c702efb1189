//! Reproducible mode: one bit pattern on every device and schedule, and the right one.

use fusefold::{Device, Error, HostArray, Program, Schedule, Spec};

use crate::common::{device, on_every_device, share};

on_every_device!(
    statistics_have_the_cpus_bits,
    arithmetic_is_correctly_rounded,
    special_values_stay_right,
    functions_have_the_cpus_bits,
    a_rows_softmax_ignores_its_batch,
    ranks_scans_and_windows_have_the_cpus_bits
);

fn exact() -> Device {
    Device::cpu().with_reproducible(true)
}

fn eval(device: &Device, text: &str, inputs: &[(&str, HostArray)]) -> fusefold::Result<Vec<Vec<u8>>> {
    let call = text.parse::<Program>()?.call().on(device);
    let outputs = inputs.iter().fold(call, |call, (name, array)| call.bind(name, array.clone())).eval()?;
    outputs.iter().map(|(_, tensor)| tensor.to_bytes()).collect()
}

fn has_float64(device: &Device) -> bool {
    device.limits().is_none_or(|limits| limits.float64)
}

/// Values of 24 bits and up to `2^(24 + spread)`, most of which cancel. All are whole, so an `i128` has their sum.
pub fn cancelling(count: usize, spread: i32, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut values: Vec<f32> =
        (0..count * 2 / 5).map(|_| rng.i32(..1 << 24).max(1) as f32 * 2f32.powi(rng.i32(0..spread))).collect();
    values.extend(values.clone().into_iter().map(|value| -value));
    values.resize_with(count, || rng.i32(-999..999) as f32);
    rng.shuffle(&mut values);
    values
}

fn statistics_have_the_cpus_bits(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    let singles: Vec<f32> = cancelling(60 * 131, 30, 1).iter().map(|value| value / 3e7).collect();
    let doubles: Vec<f64> = singles.iter().map(|&value| f64::from(value) / 7.0).collect();
    let arrays = [
        HostArray::from(&singles).with_spec(Spec::f32([60, 131])),
        HostArray::from(&doubles).with_spec(Spec::f64([60, 131])),
    ];
    // Software compiles slowly, so only a real GPU takes every schedule along every axis.
    let thorough = device.info().kind.is_gpu();
    let pin = |at: usize| {
        let (width, size, groups) = ([1, 4, 2, 8][at % 4], [32, 64, 128, 256][at / 4 % 4], [7, 1, 2, 33, 500][at % 5]);
        Schedule::default().vector_width(width).local_size(size).groups(groups)
    };
    let pinned: Vec<_> = (0..if thorough { 20 } else { 2 }).map(pin).collect();
    for array in arrays.into_iter().take(1 + usize::from(has_float64(&device))) {
        for axis in ["None", "0", "1"] {
            let text = format!("s = sum(x, {axis}); d = mean(x * x[::-1], {axis}); v = std(x, {axis})");
            let inputs = [("x", array.clone())];
            let expected = eval(&exact(), &text, &inputs).unwrap();
            let pinned = pinned.iter().copied().filter(|_| thorough || axis == "None");
            std::thread::scope(|scope| {
                for schedule in [Schedule::default()].into_iter().chain(pinned) {
                    let (device, text, inputs, expected) = (device.with_schedule(schedule), &text, &inputs, &expected);
                    scope.spawn(move || {
                        assert!(
                            eval(&device, text, inputs).unwrap() == *expected,
                            "{text} of {inputs:?}, {schedule:?}"
                        );
                    });
                }
            });
        }
    }
}

#[test]
fn a_sum_within_its_window_is_correctly_rounded() {
    for seed in 0..20 {
        let mut values = cancelling(1000, 18, seed);
        values[0] *= if seed % 2 == 0 { 1.0 } else { -1.0 };
        let total: i128 = values.iter().map(|&value| value as i128).sum();
        assert_eq!(exact().tensor(&values).unwrap().sum().item::<f32>().unwrap(), total as f32);
        let wide: Vec<f64> = cancelling(1000, 58, seed).into_iter().skip(seed as usize % 3).map(f64::from).collect();
        let total: i128 = wide.iter().map(|&value| value as i128).sum();
        assert_eq!(exact().tensor(&wide).unwrap().sum().item::<f64>().unwrap(), total as f64);
    }
}

fn arithmetic_is_correctly_rounded(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    macro_rules! check {
        ($float:ident, $bits:ident) => {
            let mut rng = fastrand::Rng::with_seed(2);
            let edges = [0.0, -0.0, 1.0, -3.0, 4.0, $float::MAX, $float::MIN_POSITIVE, $float::INFINITY, $float::NAN];
            let (mut a, mut b) = (edges.repeat(edges.len()), edges.map(|edge| [edge; 9]).concat());
            for values in [&mut a, &mut b] {
                values.extend(
                    (0..3000).map(|at| if at % 2 == 0 { $float::from_bits(rng.$bits(..)) } else { rng.$float() }),
                );
            }
            let flush = |x: $float| {
                if x.abs() <= $float::MIN_POSITIVE {
                    0.0
                } else if x.is_nan() {
                    $float::NAN
                } else {
                    x
                }
            };
            let formulas: [fn($float, $float) -> $float; 4] =
                [|a, b| a / b, |a, _| a.sqrt(), |a, b| a * b, |a, b| a - b];
            let got = eval(
                &device,
                "q = a / b; r = sqrt(a); p = a * b; d = a - b",
                &[("a", (&a).into()), ("b", (&b).into())],
            )
            .unwrap();
            for (number, (formula, got)) in formulas.iter().zip(got).enumerate() {
                for ((&a, &b), got) in a.iter().zip(&b).zip(got.as_chunks().0) {
                    let (got, expected) = ($float::from_ne_bytes(*got), flush(formula(flush(a), flush(b))));
                    assert!(
                        got.to_bits() == expected.to_bits(),
                        "formula {number} of {a:e}, {b:e} is {expected:e}, not {got:e}"
                    );
                }
            }
        };
    }
    check!(f32, u32);
    if has_float64(&device) {
        check!(f64, u64);
    }
}

fn special_values_stay_right(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    let (inf, max) = (f32::INFINITY, f32::MAX);
    let cases = [
        ([inf, 1.0, -max, -max], inf),
        ([1.0, -inf, max, max], -inf),
        ([inf, 0.0, 0.0, -inf], f32::NAN),
        ([1.0, 2.0, -f32::NAN, 3.0], f32::NAN),
        ([max, max, -max, 0.0], max),
        ([max, max, 0.0, 0.0], inf),
        ([3e-38, 3e-38, 1e-40, -1e-42], 6e-38),
        ([-0.0; 4], 0.0),
    ];
    for (terms, expected) in cases {
        let spread: Vec<f32> = (0..4000).map(|at| if at % 1000 == 7 { terms[at / 1000] } else { 0.0 }).collect();
        assert_eq!(
            device.tensor(&spread).unwrap().sum().item::<f32>().unwrap().to_bits(),
            expected.to_bits(),
            "{terms:?}"
        );
    }
}

/// The same values in each float type that the device has.
fn in_each_float(device: &Device, values: &[f64], shape: &[usize], mut check: impl FnMut(HostArray)) {
    let singles: Vec<f32> = values.iter().map(|&value| value as f32).collect();
    check(HostArray::from(&singles).with_spec(Spec::f32(shape)));
    if has_float64(device) {
        check(HostArray::from(values).with_spec(Spec::f64(shape)));
    }
}

/// The tests of `emit` compare each pinned operation by itself, on every kind of operand.
fn functions_have_the_cpus_bits(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    let mut formulas = vec!["exp(x) * log(x) + x ** 1.7 * sin(x * 1e6)", "copysign(x, log(x - 0.5))"];
    // Software compiles slowly, so only a real GPU takes them all.
    if device.info().kind.is_gpu() || target == "cpu" {
        formulas.extend([
            "exp2(x) + expm1(x) + log2(x) + log10(x) + log1p(x) + logaddexp(x, 0.3)",
            "cos(x * 9) + tan(x) + arcsin(x) + arccos(x) + arctan(x * 3) + arctan2(x, x - 0.5) + sinc(x)",
            "sinh(x * 3) + cosh(x) + tanh(x) + arcsinh(x) + arccosh(x + 1) + arctanh(x)",
            "x ** x + cbrt(x) + hypot(x, 0.3) + x % 0.1 + x // 0.1 + x ** -2",
            "erf(x * 3) + erfc(x) + gammaln(x * 20 - 5) + expit(x) + logit(x) + rel_entr(x, 0.4) + entr(x)",
        ]);
    }
    let mut rng = fastrand::Rng::with_seed(3);
    let values: Vec<f64> = (0..3000).map(|_| 0.001 + 0.998 * rng.f64()).collect();
    in_each_float(&device, &values, &[3000], |x| {
        for formula in &formulas {
            let (text, inputs) = (format!("each = {formula}; total = sum(each)"), [("x", x.clone())]);
            assert!(
                eval(&device, &text, &inputs).unwrap() == eval(&exact(), &text, &inputs).unwrap(),
                "{text} of {x:?}"
            );
        }
    });
}

fn a_rows_softmax_ignores_its_batch(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    let mut rng = fastrand::Rng::with_seed(4);
    let logits: Vec<f64> =
        (0..40 * 301).map(|at| if at % 17 == 0 { -f64::INFINITY } else { -120.0 * rng.f64() }).collect();
    let text =
        |x: &str| format!("p = softmax({x}, axis=-1); l = logsumexp({x}, axis=-1); q = log_softmax({x}, axis=-1)");
    in_each_float(&device, &logits, &[40, 301], |x| {
        let inputs = [("x", x)];
        let batch = eval(&device, &text("x"), &inputs).unwrap();
        assert!(batch == eval(&exact(), &text("x"), &inputs).unwrap(), "{inputs:?}");
        for (alone, all) in eval(&exact(), &text("x[7]"), &inputs).unwrap().iter().zip(&batch) {
            assert!(all.chunks(alone.len()).nth(7) == Some(alone), "{inputs:?}");
        }
    });
}

fn ranks_scans_and_windows_have_the_cpus_bits(target: &str) {
    let Some(device) = device(target).map(|device| device.with_reproducible(true)) else { return };
    let mut values: Vec<f32> = cancelling(3 * 1500, 30, 5).iter().map(|value| value / 3e7).collect();
    values[1500..1506].copy_from_slice(&[-0.0, 0.0, 1e-40, -1e-40, f32::INFINITY, -f32::NAN]);
    let inputs = [("x", HostArray::from(&values).with_spec(Spec::f32([3, 1500])))];
    let texts = [
        "a = nanquantile(x, 0.3, axis=1); b = median(x, axis=0)",
        "cumsum(x, axis=1)",
        "mean(sliding_window_view(x, 20, axis=1), axis=-1)",
        "topk(x[:, :60], 58)",
        "a = maximum.accumulate(x, axis=1); b = cumsum(x > 0)",
        "a = min(sliding_window_view(x, 99, axis=1), axis=-1); b = convolve(x[0], x[2, :3])",
    ];
    for text in share(target, &device, &texts) {
        let expected = eval(&exact(), text, &inputs).unwrap();
        assert!(
            eval(&device.with_schedule(Schedule::default().local_size(64)), text, &inputs).unwrap() == expected,
            "{text}"
        );
    }
}

#[test]
fn a_chosen_constant_is_treated_as_data_is() {
    let text = "_c = float32(x > 0); all(tanh(_c) == tanh(x)) & all(1 / -_c == 1 / -x)";
    let call = text.parse::<Program>().unwrap().bind("x", &[0f32, 1.0]).on(&exact());
    assert!(call.eval().unwrap().item::<bool>().unwrap());
}

#[test]
fn each_prefix_has_the_bits_of_its_own_sum() {
    let x = exact().tensor(cancelling(5000, 30, 6)).unwrap();
    let program: Program =
        "return cumsum(x)[n - 1], sum(x[:n]), sum(sliding_window_view(x, n), -1)[0]".parse().unwrap();
    for length in [1, 30, 2049, 4999] {
        let outputs = program.bind("x", &x).bind("n", length).eval().unwrap();
        let [prefix, sum, window] = [0, 1, 2].map(|at| outputs[at].to_bytes().unwrap());
        assert_eq!([&prefix, &window], [&sum; 2], "{length}");
    }
}

#[test]
fn what_cannot_be_pinned_is_refused_by_name() {
    for (text, name) in
        [("prod(x)", "`prod`"), ("cumprod(x)", "running `prod`"), ("linear_scan(x, x)", "`linear_scan`")]
    {
        let refusal = eval(&exact(), text, &[("x", (&[1.0f32, 2.0]).into())]);
        assert!(matches!(&refusal, Err(Error::Unsupported(why)) if why.contains(name)), "{refusal:?}");
    }
}
