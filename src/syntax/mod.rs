//! The text front end: text to a tree, and a tree back to text. Both take linear time, and neither recurses over a
//! formula. It knows nothing of data or devices.

mod builder;
mod interface;
mod lines;
mod print;
mod scopes;
mod statements;
mod token;

use std::ops::Range;

use lalrpop_util::{ParseError, lalrpop_mod};

use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::tree::{Tree, no_output};
use builder::Builder;
use token::Token;

pub use print::print;

lalrpop_mod!(
    #[expect(clippy::type_complexity)]
    grammar,
    "/program.rs"
);

/// The most bytes of a program's text.
const MAX_BYTES: usize = 1 << 20;
/// The most brackets that may be open at once, as in Python. So too for blocks, and for functions.
const MAX_NESTING: usize = 200;

/// A mistake, and the bytes of the text that it is about.
#[derive(Debug)]
pub struct Refusal(Diagnostic, Range<usize>);

type Built<T> = Result<T, Refusal>;

impl Refusal {
    fn keyword_dictionary(span: Range<usize>) -> Refusal {
        Refusal(mistake!(Syntax, "`**` of keywords is not supported").with_hint("name each keyword"), span)
    }
}

pub fn parse(text: &str) -> Checked<Tree> {
    if text.len() > MAX_BYTES {
        return Err(mistake!(Limit, "a program is at most {MAX_BYTES} bytes long, and this one is {}", text.len()));
    }
    let mut builder = Builder::default();
    let body = grammar::ProgramParser::new().parse(&mut builder, lines::tokens(text));
    // A function can update an input unseen.
    let may_update = !builder.procedures.is_empty();
    let tree = body.map_err(|error| explain(error, text)).and_then(|body| interface::finish(builder, body, text));
    let tree = tree.map_err(|Refusal(diagnostic, span)| diagnostic.in_text(text, span))?;
    if tree.outputs.is_empty() && !may_update { Err(no_output()) } else { Ok(tree) }
}

/// Whether `name` can be a variable's.
pub fn is_name(name: &str) -> bool {
    matches!(lines::tokens(name).next(), Some(Ok((_, Token::Name(found), _))) if found == name)
}

fn explain(error: ParseError<usize, Token<'_>, Refusal>, text: &str) -> Refusal {
    let (span, token, expected) = match error {
        ParseError::User { error } => return error,
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => (start..end, Some(token), expected),
        ParseError::ExtraToken { token: (start, token, end) } => (start..end, Some(token), Vec::new()),
        ParseError::UnrecognizedEof { location, expected } => (location..location, None, expected),
        ParseError::InvalidToken { location } => (location..location, None, Vec::new()),
    };
    let expects = |terminal: &str| expected.contains(&format!("\"{terminal}\""));
    let found = match token {
        None | Some(Token::Dedent) if span.start >= text.trim_end().len() => "the end of the program".into(),
        None | Some(Token::Dedent) => "the end of the block".into(),
        Some(Token::Newline | Token::Semicolon) => "the end of the statement".into(),
        Some(_) => format!("`{}`", &text[span.clone()]),
    };
    let wanted = match token {
        _ if expects("indent") => "an indented block",
        _ if expects("number") && !(token.is_none() && expects(")")) => "a value",
        _ if expects("name") && !expects(")") => "a name",
        Some(Token::Name(_) | Token::Number(_)) if expects("+") => "an operator",
        _ if expects("else") => "`else`",
        _ if expects(")") => "`)`",
        _ if expects("]") => "`]`",
        _ if expects(":") && !expects("newline") => "`:`",
        _ if expects("in") && !expects("newline") => "`in`",
        _ if expects("import") => "`import`",
        _ if expects("(") && !expects("newline") => "`(`",
        _ => "an operator or the end of the statement",
    };
    let error = mistake!(Syntax, "expected {wanted}, but found {found}");
    let before = &text[..span.start];
    let hint = match (token, before.split_whitespace().next_back().unwrap_or_default()) {
        (_, word @ ("global" | "nonlocal" | "yield" | "async" | "match")) => {
            return Refusal(mistake!(Syntax, "`{word}` is not supported"), span);
        }
        (Some(Token::Ampersand | Token::Bar), _) => "the logical operators are `&` and `|`, written once",
        (Some(Token::Assign), _) => "the comparison is `==`",
        (Some(Token::Else | Token::Elif), _) if wanted == "a value" => "it must follow the block of an `if`",
        (Some(Token::For | Token::While | Token::If | Token::Def | Token::With), word) if word.ends_with(';') => {
            "a statement with a block starts on a line of its own"
        }
        (Some(Token::Newline), _) if wanted == "a value" => "a statement goes on past its line only inside brackets",
        (Some(Token::Name(_)), _) if before.ends_with(|last: char| last.is_ascii_digit()) => {
            "a number takes no suffix, and a product needs `*`"
        }
        _ => return Refusal(error, span),
    };
    Refusal(error.with_hint(hint), span)
}
