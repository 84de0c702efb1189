//! The search. Candidates are compiled a batch at a time, checked, and timed briefly. The few that come close to the
//! best then take turns, so that noise falls on all alike, and the winner must beat the default in fresh rounds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Candidate, Fate, Stop};
use crate::error::{Error, Result};
use crate::schedule::Schedule;
use crate::threads;

/// A sample is this long at least, so that the wait at its end counts for little.
const SAMPLE_SECONDS: f64 = 1e-3;
const MOST_RUNS: usize = 200;
/// One run that takes this many times the best is not worth a whole sample.
const HOPELESS: f64 = 4.0;
/// A finalist is within this factor of the best.
const CLOSE: f64 = 1.15;
const FINALISTS: usize = 6;
const ROUNDS: usize = 7;
/// The winner's time is under this share of the default's, in all but one of the last rounds.
const CLEAR_WIN: f64 = 0.99;

/// One stage on one device.
pub trait Trial: Sync {
    type Code: Send;

    /// The code for a schedule, and the schedule with nothing left open. Several threads call this at once.
    fn compile(&self, schedule: Schedule) -> Result<(Schedule, Self::Code)>;

    /// Whether the code gives the default's answer.
    fn is_right(&self, code: &Self::Code) -> Result<bool>;

    /// The seconds that one of `runs` queued runs takes.
    fn time(&self, code: &Self::Code, runs: usize) -> Result<f64>;
}

/// When to stop trying candidates.
pub struct Goal {
    pub budget: Duration,
    /// A time that is as good as the device allows.
    pub seconds: f64,
}

pub struct Found {
    /// The winner as it was proposed, which is all open for the default.
    pub schedule: Schedule,
    /// All that were tried, the default first.
    pub candidates: Vec<Candidate>,
    pub stop: Stop,
}

struct Runner<C> {
    /// Its place among the candidates.
    place: usize,
    proposed: Schedule,
    code: C,
    seconds: f64,
}

/// Tries `proposals`, in order, against the default.
pub fn search<T: Trial>(trial: &T, proposals: &[Schedule], goal: &Goal) -> Result<Found> {
    let start = Instant::now();
    let (schedule, code) = trial.compile(Schedule::default())?;
    let (seconds, runs) = median_seconds(|runs| trial.time(&code, runs))?;
    let default = Runner { place: 0, proposed: Schedule::default(), code, seconds };
    let mut candidates = vec![Candidate::new(schedule, Some(seconds), Fate::Slower)];
    let (mut rivals, mut best, mut stop) = (Vec::<Runner<_>>::new(), seconds, Stop::Exhausted);
    // The final rounds get a third of the time at most, so slow runs mean fewer finalists.
    let each_finalist = Duration::from_secs_f64(2.0 * (ROUNDS * runs) as f64 * seconds);
    let finalists = ((goal.budget / 3).div_duration_f64(each_finalist) as usize).clamp(1, FINALISTS);
    let budget = goal.budget.saturating_sub((each_finalist * (finalists as u32 + 1)).min(goal.budget / 3));
    let (mut blends, mut last_batch) = (Vec::new(), Duration::ZERO);
    let mut waiting: VecDeque<_> = proposals.iter().copied().filter(|&other| other != default.proposed).collect();
    while !waiting.is_empty() {
        let began = Instant::now();
        if best <= goal.seconds || start.elapsed() + last_batch >= budget {
            stop = if best <= goal.seconds { Stop::MemoryLimit } else { Stop::Budget };
            break;
        }
        let batch: Vec<_> = waiting.drain(..waiting.len().min(rayon::current_num_threads().max(2))).collect();
        let compiled = threads::map(batch.iter(), |&proposed| trial.compile(proposed));
        for (&proposed, compiled) in batch.iter().zip(compiled) {
            let schedule = compiled.as_ref().map_or(proposed, |(schedule, _)| *schedule);
            if candidates.iter().any(|known| known.schedule == schedule) {
                continue;
            }
            let (seconds, fate) = match compiled.and_then(|(_, code)| Ok((screen(trial, &code, best, runs)?, code))) {
                Ok((Some(seconds), code)) => {
                    best = best.min(seconds);
                    rivals.push(Runner { place: candidates.len(), proposed, code, seconds });
                    (Some(seconds), Fate::Slower)
                }
                Ok((None, _)) => (None, Fate::Wrong),
                Err(error @ Error::DeviceLost(_)) => return Err(error),
                Err(error) => {
                    log::info!("{schedule:?} cannot run: {error}");
                    (None, Fate::Invalid)
                }
            };
            candidates.push(Candidate::new(schedule, seconds, fate));
        }
        // Settings that help apart often help more together.
        rivals.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let helpful = rivals.iter().take_while(|rival| rival.seconds < CLEAR_WIN * default.seconds);
        if let Some(blend) = helpful.map(|rival| rival.proposed).reduce(Schedule::or)
            && !blends.contains(&blend)
            && rivals.iter().all(|rival| rival.proposed != blend)
        {
            blends.push(blend);
            waiting.push_front(blend);
        }
        last_batch = began.elapsed();
    }
    rivals.retain(|rival| rival.seconds <= CLOSE * best);
    rivals.truncate(finalists);
    let winner = final_rounds(trial, &default, &rivals, runs, &mut candidates)?;
    candidates[winner.place].fate = Fate::Chosen;
    Ok(Found { schedule: winner.proposed, candidates, stop })
}

