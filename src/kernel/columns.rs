//! Folds over the kept axes, in the same pass as the rows' own.
//!
//! A group takes one tile of the reduced axes, and goes down its band of the kept tiles. A thread keeps a running state
//! for each of its columns, which may use the results of resident rows. At the end each band leaves a partial state,
//! and a later stage merges those.

use super::formula::{Grid, Results};
use super::memory::{Place, Point};
use super::merge::Held;
use super::passes::Pass;
use super::writer::{Parameter, Unrolling, Writer};
use crate::ir::{Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::reducer::{Element, State};

pub fn fold_band(w: &mut Writer<'_>, band: Val, split: Val) {
    let (setup, columns, mut place) = (w.setup, w.setup.points(Reduced), w.origin());
    let reducers = || setup.stage.column_folds().flat_map(|(_, outflow)| columns.iter().map(|_| &outflow.reducer));
    w.enter(&mut place, Reduced, split);
    w.fetch_unmoving(&place, Kept, &columns);
    let (carried, tiles, bands) = (w.carry_running(reducers()), w.tiles(Kept), w.parameter(Parameter::Bands, Ty::U32));
    w.comment("Go down the group's band of rows.");
    w.repeat("kept_tile", (band, tiles, bands), Unrolling::Never, |w, tile| {
        Pass::new(w, tile, split).fold_rows(w, &mut |w, grid, place, results| {
            let states = w.current(&carried);
            let states = fold_columns(w, grid, place, results, &states);
            w.assign(&carried, &states);
        });
        if w.shared_in_use > 0 {
            w.release_shared();
        }
    });
    w.comment("Merge the lanes that share a column, and write the band's partial states.");
    let states =
        reducers().zip(w.current(&carried)).map(|(reducer, state)| (reducer, reducer.settle(w.ir(), &state))).collect();
    let states = w.merge_lanes(states, setup.lane_bits(Kept));
    let (first, pitch, leads) = (
        w.parameter(Parameter::FirstBand, Ty::U32),
        w.size(setup.stage.count(Reduced)),
        w.leads(setup.lane_bits(Kept)),
    );
    let slot = w.ir().add(first, band);
    let beyond = w.ir().mul(slot, pitch);
    w.when(leads, |w| {
        for ((sink, outflow), states) in setup.stage.column_folds().zip(states.chunks(columns.len())) {
            for (route, (field, _)) in setup.sinks[sink].clone().zip(outflow.reducer.stored_fields()) {
                let entry = |(point, (_, state)): (&Point, &Held)| {
                    (point.clone(), Element { args: vec![state[field]], valid: w.valid(&place, point, Reduced) })
                };
                let entries: Vec<_> = columns.iter().zip(states).map(entry).collect();
                w.store(route, &place, beyond, entries);
            }
        }
    });
}

/// `states`, one for each column fold and each of the thread's columns, with its points added.
fn fold_columns(w: &mut Writer<'_>, grid: &Grid, place: &Place, results: &Results, states: &[State]) -> Vec<State> {
    let (stage, mut folded) = (w.setup.stage, Vec::new());
    for (sink, outflow) in stage.column_folds() {
        let values = w.evaluate(&stage.sinks[sink].values, place, grid, results);
        for column in 0..grid.reduced.len() {
            let point = |row: usize| (grid.at(row, column), &values[row * grid.reduced.len() + column][..]);
            let tile = w.tile(place, Kept, (0..grid.kept.len()).map(point).collect());
            folded.push(outflow.reducer.fold(w.ir(), Some(&states[folded.len()]), &tile));
        }
    }
    folded
}
