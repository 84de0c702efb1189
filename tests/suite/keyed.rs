//! Reductions by key at the sizes where each of their ways applies, histograms on their edges, and sizes from the data.

use fusefold::DType::{self, F32, F64, I32, U8};
use fusefold::{Device, Dialect, Error, Expr, Limits, Program, Reducer, Schedule, Spec, Tensor};

use crate::common::{
    Case, assert_right, decode, device, is_thorough, on_every_device, share, tiny, uniform, with_large_size,
};
use crate::reference::Array;

on_every_device!(
    any_number_and_spread_of_keys,
    a_table_may_be_a_few_times_too_large_for_a_group,
    rows_and_columns_by_key,
    the_columns_of_a_row_share_a_cached_key,
    a_small_cache_serves_many_points,
    gathered_rows_are_scattered,
    a_thread_keeps_a_few_keys_of_wide_rows,
    sorted_keys_of_wide_rows_are_segments,
    reducers_with_no_steps,
    a_guessed_scale_is_checked,
    reproducible_sums_have_the_bits_of_the_cpu,
    schedules_and_limits_change_nothing,
    histograms_are_exact_on_their_edges,
    segments_and_writes_of_any_length,
    the_data_is_asked_for_a_size
);

#[derive(Clone, Copy)]
enum Spread {
    Even,
    Skewed,
    Sorted,
    Constant,
}

fn keys(count: usize, size: usize, spread: Spread) -> Array {
    let mut rng = fastrand::Rng::with_seed(size as u64);
    let share = |at: usize| match spread {
        Spread::Even => rng.f64(),
        Spread::Skewed => rng.f64().powi(8),
        Spread::Sorted => at as f64 / count as f64,
        Spread::Constant => 0.5,
    };
    Array::new(I32, &[count], (0..count).map(share).map(|share| (share * size as f64).floor()))
}

/// Values around 10, with a NaN, an infinity of each sign, and both in neighbours.
fn spiked(dtype: DType, count: usize) -> Array {
    let mut values = uniform(dtype, &[count], (9.0, 11.0), 1);
    let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY, f64::NEG_INFINITY];
    for (at, special) in [count / 7, count / 3, count / 2, count - 2, count - 1].into_iter().zip(specials) {
        values.cells[at].value = special;
    }
    values
}

/// A program with each of `functions` of `v`, by the keys `k`.
fn by_key(functions: &str, options: &str) -> String {
    let statement = |name| format!("by_{name} = {name}(v, by=k, {options})");
    functions.split(' ').map(statement).collect::<Vec<_>>().join("; ")
}

fn floats(tensor: &Tensor) -> Vec<f64> {
    decode(tensor).unwrap()
}

fn tensor(device: &Device, array: &Array) -> Tensor {
    let bytes = crate::common::encode(array);
    device.tensor(fusefold::HostArray::from_bytes(&bytes, Spec::new(array.dtype, &array.shape))).unwrap()
}

/// Few keys are compared with each element, some hundreds have a whole table on chip, and more than that a cache.
fn any_number_and_spread_of_keys(target: &str) {
    let Some(device) = device(target) else { return };
    const COUNT: usize = 20_011;
    const STATISTICS: &str = "sum std max argmin count_nonzero";
    let cases = [
        (STATISTICS, F32, 3, Spread::Sorted, ""),
        (STATISTICS, F32, 300, Spread::Skewed, ""),
        (STATISTICS, F32, 30_000, Spread::Even, ""),
        ("sum min logsumexp", F64, 300, Spread::Even, ", where=v < 10"),
        (STATISTICS, F32, 300, Spread::Constant, ""),
        (STATISTICS, F32, 30_000, Spread::Sorted, ""),
        ("sum max any", DType::I64, 300, Spread::Even, ""),
        (STATISTICS, F32, 300, Spread::Sorted, ""),
        (STATISTICS, F32, 30_000, Spread::Skewed, ""),
    ];
    let run = |&(functions, dtype, size, spread, more): &(_, DType, _, _, _)| {
        let values = match spread {
            _ if !dtype.is_float() => uniform(dtype, &[COUNT], (-4e12, 4e12), 3),
            Spread::Constant => uniform(dtype, &[COUNT], (9.0, 11.0), 2),
            _ => spiked(dtype, COUNT),
        };
        let text = by_key(functions, &format!("size={size}{more}"));
        Case::new(&text, [("v", values), ("k", keys(COUNT, size, spread))]).run(&device, Schedule::default())
    };
    // The simulator is slow, and the first few take every way.
    let count = if target == "simulator" && !is_thorough(&device) { 4 } else { cases.len() };
    assert_right(share(target, &device, &cases[..count]).map(run));
}

