//! The standard layouts and sizes that profile a device.

use std::time::{Duration, Instant};

use super::TuneOptions;
use crate::api::{Device, Tensor};
use crate::dsl::{Program, Spec};
use crate::dtype::DType::{self, F16, F32};
use crate::error::{Error, Result};
use crate::tune::Tuning;

const BUDGET: Duration = Duration::from_secs(50);
/// A software driver compiles slowly, and a few layouts tuned well are worth more than all of them barely tried.
const SOFTWARE_SHARERS: usize = 12;
/// Each is a factor of 32 from the next, so every size between has one within reach.
const BYTES: [u64; 3] = [512 << 20, 16 << 20, 512 << 10];

/// A program, and the type and shape of its input `x`, in which -1 takes up the size. The commonest come first.
const LAYOUTS: [(&str, DType, &[i64]); 14] = [
    ("sum(x)", F32, &[-1]),
    ("sum(x, axis=1)", F32, &[-1, 4096]),
    ("sum(x, axis=0)", F32, &[-1, 4096]),
    ("x * x + 1", F32, &[-1]),
    ("softmax(x, axis=1)", F32, &[-1, 4096]),
    ("lo = min(x); hi = max(x); sd = std(x); at = argmax(x)", F32, &[-1]),
    ("sum(x[0] * x[1])", F32, &[2, -1]),
    ("sum(x, axis=1)", F32, &[-1, 64]),
    ("sum(x, axis=0)", F32, &[-1, 64]),
    ("sum(float32(x) ** 2)", F16, &[-1]),
    ("(x - mean(x, axis=1, keepdims=True)) / std(x, axis=1, keepdims=True)", F16, &[-1, 4096]),
    ("max(x, axis=1)", F32, &[-1, 512, 64]),
    ("sum(x, axis=1)", F32, &[4, -1]),
    ("sqrt(sum(x * x, axis=1))", F32, &[-1, 4]),
];

impl Device {
    /// Tunes a standard set of layouts and sizes, so that the profile serves programs that it has not seen. It takes
    /// up to about 50 s unless `options` says otherwise, and leaves out the rarer layouts if time runs out.
    ///
    /// Before each case, `progress` is told how many are done, how many there are, and the program.
    pub fn tune_all(&self, options: &TuneOptions, mut progress: impl FnMut(usize, usize, &str)) -> Result<Vec<Tuning>> {
        self.wait()?;
        let (start, budget) = (Instant::now(), options.budget.unwrap_or(BUDGET));
        let sizes: Vec<_> = BYTES.into_iter().filter(|&bytes| bytes <= self.roomy_bytes()).collect();
        let cases: Vec<_> = LAYOUTS.iter().flat_map(|layout| sizes.iter().map(move |&bytes| (layout, bytes))).collect();
        self.plain().memory_limit()?;
        let mut tunings = Vec::new();
        for (done, &(&(text, dtype, shape), bytes)) in cases.iter().enumerate() {
            let Some(left) = budget.checked_sub(start.elapsed()) else { break };
            progress(done, cases.len(), text);
            let sharers = if self.info().kind.is_gpu() { cases.len() } else { SOFTWARE_SHARERS };
            let options = TuneOptions { budget: Some(left / sharers.min(cases.len() - done) as u32), ..*options };
            let tune = |x: Tensor| self.tune_with(&text.parse::<Program>()?.bind("x", x), &options);
            match self.sample(dtype, shape, bytes).and_then(tune) {
                Err(error @ Error::OutOfMemory { .. }) => log::warn!("`{text}` was not tuned: {error}"),
                tuning => tunings.push(tuning?),
            }
        }
        Ok(tunings)
    }

    /// Varied values in [0, 1), made on the device.
    fn sample(&self, dtype: DType, shape: &[i64], bytes: u64) -> Result<Tensor> {
        let x = self.plain().zeros(Spec::new(dtype, [bytes as usize / dtype.size()]))?;
        "x[...] = float32(int32(arange(x.size)) % 1021) / 1021".parse::<Program>()?.bind("x", &x).eval()?;
        x.reshape(shape.iter().copied())
    }
}
