//! What the tuner needs: the settings worth trying on a stage, and a name for the stages that the best will suit.

use super::traffic::{Flow, Traffic};
use super::{Schedule, choose};
use crate::limits::Limits;
use crate::plan::Stage;

/// The kind of a stage, which no formula or exact size changes, and the bytes that it moves.
pub fn kind(stage: &Stage) -> (String, u64) {
    let traffic = Traffic::of(stage);
    let axis = |(at, axis): (usize, &crate::plan::Axis)| {
        let length = match axis.extent {
            _ if at == 0 && axis.extent > 8 => "",
            0..=8 => "tiny ",
            9..=256 => "short ",
            257..=16384 => "",
            _ => "long ",
        };
        format!("{length}{}", axis.role)
    };
    let traits = [
        (traffic.major(Flow::In).count() > 1, "several inputs"),
        (traffic.major(Flow::Out).count() > 0, "stores"),
        (traffic.is_heavy(), "heavy"),
        (!traffic.stencil.is_empty(), "stencil"),
        (traffic.pairs, "pairs"),
        (stage.resident, "resident"),
        (traffic.column_bytes > 0, "crossed"),
        (traffic.line.is_some_and(|line| line.scans), "scan"),
        (traffic.line.is_some_and(|line| !line.scans), "select"),
        (traffic.shared_table_bytes > 0, "keyed"),
        (traffic.private_table_bytes > 0, "keyed without atomics"),
    ];
    let mut words = vec![stage.axes.iter().enumerate().map(axis).collect::<Vec<_>>().join(" x ")];
    words.push(format!("{}-byte", traffic.sizes().0));
    words.extend(traits.iter().filter(|(has, _)| *has).map(|(_, word)| word.to_string()));
    (words.join(", "), traffic.bytes)
}

/// Settings that each give another tiling: the default, then those that change one thing, then two.
pub fn candidates(stage: &Stage, limits: &Limits) -> Vec<Schedule> {
    let open = Schedule::default();
    let Ok(default) = choose(stage, &[], limits, &open).map(|tiling| tiling.settings(stage)) else { return vec![open] };
    let around = |value: Option<u32>, eighths: &[u32]| -> Vec<u32> {
        eighths.iter().map(|eighths| (value.unwrap_or(1).saturating_mul(*eighths) / 8).max(1)).collect()
    };
    let changes: [Vec<Schedule>; 6] = [
        around(default.groups, &[4, 16, 2, 32]).into_iter().map(|groups| open.groups(groups)).collect(),
        around(default.items, &[16, 4]).into_iter().map(|items| open.items(items)).collect(),
        around(default.local_size, &[16, 4, 32]).into_iter().map(|size| open.local_size(size)).collect(),
        around(default.lanes, &[4, 16, 2, 32]).into_iter().map(|lanes| open.lanes(lanes)).collect(),
        around(default.vector_width, &[4, 16, 2]).into_iter().map(|width| open.vector_width(width)).collect(),
        vec![open.one_launch(false), open.one_launch(true)],
    ];
    let pairs = (0..changes.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let doubles = pairs.flat_map(|(first, second)| {
        let others = &changes[second];
        changes[first].iter().take(2).flat_map(move |a| others.iter().take(2).map(|b| a.or(*b)))
    });
    let mut seen = Vec::new();
    let is_new = |settings: &Schedule| match choose(stage, &[], limits, settings) {
        Ok(tiling) if !seen.contains(&tiling) => {
            seen.push(tiling);
            true
        }
        _ => false,
    };
    std::iter::once(open).chain(changes.iter().flatten().copied()).chain(doubles).filter(is_new).collect()
}
