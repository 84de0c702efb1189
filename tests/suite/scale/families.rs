//! Keys, ranks, scans, windows and gathers on parts of their arrays, against the same call on the whole.

use std::ops::Range;

use fusefold::{Call, Device, Expr, HostArray, Outputs, Program, Shard, Spec};

use super::{assert_close, capped, refused};
use crate::common::{decode, device, is_thorough, on_every_device, share};
use crate::data::Texture;
use crate::ordered::polynomial_hash;

on_every_device!(streams_give_what_the_whole_does);

pub const ROWS: usize = 600;
const COLUMNS: usize = 3;

/// Programs of the table `x`, of `v` and the keys `k` with an element for each row, and of `u`, which also has NaN and
/// infinities. The indices `i` and the table `t` are not split. Each comes with the halo that it needs.
pub const PROGRAMS: &[(&str, usize)] = &[
    ("a = bincount(k, minlength=40); b = mean(v, by=k, size=41); c = argmax(v, by=k, size=40)", 0),
    ("a = median(v); b = quantile(x, [0.1, 0.9], axis=0)", 0),
    ("topk(x, 5, axis=0)", 0),
    ("a = cumsum(v); b = maximum.accumulate(x, axis=0)", 0),
    ("max(sliding_window_view(v, 21), axis=-1)", 10),
    ("a = x[i]; b = t[k] * v", 0),
    ("a = std(x, by=k, size=40, axis=0); b = max(u, by=k, size=40); c = sum(u, by=k, size=40)", 0),
    ("v - mean(v, by=k, size=40)[k]", 0),
    ("a = prod(1 + v / 9, by=k, size=40); b = logsumexp(v, by=k, size=50, where=v > 0)", 0),
    ("a, edges = histogram(x, 10); b = histogram2d(v, k, 4, [[-1, 1], [0, 40]])[0]", 0),
    ("a = zeros(40, float32); add.at(a, k, v); b = zeros(40, float32); b[k] = v", 0),
    ("sum(x, by=[0, 1, 0], size=2, axis=1)", 0),
    ("a = nanmedian(u); b = median(u); c = percentile(k, 30, method='lower'); d = median(v[k > 9])", 0),
    ("a = median(abs(x - median(x))); b = median(x, axis=1)", 0),
    ("a = topk(k, 100)[1]; b = topk(u, 3, largest=False)[0]; c = topk(x, 2, axis=1)[1]", 0),
    ("a = argsort(k)[:9]; b = sort(v)[200]; c = argsort(k)[300]", 0),
    ("a = argsort(k)[-4:]; b = sort(v)[-3:]", 0),
    ("x[argmin(v)]", 0),
    ("a = linear_scan(k | 1, k); b = linear_scan(0.9, x, axis=0); c = cumsum(u); d = cumsum(x, axis=1)", 0),
    ("_p = cumsum(v); max(maximum.accumulate(_p) - _p)", 0),
    ("a = sum(cumsum(k > 9) * v); b = cumsum(v - mean(v))[5:]", 0),
    ("a = cumsum(v)[-1]; b = v[0]; c = x[-1] - x[0]", 0),
    ("a = logaddexp.accumulate(v); b = fmax.accumulate(u); c = cumprod(1 + v / 99); d = cumsum(k[3:] - k[:-3])", 2),
    ("a = lfilter([0.5], [1, -0.5], v); b = v - roll(v, 1); c = convolve(v, t[:3], 'same')", 0),
    ("a = linear_scan(k[::-1] | 1, k[::-1])[::-1]; b = argmax(cumsum(v[::-1])); c = x / x[7]; d = argmin(k[::-3])", 0),
    ("a = cumsum(v[1::7]); b = mean(v.reshape(-1, 4), axis=1); c = max(sliding_window_view(v, 20)[::3], axis=1)", 10),
    ("a = std(sliding_window_view(x, 4, axis=0), axis=-1); b = argmin(sliding_window_view(u, 50), axis=-1)", 25),
    ("max(v[19:] - mean(sliding_window_view(v, 20), axis=-1))", 10),
    ("mean(sliding_window_view(v, 5), -1)[16:] - mean(sliding_window_view(v, 21), -1)", 14),
    ("_m = max(x, axis=1); a = diff(_m); b = sum(_m[4::2] * _m[:-4:2]); c = _m[i]; d = cumsum(v)[1:] * v[:-1]", 2),
    ("a = convolve(v, t[:5], 'valid'); b = median(sliding_window_view(v, 5), axis=-1)", 2),
    ("sum(sliding_window_view(x, (3, 2)), axis=(2, 3))", 1),
    ("a = take_along_axis(x, k[:, None] % 3, axis=1); b = sum(x[arange(600), k % 3]); c = roll(x, 1, axis=1)", 0),
    ("a = mean(v[k > 9]); b = max(x[v > 0], axis=0); c = searchsorted(cumsum(abs(t)), v)", 0),
];

