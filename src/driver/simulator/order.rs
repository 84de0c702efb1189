//! Which accesses are sure to happen before which (Lamport, 1978). Two that conflict, and are not so ordered, race,
//! whatever order they ran in here.
//!
//! A barrier orders a group, and a cluster's barrier its shared memory. Between groups, a thread *releases* what it did
//! with a fence and then an atomic, and another *acquires* that with an atomic on the same word and then a fence.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Offence;
use crate::kernel::Kernel;

/// A thread's number in its launch.
pub type Thread = u32;

/// The barriers and fences that the launch has had so far, from 1.
type Time = u32;

/// A buffer's place in its launch, and a byte there.
pub type Address = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

/// What can order the accesses to some memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Shared,
    Coherent,
    /// Nothing can, but the end of the launch.
    Cached,
}

/// The least that holds some threads.
#[derive(Clone, Copy, Default, PartialEq)]
enum Scope {
    #[default]
    Thread,
    Group,
    Cluster,
    Launch,
}

/// The last access of one kind. Earlier ones that were not ordered before it widen its scope.
#[derive(Clone, Copy, Default)]
struct Stamp {
    thread: Thread,
    scope: Scope,
    /// 0 if there was none.
    time: Time,
}

/// What has been done to one element: a stamp for each [`Access`].
#[derive(Clone, Copy, Default)]
pub struct History([Stamp; 3]);

impl History {
    pub fn is_written(&self) -> bool {
        self.0[Access::Write as usize].time != 0
    }
}

/// Two accesses that nothing orders, the earlier first.
pub struct Race(pub [(Access, Thread); 2]);

/// A group, and for each of its lanes the time before which all its accesses are released.
type Release = (u32, Rc<[Time]>);

/// The times of a [`Release`], and who acquired it when.
type Acquisition = (Rc<[Time]>, Stamp);

/// What is known to the lanes of one running group.
#[derive(Clone, Default)]
struct Group {
    barrier: Time,
    /// For each lane that has fenced, when it last did, and the barrier before that.
    fences: FxHashMap<Thread, (Time, Time)>,
    /// For each lane, what its atomics have found since its last fence.
    observed: FxHashMap<Thread, Vec<Release>>,
    /// By the group that released them.
    acquired: FxHashMap<u32, Vec<Acquisition>>,
}

pub struct Order {
    local_size: u32,
    cluster: u32,
    now: Time,
    /// The groups of the running cluster, by rank.
    groups: Vec<Group>,
    cluster_barrier: Time,
    releases: FxHashMap<Address, Vec<Release>>,
}

impl Order {
    pub fn new(&Kernel { local_size, cluster, .. }: &Kernel) -> Order {
        Order { local_size, cluster, now: 1, groups: Vec::new(), cluster_barrier: 0, releases: FxHashMap::default() }
    }

    pub fn start_cluster(&mut self) {
        self.groups = vec![Group::default(); self.cluster as usize];
    }

    fn rank(&self, thread: Thread) -> usize {
        (thread / self.local_size % self.cluster) as usize
    }

    pub fn barrier(&mut self, rank: usize) {
        self.now += 1;
        self.groups[rank].barrier = self.now;
    }

    pub fn cluster_barrier(&mut self) {
        self.now += 1;
        self.cluster_barrier = self.now;
    }

    pub fn fence(&mut self, thread: Thread) {
        self.now += 1;
        let (rank, stamp) = (self.rank(thread), Stamp { thread, scope: Scope::Thread, time: self.now });
        let group = &mut self.groups[rank];
        group.fences.insert(thread, (self.now, group.barrier));
        for (releaser, times) in group.observed.remove(&thread).unwrap_or_default() {
            group.acquired.entry(releaser).or_default().push((times, stamp));
        }
    }