/// The time of a run that `time` measures, and how many runs make a sample.
pub fn median_seconds(time: impl Fn(usize) -> Result<f64>) -> Result<(f64, usize)> {
    let runs = ((SAMPLE_SECONDS / time(1)?.min(time(2)?)).ceil() as usize).clamp(1, MOST_RUNS);
    Ok((median(&[time(runs)?, time(runs)?, time(runs)?]), runs))
}

/// A first timing, or none if the answer is wrong.
fn screen<T: Trial>(trial: &T, code: &T::Code, best: f64, runs: usize) -> Result<Option<f64>> {
    if !trial.is_right(code)? {
        return Ok(None);
    }
    let once = trial.time(code, 1)?;
    if once > HOPELESS * best && once > SAMPLE_SECONDS {
        return Ok(Some(once));
    }
    Ok(Some(trial.time(code, runs)?.min(trial.time(code, runs)?)))
}

/// The winner. It records better times for all that take part.
fn final_rounds<'a, T: Trial>(
    trial: &T,
    default: &'a Runner<T::Code>,
    rivals: &'a [Runner<T::Code>],
    runs: usize,
    candidates: &mut [Candidate],
) -> Result<&'a Runner<T::Code>> {
    if rivals.is_empty() {
        return Ok(default);
    }
    let field: Vec<_> = [default].into_iter().chain(rivals).collect();
    let take_turns = || -> Result<Vec<Vec<f64>>> {
        let mut samples = vec![Vec::new(); field.len()];
        for round in 0..ROUNDS {
            for at in (0..field.len()).map(|turn| (turn + round) % field.len()) {
                samples[at].push(trial.time(&field[at].code, runs)?);
            }
        }
        Ok(samples)
    };
    let heats = if rivals.len() > 1 { take_turns()? } else { Vec::new() };
    let leader = (1..heats.len()).min_by(|&a, &b| median(&heats[a]).total_cmp(&median(&heats[b]))).unwrap_or(1);
    // The best of several is flattered by luck, so the samples that chose it do not count here.
    let samples = take_turns()?;
    field.iter().zip(&samples).for_each(|(runner, own)| candidates[runner.place].micros = Some(median(own) * 1e6));
    let wins = samples[0].iter().zip(&samples[leader]).filter(|&(default, leader)| *leader < CLEAR_WIN * default);
    let is_clear = wins.count() + 1 >= ROUNDS && median(&samples[leader]) < median(&samples[0]);
    Ok(if is_clear { field[leader] } else { default })
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const WRONG: u32 = 13;
    const INVALID: u32 = 66;

    /// A device whose timings are `seconds(groups * items, how many timings there have been)`. The default has one group.
    struct Model(fn(u32, usize) -> f64, AtomicUsize);

    impl Trial for Model {
        type Code = u32;

        fn compile(&self, schedule: Schedule) -> Result<(Schedule, u32)> {
            match schedule.groups.unwrap_or(1) {
                INVALID => Err(Error::Schedule("too many".into())),
                groups => Ok((schedule.groups(groups), groups * schedule.items.unwrap_or(1))),
            }
        }

        fn is_right(&self, &groups: &u32) -> Result<bool> {
            Ok(groups != WRONG)
        }

        fn time(&self, &groups: &u32, _runs: usize) -> Result<f64> {
            Ok(self.0(groups, self.1.fetch_add(1, Ordering::Relaxed)))
        }
    }

    fn run(seconds: fn(u32, usize) -> f64, groups: &[u32], budget: Duration, limit: f64) -> Found {
        let proposals: Vec<_> = groups.iter().map(|&groups| Schedule::default().groups(groups)).collect();
        search(&Model(seconds, AtomicUsize::new(0)), &proposals, &Goal { budget, seconds: limit }).unwrap()
    }

    #[test]
    fn the_fastest_right_candidate_wins() {
        let found = run(|groups, _| 1.0 / f64::from(groups), &[2, 1, WRONG, 8, INVALID, 2], Duration::MAX, 0.0);
        let fates: Vec<_> = found.candidates.iter().map(|candidate| candidate.fate).collect();
        assert_eq!(fates, [Fate::Slower, Fate::Slower, Fate::Wrong, Fate::Chosen, Fate::Invalid]);
        assert_eq!((found.schedule.groups, found.stop), (Some(8), Stop::Exhausted));
    }

    #[test]
    fn settings_that_help_apart_are_tried_together() {
        let proposals = [Schedule::default().groups(2), Schedule::default().items(3)];
        let model = Model(|work, _| 1.0 / f64::from(work), AtomicUsize::new(0));
        let found = search(&model, &proposals, &Goal { budget: Duration::MAX, seconds: 0.0 }).unwrap();
        assert_eq!(found.schedule, proposals[0].or(proposals[1]));
    }

    #[test]
    fn noise_does_not_unseat_the_default() {
        let noisy =
            |groups, call| f64::from(groups > 1) / 40.0 + 1.0 + fastrand::Rng::with_seed(call as u64).f64() / 5.0;
        assert_eq!(run(noisy, &[2, 3, 4, 5, 6, 7, 8, 9], Duration::MAX, 0.0).schedule, Schedule::default());
    }

    #[test]
    fn it_stops_at_the_budget_and_at_the_memory_limit() {
        let many: Vec<_> = (100..10_000).collect();
        let out_of_time = run(|_, _| 1.0, &many, Duration::ZERO, 0.0);
        assert_eq!((out_of_time.candidates.len(), out_of_time.stop), (1, Stop::Budget));
        let at_limit = run(|groups, _| if groups == 100 { 0.5 } else { 1.0 }, &many, Duration::MAX, 0.51);
        assert_eq!((at_limit.schedule.groups, at_limit.stop), (Some(100), Stop::MemoryLimit));
    }
}
