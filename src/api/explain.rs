//! What a call would do, and why.

use std::fmt;

use serde::Serialize;

use super::Call;
use crate::error::Result;
use crate::kernel;
use crate::plan::{Role, Stage};
use crate::runtime::{Planned, Request};
use crate::schedule::Schedule;

/// The plan of a call, from [`Call::explain`]. It displays as a short report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The device that it is for.
    pub device: String,
    /// How many times the largest input is read from the device's memory.
    pub passes: usize,
    /// The bytes that all the stages read and write.
    pub bytes_moved: u64,
    /// About how many scalar operations the stages do.
    pub operations: u64,
    /// The bytes that it needs besides its inputs and outputs.
    pub scratch_bytes: u64,
    /// In the order they run.
    pub stages: Vec<StageExplanation>,
}

/// One pass over one iteration space.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageExplanation {
    /// What it computes.
    pub description: String,
    /// Whether it runs only if the data makes a faster way fail its check. The totals leave such stages out, but for
    /// their scratch.
    pub fallback: bool,
    /// What was fused or rewritten in it, and why it could not join an earlier stage.
    pub notes: Vec<String>,
    /// The settings that were chosen. The CPU has none.
    pub schedule: Option<Schedule>,
    /// Its kernel launches.
    pub launches: usize,
}

impl Call<'_> {
    /// Plans the call. It compiles and runs nothing, unless that is needed for a size that only the data knows.
    pub fn explain(&self) -> Result<Explanation> {
        let device = self.device();
        let (runtime, (Request { key, .. }, Planned { plan, .. })) = (device.runtime(), self.planned(&device)?);
        let lower = |limits| kernel::lower(&plan, &runtime.schedules(&plan, &key), limits);
        let job = runtime.limits(&key).map(lower).transpose()?;
        let buffers = job.as_ref().map_or(&plan.buffers, |job| &job.buffers);
        let scratch = buffers.iter().filter(|buffer| matches!(buffer.role, Role::Temporary | Role::Counters));
        let stages = plan.stages.iter().enumerate().map(|(at, stage)| StageExplanation {
            description: stage.describe(),
            fallback: stage.flag.is_some(),
            notes: stage.notes.clone(),
            schedule: job.as_ref().map(|job| job.schedules[at]),
            launches: job.iter().flat_map(|job| &job.launches).filter(|launch| launch.module == at).count(),
        });
        Ok(Explanation {
            device: device.to_string(),
            passes: plan.passes(),
            bytes_moved: plan.bytes_moved(),
            operations: plan.usual().map(operations).fold(0, u64::saturating_add),
            scratch_bytes: scratch.map(|buffer| buffer.bytes).sum(),
            stages: stages.collect(),
        })
    }
}

fn operations(stage: &Stage) -> u64 {
    stage.axes.iter().fold(stage.ir.len() as u64, |all, axis| all.saturating_mul(axis.extent))
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes| bytesize::ByteSize(bytes).display().iec();
        let (stages, passes) = (count(self.stages.len(), "stage", "stages"), count(self.passes, "pass", "passes"));
        writeln!(f, "On {}: {stages}, {passes} over the largest input", self.device)?;
        write!(f, "{} moved, {} of scratch", size(self.bytes_moved), size(self.scratch_bytes))?;
        for (stage, number) in self.stages.iter().zip(1..) {
            let when = if stage.fallback { ", only if a check fails" } else { "" };
            write!(f, "\n\nStage {number}{when}: {}", stage.description)?;
            stage.notes.iter().try_for_each(|note| write!(f, "\n  - {note}"))?;
            if let Some(serde_json::Value::Object(settings)) =
                stage.schedule.and_then(|all| serde_json::to_value(all).ok())
            {
                write!(f, "\n  {}", count(stage.launches, "launch", "launches"))?;
                for (name, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
                    write!(f, ", {} {value}", name.replace('_', " "))?;
                }
            }
        }
        Ok(())
    }
}
