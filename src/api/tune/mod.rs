//! Tuning a call on a device, and the device's profile.

mod scratch;
mod standard;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::scratch::{Scratch, StageTrial};
use super::{Call, Device};
use crate::dtype::DType;
use crate::error::Result;
use crate::plan::Stage;
use crate::runtime::{Executable, Planned, Request};
use crate::schedule::{self, Schedule};
use crate::tune::{self, Entry, Fate, Goal, Profile, StageTuning, Tuning};

const BUDGET: Duration = Duration::from_secs(2);
/// Less than this may come from a cache, so the speed of memory does not limit it.
const LARGE_BYTES: u64 = 128 << 20;
/// This share of the measured speed of memory ends a search.
const NEAR_LIMIT: f64 = 0.99;

/// How long to tune.
#[derive(Clone, Copy, Debug, Default)]
pub struct TuneOptions {
    /// When to start no more candidates. The default is 2 s for a call, and 50 s for [`Device::tune_all`].
    pub budget: Option<Duration>,
    /// Goes on even when a candidate is as fast as memory allows.
    pub exhaustive: bool,
}

impl Device {
    /// Finds the fastest schedule for each stage of a call, in about 2 s, and keeps them in the device's profile. They
    /// then serve every stage of the same kind and a similar size, in later processes too.
    ///
    /// The call's inputs are only read, and its outputs are not written. Pinned settings play no part.
    ///
    /// ```no_run
    /// use fusefold::{Device, Program, Spec};
    ///
    /// let device = Device::best()?;
    /// let x = device.zeros(Spec::f32([4096, 4096]))?;
    /// let call = "sum(x, axis=0)".parse::<Program>()?.bind("x", &x);
    /// println!("{}", device.tune(&call)?);
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    pub fn tune(&self, call: &Call<'_>) -> Result<Tuning> {
        self.tune_with(call, &TuneOptions::default())
    }

    /// As [`tune`](Self::tune), with options.
    pub fn tune_with(&self, call: &Call<'_>, options: &TuneOptions) -> Result<Tuning> {
        let mut request = call.request(self)?;
        request.key.pins = Schedule::default();
        let planned = self.runtime().answering(&mut request, |request| self.runtime().plan(&request.key))?;
        self.tune_stages(&request, &planned, options, |_| true)
    }

    /// A handle that tunes a call before its first run, where the profile has nothing for one of its stages. That
    /// first run then takes seconds. Calls with pinned settings are left alone.
    #[must_use]
    pub fn with_autotune(&self, on: bool) -> Device {
        self.with(|handle| handle.autotune = on)
    }

    /// The profile as text, to embed in an application.
    pub fn profile(&self) -> String {
        self.runtime().profile().get().text()
    }

    /// Uses this profile from now on, in place of the stored one, which stays as it is.
    pub fn set_profile(&self, text: &str) -> Result<()> {
        self.runtime().profile().replace(Profile::parse(text)?);
        self.runtime().forget_plans();
        Ok(())
    }

    /// The file that holds the profile, or would. Copy it to the same place on another machine with this hardware.
    pub fn profile_path(&self) -> Option<&Path> {
        self.runtime().profile().path.as_deref()
    }

    /// The code that runs a call, which is tuned first if this handle asks for that.
    pub(super) fn executable(&self, request: &Request<'_>) -> Result<Arc<Executable>> {
        if self.0.autotune {
            self.tune_if_new(request)?;
        }
        self.runtime().executable(&request.key)
    }

    fn tune_if_new(&self, request: &Request<'_>) -> Result<()> {
        let runtime = self.runtime();
        if runtime.is_planned(&request.key) || request.key.pins != Schedule::default() || self.limits().is_none() {
            return Ok(());
        }
        if runtime.driver.capture()?.is_some() {
            return Ok(());
        }
        let planned = runtime.plan(&request.key)?;
        let is_new = |stage: &Stage| runtime.tuned(stage).is_none();
        // The call itself may well succeed, as when only the tuner's copies do not fit.
        if planned.plan.stages.iter().any(is_new)
            && let Err(error) = self.tune_stages(request, &planned, &TuneOptions::default(), is_new)
        {
            log::warn!("tuning failed: {error}");
        }
        Ok(())
    }

