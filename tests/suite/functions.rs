//! The elementwise functions: their values, their types, and the casts between types.

use fusefold::{DType, Device, HostArray, Program, Schedule, Tensor};
use half::{bf16, f16};

use crate::common::{Case, assert_right, decode, device, is_thorough, on_every_device};
use crate::reference::Array;

on_every_device!(
    every_row_of_the_table_is_right,
    integers_divide_by_a_number,
    floats_divide_by_any_divisor,
    a_half_float_is_rounded_once,
    a_nan_leaves_its_neighbour_in_a_word_alone,
    negative_powers_reach_the_ends_of_the_range
);

fn eval(device: &Device, text: &str, x: HostArray) -> Tensor {
    let outputs = text.parse::<Program>().and_then(|program| program.bind("x", x).on(device).eval());
    outputs.and_then(|outputs| outputs.tensor().cloned()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn values(device: &Device, text: &str, x: HostArray) -> Vec<f64> {
    decode(&eval(device, text, x)).unwrap()
}

/// The name of each row of the table of elementwise functions, and how many operands it needs.
fn rows() -> Vec<(&'static str, usize)> {
    let row = |line: &'static str| {
        let (name, parameters) = line.split_once(' ')?.1.split_once('(')?;
        let required = parameters.split([';', ')']).next()?.split(',').count();
        Some((name.trim_end_matches('_'), if name == "clip" { 3 } else { required }))
    };
    let lines = include_str!("../../src/tree/table/elementwise.rs").lines().map(str::trim);
    lines.filter(|line| line.starts_with(char::is_uppercase)).map(|line| row(line).expect(line)).collect()
}

/// `x` and `y` hold every pair of some special and ordinary values, `z` is a third, and `n` is `y` without its signs.
fn operands(dtype: DType) -> [(&'static str, Array); 4] {
    let floats = [0.0, 1e-3, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 7.25, 12.0, f64::INFINITY];
    let sizes = if dtype.is_float() { &floats[..] } else { &[0.0, 1.0, 2.0, 3.0, 7.0, 8.0, 33.0] };
    let mut values: Vec<f64> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    values.extend(dtype.is_float().then_some(f64::NAN));
    let count = values.len();
    let array = |value: &dyn Fn(usize) -> f64| Array::new(dtype, &[count * count], (0..count * count).map(value));
    [
        ("x", array(&|at| values[at / count])),
        ("y", array(&|at| values[at % count])),
        ("z", array(&|at| values[(at * 7 + at / count) % count])),
        ("n", array(&|at| values[at % count].abs())),
    ]
}

fn every_row_of_the_table_is_right(target: &str) {
    use DType::*;
    let Some(device) = device(target) else { return };
    // Software compiles slowly, and the tests of `emit` have each operation in each type.
    let is_quick = target == "cpu" || device.info().kind.is_gpu();
    let dtypes = if is_quick { &[F32, F64, F16, BF16, I8, U8, I16, U16, I32, U32, I64][..] } else { &[F32] };
    let cases = dtypes.iter().flat_map(|&dtype| {
        let is_of_bits = |name: &str| name.starts_with("bitwise") || name.ends_with("shift") || name == "invert";
        let call = |(name, count): (&str, usize)| match name {
            "pow" if !dtype.is_float() => "pow_of = pow(x, n)".into(),
            _ => format!("{name}_of = {name}({})", ["x", "y", "z"][..count].join(", ")),
        };
        let calls: Vec<String> =
            rows().into_iter().filter(|row| !(dtype.is_float() && is_of_bits(row.0))).map(call).collect();
        let case = |calls: &[String]| {
            let text = calls.join("; ");
            let is_used = |name: &str| text.split([' ', '(', ',', ')']).any(|word| word == name);
            Case::new(&text, operands(dtype).into_iter().filter(|operand| is_used(operand.0)))
        };
        calls.chunks(16).map(case).collect::<Vec<_>>()
    });
    assert_right(cases.map(|case| case.run(&device, Schedule::default())));
}

/// The CPU computes such a formula in narrow lanes if it can. A wide output keeps it from that.
#[test]
fn narrow_integers_have_the_same_results_in_narrow_lanes() {
    let (device, mut rng) = (Device::cpu(), fastrand::Rng::with_seed(6));
    let forms = "(A + B);(A - B);(A * B);(A & B);(A | B);(A ^ B);(~A);(-A);abs(A);sign(A);minimum(A, B);maximum(A, B);\
                 where(A < B, A, B);where(A >= K, B, K);where(A == B, K, A);where(A, B, A);(A * (B != K));(A // K);(A % K);\
                 (A >> 3);(A << 2);(A * K + k);where(~(A > K) | (B <= A), A, B);T(S(A) // K);T(S(A) < B);T(abs(S(A)) > K);\
                 (A >> B);(A << B);(A >> (B & 7));(A << k);T(uint32(A) < uint32(B));T(uint32(A) > 4294967290)";
    let forms: Vec<&str> = forms.split(';').collect();
    for (own, other) in [("uint8", "int8"), ("int8", "uint8"), ("uint16", "int16"), ("int16", "uint16")].repeat(90) {
        let mut formula = String::from("A");
        for depth in (0..=rng.u32(1..4)).rev() {
            let part = |letter| match letter {
                'A' | 'B' if depth == 0 => ["x", "y", "y[::-1]", "x[3]"][rng.usize(0..4)].into(),
                'A' | 'B' => forms[rng.usize(0..forms.len())].into(),
                'K' => [1, 2, 3, 7, 8, 100, 127][rng.usize(0..7)].to_string(),
                'T' => own.into(),
                'S' => other.into(),
                letter => letter.to_string(),
            };
            formula = formula.chars().map(part).collect();
        }
        let [x, y] =
            [(); 2].map(|()| std::iter::repeat_with(|| rng.i16(..) >> rng.u32(0..16)).take(777).collect::<Vec<_>>());
        let stored = format!("x = {own}(a); y = {own}(b)")
            .parse::<Program>()
            .unwrap()
            .bind("a", &x)
            .bind("b", &y)
            .on(&device)
            .eval()
            .unwrap();
        let results = |text: String| {
            let call = text.parse::<Program>().unwrap().call().on(&device).bind("k", 5);
            let outputs = stored.iter().fold(call, |call, (name, tensor)| call.bind(name, tensor)).eval().unwrap();
            outputs.iter().map(|(_, tensor)| decode(tensor).unwrap()).collect::<Vec<_>>()
        };
        let formula = format!("_f = {formula} + k * 0 + (x ^ y ^ x ^ y)");
        let wide = results(format!("{formula}; f = int32(_f); g = int32(_f > x)"));
        assert_eq!(results(format!("{formula}; f = _f; g = _f > x")), wide, "{formula} of {own}");
    }
}

/// A literal divisor is folded, and a named one has its reciprocal taken as the kernel runs.
fn integers_divide_by_a_number(target: &str) {
    let Some(device) = device(target) else { return };
    let mut rng = fastrand::Rng::with_seed(5);
    let mut x: Vec<i64> = (0..5000).map(|_| rng.i64(..) >> rng.u32(0..64)).collect();
    x[..4].copy_from_slice(&[i64::MIN, i64::MAX, -23, 0]);
    let program: Program = "q = x // k; r = x % k; s = int32(x) // 23; t = int32(x) % 23".parse().unwrap();
    for k in [23, 1, -1, 0, -7, (1 << 40) + 3, i64::MAX] {
        let outputs = program.bind("x", &x).bind("k", k).on(&device).eval().unwrap();
        let floor =
            |x: i64| (i128::from(x) * i128::from(k.signum())).checked_div_euclid(k.abs().into()).unwrap_or(0) as i64;
        let modulo = |x: i64| if k == 0 { 0 } else { x.wrapping_sub(floor(x).wrapping_mul(k)) };
        let [q, r] = ["q", "r"].map(|name| outputs.get(name).unwrap().to_vec::<i64>().unwrap());
        let [s, t] = ["s", "t"].map(|name| outputs.get(name).unwrap().to_vec::<i32>().unwrap());
        for (at, &x) in x.iter().enumerate() {
            let narrow = ((x as i32).div_euclid(23), (x as i32).rem_euclid(23));
            assert_eq!(((q[at], r[at]), (s[at], t[at])), ((floor(x), modulo(x)), narrow), "{x} by {k}");
        }
    }
}

/// A quotient is a product with a reciprocal, which has to be right for every divisor's digits and at both ends of the range.
fn floats_divide_by_any_divisor(target: &str) {
    let Some(device) = device(target) else { return };
    let step = if is_thorough(&device) { 1 } else { 4099 };
    let x: Vec<f32> = (0..1 << 23).step_by(step).map(|digits| f32::from_bits(1f32.to_bits() + digits)).collect();
    let exact =
        "_y = x * 2.0 ** 70; sum((x / x != 1) | (_y / -x != -2.0 ** 70) | (x / _y != 2.0 ** -70) | (inf / x != inf))";
    assert_eq!(values(&device, exact, (&x).into()), [0.0]);

    let sizes = [0.0, 2e-38, 1e-30, 1e-12, 0.1, 1.0, 3.0, 4.0, 255.0, 1.9e19, 1e30, 3e38, f32::INFINITY, f32::NAN];
    let x: Vec<f32> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    let pairs = x.iter().flat_map(|&a| x.iter().map(move |&b| (a, b)));
    for ((a, b), got) in pairs.zip(values(&device, "x[:, None] / x[None, :]", (&x).into())) {
        let (got, expected) = (got as f32, a / b);
        let steps = if expected.is_normal() { 2 } else { 0 };
        let is_close = got.to_bits().abs_diff(expected.to_bits()) <= steps || got.is_nan() && expected.is_nan();
        assert!(is_close || expected.is_subnormal(), "{a:e} / {b:e} is {got:e}");
    }
}

fn a_nan_leaves_its_neighbour_in_a_word_alone(target: &str) {
    let Some(device) = device(target) else { return };
    let ends = [0u32, 1, 0x7fff, 0x8000, 0x8001, 0xffff];
    let tops = [0x3f80u32, 0x3f81, 0x3fff, 0x7f7f, 0x7f80, 0x7fff, 0xbf81, 0xff7f, 0xff80, 0xffff];
    let each: Vec<f32> = tops.iter().flat_map(|top| ends.map(|end| f32::from_bits(top << 16 | end))).collect();
    let x: Vec<f32> = each.iter().flat_map(|&low| each.iter().flat_map(move |&high| [low, high])).collect();
    for (text, factor) in [("bfloat16(x)", 1.0), ("bfloat16(x * 0.5)", 0.5), ("bfloat16(x * -1)", -1.0)] {
        for (&x, got) in x.iter().zip(values(&device, text, (&x).into())) {
            let is_right = got == bf16::from_f32(x * factor).to_f64() || got.is_nan() && x.is_nan();
            assert!(is_right, "{text} of {:#x} is {got:e}", x.to_bits());
        }
    }
}

fn a_half_float_is_rounded_once(target: &str) {
    let Some(device) = device(target) else { return };
    let has_float64 = device.limits().is_none_or(|limits| limits.float64);
    for (name, infinity) in [("float16", 0x7c00u16), ("bfloat16", 0x7f80)].into_iter().filter(|_| has_float64) {
        let value =
            |bits| if name == "float16" { f16::from_bits(bits).to_f64() } else { bf16::from_bits(bits).to_f64() };
        // Just under, on and just over the tie between each two neighbours. WGSL may flush what is subnormal in float32.
        let (mut x, mut expected) = (Vec::new(), Vec::new());
        for bits in (0..infinity - 1).filter(|&bits| name == "float16" || bits >= 0x80 || !target.contains("gpu")) {
            let (low, high) = (value(bits), value(bits + 1));
            let (tie, sign) = ((low + high) / 2.0, if bits % 3 == 0 { -1.0 } else { 1.0 });
            x.extend([tie.next_down(), tie, tie.next_up()].map(|x| sign * x));
            expected.extend([low, value(bits + bits % 2), high].map(|x| sign * x));
        }
        assert!(values(&device, &format!("{name}(x)"), (&x).into()) == expected, "{name}");
    }
    let ties = (24..63).map(|power| (1i64 << power) + (1 << (power - 8)));
    let x: Vec<i64> = ties.flat_map(|tie| [tie - 1, tie, tie + 1, -tie - 1]).collect();
    let expected = (24..63).flat_map(|power| [128.0, 128.0, 129.0, -129.0].map(|x| x * 2f64.powi(power - 7)));
    assert_eq!(values(&device, "bfloat16(x)", (&x).into()), expected.collect::<Vec<_>>());
    for text in ["float16(65519.999999) + x", "where(x == 0, 65519.999999, x)", "y = x + 1; y[...] = 65519.999999"] {
        assert_eq!(values(&device, text, (&[f16::ZERO]).into()), [65504.0], "{text}");
    }
}

fn negative_powers_reach_the_ends_of_the_range(target: &str) {
    let Some(device) = device(target) else { return };
    for exponent in [-1.5, -2.0, -3.0, -8.0] {
        let results = [3e38, 1e38, 1e4, 1.0, 1e-4, 2e-38, 1e-40, 1e-44f64];
        let x = results.map(|result| result.powf(1.0 / exponent) as f32);
        for (x, got) in x.into_iter().zip(values(&device, &format!("x ** {exponent}"), (&x).into())) {
            let expected = f64::from(x).powf(exponent);
            let flushed = target.contains("gpu") && got == 0.0 && expected < f32::MIN_POSITIVE.into();
            assert!((got - expected).abs() <= 5e-7 * expected + 1.5e-45 || flushed, "{x:e} ** {exponent} is {got:e}");
        }
    }
}

#[test]
fn types_are_numpys() {
    for (text, dtype) in [("round(x)", DType::F16), ("hypot(x, 2)", DType::F64), ("hypot(x, True)", DType::F16)] {
        assert_eq!(eval(&Device::cpu(), text, (&[true]).into()).dtype(), dtype, "{text}");
    }
}

#[test]
fn nan_to_num_takes_replacements_and_sees_a_half_overflow() {
    let x = [f16::NAN, f16::INFINITY, f16::NEG_INFINITY, f16::from_f32(300.0)];
    let of = |text| values(&Device::cpu(), text, (&x).into());
    assert_eq!(of("nan_to_num(x * x)"), [0.0, 65504.0, 65504.0, 65504.0]);
    assert_eq!(of("nan_to_num(x, nan=-1, posinf=2.5, neginf=-x[3])"), [-1.0, 2.5, -300.0, 300.0]);
}

#[test]
fn far_tails_keep_their_digits() {
    let x = [-45f32, -80.0];
    for text in ["expit(x)", "logaddexp(0, x)"] {
        for (got, x) in values(&Device::cpu(), text, (&x).into()).into_iter().zip(x) {
            assert!((got / f64::from(x).exp() - 1.0).abs() < 2e-7, "{text} of {x} is {got:e}");
        }
    }
}
