//! Medians, quantiles and the best few, at the sizes where each of their ways applies, against a full sort.

use fusefold::DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
use fusefold::{Device, Program, Schedule};

use crate::common::{assert_refuses, assert_right, device, on_every_device, share, tiny, with_large_size};
use crate::data::{Texture, case, check};

on_every_device!(
    rows_and_columns_of_any_length,
    types_and_methods,
    the_best_few,
    schedules_and_limits_change_nothing,
    a_guess_from_a_sample_is_checked,
    a_quantile_out_of_range_is_a_fault
);

const SPREAD: &str = "m = median(x, @); q = nanquantile(x, 0.9, @)";

/// A network sorts up to 32 elements, some thousands are selected among on chip, and more by their digits.
fn rows_and_columns_of_any_length(target: &str) {
    check(
        target,
        &[
            (SPREAD, F32, &[18, 5], 1),
            (SPREAD, F32, &[32, 19], 0),
            (SPREAD, F32, &[9, 33], 1),
            (SPREAD, F32, &[9, 1024], 1),
            (SPREAD, F32, &[2, 300, 5], 1),
            ("nanmedian(x, @)", F32, &[4, 20_000], 1),
            ("median(x, @)", F32, &[17_001, 3], 0),
            ("a = median(x, axis=(0, 2)); b = nanmedian(x[::-1, 1:].T)", F32, &[7, 3, 50], 2),
            ("median(abs(x - median(x, @, keepdims=True)), @)", F32, &[9, 500], 1),
            ("quantile(x, float32([0, 0.125, 0.5, 1]), @)", F32, &[9, 201], 1),
            (
                "median(sliding_window_view(sliding_window_view(x, 3, axis=0), 3, axis=1), axis=(2, 3))",
                F32,
                &[9, 40],
                1,
            ),
            ("a = sort(x, @)[:, 333]; b = argsort(x, @)[:, 400]", F32, &[9, 700], 1),
            ("median(x[(x > 0)])", F32, &[3, 700], 1),
        ],
    );
}

fn types_and_methods(target: &str) {
    const METHODS: &str = "a = quantile(x, 0.3, @, method='lower'); b = percentile(x, 75, @, method='nearest')";
    let halves = "a = nanquantile(x, 0.3, @, method='midpoint'); b = nanpercentile(x, 1, @, method='higher')";
    let cases = [I8, I32, I64, Bool, BF16, F64].map(|dtype| (METHODS, dtype, &[9, 103][..], 1));
    let others = [(halves, F32, &[9, 103][..], 1), (SPREAD, F16, &[40, 9], 0), (METHODS, U8, &[2, 20_003], 1)];
    check(target, &[&cases[..], &others].concat());
}

/// A short row is sorted whole, a longer one cut at a rank, and a long one searched by chunks.
fn the_best_few(target: &str) {
    let best = |count: usize| format!("v = topk(x, {count}, @)[0]; i = topk(x, {count}, @)[1]");
    check(
        target,
        &[
            ("s = sort(x, @); i = argsort(x, @)", F32, &[9, 20], 1),
            (&best(7), F32, &[50, 9], 0),
            (&best(30), F32, &[9, 500], 1),
            (&best(5), F32, &[9, 3001], 1),
            (&best(300), F32, &[9, 1029], 1),
            ("argsort(x, @)", F32, &[100, 9], 0),
            (&best(1), I32, &[2000, 4], 0),
            ("a = argsort(x, @)[:, :4]; b = argsort(x, @)[:, -3:]", F16, &[9, 300], 1),
            (&best(130), I64, &[1, 9000], 1),
        ],
    );
}

fn schedules_and_limits_change_nothing(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(cramped) = device.limits().map(|limits| device.with_limits(&tiny(limits))) else { return };
    let (pins, ranks) = (Schedule::default(), case("nanmedian(x, @)", F32, &[9, 600], 1));
    let (one_row, best) = (case("median(x)", F32, &[900], 0), case("topk(x, 9, @)[1]", F32, &[4, 300], 1));
    let runs = [
        (&ranks, &device, pins.local_size(64).vector_width(1)),
        (&ranks, &device, pins.groups(3).one_launch(false)),
        (&one_row, &cramped, pins),
        (&best, &device, pins.local_size(32).groups(5)),
        (&best, &cramped, pins),
    ];
    assert_right(share(target, &device, &runs).map(|(case, device, pins)| case.run(device, *pins)));
}

