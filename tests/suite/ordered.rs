//! Scans, moving windows and ordered reducers, at the sizes where each of their ways applies.

use fusefold::DType::{Bool, F16, F32, F64, I32, U8};
use fusefold::{Device, Expr, Program, Reducer, Schedule, s};

use crate::common::{Case, assert_refuses, assert_right, device, on_every_device, share, tiny};
use crate::data::{Texture, case, check};
use crate::reference::Array;

on_every_device!(
    scans_of_any_length,
    a_recurrence_keeps_what_a_loop_would,
    lanes_need_not_share_constants,
    scans_fuse_with_their_users,
    carries_leave_an_extremum_only_where_it_is_finite,
    every_prefix_meets_the_bound_on_a_sum,
    windows_of_any_length,
    a_long_window_forgets_what_has_left,
    schedules_and_limits_change_nothing,
    a_launch_may_take_less_of_a_line_than_a_vector,
    a_scan_rounds_alike_wherever_it_meets_its_own_extremum,
    an_ordered_reducer_keeps_its_order
);

const RUNNING: &str = "s = cumsum(x, @); m = maximum.accumulate(x, @)";
/// In integers that wrap, no element is ever forgotten, and any two that changed places would show.
const HASH: &str = "linear_scan(x | 1, x, @)";

/// A line is one block on chip, or several with a scan of their totals.
fn scans_of_any_length(target: &str) {
    check(
        target,
        &[
            (RUNNING, F32, &[90, 3], 1),
            (RUNNING, F32, &[9, 1000], 1),
            (RUNNING, F32, &[5, 17_001], 1),
            (RUNNING, F32, &[2100, 9], 0),
            (RUNNING, F64, &[2, 300, 70], 1),
            (HASH, I32, &[2, 20_011], 1),
            (HASH, I32, &[700, 35], 0),
            ("linear_scan(x[:, ::-1] | 1, x[:, ::-1], @)[:, ::-1]", I32, &[2, 9001], 1),
            ("cumsum(x.T[::-1])", U8, &[70, 301], 1),
            ("a = cumsum(x, @); b = minimum.accumulate(x, @)", Bool, &[4, 700], 1),
            ("a = nancumsum(x, @); b = fmax.accumulate(x[:, 1:], @)", F16, &[4, 333], 1),
            ("a = cumprod(1 + x / 64, @); b = logaddexp.accumulate(x, @)", F32, &[4, 200], 1),
            ("linear_scan(0.96875, x, @)", F32, &[5, 9001], 1),
            ("linear_scan(where(x > 1, 0, -x / 2), x[::-1], @)", F32, &[3, 9001], 1),
        ],
    );
}

/// Each kind of gain has a merge of its own. An infinity must outlast a product of gains that underflows.
fn a_recurrence_keeps_what_a_loop_would(target: &str) {
    let Some(device) = device(target) else { return };
    const LENGTH: usize = 9001;
    let (mut x, mut gates) = (Texture::Noise.line(3 * LENGTH, 3), vec![0.5; 3 * LENGTH]);
    (x[LENGTH + 70], x[2 * LENGTH + 3], x[3 * LENGTH - 9]) = (f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY);
    (gates[0], gates[300], gates[8000], gates[LENGTH + 7000]) = (f64::NAN, 0.0, f64::NAN, 0.0);
    let inputs = [("x", Array::new(F32, &[3, LENGTH], x)), ("g", Array::new(F32, &[3, LENGTH], gates))];
    let gains =
        ["0.5", "-0.25", "1", "0", "-1.0009765625", "g", "0.75 * float32(g > 0)", "where(g > 0, -0.5, g[0, 1])"];
    let run = |gain: &&str| {
        Case::new(&format!("linear_scan({gain}, x, axis=1)"), inputs.clone()).run(&device, Schedule::default())
    };
    assert_right(share(target, &device, &gains).map(run));
}

fn lanes_need_not_share_constants(target: &str) {
    let Some(device) = device(target) else { return };
    for text in ["cumsum(ones(5000, float32))", "linear_scan(1, ones((5000, 3), float32), axis=0)[:, 1]"] {
        let counts = text.parse::<Program>().unwrap().call().on(&device).eval().unwrap()[0].to_vec::<f32>().unwrap();
        assert!(counts.into_iter().eq((1..=5000).map(|count| count as f32)), "{text}");
    }
}

