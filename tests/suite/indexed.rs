//! Gathers, selections and wrapped views: what they cost, the faults that they find, and their forms in Rust.
//!
//! Their meaning is compared with NumPy's in `programs`.

use fusefold::DType::{F32, I32, U8};
use fusefold::trace::{Changes, Outcome, Step, Trace};
use fusefold::{Call, DType, Device, Dialect, Error, Expr, Index, Limits, Mistake, Program, Schedule, Spec};

use crate::common::{Case, assert_right, decode, device, on_every_device, share, uniform, with_large_size};

on_every_device!(
    faults_come_with_a_read_or_a_wait,
    each_fault_names_its_cause,
    a_table_may_be_larger_than_a_binding,
    large_wrapped_views_are_right_at_their_borders,
    many_values_of_isin_are_hashed,
    ghost_cells_cost_no_copy_of_the_array
);

/// A call with `x` = [1, 2, 3, 4] in float32, `i` = [0, -1, 7, 2], and `wide` = [2^32 + 1].
fn call(program: &Program, device: &Device) -> Call<'static> {
    let call = program.bind("x", vec![1.0f32, 2.0, 3.0, 4.0]).bind("i", vec![0i32, -1, 7, 2]);
    call.bind("wide", vec![(1i64 << 32) + 1]).on(device)
}

fn run(text: &str, device: &Device) -> fusefold::Result<Vec<f64>> {
    decode(&call(&text.parse()?, device).eval()?[0])
}

fn faults_come_with_a_read_or_a_wait(target: &str) {
    let Some(device) = device(target) else { return };
    let x = device.tensor(&[1.0f32, 2.0, 3.0]).unwrap();
    let pick = |index: i32| x.at([device.tensor(&[1, index]).unwrap()]).eval();
    let is_the_fault =
        |error: Error| matches!(&error, Error::Program(it) if it.message().starts_with("index 3 is out"));
    if target == "cpu" {
        return assert!(is_the_fault(pick(3).unwrap_err()));
    }
    let (faulty, sound) = (pick(3).unwrap(), pick(-3).unwrap());
    let later = (&faulty + &sound).sum().eval().unwrap();
    assert_eq!(sound.to_vec::<f32>().unwrap(), [2.0, 1.0]);
    assert!(is_the_fault(later.item::<f32>().unwrap_err()) && is_the_fault(faulty.to_vec::<f32>().unwrap_err()));
    device.wait().unwrap();

    drop(pick(3).unwrap());
    assert!(is_the_fault(device.wait().unwrap_err()));
    device.wait().unwrap();
    assert_eq!(pick(2).unwrap().to_vec::<f32>().unwrap(), [2.0, 3.0]);
}

fn each_fault_names_its_cause(target: &str) {
    let Some(device) = device(target) else { return };
    use Mistake::{Index, Value};
    for (text, kind, culprit, words) in [
        ("1 + sum(x[i])", Index, "x[i]", "index 7 is out of bounds for axis 0 of extent 4"),
        ("x[wide] + x[-wide % 4]", Index, "x[wide]", "index 4294967297 is"),
        ("y = x + 0; y[i - 7] = 0", Index, "y[i - 7] = 0", "index -"),
        ("sum(x, by=abs(i), size=5)", Index, "sum(x, by=abs(i), size=5)", "key 7 is out of range"),
        ("bincount(i, minlength=9)", Index, "bincount(i, minlength=9)", "key -1 is out of range"),
        ("x[x > 9].max()", Value, "x[x > 9].max()", "`max` has no answer, as the selection is empty"),
        ("2 ** i", Value, "2 ** i", "negative integer power, such as -1"),
        ("histogram(x, x[::-1])[0]", Value, "histogram(x, x[::-1])", "must increase"),
        ("histogram(x, sqrt(x - 2))[0]", Value, "histogram(x, sqrt(x - 2))", "none can be NaN"),
        ("histogram(x / 0)[0]", Value, "histogram(x / 0)", "not finite"),
    ] {
        let Err(Error::Program(error)) = run(text, &device) else { panic!("{text} found no fault") };
        assert_eq!((error.kind(), &text[error.span().unwrap()]), (kind, culprit), "{error}");
        assert!(error.message().contains(words), "{error}");
    }
    let excused =
        "sum(x[i[i < 4]]) + (x[x > 9].max() if any(x > 9) else x[0]) + sum(x, by=i, size=3, where=i % 2 == 0)";
    assert_eq!(run(excused, &device).unwrap(), [10.0, 9.0, 13.0]);
}

