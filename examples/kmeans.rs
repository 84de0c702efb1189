//! Lloyd's k-means on points in three dimensions. The table of distances is never stored.
//!
//! ```sh
//! cargo run --release --example kmeans -- [POINTS] [DEVICE]
//! ```

use fusefold::{DType, Device, Program, Spec};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Assigns each point to its nearest centre, and moves each centre that has points to their mean.
const STEP: &str = "
    _nearest = argmin(sum((points[:, None, :] - centres) ** 2, axis=2), axis=1)
    moved = count_nonzero(_nearest != labels)
    labels[:] = _nearest

    _means = mean(points, axis=0, by=_nearest, size=len(centres))
    centres[:] = where(isnan(_means), centres, _means)
";

/// The points are scattered around these.
const TRUE_CENTRES: [[f32; 3]; 4] = [[0.0, 0.0, 0.0], [3.0, 0.0, 1.0], [0.0, 3.0, 2.0], [3.0, 3.0, -1.0]];
const MAX_STEPS: usize = 100;

/// The centres found, in one row, and the steps taken.
fn cluster(device: &Device, count: usize) -> Result<(Vec<f32>, usize)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let around = TRUE_CENTRES.iter().cycle().take(count).flatten();
    let points: Vec<f32> = around.map(|centre| centre + 2.8 * (rng.f32() - 0.5)).collect();
    let points = device.tensor(points)?.reshape([count, 3])?;
    let centres = points.slice(fusefold::s![..TRUE_CENTRES.len()])?.copy()?;
    let labels = device.zeros(Spec::new(DType::I32, [count]))?;

    let program: Program = STEP.parse()?;
    let step = program.bind("points", &points).bind("centres", &centres).bind("labels", &labels);
    let mut steps = 1;
    while step.eval()?.get("moved")?.item::<i64>()? > 0 && steps < MAX_STEPS {
        steps += 1;
    }
    Ok((centres.to_vec()?, steps))
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let count =
        arguments.next().map_or(Ok(1_000_000), |count| count.parse()).ok().ok_or("usage: kmeans [POINTS] [DEVICE]")?;
    let device = arguments.next().as_deref().map_or_else(Device::best, Device::open)?;
    let (centres, steps) = cluster(&device, count)?;
    println!("{count} points, {steps} steps");
    centres.chunks(3).for_each(|centre| println!("  {centre:6.3?}"));
    Ok(())
}

#[test]
fn finds_the_centres() -> Result<()> {
    let (centres, steps) = cluster(&Device::cpu(), 4000)?;
    let near = centres.iter().zip(TRUE_CENTRES.as_flattened()).all(|(found, truth)| (found - truth).abs() < 0.1);
    assert!(near && steps < MAX_STEPS, "{centres:?} after {steps} steps");
    Ok(())
}