pub struct Data {
    x: Vec<f32>,
    v: Vec<f32>,
    u: Vec<f32>,
    k: Vec<i32>,
    t: Vec<f32>,
}

impl Data {
    pub fn new() -> Data {
        let floats =
            |texture: Texture, length| texture.line(length, length as u64).iter().map(|&it| it as f32).collect();
        let mut rng = fastrand::Rng::with_seed(9);
        Data {
            x: floats(Texture::Noise, ROWS * COLUMNS),
            v: floats(Texture::Noise, ROWS),
            u: floats(Texture::Spoilt, ROWS),
            k: (0..ROWS).map(|_| rng.i32(0..40)).collect(),
            t: floats(Texture::Noise, 40),
        }
    }

    pub fn call(&self, program: &Program, rows: Range<usize>) -> Call<'_> {
        let x = HostArray::from(&self.x[rows.start * COLUMNS..rows.end * COLUMNS]);
        let call = program.bind("x", x.with_spec(Spec::f32([rows.len(), COLUMNS]))).on(&Device::cpu());
        let call = call.bind("v", &self.v[rows.clone()]).bind("u", &self.u[rows.clone()]).bind("k", &self.k[rows]);
        call.bind("t", &self.t).bind("i", &[599, 0, -7, 300, 0])
    }

    pub fn shard(&self, program: &Program, rows: Range<usize>, halo: usize) -> Shard<'_> {
        let names = program.inputs().into_iter().filter(|name| ["x", "v", "u", "k"].contains(name));
        let held = rows.start.saturating_sub(halo)..ROWS.min(rows.end + halo);
        self.call(program, held).shard(names, rows, ROWS).halo(halo)
    }
}

/// Fails unless each output is whole on every shard, or is cut among them along its first axis.
pub fn assert_parts_of(whole: &Outputs, parts: &[Outputs], text: &str) {
    for (at, (name, expected)) in whole.iter().enumerate() {
        let values = |outputs: &Outputs| decode(&outputs[at]).unwrap();
        let each: Vec<Vec<f64>> = parts.iter().map(values).collect();
        let is_cut = parts.iter().any(|part| part[at].shape() != expected.shape());
        for got in if is_cut { vec![each.concat()] } else { each } {
            super::assert_near(&got, &values(whole), &format!("{name} of {text}"));
        }
    }
}

#[test]
fn shards_give_what_the_whole_does() {
    let (data, mut errors) = (Data::new(), Vec::new());
    for &(text, halo) in PROGRAMS {
        let program: Program = text.parse().unwrap();
        let shards = [0..2, 2..2, 2..333, 333..599, 599..ROWS].map(|rows| data.shard(&program, rows, halo));
        match Shard::eval_all(&shards) {
            Ok(parts) => assert_parts_of(&data.call(&program, 0..ROWS).eval().unwrap(), &parts, text),
            Err(error) => errors.push(format!("{text}: {error}")),
        }
    }
    assert!(errors.is_empty(), "{errors:#?}");
}

fn streams_give_what_the_whole_does(target: &str) {
    let Some(device) = device(target) else { return };
    // The first few programs are one of each family.
    let programs = if target == "cpu" || is_thorough(&device) { PROGRAMS } else { &PROGRAMS[..6] };
    let (data, mut errors) = (Data::new(), Vec::new());
    for &(text, _) in share(target, &device, programs) {
        let call = data.call(&text.parse().unwrap(), 0..ROWS);
        match call.stream(&[device.clone(), Device::cpu(), device.clone()]) {
            Ok(outputs) => assert_parts_of(&call.eval().unwrap(), &[outputs], text),
            Err(error) => errors.push(format!("{text}: {error}")),
        }
    }
    assert!(errors.is_empty(), "{errors:#?}");
}

