//! A dialect's helper functions, of which a module gets only those that it names.
//!
//! Templates hold those that make up for a dialect's own faults and gaps. Any other name is a routine of the library.
//!
//! In a template, a line `//@ NAME [for TYPE...] [when FLAG]` starts a helper. Where several have one name, the
//! first whose flag is set wins. A helper with types is written once for them all: `$T` is the type, `$U` the unsigned
//! one of its width, and `$[a|b]` is `a` for 32 bits and `b` for 64.

use rustc_hash::{FxHashMap, FxHashSet};

use super::routines::Helper;
use super::table::Table;
use super::text::words;

pub struct Prelude {
    /// Each helper's text, and the type that `$T` stands for in it.
    helpers: FxHashMap<String, (&'static str, &'static str)>,
    /// The dialect's own placeholders, and their meanings.
    placeholders: &'static [(&'static str, &'static str)],
}

impl Prelude {
    pub fn new(
        files: &[&'static str],
        flags: &[&str],
        placeholders: &'static [(&'static str, &'static str)],
    ) -> Prelude {
        let mut helpers = FxHashMap::default();
        for section in files.iter().flat_map(|file| file.split("//@ ").skip(1)) {
            let (header, text) = section.split_once('\n').unwrap_or_default();
            let (header, flag) = header.trim_end().split_once(" when ").unwrap_or((header.trim_end(), ""));
            let (name, types) = header.split_once(" for ").unwrap_or((header, ""));
            if flag.is_empty() || flags.contains(&flag) {
                for ty in types.split(' ') {
                    helpers.entry(name.replace("$T", ty)).or_insert((text.trim_end(), ty));
                }
            }
        }
        Prelude { helpers, placeholders }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.helpers.contains_key(name) || Helper::named(name).is_some()
    }

    fn expand(&self, text: &str, ty: &str) -> String {
        let wide = ty.ends_with("64");
        let mut pieces = text.split("$[");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for (choices, rest) in pieces.filter_map(|piece| piece.split_once(']')) {
            text.extend([choices.split('|').nth(wide.into()).unwrap_or_default(), rest]);
        }
        let types = [("$T", ty), ("$U", if wide { "u64" } else { "u32" })];
        types
            .iter()
            .chain(self.placeholders)
            .fold(text, |text, (placeholder, meaning)| text.replace(placeholder, meaning))
    }
}

/// The helpers that `code` needs, each after those that it needs itself.
pub fn needed_by(table: &dyn Table, code: &str) -> String {
    let mut text = String::new();
    gather(table, code, &mut FxHashSet::default(), &mut text);
    text
}

fn gather<'a>(table: &'a dyn Table, code: &str, seen: &mut FxHashSet<&'a str>, out: &mut String) {
    let prelude = table.prelude();
    for word in words(code) {
        let text = match (prelude.helpers.get_key_value(word), Helper::named(word)) {
            (Some((name, &(text, ty))), _) => seen.insert(name).then(|| prelude.expand(text, ty)),
            (None, Some((name, helper))) => seen.insert(name).then(|| helper.source(table)),
            (None, None) => None,
        };
        if let Some(text) = text {
            gather(table, &text, seen, out);
            out.extend([&text, "\n\n"]);
        }
    }
}
