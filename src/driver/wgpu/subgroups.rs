//! Tries a device's subgroups before kernels rely on them.
//!
//! A kernel that shuffles numbers its lanes `subgroup_id * subgroup_size + subgroup_invocation_id`. That covers a group
//! only if its subgroups are full, which WGSL does not promise and wgpu does not ask of Vulkan.

use std::sync::Mutex;

use wgpu::{AdapterInfo, BufferUsages, Features};

use super::pipeline::Pipeline;
use super::{Wgpu, buffer};
use crate::driver::{Driver, Read};
use crate::error::Result;
use crate::threads::lock;

/// What a thread of `subgroups.wgsl` writes.
type Report = [u32; 4];

/// The aligned lanes that are sure to share a subgroup: 1 if kernels must not shuffle.
pub fn size(device: &Wgpu) -> u32 {
    static KNOWN: Mutex<Vec<((AdapterInfo, u32), u32)>> = Mutex::new(Vec::new());
    if !device.link.device.features().contains(Features::SUBGROUP) {
        return 1;
    }
    let (info, largest) = (device.link.device.adapter_info(), device.limits.local_size);
    let key = (info.clone(), largest);
    if let Some(&(_, known)) = lock(&KNOWN).iter().find(|(other, _)| *other == key) {
        return known;
    }
    // A group smaller than any subgroup, a usual one, and the largest.
    let seen = [2, 64, largest].map(|threads| run(device, threads.min(largest)).map(|reports| proven(&reports)));
    match seen.into_iter().try_fold(u32::MAX, |least, size| size.map(|size| size.min(least))) {
        Ok(seen) => {
            let size = seen.min(promised(&info));
            lock(&KNOWN).push((key, size));
            size
        }
        Err(error) => {
            log::info!("not using subgroups: {error}");
            1
        }
    }
}

/// A driver may choose another size for each kernel, so one trial cannot raise this. wgpu gives every Metal device the
/// range of 4 to 64, but Apple's own GPUs have only 32.
fn promised(info: &AdapterInfo) -> u32 {
    if info.name.starts_with("Apple") { 32 } else { 1 << info.subgroup_min_size.max(1).ilog2() }
}

fn run(device: &Wgpu, threads: u32) -> Result<Vec<Report>> {
    let (link, mut reports) = (&device.link, vec![Report::default(); threads as usize]);
    let data: &mut [u8] = bytemuck::cast_slice_mut(&mut reports);
    let memory = device.wrap(link.buffer(data.len() as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?);
    link.submit(|encoder| {
        let module = link.device.create_shader_module(wgpu::include_wgsl!("subgroups.wgsl"));
        let pipeline = Pipeline::of_one_buffer(&link.device, &module, "report", &[("threads", threads.into())]);
        let group = pipeline.bind(&link.device, [buffer(&memory).as_entire_binding()]);
        pipeline.dispatch(&mut encoder.begin_compute_pass(&Default::default()), &group, 1);
    })?;
    device.read(&mut [Read { from: &memory, offset: 0, data }])?;
    Ok(reports)
}

/// The size of subgroup that one group's reports bear out, or else 1.
fn proven(reports: &[Report]) -> u32 {
    let (threads, size) = (reports.len() as u32, reports[0][1]);
    let mut lanes: Vec<u32> = reports.iter().map(|report| report[0]).collect();
    lanes.sort_unstable();
    let shuffles = |&[_, own_size, reached, _]: &Report| own_size == size && reached == size.min(threads) - 1;
    if size.is_power_of_two() && lanes.into_iter().eq(0..threads) && reports.iter().all(shuffles) { size } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::info::{Abilities, Accept, Choice};
    use crate::driver::present;

    #[test]
    fn only_full_subgroups_that_shuffle_are_used() {
        let group = |filled: u32, size: u32, reached: u32| -> Vec<Report> {
            (0..64).rev().map(|index| [index / filled * size + index % filled, size, reached, 0]).collect()
        };
        assert_eq!([proven(&group(32, 32, 31)), proven(&group(64, 128, 63))], [32, 128]);
        // Half-filled subgroups, a shuffle that falls short, and a kernel that did not run.
        assert_eq!([group(16, 32, 31), group(32, 32, 15), vec![[0; 4]; 64]].map(|group| proven(&group)), [1; 3]);
    }

    #[test]
    fn the_device_at_hand_keeps_its_subgroups_and_apples_get_theirs() {
        let choice = Choice { driver: "wgpu", number: None, accept: Accept::Any };
        let Some(device) = present("wgpu", Wgpu::open(choice, Abilities::All)) else { return };
        let (info, has) = (device.link.device.adapter_info(), device.link.device.features());
        assert_eq!(device.limits.subgroup, if has.contains(Features::SUBGROUP) { promised(&info) } else { 1 });
        assert_eq!(promised(&AdapterInfo { name: "Apple M2".into(), subgroup_min_size: 4, ..info }), 32);
    }
}
