//! Whether a device's outputs agree with the CPU's, allowing for rounding and for nothing else.
//!
//! Floats agree within the tolerance of their type, and everything else must be equal. An element that fails this gets
//! a second look, as a sum that cancels keeps the error of its terms, and a near-tie in an `argmin` may fall either way:
//! it passes if [nudging](super::nudge) the inputs moves the CPU's own answer there too.

use anyhow::{Result, bail, ensure};
use fusefold::{DType, Number, Outputs};
use half::{bf16, f16};
use rayon::prelude::*;

use super::array::{Array, Elements};
use super::input::{Inputs, arrays};
use super::nudge::{Nudge, sample};

/// So few elements say nothing about what is typical of an output.
const FEW: usize = 16;
/// How many times the effect of a nudge an element may be off by: both devices round.
const MARGIN: u8 = 2;

/// Outputs by name, in the host's memory.
type Fetched = Vec<(String, Array)>;

pub fn fetch(outputs: &Outputs) -> Result<Fetched> {
    outputs.iter().map(|(name, tensor)| Ok((name.into(), tensor.to_host()?))).collect()
}

/// Fails unless `outputs` agree with what `reference` computes from `inputs`.
pub fn agree(outputs: &Fetched, inputs: &Inputs, reference: impl Fn(&Inputs) -> Result<Fetched>) -> Result<()> {
    let (expected, mut comparisons) = (reference(inputs)?, Vec::new());
    for ((name, got), (_, want)) in outputs.iter().zip(&expected) {
        ensure!(got.spec() == want.spec(), "`{name}` has another type or shape on the CPU");
        let (got, want) = (Elements::of(got), Elements::of(want));
        let tolerance = Tolerance::new(want, inputs);
        let differs = |&index: &usize| !tolerance.allows(got.get(index), want.get(index));
        let suspects = if got.bytes == want.bytes { 0 } else { want.len() };
        comparisons.push((name, got, want, (0..suspects).into_par_iter().filter(differs).collect::<Vec<_>>()));
    }
    for nudge in Nudge::all(inputs) {
        if comparisons.iter().all(|(.., wrong)| wrong.is_empty()) {
            break;
        }
        // A nudge may push an index out of range, or change a size that depends on the data. Then it shows nothing.
        let Ok(nudged) = reference(&nudge.apply(inputs)?) else { continue };
        for ((_, got, want, wrong), (_, moved)) in comparisons.iter_mut().zip(&nudged) {
            let moved = Elements::of(moved);
            if moved.len() == want.len() {
                wrong.retain(|&index| !explains(nudge, moved.get(index), got.get(index), want.get(index)));
            }
        }
    }
    for (name, got, want, wrong) in comparisons {
        if let Some(&first) = wrong.first() {
            bail!(
                "check failed: {} of the {} elements of `{name}` differ from the CPU's; element {first} is {}, not {}",
                wrong.len(),
                want.len(),
                got.get(first),
                want.get(first)
            );
        }
    }
    Ok(())
}

struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Tolerance {
    fn new(want: Elements<'_>, inputs: &Inputs) -> Tolerance {
        let floats: Vec<_> = arrays(inputs).map(Elements::of).filter(|array| array.dtype.is_float()).collect();
        let double = want.dtype == DType::F64 && floats.iter().all(|array| array.dtype == DType::F64);
        let (computing, summing) = if double { (1e-12, 1e-14) } else { (2e-5, 2e-6) };
        // Two nearly equal values may be stored one step apart, and some GPUs flush subnormals.
        let (step, smallest) = match want.dtype {
            DType::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE_SUBNORMAL.into()),
            DType::BF16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
            DType::F32 => (0.0, f32::MIN_POSITIVE.into()),
            _ => (0.0, f64::MIN_POSITIVE),
        };
        // A result that cancels, such as the correlation of unrelated data, keeps the rounding error of its terms.
        let values = sample(want);
        let may_cancel = want.len() <= FEW || values.iter().any(|&x| x < 0.0) && values.iter().any(|&x| x > 0.0);
        let terms = floats.iter().map(|&array| median_magnitude(sample(array))).reduce(f64::max).unwrap_or(1.0);
        let typical = if want.len() > FEW { median_magnitude(values) } else { 0.0 };
        let cancelling = if may_cancel { computing * typical + summing * terms } else { summing * typical };
        Tolerance { relative: computing + step, absolute: cancelling + smallest }
    }

    fn allows(&self, got: Number, want: Number) -> bool {
        match (got, want) {
            (Number::Float(got), Number::Float(want)) if want.is_finite() => {
                (got - want).abs() <= self.relative * want.abs() + self.absolute
            }
            (Number::Float(got), Number::Float(want)) if want.is_nan() => got.is_nan(),
            _ => got == want,
        }
    }
}

