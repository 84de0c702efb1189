//! Inputs moved about as far as rounding may move a sum, to show how much an answer depends on that.
//!
//! A sum may err by 1e-6 of its terms' magnitudes, which is as if each term had moved so far. Independent moves would
//! average out over a long sum, so each quarter of an array's values moves together, in the four patterns of a Hadamard
//! matrix. A little noise on top breaks near-ties. A move depends on the value alone, so exact ties stay ties.

use anyhow::Result;
use bytemuck::Pod;
use fastrand::Rng;
use fusefold::{DType, Number};
use half::{bf16, f16};
use rayon::prelude::*;

use super::array::{self, Array, Elements};
use super::input::{Input, Inputs, arrays};

const SIGNS: [[f64; 4]; 4] = [[1., 1., 1., 1.], [1., -1., -1., 1.], [1., 1., -1., -1.], [1., -1., 1., -1.]];
/// The common move and the most noise, in units of a type's epsilon. For float32 that is 1e-6.
const STEPS: i64 = 8;
const SAMPLES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Nudge {
    /// The type of the inputs that it moves. `F32` stands for float64 too.
    dtype: DType,
    pattern: usize,
    direction: f64,
}

impl Nudge {
    /// Those that would move some of `inputs`.
    pub fn all(inputs: &Inputs) -> impl Iterator<Item = Nudge> {
        let every = [DType::F32, DType::F16, DType::BF16].into_iter().flat_map(|dtype| {
            (0..SIGNS.len()).flat_map(move |pattern| [1.0, -1.0].map(|direction| Nudge { dtype, pattern, direction }))
        });
        every.filter(|nudge| arrays(inputs).any(|array| nudge.moves(array)))
    }

    fn moves(self, array: &Array) -> bool {
        let dtype = array.spec().dtype().part();
        dtype == self.dtype || (dtype, self.dtype) == (DType::F64, DType::F32)
    }

    /// `None` if it is as small as a sum's rounding. A half float cannot move so little, so it moves by its epsilon, and
    /// this is how many times too far that is.
    pub fn excess(self) -> Option<f64> {
        let epsilon = match self.dtype {
            DType::F16 => f16::EPSILON.to_f64(),
            DType::BF16 => bf16::EPSILON.to_f64(),
            _ => return None,
        };
        Some(epsilon / (STEPS as f64 * f64::from(f32::EPSILON)))
    }

    pub fn apply(self, inputs: &Inputs) -> Result<Inputs> {
        let mut inputs = inputs.clone();
        for (place, input) in inputs.values_mut().enumerate() {
            let Input::Array(array) = input else { continue };
            if !self.moves(array) {
                continue;
            }
            let (elements, sorted) = (Elements::of(array), sample(Elements::of(array)));
            let quartiles = [1, 2, 3].map(|quarter| sorted.get(sorted.len() * quarter / 4).copied().unwrap_or(0.0));
            // Each input has another pattern than its neighbours, or their moves would cancel in a difference.
            let signs = SIGNS[(self.pattern + place) % SIGNS.len()];
            let sign = |x: f64| self.direction * signs[quartiles.iter().filter(|&&quartile| x >= quartile).count()];
            let noise = |x: f64| Rng::with_seed(x.to_bits() ^ self.pattern as u64).fork().i64(-STEPS..=STEPS) as f64;
            let fine = |x: f64, epsilon: f64| x + x * epsilon * (STEPS as f64 * sign(x) + self.direction * noise(x));
            let coarse = |x: f64, epsilon: f64| x + x * epsilon * sign(x);
            let moved = array::filled(elements.bytes.len(), |copy| {
                copy.copy_from_slice(elements.bytes);
                match elements.dtype {
                    DType::F16 => change(copy, |x: f16| f16::from_f64(coarse(x.into(), f16::EPSILON.into()))),
                    DType::BF16 => change(copy, |x: bf16| bf16::from_f64(coarse(x.into(), bf16::EPSILON.into()))),
                    DType::F32 => change(copy, |x: f32| fine(x.into(), f32::EPSILON.into()) as f32),
                    _ => change(copy, |x: f64| fine(x, f64::EPSILON)),
                }
            })?;
            *array = Array::shared(moved, array.spec().clone());
        }
        Ok(inputs)
    }
}

/// Moves each float, unless it is not finite or would cease to be.
fn change<T: Pod + Send + Into<f64>>(bytes: &mut [u8], moved: impl Fn(T) -> T + Sync) {
    bytemuck::cast_slice_mut::<_, T>(bytes).par_iter_mut().for_each(|x| {
        *x = Some(moved(*x)).filter(|&moved| moved.into().is_finite()).unwrap_or(*x);
    });
}

/// Finite floats from all over an array, in ascending order.
pub fn sample(elements: Elements<'_>) -> Vec<f64> {
    let places = (0..elements.len()).step_by((elements.len() / SAMPLES) | 1);
    let finite = |index| match elements.get(index) {
        Number::Float(value) if value.is_finite() => Some(value),
        _ => None,
    };
    let mut values: Vec<f64> = places.filter_map(finite).collect();
    values.sort_by(f64::total_cmp);
    values
}
