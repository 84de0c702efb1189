//! Proof that work finished, for a backend that does not say when it did not.
//!
//! macOS kills a command buffer that runs too long, and wgpu's Metal backend signals its fence all the same. Each of our
//! compute passes is one command buffer, whose dispatches run in order. So each begins and ends with a dispatch that
//! counts, and every read brings the counts back with its data.

use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::{BindGroup, BufferUsages, CommandEncoder, ComputePass};

use super::link::Link;
use super::pipeline::{Delivery, Pipeline};
use crate::error::{Error, Result};

pub struct Witness {
    counts: wgpu::Buffer,
    group: BindGroup,
    begin: Pipeline,
    end_recorded: Pipeline,
    end_submitted: Pipeline,
    /// The passes that we have submitted.
    submitted: AtomicU32,
}

impl Witness {
    /// The size of the counts.
    pub const BYTES: u64 = 8;

    pub fn new(link: &Link) -> Result<Witness> {
        let counts = link.buffer(Self::BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        link.checked(0, || {
            let module = link.device.create_shader_module(wgpu::include_wgsl!("witness.wgsl"));
            let [begin, end_recorded, end_submitted] = ["begin", "end_recorded", "end_submitted"]
                .map(|entry| Pipeline::of_one_buffer(&link.device, &module, entry, &[]));
            let group = begin.bind(&link.device, [counts.as_entire_binding()]);
            Witness { counts, group, begin, end_recorded, end_submitted, submitted: AtomicU32::new(0) }
        })
    }

    pub fn begin(&self, pass: &mut ComputePass<'_>) {
        self.begin.dispatch(pass, &self.group, 1);
    }

    pub fn end(&self, pass: &mut ComputePass<'_>, delivery: Delivery) {
        let end = match delivery {
            Delivery::Submitted => &self.end_submitted,
            Delivery::Recorded => &self.end_recorded,
        };
        end.dispatch(pass, &self.group, 1);
    }

    /// To be called once a pass that ends as [`Delivery::Submitted`] has been.
    pub fn note_submitted(&self) {
        self.submitted.fetch_add(1, Ordering::Release);
    }

    /// Records a pass that is to be submitted at once, so that the counts differ from any that were read before. Gives
    /// the least that their `submitted` can then be: other threads may get in first.
    pub fn advance(&self, encoder: &mut CommandEncoder) -> u32 {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.begin(&mut pass);
        self.end(&mut pass, Delivery::Submitted);
        self.submitted.load(Ordering::Acquire).wrapping_add(1)
    }

    pub fn copy_counts(&self, encoder: &mut CommandEncoder, to: &wgpu::Buffer) {
        encoder.copy_buffer_to_buffer(&self.counts, 0, to, 0, Self::BYTES);
    }
}

/// Fails if `counts` show a pass that was cut short or never begun. They go on showing it, so the device stays lost.
pub fn check(counts: &[u8], least_submitted: u32) -> Result<()> {
    let [open, submitted]: [u32; 2] = bytemuck::pod_read_unaligned(counts);
    if open == 0 && submitted.wrapping_sub(least_submitted).cast_signed() >= 0 {
        return Ok(());
    }
    Err(Error::DeviceLost(
        "wgpu: the system stopped the GPU's work before it was done, as it does if that runs long".into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::info::{Abilities, Accept, Choice};
    use crate::driver::wgpu::Wgpu;
    use crate::driver::{Driver, Gpu, Read, present};

    /// Has `sabotage` stand in for the system, between two calls.
    fn outcomes(sabotage: impl Fn(&Link, &Witness)) -> Option<[Result<u8>; 4]> {
        let choice = Choice { driver: "wgpu", number: None, accept: Accept::Any };
        let mut device = present("wgpu", Wgpu::open(choice, Abilities::WebGpuDefaults))?;
        device.witness = Some(Witness::new(&device.link).unwrap());
        let memory = device.allocate(16).unwrap();
        device.write(&memory, &[1, 2, 3, 7]).unwrap();
        let mut recorded = device.link.device.create_command_encoder(&Default::default());
        device.record(&mut recorded, &[], &[]).unwrap();
        device.link.queue().unwrap().submit([recorded.finish()]);
        let read = || {
            let mut data = [0];
            device.read(&mut [Read { from: &memory, offset: 3, data: &mut data }]).map(|()| data[0])
        };
        device.launch(&[], &[]).unwrap();
        assert_eq!(read().unwrap(), 7);
        sabotage(&device.link, device.witness.as_ref().unwrap());
        device.launch(&[], &[]).unwrap();
        let mut data = [0];
        let unblocked = pollster::block_on(device.read_async(&memory, 3, &mut data)).map(|()| data[0]);
        Some([read(), device.wait().map(|()| 7), read(), unblocked])
    }

    #[test]
    fn reads_and_waits_fail_after_a_pass_is_cut_short_or_dropped() {
        let Some(untouched) = outcomes(|_, _| ()) else { return };
        assert_eq!(untouched.map(Result::unwrap), [7; 4]);
        let cut_short = outcomes(|link, witness| {
            link.submit(|encoder| witness.begin(&mut encoder.begin_compute_pass(&Default::default()))).unwrap();
        });
        let dropped = outcomes(|_, witness| witness.note_submitted());
        for outcome in cut_short.into_iter().chain(dropped).flatten() {
            assert!(matches!(outcome, Err(Error::DeviceLost(_))), "{outcome:?}");
        }
    }
}
