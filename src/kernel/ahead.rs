//! Loads a loop's next tile before it works on this one.
//!
//! A thread that computes for long has no loads in flight meanwhile, and its registers leave room for too few others to
//! make up for that. The words are carried as they came, since any use of them would wait for the memory.

use super::memory::{Place, Point, Vector};
use super::writer::{Carried, Writer};
use crate::ir::{Op, Val};
use crate::plan::AxisRole::Reduced;

/// The loads of a loop over the reduced tiles.
pub struct Ahead<'a> {
    /// The thread's place before the loop, and what it loads of each tile.
    place: &'a Place,
    operands: &'a [usize],
    points: Vec<Point>,
    /// The vector of each word that is carried.
    vectors: Vec<Vector>,
    words: Carried,
}

impl<'a> Ahead<'a> {
    /// Loads the `first` tile, before the loop.
    pub fn new(w: &mut Writer, place: &'a Place, operands: &'a [usize], points: Vec<Point>, first: Val) -> Ahead<'a> {
        let (vectors, words): (_, Vec<Val>) = w.load_tile(place, operands, &points, first).into_iter().unzip();
        Ahead { place, operands, points, vectors, words: w.carry_values("ahead", &words) }
    }

    /// Loads the `next` tile, and then does the `work` of this one, which finds its vectors known.
    pub fn step<'w>(&self, w: &mut Writer<'w>, next: Val, work: impl FnOnce(&mut Writer<'w>)) {
        w.comment("Load the next tile, to arrive while this one is folded.");
        let coming = w.load_tile(self.place, self.operands, &self.points, next);
        for (vector, word) in self.vectors.iter().zip(w.current(&self.words).concat()) {
            w.known.vectors.entry(vector.clone()).or_default().push(word);
        }
        work(w);
        w.assign(&self.words, &[coming.into_iter().map(|(_, word)| word).collect()]);
    }
}

impl Writer<'_> {
    /// The words of a reduced `tile`, or past the end those of the last. They do not become known.
    fn load_tile(&mut self, place: &Place, operands: &[usize], points: &[Point], tile: Val) -> Vec<(Vector, Val)> {
        let (mut place, before, tiles) = (place.clone(), self.known.clone(), self.tiles(Reduced));
        let last = self.ir().with(Op::Sub, tiles, 1);
        let tile = self.ir().min(tile, last);
        self.enter(&mut place, Reduced, tile);
        self.fetch(&place, operands, points);
        let loaded = std::mem::replace(&mut self.known, before).vectors.into_iter().skip(self.known.vectors.len());
        loaded.flat_map(|(vector, words)| words.into_iter().map(move |word| (vector.clone(), word))).collect()
    }
}
