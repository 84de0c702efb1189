//! Proof that kernels finished. OpenCL reports one that was killed only in its event, and a later read may succeed.

use std::collections::VecDeque;

use ocl::core::{CommandExecutionStatus, Event};

use crate::error::{Error, Result};

/// The events of the kernels that are not yet known to have finished, oldest first.
#[derive(Default)]
pub struct Pending(VecDeque<Event>);

impl Pending {
    pub fn extend(&mut self, event: Option<Event>) {
        self.0.extend(event);
    }

    /// Forgets the kernels that have finished. One that failed stays, so every later check fails too.
    pub fn check(&mut self) -> Result<()> {
        while let Some(event) = self.0.front() {
            let (mut status, query) = (0i32, ocl::ffi::CL_EVENT_COMMAND_EXECUTION_STATUS);
            // SAFETY: the event is alive, and the driver writes one integer. ocl's own query has no negative status.
            let asked = unsafe {
                ocl::ffi::clGetEventInfo(*event.as_ptr_ref(), query, 4, (&raw mut status).cast(), std::ptr::null_mut())
            };
            if let Some(code) = [asked, status].into_iter().find(|&code| code < 0) {
                return Err(Error::DeviceLost(format!(
                    "OpenCL: a kernel ended with status {code}, and did not finish"
                )));
            }
            if status != CommandExecutionStatus::Complete as i32 {
                break;
            }
            self.0.pop_front();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::info::{Accept, Choice};
    use crate::driver::opencl::OpenCl;
    use crate::driver::{Driver, Read, present};

    #[test]
    fn a_read_after_a_killed_kernel_fails() {
        let opened = OpenCl::open(Choice { driver: "opencl", number: None, accept: Accept::Any });
        let Some(device) = present("opencl", opened) else { return };
        let memory = device.allocate(16).unwrap();
        let read = || device.read(&mut [Read { from: &memory, offset: 0, data: &mut [0; 4] }]);
        let killed = ocl::core::create_user_event(&device.context).unwrap();
        device.pending.lock().unwrap().extend(Some(killed.clone()));
        read().unwrap();
        // SAFETY: the event is a user's, and no command waits for it.
        assert_eq!(unsafe { ocl::ffi::clSetUserEventStatus(*killed.as_ptr_ref(), -5) }, 0);
        assert!([read(), device.wait(), read()].iter().all(|outcome| matches!(outcome, Err(Error::DeviceLost(_)))));
    }
}
