//! Identifiers made from hints: unique in a kernel, and clear of every dialect's own words.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::prelude::Prelude;
use super::text::words;

static RESERVED: LazyLock<FxHashSet<&str>> =
    LazyLock::new(|| words(include_str!("../../templates/reserved.txt")).collect());

pub struct Names<'a> {
    prelude: &'a Prelude,
    taken: FxHashSet<String>,
    /// The last number that was tried after each stem.
    numbers: FxHashMap<String, usize>,
}

impl<'a> Names<'a> {
    pub fn new(prelude: &'a Prelude) -> Names<'a> {
        Names { prelude, taken: FxHashSet::default(), numbers: FxHashMap::default() }
    }

    /// `hint` itself if it is free, and else with a number. An empty one gives a temporary's name.
    pub fn claim(&mut self, hint: &str) -> String {
        let hint = hint.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        if !hint.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
            return self.numbered("v".into());
        }
        if self.take(&hint) { hint } else { self.numbered(format!("{hint}_")) }
    }

    fn numbered(&mut self, stem: String) -> String {
        loop {
            let number = self.numbers.entry(stem.clone()).or_default();
            *number += 1;
            let name = format!("{stem}{number}");
            if self.take(&name) {
                return name;
            }
        }
    }

    fn take(&mut self, name: &str) -> bool {
        !RESERVED.contains(name) && !self.prelude.defines(name) && self.taken.insert(name.into())
    }
}