/// The positions that the planner samples in a row of this length, which only data built against it can mislead.
fn sampled(length: usize) -> impl Iterator<Item = usize> {
    let step = length / (2 * (length as f64).powf(2.0 / 3.0) as usize);
    let count = (length + step / 2) / step;
    let (step, width) = (length / count, length - length / count * (count - 1));
    let scramble = |word: u32, odd: u32| word.wrapping_mul(odd) ^ word.wrapping_mul(odd) >> 15;
    let random = move |at: usize| [0x9e37_79b1, 0x85eb_ca6b].into_iter().fold(at as u32, scramble);
    (0..count).map(move |at| at * step + ((random(at) as usize * width) >> 32))
}

/// In a long row, a sample brackets the rank. Where it misses, or holds too many, radix selection runs.
fn a_guess_from_a_sample_is_checked(target: &str) {
    let Some((device, length)) = with_large_size(target) else { return };
    let program: Program = "quantile(x, 0.25, method='lower')".parse().unwrap();
    let line = |texture: Texture| texture.line(length, 1).into_iter().map(|it| it as f32).collect::<Vec<_>>();
    let misleading = |planted: fn(usize) -> f32| {
        let mut x = line(Texture::Noise);
        sampled(length).enumerate().for_each(|(number, at)| x[at] = planted(number));
        x
    };
    let data: [(&dyn Fn() -> Vec<f32>, u64); 6] = [
        (&|| misleading(|number| if number % 4 == 0 { -1e3 } else { 1e3 }), 1),
        (&|| line(Texture::HeavyTailed), 0),
        (&|| misleading(|number| number as f32), 1),
        (&|| line(Texture::Rising), 0),
        (&|| line(Texture::TwoValued), 0),
        (&|| line(Texture::Periodic), 0),
    ];
    for (make, fallbacks) in data {
        let (mut x, before) = (make(), device.counters().fallbacks);
        let got: f32 = program.bind("x", &x).on(&device).eval().unwrap().item().unwrap();
        assert_eq!(got, *x.select_nth_unstable_by((length - 1) / 4, f32::total_cmp).1);
        assert_eq!((device.counters().fallbacks - before).min(1), fallbacks);
    }
}

fn a_quantile_out_of_range_is_a_fault(target: &str) {
    let Some(device) = device(target) else { return };
    let program: Program = "quantile(x, q)".parse().unwrap();
    let run = |q: [f32; 2]| program.bind("x", &[4.0f32, 1.0, 2.0]).bind("q", &q).on(&device).eval()?[0].to_vec::<f32>();
    for (q, shown) in [(1.5, "1.5"), (-0.25, "-0.25"), (f32::NAN, "NaN")] {
        let error = run([0.5, q]).unwrap_err().to_string();
        assert!(error.contains(&format!("from 0 to 1, but is {shown}")), "{error}");
    }
    assert_eq!(run([0.5, 0.75]).unwrap(), [2.0, 3.0]);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let x = Device::cpu().tensor(vec![1.0f32; 5000]).unwrap();
    for (text, words) in [
        ("quantile(x, 50)", "`percentile` takes a `q` from 0 to 100"),
        ("percentile(x, [5, -1])", "from 0 to 100, but is -1"),
        ("quantile(x, 0.5, method='middle')", "'midpoint'"),
        ("quantile(x[:0], 0.5)", "empty axis"),
        ("topk(x[:9], 10)", "10 elements from axis 0 of extent 9"),
        ("topk(x, 2049)", "at most 2048"),
        ("topk(x, -1)", "`k`"),
        ("sort(x)", "use `topk`, `median` or `quantile`"),
        ("argsort(x)[100:3000]", "ranks 100 to 2999"),
        ("partition(x, 5000)[0]", "out of bounds"),
        ("median(x, axis=1)", "axis 1"),
    ] {
        assert_refuses(text, &x, words);
    }
}
