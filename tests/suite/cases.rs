//! A table of programs, on every device and across schedules, against the reference.

use fusefold::DType::{self, *};
use fusefold::{Limits, Program, Schedule};

use crate::common::{
    Case, Verdict, assert_right, decode, device, is_thorough, on_every_device, share, tiny, uniform, with_large_size,
};
use crate::reference::{self, Array, Cell};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const SUMMARY: &str = "lo = min(x); hi = max(x); total = sum(x); first_lo = argmin(x); first_hi = argmax(x)";

on_every_device!(
    whole_arrays,
    layouts,
    rows_that_start_inside_a_vector,
    types,
    schedules,
    products_of_a_tall_tables_columns,
    tiles_that_are_loaded_ahead,
    negative_zeros_add_up_as_in_numpy,
    complex_products_that_a_later_pass_reads
);

/// A case whose inputs `x`, `y` and `z` are random, with these types and shapes.
fn random(text: &str, inputs: &[(DType, &[usize])]) -> Case {
    let range = |dtype: DType| match dtype {
        Bool => (0.0, 2.0),
        U8 | U16 | U32 | U64 => (0.0, 250.0),
        _ if dtype.is_float() => (-1.0, 2.0),
        _ => (-100.0, 100.0),
    };
    let arrays = inputs.iter().zip(1..).map(|(&(dtype, shape), seed)| uniform(dtype, shape, range(dtype), seed));
    Case::new(text, ["x", "y", "z"].into_iter().zip(arrays))
}

fn given(text: &str, dtype: DType, x: &[f64]) -> Case {
    Case::new(text, [("x", Array::new(dtype, &[x.len()], x.iter().copied()))])
}

fn planted(len: usize, background: f64, values: &[(usize, f64)]) -> Vec<f64> {
    (0..len).map(|at| values.iter().find(|value| value.0 == at).map_or(background, |value| value.1)).collect()
}

fn check(target: &str, cases: impl FnOnce() -> Vec<Case>) {
    let Some(device) = device(target) else { return };
    assert_right(share(target, &device, &cases()).map(|case| case.run(&device, Schedule::default())));
}

fn whole_arrays(target: &str) {
    check(target, || {
        let mut cases: Vec<_> = [1, 3, 257, 4097, 100_003].map(|len| random(SUMMARY, &[(F32, &[len])])).into();
        cases.extend([
            random("sum(x * y) / sqrt(sum(x * x) * sum(y * y))", &[(F32, &[30_001]), (F32, &[30_001])]),
            random(
                "s = sum(x); k = argmax(y); n = count_nonzero(x > 0.5); b = any(y > 2)",
                &[(F32, &[999]), (F64, &[999])],
            ),
            random("p = prod(1 + x / 64); n = norm(x); r = rms(x); v = var(x, ddof=1)", &[(F32, &[345])]),
            given(SUMMARY, F32, &planted(7000, 1.0, &[(4123, NAN), (6999, NAN)])),
            given(SUMMARY, F32, &[INF, INF, INF]),
            given(SUMMARY, I32, &planted(5000, 0.0, &[(37, 4.0), (1024, 4.0), (4999, 4.0)])),
            given("sum(x)", I32, &[i32::MAX as f64; 3]),
            given("sum(x)", F32, &vec![0.1; 300_000]),
            given("s = sum(x); p = prod(x); m = mean(x); a = any(x); b = all(x)", F32, &[]),
            given("sum(x[::-1, None] / sqrt(x[None, :] + x[:, None]), axis=0)", F32, &[0.0, 6.0, 3.0, INF, 1e38, 0.0]),
            given("sum(x[:, None] / sqrt(x[None, :]), axis=0)", F32, &[0.0, 6.0, 9.0, -1.0, 1e38]),
            given("a = isnan(x); b = x != x; c = maximum(x, 0); d = x * 0; e = nansum(x)", F32, &[NAN, INF, -1.0]),
        ]);
        cases
    });
}

