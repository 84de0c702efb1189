//! Any well-formed program is planned for any shapes, limits and schedule, or refused with an error. Small ones also run
//! on the CPU. `FUSEFOLD_FUZZ_SHOW=1` prints each case.

#![no_main]

use fusefold::{DType, Device, Dialect, Error, HostArray, Limits, Program, Schedule, Spec, Target};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const EXTENTS: [usize; 14] = [2, 3, 4, 7, 16, 1, 50, 257, 4096, 131_075, 1 << 24, 1 << 31, 5_000_000_029, 0];
/// The most elements of an input that is run as well as planned.
const MOST_RUN: usize = 20_000;

/// In these forms, `$` is an operand, `#` is an axis, and `?` is some axes.
const FORMS: &str = "($ + $); ($ - $); ($ * $); ($ / $); ($ // $); ($ % $); $ ** 2; $ ** 3; $ ** $; (-$); ($ < $); \
    ($ & $); ($ >> $); abs($); exp($); log($); sqrt($); tanh($); floor($); isnan($); maximum($, $); \
    where($ > 0, $, $); clip($, 0, 1); float32($); float16($); float64($); int32($); uint8($); int64($); \
    sum($?); mean($?); max($?); min($?); var($?); std($?); prod($?); any($?); norm($?); logsumexp($?); nanmean($?); \
    count_nonzero($?); argmax($, axis=#); argmin($); softmax($, axis=#); log_softmax($, axis=#); \
    $.T; $[::-1]; $[..., ::-1]; $[1:]; $[:-1]; $[..., 1:]; $[..., :-1]; $[::2]; $[0]; $[..., -1]; $[None]; \
    $[..., None]; $[:, None]; $.ravel(); $.reshape(-1, 2); swapaxes($, 0, #); diff($, axis=#); arange(x.shape[#]); \
    zeros_like($); ($ @ $); ($.T @ $); dot($, $); inner($, $); vdot($, $); vecdot($, $); outer($, $); trace($); \
    einsum('...i,...i,...', $, $, $); einsum('ij,kj->ki', $, $); tensordot($, $, 1); cross($, $); cov($); \
    corrcoef($, $); average($, weights=$); norm($, 3, #); gradient($, axis=#); trapezoid($, axis=#); isclose($, $); \
    array_equal($, $); array([$, $]); ($ * [1, 2]); full_like($, 2); triu($, #); diagonal($); diag($); \
    moveaxis($, 0, #); eye(x.shape[#]); linspace(0, $, 3); meshgrid($, $)[1]; add.reduce($); subtract.outer($, $); \
    ($ * 1j); complex64($); $.real; $.imag; conj($); angle($); ($ if any($) else $); max(sum($), 1); float(sum($)); \
    sum($ * k for k in range(3)); twice(lambda v: v - v.mean(), $); hollow($); \
    $[int32($)]; $[..., uint8($)]; $[int64($), ..., int32($)]; $[[0, -1]]; $[argmax($)]; take($, int32($), #, mode='wrap'); \
    take_along_axis($, int32($), #); searchsorted($.ravel(), $); digitize($, [0, 1]); interp($, [0, 1], [2, 3]); \
    $[x > 0]; $[y > 0]; $[$ > 0]; $[..., ravel($) > 0]; $[where($ > 0)]; len($); sum($?, where=$ > 0); max($?, initial=0); \
    roll($, 1, #); roll($, -3); pad($, 1); pad($, 9, 'reflect'); pad($, (0, 2), 'wrap'); pad($, 1, 'mean'); \
    concatenate([$, $], #); stack([$, $], #); append($, $); repeat($, 3, #); tile($, (2, 3)); delete($, 0, #); \
    sum($, by=int32($), size=3); std($?, by=uint8($), size=256); argmax($?, by=int64($), size=5000); \
    prod($, by=int32($), size=99); bincount(uint8($).ravel(), minlength=256); histogram($, 10)[0]; \
    histogram($, 1000, (0, 1), weights=$)[0]; histogram2d($.ravel(), $.ravel())[0]; add.reduceat($, int32($).ravel(), #); \
    written($, int32($), $); written($, $ > 0, $); added($, int32($), $); \
    cumsum($); cumsum($, #); cumprod($, #); nancumsum($, #); maximum.accumulate($, #); fmin.accumulate($, #); \
    logaddexp.accumulate($, #); linear_scan($, $, #); lfilter([1, 2], [1, 0.5], $, #); sliding_window_view($, 2, #); \
    sum(sliding_window_view($, 40, #), -1); argmax(sliding_window_view($, 3000, #)[::3], -1); \
    std(sliding_window_view($, (3, 17), (0, -1)), (-1, -2)); convolve($.ravel(), [1, 2, 1], 'same'); \
    correlate($.ravel(), $.ravel()); median($?); nanmedian($?); quantile($, 0.3?); nanpercentile($, [1, 99]?); \
    quantile($, $, method='nearest'); topk($, 1, #)[0]; topk($, 50, #)[1]; topk($.ravel(), 2048)[1]; sort($, #); \
    argsort($, #)[:3]; sort($)[..., -2:]; partition($, 1, #)[1]";