fn a_table_may_be_a_few_times_too_large_for_a_group(target: &str) {
    let Some((device, points)) = with_large_size(target) else { return };
    let size = device.limits().map_or(30_000, |limits| limits.shared_bytes as usize * 5 / 8);
    let (mut rng, mut counts) = (fastrand::Rng::with_seed(10), vec![0i64; size]);
    let keys: Vec<u32> = (0..4 * points + 3).map(|_| rng.u32(..size as u32)).collect();
    keys.iter().for_each(|&key| counts[key as usize] += 1);
    let program: Program = format!("bincount(k, minlength={size})").parse().unwrap();
    assert!(program.bind("k", &keys).on(&device).eval().unwrap()[0].to_vec::<i64>().unwrap() == counts);
}

fn rows_and_columns_by_key(target: &str) {
    let Some(device) = device(target) else { return };
    let case = |shape: [usize; 2], axis: usize| {
        let text = by_key("mean argmax", &format!("size=211, axis={axis}"));
        Case::new(&text, [("v", uniform(F32, &shape, (-1.0, 3.0), 4)), ("k", keys(shape[axis], 211, Spread::Skewed))])
    };
    let cases = [case([7001, 3], 0), case([601, 70], 0), case([9, 3001], 1)];
    assert_right(share(target, &device, &cases).map(|case| case.run(&device, Schedule::default())));
}

/// Rows that end inside a thread's columns, rows wider than a tile, totals of both widths, and a mask that differs along a row.
fn the_columns_of_a_row_share_a_cached_key(target: &str) {
    let Some(device) = device(target) else { return };
    let cases = [
        ("sum max", F32, 10, Spread::Skewed, "", Schedule::default()),
        ("sum any", I32, 16, Spread::Sorted, "", Schedule::default()),
        ("sum", F64, 141, Spread::Constant, "", Schedule::default()),
        ("sum count_nonzero", F32, 13, Spread::Even, ", where=v > 0", Schedule::default()),
        ("sum min", F32, 37, Spread::Skewed, "", Schedule::default().vector_width(4).lanes(2)),
    ];
    let run = |&(functions, dtype, width, spread, more, pins): &(_, _, usize, _, _, _)| {
        let (rows, size) = (30_011 / width, 100_003 / width);
        let inputs = [("v", uniform(dtype, &[rows, width], (-100.0, 300.0), 6)), ("k", keys(rows, size, spread))];
        Case::new(&by_key(functions, &format!("size={size}, axis=0{more}")), inputs).run(&device, pins)
    };
    assert_right(share(target, &device, &cases).map(run));
}

/// The cache is then selective, and an extremum looks at its entry in global memory before it changes that.
fn a_small_cache_serves_many_points(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(limits) = device.limits() else { return };
    let device = device.with_limits(&Limits { shared_bytes: 1 << 10, ..limits.clone() });
    let cases =
        [("max any", F32, 1, Spread::Skewed), ("sum min", I32, 1, Spread::Even), ("sum", F32, 10, Spread::Skewed)];
    let run = |&(functions, dtype, width, spread): &(_, _, usize, _)| {
        let (rows, size) = (40_009 / width, 2003);
        let inputs = [("v", uniform(dtype, &[rows, width], (-3.0, 300.0), 7)), ("k", keys(rows, size, spread))];
        Case::new(&by_key(functions, &format!("size={size}, axis=0")), inputs)
            .run(&device, Schedule::default().groups(2))
    };
    assert_right(share(target, &device, &cases).map(run));
}