/// Whether a nudge that moved the answer from `want` to `moved` accounts for `got`.
fn explains(nudge: Nudge, moved: Number, got: Number, want: Number) -> bool {
    match (moved, got, want, nudge.excess()) {
        (Number::Float(moved), Number::Float(got), Number::Float(want), excess)
            if moved.is_finite() && want.is_finite() =>
        {
            (got - want).abs() * excess.unwrap_or(1.0) <= f64::from(MARGIN) * (moved - want).abs()
        }
        (.., Some(_)) => false,
        _ if moved == got => true,
        // A count of what passes a threshold drifts a little. An index jumps, and must be hit exactly.
        (Number::Int(moved), Number::Int(got), Number::Int(want), None) => {
            let drift = moved.abs_diff(want);
            drift <= (want.unsigned_abs() / 10_000).max(FEW as u128) && got.abs_diff(want) <= u128::from(MARGIN) * drift
        }
        _ => false,
    }
}

fn median_magnitude(mut values: Vec<f64>) -> f64 {
    values.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    values.get(values.len() / 2).map_or(0.0, |value| value.abs())
}

#[cfg(test)]
mod tests {
    use fusefold::{Device, Element, Program};

    use super::super::input::Input;
    use super::super::{call, random};
    use super::*;

    fn output<T: Element>(values: &[T]) -> Fetched {
        vec![("y".into(), values.to_vec().into())]
    }

    fn inputs(values: &[f32]) -> Inputs {
        [("x".to_owned(), Input::Array(values.to_vec().into()))].into_iter().collect()
    }

    /// Whether the outputs of `text` with `off` pass for those with 0, on random data.
    fn passes_off_by(off: f64, text: &str, dtype: DType, shape: &[usize]) -> bool {
        let program: Program = text.parse().unwrap();
        let run = |inputs: &Inputs, off: f64| {
            let inputs = inputs.clone().into_iter().chain([("off".into(), Input::Number(off.into()))]).collect();
            fetch(&call::evaluate(&program, &inputs, &Device::cpu())?)
        };
        let inputs =
            [("x".into(), Input::Array(random::array("x", dtype, shape, None).unwrap()))].into_iter().collect();
        agree(&run(&inputs, off).unwrap(), &inputs, |inputs| run(inputs, 0.0)).is_ok()
    }

    #[test]
    fn a_result_near_zero_may_keep_the_error_of_its_sums() {
        let skew = "_x = float32(x); mean(((_x - mean(_x, axis=0) * (1 + off)) / std(_x, axis=0)) ** 3, axis=0)";
        for dtype in [DType::F32, DType::F16] {
            assert!(passes_off_by(6e-7, skew, dtype, &[4000, 20]), "{dtype}");
            assert!(!passes_off_by(1e-5, skew, dtype, &[4000, 20]), "{dtype}");
        }
        let walk = "sum(x * (1 + off) - 0.5, axis=1)";
        assert!(
            passes_off_by(6e-7, walk, DType::F32, &[20, 4000]) && !passes_off_by(1e-5, walk, DType::F32, &[20, 4000])
        );
    }

    #[test]
    fn a_small_count_may_gain_what_lies_on_its_edge() {
        let counts = |inputs: &Inputs| {
            let x = sample(Elements::of(arrays(inputs).next().unwrap()));
            Ok(output(&[x.iter().filter(|&&x| x > 0.5).count() as i64]))
        };
        let passes = |count: i64, x| agree(&output(&[count]), &inputs(x), counts).is_ok();
        assert!(passes(2, &[0.5, 0.5, 0.5, 0.9]) && !passes(2, &[0.49, 0.49, 0.49, 0.9]));
    }

    #[test]
    fn floats_may_differ_by_rounding_only() {
        let passes = |got: f32, want: f32| agree(&output(&[got]), &inputs(&[0.5]), |_| Ok(output(&[want]))).is_ok();
        assert!(passes(1000.001, 1000.0) && passes(1.003e-4, 1e-4) && passes(f32::NAN, f32::NAN));
        assert!(!passes(1000.1, 1000.0) && !passes(2e-4, 1e-4) && !passes(f32::NAN, 1.0));
        assert!(!passes(1e30, f32::INFINITY) && !passes(1.0, f32::NAN));
    }

    #[test]
    fn a_near_tie_may_fall_either_way_but_an_exact_one_may_not() {
        let argmin = |inputs: &Inputs| {
            let x = Elements::of(arrays(inputs).next().unwrap());
            Ok(output(&[i64::from(x.get(1).to_f64() < x.get(0).to_f64())]))
        };
        let second_wins = |x| agree(&output(&[1i64]), &inputs(x), argmin).is_ok();
        assert!(second_wins(&[0.3, 0.300_000_04]));
        assert!(!second_wins(&[0.3, 0.3]));
        assert!(!second_wins(&[0.3, 0.3001]));
    }
}
