//! The threads that share out computing, copying and compiling.
//!
//! A call on the CPU holds its tensors' locks while it waits for them. So they are not rayon's global threads, which may
//! all be blocked on those locks in the user's tasks, and what runs on them never locks a tensor.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

/// The threads of one process. A forked child inherits the pool but not its threads, so it chains on a pool of its own.
struct Generation {
    process: u32,
    /// Where no thread can be started, callers work alone.
    pool: Option<ThreadPool>,
    next: OnceLock<Box<Generation>>,
}

fn pool() -> Option<&'static ThreadPool> {
    static FIRST: OnceLock<Box<Generation>> = OnceLock::new();
    let (mut slot, process) = (&FIRST, std::process::id());
    loop {
        let generation = slot.get_or_init(|| {
            let pool = ThreadPoolBuilder::new().thread_name(|at| format!("fusefold-{at}")).build().ok();
            Box::new(Generation { process, pool, next: OnceLock::new() })
        });
        if generation.process == process && generation.next.get().is_none() {
            return generation.pool.as_ref();
        }
        slot = &generation.next;
    }
}

/// No panic can leave what our locks guard half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How long a caller polls for its helpers before it sleeps. They too would be asleep by the time that it woke.
const SPIN: Duration = Duration::from_micros(300);

/// The results of `work` on each item, in order.
///
/// The caller starts at once. Each thread has a stretch of the items, so that it reads memory in order, and in a repeated
/// call may find its data still in its cache. Then it takes from the ends of the others'.
pub fn map<I: Send, T: Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let items: Vec<I> = items.into_iter().collect();
    let Some(pool) = (items.len() > 1).then(pool).flatten() else {
        return items.into_iter().map(work).collect();
    };
    let helpers = pool.current_num_threads().min(items.len()) - 1;
    let mut results: Vec<Option<T>> = items.iter().map(|_| None).collect();
    let mut jobs = items.into_iter().zip(&mut results);
    let stretch = |left: usize| {
        let count = jobs.len().div_ceil(left);
        Mutex::new(jobs.by_ref().take(count).collect::<VecDeque<_>>())
    };
    let stretches: Vec<_> = (1..=helpers + 1).rev().map(stretch).collect();
    let drain = |own: usize| {
        for at in (own..stretches.len()).chain(0..own) {
            let take = if at == own { VecDeque::pop_front } else { VecDeque::pop_back };
            let next = || take(&mut lock(&stretches[at]));
            std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
        }
    };
    let (arrived, busy) = (AtomicUsize::new(1), AtomicUsize::new(helpers));
    let help = || {
        drain(arrived.fetch_add(1, Ordering::Relaxed));
        busy.fetch_sub(1, Ordering::Relaxed);
    };
    let lead = || {
        pool.in_place_scope(|scope| {
            recruit(scope, helpers, &help);
            drain(0);
            let start = Instant::now();
            while busy.load(Ordering::Relaxed) > 0 && start.elapsed() < SPIN {
                // A helper may be waiting for this very core.
                std::thread::yield_now();
            }
        });
    };
    if rayon::current_thread_index().is_none() || pool.current_thread_index().is_some() {
        lead();
    } else {
        // Waiting in rayon, another pool's thread would start that pool's next task, which may need a lock that it holds.
        std::thread::scope(|scope| _ = std::thread::Builder::new().spawn_scoped(scope, lead).map_err(|_| drain(0)));
    }
    drop((stretches, jobs));
    results.into_iter().flatten().collect()
}

/// Starts `count` helpers. Each wakes others before it works, as waking one takes microseconds.
fn recruit<'a>(scope: &Scope<'a>, count: usize, help: &'a (impl Fn() + Sync)) {
    for count in [count.div_ceil(2), count / 2].into_iter().filter(|&count| count > 0) {
        scope.spawn(move |scope| {
            recruit(scope, count - 1, help);
            help();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_when_nested_and_from_other_pools() {
        let nested = || map(0..40, |outer| map(0..outer, |inner| outer + inner).iter().sum::<usize>());
        let expected: Vec<usize> = (0..40).map(|outer| (0..outer).map(|inner| outer + inner).sum()).collect();
        assert_eq!([nested(), rayon::join(nested, nested).1], [expected.clone(), expected]);
    }
}