    /// Notes an atomic on a coherent word. It passes on the thread's own fence, and those of its group before a barrier.
    pub fn synchronise(&mut self, thread: Thread, address: Address) {
        let (rank, releases) = (self.rank(thread), self.releases.entry(address).or_default());
        let group = &mut self.groups[rank];
        group.observed.entry(thread).or_default().extend_from_slice(releases);
        let fences = || group.fences.iter().filter(|&(&fencer, &(time, _))| fencer == thread || time < group.barrier);
        let Some(barrier) = fences().map(|(_, &(_, barrier))| barrier).max() else { return };
        let mut times = vec![barrier; self.local_size as usize];
        fences().for_each(|(fencer, &(time, _))| times[(fencer % self.local_size) as usize] = time);
        releases.push((thread / self.local_size, times.into()));
    }

    /// What holds `thread` and all those of `stamp`.
    fn scope(&self, stamp: Stamp, thread: Thread) -> Scope {
        // Sizes are powers of two.
        let scope = match stamp.thread ^ thread {
            0 => Scope::Thread,
            apart if apart < self.local_size => Scope::Group,
            apart if apart < self.local_size * self.cluster => Scope::Cluster,
            _ => Scope::Launch,
        };
        if scope as u8 > stamp.scope as u8 { scope } else { stamp.scope }
    }

    /// Whether the accesses of `stamp` happen before what `thread` does now.
    fn precedes(&self, stamp: Stamp, thread: Thread, visibility: Visibility) -> bool {
        let group = || &self.groups[self.rank(thread)];
        match (self.scope(stamp, thread), visibility) {
            (Scope::Thread, _) => true,
            (_, Visibility::Cached) => false,
            (Scope::Group | Scope::Cluster, Visibility::Shared) if stamp.time < self.cluster_barrier => true,
            (Scope::Group, _) => stamp.time < group().barrier,
            (_, Visibility::Shared) => false,
            (_, Visibility::Coherent) => {
                let acquired = group().acquired.get(&(stamp.thread / self.local_size)).into_iter().flatten();
                let mut known = acquired.filter(|(_, by)| self.precedes(*by, thread, visibility));
                let lane = (stamp.thread % self.local_size) as usize;
                stamp.scope == Scope::Thread && known.any(|(times, _)| stamp.time < times[lane])
            }
        }
    }

    /// Adds an access to `history`, and gives a race that it is part of.
    pub fn record(
        &self,
        history: &mut History,
        access: Access,
        thread: Thread,
        visibility: Visibility,
    ) -> Option<Race> {
        let [read, write, atomic] = history.0;
        let is_loose = |stamp: Stamp| stamp.time != 0 && !self.precedes(stamp, thread, visibility);
        let rival = match access {
            _ if is_loose(write) => Some((Access::Write, write.thread)),
            // The atomics on a word have one order, so whoever made the last has seen them all.
            Access::Read | Access::Write if atomic.thread != thread && is_loose(atomic) => {
                Some((Access::Atomic, atomic.thread))
            }
            Access::Write | Access::Atomic if is_loose(read) => Some((Access::Read, read.thread)),
            _ => None,
        };
        let own = history.0[access as usize];
        let mut stamp = Stamp { thread, scope: Scope::Thread, time: self.now };
        if let Access::Write = access {
            history.0 = [Stamp { time: 0, ..stamp }; 3];
        } else if is_loose(own) {
            stamp.scope = self.scope(own, thread);
        }
        history.0[access as usize] = stamp;
        rival.map(|rival| Race([rival, (access, thread)]))
    }

    /// Whether no other group than that of `owner` has read some shared memory since the cluster's last barrier.
    pub fn is_left_alone(&self, history: &History, owner: Thread) -> bool {
        let read = history.0[Access::Read as usize];
        read.time == 0 || read.time < self.cluster_barrier || self.scope(read, owner) != Scope::Cluster
    }

    pub fn name(&self, thread: Thread) -> String {
        format!("lane {} of group {}", thread % self.local_size, thread / self.local_size)
    }

    pub fn describe(&self, Race(accesses): &Race, place: &str) -> Offence {
        let [first, second] = accesses.map(|(access, thread)| format!("{access:?} by {}", self.name(thread)));
        format!("a race on {place}: {first}, and {second}")
    }
}