fn a_table_may_be_larger_than_a_binding(target: &str) {
    let Some(device) = device(target) else { return };
    let small = device
        .limits()
        .map_or(device.clone(), |it| device.with_limits(&Limits { binding_bytes: 16 << 10, ..it.clone() }));
    let case = |text, dtype, shape: &[usize]| {
        let indices = uniform(I32, &[777], (-(shape[0] as f64), shape[0] as f64), 2);
        Case::new(text, [("x", uniform(dtype, shape, (0.0, 99.0), 1)), ("i", indices)])
    };
    let cases = [
        case("take(x, i)", F32, &[5003]),
        case("sum(take(x, i, axis=0), axis=1) + sum(roll(x, 3, axis=0))", U8, &[601, 33]),
    ];
    assert_right(cases.iter().map(|case| case.run(&small, Schedule::default())));
}

#[test]
fn a_table_of_thousands_of_bindings_is_refused_at_once() {
    let search: fusefold::Program = "searchsorted(x, x[:9])".parse().unwrap();
    let target = fusefold::Target::from(fusefold::Dialect::Wgsl).float32(true);
    let error = search.emit(target, [("x", fusefold::Spec::new(F32, [1 << 37]))], Schedule::default()).unwrap_err();
    assert!(error.to_string().contains("searching an array of 512.0 GiB"), "{error}");
}

fn many_values_of_isin_are_hashed(target: &str) {
    let Some(device) = device(target) else { return };
    let (mut rng, values) = (fastrand::Rng::with_seed(1), (0..4099).map(|at| at * at - 77).collect::<Vec<i32>>());
    let x: Vec<i32> = (0..5003).map(|_| values[rng.usize(..values.len())] + rng.i32(-1..=1)).collect();
    let call = "isin(x, v)".parse::<Program>().unwrap().bind("x", &x).bind("v", &values).on(&device);
    assert!(call.explain().unwrap().stages.len() > 5);
    let expected: Vec<bool> = x.iter().map(|element| values.binary_search(element).is_ok()).collect();
    assert!(call.eval().unwrap().to_vec::<bool>().unwrap() == expected);
}

fn ghost_cells_cost_no_copy_of_the_array(target: &str) {
    let Some(device) = device(target) else { return };
    const SIDE: usize = 801;
    let text = "u[0] = u[-2]; u[-1] = u[1, ::-1]; u[:, 0] = u[:, -2]; u[:, -1] = u[:, 1]";
    let mut u: Vec<i32> = (0..(SIDE * SIDE) as i32).collect();
    let tensor = device.tensor(&u).unwrap().reshape([SIDE, SIDE]).unwrap();
    let call = text.parse::<Program>().unwrap().bind("u", &tensor);
    let plan = call.explain().unwrap();
    assert!(plan.bytes_moved < 4 * (SIDE * SIDE / 10) as u64, "{plan}");
    call.eval().unwrap();
    for column in 0..SIDE {
        (u[column], u[(SIDE - 1) * SIDE + column]) = (u[(SIDE - 2) * SIDE + column], u[2 * SIDE - 1 - column]);
    }
    u.chunks_mut(SIDE).for_each(|row| (row[0], row[SIDE - 1]) = (row[SIDE - 2], row[1]));
    assert!(tensor.to_vec::<i32>().unwrap() == u);
}

