//! The meaning of program text, against what NumPy 2 gives. The reference evaluator plays no part here.

use fusefold::{Call, DType, Device, Dialect, Error, HostArray, Mistake, Outputs, Program, Schedule, Spec};

/// A call with `x` = [[0, 1, 2], [3, 4, 5]] in float32, `i` = [-7, 0, 7] in int32, `u` = [1, 200] in uint8, the
/// integer `k` = 1 and the float `a` = 0.5.
fn call(text: &str) -> fusefold::Result<Call<'static>> {
    let device = Device::cpu();
    let x = device.tensor(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0])?.reshape([2, 3])?;
    let (i, u) = (device.tensor(&[-7, 0, 7])?, device.tensor(&[1u8, 200])?);
    Ok(text.parse::<Program>()?.bind("x", &x).bind("i", &i).bind("u", &u).bind("k", 1).bind("a", 0.5))
}

fn run(text: &str) -> fusefold::Result<Outputs> {
    call(text)?.eval()
}

#[track_caller]
fn check(cases: &[(&str, DType, &[f64])]) {
    for &(text, dtype, expected) in cases {
        let outputs = run(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let result = outputs.tensor().unwrap();
        let values: Vec<f64> = result.astype(DType::F64).to_vec().unwrap();
        let same =
            |(a, b): (&f64, &f64)| a == b || (a - b).abs() < 1e-6 * b.abs().min(1e9) || (a.is_nan() && b.is_nan());
        assert!(values.len() == expected.len() && values.iter().zip(expected).all(same), "{text} gave {values:?}");
        assert_eq!(result.dtype(), dtype, "{text}");
    }
}

use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn syntax_is_pythons() {
    check(&[
        ("-2 ** 2 + 2 ** 3 ** 2", I64, &[508.0]),
        ("2.0 ** -1 + 2 ** -2", F64, &[0.75]),
        ("1 | 6 ^ 3 & 5 << 1 + 1", I64, &[7.0]),
        ("7 - 2 - 1 + 12 / 3 / 2 + -7 // 2 + -7 % 4", F64, &[3.0]),
        ("1_000 + 0x10 + 0b11 + 0o7 + .5 + 5. + 1e1", F64, &[1041.5]),
        ("True + True", I64, &[2.0]),
        ("\u{feff}# a comment\r\n\td = x - 1  # é\r\n\r\n\tsum(d *\r\n d) + \\\r\n 1;", F32, &[32.0]),
        (
            ">>> import numpy as np\n>>> from scipy.special import (erf,\n expit)\n>>> np.linalg.norm(x[1, :2])",
            F32,
            &[5.0],
        ),
        ("μ = x.mean(); rows, columns = x.shape; p = q = rows * columns; μ * p + q", F32, &[21.0]),
        ("sum = sum(x); pi = 2; sum * pi + floor(np.pi)", F32, &[33.0]),
        ("x.reshape(3, 2).transpose(1, 0).astype('int8')[k, ::-1]", I8, &[5.0, 3.0, 1.0]),
    ]);
}

#[test]
fn text_prints_without_what_surrounds_it() {
    for (text, printed) in [("\u{feff}sum(x) \\\n\n", "sum(x)"), ("  a = x\n  -a\n", "  a = x\n  -a")] {
        assert_eq!(text.parse::<Program>().unwrap().to_string(), printed);
    }
}

#[test]
fn a_byte_order_mark_is_no_indent() {
    assert!("\u{feff}a = x\n  - 1".parse::<Program>().unwrap_err().to_string().contains("indented"));
}

#[test]
fn arrays_promote_as_in_numpy() {
    // `np.promote_types`, with bfloat16 beside float16.
    let types = [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64];
    let above_diagonal: [&[DType]; 13] = [
        &types,
        &[I8, I16, I16, I32, I32, I64, I64, F64, F16, BF16, F32, F64],
        &[U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64],
        &[I16, I32, I32, I64, I64, F64, F32, F32, F32, F64],
        &[U16, I32, U32, I64, U64, F32, F32, F32, F64],
        &[I32, I64, I64, F64, F64, F64, F64, F64],
        &[U32, I64, U64, F64, F64, F64, F64],
        &[I64, F64, F64, F64, F64, F64],
        &[U64, F64, F64, F64, F64],
        &[F16, F32, F32, F64],
        &[BF16, F32, F64],
        &[F32, F64],
        &[F64],
    ];
    for (row, promoted) in above_diagonal.into_iter().enumerate() {
        for (other, &dtype) in types[row..].iter().zip(promoted) {
            let (a, b) = (format!("{}(k)", types[row]), format!("{other}(k)"));
            check(&[(&format!("{a} * {b}"), dtype, &[1.0]), (&format!("{b} * {a}"), dtype, &[1.0])]);
        }
    }
}

#[test]
fn numbers_are_weak() {
    check(&[
        ("u + 100", U8, &[101.0, 44.0]),
        ("u * a", F64, &[0.5, 100.0]),
        ("u / 400", F64, &[0.0025, 0.5]),
        ("(u > 1) + 1", I64, &[1.0, 2.0]),
        ("x[0] * sqrt(4 * a * 2) / x.size", F32, &[0.0, 1.0 / 3.0, 2.0 / 3.0]),
        ("x[0, 1] * 10 ** 20 / 1e20", F32, &[1.0]),
        ("sqrt(uint8(4))", F16, &[2.0]),
        ("where(u > 1, 1, a)", F64, &[0.5, 1.0]),
        ("(u < 300) & (u > -k) & (u != -55)", Bool, &[1.0, 1.0]),
        ("clip(u, -5, 300)", U8, &[1.0, 200.0]),
        ("int64(i) < uint64(2 ** 63)", Bool, &[1.0, 1.0, 1.0]),
        ("float16(0.1) == 0.1", Bool, &[1.0]),
    ]);
}

#[test]
fn special_values_are_numpys() {
    let special = "s = where(i < 0, -inf, where(i == 0, -0.0, inf));";
    let texts = ["s ** 0.5", "s ** -0.5", "s ** 1.5", "s ** -1", "sign(s)", "logaddexp(s, s)", "fmax(s - s, 1)"];
    let answers = [
        [NAN, 0.0, INF],
        [0.0, INF, 0.0],
        [INF, 0.0, INF],
        [0.0, -INF, 0.0],
        [-1.0, 0.0, 1.0],
        [-INF, 2f64.ln(), INF],
        [1.0, 1.0, 1.0],
    ];
    texts.iter().zip(answers).for_each(|(text, answer)| check(&[(&format!("{special} {text}"), F64, &answer)]));
    check(&[
        ("i << 32", I32, &[0.0, 0.0, 0.0]),
        ("i >> 40", I32, &[-1.0, 0.0, 0.0]),
        ("fmod(i, 4)", I32, &[-3.0, 0.0, 3.0]),
        ("u ** 3", U8, &[1.0, 0.0]),
        ("round(i / 8, 2)", F64, &[-0.88, 0.0, 0.88]),
        ("var(x * 1e30)", F32, &[INF]),
        ("var(x, ddof=7)", F32, &[INF]),
        ("nanvar(where(x > 3, x, nan), axis=1, ddof=1)", F32, &[NAN, 0.5]),
        ("nanargmin(where(x > 3, x, nan), axis=1)", I64, &[-1.0, 1.0]),
        ("norm(x, 1) + 100 * norm(x, inf)", F32, &[1207.0]),
        ("logsumexp(x[:0])", F32, &[-INF]),
        ("sum(u, dtype=int8)", I8, &[-55.0]),
        ("arange(5, 0, -2) + arange(0, 0.7, 0.25)", F64, &[5.0, 3.25, 1.5]),
    ]);
}

#[test]
fn updates_alias_as_in_numpy() {
    check(&[
        ("v = x[0]; x += 1; v", F32, &[1.0, 2.0, 3.0]),
        ("v = x.T[0]; v *= 2; x[1]", F32, &[6.0, 4.0, 5.0]),
        ("before = x * 1; x[0] = 9; before[0]", F32, &[0.0, 1.0, 2.0]),
        ("first = i[0]; i[0] += 1.5; first * 10 + i[0]", I32, &[-75.0]),
        ("i[::-1] = i; i[1:] += i[:-1]; i", I32, &[7.0, 7.0, -7.0]),
        ("p = zeros(2); q = zeros(2); p[0] = 1; q[1] = 2; 10 * p + q", F64, &[10.0, 2.0]),
        ("flat = x.T.reshape(-1); flat += 1; x[0]", F32, &[0.0, 1.0, 2.0]),
        ("s = sum(i); t = s; s += 0.5; s + t", F64, &[0.5]),
        ("i[i < 0] = 3; i", I32, &[3.0, 0.0, 7.0]),
        ("(x + i).reshape(3, 2)[:, 0]", F64, &[-7.0, 9.0, 4.0]),
    ]);
    let program: Program = "b = 1; _v = u[1:]; _v += 1; _t = 2; a = b; b = 3".parse().unwrap();
    assert_eq!(program.outputs(), ["b", "u", "a"]);
    assert_eq!(call("x += a * x; x *= 2; total = sum(x * x)").unwrap().explain().unwrap().stages.len(), 1);
}

#[test]
fn half_floats_round_where_they_are_stored() {
    let program: Program = "kept = h + 1 - h; h += 1; stored = h - 2048".parse().unwrap();
    let h = Device::cpu().tensor(&[half::f16::from_f32(2048.0)]).unwrap();
    let outputs = program.bind("h", &h).eval().unwrap();
    let values = ["kept", "stored"].map(|name| outputs.get(name).unwrap().item::<half::f16>().unwrap().to_f32());
    assert_eq!(values, [1.0, 0.0]);
}

#[test]
fn float64_is_never_narrowed_silently() {
    let program: Program = "mean(x > 0)".parse().unwrap();
    let browser = program.emit(Dialect::Wgsl, [("x", Spec::f32([8]))], Schedule::default());
    assert!(matches!(&browser, Err(Error::Unsupported(why)) if why.contains("--float32")), "{browser:?}");

    let narrow = Device::cpu().with_float32(true);
    let outputs = call("p = mean(i); q = i * a; r = i + x; s = 1 / 3; t = float64(x) * i").unwrap().on(&narrow).eval();
    let types: Vec<DType> = outputs.unwrap().iter().map(|(_, tensor)| tensor.dtype()).collect();
    assert_eq!(types, [F32, F32, F32, F32, F64]);
}

#[test]
fn mistakes_are_pointed_at() {
    use Mistake::{Index, Limit, Name, Shape, Syntax, Type};
    for (text, kind, culprit, words) in [
        ("sum(x * )", Syntax, ")", "expected a value"),
        ("sum(x", Syntax, "", "expected `)`"),
        ("x > 0 and x < 1", Syntax, "and", "`&`"),
        ("0 < x < 1", Syntax, "0 < x < 1", "chained"),
        ("y = x\n    + 1", Syntax, "+", "brackets"),
        ("x − 1", Syntax, "−", "ASCII"),
        ("x + 1 = 2", Syntax, "x + 1", "assigned"),
        ("np.summ(x)", Name, "summ", "did you mean `sum`"),
        ("_square = x * x\nsum(_sqare)", Name, "_sqare", "did you mean `_square`"),
        ("1 + sum(x ^ 2)", Type, "x ^ 2", "`**`"),
        ("sum(x, dim=1)", Type, "sum(x, dim=1)", "`axis`"),
        ("max(x, 0.0)", Type, "max(x, 0.0)", "maximum"),
        ("np.max(sum(x), 0)", Shape, "np.max(sum(x), 0)", "maximum"),
        ("x[x > 0]", Shape, "x[x > 0]", "where"),
        ("u + 256 * k", Type, "u + 256 * k", "256 does not fit uint8"),
        ("i += a", Type, "i += a", "float64"),
        ("i ** -1", Type, "i ** -1", "negative"),
        ("norm(x, 2)", Type, "norm(x, 2)", "Frobenius"),
        ("x + u", Shape, "x + u", "(2, 3) and (2,)"),
        ("sum(x, axis=2)", Shape, "sum(x, axis=2)", "axis 2"),
        ("sum(x, axis=(1, -1))", Shape, "sum(x, axis=(1, -1))", "repeated"),
        ("x[:0].argmax()", Shape, "x[:0].argmax()", "empty"),
        ("x[2]", Index, "x[2]", "index 2"),
        ("x.reshape(4, -1)", Shape, "x.reshape(4, -1)", "(4, -1)"),
        ("x[0] += x", Shape, "x[0] += x", "(2, 3)"),
        ("w = broadcast_to(i, (2, 3)); w += 1", Shape, "w += 1", "broadcast view"),
        ("zeros((2 ** 40, 2 ** 40))", Limit, "zeros((2 ** 40, 2 ** 40))", "elements"),
        ("9 ** 999", Limit, "9 ** 999", "128 bits"),
    ] {
        let Err(Error::Program(error)) = run(text) else { panic!("{text} was not refused") };
        assert_eq!((error.kind(), &text[error.span().unwrap()]), (kind, culprit), "{error}");
        assert!(
            error.to_string().contains(words) && error.to_string().contains(text.lines().last().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn size_is_limited_and_depth_is_not() {
    check(&[
        (&format!("sum(i{})", " + 1".repeat(3000)), I64, &[9000.0]),
        (&format!("{}k", "-".repeat(50_000)), I64, &[1.0]),
        (&format!("{}k{}", "(".repeat(200), ")".repeat(200)), I64, &[1.0]),
    ]);
    for (text, words) in
        [("(".repeat(100_000), "nest"), ("x+".repeat(200_000) + "x", "operations"), (" ".repeat(1 << 21), "bytes")]
    {
        let Err(Error::Program(error)) = text.parse::<Program>() else { panic!("{words} has no limit") };
        assert!(error.kind() == Mistake::Limit && error.message().contains(words) && error.to_string().len() < 1000);
    }
}

#[test]
fn an_iterated_stencil_stays_small() {
    let steps = "v = (v[1:, 1:] + v[:-1, 1:] + v[1:, :-1] + v[:-1, :-1]) / 4\n".repeat(30);
    let program: Program = format!("{steps}v").parse().unwrap();
    let ramp: Vec<f32> = (0..31 * 31).map(|at| at as f32).collect();
    let centre = program.bind("v", HostArray::from(&ramp).with_spec(Spec::f32([31, 31]))).eval().unwrap();
    assert_eq!(centre.item::<f32>().unwrap(), 480.0);
}

#[test]
fn scrambled_text_never_panics() {
    let words: Vec<&str> =
        "x i u k a 0 1 -1 2.5 2**62 None ... ( ( ) ) [ ] [::-1] [1:] , : ; = += + - * / // ** < & ~ @ \
        .T .shape .sum( .reshape( axis= dtype= int8 where( arange( norm( clip( round( var( squeeze( é \n \
        \tif\t \telse\t \tfor\ti\tin\t \tor\t lambda\tu: 1j einsum('i', array( gradient( diag( .real .append("
            .split(' ')
            .collect();
    let mut rng = fastrand::Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut text: String = (0..rng.usize(1..8)).map(|_| words[rng.usize(..words.len())]).collect();
        text += &")".repeat(text.matches('(').count().saturating_sub(text.matches(')').count()));
        accepted += usize::from(call(&text).and_then(|call| call.explain()).is_ok());
    }
    assert!(accepted > 100, "only {accepted} texts were programs");
}
