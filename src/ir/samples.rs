//! Operands that find faults: special values, the edges of each range, and seeded random ones of every size.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{Scalar, Ty};

pub fn special(ty: Ty) -> Vec<Scalar> {
    if !ty.is_float() {
        let powers = [7, 8, 15, 16, 24, 31, 32, 53, 63].into_iter().flat_map(|bit| [(1 << bit) - 1, 1 << bit]);
        let others = [0, 1, 2, 3, 7, 31, 32, 33, 64, (1 << 40) + (1 << 16) + 1, 0x3c00_fc00, 0x7e00_0001];
        let sizes = others.into_iter().chain(powers);
        return distinct(sizes.flat_map(|size: i128| [size, -size]).map(|value| Scalar::int(ty, value)));
    }
    let (largest, least_normal) = match ty {
        Ty::F32 => (f32::MAX.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::MAX, f64::MIN_POSITIVE),
    };
    let ordinary =
        [0.0, 1e-20, 1e-7, 0.1, 0.5, 0.99999, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 49.0, 88.5, 104.0, 709.5, 1000.0];
    let halves = [2f64.powi(-25), 3.0 * 2f64.powi(-25), 1.0 + 2f64.powi(-11), 1.0 + 3.0 / 256.0, 65519.0, 65520.0];
    let integers = [31, 32, 63, 64].map(|bits| 2f64.powi(bits));
    let edges = [FRAC_PI_2, 100.0 * PI, 1e22, least_normal / 8.0, least_normal, largest, f64::INFINITY, f64::NAN];
    let sizes = ordinary.into_iter().chain(halves).chain(integers).chain(edges);
    distinct(sizes.flat_map(|size| [size, -size]).map(|value| Scalar::float(ty, value)))
}

fn distinct(values: impl Iterator<Item = Scalar>) -> Vec<Scalar> {
    values.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// Every pair of special values, and then at least `random` others. Their number is a multiple of 64.
pub fn triples(ty: Ty, random: usize) -> Vec<[Scalar; 3]> {
    let (special, mut rng) = (special(ty), fastrand::Rng::with_seed(1));
    let mut triples: Vec<_> = special.iter().flat_map(|&a| special.iter().map(move |&b| [a, b, a])).collect();
    let count = (triples.len() + random).next_multiple_of(64);
    triples.resize_with(count, || match ty {
        Ty::F32 | Ty::F64 => floats(ty, &mut rng),
        _ => [(); 3].map(|()| Scalar::int(ty, (rng.i64(..) >> rng.u32(0..64)).into())),
    });
    triples
}

fn floats(ty: Ty, rng: &mut fastrand::Rng) -> [Scalar; 3] {
    let (digits, range) = if ty == Ty::F32 { (24, 128.0) } else { (53, 1024.0) };
    let kind = rng.u32(0..10);
    let mut draw = || {
        let unit = rng.i64(..) as f64 / 2f64.powi(63);
        match kind {
            0 | 1 => Scalar { ty, bits: rng.u64(..) >> (64 - 8 * ty.bytes()) }.to_float(),
            2 => unit * 2f64.powi(rng.i32(-20..40)),
            3 => (unit * 60.0).round(),
            4 => unit * range * [0.1, 1.2][rng.usize(0..2)],
            // Near where functions have zeros and poles, or change their method.
            5 => [0.5, 1.0, -1.0, 2.0, -3.0][rng.usize(0..5)] + unit * 2f64.powi(-rng.i32(0..digits)),
            6 => (unit * 2f64.powi(rng.i32(2..34))).round() * FRAC_PI_2,
            7 => unit * 2f64.powf(rng.f64() * 40.0 - range),
            _ => unit * [1.0, 2.0, 4.0, 10.0][rng.usize(0..4)],
        }
    };
    let [a, b, c] = [draw(), draw(), draw()];
    let [a, b] = match rng.u32(0..8) {
        // A power anywhere in the range, a modest exponent, and two numbers that are close.
        0 => [a.abs(), (2.0 * rng.f64() - 1.0) * range / a.abs().log2()],
        1 => [a.abs(), 5.0 * rng.f64() - 2.5],
        2 => [a, a * (1.0 + rng.f64() * 2f64.powi(-rng.i32(0..digits)))],
        _ => [a, b],
    };
    [a, b, c].map(|value| Scalar::float(ty, value))
}
