//! A call's arguments, matched to its parameters as Python does.

use std::ops;

use super::types;
use super::value::Value;
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::tree::Parameters;

/// An argument, and its keyword.
pub type Given<'a> = (Option<&'a str>, Value);

/// The parameters of a function, of the table's or of the program's own.
pub struct Formals<'a> {
    pub function: &'a str,
    pub names: &'a [&'a str],
    /// How many of the first may be given by position.
    pub positional: usize,
    /// The one that takes further positional arguments.
    pub rest: Option<usize>,
}

impl Formals<'_> {
    /// The value of each parameter that is given one. Those that `is_required` holds for must be.
    pub fn take<'a>(
        &self,
        given: impl IntoIterator<Item = Given<'a>>,
        is_required: impl Fn(usize) -> bool,
    ) -> Checked<Vec<Option<Value>>> {
        let (name, names) = (self.function, self.names);
        let (mut values, mut rest, mut after_keyword) = (vec![None; names.len()], Vec::new(), false);
        for (place, (keyword, value)) in given.into_iter().enumerate() {
            let at = match keyword {
                Some(keyword) => self.place_of(keyword)?,
                None if after_keyword => return Err(mistake!(Syntax, "a positional argument follows a keyword")),
                None if place < self.positional => place,
                None if self.rest.is_some() => {
                    rest.push(value);
                    continue;
                }
                None => return Err(mistake!(Type, "`{name}` is given too many arguments").with_hint(self.usage())),
            };
            after_keyword |= keyword.is_some();
            if values[at].replace(value).is_some() {
                return Err(mistake!(Type, "`{name}` is given `{}` twice", names[at]));
            }
        }
        if let Some(at) = self.rest {
            values[at] = Some(Value::tuple(rest));
        }
        match (0..names.len()).find(|&at| values[at].is_none() && is_required(at)) {
            Some(at) => Err(mistake!(Type, "`{name}` needs the argument `{}`", names[at]).with_hint(self.usage())),
            None => Ok(values),
        }
    }

    fn place_of(&self, keyword: &str) -> Checked<usize> {
        let found = self.names.iter().position(|&name| name == keyword).filter(|&at| Some(at) != self.rest);
        found.ok_or_else(|| {
            let error = mistake!(Type, "`{}` does not take the argument `{keyword}`", self.function);
            match keyword {
                "dim" | "axes" if self.names.contains(&"axis") => error.with_hint("did you mean `axis`?"),
                _ => error.with_hint(self.usage()).suggesting(keyword, self.names.iter().copied()),
            }
        })
    }

    fn usage(&self) -> String {
        let shown = |(at, name): (usize, &&str)| match at {
            _ if Some(at) == self.rest => "...".into(),
            _ if at < self.positional => name.to_string(),
            _ => format!("{name}="),
        };
        format!("its parameters are ({})", self.names.iter().enumerate().map(shown).collect::<Vec<_>>().join(", "))
    }
}

/// The arguments of a function of the table. Indexing gives a required one.
pub struct Args {
    /// The function's name or operator.
    pub name: &'static str,
    names: &'static [&'static str],
    values: Vec<Option<Value>>,
}

impl Args {
    pub fn new<'a>(
        name: &'static str,
        Parameters { names, required, positional }: Parameters,
        given: impl IntoIterator<Item = Given<'a>>,
    ) -> Checked<Args> {
        let rest = names.iter().position(|&name| name == "rest");
        let formals = Formals { function: name, names, positional: rest.unwrap_or(positional), rest };
        let usual = |keyword| match keyword {
            "a_min" => "min",
            "a_max" => "max",
            "correction" => "ddof",
            "newshape" => "shape",
            _ => keyword,
        };
        let given = given.into_iter().map(|(keyword, value)| (keyword.map(usual), value));
        Ok(Args { name, names, values: formals.take(given, |at| at < required)? })
    }

    /// An optional argument, even if it is `None`.
    pub fn given(&self, name: &str) -> Option<&Value> {
        self.values[self.names.iter().position(|&other| other == name)?].as_ref()
    }

    /// An optional argument, unless it is absent or `None`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| !value.is_none())
    }

    /// An optional argument, or `None`.
    pub fn or_none(&self, name: &str) -> Value {
        self.given(name).cloned().unwrap_or(Value::NONE)
    }

    /// Those of these optional arguments that are given, as keywords of another call.
    pub fn passed_on(&self, names: &[&'static str]) -> impl Iterator<Item = Given<'static>> {
        names.iter().filter_map(|&name| Some((Some(name), self.get(name)?.clone())))
    }

    /// The same call, on another first argument.
    pub fn on(&self, first: &Value) -> Args {
        Args { values: [Some(first.clone())].into_iter().chain(self.values[1..].to_vec()).collect(), ..*self }
    }

    pub fn without(&self, name: &str) -> Args {
        self.with(name, None)
    }

    /// The same call, with another value or none for an optional argument.
    pub fn with(&self, name: &str, value: Option<&Value>) -> Args {
        let chosen = |(own, &other): (&Option<Value>, &&str)| if other == name { value.cloned() } else { own.clone() };
        Args { values: self.values.iter().zip(self.names).map(chosen).collect(), ..*self }
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.values.iter().flatten()
    }

    /// The positional arguments that no other parameter takes.
    pub fn rest(&self) -> Vec<Value> {
        self.get("rest").map_or_else(Vec::new, Value::items)
    }

    pub fn integer_or(&self, name: &str, default: i64) -> Checked<i64> {
        self.get(name).map_or(Ok(default), |value| value.integer(&format!("`{name}`")))
    }

    /// An argument that is one of some strings. The first is its default.
    pub fn option(&self, name: &str, options: &[&'static str]) -> Checked<&'static str> {
        let Some(given) = self.get(name) else { return Ok(options[0]) };
        let is_given = |option: &&str| matches!(given, Value::String(text) if **text == **option);
        let unknown = || mistake!(Type, "the `{name}` of `{}` must be '{}'", self.name, options.join("' or '"));
        options.iter().copied().find(is_given).ok_or_else(unknown)
    }

    pub fn dtype(&self) -> Checked<Option<DType>> {
        self.get("dtype").map(types::required).transpose()
    }
}

impl ops::Index<usize> for Args {
    type Output = Value;

    fn index(&self, at: usize) -> &Value {
        self.values[at].as_ref().expect("a required argument was checked to be there")
    }
}
