//! A search over broadcast pairs that takes two steps finds what the CPU's plain one does, among ties, NaN and infinities.

use fusefold::{Call, DType, Device, Dialect, Program, Schedule, Spec};

use crate::common::{decode, on_every_device, share, with_large_size};

on_every_device!(two_steps_find_the_first_best_pair);

/// Each with the number of centres `c`. There are enough points `p` for two steps.
const SEARCHES: [(&str, usize); 6] = [
    ("argmin(sum((p[:, None, :] - c[None, :, :]) ** 2, axis=2), axis=1)", 256),
    ("_d = sum(abs(p[:, None, :] - c[None, :, :]), axis=2); at = argmin(_d, axis=1); gap = min(_d, axis=1)", 277),
    ("argmax(c[:, 0, None] * p[None, :, 0] - c[:, 1, None], axis=0)", 1001),
    ("argmin(abs(p[:, None, 0] - c[None, ::-1, 0]), axis=1, keepdims=True)", 271),
    ("argmax(int32(p[:, None, 1]) ^ int32(c[None, :, 1]), axis=1)", 300),
    ("at = argmax(p[:, None, 2] - c[None, 1:, 2], axis=1); top = max(p[:, None, 2] - c[None, 1:, 2], axis=1)", 529),
];

fn two_steps_find_the_first_best_pair(target: &str) {
    let Some((device, size)) = with_large_size(target).filter(|_| target != "cpu") else { return };
    let mut rng = fastrand::Rng::with_seed(3);
    for &(text, centres) in share(target, &device, &SEARCHES) {
        // Small whole numbers give exact distances, and many ties.
        let mut table = |rows: usize| (0..3 * rows).map(|_| f32::from(rng.i8(-99..100) / 4)).collect::<Vec<_>>();
        let (mut p, mut c) = (table(17 * size / centres), table(centres));
        p[3..6].fill(f32::NAN);
        p[6..9].fill(f32::INFINITY);
        p[9..12].fill(f32::NEG_INFINITY);
        // Only the last centre is near this point; and the infinite ones each meet one centre in a NaN.
        p[12..15].fill(70.0);
        c[3 * centres - 3..].fill(71.0);
        c[3 * 37..3 * 38].fill(f32::INFINITY);
        c[3 * centres - 6..3 * centres - 3].fill(f32::NEG_INFINITY);

        let program: Program = text.parse().unwrap();
        let call = |device: &Device| -> Call<'static> {
            let tensor = |rows: &[f32]| device.tensor(rows).unwrap().reshape([-1, 3]).unwrap();
            program.bind("p", tensor(&p)).bind("c", tensor(&c)).on(device)
        };
        assert!(call(&device).explain().unwrap().to_string().contains("the best pair is found in its chunk"), "{text}");
        let [got, expected] = [&device, &Device::cpu()].map(|device| call(device).eval().unwrap());
        for ((name, got), (_, expected)) in got.iter().zip(expected.iter()) {
            let [got, expected] = [got, expected].map(|tensor| decode(tensor).unwrap());
            let wrong = got.iter().zip(&expected).position(|(a, b)| a != b && !(a.is_nan() && b.is_nan()));
            assert_eq!(wrong, None, "{name} of {text}");
        }
    }
}

#[test]
fn centres_too_many_to_bind_are_searched_in_one_step() {
    let specs = [("p", Spec::new(DType::F32, [64, 3])), ("c", Spec::new(DType::F32, [100_000_000, 3]))];
    let export = SEARCHES[0].0.parse::<Program>().unwrap().emit(Dialect::Wgsl, specs, Schedule::default()).unwrap();
    assert_eq!(export.source.matches("@compute").count(), 2);
}
