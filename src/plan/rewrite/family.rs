//! The terms that share a condition, a weight and an exponential, and so one [`Moments`] reducer.

use indexmap::{IndexMap, IndexSet};

use super::group::Group;
use crate::ir::{Ty, Val};
use crate::plan::task::{Job, Task, TaskId};
use crate::reducer::Reducer;
use crate::reducer::moments::{Anchor, Moments, Powers, Statistic};

/// What the terms of a family share.
#[derive(Clone, Copy, PartialEq)]
pub struct Kinship {
    pub ty: Ty,
    pub condition: Val,
    pub weight: Option<Val>,
    /// The variable in the exponential, and its rate to base 2.
    pub peak: Option<(Val, Val)>,
}

pub struct Family {
    kinship: Kinship,
    variables: IndexSet<(Val, Anchor)>,
    /// The task for each result. It is given its reducer when the family closes.
    results: IndexMap<Statistic, TaskId>,
}

/// A place in [`Group::families`].
#[derive(Clone, Copy)]
pub struct FamilyId(usize);

impl Group<'_> {
    /// The family that has room for `variables`, and their numbers in it.
    pub fn family(&mut self, kinship: Kinship, variables: &[(Val, Anchor)]) -> (FamilyId, Vec<usize>) {
        let has_room = |family: &Family| {
            let new: IndexSet<_> = variables.iter().filter(|&variable| !family.variables.contains(variable)).collect();
            family.kinship == kinship && family.variables.len() + new.len() <= Moments::VARIABLES
        };
        let at = self.families.iter().position(has_room).unwrap_or_else(|| {
            let variables = kinship.peak.map(|(variable, _)| (variable, Anchor::Peak)).into_iter().collect();
            self.families.push(Family { kinship, variables, results: IndexMap::new() });
            self.families.len() - 1
        });
        let known = &mut self.families[at].variables;
        (FamilyId(at), variables.iter().map(|&variable| known.insert_full(variable).0).collect())
    }

    pub fn statistic(&mut self, FamilyId(at): FamilyId, statistic: Statistic) -> Val {
        let (family, tasks) = (&mut self.families[at], &mut *self.siblings.tasks);
        let id = *family.results.entry(statistic).or_insert_with(|| {
            tasks.list.push(Task { dtype: family.kinship.ty.dtype(), note: None, ..self.siblings.space.clone() });
            tasks.list.len() - 1
        });
        tasks.read(id)
    }

    /// The sum of the product of these variables' distances.
    pub fn power_sum(&mut self, family: FamilyId, variables: impl IntoIterator<Item = usize>) -> Val {
        self.statistic(family, Statistic::Sum(Powers::of(variables)))
    }
}

impl Family {
    pub fn close(self, group: &mut Group) {
        let Kinship { ty, condition, weight, peak } = self.kinship;
        let anchors = self.variables.iter().map(|&(_, anchor)| anchor).collect();
        let mut moments = Moments::new(ty, anchors, self.results.keys().copied().collect());
        let mut variables: Vec<Val> = self.variables.iter().map(|&(variable, _)| variable).collect();
        let as_byte = |&variable: &Val| group.loaded(variable).filter(|(_, dtype)| dtype.size() == 1).map(|it| it.0);
        let bytes: Option<Vec<Val>> = variables.iter().map(as_byte).collect();
        let only_sums = self.results.keys().all(|result| !matches!(result, Statistic::Spread(_)));
        if let Some(bytes) = bytes.filter(|_| weight.is_none() && peak.is_none() && only_sums && moments.degree() <= 2)
        {
            variables = bytes.into_iter().map(|byte| group.ir().cast(byte, Ty::F32)).collect();
            moments.of_bytes = true;
        }
        moments.weighted = weight.is_some();
        let args: Vec<Val> =
            [condition].into_iter().chain(weight).chain(peak.map(|peak| peak.1)).chain(variables).collect();
        let reducer = Reducer::new(moments);
        for (result, id) in self.results.into_values().enumerate() {
            let task = &mut group.siblings.tasks.list[id];
            (task.job, task.values) = (Job::Reduce(reducer.selecting(result)), args.clone());
        }
    }
}
