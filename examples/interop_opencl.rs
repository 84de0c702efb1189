//! Summarises a field that an ocl program's own kernel has made, with no copy and no wait.
//!
//! `cargo run --release --features opencl --example interop_opencl`

use fusefold::ocl::{self, Buffer, DeviceType, Platform, ProQue};
use fusefold::{Device, Program, Spec};

const SOURCE: &str = "kernel void fill(global float* field) { field[get_global_id(0)] = get_global_id(0) % 17; }";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The program's own queue, buffers and kernel, on a GPU if there is one.
    let (rows, columns) = (300, 1000);
    let has_gpu =
        |platform: &Platform| ocl::Device::list(platform, Some(DeviceType::GPU)).is_ok_and(|all| !all.is_empty());
    let platform = Platform::list().into_iter().find(has_gpu).unwrap_or_default();
    let own = ProQue::builder().platform(platform).src(SOURCE).dims(rows * columns).build()?;
    let field = own.create_buffer::<f32>()?;
    let totals = Buffer::<f32>::builder().queue(own.queue().clone()).len(rows - 2).build()?;
    // SAFETY: each work item writes one element of the buffer.
    unsafe { own.kernel_builder("fill").arg(&field).build()?.enq() }?;

    // Enqueued after that kernel. The view leaves out a border of one cell.
    let device = Device::from_opencl(own.queue().clone())?;
    let interior = Spec::strided(fusefold::DType::F32, [rows - 2, columns - 2], [columns as isize, 1], columns + 1);
    let u = device.tensor_from_opencl(&field, interior)?;
    let total = device.tensor_from_opencl(&totals, Spec::f32([rows - 2]))?;
    let summary: Program = "total = sum(u, axis=1); peak = max(u)".parse()?;
    let outputs = summary.bind("u", &u).output("total", &total).eval()?;

    // The program's own read comes next on the queue, so it sees the results.
    let mut sums = vec![0.0; rows - 2];
    totals.read(&mut sums).enq()?;
    for (sum, row) in sums.into_iter().zip(1..) {
        assert_eq!(sum, (1..columns - 1).map(|column| ((row * columns + column) % 17) as f32).sum::<f32>());
    }
    assert_eq!(outputs.get("peak")?.item::<f32>()?, 16.0);

    println!("summarised {} rows on {device}", rows - 2);
    Ok(())
}