#[test]
fn each_family_streams_in_a_quarter_of_its_datas_memory() {
    let v: Vec<f32> = Texture::Noise.line(200_000, 1).iter().map(|&it| it as f32).collect();
    for text in [
        "histogram(v, 100)",
        "std(v, by=int32(abs(v) * 99), size=200)",
        "quantile(v, [0.25, 0.5])",
        "topk(v, 10)",
        "maximum.accumulate(v)",
        "_p = cumsum(int32(v * 9)); max(maximum.accumulate(_p) - _p)",
        "min(sliding_window_view(v, 1000), axis=-1)",
    ] {
        let call = text.parse::<Program>().unwrap().bind("v", &v).on(&Device::cpu());
        let outputs = call.stream(&[capped("cpu", v.len())]).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_close(&outputs, &call.eval().unwrap());
    }
}

#[test]
fn states_merge_in_the_order_of_their_rows() {
    let (data, hash) = (Data::new(), polynomial_hash());
    let program = Program::from(
        hash.reduce([Expr::input("k")]) + hash.scan([Expr::input("k")]).max() + hash.reduce([Expr::input("k").flip()]),
    );
    let shards = [400..ROWS, 0..7, 150..400, 7..150].map(|rows| data.shard(&program, rows, 0));
    let mut merged = Vec::new();
    for _ in 0..shards[0].passes().unwrap() {
        let partials = shards.each_ref().map(|shard| shard.partial(&merged).unwrap());
        let halves: Vec<_> = partials.chunks(2).map(|pair| shards[0].merge(pair).unwrap()).collect();
        merged.push(shards[0].merge(&halves).unwrap());
    }
    let expected = data.call(&program, 0..ROWS).eval().unwrap().item::<i32>().unwrap();
    assert_eq!(shards[2].finish(&merged).unwrap().item::<i32>().unwrap(), expected);
}

#[test]
fn reproducible_streams_have_the_bits_of_the_whole() {
    let (data, exact) = (Data::new(), Device::cpu().with_reproducible(true));
    let bytes = |outputs: Outputs| outputs.iter().map(|(_, tensor)| tensor.to_bytes().unwrap()).collect::<Vec<_>>();
    for &(text, _) in &PROGRAMS[..8] {
        let call = data.call(&text.parse().unwrap(), 0..ROWS).on(&exact);
        assert!(bytes(call.stream(&vec![exact.clone(); 3]).unwrap()) == bytes(call.eval().unwrap()), "{text}");
    }
}

#[test]
fn each_family_takes_few_passes() {
    let data = Data::new();
    let cases = [
        ("std(v, by=k, size=40)", 2),
        ("mean(v, by=k, size=40)", 1),
        ("topk(v, 9)[1]", 1),
        ("median(v)", 3),
        ("sum(cumsum(v))", 2),
    ];
    for (text, passes) in cases {
        assert_eq!(data.shard(&text.parse().unwrap(), 0..9, 0).passes().unwrap(), passes, "{text}");
    }
}

#[test]
fn a_failed_check_reads_the_rows_again() {
    let (data, program) = (Data::new(), "sum(exp(u - max(u)) * (v - mean(v)) ** 2)".parse().unwrap());
    let device = Device::open("cpu").unwrap();
    let skew: Program = "mean(((v - mean(v)) / std(v)) ** 3)".parse().unwrap();
    for (program, fallbacks) in [(&skew, 0), (&program, 1)] {
        let call = data.call(program, 0..ROWS);
        assert_close(&call.stream(&[device.clone(), device.clone()]).unwrap(), &call.eval().unwrap());
        assert_eq!(device.counters().fallbacks.min(1), fallbacks);
    }
}

#[test]
fn faults_and_what_cannot_be_split_are_errors() {
    let data = Data::new();
    for (text, words) in [
        ("sum(v, by=k, size=39)", "39"),
        ("sum(t[k + 1])", "index 40"),
        ("v[i + 1]", "index 600"),
        ("max(v[k > 99])", "empty"),
        ("topk(x.ravel(), 4)", "across its axes"),
        ("v[k]", "other rows"),
        ("cumsum(v[::-1])", "rows are reversed"),
        ("v[::2] + v[:300]", "steps through"),
        ("sum(v.reshape(2, -1), axis=0)", "a few long rows"),
        ("diff(cumsum(v))", "another part"),
        ("sum(sliding_window_view(v, 9), axis=-1)", "halo of 4"),
    ] {
        let program = text.parse().unwrap();
        refused(Shard::eval_all(&[0..200, 200..ROWS].map(|rows| data.shard(&program, rows, 0))), words);
    }
}
