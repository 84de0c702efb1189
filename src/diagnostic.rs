//! A mistake in a program: what it is, where it is, and what may mend it.

use std::fmt;
use std::ops::Range;
use std::panic::Location;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// The result of checking a program.
pub(crate) type Checked<T> = Result<T, Diagnostic>;

/// The kinds of mistake in a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mistake {
    /// The text is not in the language.
    Syntax,
    /// A function is unknown, or an input has no value.
    Name,
    /// An argument is missing, or has a type or value that its function does not take.
    Type,
    /// A shape or an axis does not fit.
    Shape,
    /// An index or a key is out of range, or a subscript does not fit its array.
    Index,
    /// The data has a value that its function has no answer for, such as bins that do not rise.
    Value,
    /// A stated limit is exceeded.
    Limit,
}

/// A mistake in a program. It displays with the line of text underlined, or with the line of Rust that made it.
#[derive(Clone)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: Mistake,
    message: String,
    hint: Option<String>,
    span: Option<Range<usize>>,
    /// The place, as it is shown.
    place: String,
    lacks: Option<Lack>,
}

/// What would mend a mistake, if the data were asked for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lack {
    /// The value of the integer with this number among the binder's objects.
    Integer(usize),
    /// The lengths of selections.
    Lengths,
    /// Nothing would, as it pairs selections whose lengths need not agree.
    OneMask,
}

impl Diagnostic {
    pub(crate) fn new(kind: Mistake, message: impl Into<String>) -> Diagnostic {
        let message = message.into();
        Diagnostic(Box::new(Details { kind, message, hint: None, span: None, place: String::new(), lacks: None }))
    }

    pub(crate) fn lacking(mut self, lack: Lack) -> Diagnostic {
        self.0.lacks = Some(lack);
        self
    }

    pub(crate) fn lacks(&self) -> Option<Lack> {
        self.0.lacks
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Diagnostic {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn reworded(mut self, change: impl FnOnce(&str) -> String) -> Diagnostic {
        self.0.message = change(&self.0.message);
        self
    }

    /// Suggests the candidate that `name` most looks like a misspelling of, if any.
    pub(crate) fn suggesting<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        // Comparing two names takes time in the square of their length.
        if name.len() > 64 {
            return self;
        }
        let similar = candidates.into_iter().filter(|other| *other != name && other.len().abs_diff(name.len()) <= 2);
        let nearest = similar.map(|other| (strsim::osa_distance(&name.to_lowercase(), other), other)).min();
        match nearest {
            Some((distance, other)) if distance * 3 <= name.len() => self.with_hint(format!("did you mean `{other}`?")),
            _ => self,
        }
    }

    /// Points at `span` of `text`.
    pub(crate) fn in_text(mut self, text: &str, span: Range<usize>) -> Diagnostic {
        let snippet = Snippet::source(text).annotation(AnnotationKind::Primary.span(span.clone()));
        self.0.place = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        self.0.span = Some(span);
        self
    }

    /// Points at a line of Rust, unless it points at one already.
    pub(crate) fn at(mut self, caller: &Location<'_>) -> Diagnostic {
        if self.0.place.is_empty() {
            self.0.place = format!(" --> {caller}");
        }
        self
    }

    /// What kind of mistake it is.
    pub fn kind(&self) -> Mistake {
        self.0.kind
    }

    /// The mistake in one sentence, without its place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What may mend it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The bytes of the program's text that it is about.
    pub fn span(&self) -> Option<Range<usize>> {
        self.0.span.clone()
    }
}

/// A [`Diagnostic`] of one kind of [`Mistake`], with a formatted message.
macro_rules! mistake {
    ($kind:ident, $($message:tt)+) => {
        $crate::diagnostic::Diagnostic::new($crate::diagnostic::Mistake::$kind, format!($($message)+))
    };
}
pub(crate) use mistake;

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if !self.0.place.is_empty() {
            write!(f, "\n{}", self.0.place)?;
        }
        self.hint().map_or(Ok(()), |hint| write!(f, "\nhint: {hint}"))
    }
}

/// The same as `Display`, since this is what `unwrap` and a failed `main` show.
impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostic {}