const DRAWDOWN: &str = "_p = cumsum(x, @); max(maximum.accumulate(_p, @) - _p, @)";

fn scans_fuse_with_their_users(target: &str) {
    check(
        target,
        &[
            (DRAWDOWN, F32, &[9, 500], 1),
            (DRAWDOWN, F32, &[5, 17_001], 1),
            (DRAWDOWN, F32, &[2100, 9], 0),
            ("_p = cumsum(x, @); a = min(minimum.accumulate(_p, @) - _p, @); b = max(-_p, @)", F32, &[1, 18_432], 1),
            ("a = sum(cumsum(x, @) * x, @); b = argmax(cumsum(x, @), @)", F32, &[1, 17_001], 1),
            ("_u = cumsum(x, @) > maximum.accumulate(x, @); sum(_u[1:] != _u[:-1], @)", I32, &[700, 9], 0),
            ("cumsum(cumsum(x, axis=0), axis=1)", I32, &[70, 90], 1),
            ("_s = cumsum(x, @); a = _s[:, 1:] - _s[:, :-1]; b = _s[:, -1]; c = max(_s, axis=0)", I32, &[3, 5000], 1),
            ("cumsum(x - mean(x, @, keepdims=True), @)[:, 5::7]", F32, &[4, 900], 1),
        ],
    );
}

/// An extremum of long running sums takes their carries out, and runs as written if that is not finite.
fn carries_leave_an_extremum_only_where_it_is_finite(target: &str) {
    let Some(device) = device(target) else { return };
    const LENGTH: usize = 20_001;
    let planted: [&[(usize, f64)]; 5] = [
        &[],
        &[(9000, f64::NAN)],
        &[(9000, f64::INFINITY)],
        &[(5, f64::NEG_INFINITY), (LENGTH - 1, f64::INFINITY)],
        &[(12_000, f64::NEG_INFINITY)],
    ];
    for planted in planted {
        let mut x = Texture::Noise.line(LENGTH, 2);
        planted.iter().for_each(|&(at, value)| x[at] = value);
        let case = Case::new(&DRAWDOWN.replace('@', "axis=0"), [("x", Array::new(F32, &[LENGTH], x))]);
        let before = device.counters().fallbacks;
        assert_right([case.run(&device, Schedule::default())]);
        assert_eq!(device.counters().fallbacks - before, planted.len().min(1) as u64, "{planted:?}");
    }
}

/// Only two of the planes fit a binding, so most launches store from the middle of a vector.
fn a_launch_may_take_less_of_a_line_than_a_vector(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(limits) = device.limits() else { return };
    let x = Array::new(F32, &[16, 5, 105], Texture::Noise.line(8400, 4));
    let case = Case::new("cumsum(x.transpose(2, 1, 0)[3:-2, 1:, ::2][:, :, ::-1], axis=2)", [("x", x)]);
    assert_right([case.run(&device.with_limits(&tiny(limits)), Schedule::default())]);
}

/// No tolerance would show this: each line must hold its own maximum, and its own element of a given rank.
fn a_scan_rounds_alike_wherever_it_meets_its_own_extremum(target: &str) {
    let Some(device) = device(target) else { return };
    let x: Vec<f32> = Texture::Noise.line(48 * 300, 5).into_iter().map(|value| value as f32).collect();
    let window = "sum(sliding_window_view(_x, 40, axis=1), axis=-1)";
    let cases =
        [(300, "cumsum(_x, axis=1)"), (12, "cumsum(_x, axis=1)"), (300, window), (48, "linear_scan(0.9, _x, axis=1)")];
    for (width, scan) in share(target, &device, &cases) {
        let text = format!(
            "_x = x.reshape(-1, {width}); _s = {scan}; _at = argsort(_s, axis=0)[20]
found = all(any(_s == max(_s, axis=0), axis=0)) & any(_s == max(_s)) & all(max(log_softmax(1e9 * _s, axis=0), axis=0) <= 0) & all((_at >= 0) & (_at < len(_x)))"
        );
        let found = text.parse::<Program>().unwrap().bind("x", &x).on(&device).eval().unwrap();
        assert!(found.item::<bool>().unwrap(), "{scan} in rows of {width}");
    }
}