/// Indices, keys and weights are then loaded a tile ahead, whatever their views. The cache's size is no power of two.
fn gathered_rows_are_scattered(target: &str) {
    let Some(device) = device(target) else { return };
    let device = match device.limits() {
        Some(limits) => device.with_limits(&Limits { shared_bytes: 4000, ..limits.clone() }),
        None => device,
    };
    const ROWS: usize = 4001;
    const SIZE: usize = 211;
    const WIDTH: usize = 13;
    let mut rng = fastrand::Rng::with_seed(8);
    let h: Vec<f32> = (0..SIZE * WIDTH).map(|_| rng.i32(-99..99) as f32).collect();
    let (w, i): (Vec<u8>, Vec<i16>) = (0..ROWS + 3).map(|_| (rng.u8(..5), rng.i16(0..SIZE as i16))).unzip();
    let k: Vec<i32> = keys(ROWS, SIZE, Spread::Skewed).cells.iter().map(|key| key.value as i32).collect();
    let text = format!("sum(h.reshape(-1, {WIDTH})[i[3:]] * w[1:-2, None], by=k[::-1], size={SIZE}, axis=0)");
    let mut sums = vec![0.0; SIZE * WIDTH];
    for (row, column) in (0..ROWS * WIDTH).map(|at| (at / WIDTH, at % WIDTH)) {
        let term = h[i[row + 3] as usize * WIDTH + column] * f32::from(w[row + 1]);
        sums[k[ROWS - 1 - row] as usize * WIDTH + column] += term;
    }
    let (program, pins): (Program, _) = (text.parse().unwrap(), Schedule::default().groups(2).local_size(64));
    for pins in [pins, pins.vector_width(4).lanes(2)] {
        let call = program.bind("h", &h).bind("w", &w).bind("i", &i).bind("k", &k).on(&device.with_schedule(pins));
        assert!(call.eval().unwrap()[0].to_vec::<f32>().unwrap() == sums);
    }
}

/// Their table would not fit on chip. Each key's count is the same in every column, and is taken once.
fn a_thread_keeps_a_few_keys_of_wide_rows(target: &str) {
    let Some((device, points)) = with_large_size(target) else { return };
    let rows = points / 403 + 139;
    let inputs = [("v", uniform(F32, &[rows, 403], (-1.0, 3.0), 5)), ("k", keys(rows, 12, Spread::Skewed))];
    let case = Case::new(&by_key("mean max", "size=13, axis=0"), inputs);
    assert_right([case.run(&device, Schedule::default())]);
}

/// A GPU reduces each key's rows from its first to its last, unless that would cover the rows many times over.
fn sorted_keys_of_wide_rows_are_segments(target: &str) {
    let Some((device, points)) = with_large_size(target) else { return };
    const WIDTH: usize = 20;
    const SIZE: usize = 300;
    let (rows, mut rng) = (points / WIDTH + 7, fastrand::Rng::with_seed(9));
    let values: Vec<f32> = (0..rows * WIDTH).map(|_| rng.i32(-99..99) as f32).collect();
    let v = device.tensor(&values).unwrap().reshape([rows, WIDTH]).unwrap();
    let spread = |spread| keys(rows, SIZE - 2, spread).cells.iter().map(|key| key.value as i32).collect::<Vec<_>>();
    let mut nearly = spread(Spread::Sorted);
    nearly.chunks_mut(4).for_each(|few| rng.shuffle(few));
    for (keys, fallbacks) in [(spread(Spread::Sorted), 0), (nearly, 0), (spread(Spread::Even), 1)] {
        let (mut sums, before) = (vec![0.0; SIZE * WIDTH], device.counters().fallbacks);
        values.iter().enumerate().for_each(|(at, value)| sums[keys[at / WIDTH] as usize * WIDTH + at % WIDTH] += value);
        assert!(v.sum().by(device.tensor(keys).unwrap(), SIZE).axis(0).to_vec::<f32>().unwrap() == sums);
        assert!(device.limits().is_none() || (device.counters().fallbacks - before).min(1) == fallbacks);
    }
}

