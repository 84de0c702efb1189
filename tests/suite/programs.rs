//! Whole programs: their inputs and outputs, what is refused and why, and the same functions from Rust.
//!
//! What Python can run too is compared with it, in `numpy`.

mod numpy;

use fusefold::num_complex::Complex32;
use fusefold::{Call, DType, Device, Dialect, Error, Expr, HostArray, Mistake, Program, Schedule, Spec, Tensor, s};

use crate::common::{device, on_every_device};

/// A call with `x` = [[0, 1, 2], [3, 4, 5]] and `y` = [1, 2, 3] in float32, `one` = [-1] likewise, the array `count` =
/// 2 of rank 0, the integer `n` = 2 and the float `a` = 0.5.
fn call(program: &Program) -> fusefold::Result<Call<'static>> {
    let floats = |values: &[f32]| Device::cpu().tensor(values.to_vec());
    let count = Device::cpu().tensor(&[2i64])?.reshape([0; 0])?;
    let call = program.bind("x", floats(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])?.reshape([2, 3])?).bind("count", count);
    Ok(call.bind("y", floats(&[1.0, 2.0, 3.0])?).bind("one", floats(&[-1.0])?).bind("n", 2).bind("a", 0.5))
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.astype(DType::F64).to_vec().unwrap()
}

/// Each output's name and values.
fn run(text: &str) -> fusefold::Result<String> {
    let outputs = call(&text.parse()?)?.eval()?;
    Ok(outputs.iter().map(|(name, tensor)| format!("{name}={:?}", values(tensor))).collect::<Vec<_>>().join(" "))
}

#[test]
fn outputs_are_chosen_and_named() {
    for (text, outputs) in [
        ("d = y * 2; _lo = min(d); hi = max(d); return hi, _lo", "hi=[6.0] _lo=[2.0]"),
        ("s = sum(y); return s, s + 1", "s=[6.0] result=[7.0]"),
        ("s = sum(y); return 1, s, s", "result_0=[1.0] s=[6.0] result_1=[6.0]"),
        ("result = 1; return result, 2", "result=[1.0] result_0=[2.0]"),
        ("return x.shape", "result_0=[2.0] result_1=[3.0]"),
        ("return [n, 3]\ny", "result=[2.0, 3.0]"),
        ("s = sum(y); s", "result=[6.0]"),
        ("if n > 5:\n  return y\nlate = 1\nreturn late, None", "late=[1.0]"),
        ("with np.errstate(all='ignore'):\n  if n:\n    sum(y)\n  else:\n    y", "result=[6.0]"),
        // With no `return`, only names that hold data.
        ("import numpy as xp\ndef f(): pass\nfor k in range(2): s = k\nt = y.dtype; g = f; m = 'sum'", "s=[1.0]"),
        ("if n > 5: never = 1\nshape = x.shape; gone = 1; del gone", "shape_0=[2.0] shape_1=[3.0]"),
        ("fill_diagonal(x, 9)", "x=[9.0, 1.0, 2.0, 3.0, 9.0, 5.0]"),
        ("def double(v):\n  v *= 2\ns = sum(y); double(y[1:])", "s=[6.0] y=[1.0, 4.0, 6.0]"),
        // A text that ends with a definition runs it.
        (
            "K = 10\ndef f(v): return v\ndef g(y, a=9, b=1):\n  s = f(y).sum()\n  return s, K * a + b",
            "s=[6.0] result=[6.0]",
        ),
        ("@njit(cache=True)\ndef kernel(y, one, unused):\n  y[1:] = one\n  y = 0", "y=[1.0, -1.0, -1.0]"),
        (">>> s = 0\n>>> for v in y:\n...     s += (v *\n...       2)\n...\n>>> s", "result=[12.0]"),
        ("    def f(y):\r\n        '''One\r\nline'''\r\n\r\n# No indent.\r\n        return y[0]\r\n", "result=[1.0]"),
    ] {
        assert_eq!(run(text).unwrap_or_else(|error| panic!("{text}: {error}")), outputs, "{text}");
    }
}