/// A loop in float32 would be out by a hundredth at the end.
fn every_prefix_meets_the_bound_on_a_sum(target: &str) {
    let Some(device) = device(target) else { return };
    let length = if device.info().kind.is_gpu() { 1 << 25 } else { 300_007 };
    let sums = device.tensor(vec![0.1f32; length]).unwrap().cumsum().to_vec::<f32>().unwrap();
    let error = |(sum, count): (f32, u32)| (f64::from(sum) / f64::from(count) / f64::from(0.1f32) - 1.0).abs();
    assert!(sums.into_iter().zip(1..).map(error).all(|error| error < 1e-6));
}

/// A short window is written out. A longer one is a suffix, a middle and a prefix; and the middles may be windows too.
fn windows_of_any_length(target: &str) {
    let each = |length: usize| format!("s = sum(${length}, axis=-1); i = argmax(${length}, axis=-1)");
    check(
        target,
        &[
            (&each(3), F32, &[9, 200], 1),
            (&each(17), F32, &[9, 200], 1),
            (&each(100), F32, &[5, 700], 1),
            (&each(150), F32, &[400, 9], 0),
            (&each(64), F32, &[5, 64], 1),
            ("std($20, axis=-1)", F32, &[5, 150], 1),
            ("var($90, axis=-1)", F32, &[3, 260], 1),
            ("min($40[:, ::3], axis=-1)", I32, &[3, 500], 1),
            ("mean($8[:, ::8], axis=-1)", F32, &[9, 200], 1),
            ("max(sliding_window_view($18, 20, axis=0), axis=(2, 3))", F32, &[30, 50], 1),
            ("sum(sliding_window_view($3, 2, axis=0)[::2, ::2], axis=(2, 3))", U8, &[30, 50], 1),
            ("sum($5 * float32([1, -2, 3, 0, 5]), axis=-1)", F32, &[9, 100], 1),
            ("sum($40 * x[0, :40], axis=-1)", F32, &[5, 300], 1),
            ("max(x[:, 29:] - mean($30[:, ::-1], axis=-1), axis=1)", F32, &[5, 200], 1),
        ],
    );
}

/// The values are whole, so that each sum without the spike is exact, however it is grouped.
fn a_long_window_forgets_what_has_left(target: &str) {
    let Some(device) = device(target) else { return };
    const LENGTH: usize = 40_000;
    let mut rng = fastrand::Rng::with_seed(3);
    let mut x: Vec<f32> = (0..LENGTH).map(|_| rng.i32(-99..99) as f32).collect();
    let totals = x.iter().scan(0.0, |total, value| Some(std::mem::replace(total, *total + value))).collect::<Vec<_>>();
    let spikes = [(700, 1e30), (15_000, f32::NAN), (LENGTH - 1, f32::INFINITY)];
    spikes.iter().for_each(|&(at, spike)| x[at] = spike);
    let program: Program = "sum(sliding_window_view(x, n), axis=-1)".parse().unwrap();
    for &window in share(target, &device, &[1025, 3000, 10_000]) {
        let sums =
            program.bind("x", &x).bind("n", window as i64).on(&device).eval().unwrap()[0].to_vec::<f32>().unwrap();
        assert_eq!(sums.len(), LENGTH - window + 1);
        for (start, sum) in sums.into_iter().enumerate() {
            let spike = spikes.iter().find(|spike| (start..start + window).contains(&spike.0));
            let expected = spike.map_or_else(|| totals[start + window] - totals[start], |spike| spike.1);
            assert!(sum == expected || sum.is_nan() && expected.is_nan(), "{sum} at {start} for {window}");
        }
    }
}