fn reducers_with_no_steps(target: &str) {
    let Some(device) = device(target) else { return };
    let (values, size) = (uniform(F32, &[15_013], (0.9, 1.1), 5), 300);
    let runner_up = Reducer::new(
        [f64::NEG_INFINITY; 2],
        |[x]| [x.clone(), f64::NEG_INFINITY.into()],
        |[a1, a2], [b1, b2]| [a1.maximum(b1), a1.minimum(b1).maximum(a2.maximum(b2))],
        |[_, second]| second.clone(),
    );
    for spread in [Spread::Skewed, Spread::Sorted] {
        let keys = keys(values.cells.len(), size, spread);
        let case = Case::new(&by_key("prod", "size=300"), [("v", values.clone()), ("k", keys.clone())]);
        assert_right([case.run(&device, Schedule::default())]);

        let mut groups = vec![vec![f64::NEG_INFINITY; 2]; size];
        for (value, key) in values.cells.iter().zip(&keys.cells).filter(|(value, _)| value.value < 1.0625) {
            groups[key.value as usize].push(value.value);
        }
        groups.iter_mut().for_each(|group| group.sort_by(|a, b| b.total_cmp(a)));
        let (v, k) = (tensor(&device, &values), tensor(&device, &keys));
        let seconds = runner_up.reduce([&v]).by(&k, size).only(v.less(1.0625)).eval().unwrap();
        assert!(floats(&seconds).into_iter().eq(groups.iter().map(|group| group[1])));
    }
}

/// On a long input a GPU sums all keys in one scale. A key far below it, or a term far above, lets the sure way run.
fn a_guessed_scale_is_checked(target: &str) {
    let Some((device, points)) = with_large_size(target) else { return };
    let count = points + 5;
    let mut rng = fastrand::Rng::with_seed(6);
    let (keys, plain): (Vec<u8>, Vec<f32>) = (0..count).map(|_| (rng.u8(..200), rng.f32())).unzip();
    let k = device.tensor(&keys).unwrap();
    type Change = fn(usize, u8, f32) -> f32;
    let changes: [(Change, u64); 4] = [
        (|_, _, value| value, 0),
        (|_, key, value| if key == 7 { value * 1e-25 } else { value }, 1),
        (|at, _, value| if at == 12_345 { 1e20 } else { value }, 1),
        (|at, _, value| if at == 12_345 { f32::INFINITY } else { value }, 1),
    ];
    for (change, fallbacks) in changes {
        let values: Vec<f32> = (0..count).map(|at| change(at, keys[at], plain[at])).collect();
        let mut sums = [0.0f64; 200];
        keys.iter().zip(&values).for_each(|(&key, &value)| sums[usize::from(key)] += f64::from(value));
        let before = device.counters().fallbacks;
        let got = floats(&device.tensor(values).unwrap().sum().by(&k, 200).eval().unwrap());
        assert!(got.iter().zip(sums).all(|(&got, sum)| got == sum || (got - sum).abs() <= 2e-7 * sum), "{got:?}");
        if device.limits().is_some() {
            assert_eq!(device.counters().fallbacks.min(before + 1) - before, fallbacks);
        }
    }
}

fn reproducible_sums_have_the_bits_of_the_cpu(target: &str) {
    let Some(device) = device(target) else { return };
    let inputs = [("v", uniform(F32, &[20_011], (-1.0, 3.0), 7)), ("k", keys(20_011, 300, Spread::Skewed))];
    let few = "few = sum(v, by=k % 3, size=3); some = mean(v, where=v > 0)";
    let case = Case::new(&format!("{}; {few}", by_key("sum std", "size=300")), inputs);
    let bits = |device: Device| {
        let outputs = case.call(&device.with_reproducible(true)).unwrap().eval().unwrap();
        outputs
            .iter()
            .map(|(_, tensor)| floats(tensor).into_iter().map(|it| it.max(f64::MIN)).collect())
            .collect::<Vec<Vec<_>>>()
    };
    assert_right([case.run(&device.with_reproducible(true), Schedule::default())]);
    assert!(bits(device.with_schedule(Schedule::default().groups(3))) == bits(Device::cpu()));
}

fn schedules_and_limits_change_nothing(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(limits) = device.limits() else { return };
    let inputs = [("v", spiked(F32, 15_013)), ("k", keys(15_013, 300, Spread::Skewed))];
    let case = Case::new(&by_key("sum max prod", "size=300"), inputs);
    let pins = Schedule::default();
    let runs = [
        (device.clone(), pins.local_size(8).groups(17).vector_width(1)),
        (device.clone(), pins.local_size(64).groups(1).items(4)),
        (device.with_limits(&tiny(limits)), pins),
    ];
    assert_right(share(target, &device, &runs).map(|(device, pins)| case.run(device, *pins)));
}