fn layouts(target: &str) {
    let along = |shape: &[usize], axis: &str| {
        random(&format!("s = sum(x, axis={axis}); k = argmax(x, axis={axis})"), &[(F32, shape)])
    };
    check(target, || {
        vec![
            along(&[6, 1024], "1"),
            along(&[6, 1024], "0"),
            along(&[4, 300, 50], "1"),
            along(&[7001, 3], "1"),
            along(&[7001, 3], "0"),
            along(&[2, 20_003], "-1"),
            along(&[131, 137], "0"),
            random("a = sum(x, axis=(0, 2, 3)); b = max(x, axis=(1, 3), keepdims=True)", &[(F32, &[5, 7, 11, 13])]),
            random("sum(x, axis=(0, 2, 4, 6))", &[(F32, &[2, 3, 2, 3, 2, 3, 2, 3])]),
            random("x * y - z", &[(F32, &[6, 1, 256]), (F32, &[5, 1]), (F32, &[256])]),
            random("a = sum(x, axis=0); b = max(x, axis=1)", &[(F32, &[0, 4])]),
            random("a = sum(x[1:]); b = sum(x[1::3]); c = argmax(x[::-1])", &[(F32, &[4099])]),
            random("sum(x * y.T, axis=0)", &[(F32, &[100, 150]), (F32, &[150, 100])]),
            random("sum(x.T.reshape(6, -1), axis=1)", &[(F32, &[12, 10])]),
            random("x += x.T", &[(I32, &[64, 64])]),
            random("x += 0.25 * y; z -= 0.25 * x; rr = sum(z * z)", &[(F32, &[3001]), (F32, &[3001]), (F32, &[3001])]),
            random(
                "max(abs(4 * x[1:-1, 1:-1] - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]))",
                &[(F32, &[67, 131])],
            ),
            random("r = sum(x, axis=1); c = max(x, axis=0); t = sum(x)", &[(F32, &[103, 205])]),
            random(
                "argmin(sum((x[:, None, :] - y[None, :, :]) ** 2, axis=2), axis=1)",
                &[(F32, &[201, 3]), (F32, &[33, 3])],
            ),
            random("sum(x * float32(arange(1000)))", &[(F32, &[1000])]),
        ]
    });
}

/// Their tiles start early, so that what is stored or searched lies in whole vectors.
fn rows_that_start_inside_a_vector(target: &str) {
    let Some(device) = device(target) else { return };
    let cases = [
        random("a = x + y; i = x[:, 1:] + arange(600)", &[(U8, &[19, 601]), (U8, &[19, 1])]),
        random("x * y - z", &[(BF16, &[3, 5, 1027]), (BF16, &[3, 5, 1027]), (BF16, &[1027])]),
        random("x += y[:-1, 1:-2] * y[1:, ::-1][:, 3:]", &[(I16, &[8, 777]), (I16, &[9, 780])]),
        random(
            "k = argmax(x, axis=1); n = sum(x > y, axis=1); m = min(x[:, 2:])",
            &[(F16, &[7, 9001]), (F32, &[7, 1])],
        ),
        random("x - max(x, axis=1, keepdims=True)", &[(F32, &[11, 1023])]),
        random("s = sum(x[3:]); t = x[3:] * 2", &[(F32, &[20_011])]),
    ];
    let cramped = device.limits().map_or(device.clone(), |limits| device.with_limits(&tiny(limits)));
    let (open, pinned) = (Schedule::default(), Schedule::default().vector_width(8).local_size(32).items(4).lanes(8));
    let settings = [(&device, open), (&device, pinned), (&cramped, open)];
    let runs: Vec<_> = settings.iter().flat_map(|setting| cases.iter().map(move |case| (case, setting))).collect();
    assert_right(share(target, &device, &runs).map(|(case, (device, pins))| case.run(device, *pins)));

    let rows = device.tensor([0.1f32, 0.7, 1e-3].repeat(9 * 333)).unwrap().reshape([9, 999]).unwrap();
    let sums = "sum(x, axis=1)".parse::<Program>().unwrap().bind("x", rows).eval().unwrap()[0].to_vec::<f32>().unwrap();
    assert_eq!(sums, [sums[0]; 9], "equal rows round alike, wherever they start");
}

/// The simulator finds a prefetch that leaves its buffer, as past the end of the last row.
#[test]
fn a_later_row_is_prefetched_inside_its_array() {
    let case = random("x - max(x, axis=1, keepdims=True)", &[(F64, &[259, 8190])]);
    let export = case.text.parse::<Program>().unwrap();
    let specs = [("x", fusefold::Spec::new(F64, [259, 8190]))];
    let source = export.emit(fusefold::Dialect::Cuda, specs, Schedule::default()).unwrap().source;
    assert!(source.contains("prefetch_word(&"));
    assert_right(["simulator", "cuda"].into_iter().filter_map(device).map(|it| case.run(&it, Schedule::default())));
}