fn schedules_and_limits_change_nothing(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(cramped) = device.limits().map(|limits| device.with_limits(&tiny(limits))) else { return };
    let pins = Schedule::default();
    let cases =
        [case(HASH, I32, &[2, 9001], 1), case(HASH, I32, &[300, 7], 0), case("max($70, axis=-1)", F32, &[5, 400], 1)];
    let ways = [
        (&device, pins.local_size(32).groups(3)),
        (&device, pins.local_size(128).vector_width(1).one_launch(false)),
        (&device, pins.local_size(64).vector_width(2)),
        (&cramped, pins),
    ];
    let runs: Vec<_> = cases.iter().flat_map(|case| ways.map(|way| (case, way))).collect();
    assert_right(share(target, &device, &runs).map(|(case, (device, pins))| case.run(device, *pins)));
}

/// A polynomial in integers that wrap, with the elements as its coefficients.
pub fn polynomial_hash() -> Reducer {
    let merge = |[a, a_power]: &[Expr; 2], [b, b_power]: &[Expr; 2]| [a * b_power + b, a_power * b_power];
    Reducer::new([0, 1], |[x]| [x.clone(), x.zeros_like() + 31], merge, |[hash, _]| hash.clone()).ordered()
}

fn an_ordered_reducer_keeps_its_order(target: &str) {
    let Some(device) = device(target) else { return };
    const ROWS: usize = 130;
    const COLUMNS: usize = 151;
    const COUNT: usize = ROWS * COLUMNS;
    let mut rng = fastrand::Rng::with_seed(4);
    let values: Vec<i32> = (0..COUNT).map(|_| rng.i32(..)).collect();
    let (flat, reducer) = (device.tensor(&values).unwrap(), polynomial_hash());
    let x = flat.reshape([ROWS, COLUMNS]).unwrap();
    let step = |hash: i32, at: usize| hash.wrapping_mul(31).wrapping_add(values[at]);
    let hash = |places: &mut dyn Iterator<Item = usize>| places.fold(0, step);
    let column = |column: usize| (column..COUNT).step_by(COLUMNS);
    let running = (0..COUNT).scan(0, |hash, at| {
        *hash = step(*hash, at);
        Some(*hash)
    });
    let windows = |length: usize| {
        let expr = reducer.reduce([flat.slice(s![..900]).unwrap().sliding_window_view(length as i64)]).axis(-1);
        (expr, (0..=900 - length).map(|start| hash(&mut (start..start + length))).collect())
    };
    let cases: [(Expr, Vec<i32>); 9] = [
        (reducer.reduce([&x]), vec![hash(&mut (0..COUNT))]),
        (reducer.reduce([&x]).axis(1), (0..ROWS).map(|row| hash(&mut (row * COLUMNS..(row + 1) * COLUMNS))).collect()),
        (reducer.reduce([&x]).axis(0), (0..COLUMNS).map(|at| hash(&mut column(at))).collect()),
        (reducer.reduce([x.t()]), vec![hash(&mut (0..COLUMNS).flat_map(column))]),
        (reducer.reduce([flat.flip()]), vec![hash(&mut (0..COUNT).rev())]),
        (reducer.reduce([&flat]).only(flat.greater(0)), vec![hash(&mut (0..COUNT).filter(|&at| values[at] > 0))]),
        (reducer.scan([&flat]), running.collect()),
        windows(5),
        windows(300),
    ];
    for (expr, expected) in share(target, &device, &cases) {
        assert!(expr.to_vec::<i32>().unwrap() == *expected, "{expr}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let x = Device::cpu().tensor(vec![1.0f32; 50]).unwrap();
    for (text, words) in [
        ("sum(sliding_window_view(x, 0), -1)", "a window cannot be empty"),
        ("sum(sliding_window_view(x, 51), -1)", "a window of 51 is longer than axis 0"),
        ("sum(sliding_window_view(x, (2, 2)), -1)", "cannot go along axes"),
        ("w = sliding_window_view(x, 3); w[0] = 1", "window"),
        ("w = sliding_window_view(x, 3)[1:]; w += 1", "window"),
        ("lfilter([1], [1, 0.5, 0.1], x)", "first order"),
        ("lfilter([1], [0, 1], x)", "cannot be zero"),
        ("subtract.accumulate(x)", "not associative"),
        ("convolve(x, x[:0])", "empty"),
        ("linear_scan(x[:3], x)", "(3,) and (50,)"),
        ("cumsum(x, axis=1)", "axis 1"),
    ] {
        assert_refuses(text, &x, words);
    }
}
