//! The diagnostics that a magnetohydrodynamics code prints at each step, over the interior of a mesh with ghost cells:
//! extremes and means, a radial profile of the density, and a histogram of the speed.
//!
//! ```sh
//! cargo run --release --example mesh_diagnostics -- [NXxNYxNZ] [DEVICE]
//! ```

use std::f64::consts::TAU;

use fusefold::{DType, Device, Error, Expr, Index::NewAxis, Spec, Tensor, s};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The layers of ghost cells on each face.
const GHOST: usize = 3;
/// The radius of the window, in a box that spans -1 to 1.
const RADIUS: f64 = 0.5;
/// The shells of the radial profile, which fill the sphere of radius 1.
const SHELLS: usize = 8;
/// The bins of the histogram, which has one for each 0.5 of speed.
const BINS: usize = 5;

struct Mesh {
    interior: [usize; 3],
    dtype: DType,
    log_density: Tensor,
    velocity: [Tensor; 3],
    magnetic: [Tensor; 3],
}

/// The view of `field` without its ghost cells. Nothing is copied.
fn interior(field: &Tensor) -> Expr {
    let ghost = GHOST as i64;
    field.expr().slice(s![ghost..-ghost, ghost..-ghost, ghost..-ghost])
}

fn length([x, y, z]: [Expr; 3]) -> Expr {
    (x.square() + y.square() + z.square()).sqrt()
}

impl Mesh {
    /// A dense blob in a swirling flow and field. The ghost cells hold NaN, so reading one would show.
    fn new(device: &Device, cells: [usize; 3], dtype: DType) -> fusefold::Result<Mesh> {
        let field = |value: Expr| -> fusefold::Result<Tensor> {
            let field = device.zeros(Spec::new(dtype, cells.map(|extent| extent + 2 * GHOST)))?;
            device.eval([field.assign(f64::NAN), interior(&field).assign(value)])?;
            Ok(field)
        };
        let [x, y, z] = &coordinates(cells, dtype);
        let (sin, cos) = (|at: &Expr| (TAU * at).sin(), |at: &Expr| (TAU * at).cos());
        Ok(Mesh {
            interior: cells,
            dtype,
            log_density: field(1.0 - x * x - y * y - z * z)?,
            velocity: [field(sin(y) + cos(z))?, field(sin(z) + cos(x))?, field(sin(x) + cos(y))?],
            magnetic: [field(0.1 * sin(z))?, field(0.1 * cos(z))?, field(0.2.into())?],
        })
    }