/// The last tile is short, and with three groups one has a tile fewer than the others.
fn tiles_that_are_loaded_ahead(target: &str) {
    let Some(device) = device(target) else { return };
    let Some(limits) = device.limits().map(|limits| Limits { software: false, ..limits.clone() }) else { return };
    let cases = [
        random("s = std(float32(x), axis=0)", &[(U8, &[20_001, 3])]),
        random("_v = float32(x); h = sum(softmax(_v) * _v); v = var(_v)", &[(BF16, &[13_001])]),
        random("v = var(float32(x[::-1]), axis=(0, 2))", &[(F16, &[29, 2, 264])]),
    ];
    let schedule = Schedule::default().local_size(32).items(2).groups(3);
    let specs = [("x", fusefold::Spec::new(U8, [20_001, 3]))];
    let export = cases[0].text.parse::<Program>().unwrap().emit(fusefold::Dialect::Wgsl, specs, schedule).unwrap();
    assert!(export.source.contains("Load the next tile"));
    assert_right(share(target, &device, &cases).map(|case| case.run(&device.with_limits(&limits), schedule)));
}

/// A total starts from a positive zero or its `initial`, and a running one from its first element.
fn negative_zeros_add_up_as_in_numpy(target: &str) {
    let Some(device) = device(target) else { return };
    let program: Program =
        "totals = any(signbit(sum(x, axis=1))) | any(signbit(x @ (x[0] + 1))) | signbit(median(x[0]))
running = all(signbit(cumsum(x, axis=1))) & all(signbit(cumsum(x * (x + 1))))
kept = all(signbit(sum(x, axis=1, initial=-0.0))) & signbit(sum(complex(x, x), initial=complex(x + 1, x)[0, 0]).imag)
cleared = signbit(sum(x, initial=0.0)) | signbit(sum(-x, initial=x[0, 0]))"
            .parse()
            .unwrap();
    for &length in share(target, &device, &[1, 3, 40, 9000]) {
        let x = device.tensor(vec![-0.0f32; 5 * length]).unwrap().reshape([5, length]).unwrap();
        let signs = program.bind("x", x).eval().unwrap();
        assert_eq!(
            [0, 1, 2, 3].map(|at| signs[at].item::<bool>().unwrap()),
            [false, true, true, false],
            "rows of {length}"
        );
    }
}

/// Of the four sums of each product, only its size is stored for the windows. Small integers make every step exact.
fn complex_products_that_a_later_pass_reads(target: &str) {
    let Some(device) = device(target).filter(|it| target != "webgpu" || is_thorough(it)) else { return };
    let (rows, inner) = (33_001, 5);
    let [x, w] =
        [rows * inner, inner * 2].map(|count| (0..2 * count).map(|at| (at * at % 7) as f32 - 3.0).collect::<Vec<_>>());
    let power = |row: usize, column: usize| {
        let [re, im] = (0..inner).fold([0.0; 2], |[re, im], at| {
            let (a, b) = (&x[2 * (row * inner + at)..], &w[2 * (at * 2 + column)..]);
            [re + a[0] * b[0] - a[1] * b[1], im + a[0] * b[1] + a[1] * b[0]]
        });
        f64::from(re * re + im * im)
    };
    let text = "_z = complex(x[::2], x[1::2]).reshape(-1, 5) @ complex(w[::2], w[1::2]).reshape(5, 2)
sum(sliding_window_view(_z.real ** 2 + _z.imag ** 2, 20, axis=0), axis=-1)";
    let call = text.parse::<Program>().unwrap().bind("x", &x).bind("w", &w).on(&device);
    assert!(call.explain().unwrap().to_string().contains("what is made of reductions is stored"));
    for (at, got) in decode(&call.eval().unwrap()[0]).unwrap().into_iter().enumerate() {
        assert_eq!(got, (0..20).map(|row| power(at / 2 + row, at % 2)).sum::<f64>(), "at {at}");
    }
}

fn types(target: &str) {
    let text = "s = sum(x[1:], axis=0); hi = max(x[1:], axis=0); wrapped = x[1:] + x[:-1]";
    check(target, || {
        let mut cases: Vec<_> = DType::REAL.map(|dtype| random(text, &[(dtype, &[301, 3])])).into();
        cases.extend([
            random("q = x // y; r = x % y; b = x ^ ~y", &[(I32, &[500]), (I8, &[500])]),
            random("a = int32(x * 8); b = float16(x) * y; c = x * z", &[(F32, &[99]), (BF16, &[99]), (I16, &[99])]),
            given("float32(x) * 4096", F16, &[2f64.powi(-24), -(2f64.powi(-15)), 0.0, 2f64.powi(-14)]),
            given(
                "a = int64(x) < 1; b = int64(x) == -7; c = uint64(uint32(x)) >= 3; d = sign(int64(x))",
                I32,
                &[-7.0, 0.0, 3.0],
            ),
            given(
                "a = float32(x - x) / float32(x); b = 0 / float32(x); c = float32(x ^ x) / float32(x)",
                U8,
                &[0.0, 3.0],
            ),
            given("mean(x)", F16, &vec![1.0; 70_000]),
        ]);
        cases
    });
}

