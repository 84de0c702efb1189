//! Data of the kinds that hurt ranks, scans and windows, and cases that run on it.

use fastrand::Rng;
use fusefold::{DType, Schedule};

use crate::common::{Case, assert_right, device, share};
use crate::reference::Array;

#[derive(Clone, Copy, Debug)]
pub enum Texture {
    Noise,
    Rising,
    Falling,
    Constant,
    TwoValued,
    Periodic,
    HeavyTailed,
    /// Noise with a few huge values, which a running total could not forget.
    Spiked,
    /// Noise with an infinity of each sign, and later NaN of each sign.
    Spoilt,
}

impl Texture {
    pub const ALL: [Texture; 9] = {
        use Texture::*;
        [Noise, Spoilt, Rising, TwoValued, Spiked, HeavyTailed, Periodic, Constant, Falling]
    };

    pub fn line(self, length: usize, seed: u64) -> Vec<f64> {
        let mut rng = Rng::with_seed(seed);
        let value = |at: usize| match self {
            Texture::Rising => at as f64 / 8.0 - 9.0,
            Texture::Falling => 9.0 - at as f64 / 8.0,
            Texture::Constant => 0.1,
            Texture::TwoValued => [-0.0, 3.0][usize::from(rng.u8(..3) == 0)],
            Texture::Periodic => (at % 64) as f64 - 30.0,
            Texture::HeavyTailed => (std::f64::consts::PI * (rng.f64() - 0.5)).tan(),
            Texture::Noise | Texture::Spiked | Texture::Spoilt => 3.0 * rng.f64() - 1.4,
        };
        let mut line: Vec<f64> = (0..length).map(value).collect();
        let planted: &[f64] = match self {
            Texture::Spiked => &[1e12, -3e9, 1e15],
            Texture::Spoilt => &[f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN],
            _ => &[],
        };
        planted.iter().zip(1..).for_each(|(&value, at)| line[at * length / (planted.len() + 1)] = value);
        line
    }
}

/// An array whose lines along `axis` have each texture in turn.
fn textured(dtype: DType, shape: &[usize], axis: usize) -> Array {
    let (length, inner, count) = (shape[axis], shape[axis + 1..].iter().product::<usize>(), shape.iter().product());
    let line = |at: usize| Texture::ALL[at % Texture::ALL.len()].line(length, at as u64);
    let lines: Vec<Vec<f64>> = (0..count / length).map(line).collect();
    let value = |at: usize| lines[at / (length * inner) * inner + at % inner][at / inner % length];
    // An integer has no NaN, and needs more than the few values between -2 and 2.
    let fitted = |value: f64| if dtype.is_float() { value } else { f64::from((value * 16.0) as i32) };
    Array::new(dtype, shape, (0..count).map(value).map(fitted))
}

/// A program in which `@` is the axis, and whose lines along that have every texture. `$n` is the windows of `n` along it.
pub fn case(text: &str, dtype: DType, shape: &[usize], axis: usize) -> Case {
    let mut parts = text.split('$');
    let start = parts.next().unwrap().to_owned();
    let text = parts.fold(start, |text, part| {
        let (length, rest) = part.split_at(part.find(|it: char| !it.is_ascii_digit()).unwrap());
        format!("{text}sliding_window_view(x, {length}, @){rest}")
    });
    Case::new(&text.replace('@', &format!("axis={axis}")), [("x", textured(dtype, shape, axis))])
}

/// Runs the device's share of such cases.
pub fn check(target: &str, cases: &[(&str, DType, &[usize], usize)]) {
    let Some(device) = device(target) else { return };
    let run = |&(text, dtype, shape, axis): &_| case(text, dtype, shape, axis).run(&device, Schedule::default());
    assert_right(share(target, &device, cases).map(run));
}