/// The functions that the forms call.
const DEFINITIONS: &str = "def twice(f, v):\n for _ in range(2): v = f(v)\n return v\n\
    def hollow(v):\n v = v + 0\n if v.ndim == 2: fill_diagonal(v, 1)\n return v\n\
    def written(v, at, new):\n v = array(v)\n v[at] = new\n return v\n\
    def added(v, at, new):\n v = array(v)\n add.at(v, at, new)\n return v\n";
const AXES: [&str; 6] =
    ["", ", axis=#", ", axis=#, keepdims=True", ", keepdims=True", ", axis=(0, -1)", ", axis=(0, 1), keepdims=True"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = case(&mut Unstructured::new(bytes));
});

fn case(choices: &mut Unstructured) -> Result<()> {
    let (target, schedule) = (target(choices)?, schedule(choices)?);
    let rank = choices.int_in_range(1..=4)?;
    let shape: Vec<usize> = (0..rank).map(|_| choices.choose(&EXTENTS).copied()).collect::<Result<_>>()?;
    let mut inputs = Vec::new();
    for name in ["x", "y", "z"] {
        let broadcast: u8 = choices.arbitrary()?;
        let shape: Vec<usize> =
            (0..rank).map(|axis| if broadcast >> (2 * axis) & 3 == 3 { 1 } else { shape[axis] }).collect();
        inputs.push((name, *choices.choose(&DType::ALL)?, shape));
    }
    let text = program(choices)?;
    if std::env::var_os("FUSEFOLD_FUZZ_SHOW").is_some() {
        eprintln!("{text}\n{inputs:?}\n{target:?}\n{schedule:?}");
    }

    let Ok(program) = text.parse::<Program>() else { return Ok(()) };
    inputs.retain(|input| program.inputs().contains(&input.0));
    let specs = inputs.iter().map(|(name, dtype, shape)| (name, Spec::new(*dtype, shape)));
    let Ok(export) = program.emit(target, specs, schedule) else { return Ok(()) };
    let points = shape.iter().fold(1usize, |points, &extent| points.saturating_mul(extent.max(1)));
    if points <= MOST_RUN && export.buffers.iter().all(|buffer| buffer.bytes <= 8 * MOST_RUN as u64) {
        run(&program, &inputs);
    }
    Ok(())
}

fn run(program: &Program, inputs: &[(&str, DType, Vec<usize>)]) {
    let device = Device::cpu();
    let mut call = program.call().on(&device);
    for (name, dtype, shape) in inputs {
        let bytes = vec![1; shape.iter().product::<usize>() * dtype.size()];
        call = call.bind(name, device.tensor(HostArray::from_bytes(&bytes, Spec::new(*dtype, shape))).unwrap());
    }
    // An index or a key may well be out of range.
    let outcome = call.eval().map(drop);
    assert!(matches!(outcome, Ok(()) | Err(Error::Program(_))), "what can be planned for a GPU runs on the CPU");
}

fn target(choices: &mut Unstructured) -> Result<Target> {
    let dialect = *choices.choose(&[Dialect::Cuda, Dialect::OpenCl, Dialect::Wgsl])?;
    let usual = dialect.limits();
    let limits = match choices.int_in_range(0..=3)? {
        0 | 1 => usual,
        2 => Limits { subgroup: 1 << choices.int_in_range(2..=6)?, shared_bytes: 16 << 10, int64: true, ..usual },
        _ => Limits { local_size: 32, groups: 7, shared_bytes: 2 << 10, bindings: 5, iterations: 500, ..usual },
    };
    Ok(Target::from(dialect).limits(limits).float32(choices.arbitrary()?).reproducible(choices.ratio(1, 8)?))
}

fn schedule(choices: &mut Unstructured) -> Result<Schedule> {
    let mut schedule = Schedule::default();
    if choices.ratio(1, 4)? {
        let mut pin = |values: [u32; 4]| Ok(values.get(choices.int_in_range(0..=7)?).copied());
        schedule.vector_width = pin([1, 2, 4, 16])?;
        schedule.local_size = pin([1, 8, 64, 256])?;
        schedule.groups = pin([1, 3, 200, 65_535])?;
        schedule.items = pin([1, 2, 4, 8])?;
        schedule.lanes = pin([1, 4, 32, 256])?;
    }
    Ok(schedule)
}

/// Statements of one form each, whose operands are inputs, numbers or earlier results.
fn program(choices: &mut Unstructured) -> Result<String> {
    let forms: Vec<&str> = FORMS.split("; ").collect();
    let mut operands = ["x", "y", "z", "(2)", "(0.5)"].map(String::from).to_vec();
    let mut text = DEFINITIONS.to_owned();
    while !choices.is_empty() && operands.len() < 24 {
        let form = choices.choose(&forms)?.replace('?', choices.choose(&AXES)?);
        let name = format!("{}v{}", if choices.ratio(1, 3)? || choices.len() < 3 { "" } else { "_" }, operands.len());
        let updates = choices.ratio(1, 16)?;
        text += &if updates { format!("{}[...] += ", choices.choose(&operands[..3])?) } else { format!("{name} = ") };
        for symbol in form.chars() {
            match symbol {
                '$' => text += choices.choose(&operands)?,
                '#' => text += choices.choose(&["0", "-1", "1", "2"])?,
                _ => text.push(symbol),
            }
        }
        text.push('\n');
        operands.extend((!updates).then_some(name));
    }
    Ok(text)
}