fn schedules(target: &str) {
    let Some(device) = device(target) else { return };
    let pin = |width, local, groups| Schedule::default().vector_width(width).local_size(local).groups(groups);
    let schedules =
        [pin(1, 32, 64), pin(4, 256, 1).items(8), pin(2, 1, 3).items(1).one_launch(false), pin(16, 64, 1000).lanes(4)];
    let cases = [
        random(SUMMARY, &[(F32, &[20_011])]),
        random("m = mean(x, axis=0); k = argmin(x, axis=0)", &[(F16, &[301, 50])]),
        random("softmax(x, axis=1)", &[(F32, &[9, 1000])]),
    ];
    let runs: Vec<_> = cases.iter().flat_map(|case| schedules.map(|schedule| (case, schedule))).collect();
    assert_right(share(target, &device, &runs).map(|(case, schedule)| case.run(&device, *schedule)));
}

/// The columns lie far from zero, and one starts far from its own mean.
fn products_of_a_tall_tables_columns(target: &str) {
    let Some((device, points)) = with_large_size(target) else { return };
    let program: Program = "gram = x.T @ x; c = cov(x, rowvar=False, dtype=float32)".parse().unwrap();
    // From 2^16 rows, `cov` takes one pass about the mean of a sample.
    for &(width, fewest) in share(target, &device, &[(3, 1 << 16), (5, 0), (18, 0)]) {
        let (rows, mut rng) = ((points / width).max(fewest) + 9, fastrand::Rng::with_seed(7));
        let mut x: Vec<f32> = (0..rows * width).map(|at| 1e2 * (1 + at % width) as f32 + rng.f32()).collect();
        x[0] = 1.0;
        let columns: Vec<Vec<f64>> =
            (0..width).map(|at| x[at..].iter().step_by(width).map(|&it| it.into()).collect()).collect();
        let products = |columns: &[Vec<f64>], at: usize| -> f64 {
            columns[at / width].iter().zip(&columns[at % width]).map(|(a, b)| a * b).sum()
        };
        let centre = |column: &Vec<f64>| {
            let mean = column.iter().sum::<f64>() / rows as f64;
            column.iter().map(|it| (it - mean) / (rows as f64 - 1.0).sqrt()).collect()
        };
        let centred: Vec<Vec<f64>> = columns.iter().map(centre).collect();
        let outputs = program.bind("x", device.tensor(x).unwrap().reshape([rows, width]).unwrap()).eval().unwrap();
        for ((name, got), columns) in outputs.iter().zip([columns, centred]) {
            for (at, got) in decode(got).unwrap().into_iter().enumerate() {
                let scale = [at / width, at % width].map(|it| products(&columns, it * (width + 1)).sqrt());
                let error = (got - products(&columns, at)).abs() / (scale[0] * scale[1]);
                assert!(error < 1e-5, "{name}[{at}] of {width} columns errs by {error:e}");
            }
        }
    }
}

/// The reference is what every other test trusts, so it has answers of its own to meet.
#[test]
fn the_reference_gives_known_answers() {
    let x = Array::new(I32, &[2, 3], [1.0, -7.0, 3.0, 4.0, 5.0, 9.0]);
    for (text, dtype, values) in [
        ("sum(x, axis=0)", I64, &[5.0, -2.0, 12.0][..]),
        ("argmax(x.T[::-1])", I64, &[1.0]),
        ("x[0, 1:] % 3 + x[0, 1:] // 2", I32, &[-2.0, 1.0]),
        ("var(x[1, :2], ddof=1)", F64, &[0.5]),
        ("-float16(x[1]) ** 2 / 2", F16, &[-8.0, -12.5, -40.5]),
        ("int8(x[1] * 30)", I8, &[120.0, -106.0, 14.0]),
    ] {
        let (_, result) = &reference::evaluate(text, &[("x", x.clone())])[0];
        assert_eq!(
            (result.dtype, result.cells.iter().map(|cell| cell.value).collect()),
            (dtype, values.to_vec()),
            "{text}"
        );
    }
}

#[test]
fn a_sum_that_is_off_by_a_few_parts_in_a_million_is_wrong() {
    let mut case = given("sum(x)", F32, &[1.0; 1000]);
    let cell = &mut case.expected[0].1.cells[0];
    *cell = Cell { value: cell.value + 0.003, ..*cell };
    assert!(matches!(case.run(&fusefold::Device::cpu(), Schedule::default()), Verdict::Wrong(_)));
}