    fn tune_stages(
        &self,
        request: &Request<'_>,
        planned: &Planned,
        options: &TuneOptions,
        wanted: impl Fn(&Stage) -> bool,
    ) -> Result<Tuning> {
        // Under graph capture this fails, before the tuner's own work can get into the graph.
        self.wait()?;
        let (start, budget) = (Instant::now(), options.budget.unwrap_or(BUDGET));
        let plain = self.plain();
        let mut bytes_left = planned.plan.bytes_moved();
        let limit_gb_s =
            if bytes_left >= LARGE_BYTES { plain.memory_limit()? } else { self.runtime().profile().get().limit_gb_s };
        let (mut scratch, mut stages) = (Scratch::new(&plain, request, planned)?, Vec::new());
        for (at, stage) in planned.plan.stages.iter().enumerate() {
            let trial = scratch.trial(at);
            let bytes = trial.plan().bytes_moved();
            if wanted(stage) {
                let share = (bytes as f64 / bytes_left.max(1) as f64).clamp(0.1, 1.0);
                let limit = limit_gb_s.filter(|_| bytes >= LARGE_BYTES && !options.exhaustive);
                let seconds = limit.map_or(0.0, |limit| bytes as f64 / (NEAR_LIMIT * limit * 1e9));
                let left = budget.saturating_sub(start.elapsed());
                let budget = Duration::try_from_secs_f64(left.as_secs_f64() * share).unwrap_or(left);
                stages.push(self.tune_stage(&trial, &Goal { budget, seconds })?);
            }
            bytes_left = bytes_left.saturating_sub(bytes);
            let written = trial.finish()?;
            scratch.advance(written);
        }
        Ok(Tuning { device: self.to_string(), limit_gb_s, seconds: start.elapsed().as_secs_f64(), stages })
    }

    /// Searches, and saves the result at once, so that an interrupted run keeps it.
    fn tune_stage(&self, trial: &StageTrial<'_>, goal: &Goal) -> Result<StageTuning> {
        let stage = &trial.plan().stages[0];
        let proposals = self.limits().map(|limits| schedule::candidates(stage, limits)).unwrap_or_default();
        let found = tune::search(trial, &proposals, goal)?;
        let chosen = found.candidates.iter().find(|candidate| candidate.fate == Fate::Chosen);
        let [default_us, tuned_us] = [found.candidates.first(), chosen]
            .map(|candidate| candidate.and_then(|one| one.micros).unwrap_or_default());
        let (kind, size) = schedule::kind(stage);
        let gain = (default_us / tuned_us * 100.0).round() / 100.0;
        let entry = Entry { kind: kind.clone(), bytes: size, schedule: found.schedule, gain };
        // A search that tried nothing has not shown the default to be best, and must not displace what another found.
        if found.candidates.len() > 1 || found.stop != tune::Stop::Budget {
            self.runtime().profile().update(|profile| profile.insert(entry.clone()));
            self.runtime().forget_plans();
        }
        let (description, bytes) = (stage.describe(), trial.plan().bytes_moved());
        Ok(StageTuning {
            description,
            kind,
            bytes,
            default_us,
            tuned_us,
            stop: found.stop,
            candidates: found.candidates,
        })
    }

    /// The handle for the tuner's own calls.
    fn plain(&self) -> Device {
        self.with_autotune(false).with_schedule(Schedule::default()).with_reproducible(false)
    }

    /// The size of an array that is past every cache, and that the device has ample room for.
    fn roomy_bytes(&self) -> u64 {
        let large = if self.info().kind.is_gpu() { 1 << 30 } else { LARGE_BYTES };
        large.min(self.memory_bytes().unwrap_or(4 << 30) / 8)
    }

    /// How fast the device reads memory, in GB/s: from the profile, or else measured now.
    fn memory_limit(&self) -> Result<Option<f64>> {
        let known = self.runtime().profile().get().limit_gb_s;
        if known.is_some() {
            return Ok(known);
        }
        let lease = scratch::poisoned(self, self.roomy_bytes())?;
        let read = scratch::flat(self, &lease, DType::U32).max();
        let (seconds, _) = tune::median_seconds(|runs| scratch::time(self, runs, || read.eval().map(drop)))?;
        let limit = Some((lease.bytes as f64 / seconds / 1e8).round().max(1.0) / 10.0);
        self.runtime().profile().update(|profile| profile.limit_gb_s = limit);
        Ok(limit)
    }
}
