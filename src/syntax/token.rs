//! The tokens of Python that programs use.

use logos::{Lexer, Logos};

use crate::diagnostic::{Diagnostic, mistake};
use crate::tree::{Function, Number};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*", name)]
    #[regex(r"[^\x00-\x7f]", name, priority = 0)]
    Name(&'a str),

    #[regex(r"[0-9][0-9_]*", |lexer| integer(lexer.slice(), 10))]
    #[regex(r"0[xX][0-9a-fA-F_]+", |lexer| integer(&lexer.slice()[2..], 16))]
    #[regex(r"0[oO][0-7_]+", |lexer| integer(&lexer.slice()[2..], 8))]
    #[regex(r"0[bB][01_]+", |lexer| integer(&lexer.slice()[2..], 2))]
    #[regex(r"([0-9][0-9_]*\.([0-9][0-9_]*)?|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?", float)]
    #[regex(r"[0-9][0-9_]*[eE][+-]?[0-9]+", float)]
    Number(Number),
    #[regex(r"([0-9][0-9_]*(\.([0-9][0-9_]*)?)?|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?[jJ]", float)]
    Imaginary(Number),

    /// Its text, unless it has escapes or fields. Such a string can only be a docstring or a message.
    #[regex(r#"([rRuUfF]|[rR][fF]|[fF][rR])?['"]"#, string)]
    String(Option<&'a str>),

    #[token("...")]
    Ellipsis,
    #[regex(r"[\r\n]")]
    Newline,
    #[token(";")]
    Semicolon,
    #[token("(")]
    OpenRound,
    #[token(")")]
    CloseRound,
    #[token("[")]
    OpenSquare,
    #[token("]")]
    CloseSquare,
    #[token(",")]
    Comma,
    #[token(":")]
    Colon,
    #[token(".")]
    Dot,
    #[token("->")]
    Arrow,
    #[token("=")]
    Assign,

    #[regex(r"(\+|-|\*|/|//|%|@|\*\*|&|\||\^|<<|>>)=", |lexer| operator(lexer.slice().trim_end_matches('=')))]
    Update(Function),
    #[regex(r"==|!=|<=?|>=?", |lexer| operator(lexer.slice()))]
    Comparison(Function),
    #[token("|")]
    Bar,
    #[token("^")]
    Caret,
    #[token("&")]
    Ampersand,
    #[regex(r"<<|>>", |lexer| operator(lexer.slice()))]
    Shift(Function),
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
    #[token("/")]
    Slash,
    #[regex(r"//|%", |lexer| operator(lexer.slice()))]
    Division(Function),
    #[token("@")]
    At,
    #[token("~")]
    Tilde,
    #[token("**")]
    Power,

    /// Spaces, comments, a continued line, and a byte order mark.
    #[regex(r"[ \t\x0c]+|\\\r?\n|\u{feff}|\u{a0}")]
    #[regex(r"#[^\r\n]*", allow_greedy = true)]
    Blank,
    /// The interpreter's, which comes along with pasted code.
    #[token(">>>")]
    Prompt,

    // These are made from a `Name`.
    And,
    As,
    Assert,
    Break,
    Continue,
    Def,
    Del,
    Elif,
    Else,
    For,
    From,
    If,
    Import,
    In,
    Is,
    Lambda,
    None,
    Not,
    Or,
    Pass,
    Raise,
    Return,
    While,
    With,

    // These are made from the layout of lines.
    Indent,
    Dedent,
}

impl<'a> Token<'a> {
    /// What a word is: one that Python reserves, or else a name.
    pub fn word(word: &'a str) -> Result<Token<'a>, Diagnostic> {
        Ok(match word {
            "True" => Token::Number(Number::Bool(true)),
            "False" => Token::Number(Number::Bool(false)),
            "None" => Token::None,
            "and" => Token::And,
            "as" => Token::As,
            "assert" => Token::Assert,
            "break" => Token::Break,
            "continue" => Token::Continue,
            "def" => Token::Def,
            "del" => Token::Del,
            "elif" => Token::Elif,
            "else" => Token::Else,
            "for" => Token::For,
            "from" => Token::From,
            "if" => Token::If,
            "import" => Token::Import,
            "in" => Token::In,
            "is" => Token::Is,
            "lambda" => Token::Lambda,
            "not" => Token::Not,
            "or" => Token::Or,
            "pass" => Token::Pass,
            "raise" => Token::Raise,
            "return" => Token::Return,
            "while" => Token::While,
            "with" => Token::With,
            "class" | "try" => return Err(mistake!(Syntax, "`{word}` is not supported")),
            name => Token::Name(name),
        })
    }
}

/// Extends a name over letters of any script.
fn name<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Option<&'a str> {
    lexer.slice().starts_with(|first: char| first.is_alphabetic() || first == '_').then_some(())?;
    let rest = lexer.remainder();
    lexer.bump(rest.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(rest.len()));
    Some(lexer.slice())
}

fn integer(digits: &str, radix: u32) -> Option<Number> {
    i128::from_str_radix(&digits.replace('_', ""), radix).ok().map(Number::Int)
}

fn float<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Option<Number> {
    lexer.slice().replace(['_', 'j', 'J'], "").parse().ok().map(Number::Float)
}

/// Reads on from a string's first quote to its last.
fn string<'a>(lexer: &mut Lexer<'a, Token<'a>>) -> Result<Option<&'a str>, ()> {
    let (prefix, quote) = lexer.slice().split_at(lexer.slice().len() - 1);
    let quotes = quote.repeat(if lexer.remainder().starts_with(&quote.repeat(2)) { 3 } else { 1 });
    let rest = &lexer.remainder()[quotes.len() - 1..];
    let mut length = 0;
    loop {
        length += match &rest.as_bytes()[length..] {
            next if next.starts_with(quotes.as_bytes()) => break,
            [] => return Err(()),
            [b'\r' | b'\n', ..] if quotes.len() == 1 => return Err(()),
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', _, ..] => 2,
            _ => 1,
        };
    }
    lexer.bump(length + 2 * quotes.len() - 1);
    Ok(Some(&rest[..length]).filter(|text| !text.contains('\\') && !prefix.contains(['f', 'F'])))
}

/// The operator of two operands, which the table lists before one of the same symbol that takes one.
fn operator(symbol: &str) -> Option<Function> {
    Function::spellings().map(|(_, function)| function).find(|function| function.operator().unzip().0 == Some(symbol))
}

/// Why no token starts `text`.
pub fn unreadable(text: &str) -> Diagnostic {
    let first = text.chars().next().unwrap_or_default();
    if first.is_ascii_digit() {
        return mistake!(Limit, "this integer does not fit 128 bits").with_hint("write it as a float");
    }
    if first.is_ascii_alphabetic() || first == '\'' || first == '"' {
        return mistake!(Syntax, "this string is never closed");
    }
    let shown = if first.is_ascii_graphic() { first.to_string() } else { first.escape_debug().to_string() };
    let error = mistake!(Syntax, "unexpected character `{shown}`");
    match first {
        '{' => mistake!(Syntax, "dictionaries and sets are not supported"),
        '!' => error.with_hint("write `~` for logical not"),
        '?' => error.with_hint("write `where(condition, a, b)`"),
        '\u{2212}' | '\u{2013}' | '\u{2014}' => error.with_hint("write the ASCII minus, `-`"),
        '\u{d7}' | '\u{b7}' => error.with_hint("write `*`"),
        '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}' => error.with_hint("write a plain quote, `'`"),
        _ => error,
    }
}