    /// Each diagnostic's name and formula. They share one space, so each field is read once for all of them.
    fn diagnostics(&self) -> [(&'static str, Expr); 10] {
        let log_density = interior(&self.log_density);
        let density = log_density.exp();
        let velocity = self.velocity.each_ref().map(interior);
        let (speed, exp_speed) = (length(velocity.clone()), length(velocity.map(|part| part.exp())));
        let alfven_speed = length(self.magnetic.each_ref().map(interior)) / density.sqrt();
        let inside = length(coordinates(self.interior, self.dtype)).less(RADIUS);
        let cell_volume = 8.0 / log_density.size();
        [
            ("max log density", log_density.max()),
            ("min log density", log_density.min()),
            ("rms log density", log_density.rms()),
            ("rms density", density.rms()),
            ("max speed", speed.max()),
            ("min speed", speed.min()),
            ("rms speed", speed.rms()),
            ("rms of exp(velocity)", exp_speed.rms()),
            ("max Alfven speed", alfven_speed.max()),
            ("mass in the window", inside.where_(&density, 0).sum() * cell_volume),
        ]
    }

    fn report(&self, device: &Device) -> fusefold::Result<Vec<(&'static str, f64)>> {
        let diagnostics = self.diagnostics();
        let results = device.eval(diagnostics.clone().map(|(_, formula)| formula))?;
        let read = |result: &Tensor| {
            if self.dtype == DType::F64 { result.item() } else { result.item::<f32>().map(f64::from) }
        };
        diagnostics.iter().zip(&results).map(|((name, _), result)| Ok((*name, read(result)?))).collect()
    }

    /// The mean density in each shell, and the cells in each bin of speed.
    fn distributions(&self, device: &Device) -> fusefold::Result<(Vec<f32>, Vec<i64>)> {
        let shell = (length(coordinates(self.interior, self.dtype)) * SHELLS).astype(DType::I32);
        // The corners of the box lie past the last shell. What `only` leaves out may have any key.
        let profile = interior(&self.log_density).exp().mean().by(&shell, SHELLS).only(shell.less(SHELLS));
        let speed = length(self.velocity.each_ref().map(interior));
        let counts = speed.histogram().bins(BINS).range(0, BINS as f64 / 2.0).nth(0);
        let [profile, counts] = device.eval([profile.astype(DType::F32), counts])?;
        Ok((profile.to_vec()?, counts.to_vec()?))
    }

    fn print(&self, device: &Device) -> fusefold::Result<()> {
        self.report(device)?.iter().for_each(|(name, value)| println!("  {name:<22}{value:>12.7}"));
        let (profile, counts) = self.distributions(device)?;
        println!("  density by radius     {profile:.3?}\n  cells by speed        {counts:?}");
        Ok(())
    }
}

/// The centres of the interior cells, along each axis. They are formulas, and take no memory.
fn coordinates(cells: [usize; 3], dtype: DType) -> [Expr; 3] {
    let [x, y, z] = cells.map(|count| (Expr::arange(count).astype(dtype) + 0.5) * (2.0 / count as f64) - 1.0);
    [x.slice(s![.., NewAxis, NewAxis]), y.slice(s![.., NewAxis]), z]
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let size = arguments.next().unwrap_or("96x80x67".into());
    let cells: Option<Vec<usize>> = size.split('x').map(|extent| extent.parse().ok()).collect();
    let cells = cells.and_then(|cells| cells.try_into().ok()).ok_or("usage: mesh_diagnostics [NXxNYxNZ] [DEVICE]")?;
    let device = arguments.next().as_deref().map_or_else(Device::best, Device::open)?;

    for dtype in [DType::F32, DType::F64] {
        println!("{size} cells in {dtype}");
        match Mesh::new(&device, cells, dtype).and_then(|mesh| mesh.print(&device)) {
            Err(Error::Unsupported(_)) if dtype == DType::F64 => println!("  the device has no float64"),
            outcome => outcome?,
        }
    }
    Ok(())
}

#[test]
fn agrees_with_the_closed_forms() -> Result<()> {
    let device = Device::cpu();
    for dtype in [DType::F32, DType::F64] {
        let mesh = Mesh::new(&device, [41, 37, 45], dtype)?;
        let (report, (profile, counts)) = (mesh.report(&device)?, mesh.distributions(&device)?);
        let corner: f64 = [41.0f64, 37.0, 45.0].iter().map(|count| (1.0 - 1.0 / count).powi(2)).sum();
        let alfven = (0.05 / (1.0 - corner).exp()).sqrt();
        // The mass is the integral of 4 pi r^2 exp(1 - r^2), which cells only approximate.
        for (at, value, tolerance) in
            [(0, 1.0, 1e-6), (1, 1.0 - corner, 1e-5), (6, 3f64.sqrt(), 1e-5), (8, alfven, 1e-5), (9, 1.2278, 0.02)]
        {
            assert!((report[at].1 - value).abs() < tolerance, "{:?} should be {value}", report[at]);
        }
        assert!(report.iter().all(|(_, value)| value.is_finite()), "{report:?}");

        let at_edge = |shell: usize| (1.0 - (shell as f32 / SHELLS as f32).powi(2)).exp();
        assert!((0..SHELLS).all(|shell| (at_edge(shell + 1)..at_edge(shell)).contains(&profile[shell])), "{profile:?}");
        assert_eq!(counts.iter().sum::<i64>(), 41 * 37 * 45);
    }
    Ok(())
}