#[test]
fn a_text_knows_its_inputs_and_outputs() {
    for (text, inputs, outputs) in [
        ("import numpy as xp\nfor k in range(n): s = xp.sum(x) * k\nreturn s, np.add.reduce(s)", "n x", "s result"),
        ("if c:\n  p = q = 1\nelif d:\n  raise E(why)\nelse:\n  p = 2\np + q", "c d q", "result"),
        (
            "def f(v): return g(v) * eps + w\ndef g(v): return v * z\ndef h(): return no\neps = 1\nr = f(x)",
            "w x z",
            "eps r",
        ),
        ("def f(x: Array, eps=tiny, *more):\n  m = x + eps\n  return m, [k for k in x]", "eps tiny x", "m result"),
        ("def f(p, q, r):\n  r.T[0] = 1\n  sqrt(q, out=p)", "p q r", "p r"),
    ] {
        let program: Program = text.parse().unwrap();
        assert_eq!(
            (program.inputs().join(" "), program.outputs().join(" ")),
            (inputs.into(), outputs.into()),
            "{text}"
        );
    }
    let program: Program = "def f(y, n):\n  if n: return y[0]\n  s = sum(y)\n  return s".parse().unwrap();
    let (call, s) = (call(&program).unwrap(), Device::cpu().tensor(&[0.0f32]).unwrap().reshape([0; 0]).unwrap());
    assert!(call.clone().output("s", &s).eval().unwrap_err().to_string().contains("no output `s`"));
    call.bind("n", 0).output("s", &s).eval().unwrap();
    assert_eq!(values(&s), [6.0]);
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    use Mistake::{Limit, Name, Shape, Syntax, Type};
    for (text, kind, culprit, words) in [
        ("max(one, 0)", Type, "max(one, 0)", "`maximum(a, b)`"),
        ("sum([y, y])", Type, "sum([y, y])", "axis=0"),
        ("y.float()", Name, "float", "astype(float32)"),
        ("y.where(y > 1, 0)", Name, "where", "where(condition, x, y)"),
        ("g = (v for v in y); y += 1; sum(g)", Syntax, "v for v in y", "a list"),
        ("from scipy.stats import norm; norm(y)", Name, "norm(y)", "`scipy.stats.norm` is not supported"),
        ("from torch import mean; mean(y)", Name, "mean(y)", "`torch.mean`"),
        ("from mine import *; sum(y)", Name, "from mine import *", "by name"),
        ("np.ma.sum(y)", Name, "sum", "`numpy.ma.sum`"),
        ("c = np.golden; s = 1", Name, "c = np.golden", "golden"),
        ("xp.sum(y)", Name, "xp", "import numpy as xp"),
        ("np.lib.stride_tricks.as_strided(y)", Name, "as_strided", "stride_tricks.as_strided"),
        ("mean * 2", Name, "mean", "no value was given"),
        ("y + y(1 + a)", Type, "y", "a product needs `*`"),
        ("def f(v): return g(v)\ndef g(v): return f(v)\nf(y)", Syntax, "f(v)", "recursion"),
        ("def by(k): return lambda v: v * k\nf = by(1); g = by(2); f(y)", Syntax, "f(y)", "called again"),
        ("if sum(y) > 0: y = -y\ny", Type, "sum(y) > 0", "an array's elements"),
        ("while a < 1: a *= 2", Type, "a < 1", "a float input"),
        ("y if sum(y) else 0", Shape, "y if sum(y) else 0", "(3,) and ()"),
        ("def f(v):\n  v += 1\n  return v\nf(y) if y[0] else y", Type, "v += 1", "depends on the data"),
        ("z = y if y[0] else -y; y += 1; z", Type, "y += 1", "which of them changes"),
        ("k = []; k.append(1) if a else 0", Type, "k.append(1)", "depends on the data"),
        ("k = []; k.append([k]); 1", Type, "k.append([k])", "itself"),
        ("x.T.flat[0] = 1", Type, "x.T.flat[0] = 1", "copy"),
        ("with errstate(over='raise'): y", Type, "errstate(over='raise')", "isfinite"),
        ("@cache\ndef f(y): return y", Syntax, "cache", "decorators"),
        ("def f(y, **options): return y", Syntax, "**options", "`**`"),
        ("if n:\n\ty\n        y", Syntax, "y", "tabs"),
        ("for k in range(3)\n  y += k", Syntax, "", "expected `:`"),
        ("s = 0; for k in y: s += k", Syntax, "for", "a line of its own"),
        ("einsum('i,i, y, y)", Syntax, "'", "never closed"),
        ("einsum('ij,j', x, one[:0])", Shape, "einsum('ij,j', x, one[:0])", "'j' of `einsum` has extents 3 and 0"),
        ("max(y * 1j)", Type, "max(y * 1j)", "complex numbers have none"),
        ("y[0] = 1j", Type, "y[0] = 1j", "z.real"),
        ("x @ x", Shape, "x @ x", "(2, 3) and (2, 3)"),
        ("for k in range(10 ** 12): y += 1", Limit, "range(10 ** 12)", "1000000000000"),
        ("for k in arange(10 ** 9): y += 1", Limit, "for k in arange(10 ** 9)", "at most 100000"),
        ("while n: pass\ny", Limit, "while n", "never becomes false"),
        ("for j in range(9999):\n  for k in range(9999): [0] * 999\ny", Limit, "for j in range(9999)", "steps"),
        ("t = 1\nfor k in range(99): t = t, t\nsum(t)", Limit, "sum(t)", "nest"),
        ("t = 1\nfor k in range(99999): t = t,\nt", Limit, "t", "nest"),
    ] {
        let Err(Error::Program(error)) = run(text) else { panic!("{text} was not refused") };
        assert_eq!((error.kind(), &text[error.span().unwrap()]), (kind, culprit), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_hint_never_offers_another_function() {
    let hint = |name: &str| match run(&format!("{name}(y)")) {
        Err(Error::Program(error)) => error.hint().map(str::to_owned),
        other => panic!("{name} gave {other:?}"),
    };
    for (slip, meant) in [("maen", "mean"), ("Sum", "sum"), ("arg_max", "argmax"), ("logsmexp", "logsumexp")] {
        assert_eq!(hint(slip), Some(format!("did you mean `{meant}`?")));
    }
    for other in ["erfi", "expi", "exp1", "isnat", "sqr", "nanmode", "erfcx", "log1pmx"] {
        assert_eq!(hint(other), None, "{other}");
    }
    assert_eq!(hint("rsqrt").unwrap(), "write `1 / sqrt(x)`");
}

/// More tasks are ready at once than the planner looks at, and the update has to wait for them all.
#[test]
fn hundreds_of_readers_see_an_array_before_its_update() {
    let sums = "[sum(x[:40 + k]) for k in range(700)]";
    let program: Program = format!("_sums = {sums}\nx[:] = 0\nreturn stack(_sums)").parse().unwrap();
    let x = Device::cpu().tensor(vec![1.0f32; 800]).unwrap();
    let outputs = program.bind("x", &x).eval().unwrap();
    assert_eq!(values(outputs.tensor().unwrap()), (40..740).map(f64::from).collect::<Vec<_>>());
    assert_eq!(values(&x), [0.0; 800]);
}

#[test]
fn a_norm_of_any_order_keeps_its_range() {
    let norms =
        run("_big = y * 1e30; _two = 1 + x[1, :2] * 0; norm(_big, 400) / _big[2], norm(_two / 1e30, -1) * 2e30");
    assert_eq!(norms.unwrap(), "result_0=[1.0] result_1=[1.0]");
}

fn waves(count: usize) -> Vec<Complex32> {
    (0..count).map(|at| Complex32::new((at % 7) as f32, 1.0 - (at % 3) as f32)).collect()
}

#[test]
fn complex_arrays_go_in_and_out() {
    let z = Device::cpu().tensor(waves(4)).unwrap();
    let turned = (&z * Expr::complex(0, 1)).conj();
    assert_eq!(turned.eval().unwrap().to_string(), "[-1.0-0.0j, 0.0-1.0j, 1.0-2.0j, -1.0-3.0j]");
    let reversed = Device::cpu().zeros(Spec::new(DType::C64, [4])).unwrap();
    Program::from(turned).call().output("result", &reversed.slice(s![..;-1]).unwrap()).eval().unwrap();
    assert_eq!(reversed.to_vec::<Complex32>().unwrap()[0], Complex32::new(-1.0, -3.0));
    assert_eq!(Expr::complex(z.imag(), 2).sum().item::<Complex32>().unwrap(), Complex32::new(1.0, 8.0));

    let spectrum: Program = "z * exp(1j * x)".parse().unwrap();
    let specs = [("z", Spec::new(DType::C64, [8])), ("x", Spec::f32([8]))];
    let export = spectrum.emit(Dialect::Wgsl, specs, Schedule::default()).unwrap();
    assert_eq!((export.inputs[0].dtype, export.outputs[0].dtype), (DType::C64, DType::C64));
    assert_eq!(export.buffers[export.outputs[0].buffer].bytes, 64);

    let narrow = Device::cpu().with_float32(true);
    let outputs = call(&"1j, (x > 1) * 1j, complex(y[0], 1), array([1j])".parse().unwrap()).unwrap().on(&narrow).eval();
    assert!(outputs.unwrap().iter().all(|(_, tensor)| tensor.dtype() == DType::C64));
}

#[test]
fn complex_arrays_are_sharded_and_streamed() {
    let (z, text) =
        (waves(60), "s = sum(z * z.conj()[:, ::-1], axis=0); p = prod(z[:, 1] / 4); r = sum(z, axis=1) - mean(z)");
    let program: Program = text.parse().unwrap();
    let rows = |rows: std::ops::Range<usize>| {
        let spec = Spec::new(DType::C64, [rows.len(), 5]);
        program.bind("z", HostArray::from(&z[5 * rows.start..5 * rows.end]).with_spec(spec))
    };
    let shards = [0..5, 5..12].map(|part| rows(part.clone()).shard(["z"], part, 12));
    let partials = shards.each_ref().map(|shard| shard.partial(&[]).unwrap());
    let sharded = shards[1].finish(&[shards[1].merge(&partials).unwrap()]).unwrap();
    let (whole, streamed) = (rows(0..12).eval().unwrap(), rows(0..12).stream(&[Device::cpu()]).unwrap());
    for (name, want) in whole.iter() {
        let own = if name == "r" { want.slice(s![5..]).unwrap() } else { want.clone() };
        assert!(streamed.get(name).unwrap().allclose(want).item::<bool>().unwrap(), "{name}");
        assert!(sharded.get(name).unwrap().allclose(own).item::<bool>().unwrap(), "{name}");
    }
}

on_every_device!(a_complex_product_keeps_its_range);
fn a_complex_product_keeps_its_range(target: &str) {
    let Some(device) = device(target) else { return };
    let z: Vec<Complex32> = [4.0, 0.25].iter().flat_map(|&size| vec![Complex32::new(0.0, size); 5001]).collect();
    assert_eq!(device.tensor(z).unwrap().prod().item::<Complex32>().unwrap(), Complex32::new(-1.0, 0.0));
}

#[test]
fn rust_says_what_text_says() {
    let (x, y) = (&Expr::input("x"), &Expr::input("y"));
    let copy = Expr::function("copyto", [y.clone(), x.nth(1)]);
    for (expr, text) in [
        (x.matmul(y * 2) + x.dot(y), "x @ (y * 2) + dot(x, y)"),
        (Expr::einsum("ij,j->i", [x, y]).outer(y).trace(), "trace(outer(einsum(\"ij,j->i\", x, y), y))"),
        (x.average().axis(1).weights(y), "average(x, axis=1, weights=y)"),
        (x.gradient().nth(1).cross(y).triu().keyword("k", 1), "triu(cross(gradient(x)[1], y), k=1)"),
        (x.cov().diagonal().norm().ord(2.5), "norm(diagonal(cov(x)), ord=2.5)"),
        (Expr::array([0.25, 0.5, 0.25]) * Expr::linspace(0, 1.5, 3), "array([0.25, 0.5, 0.25]) * linspace(0, 1.5, 3)"),
        (Expr::full([2], 7).dtype(DType::U8) + Expr::eye(2), "full((2,), 7, dtype=np.uint8) + eye(2)"),
        (Expr::indices([2, 3]).moveaxis(0, -1).isclose(1), "isclose(moveaxis(indices((2, 3)), 0, -1), 1)"),
        (Expr::meshgrid([y, y]).nth(1).trapezoid(), "trapezoid(meshgrid(y, y)[1])"),
        (Expr::function("finfo", [DType::F32]).attribute("eps") * y, "np.finfo(np.float32).eps * y"),
        (Expr::function("maximum.reduce", [x]).keyword("axis", Expr::none()), "np.maximum.reduce(x, axis=None)"),
        (Expr::function("math.remainder", [7, 4]) * y, "math.remainder(7, 4) * y"),
        (y.sum() + y.after(copy), "_0 = sum(y)\nnp.copyto(y, x[1])\n_0 + y"),
        ((x + 1).fill_diagonal(0).min().axis(1), "_0 = x + 1\nfill_diagonal(_0, 0)\nmin(_0, axis=1)"),
    ] {
        assert_eq!(expr.to_string(), text);
        let [built, parsed] = [Program::from(expr), text.parse().unwrap()].map(|program| {
            let result = call(&program).unwrap().eval().unwrap().tensor().unwrap().clone();
            (result.dtype(), result.shape().to_vec(), values(&result))
        });
        assert_eq!(built, parsed, "{text}");
    }
}

#[test]
fn brackets_are_printed_where_precedence_needs_them() {
    let operators: [fn(Expr, Expr) -> Expr; 10] = [
        |a, b| a.less(b),
        |a, b| a | b,
        |a, b| a ^ b,
        |a, b| a & b,
        |a, b| a << b,
        |a, b| a + b,
        |a, b| a - b,
        |a, b| a * b,
        |a, b| a.floor_divide(b),
        |a, b| a.pow(b),
    ];
    let [p, q, r] = ["p", "q", "r"].map(|name| move || Expr::input(name));
    for (first, second) in operators.iter().flat_map(|first| operators.map(|second| (first, second))) {
        for expr in [second(first(-p(), q()), r()), first(-p(), second(q(), !r()))] {
            let [built, parsed] = [Program::from(expr.clone()), expr.to_string().parse().unwrap()].map(|program| {
                let outputs = program.bind("p", -13).bind("q", 3).bind("r", 2).eval().ok()?;
                Some(values(outputs.tensor().unwrap()))
            });
            assert_eq!(built, parsed, "{expr}");
        }
    }
}

#[test]
fn products_and_masks_store_nothing_large() {
    let x = Device::cpu().zeros(Spec::f32([4000, 3])).unwrap();
    for text in ["d = abs(x[:, None] - x).sum(-1); fill_diagonal(d, inf); d.min(1)", "sum(triu(x @ x.T, 1))"] {
        let scratch = text.parse::<Program>().unwrap().bind("x", &x).explain().unwrap().scratch_bytes;
        assert!(scratch < 4000 * 4000, "{text} takes {scratch} bytes");
    }
}