/// The planner cuts these into an interior and borders. Each is compared with the same elements by slices.
fn large_wrapped_views_are_right_at_their_borders(target: &str) {
    let Some((device, size)) = with_large_size(target) else { return };
    let (rows, columns) = (size.isqrt() + 43, size.isqrt() + 45);
    let u = (Expr::arange(rows * columns).astype(I32) * 7919 % 1009).reshape([rows, columns]);
    let outputs = Program::from(u).call().on(&device).eval().unwrap();
    let cases = [
        (
            "sum(roll(u, (2, -1), (0, 1)) * u)",
            "sum(u[:-2, 1:] * u[2:, :-1]) + sum(u[-2:, 1:] * u[:2, :-1]) + sum(u[:-2, 0] * u[2:, -1]) \
             + sum(u[-2:, 0] * u[:2, -1])",
        ),
        ("sum(pad(u, 1, 'reflect')[:-2, 1:-1] * u, axis=0)", "sum(u[:-1] * u[1:], axis=0) + u[1] * u[0]"),
        (
            "sum(concatenate([u[:, 5:], -u[:, :5]], axis=1) * u, axis=1)",
            "sum(u[:, 5:] * u[:, :-5], axis=1) - sum(u[:, :5] * u[:, -5:], axis=1)",
        ),
    ];
    let on_cpu = outputs[0].to_device(&Device::cpu()).unwrap();
    for (wrapped, sliced) in share(target, &device, &cases) {
        let calls =
            [(wrapped, &outputs[0]), (sliced, &on_cpu)].map(|(text, u)| text.parse::<Program>().unwrap().bind("u", u));
        assert!(calls[0].explain().unwrap().to_string().contains("the interior of a wrapped view"), "{wrapped}");
        let [got, expected] = calls.map(|call| call.eval().unwrap()[0].to_vec::<i64>().unwrap());
        assert!(got == expected, "{wrapped}");
    }
}

/// The same windows of a stored copy have no gathers. The values are whole, so any order of summing gives the same.
#[test]
fn long_windows_of_a_padded_line_are_right_at_its_ends() {
    let device = Device::cpu();
    let whole = |count: usize| (0..count).map(|at| (at * 7919 % 101) as f64 - 50.0).collect::<Vec<_>>();
    let pads = ["(70, 70)", "(0, 5)", "(200, 3), 'reflect'", "(9, 90), 'wrap'", "33, 'edge'"];
    for (length, pad) in [700, 5003].into_iter().flat_map(|length| pads.map(|pad| (length, pad))) {
        let (x, w) = (whole(length), whole(71));
        let padded = format!("pad(x, {pad})");
        let stored = padded.parse::<Program>().unwrap().bind("x", &x).on(&device).eval().unwrap();
        for windows in ["$[:, :] @ w", "$[::3, ::-1] @ w", "max($[::-1] * w, axis=1)", "argmax($ * w, axis=0)"] {
            let of = |line: &str| windows.replace('$', &format!("sliding_window_view({line}, 71)"));
            let [fused, plain] =
                [of(&padded), of("x")].map(|text| format!("float64({text})").parse::<Program>().unwrap());
            let calls = [fused.bind("x", &x), plain.bind("x", &stored[0])].map(|call| call.bind("w", &w).on(&device));
            let is_cut = calls[0].explain().unwrap().to_string().contains("the interior of a wrapped view");
            assert!(is_cut, "{windows} of {padded}");
            let [got, expected] = calls.map(|call| call.eval().unwrap()[0].to_vec::<f64>().unwrap());
            assert!(got == expected, "{windows} of {padded}, with {length} elements");
        }
    }
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    use Mistake::{Index, Limit, Shape, Type, Value};
    for (text, kind, words) in [
        ("x[x]", Index, "not float32"),
        ("x[x[:3] > 0].sum()", Index, "a mask of shape (3,) does not fit the axes (4,)"),
        ("v = x[x > 0]; mu = mean(v)", Shape, "cannot be an output"),
        ("sum(x[x > 0] * x[x > 1])", Shape, "different masks"),
        ("y = outer(x, x); row = y[i[0]]; row += 1; y", Type, "a view whose index depends on the data"),
        ("y = outer(x, x); row = y[i[0]]; y[0] = 1; row + 1", Type, "after its array changed"),
        ("sum(x, by=x, size=3)", Type, "must be integers, not float32"),
        ("sum(x, by=i[:3], size=3)", Shape, "do not fit the array"),
        ("sum(outer(x, x), axis=0, by=i[:1], size=3)", Shape, "shape (1,), but `axis` has (4,)"),
        ("sum(x, size=3)", Type, "no `by`"),
        ("sum(x, by=i, size=10 ** 12)", Limit, "2^30"),
        ("bincount(wide)", Limit, "4294967298"),
        ("histogram(x, 3, (0, inf))", Value, "not finite"),
        ("histogram(x, 3, (1, 0))", Value, "below its start"),
        ("sum(sum(x[:i[0] + at]) * x[:int(x[at % 4]) + at].sum() for at in range(99))", Limit, "at most 64 sizes"),
    ] {
        let Err(Error::Program(error)) = run(text, &Device::cpu()) else { panic!("{text} was not refused") };
        assert!(error.kind() == kind && error.message().contains(words), "{:?}: {error}", error.kind());
    }
}