/// Each edge and its two neighbours, against the edges that `linspace` defines.
fn histograms_are_exact_on_their_edges(target: &str) {
    let Some(device) = device(target) else { return };
    let has_float64 = device.limits().is_none_or(|limits| limits.float64);
    // A quotient alone; two lines; a table, for many bins and for a range that is an input; and the data's own range.
    let ranges = [(256, 0.0, 1.0), (1000, 0.0, 1.0), (100, -3.0, 3.0), (777, 1e4, 10_001.3), (60_000, -0.7, 0.9)];
    let cases =
        ranges.map(|range| (range, "known")).into_iter().chain([((100, -0.3, 0.8), "input"), ((333, 0.1, 7.3), "own")]);
    let cases: Vec<_> =
        cases.filter(|&((count, ..), range)| has_float64 || (count < 9000 && range != "input")).collect();
    for &((count, first, last), range) in share(target, &device, &cases) {
        let edge = |at: usize| match range {
            _ if at == count => last as f32,
            "own" => at as f32 * ((last as f32 - first as f32) / count as f32) + first as f32,
            _ => (at as f64 * ((last - first) / count as f64) + first) as f32,
        };
        let edges: Vec<f32> = (0..=count).map(edge).collect();
        let is_inside = |x: &f32| (edges[0]..=edges[count]).contains(x);
        // Some devices flush the neighbours of zero.
        let near =
            edges.iter().flat_map(|edge| [edge.next_down(), *edge, edge.next_up()]).filter(|x| !x.is_subnormal());
        let x: Vec<f32> =
            near.chain([f32::NAN, f32::INFINITY, -3e38]).filter(|x| range != "own" || is_inside(x)).collect();
        let mut counts = vec![0i64; count];
        x.iter().filter(|x| is_inside(x)).for_each(|x| counts[edges[1..count].partition_point(|edge| edge <= x)] += 1);

        let given = match range {
            "known" => format!("({first:?}, {last:?})"),
            "input" => "(first, last)".into(),
            _ => "None".into(),
        };
        let program: Program = format!("counts, edges = histogram(x, {count}, {given})").parse().unwrap();
        let outputs = program.bind("x", &x).bind("first", first).bind("last", last).on(&device).eval().unwrap();
        assert!(outputs[1].to_vec::<f32>().unwrap() == edges, "the edges of {program}");
        assert!(outputs[0].to_vec::<i64>().unwrap() == counts, "{program}");
    }
}

fn segments_and_writes_of_any_length(target: &str) {
    let Some(device) = device(target) else { return };
    const COUNT: usize = 20_011;
    let mut rng = fastrand::Rng::with_seed(8);
    let values: Vec<i32> = (0..COUNT).map(|_| rng.i32(-99..99)).collect();
    let mut rising: Vec<usize> = (0..3000).map(|_| (rng.f64().powi(4) * COUNT as f64) as usize).collect();
    rising.sort_unstable();
    let program: Program =
        "sums = add.reduceat(v, s); last = zeros(len(v), int32); last[s] = v[:len(s)]; total = +v; add.at(total, s, v[:len(s)])".parse().unwrap();
    for starts in [rising, (0..40).map(|_| rng.usize(..COUNT)).collect()] {
        let end = |at: usize| starts.get(at + 1).map_or(COUNT, |&next| next.max(starts[at] + 1));
        let sums: Vec<i64> =
            (0..starts.len()).map(|at| values[starts[at]..end(at)].iter().sum::<i32>().into()).collect();
        let (mut last, mut total) = (vec![0; COUNT], values.clone());
        for (&at, value) in starts.iter().zip(&values) {
            (last[at], total[at]) = (*value, total[at] + value);
        }
        let starts: Vec<i32> = starts.iter().map(|&at| at as i32).collect();
        let outputs = program.bind("v", &values).bind("s", &starts).on(&device).eval().unwrap();
        assert!(outputs[0].to_vec::<i64>().unwrap() == sums);
        assert!([1, 2].map(|at| outputs[at].to_vec::<i32>().unwrap()) == [last, total]);
    }
}

