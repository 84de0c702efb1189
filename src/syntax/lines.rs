//! The layout of a text: where statements end, and where blocks open and close.
//!
//! As in Python, a line does not end inside brackets, and a block is the lines that are indented under one that ends
//! in `:`. Unlike in Python, indentation means nothing else, so a fragment can be pasted from any depth.

use std::cmp::Ordering;
use std::ops::Range;

use logos::Logos;

use super::token::{Token, unreadable};
use super::{Built, MAX_NESTING, Refusal};
use crate::diagnostic::mistake;

/// A token between its two offsets.
pub type Spanned<'a> = (usize, Token<'a>, usize);

/// A line's indentation, with a tab as one column and as up to eight. Python demands that both compare alike.
#[derive(Clone, Copy)]
struct Margin([usize; 2]);

impl Margin {
    fn of(blank: &str) -> Margin {
        let wide = blank.chars().fold(0, |column, next| if next == '\t' { column / 8 * 8 + 8 } else { column + 1 });
        Margin([blank.chars().count(), wide])
    }

    fn compare(self, other: Margin, span: &Range<usize>) -> Built<Ordering> {
        let [narrow, wide] = [0, 1].map(|at| self.0[at].cmp(&other.0[at]));
        let mixed = || mistake!(Syntax, "the indentation mixes tabs and spaces").with_hint("indent with spaces alone");
        if narrow == wide { Ok(wide) } else { Err(Refusal(mixed(), span.clone())) }
    }
}

/// The margins of a block's first line and of the line that opened it.
struct Block {
    header: Margin,
    body: Margin,
}

#[derive(Default)]
struct Lines<'a> {
    tokens: Vec<Spanned<'a>>,
    blocks: Vec<Block>,
    /// That of the last line that began a statement.
    margin: Option<Margin>,
    brackets: usize,
}

/// The tokens that the grammar sees. They stop at the first mistake.
pub fn tokens(text: &str) -> impl Iterator<Item = Built<Spanned<'_>>> {
    let mut lines = Lines::default();
    let mistake = lines.read(text).err();
    lines.tokens.into_iter().map(Ok).chain(mistake.map(Err))
}

impl<'a> Lines<'a> {
    fn read(&mut self, text: &'a str) -> Built<()> {
        // Where the current line starts, until it has a token.
        let mut line_start = Some(text.len() - text.trim_start_matches('\u{feff}').len());
        let mut has_prompts = false;
        for (token, span) in Token::lexer(text).spanned() {
            let token = match token {
                Ok(Token::Name(word)) => Token::word(word),
                other => other.map_err(|()| unreadable(&text[span.start..])),
            };
            match token.map_err(|error| Refusal(error, span.clone()))? {
                Token::Blank => {}
                Token::Prompt => has_prompts = true,
                // The interpreter's second prompt.
                Token::Ellipsis if has_prompts && line_start.is_some_and(|at| is_blank(&text[at..span.start])) => {}
                Token::Newline => {
                    line_start = Some(span.end);
                    if self.brackets == 0 {
                        self.end_line(span.start);
                    }
                }
                Token::Semicolon if self.is_between_lines() || self.last() == Some(Token::Semicolon) => {}
                token => {
                    if let Some(start) = line_start.take().filter(|_| self.brackets == 0) {
                        self.start_line(Margin::of(&text[start..span.start]), token, &span)?;
                    }
                    self.count_brackets(token, &span)?;
                    self.tokens.push((span.start, token, span.end));
                }
            }
        }
        if self.brackets == 0 {
            self.end_line(text.len());
            self.tokens.extend(self.blocks.iter().map(|_| (text.len(), Token::Dedent, text.len())));
        }
        Ok(())
    }

    fn last(&self) -> Option<Token<'a>> {
        self.tokens.last().map(|&(_, token, _)| token)
    }

    fn is_between_lines(&self) -> bool {
        matches!(self.last(), None | Some(Token::Newline))
    }

    fn end_line(&mut self, at: usize) {
        if !self.is_between_lines() {
            self.tokens.push((at, Token::Newline, at));
        }
    }

    fn count_brackets(&mut self, token: Token<'a>, span: &Range<usize>) -> Built<()> {
        match token {
            Token::OpenRound | Token::OpenSquare if self.brackets == MAX_NESTING => {
                return Err(Refusal(mistake!(Limit, "brackets nest more than {MAX_NESTING} deep"), span.clone()));
            }
            Token::OpenRound | Token::OpenSquare => self.brackets += 1,
            Token::CloseRound | Token::CloseSquare => self.brackets = self.brackets.saturating_sub(1),
            _ => {}
        }
        Ok(())
    }

    /// Opens or closes blocks for a line whose first token is `first`.
    fn start_line(&mut self, margin: Margin, first: Token<'a>, span: &Range<usize>) -> Built<()> {
        let refuse = |error| Err(Refusal(error, span.clone()));
        let Some(above) = self.margin.replace(margin) else { return Ok(()) };
        if let [.., (_, Token::Colon, _), _] = self.tokens[..] {
            if margin.compare(above, span)?.is_le() {
                return refuse(mistake!(Syntax, "expected an indented block after `:`"));
            }
            if self.blocks.len() == MAX_NESTING {
                return refuse(mistake!(Limit, "blocks nest more than {MAX_NESTING} deep"));
            }
            self.blocks.push(Block { header: above, body: margin });
            self.tokens.push((span.start, Token::Indent, span.start));
            return Ok(());
        }
        // As a statement of its own, the rest of a broken line would silently become the result.
        if matches!(first, Token::Plus | Token::Minus) && margin.0[0] > above.0[0] {
            let hint = "to continue the line above, put both in brackets; to start a new one, do not indent it";
            return refuse(mistake!(Syntax, "an indented line starts with a sign").with_hint(hint));
        }
        while let Some(block) = self.blocks.last()
            && margin.compare(block.body, span)?.is_lt()
        {
            if margin.compare(block.header, span)?.is_gt() {
                return refuse(mistake!(Syntax, "this line's indentation matches no block above it"));
            }
            self.blocks.pop();
            self.tokens.push((span.start, Token::Dedent, span.start));
        }
        Ok(())
    }
}

fn is_blank(text: &str) -> bool {
    text.chars().rev().all(char::is_whitespace)
}