/// The export of `text`, with `x` and `y` of this many rows, a label `i` for each, and a short table `t`.
fn exported(text: &str, rows: usize) -> fusefold::Export {
    let specs = [
        ("x", Spec::f32([rows, 64])),
        ("y", Spec::f32([rows, 64])),
        ("i", Spec::i32([rows])),
        ("t", Spec::f32([rows / 1024 + 8])),
    ];
    text.parse::<Program>().unwrap().emit(Dialect::Cuda, specs, Schedule::default()).unwrap_or_else(|it| panic!("{it}"))
}

#[test]
fn nothing_large_is_stored_and_no_size_is_in_a_kernel() {
    for text in [
        "mean(logsumexp(x, axis=1) - x[arange(len(i)), i])",
        "sum((x * 2 + y)[i] * y)",
        "_v = x[y > 0.3]; mu = mean(_v); sd = std(_v); hi = max(_v); n = len(_v)",
        "mean(x[i == 2], axis=0)",
        "x[y > 0] = log(y[y > 0]); x[arange(len(i)), i] -= 1",
        "sum((roll(x, 1, 0) - x) ** 2 + pad(y, 1, 'edge')[2:, 1:-1])",
        "max(concatenate([x, y]) * repeat(x, 2, axis=0) * tile(y, (2, 1)))",
        "sum(interp(x, t, t * t))",
        "histogram(x, 1000, (0, 1))[0]",
        "std(x, by=int32(y), size=len(t))",
    ] {
        let exports = [1 << 20, 5 << 18].map(|rows| exported(text, rows));
        let is_scratch = |at: &usize| exports[0].inputs.iter().all(|input| input.buffer != *at);
        let scratch: u64 =
            (0..exports[0].buffers.len()).filter(is_scratch).map(|at| exports[0].buffers[at].bytes).sum();
        assert!(scratch < 16 << 20, "{text} stores {scratch} bytes");
        let [first, second] = exports.each_ref().map(|it| it.source.split_once("// Generated").unwrap().1);
        assert!(text.contains("by=") || first == second, "{text} has a size in its kernels");
    }
}

#[test]
fn statistics_of_a_selection_take_the_passes_of_the_whole() {
    let x = Device::cpu().zeros(Spec::f32([3000, 1000])).unwrap();
    let passes = |text: &str| text.parse::<Program>().unwrap().bind("x", &x).explain().unwrap().passes;
    for statistic in
        ["v.mean(), v.std(), v.max(), v.size", "mean(((v - v.mean()) / v.std()) ** 4)", "logsumexp(v), norm(v.ravel())"]
    {
        let whole = passes(&format!("v = x; return {statistic}"));
        assert_eq!(passes(&format!("v = x[x > 0]; return {statistic}")), whole, "{statistic}");
    }
}