fn the_data_is_asked_for_a_size(target: &str) {
    let Some(device) = device(target) else { return };
    // The update overlaps itself, so it is done before the question. It must still be done only once.
    let program: Program = "k[1:] += k[:-1]; return bincount(k[::2])".parse().unwrap();
    let counts = |keys: [i32; 4]| {
        let k = device.tensor(&keys).unwrap();
        (program.bind("k", &k).eval().unwrap().to_vec::<i64>().unwrap(), k.to_vec::<i32>().unwrap())
    };
    assert_eq!(counts([0, 1, 1, 5]), (vec![1, 0, 1], vec![0, 1, 2, 6]));
    assert_eq!(counts([3, 0, 0, 0]).0, [1, 0, 0, 1]);
    let plans = device.counters().plans;
    assert_eq!(counts([2, 1, 0, 9]).0, [0, 1, 1]);
    assert_eq!(device.counters().plans, plans);
}

#[test]
fn what_cannot_wait_names_the_size_that_it_lacks() {
    for (text, words) in [("bincount(k)", "`minlength`"), ("sum(k, by=k)", "`size`"), ("k[:k[0]]", "a slice's bound")] {
        let program: Program = text.parse().unwrap();
        let exported = program.emit(Dialect::Wgsl, [("k", Spec::new(U8, [8]))], Schedule::default()).map(drop);
        let call = program.bind("k", &[1u8, 2, 3, 4]);
        for refusal in [exported, call.clone().shard(["k"], 0..4, 8).partial(&[]).map(drop)] {
            let Err(Error::Program(error)) = refusal else { panic!("{text} gave {refusal:?}") };
            assert!(error.to_string().contains(words) && error.message().contains("cannot wait"), "{error}");
        }
        assert!(call.explain().is_ok() && call.output_specs().is_ok());
    }
}

#[test]
fn an_empty_key_has_the_identity() {
    let (v, k) = (Device::cpu().tensor(&[-5i8, 7]).unwrap(), Expr::array([1, 1]));
    let [low, high, at, mean] =
        Device::cpu().eval([v.min(), v.max(), v.argmax(), v.mean()].map(|it| it.by(&k, 2))).unwrap();
    assert_eq!([low, high, at].map(|it| floats(&it)), [[127.0, -5.0], [-128.0, 7.0], [-1.0, 1.0]]);
    assert!(floats(&mean)[0].is_nan());
}

#[test]
fn compound_reductions_take_keys_too() {
    let (v, k) =
        (Device::cpu().tensor(&[3.0, -1.0, 4.0, 2.0]).unwrap(), Device::cpu().tensor(&[0u8, 1, 0, 1]).unwrap());
    let e = std::f64::consts::E;
    for (text, expected) in [
        ("norm(v, by=k)", &[5.0, 5f64.sqrt()][..]),
        ("norm(v, 3, by=k, size=3)", &[91f64.cbrt(), 9f64.cbrt(), 0.0]),
        ("average(v, weights=arange(4), by=k)", &[4.0, 1.25]),
        ("softmax(v, by=k)[:3]", &[1.0 / (1.0 + e), 1.0 / (1.0 + e.powi(3)), e / (1.0 + e)]),
        ("var(v, by=k, ddof=1)", &[0.5, 4.5]),
        ("ptp(v, by=k) + rms(v * 0, by=k)", &[1.0, 3.0]),
        ("max(v, by=k, initial=3)", &[4.0, 3.0]),
        ("abs(prod(v * 1j, by=k) + sum(v * 1j, by=k))", &[193f64.sqrt(), 5f64.sqrt()]),
        ("bitwise_xor.reduce(int32(v), by=k)", &[7.0, -3.0]),
        ("mean(v[v > 0], by=k[v > 0])", &[3.5, 2.0]),
        ("sum(v.reshape(2, 2), axis=1, by=[[0, 0], [1, 0]], size=2)", &[2.0, 0.0, 2.0, 4.0]),
        ("sum(1, by=k.reshape(2, 2))", &[2.0, 2.0]),
    ] {
        let outputs =
            text.parse::<Program>().unwrap().bind("v", &v).bind("k", &k).eval().unwrap_or_else(|it| panic!("{it}"));
        let got = floats(&outputs[0]);
        assert!(
            got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12),
            "{text}: {got:?}"
        );
    }
}
