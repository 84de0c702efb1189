//! The elementwise functions: their values, their types, and the casts between types.

use fusefold::{DType, Device, HostArray, Program, Tensor};
use half::{bf16, f16};

use crate::common::{decode, device, on_every_device};

on_every_device!(a_half_float_is_rounded_once, negative_powers_reach_the_ends_of_the_range);

fn eval(device: &Device, text: &str, x: HostArray) -> Tensor {
    let outputs = text.parse::<Program>().and_then(|program| program.bind("x", x).on(device).eval());
    outputs.and_then(|outputs| outputs.tensor().cloned()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn values(device: &Device, text: &str, x: HostArray) -> Vec<f64> {
    decode(&eval(device, text, x)).unwrap()
}

fn a_half_float_is_rounded_once(target: &str) {
    let Some(device) = device(target) else { return };
    let has_float64 = device.limits().is_none_or(|limits| limits.float64);
    let halves: [(&str, u16, fn(u16) -> f64); 2] = [
        ("float16", 0x7c00, |bits| f16::from_bits(bits).into()),
        ("bfloat16", 0x7f80, |bits| bf16::from_bits(bits).into()),
    ];
    for (name, infinity, value) in halves.into_iter().filter(|_| has_float64) {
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