#[test]
fn an_index_that_is_sure_to_fit_is_not_checked() {
    let may_fault = |text: &str| {
        let specs = [("x", Spec::f32([256])), ("i", Spec::i32([9])), ("u", Spec::new(U8, [9]))];
        let program: Program = text.parse().unwrap();
        program.emit(Dialect::Cuda, specs, Schedule::default()).unwrap().faults.is_some()
    };
    for text in [
        "x[u]",
        "x[i % 256]",
        "x[clip(i, 0, 255)]",
        "x[argmax(x)]",
        "x[[3, 1, 4]]",
        "pad(x[:1], 2) + roll(x, 1)[:5]",
        "bincount(u, minlength=256)",
        "x[searchsorted(x[1:], i)]",
        "2 ** u",
    ] {
        assert!(!may_fault(text), "{text}");
    }
    assert!(["x[i]", "x[1:][u]", "x[int32(u) + 1]", "x[searchsorted(x, i)]"].into_iter().all(may_fault));
}

#[test]
fn rust_says_what_text_says() {
    let (x, i) = (&Expr::input("x"), &Expr::input("i"));
    let (keys, table) = (&(i & 3), &x.outer(x));
    for (expr, text) in [
        (x.at([keys]) + x.take(i).mode("wrap"), "x[i & 3] + take(x, i, mode=\"wrap\")"),
        (table.at((.., keys, Index::NewAxis)), "outer(x, x)[:, i & 3, None]"),
        (
            x.at([i.greater(0)]).mean() + x.max().only(i.less(0)).initial(0),
            "mean(x[i > 0]) + max(x, where=i < 0, initial=0)",
        ),
        ((x + 1).at([keys]).assign(x), "_0 = x + 1\n_0[i & 3] = x\n_0"),
        (Expr::concatenate([x.roll(1), x.pad(1).mode("edge")]), "concatenate((roll(x, 1), pad(x, 1, mode=\"edge\")))"),
        (Expr::stack([x.repeat(2), x.tile(2)]).axis(1), "stack((repeat(x, 2), tile(x, 2)), axis=1)"),
        (table.mean().axis(0).by(keys, 4).nan_to_num(), "nan_to_num(mean(outer(x, x), axis=0, by=i & 3, size=4))"),
        (keys.bincount().weights(x), "bincount(i & 3, weights=x)"),
        (x.histogram().bins(3).range(0, 4.5).nth(0), "histogram(x, bins=3, range=(0, 4.5))[0]"),
        (x.searchsorted(i) + i.interp(x, x), "searchsorted(x, i) + interp(i, x, x)"),
    ] {
        assert_eq!(expr.to_string(), text);
        let built = decode(&call(&expr.into(), &Device::cpu()).eval().unwrap()[0]).unwrap();
        assert_eq!(built, run(text, &Device::cpu()).unwrap(), "{text}");
    }
}

#[test]
fn a_trace_keeps_a_size_from_the_data_unknown() {
    let trace = &mut Trace::new();
    let keys = trace.input("k", Some(&Spec::new(DType::I64, [4])), Changes::EachCall).unwrap();
    let method = trace.push(Step::Method("bincount"), &[keys]).unwrap().0;
    let counts = trace.push(Step::Invoke, &[method]).unwrap().0;
    let (size, outcome) = trace.push(Step::Attribute("size"), &[counts]).unwrap();
    assert_eq!(outcome, Outcome::Weak);
    let two = trace.push(Step::Number(2.into()), &[]).unwrap().0;
    let third = trace.push(Step::Subscript, &[counts, two]).unwrap().0;
    let outputs = trace.program([("size", size), ("third", third)]).bind("k", &[2i64, 2, 0, 4]).eval().unwrap();
    assert_eq!([0, 1].map(|at| outputs[at].item::<i64>().unwrap()), [5, 2]);
}
